// SPDX-License-Identifier: GPL-2.0

//! Standard input and output without std's buffers, which would shift the boundaries of messages
//! and hold data back.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use anyhow::{Context, Result};

pub fn input() -> Result<File> {
    unbuffered(io::stdin()).context("cannot use standard input")
}

pub struct Output(File);

impl Output {
    pub fn open() -> Result<Self> {
        unbuffered(io::stdout())
            .map(Self)
            .context("cannot use standard output")
    }

    pub fn write(&mut self, message: &[u8]) -> Result<()> {
        self.0
            .write_all(message)
            .context("cannot write to standard output")
    }

    pub fn into_file(self) -> File {
        self.0
    }

    /// Lets the reader of a pipe see the end while the program goes on.
    pub fn close(self) {
        // If this fails, the reader sees the end when the program exits.
        if let Ok(null) = File::options().write(true).open("/dev/null") {
            let _ = rustix::stdio::dup2_stdout(null);
        }
    }
}

fn unbuffered(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}
