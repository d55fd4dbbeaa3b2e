// SPDX-License-Identifier: GPL-2.0

//! The control connection. Each message is one JSON value.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure, Context, Result};
use ferry::{Connection, Until, Wire};
use rustix::event::{poll, PollFd, PollFlags, Timespec};
use serde::de::DeserializeOwned;
use serde::Serialize;

/// The server's first message. It changes with the protocol.
pub const GREETING: &str = "ferry bench 1";
const MAX_MESSAGE: usize = 4096;
/// How long the other end may take to say why a test broke off.
const LAST_WORDS: Duration = Duration::from_millis(500);

pub struct Control(pub Connection);

impl Control {
    pub fn new(connection: Connection) -> Result<Self> {
        let wire = connection.status()?.wire;
        ensure!(wire == Wire::Paced, "the peer is not `ferry bench`");
        Ok(Self(connection))
    }

    pub fn send(&self, value: &impl Serialize) -> Result<()> {
        Ok(self.0.send(&serde_json::to_vec(&Ok::<_, String>(value))?)?)
    }

    pub fn receive<T: DeserializeOwned>(&self) -> Result<T> {
        self.receive_or_end()?.context("the peer left early")
    }

    pub fn receive_or_end<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        match self.next()? {
            Some(Err(reason)) => bail!("the peer failed: {reason}"),
            message => Ok(message.and_then(Result::ok)),
        }
    }

    fn next<T: DeserializeOwned>(&self) -> Result<Option<Result<T, String>>> {
        let mut bytes = [0; MAX_MESSAGE];
        let length = self.0.recv(&mut bytes)?;
        let message = (length > 0).then(|| serde_json::from_slice(&bytes[..length]));
        let message = message.transpose();
        message.context("the peer is not `ferry bench`, or is another version")
    }

    /// Waits for `file` to be readable. A message here instead can only mean trouble.
    pub fn wait_for(&self, file: impl AsFd) -> Result<()> {
        let files = [file.as_fd(), self.0.as_fd()];
        let mut files = files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN));
        poll(&mut files, None)?;
        if files[0].revents().is_empty() {
            self.receive::<()>()?;
            bail!("the peer spoke out of turn");
        }
        Ok(())
    }

    /// Tells the peer of our failure, and adds its own if that may have been the cause.
    pub fn fail(&self, error: anyhow::Error) -> anyhow::Error {
        let words = serde_json::json!({ "Err": format!("{error:#}") }).to_string();
        // The peer may have gone, and then `error` is all that there is to say.
        let _ = self.0.send(words.as_bytes());
        let _ = self.0.shutdown(Until::Queued);
        let _ = wait(&self.0, PollFlags::IN, Some(LAST_WORDS));
        let _ = self.0.set_nonblocking(true);
        match self.next::<()>() {
            Ok(Some(Err(reason))) if !reason.contains("the peer failed") => {
                anyhow!("{error:#}; the peer failed: {reason}")
            }
            _ => error,
        }
    }
}

/// Returns when `file` is ready or the time is up.
pub fn wait(file: impl AsFd, events: PollFlags, timeout: Option<Duration>) -> Result<()> {
    let timeout = timeout.map(Timespec::try_from).transpose()?;
    poll(&mut [PollFd::new(&file, events)], timeout.as_ref())?;
    Ok(())
}

/// Waits for the outcome of connections that are under way.
pub fn wait_until_connected(connections: &[Connection]) -> Result<()> {
    connections.iter().try_for_each(|connection| {
        wait(connection, PollFlags::OUT, None)?;
        connection.finish_connect()?;
        Ok(connection.set_nonblocking(false)?)
    })
}
