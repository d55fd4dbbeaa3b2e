// SPDX-License-Identifier: GPL-2.0

//! `--exec`: hands a byte stream to a command, and ends it on the command's behalf.
//!
//! Closing is no end, since a program that is killed or fails closes too. Only its exit status tells.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::process::Command;

use anyhow::{bail, ensure, Context, Result};
use ferry::{Connection, Errno, Until};

use crate::link::{Ending, Link};

pub fn run(link: &Link, command: &OsStr) -> Result<()> {
    let result = execute(&link.connection, command).and_then(|()| finish(link));
    let (status, tally) = (link.connection.status()?, &link.tally);
    tally.sent.set(status.sent_messages, status.sent_bytes);
    tally
        .received
        .set(status.received_messages, status.received_bytes);
    result
}

/// `ferry shutdown`, for a command that must end its output before it can read the answer.
pub fn shutdown() -> Result<()> {
    let output = io::stdout().as_fd().try_clone_to_owned();
    let connection = Connection::from(output.context("cannot use standard output")?);
    ensure!(
        connection.status().is_ok(),
        "standard output is not a connection; this is for a command of --exec"
    );
    Ok(connection.shutdown(Until::Queued)?)
}

fn execute(connection: &Connection, command: &OsStr) -> Result<()> {
    let start = || {
        let copy = || connection.as_fd().try_clone_to_owned();
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(command);
        shell.stdin(copy()?).stdout(copy()?).status()
    };
    let status = start().context("cannot run the --exec command")?;
    if status.success() {
        return Ok(());
    }
    let failure = format!("the --exec command failed ({status})");
    // The command could name only an errno.
    match connection.check_alive() {
        Ok(()) => bail!(failure),
        Err(error) => bail!("{failure}; {}", error.explanation()),
    }
}

fn finish(link: &Link) -> Result<()> {
    let (connection, paced) = (&link.connection, link.ending == Ending::Shutdown);
    // A raw peer's end is not waited for, since it may be waiting for ours.
    connection.set_nonblocking(!paced)?;
    if !paced {
        connection.flush()?;
        return expect_end(connection);
    }
    // The peer may need our end to reach its own. A failure comes again below.
    let _ = connection.shutdown(Until::Queued);
    expect_end(connection)?;
    let Err(error) = connection.shutdown(Until::Read) else {
        return Ok(());
    };
    // A peer that only sends need not wait for our end, and it has missed nothing.
    let status = connection.status()?;
    if error.errno() == Errno::PIPE && status.sent_messages + status.failed_sends == 0 {
        return Ok(());
    }
    Err(error.into())
}

/// Reads the end for a command that has stopped just short of it, as `tar` does.
fn expect_end(connection: &Connection) -> Result<()> {
    match connection.recv(&mut [0]) {
        Ok(0) => Ok(()),
        Err(error) if error.errno() == Errno::AGAIN => Ok(()),
        Err(error) if error.errno() != Errno::NOMSG => Err(error.into()),
        _ => bail!("the transfer was cut: the --exec command has left some of its input unread"),
    }
}
