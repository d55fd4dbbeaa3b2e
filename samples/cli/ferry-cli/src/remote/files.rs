// SPDX-License-Identifier: GPL-2.0

//! The files that steps load and save.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Seek, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context, Result};
use ferry::Rights;

use super::step::Action;
use crate::claim::Claim;
use crate::stdio;

/// Opens a file, or standard input. The length is what is left, if it is a regular file.
pub fn open_input(path: Option<&Path>) -> Result<(File, Option<u64>)> {
    let name = path.unwrap_or("standard input".as_ref()).display();
    let open = || -> Result<_> {
        let mut file = path.map_or_else(stdio::input, |path| Ok(File::open(path)?))?;
        let facts = file.metadata()?;
        ensure!(!facts.is_dir(), "it is a directory");
        let length = match facts.is_file() {
            true => Some(facts.len().saturating_sub(file.stream_position()?)),
            false => None,
        };
        Ok((file, length))
    };
    open().with_context(|| format!("cannot read {name}"))
}

/// Tries the files of steps in turn, and changes none.
pub struct Rehearsal {
    force: bool,
    saved: HashSet<PathBuf>,
}

impl Rehearsal {
    pub fn new(force: bool) -> Self {
        Self {
            force,
            saved: HashSet::new(),
        }
    }

    /// Returns the length of the file to load, if that can be known.
    pub fn check(&mut self, action: &Action) -> Result<Option<u64>> {
        match action {
            // Its other end would take this opening for the real one.
            Action::Load(Some(path)) | Action::Save(_, Some(path)) if is_pipe(path) => {}
            Action::Load(Some(path)) if self.saved.contains(&whole(path)) => {}
            Action::Load(path) => return Ok(open_input(path.as_deref())?.1),
            Action::Save(_, Some(path)) => {
                Claim::new(path, self.force)?;
                let is_device = fs::metadata(path).is_ok_and(|facts| !facts.is_file());
                ensure!(
                    self.saved.insert(whole(path)) || self.force || is_device,
                    "an earlier line saves {} too; choose another name, or give --force",
                    path.display()
                );
            }
            Action::Save(_, None) => {
                stdio::check_output()?;
                ensure!(
                    !io::stdout().is_terminal(),
                    "the bytes are binary; give --output FILE, or --words to show them"
                );
            }
            Action::ReadDirect(_) => {}
            _ if action.needs(Rights::REMOTE_READ | Rights::REMOTE_ATOMIC) => {
                stdio::check_output()?;
            }
            _ => {}
        }
        Ok(None)
    }
}

fn is_pipe(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|facts| facts.file_type().is_fifo())
}

/// So that `a` and `./a` are one file.
fn whole(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}

/// An older file stays as it is until the first bytes have come, since only they show that a
/// fixed connection works.
pub struct Sink {
    claim: Option<Claim>,
    file: Option<File>,
    name: String,
}

impl Sink {
    pub fn open(path: Option<&Path>, force: bool) -> Result<Self> {
        let (claim, file) = match path {
            Some(path) => (Some(Claim::new(path, force)?), None),
            None => (None, Some(stdio::Output::open()?.into_file()?)),
        };
        let name = path.unwrap_or("standard output".as_ref()).display();
        Ok(Self {
            claim,
            file,
            name: name.to_string(),
        })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.with_file(|mut file| file.write_all(bytes))
    }

    pub fn finish(mut self) -> Result<()> {
        self.with_file(stdio::sync)
    }

    fn with_file(&mut self, work: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
        let attempt = || {
            if let Some(claim) = self.claim.take() {
                self.file = Some(claim.cut_to(0)?);
            }
            self.file.as_ref().map_or(Ok(()), work)
        };
        attempt().with_context(|| format!("cannot write to {}", self.name))
    }
}
