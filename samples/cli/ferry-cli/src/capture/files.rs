// SPDX-License-Identifier: GPL-2.0

//! The names of a capture's files, and the care not to overwrite an older one.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{ErrorKind, IsTerminal};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context, Result};
use rustix::fs::FlockOperation;
use rustix::io::Errno;

use super::args::FileArgs;
use crate::stdio;

/// Enough that the names sort in the order of the parts.
const DIGITS: usize = 6;

/// An output that has been checked and opened, and not yet changed.
pub struct Claim {
    file: File,
    is_named: bool,
    /// The other parts of an older capture.
    older: Vec<PathBuf>,
    parts: Parts,
    made: Made,
}

/// Makes the files after the first.
pub struct Parts {
    path: PathBuf,
    number: u64,
}

/// A file that was made for a capture, and goes again unless that starts.
struct Made(Option<PathBuf>);

impl Claim {
    pub fn new(args: &FileArgs) -> Result<Self> {
        let parts = Parts {
            path: args.output.clone().unwrap_or_default(),
            number: 0,
        };
        let (mut older, mut made) = (Vec::new(), Made(None));
        let file = match &args.output {
            None => {
                ensure!(!args.rotates(), "to rotate, give --output FILE");
                let file = stdio::Output::open()?.into_file()?;
                ensure!(
                    args.payload_only || !file.is_terminal(),
                    "a capture is binary; give --output FILE, or redirect standard output"
                );
                file
            }
            Some(path) => {
                let first = if args.rotates() {
                    parts.name()
                } else {
                    path.clone()
                };
                made.0 = fs::symlink_metadata(&first).is_err().then(|| first.clone());
                let file = File::options()
                    .write(true)
                    .create(true)
                    .truncate(false)
                    .open(&first);
                let file = file.with_context(|| format!("cannot create {}", first.display()))?;
                if args.rotates() {
                    older = parts.existing();
                }
                check(&file, &first, &older, args.force)?;
                file
            }
        };
        Ok(Self {
            file,
            is_named: args.output.is_some(),
            older,
            parts,
            made,
        })
    }

    /// Only now is an older capture given up.
    pub fn begin(mut self) -> Result<(File, Parts)> {
        self.made.0 = None;
        if self.is_named && self.file.metadata()?.is_file() {
            self.file
                .set_len(0)
                .context("cannot overwrite the older capture")?;
        }
        for path in &self.older {
            fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        Ok((self.file, self.parts))
    }
}

fn check(file: &File, path: &Path, older: &[PathBuf], force: bool) -> Result<()> {
    let facts = file.metadata()?;
    let lock = || rustix::fs::flock(file, FlockOperation::NonBlockingLockExclusive);
    ensure!(
        !facts.is_file() || lock() != Err(Errno::WOULDBLOCK),
        "another capture or module is writing {}",
        path.display()
    );
    let has_data = (facts.is_file() && facts.len() > 0) || facts.file_type().is_block_device();
    let taken = has_data
        .then_some(path)
        .or(older.first().map(PathBuf::as_path));
    if let Some(taken) = taken {
        ensure!(
            force,
            "{} exists; choose another name, or give --force",
            taken.display()
        );
    }
    Ok(())
}

impl Drop for Made {
    fn drop(&mut self) {
        if let Some(path) = &self.0 {
            // At worst an empty file stays.
            let _ = fs::remove_file(path);
        }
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
