// SPDX-License-Identifier: GPL-2.0

//! Regions with guard bytes around them, and a copy of what each byte should be.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::Arc;

use anyhow::{bail, Context, Result};
use ferry::dmabuf::DmaBuf;
use ferry::{Connection, Memory, Region, Remote, Rights, Segment};
use rustix::param::page_size;

/// Bytes that no other call returns, with no period.
pub fn noise(length: usize) -> Vec<u8> {
    static CALLS: AtomicU64 = AtomicU64::new(1);
    // Odd, so that the state is never 0.
    const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;
    let mut state = CALLS.fetch_add(1, Ordering::Relaxed).wrapping_mul(SCATTER);
    let mut bytes = vec![0; length.next_multiple_of(8)];
    for word in bytes.chunks_exact_mut(8) {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        word.copy_from_slice(&state.to_le_bytes());
    }
    bytes.truncate(length);
    bytes
}

/// Names the first difference, counting from the byte at `origin`.
pub fn compare(seen: &[u8], wanted: &[u8], origin: usize) -> Result<()> {
    if seen == wanted {
        return Ok(());
    }
    let mut wrong = (0..seen.len()).filter(|&index| seen[index] != wanted[index]);
    let first = wrong.next().unwrap_or_default();
    let others = match wrong.count() {
        0 => String::new(),
        count => format!(", and {count} more are wrong"),
    };
    let place = first as isize - origin as isize;
    let (seen, wanted) = (seen[first], wanted[first]);
    bail!("byte {place} is {seen:#04x}, not {wanted:#04x}{others}")
}

/// Memory that is full of noise. All of it outside `range` is the guard.
#[derive(Clone)]
pub struct Ground {
    memory: Memory,
    /// What is registered in place of `memory`, and has the same bytes.
    dmabuf: Option<Arc<OwnedFd>>,
    range: Range<usize>,
    wanted: Vec<u8>,
}

impl Ground {
    /// It starts `offset` bytes into a page, and has at least a page of guard at either end.
    pub fn new(offset: usize, length: usize) -> Result<Self> {
        let start = page_size() + offset;
        let memory = Memory::new(start + length + page_size())?;
        Ok(Self::within(memory, start..start + length))
    }

    pub fn within(memory: Memory, range: Range<usize>) -> Self {
        let wanted = noise(memory.size());
        memory.write(0, &wanted);
        Self {
            memory,
            dmabuf: None,
            range,
            wanted,
        }
    }

    pub fn exported((dmabuf, memory): (OwnedFd, Memory), range: Range<usize>) -> Self {
        Self {
            dmabuf: Some(Arc::new(dmabuf)),
            ..Self::within(memory, range)
        }
    }

    pub fn register(self, end: &Connection, rights: Rights, base: Option<u64>) -> Result<Area<'_>> {
        let range = self.range.clone();
        let region = match &self.dmabuf {
            None => Held::Own(end.register(&self.memory, range, rights, base)?),
            Some(dmabuf) => Held::Imported(end.register_dmabuf(dmabuf, range, rights, base)?),
        };
        Ok(Area {
            region,
            ground: self,
        })
    }

    fn write(&self, offset: usize, data: &[u8]) {
        self.memory.write(self.range.start + offset, data);
    }

    pub fn verify(&self) -> Result<()> {
        let mut seen = vec![0; self.wanted.len()];
        self.memory.read(0, &mut seen);
        compare(&seen, &self.wanted, self.range.start)
            .with_context(|| format!("in a region of {} bytes", self.range.len()))
    }
}

enum Held<'c> {
    Own(Region<'c>),
    Imported(Region<'c, DmaBuf>),
}

pub struct Area<'c> {
    region: Held<'c>,
    ground: Ground,
}

impl<'c> Area<'c> {
    /// It starts on a page.
    pub fn new(end: &'c Connection, length: usize, rights: Rights) -> Result<Self> {
        Ground::new(0, length)?.register(end, rights, None)
    }

    pub fn size(&self) -> usize {
        self.ground.range.len()
    }

    pub fn remote(&self, offset: usize) -> Remote {
        match &self.region {
            Held::Own(region) => region.remote().at(offset as u64),
            Held::Imported(region) => region.remote().at(offset as u64),
        }
    }

    pub fn segment(&self, offset: usize, length: usize) -> Segment<'static> {
        match &self.region {
            Held::Own(region) => region.segment(offset as u64, length as u32),
            Held::Imported(region) => region.segment(offset as u64, length as u32),
        }
    }

    /// What should be there.
    pub fn bytes(&self, offset: usize, length: usize) -> &[u8] {
        &self.ground.wanted[self.ground.range.start + offset..][..length]
    }

    /// Notes that the adapter is to store `data`.
    pub fn expect(&mut self, offset: usize, data: &[u8]) {
        let start = self.ground.range.start + offset;
        self.ground.wanted[start..][..data.len()].copy_from_slice(data);
    }

    /// As [`Area::expect`], and makes each of those bytes wrong until then.
    pub fn prepare_for(&mut self, offset: usize, data: &[u8]) {
        let opposite: Vec<_> = data.iter().map(|byte| !byte).collect();
        self.ground.write(offset, &opposite);
        self.expect(offset, data);
    }

    pub fn store(&mut self, offset: usize, data: &[u8]) {
        self.ground.write(offset, data);
        self.expect(offset, data);
    }

    /// Stores new noise, and returns it.
    pub fn renew(&mut self, offset: usize, length: usize) -> Vec<u8> {
        let data = noise(length);
        self.store(offset, &data);
        data
    }

    /// Checks every byte, and the guard.
    pub fn verify(&self) -> Result<()> {
        self.ground.verify()
    }

    pub fn revoke(self) -> Result<Ground> {
        match self.region {
            Held::Own(region) => region.revoke()?,
            Held::Imported(region) => region.revoke()?,
        }
        Ok(self.ground)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_byte_is_found_in_the_region_and_in_either_guard() {
        for place in [-1, 0, 99, 100] {
            let ground = Ground::new(3, 100).unwrap();
            ground.verify().unwrap();
            let index = ground.range.start.wrapping_add_signed(place);
            ground.memory.write(index, &[!ground.wanted[index]]);
            let error = format!("{:#}", ground.verify().unwrap_err());
            assert!(error.contains(&format!(": byte {place} is")), "{error}");
        }
    }
}
