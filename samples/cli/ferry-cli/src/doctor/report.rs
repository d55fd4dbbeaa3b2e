// SPDX-License-Identifier: GPL-2.0

//! The findings, one on a line.

use std::fmt::Display;

use anyhow::{bail, Result};

use crate::output::{self, escape};

#[derive(Default)]
pub struct Report {
    lines: Vec<String>,
    problems: usize,
}

impl Report {
    pub fn ok(&mut self, topic: &str, finding: impl Display) {
        self.lines.push(format!("ok    {topic}: {finding}"));
    }

    /// For what could not be checked, or may be meant so.
    pub fn note(&mut self, topic: &str, finding: impl Display) {
        self.lines.push(format!("note  {topic}: {finding}"));
    }

    pub fn problem(&mut self, topic: &str, finding: impl Display, cure: impl Display) {
        self.problems += 1;
        self.lines.push(format!("FAIL  {topic}: {finding}"));
        self.lines.push(format!("      cure: {cure}"));
    }

    /// Prints it, and fails if it has a problem.
    pub fn finish(self) -> Result<()> {
        let lines = self.lines.iter().map(|line| escape(line) + "\n");
        output::print(&lines.collect::<String>())?;
        match self.problems {
            0 => Ok(()),
            1 => bail!("found 1 problem"),
            count => bail!("found {count} problems"),
        }
    }
}
