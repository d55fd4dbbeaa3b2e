// SPDX-License-Identifier: GPL-2.0

//! Standard input and output without std's buffers, which would shift the boundaries of messages
//! and hold data back.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, IntoRawFd};

use anyhow::{ensure, Context, Result};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

const CANNOT_WRITE: &str = "cannot write to standard output";

/// Before `main`, Rust's runtime gives a closed standard output to /dev/null, where every write
/// succeeds. This comes earlier, and puts a file there that takes none.
#[expect(unsafe_code)]
#[used]
#[link_section = ".init_array"]
static KEEP_OUTPUT_CLOSED: extern "C" fn() = {
    extern "C" fn run() {
        // Each open takes the lowest free number, which may be standard input's.
        while rustix::io::fcntl_getfd(rustix::stdio::stdout()).is_err() {
            match rustix::fs::open("/dev/null", OFlags::RDONLY, Mode::empty()) {
                Ok(null) => _ = null.into_raw_fd(),
                Err(_) => return,
            }
        }
    }
    run
};

/// For a command that must not take in data that it cannot write.
pub fn check_output() -> Result<()> {
    let mode = rustix::fs::fcntl_getfl(io::stdout())? & OFlags::ACCMODE;
    ensure!(
        mode != OFlags::RDONLY,
        "standard output is closed, or not open for writing"
    );
    Ok(())
}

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

    pub fn write(&self, message: &[u8]) -> Result<()> {
        (&self.0)
            .write_all(message)
            .or_else(|error| check_output().and(Err(error).context(CANNOT_WRITE)))
    }

    pub fn sync(&self) -> Result<()> {
        sync(&self.0).context(CANNOT_WRITE)
    }

    pub fn into_file(self) -> Result<File> {
        check_output().map(|()| self.0)
    }

    /// Lets the reader of a pipe see the end while the program goes on.
    pub fn close(self) {
        // If this fails, the reader sees the end when the program exits.
        if let Ok(null) = File::options().write(true).open("/dev/null") {
            let _ = rustix::stdio::dup2_stdout(null);
        }
    }
}

/// A file system may tell of a full disk or a lost server only now.
pub fn sync(file: &File) -> io::Result<()> {
    match rustix::fs::fdatasync(file) {
        // A pipe, a socket or a terminal.
        Err(Errno::INVAL) => Ok(()),
        result => Ok(result?),
    }
}

fn unbuffered(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}
