// SPDX-License-Identifier: GPL-2.0

//! `ferry listen --keep`: serves many clients into one output.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use anyhow::{anyhow, Context, Error, Result};
use ferry::{Connection, Listener};

use crate::acceptor;
use crate::by_address::{self, Reports};
use crate::link::Link;
use crate::progress::Progress;
use crate::relay::RelayArgs;
use crate::stdio::Output;

struct Server {
    /// `None` echoes. The lock keeps each message in one piece.
    output: Option<Mutex<Output>>,
    reports: Reports,
    args: RelayArgs,
    /// Takes the failures that concern every client, and end the program.
    fatal: Sender<Error>,
}

/// Returns only when the listener or the output has failed.
pub fn serve(listener: Listener, echo: bool, reports: Reports, args: RelayArgs) -> Result<()> {
    let (fatal, failures) = mpsc::channel();
    let server = Arc::new(Server {
        output: (!echo).then(Output::open).transpose()?.map(Mutex::new),
        reports,
        args,
        fatal,
    });
    let _progress = Progress::start();
    thread::Builder::new()
        .spawn(move || {
            let fatal = server.fatal.clone();
            if let Err(error) = acceptor::serve_each(&listener, move |client| server.answer(client))
            {
                let _ = fatal.send(error);
            }
        })
        .context("cannot start a thread")?;
    Err(failures.recv()?)
}

impl Server {
    fn answer(&self, connection: Connection) -> Result<()> {
        by_address::converse(connection, self.reports, |link| {
            super::answer(
                link,
                self.args,
                |message| self.deliver(link, message),
                || self.use_output(Output::sync),
            )
        })
    }

    fn deliver(&self, link: &Link, message: &[u8]) -> Result<()> {
        match self.output {
            Some(_) => self.use_output(|output| output.write(message)),
            None => link.send(message),
        }
    }

    fn use_output(&self, call: impl FnOnce(&Output) -> Result<()>) -> Result<()> {
        let Some(output) = &self.output else {
            return Ok(());
        };
        call(&output.lock().unwrap_or_else(PoisonError::into_inner)).map_err(|error| {
            let _ = self.fatal.send(error);
            anyhow!("its messages cannot be written out")
        })
    }
}
