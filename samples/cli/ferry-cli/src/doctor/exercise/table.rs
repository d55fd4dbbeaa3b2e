// SPDX-License-Identifier: GPL-2.0

//! The report: a table that grows as the checks end, or JSON at the end.

use std::fs;

use anyhow::{bail, Result};
use ferry::Port;
use serde::Serialize;

use super::outcome::{Outcome, Verdict};
use super::route::Way;
use crate::output::{self, escape, quote};

const NAME_WIDTH: usize = 24;
const CELL_WIDTH: usize = 13;

#[derive(Serialize)]
pub struct Table {
    #[serde(skip)]
    as_json: bool,
    version: &'static str,
    module_version: Option<String>,
    kernel: Option<String>,
    machine: &'static str,
    page_size: usize,
    passed: usize,
    failed: usize,
    skipped: usize,
    ports: Vec<Section>,
}

#[derive(Serialize)]
struct Section {
    #[serde(flatten)]
    port: Port,
    /// Of the PCI function, which tells what an unknown provider is.
    driver: Option<String>,
    pci_id: Option<String>,
    firmware: Option<String>,
    checks: Vec<Cell>,
}

#[derive(Serialize)]
struct Cell {
    check: &'static str,
    way: Way,
    #[serde(flatten)]
    outcome: Outcome,
}

impl Table {
    pub fn begin(as_json: bool) -> Result<Self> {
        let table = Self {
            as_json,
            version: ferry::VERSION,
            module_version: read("/sys/module/ferry/version"),
            kernel: read("/proc/sys/kernel/osrelease"),
            machine: std::env::consts::ARCH,
            page_size: rustix::param::page_size(),
            passed: 0,
            failed: 0,
            skipped: 0,
            ports: Vec::new(),
        };
        table.print(&format!(
            "ferry {}, module {}, Linux {} on {}, pages of {} bytes",
            table.version,
            or_unknown(&table.module_version),
            or_unknown(&table.kernel),
            table.machine,
            table.page_size
        ))?;
        Ok(table)
    }

    pub fn begin_port(&mut self, port: &Port) -> Result<()> {
        let path = |name| format!("/sys/class/infiniband/{}/{name}", port.device);
        let id = |name| Some(read(&path(name))?.trim_start_matches("0x").to_owned());
        let ids = id("device/vendor").zip(id("device/device"));
        let driver = fs::read_link(path("device/driver")).unwrap_or_default();
        let section = Section {
            port: port.clone(),
            driver: driver.file_name().map(|name| name.to_string_lossy().into()),
            pci_id: ids.map(|(vendor, device)| format!("{vendor}:{device}")),
            firmware: read(&path("fw_ver")),
            checks: Vec::new(),
        };
        let facts = [
            Some(format!("provider {}", or_unknown(&port.provider))),
            section.driver.as_ref().map(|name| format!("driver {name}")),
            section.pci_id.as_ref().map(|id| format!("PCI {id}")),
            section.firmware.as_ref().map(|it| format!("firmware {it}")),
            Some(format!("{}, MTU {}", port.transport, port.mtu)),
        ];
        let facts = Vec::from_iter(facts.into_iter().flatten()).join(", ");
        self.ports.push(section);
        self.print("")?;
        self.print(&format!("{}/{}: {facts}", quote(&port.device), port.port))?;
        self.print(&columns("check", Way::ALL))
    }

    /// Adds one check's outcomes on the latest port.
    pub fn add(&mut self, check: &'static str, row: Vec<(Way, Outcome)>) -> Result<()> {
        self.print(&columns(check, row.iter().map(|cell| cell.1.result)))?;
        let earlier = self.ports.last().map_or(&[][..], |port| &port.checks);
        // A way that cannot connect says why only once.
        let is_news = |(way, outcome): &&(Way, Outcome)| {
            let first = earlier.iter().find(|cell| cell.way == *way);
            first.is_none_or(|first| first.outcome.result == Verdict::Passed)
                && outcome.why.is_some()
        };
        let news: Vec<_> = row.iter().filter(is_news).collect();
        for alike in news.chunk_by(|one, next| one.1 == next.1) {
            let ways = Vec::from_iter(alike.iter().map(|cell| cell.0.to_string())).join(", ");
            self.print(&format!("    {ways}: {}", or_unknown(&alike[0].1.why)))?;
        }
        for (way, outcome) in row {
            self.passed += usize::from(outcome.result == Verdict::Passed);
            self.failed += usize::from(outcome.result == Verdict::Failed);
            self.skipped += usize::from(outcome.result == Verdict::Skipped);
            if let Some(port) = self.ports.last_mut() {
                port.checks.push(Cell {
                    check,
                    way,
                    outcome,
                });
            }
        }
        Ok(())
    }

    /// Fails if a check has, or if none has run.
    pub fn finish(self) -> Result<()> {
        let (passed, failed, skipped) = (self.passed, self.failed, self.skipped);
        self.print("")?;
        self.print(&format!(
            "{passed} passed, {failed} failed, {skipped} skipped"
        ))?;
        if self.as_json {
            output::print(&output::json(&self, true)?)?;
        }
        match (passed, failed) {
            (0, 0) => bail!("no check could be run"),
            (_, 0) => Ok(()),
            (_, 1) => bail!("1 check failed"),
            _ => bail!("{failed} checks failed"),
        }
    }

    fn print(&self, line: &str) -> Result<()> {
        match self.as_json {
            true => Ok(()),
            false => output::print(&(escape(line) + "\n")),
        }
    }
}

fn columns(name: &str, cells: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let mut line = format!("{name:NAME_WIDTH$}");
    line.extend(cells.into_iter().map(|cell| format!("{cell:CELL_WIDTH$}")));
    line.trim_end().into()
}

fn read(path: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn or_unknown(text: &Option<String>) -> &str {
    text.as_deref().unwrap_or("unknown")
}
