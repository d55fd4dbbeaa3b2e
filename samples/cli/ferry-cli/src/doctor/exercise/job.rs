// SPDX-License-Identifier: GPL-2.0

//! One check in a process of its own, which can be killed or left behind if the adapter hangs it.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{pidfd_open, Pid, PidfdFlags};
use serde::{Deserialize, Serialize};

use super::checks::CHECKS;
use super::outcome::Outcome;
use super::route::{Route, Way};
use super::trial::{wait_until, Trial};
use crate::output;

pub const OPTION: &str = "exercise-job";

/// Past its deadline, a process has this long to say what it waited for. Killed, it has as long to go.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub device: String,
    pub port: u32,
    pub way: Way,
    pub route: Route,
    pub check: String,
    pub timeout_ms: u32,
}

impl Job {
    pub fn run(&self) -> Result<Outcome> {
        let mut child = Command::new("/proc/self/exe")
            .args([
                "doctor",
                &format!("--{OPTION}"),
                &serde_json::to_string(self)?,
            ])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context("cannot start the process of a check")?;
        let process = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())
            .context("cannot watch the process of a check")?;
        let ends_within = |time| {
            let end = PollFd::new(&process, PollFlags::IN);
            wait_until(Instant::now() + time, &mut [end])
        };
        if !ends_within(self.timeout() + GRACE)? {
            child.kill()?;
            if !ends_within(GRACE)? {
                return Ok(Outcome::failed(format!(
                    "it hangs in the kernel, and its process {} cannot be killed",
                    child.id()
                )));
            }
            child.wait()?;
            return Ok(Outcome::failed("it hung, and was killed"));
        }
        let ended = child.wait_with_output()?;
        let outcome = serde_json::from_slice(&ended.stdout).ok();
        Ok(outcome
            .filter(|_| ended.status.success())
            .unwrap_or_else(|| {
                let errors = String::from_utf8_lossy(&ended.stderr);
                let why = format!("its process ended with {} {}", ended.status, errors.trim());
                Outcome::failed(why.trim_end())
            }))
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.into())
    }

    fn run_here(&self) -> Result<()> {
        let check = CHECKS.iter().find(|check| check.name == self.check);
        let mut ports = ferry::ports()?.into_iter();
        let port = ports.find(|port| port.device == self.device && port.port == self.port);
        let trial = Trial {
            port: port.context("the port has gone")?,
            way: self.way,
            route: self.route,
            deadline: Instant::now() + self.timeout(),
        };
        (check.context("there is no such check")?.run)(&trial)
    }
}

/// The other end of [`Job::run`].
pub fn serve(job: &str) -> Result<()> {
    let job: Job = serde_json::from_str(job).context("the job is not valid")?;
    output::print(&output::json(&Outcome::of(job.run_here()), false)?)
}
