// SPDX-License-Identifier: GPL-2.0

//! The names of a capture's files, and the care not to overwrite an older one.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{ErrorKind, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context, Result};

use super::args::FileArgs;
use crate::{claim, stdio};

/// Enough that the names sort in the order of the parts.
const DIGITS: usize = 6;

/// An output that has been checked and opened, and not yet changed.
pub struct Claim {
    first: First,
    /// The other parts of an older capture.
    older: Vec<PathBuf>,
    parts: Parts,
}

enum First {
    Standard(File),
    Named(claim::Claim),
}

/// Makes the files after the first.
pub struct Parts {
    path: PathBuf,
    number: u64,
}

impl Claim {
    pub fn new(args: &FileArgs) -> Result<Self> {
        let parts = Parts {
            path: args.output.clone().unwrap_or_default(),
            number: 0,
        };
        let mut older = Vec::new();
        let first = match &args.output {
            None => {
                ensure!(!args.rotates(), "to rotate, give --output FILE");
                let file = stdio::Output::open()?.into_file()?;
                ensure!(
                    args.payload_only || !file.is_terminal(),
                    "a capture is binary; give --output FILE, or redirect standard output"
                );
                First::Standard(file)
            }
            Some(_) if args.rotates() => {
                older = parts.existing();
                First::Named(claim::Claim::new(&parts.name(), args.force)?)
            }
            Some(path) => First::Named(claim::Claim::new(path, args.force)?),
        };
        if let Some(taken) = older.first() {
            claim::may_overwrite(taken, args.force)?;
        }
        Ok(Self {
            first,
            older,
            parts,
        })
    }

    /// Only now is an older capture given up.
    pub fn begin(self) -> Result<(File, Parts)> {
        let file = match self.first {
            First::Standard(file) => file,
            First::Named(claim) => claim
                .cut_to(0)
                .context("cannot overwrite the older capture")?,
        };
        for path in &self.older {
            fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        Ok((file, self.parts))
    }
}

impl Parts {
    /// A name that somebody has taken meanwhile is passed over.
    pub fn create_next(&mut self) -> Result<File> {
        loop {
            self.number += 1;
            match File::create_new(self.name()) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                result => {
                    return result
                        .with_context(|| format!("cannot create {}", self.name().display()))
                }
            }
        }
    }

    fn name(&self) -> PathBuf {
        self.name_of(self.number)
    }

    fn name_of(&self, number: u64) -> PathBuf {
        with_suffix(&self.path, &format!("{number:0DIGITS$}"))
    }

    /// Those that follow the first with no gap. Any other name may be a date, and not a part.
    fn existing(&self) -> Vec<PathBuf> {
        let names = (1..).map(|number| self.name_of(number));
        names.take_while(|name| name.exists()).collect()
    }
}

/// `run.cap` becomes `run-SUFFIX.cap`.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(path.file_stem().unwrap_or_default());
    name.push(format!("-{suffix}"));
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}
