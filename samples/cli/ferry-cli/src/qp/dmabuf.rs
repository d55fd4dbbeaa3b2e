// SPDX-License-Identifier: GPL-2.0

//! `--dmabuf`: another driver's memory, which the command inherits as a descriptor.

use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;

use anyhow::{ensure, Result};
use ferry::dmabuf::{self, DmaBuf};
use ferry::{sys, Connection, Region, Rights};

use crate::values::{number, size};

#[derive(clap::Args)]
pub struct DmaBufArgs {
    /// Use the dma-buf that is open as this file descriptor, such as a GPU's memory
    #[arg(long, value_name = "FD", value_parser = inherit)]
    dmabuf: Option<Inherited>,
    /// Start this far into it [default: 0]
    #[arg(long, value_name = "BYTES", requires = "dmabuf", value_parser = size::<usize>)]
    dmabuf_offset: Option<usize>,
}

#[derive(Clone)]
struct Inherited {
    file: Arc<OwnedFd>,
    size: usize,
}

/// The part of the dma-buf that the command works on.
pub struct Window<'a> {
    file: &'a OwnedFd,
    start: usize,
    pub length: usize,
}

#[expect(unsafe_code)]
fn inherit(text: &str) -> Result<Inherited, String> {
    let fd = RawFd::try_from(number::<u32>(text)?).map_err(|_| "no descriptor is that large")?;
    // SAFETY: It is not -1, and no other thread runs yet that could close it. If it is not open, the
    // one call on it fails.
    let file = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned();
    let file = file.map_err(|_| "that descriptor is not open; the command must inherit it")?;
    let size = dmabuf::size(&file).ok_or("that descriptor is not a dma-buf")?;
    let file = Arc::new(file);
    Ok(Inherited { file, size })
}

impl DmaBufArgs {
    /// With no `length` it goes to the end. `option` is the one that gives a length.
    pub fn window(&self, length: Option<u64>, option: &str) -> Result<Option<Window<'_>>> {
        let Some(Inherited { file, size }) = &self.dmabuf else {
            return Ok(None);
        };
        let start = self.dmabuf_offset.unwrap_or(0);
        ensure!(
            start < *size,
            "--dmabuf-offset {start} is past the end of the dma-buf, which has {size} bytes"
        );
        let rest = (size - start) as u64;
        let length = length.unwrap_or(rest);
        ensure!(
            (1..=rest).contains(&length),
            "{option} must be from 1 to the {rest} bytes that the dma-buf has from offset {start}"
        );
        ensure!(
            length <= sys::FERRY_MAX_REGION.into(),
            "{length} bytes of the dma-buf are more than the 1 GiB that a region can have; choose \
             a part with {option} and --dmabuf-offset"
        );
        let length = length as usize;
        Ok(Some(Window {
            file,
            start,
            length,
        }))
    }
}

impl Window<'_> {
    pub fn register<'c>(
        &self,
        connection: &'c Connection,
        rights: Rights,
        base: Option<u64>,
    ) -> Result<Region<'c, DmaBuf>> {
        // An adapter can use large pages only if the base has the same offset in them.
        let base = base.unwrap_or(self.start as u64);
        let range = self.start..self.start + self.length;
        Ok(connection.register_dmabuf(self.file, range, rights, Some(base))?)
    }
}
