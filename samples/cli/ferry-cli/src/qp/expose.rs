// SPDX-License-Identifier: GPL-2.0

//! `ferry qp --expose`: a region for the peer, which is saved however the run ends.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context, Result};
use clap::ArgGroup;
use ferry::dmabuf::DmaBuf;
use ferry::{sys, Connection, Memory, Region, Rights};
use serde::Serialize;

use super::dmabuf::DmaBufArgs;
use super::record::rights;
use crate::claim::Claim;
use crate::values::{positive, size};
use crate::{output, stdio};

/// A multiple of every usual page size.
const LARGEST_PAGE: u64 = 64 << 10;
const COPY_SIZE: usize = 64 << 10;

#[derive(clap::Args)]
#[command(next_help_heading = "Exposed memory")]
#[command(group = ArgGroup::new("region").multiple(true).args(["expose", "dmabuf"]))]
pub struct ExposeArgs {
    /// Offer the peer a region of this size, and add its key and address to our record [default
    /// with --dmabuf: up to its end]
    #[arg(long, value_name = "BYTES", value_parser = positive)]
    expose: Option<u32>,
    #[command(flatten)]
    dmabuf: DmaBufArgs,
    /// Save the region here at the end; required if the peer may change it
    #[arg(
        long,
        value_name = "FILE",
        requires = "expose",
        conflicts_with = "dmabuf"
    )]
    save: Option<PathBuf>,
    /// Overwrite that file if it has data
    #[arg(long, requires = "save")]
    force: bool,
    /// Fill the region from this file first [default: zeros]
    #[arg(
        long,
        value_name = "FILE",
        requires = "expose",
        conflicts_with = "dmabuf"
    )]
    load: Option<PathBuf>,
    /// The address by which the peer names the first byte [default: 0, or --dmabuf-offset]
    #[arg(long, value_name = "ADDRESS", requires = "region", value_parser = size::<u64>)]
    base: Option<u64>,
    /// What the peer may do: some of read,write,atomic [default: all that can be served]
    #[arg(long, value_name = "RIGHTS", requires = "region", value_parser = rights)]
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
    grant: Grant,
    region: Held<'c>,
}

enum Held<'c> {
    Own {
        region: Region<'c>,
        /// Where the region starts in its memory.
        start: usize,
        file: Option<(Claim, &'c Path)>,
    },
    /// Its owner sees to the contents.
    Imported(Region<'c, DmaBuf>),
}

impl Grant {
    fn new<M>(region: &Region<M>, rights: Rights) -> Self {
        let granted = RIGHTS.iter().filter(|(_, right)| rights.contains(*right));
        Self {
            rkey: region.remote().rkey,
            base: region.remote().address,
            length: region.size(),
            access: Vec::from_iter(granted.map(|(name, _)| *name)).join(","),
        }
    }
}

impl ExposeArgs {
    fn rights(&self, connection: &Connection, uc: bool, is_own: bool) -> Result<Rights> {
        let rights = match self.access {
            Some(rights) => rights,
            None if uc => Rights::REMOTE_WRITE,
            None => {
                // mlx5 may refuse them for a dma-buf, and a GPU's memory need not take them.
                let serves_atomics = is_own && connection.port()?.features.serve_atomic;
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
            !is_own || self.save.is_some() || rights == Rights::REMOTE_READ,
            "give --save FILE for what the peer writes, or --save /dev/null to drop it"
        );
        Ok(rights)
    }
}

impl<'c> Exposed<'c> {
    /// Refuses all that can be refused, so that no device is set up in vain.
    pub fn new(connection: &'c Connection, args: &'c ExposeArgs, uc: bool) -> Result<Option<Self>> {
        if let Some(window) = args.dmabuf.window(args.expose.map(u64::from), "--expose")? {
            let rights = args.rights(connection, uc, false)?;
            let region = window.register(connection, rights, args.base)?;
            return Ok(Some(Self {
                grant: Grant::new(&region, rights),
                region: Held::Imported(region),
            }));
        }
        let Some(length) = args.expose else {
            return Ok(None);
        };
        ensure!(
            length <= sys::FERRY_MAX_REGION,
            "--expose {length} is more than the 1 GiB that a region can have"
        );
        let (rights, base) = (args.rights(connection, uc, true)?, args.base.unwrap_or(0));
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
            grant: Grant::new(&region, rights),
            region: Held::Own {
                region,
                start,
                file,
            },
        }))
    }

    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    /// Revokes the grant first, so that the file shows one moment.
    pub fn save(self) -> Result<()> {
        let (memory, start, file) = match self.region {
            Held::Own {
                region,
                start,
                file,
            } => {
                let memory = region.memory().clone();
                drop(region);
                (memory, start, file)
            }
            Held::Imported(region) => return Ok(region.revoke()?),
        };
        let (Some((claim, path)), length) = (file, self.grant.length) else {
            return Ok(());
        };
        let name = path.display();
        save(&memory, start, claim).with_context(|| format!("cannot save the region in {name}"))?;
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
