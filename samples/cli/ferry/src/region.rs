// SPDX-License-Identifier: GPL-2.0

//! Registered memory: what our operations use, and all that the peer can reach.

use std::ops::{Bound, Range, RangeBounds};
use std::os::fd::AsFd;

use crate::dmabuf::{self, DmaBuf};
use crate::memory::check_copy;
use crate::operation::Operation;
use crate::{ioctl, sys, Connection, Errno, Error, Memory, Remote, Result, Segment};

bitflags::bitflags! {
    /// What may be done to a region. With none, it is only a source for our SENDs and WRITEs.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Rights: u32 {
        /// Our own READs and atomics may land in it.
        const LOCAL_WRITE = sys::FERRY_LOCAL_WRITE;
        /// The peer may READ it.
        const REMOTE_READ = sys::FERRY_REMOTE_READ;
        /// The peer may WRITE it. Implies `LOCAL_WRITE`.
        const REMOTE_WRITE = sys::FERRY_REMOTE_WRITE;
        /// The peer may use atomics on it. Implies `LOCAL_WRITE`.
        const REMOTE_ATOMIC = sys::FERRY_REMOTE_ATOMIC;
    }
}

/// A range of [`Memory`], or of a [`DmaBuf`], that is pinned for one connection. Dropping it revokes it.
#[derive(Debug)]
pub struct Region<'c, M = Memory> {
    connection: &'c Connection,
    memory: M,
    range: Range<usize>,
    /// 0 once revoked.
    handle: u32,
    remote: Remote,
}

impl Connection {
    /// Maps `length` zeroed bytes and registers them all.
    pub fn allocate(&self, length: usize, rights: Rights) -> Result<Region<'_>> {
        self.register(&Memory::new(length)?, .., rights, None)
    }

    /// Pins `range` of `memory`. A fixed connection can do so before it connects.
    ///
    /// `base` is the address by which the peer names the first byte, and must have that byte's
    /// offset in its page. `None` lets the kernel choose.
    pub fn register(
        &self,
        memory: &Memory,
        range: impl RangeBounds<usize>,
        rights: Rights,
        base: Option<u64>,
    ) -> Result<Region<'_>> {
        let range = within(range, memory.size())?;
        let granted = ioctl::register(self.as_fd(), memory, range.clone(), request(rights, base))
            .map_err(|errno| self.error(Operation::Register, errno))?;
        Ok(Region::new(self, memory.clone(), range, &granted))
    }

    /// As [`Connection::register`], for a dma-buf. Its descriptor may be closed afterwards.
    ///
    /// It needs [`Features::dmabuf`](crate::Features::dmabuf). All of the buffer is pinned, and counts
    /// against the user's quota.
    pub fn register_dmabuf(
        &self,
        dmabuf: impl AsFd,
        range: impl RangeBounds<usize>,
        rights: Rights,
        base: Option<u64>,
    ) -> Result<Region<'_, DmaBuf>> {
        // The kernel refuses what is no dma-buf, before it looks at the range.
        let range = within(range, dmabuf::size(&dmabuf).unwrap_or(usize::MAX))?;
        let request = request(rights, base);
        let granted = ioctl::register_dmabuf(self.as_fd(), dmabuf.as_fd(), range.clone(), request)
            .map_err(|errno| self.error(Operation::RegisterDmaBuf(self.device_name()), errno))?;
        Ok(Region::new(self, DmaBuf(()), range, &granted))
    }

    fn device_name(&self) -> String {
        let Ok(port) = self.port() else {
            return "its device".into();
        };
        let provider = port.provider.as_deref().unwrap_or("an unknown provider");
        format!("{} ({provider})", port.device.escape_debug())
    }
}

fn request(rights: Rights, base: Option<u64>) -> sys::ferry_region {
    sys::ferry_region {
        flags: rights.bits() | base.map_or(0, |_| sys::FERRY_SET_BASE),
        base: base.unwrap_or(0),
        ..Default::default()
    }
}

impl<'c> Region<'c> {
    /// Registers a part as a region of its own, with its own key, rights and life.
    pub fn part(
        &self,
        range: impl RangeBounds<usize>,
        rights: Rights,
        base: Option<u64>,
    ) -> Result<Region<'c>> {
        let Range { start, end } = within(range, self.size())?;
        let range = self.range.start + start..self.range.start + end;
        self.connection.register(&self.memory, range, rights, base)
    }

    /// All of the memory that it is a range of.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// As [`Memory::read`], from the start of the region.
    ///
    /// # Panics
    ///
    /// If the copy passes the end of the region.
    pub fn read(&self, offset: usize, buffer: &mut [u8]) {
        check_copy(offset, buffer.len(), self.size());
        self.memory.read(self.range.start + offset, buffer);
    }

    /// As [`Memory::write`], from the start of the region.
    ///
    /// # Panics
    ///
    /// If the copy passes the end of the region.
    pub fn write(&self, offset: usize, data: &[u8]) {
        check_copy(offset, data.len(), self.size());
        self.memory.write(self.range.start + offset, data);
    }
}

impl<'c, M> Region<'c, M> {
    fn new(
        connection: &'c Connection,
        memory: M,
        range: Range<usize>,
        granted: &sys::ferry_region,
    ) -> Self {
        connection.landings.handles().insert(granted.handle);
        Self {
            connection,
            memory,
            range,
            handle: granted.handle,
            remote: Remote {
                address: granted.base,
                rkey: granted.rkey,
            },
        }
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.range.len()
    }

    /// What the peer needs to reach its first byte.
    pub fn remote(&self) -> Remote {
        self.remote
    }

    /// Names some of it for an operation on its own connection. Submitting checks the range.
    pub fn segment(&self, offset: u64, length: u32) -> Segment<'static> {
        Segment::in_region(self.handle, offset, length)
    }

    /// Names all of it for an operation on its own connection.
    pub fn whole(&self) -> Segment<'static> {
        self.segment(0, self.size() as u32)
    }

    /// Ends all access. An unfinished operation of ours on it may fail, and end the connection.
    pub fn revoke(mut self) -> Result<()> {
        self.revoke_once()
    }

    fn revoke_once(&mut self) -> Result<()> {
        let request = sys::ferry_revoke {
            handle: std::mem::take(&mut self.handle),
            ..Default::default()
        };
        if request.handle == 0 {
            return Ok(());
        }
        self.connection.landings.handles().remove(&request.handle);
        rustix::io::retry_on_intr(|| ioctl::revoke(self.connection.as_fd(), request))
            .map(drop)
            .map_err(|errno| self.connection.error(Operation::Revoke, errno))
    }
}

impl<M> Drop for Region<'_, M> {
    fn drop(&mut self) {
        // It fails only if the region has gone already, as with its device.
        let _ = self.revoke_once();
    }
}

fn within(range: impl RangeBounds<usize>, size: usize) -> Result<Range<usize>> {
    let start = match range.start_bound() {
        Bound::Included(&start) => Some(start),
        Bound::Excluded(start) => start.checked_add(1),
        Bound::Unbounded => Some(0),
    };
    let end = match range.end_bound() {
        Bound::Included(end) => end.checked_add(1),
        Bound::Excluded(&end) => Some(end),
        Bound::Unbounded => Some(size),
    };
    match (start, end) {
        (Some(start), Some(end)) if start <= end && end <= size => Ok(start..end),
        _ => Err(Error::new(Operation::Register, Errno::RANGE)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_stays_inside_its_memory() {
        assert_eq!(within(.., 8).unwrap(), 0..8);
        assert_eq!(within(3..=7, 8).unwrap(), 3..8);
        for outside in [within(..9, 8), within(9.., 8), within(..=usize::MAX, 8)] {
            assert_eq!(outside.unwrap_err().errno(), Errno::RANGE);
        }
    }
}
