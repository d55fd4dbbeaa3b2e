// SPDX-License-Identifier: GPL-2.0

//! The layout of a capture file, and how it is written.

pub(super) const MAGIC: &[u8; 8] = b"FERRYCAP";
pub(super) const VERSION: u32 = 1;
pub(super) const FILE_HEADER_SIZE: usize = 16;
pub(super) const MAX_PAYLOAD: u32 = 1 << 30;
pub(super) const HAS_IMMEDIATE: u32 = 1 << 0;
pub(super) const RECORD_HEADER_SIZE: usize = 32;

/// One record of a capture.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// Its place in the device's stream, from 0. A jump shows frames that were not saved.
    pub number: u64,
    /// When it was reaped, in nanoseconds since 1970 UTC.
    pub time_ns: u64,
    /// The value that came with it.
    pub immediate: Option<u32>,
    /// Its bytes: up to 1 GiB.
    pub payload: Vec<u8>,
}

/// What a capture file starts with.
pub fn file_header() -> Vec<u8> {
    [
        &MAGIC[..],
        &VERSION.to_le_bytes(),
        &(FILE_HEADER_SIZE as u16).to_le_bytes(),
        &(RECORD_HEADER_SIZE as u16).to_le_bytes(),
    ]
    .concat()
}

impl Frame {
    /// Adds its record to `file`.
    ///
    /// # Panics
    ///
    /// If the payload is larger than 1 GiB.
    pub fn append_to(&self, file: &mut Vec<u8>) {
        assert!(self.payload.len() <= MAX_PAYLOAD as usize);
        let flags = self.immediate.map_or(0, |_| HAS_IMMEDIATE);
        let start = file.len();
        file.extend([0; 4]);
        file.extend((self.payload.len() as u32).to_le_bytes());
        file.extend(self.number.to_le_bytes());
        file.extend(self.time_ns.to_le_bytes());
        file.extend(self.immediate.unwrap_or(0).to_le_bytes());
        file.extend(flags.to_le_bytes());
        file.extend_from_slice(&self.payload);
        let (crc, rest) = file[start..].split_at_mut(4);
        crc.copy_from_slice(&crc32fast::hash(rest).to_le_bytes());
    }
}
