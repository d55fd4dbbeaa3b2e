// SPDX-License-Identifier: GPL-2.0

//! The findings, one on a line or as JSON.

use std::fmt::Display;
use std::net::IpAddr;

use anyhow::{bail, Result};
use serde::Serialize;

use crate::output::{self, escape};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Note,
    Fail,
}

/// The packets that a finding is about.
#[derive(Serialize)]
pub struct Evidence {
    pub field: &'static str,
    pub seen: String,
    pub wanted: String,
    pub count: u64,
    pub first_frame: u64,
    pub source: IpAddr,
    pub destination: IpAddr,
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    topic: &'static str,
    message: String,
    cure: Option<String>,
    #[serde(flatten)]
    evidence: Option<Evidence>,
}

#[derive(Default, Serialize)]
pub struct Report {
    problems: usize,
    findings: Vec<Finding>,
}

impl Report {
    pub fn ok(&mut self, topic: &'static str, finding: impl Display) {
        self.add(Level::Ok, topic, finding.to_string(), None, None);
    }

    /// For what could not be checked, or may be meant so.
    pub fn note(&mut self, topic: &'static str, finding: impl Display) {
        self.add(Level::Note, topic, finding.to_string(), None, None);
    }

    pub fn problem(&mut self, topic: &'static str, finding: impl Display, cure: impl Display) {
        let cure = Some(cure.to_string());
        self.add(Level::Fail, topic, finding.to_string(), cure, None);
    }

    pub fn observed(
        &mut self,
        topic: &'static str,
        is_problem: bool,
        finding: String,
        cure: String,
        evidence: Evidence,
    ) {
        let level = if is_problem { Level::Fail } else { Level::Note };
        self.add(level, topic, finding, Some(cure), Some(evidence));
    }

    fn add(
        &mut self,
        level: Level,
        topic: &'static str,
        message: String,
        cure: Option<String>,
        evidence: Option<Evidence>,
    ) {
        self.problems += usize::from(level == Level::Fail);
        self.findings.push(Finding {
            level,
            topic,
            message,
            cure,
            evidence,
        });
    }

    /// Prints it, and fails if it has a problem.
    pub fn finish(self, as_json: bool) -> Result<()> {
        output::print(&match as_json {
            // An error follows, and no problems would look like a clean bill.
            true if self.findings.is_empty() => String::new(),
            true => output::json(&self, true)?,
            false => self.findings.iter().flat_map(Finding::lines).collect(),
        })?;
        match self.problems {
            0 => Ok(()),
            1 => bail!("found 1 problem"),
            count => bail!("found {count} problems"),
        }
    }
}

impl Finding {
    fn lines(&self) -> impl Iterator<Item = String> {
        let level = match self.level {
            Level::Ok => "ok  ",
            Level::Note => "note",
            Level::Fail => "FAIL",
        };
        let place = self.evidence.as_ref().map(|evidence| {
            let Evidence {
                count,
                first_frame,
                source,
                destination,
                ..
            } = evidence;
            let times = if *count == 1 {
                "once".into()
            } else {
                format!("{count} times")
            };
            format!(
                "      seen: {times} from {source} to {destination}, first in frame {first_frame}"
            )
        });
        let lines = [
            Some(format!("{level}  {}: {}", self.topic, self.message)),
            place,
            self.cure.as_ref().map(|cure| format!("      cure: {cure}")),
        ];
        lines.into_iter().flatten().map(|line| escape(&line) + "\n")
    }
}
