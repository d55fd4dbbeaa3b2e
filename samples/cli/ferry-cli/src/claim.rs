// SPDX-License-Identifier: GPL-2.0

//! An output file that is checked and opened early, and changed only when there is data for it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context, Result};
use rustix::fs::{FallocateFlags, FlockOperation};
use rustix::io::Errno;

pub struct Claim {
    file: File,
    made: Made,
}

/// A file that was made for a claim, and goes again unless that is used.
struct Made(Option<PathBuf>);

impl Claim {
    /// Without `force`, a file that has data is refused.
    pub fn new(path: &Path, force: bool) -> Result<Self> {
        let is_new = fs::symlink_metadata(path).is_err();
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .with_context(|| format!("cannot create {}", path.display()))?;
        let made = Made(is_new.then(|| path.into()));
        let facts = file.metadata()?;
        let lock = || rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive);
        ensure!(
            !facts.is_file() || lock() != Err(Errno::WOULDBLOCK),
            "another capture, module or command is writing {}",
            path.display()
        );
        if (facts.is_file() && facts.len() > 0) || facts.file_type().is_block_device() {
            may_overwrite(path, force)?;
        }
        Ok(Self { file, made })
    }

    /// Sets room aside on the disk, where its file system can.
    pub fn reserve(&self, length: u64) -> io::Result<()> {
        match rustix::fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, 0, length) {
            Err(errno @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) => Err(errno.into()),
            _ => Ok(()),
        }
    }

    /// Gives up what the file holds past `length`, and returns it for writing from its start.
    pub fn cut_to(mut self, length: u64) -> io::Result<File> {
        self.made.0 = None;
        let facts = self.file.metadata()?;
        if facts.is_file() && facts.len() > length {
            self.file.set_len(length)?;
        }
        Ok(self.file)
    }
}

pub fn may_overwrite(path: &Path, force: bool) -> Result<()> {
    ensure!(
        force,
        "{} exists; choose another name, or give --force",
        path.display()
    );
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
