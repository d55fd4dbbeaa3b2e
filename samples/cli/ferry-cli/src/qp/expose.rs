// SPDX-License-Identifier: GPL-2.0

//! `ferry qp --expose`: a region for the peer, which is saved however the run ends.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context, Result};
use ferry::{sys, Connection, Memory, Region, Rights};
use serde::Serialize;

use super::record::rights;
use crate::claim::Claim;
use crate::values::{positive, size};
use crate::{link, output, stdio};

/// A multiple of every usual page size.
const LARGEST_PAGE: u64 = 64 << 10;
const COPY_SIZE: usize = 64 << 10;

#[derive(clap::Args)]
#[command(next_help_heading = "Exposed memory")]
pub struct ExposeArgs {
    /// Offer the peer a region of this size, and add its key and address to our record
    #[arg(long, value_name = "BYTES", value_parser = positive)]
    expose: Option<u32>,
    /// Save the region here at the end; required if the peer may change it
    #[arg(long, value_name = "FILE", requires = "expose")]
    save: Option<PathBuf>,
    /// Overwrite that file if it has data
    #[arg(long, requires = "save")]
    force: bool,
    /// Fill the region from this file first [default: zeros]
    #[arg(long, value_name = "FILE", requires = "expose")]
    load: Option<PathBuf>,
    /// The address by which the peer names the first byte [default: 0]
    #[arg(long, value_name = "ADDRESS", requires = "expose", value_parser = size::<u64>)]
    base: Option<u64>,
    /// What the peer may do: some of read,write,atomic [default: all that can be served]
    #[arg(long, value_name = "RIGHTS", requires = "expose", value_parser = rights)]
    access: Option<Rights>,
}

const RIGHTS: [(&str, Rights); 3] = [
    ("read", Rights::REMOTE_READ),
    ("write", Rights::REMOTE_WRITE),
    ("atomic", Rights::REMOTE_ATOMIC),
];

/// The fields that the region adds to our record.
#[derive(Serialize)]
pub struct Grant {
    rkey: u32,
    base: u64,
    length: usize,
    access: String,
}

pub struct Exposed<'c> {
    region: Region<'c>,
    rights: Rights,
    /// Where the region starts in its memory.
    start: usize,
    file: Option<(Claim, &'c Path)>,
}

impl ExposeArgs {
    fn rights(&self, connection: &Connection, uc: bool) -> Result<Rights> {
        let rights = match self.access {
            Some(rights) => rights,
            None if uc => Rights::REMOTE_WRITE,
            None => {
                let serves_atomics = link::port_of(connection)?.features.serve_atomic;
                let mut rights = Rights::REMOTE_READ | Rights::REMOTE_WRITE;
                rights.set(Rights::REMOTE_ATOMIC, serves_atomics);
                rights
            }
        };
        ensure!(
            !rights.is_empty(),
            "--access must have one of read, write and atomic"
        );
        ensure!(
            !uc || rights == Rights::REMOTE_WRITE,
            "UC has no READ and no atomics, so --access can only be write"
        );
        ensure!(
            self.save.is_some() || rights == Rights::REMOTE_READ,
            "give --save FILE for what the peer writes, or --save /dev/null to drop it"
        );
        Ok(rights)
    }
}

impl<'c> Exposed<'c> {
    /// Refuses all that can be refused, so that no device is set up in vain.
    pub fn new(connection: &'c Connection, args: &'c ExposeArgs, uc: bool) -> Result<Option<Self>> {
        let Some(length) = args.expose else {
            return Ok(None);
        };
        ensure!(
            length <= sys::FERRY_MAX_REGION,
            "--expose {length} is more than the 1 GiB that a region can have"
        );
        let (rights, base) = (args.rights(connection, uc)?, args.base.unwrap_or(0));
        // A region and its base must have one offset in their page.
        let start = (base % LARGEST_PAGE) as usize;
        let memory = Memory::new(start + length as usize)?;
        let region = connection.register(&memory, start.., rights, Some(base))?;
        if let Some(path) = &args.load {
            load(&region, path).with_context(|| format!("cannot load {}", path.display()))?;
        }
        let mut file = None;
        if let Some(path) = &args.save {
            ensure!(
                path != Path::new("-"),
                "standard output is for messages; give --save a file"
            );
            let claim = Claim::new(path, args.force)?;
            claim
                .reserve(length.into())
                .with_context(|| format!("{} has no room for the region", path.display()))?;
            file = Some((claim, path.as_path()));
        }
        Ok(Some(Self {
            region,
            rights,
            start,
            file,
        }))
    }

    pub fn grant(&self) -> Grant {
        let granted = RIGHTS
            .iter()
            .filter(|(_, right)| self.rights.contains(*right));
        Grant {
            rkey: self.region.remote().rkey,
            base: self.region.remote().address,
            length: self.region.size(),
            access: Vec::from_iter(granted.map(|(name, _)| *name)).join(","),
        }
    }

    /// Revokes the grant first, so that the file shows one moment.
    pub fn save(self) -> Result<()> {
        let (memory, length) = (self.region.memory().clone(), self.region.size());
        drop(self.region);
        let Some((claim, path)) = self.file else {
            return Ok(());
        };
        let name = path.display();
        save(&memory, self.start, claim)
            .with_context(|| format!("cannot save the region in {name}"))?;
        output::note(format_args!("saved {length} bytes in {name}"));
        Ok(())
    }
}

fn load(region: &Region, path: &Path) -> Result<()> {
    let (mut file, size) = (File::open(path)?, region.size());
    let (mut buffer, mut offset) = (vec![0; COPY_SIZE], 0);
    loop {
        let length = file.read(&mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        ensure!(
            length <= size - offset,
            "it has more than the {size} bytes of --expose"
        );
        region.write(offset, &buffer[..length]);
        offset += length;
    }
}

fn save(memory: &Memory, start: usize, claim: Claim) -> io::Result<()> {
    // Not emptied, which would give up the room that was reserved.
    let mut file = claim.cut_to((memory.size() - start) as u64)?;
    let mut buffer = vec![0; COPY_SIZE];
    for offset in (start..memory.size()).step_by(COPY_SIZE) {
        let piece = &mut buffer[..COPY_SIZE.min(memory.size() - offset)];
        memory.read(offset, piece);
        file.write_all(piece)?;
    }
    stdio::sync(&file)
}
