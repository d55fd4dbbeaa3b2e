// SPDX-License-Identifier: GPL-2.0

//! Other programs. Command lines are split at white space.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use rustix::process::{kill_process, Pid, Signal};

const TIME_LIMIT: Duration = Duration::from_secs(180);

/// A program that ends at the time limit, or when this is dropped.
pub struct Running {
    line: String,
    child: Option<Child>,
}

impl Running {
    pub fn start(line: &str) -> Result<Self> {
        Self::start_with(line, &[])
    }

    /// `words` follow the line, and are not split.
    pub fn start_with(line: &str, words: &[&str]) -> Result<Self> {
        let child = Command::new("timeout")
            .arg(TIME_LIMIT.as_secs().to_string())
            .args(line.split_whitespace())
            .args(words)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start `{line}`"))?;
        Ok(Self {
            line: line.into(),
            child: Some(child),
        })
    }

    pub fn tell(&mut self, line: &str) -> Result<()> {
        let input = self.child.as_mut().and_then(|child| child.stdin.as_mut());
        Ok(writeln!(input.context("no child")?, "{line}")?)
    }

    pub fn next_line(&mut self) -> Result<String> {
        line_of(self.child.as_mut().and_then(|child| child.stdout.as_mut()))
    }

    /// The next line of its standard error.
    pub fn next_complaint(&mut self) -> Result<String> {
        line_of(self.child.as_mut().and_then(|child| child.stderr.as_mut()))
    }

    pub fn has_ended(&mut self) -> bool {
        let status = self.child.as_mut().map(Child::try_wait);
        !matches!(status, Some(Ok(None)))
    }

    /// Waits for it to succeed, and returns its standard output.
    pub fn finish(mut self) -> Result<String> {
        let output = self.child.take().context("no child")?.wait_with_output()?;
        let printed = String::from_utf8_lossy(&output.stdout);
        let complaints = String::from_utf8_lossy(&output.stderr);
        let (line, status) = (&self.line, output.status);
        ensure!(
            status.success(),
            "`{line}`: {status}\n{printed}{complaints}"
        );
        Ok(printed.into_owned())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let (false, Some(child)) = (self.has_ended(), &mut self.child) {
            // Not SIGKILL, which `timeout` cannot pass on.
            let _ = kill_process(Pid::from_child(child), Signal::TERM);
            let _ = child.wait();
        }
    }
}

fn line_of(stream: Option<impl Read>) -> Result<String> {
    let mut lines = BufReader::with_capacity(1, stream.context("no child")?).lines();
    Ok(lines.next().context("a program has ended early")??)
}

pub fn run(line: &str) -> Result<String> {
    Running::start(line)?.finish()
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !holds()? {
        ensure!(start.elapsed() < TIME_LIMIT, "gave up waiting until {what}");
        sleep(Duration::from_millis(10));
    }
    Ok(())
}
