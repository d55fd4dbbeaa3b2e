// SPDX-License-Identifier: GPL-2.0

//! Whether the adapter maps a region to the right memory, wherever that lies.

use std::io::ErrorKind;
use std::os::fd::OwnedFd;

use anyhow::{ensure, Context, Result};
use ferry::{Memory, Rights};
use rustix::fs::{ftruncate, memfd_create, MemfdFlags};
use rustix::param::page_size;

use super::remote::{rights, Ends};
use crate::doctor::exercise::area::{Area, Ground};
use crate::doctor::exercise::huge::{self, HUGE_PAGE};
use crate::doctor::exercise::outcome::Skip;
use crate::doctor::exercise::pair::Pair;
use crate::doctor::exercise::trial::Trial;

/// More pages of 4 KiB than one page of addresses lists. Thrice this fits the usual 8 MiB of
/// locked memory, since iWARP may pin a region twice.
const LARGE: u64 = (2 << 20) + (256 << 10);
/// More than 8192 such pages, where some adapters need another level of tables.
const VERY_LARGE: u64 = 33 << 20;

const NO_HUGE_PAGES: &str =
    "it needs 2 free huge pages of 2 MiB; as root, run `sysctl vm.nr_hugepages=2`";

/// The place nearest to `offset`, and not past it, at which the port lets a region start.
fn allowed(trial: &Trial, offset: usize) -> usize {
    offset - offset % trial.port.region_alignment as usize
}

/// Makes `ground` the far end's region, and moves all of it, its edges and a few bytes that lie
/// in two pages. `offset` is where it starts in its page.
fn cover(pair: &Pair, ground: Ground, offset: usize, base: Option<u64>) -> Result<()> {
    let (way, page) = (pair.out(), page_size());
    let theirs = ground.register(way.to, rights(way.trial), base)?;
    let (length, granted) = (theirs.size(), theirs.remote(0).address);
    ensure!(
        base.is_none_or(|base| base == granted),
        "the base is {granted:#x}"
    );
    let ours = Ground::new(allowed(way.trial, page - 5), length)?;
    let ours = ours.register(way.from, Rights::LOCAL_WRITE, None)?;
    let mut ends = Ends { way, ours, theirs };
    ends.both_ways(0, 0, length)?;
    ends.both_ways(length - 1, length - 1, 1)?;
    if length > page {
        ends.both_ways(0, (page - offset).saturating_sub(9), 20)?;
    }
    Ok(())
}

pub fn unaligned(trial: &Trial) -> Result<()> {
    let (pair, page) = (Pair::new(trial)?, page_size());
    for (offset, length) in [(1, 1), (page - 1, 2), (251, 2 * page), (page - 7, page + 8)] {
        let offset = allowed(trial, offset);
        cover(&pair, Ground::new(offset, length)?, offset, None)
            .with_context(|| format!("{offset} bytes into a page"))?;
    }
    Ok(())
}

pub fn chosen_base(trial: &Trial) -> Result<()> {
    let (pair, page) = (Pair::new(trial)?, page_size());
    // The third makes the region cross 4 GiB.
    for first_page in [
        0,
        5 * page as u64,
        (1 << 32) - page as u64,
        0x7654_3210 << 16,
    ] {
        for offset in [0, allowed(trial, 251)] {
            let base = first_page + offset as u64;
            cover(&pair, Ground::new(offset, 2 * page)?, offset, Some(base))
                .with_context(|| format!("base {base:#x}"))?;
        }
    }
    Ok(())
}

pub fn large(trial: &Trial) -> Result<()> {
    let (pair, length) = (Pair::new(trial)?, LARGE.min(trial.port.max_region) as usize);
    let mut ends = Ends::new(pair.out(), length)?;
    ends.both_ways(0, 0, length)
}

/// Moves a little at many places, the last among them.
fn sample(pair: &Pair, ground: Ground, base: Option<u64>) -> Result<()> {
    const PLACES: usize = 64;
    const PIECE: usize = 256;
    let way = pair.out();
    let mut ends = Ends {
        way,
        theirs: ground.register(way.to, rights(way.trial), base)?,
        ours: Area::new(way.from, 2 * PLACES * PIECE, Rights::LOCAL_WRITE)?,
    };
    let (length, mut ops) = (ends.theirs.size(), Vec::new());
    for index in 0..PLACES {
        let (ours, end) = (2 * index * PIECE, length - index * (length / PLACES));
        ops.push(ends.plan_write(ours, end - PIECE, PIECE));
        if ends.may_read() {
            ops.push(ends.plan_read(ours + PIECE, end - 2 * PIECE, PIECE));
        }
    }
    ends.run(&ops, "WRITEs and READs all over it")
}

pub fn very_large(trial: &Trial) -> Result<()> {
    let length = VERY_LARGE.min(trial.port.max_region) as usize;
    sample(&Pair::new(trial)?, Ground::new(0, length)?, None)
}

/// The region starts in the middle of one and ends in the next.
pub fn huge_pages(trial: &Trial) -> Result<()> {
    const LENGTH: usize = 256 << 10;
    let start = allowed(trial, HUGE_PAGE - LENGTH / 2 - 3);
    let memory = huge::pages(2).ok_or(Skip(NO_HUGE_PAGES.into()))?;
    let pair = Pair::new(trial)?;
    let ground = || Ground::within(memory.clone(), start..start + LENGTH);
    sample(&pair, ground(), None)?;
    if trial.port.features.choose_base {
        let base = (start % page_size()) as u64;
        sample(&pair, ground(), Some(base)).with_context(|| format!("base {base:#x}"))?;
    }
    Ok(())
}

/// A dma-buf of the host's memory. `kind` chooses the size of its pages.
fn udmabuf(length: usize, kind: MemfdFlags) -> Result<(OwnedFd, Memory)> {
    let export = || {
        let memfd = memfd_create(
            "ferry",
            kind | MemfdFlags::ALLOW_SEALING | MemfdFlags::CLOEXEC,
        )?;
        ftruncate(&memfd, length as u64)?;
        ferry::dmabuf::from_memfd(memfd)
    };
    export().map_err(|error| {
        let why = match error.kind() {
            ErrorKind::NotFound | ErrorKind::PermissionDenied => {
                format!("cannot open /dev/udmabuf: {error}")
            }
            _ if kind.is_empty() => format!("cannot make a dma-buf: {error}"),
            _ => NO_HUGE_PAGES.into(),
        };
        Skip(why).into()
    })
}

pub fn dmabuf(trial: &Trial) -> Result<()> {
    let (pair, page) = (Pair::new(trial)?, page_size());
    for (offset, base) in [(0, None), (allowed(trial, 251), Some(0x7654_3210 << 16))] {
        let range = page + offset..4 * page - 7;
        let ground = Ground::exported(udmabuf(5 * page, MemfdFlags::empty())?, range);
        cover(&pair, ground, offset, base.map(|base| base + offset as u64))
            .with_context(|| format!("{offset} bytes into a page"))?;
    }
    Ok(())
}

/// More small pages than most adapters can list, so that Ferry gives them large ones.
pub fn huge_dmabuf(trial: &Trial) -> Result<()> {
    let start = allowed(trial, HUGE_PAGE / 4 + 3);
    let room = trial.port.max_region_pages as usize * page_size() - start % page_size();
    let range = start..start + (HUGE_PAGE + HUGE_PAGE / 4).min(room);
    let exported = udmabuf(2 * HUGE_PAGE, MemfdFlags::HUGETLB | MemfdFlags::HUGE_2MB)?;
    let ground = Ground::exported(exported, range);
    sample(&Pair::new(trial)?, ground, Some(start as u64))
}
