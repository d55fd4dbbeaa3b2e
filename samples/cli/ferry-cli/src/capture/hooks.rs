// SPDX-License-Identifier: GPL-2.0

//! The user's `--start` and `--stop` commands, which run in turn while the modules record.

use std::collections::VecDeque;
use std::io;
use std::process::{Child, Command, Stdio};

use anyhow::{ensure, Context, Result};

pub struct Hooks<'a> {
    option: &'static str,
    waiting: VecDeque<&'a str>,
    running: Option<Child>,
}

impl<'a> Hooks<'a> {
    pub fn new(option: &'static str) -> Self {
        Self {
            option,
            waiting: VecDeque::new(),
            running: None,
        }
    }

    pub fn add(&mut self, command: Option<&'a String>) {
        self.waiting.extend(command.map(String::as_str));
    }

    /// Leaves the command that is running to itself.
    pub fn leave_running(&mut self) {
        self.running = None;
    }

    /// Starts no further command.
    pub fn cancel(&mut self) {
        self.waiting.clear();
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_none() && self.waiting.is_empty()
    }

    /// Starts the next command if the last has ended. Never waits.
    pub fn advance(&mut self) -> Result<()> {
        let option = self.option;
        if let Some(mut child) = self.running.take() {
            match child
                .try_wait()
                .with_context(|| format!("cannot wait for the {option} command"))?
            {
                Some(status) => ensure!(status.success(), "the {option} command failed ({status})"),
                None => self.running = Some(child),
            }
        }
        if self.running.is_none() {
            if let Some(command) = self.waiting.pop_front() {
                // Standard output may be the capture.
                let mut shell = Command::new("/bin/sh");
                let child = shell
                    .args(["-c", command])
                    .stdin(Stdio::null())
                    .stdout(io::stderr())
                    .spawn();
                self.running =
                    Some(child.with_context(|| format!("cannot start the {option} command"))?);
            }
        }
        Ok(())
    }
}
