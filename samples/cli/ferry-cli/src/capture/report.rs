// SPDX-License-Identifier: GPL-2.0

//! The progress line and the summary of a whole run.

use std::path::Path;

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::{Map, Value};

use super::gauge::Gauge;
use super::plan::Plan;
use super::summary::Summary;
use super::Args;
use crate::output::{self, LINE};

pub const STYLE: &str = "{bytes_per_sec}, {wide_msg}";

pub fn show_progress(plan: &Plan, gauges: &[Gauge]) {
    if LINE.is_hidden() {
        return;
    }
    let latest: Vec<_> = gauges.iter().map(Gauge::latest).collect();
    let sum = total(latest.iter().map(|(summary, _)| summary));
    let used = latest.iter().map(|&(_, used)| used).max().unwrap_or(0);
    let more = if sum.is_loss_unknown() { "+?" } else { "" };
    let free = plan.modules.iter().filter_map(free_space).min();
    let disk = free
        .map(|free| format!(", {} free", ByteSize(free)))
        .unwrap_or_default();
    LINE.set_position(sum.bytes);
    LINE.set_message(format!(
        "{} frames, {}{more} missing, buffer {used}%{disk}",
        sum.frames,
        sum.missing()
    ));
}

pub fn show_summary(plan: &Plan, gauges: &[Gauge]) -> Result<()> {
    LINE.finish_and_clear();
    let summaries: Vec<_> = gauges.iter().map(Gauge::summary).collect();
    let names = plan
        .modules
        .iter()
        .map(|module| module.name.clone().unwrap_or_default());
    let modules: Vec<_> = names.zip(&summaries).filter(|_| plan.is_listed).collect();
    let sum = match plan.is_listed {
        true => total(&summaries),
        false => summaries[0].clone(),
    };
    if plan.modules.iter().any(|module| module.json) {
        let mut report = sum.to_json();
        if plan.is_listed {
            let modules = modules
                .into_iter()
                .map(|(name, summary)| (name, summary.to_json()));
            report["modules"] = Value::Object(Map::from_iter(modules));
        }
        output::line(output::json(&report, false)?.trim_end());
    } else {
        for (name, summary) in modules {
            output::line(&format!("{name}: {summary}"));
        }
        output::line(&sum.to_string());
    }
    Ok(())
}

fn total<'a>(summaries: impl IntoIterator<Item = &'a Summary>) -> Summary {
    summaries
        .into_iter()
        .fold(Summary::default(), Summary::plus)
}

fn free_space(module: &Args) -> Option<u64> {
    let disk = match &module.files.output {
        Some(path) => rustix::fs::statvfs(Path::new(path).with_file_name(".")),
        None => rustix::fs::fstatvfs(std::io::stdout()),
    };
    disk.ok()
        .filter(|disk| disk.f_blocks > 0)
        .map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}
