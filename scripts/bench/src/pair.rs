// SPDX-License-Identifier: GPL-2.0

//! Runs a server and its client.

use std::fs;
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::Result;

use crate::process::{self, Running};

/// Where a server listens.
#[derive(Clone, Copy)]
pub enum Space {
    Tcp,
    RdmaCm,
}

/// Two command lines, in which `PORT` stands for a port that no earlier run has used.
pub struct Pair {
    pub space: Space,
    pub server: String,
    pub client: String,
}

pub struct Started {
    pub client: Running,
    server: Running,
}

/// What each end printed on standard output.
pub struct Printed {
    pub server: String,
    pub client: String,
}

impl Pair {
    pub fn start(&self) -> Result<Started> {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(10000);
        let port = NEXT_PORT.fetch_add(1, Ordering::Relaxed);
        let start = |line: &str| Running::start(&line.replace("PORT", &port.to_string()));
        let mut server = start(&self.server)?;
        process::wait_until("the server listens", || {
            Ok(server.has_ended() || self.space.has_listener(port)?)
        })?;
        Ok(Started {
            client: start(&self.client)?,
            server,
        })
    }

    pub fn run(&self) -> Result<Printed> {
        self.start()?.finish()
    }
}

impl Started {
    pub fn finish(mut self) -> Result<Printed> {
        match self.client.finish() {
            Ok(client) => self
                .server
                .finish()
                .map(|server| Printed { server, client }),
            // The server's failure may be the cause.
            Err(error) if self.server.has_ended() => match self.server.finish() {
                Ok(_) => Err(error),
                Err(server) => Err(server.context(error)),
            },
            Err(error) => Err(error),
        }
    }
}

impl Space {
    /// Asks the kernel, since a trial connection would be taken for the client.
    fn has_listener(self, port: u16) -> Result<bool> {
        let (table, port, listening) = match self {
            Self::Tcp => {
                let [v4, v6] = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
                (v4? + &v6?, format!(":{port:04X} "), " 0A ")
            }
            Self::RdmaCm => {
                let table = process::run("rdma resource show cm_id state LISTEN")?;
                (table, format!(":{port}"), "LISTEN")
            }
        };
        let is_it = |line: &str| line.contains(&port) && line.contains(listening);
        Ok(table.lines().any(is_it))
    }
}
