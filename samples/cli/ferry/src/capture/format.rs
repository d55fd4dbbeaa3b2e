// SPDX-License-Identifier: GPL-2.0

//! The layout of a capture file, and how it is written.

use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;
use serde_json::Value;

pub(super) const MAGIC: &[u8; 8] = b"FERRYCAP";
pub(super) const VERSION: u32 = 2;
pub(super) const FILE_HEADER_SIZE: usize = 16;
pub(super) const MARKER: &[u8; 4] = b"\xf7REC";
/// The marker and the header's own CRC, which version 1 does not have.
pub(super) const PREFIX_SIZE: usize = 8;
pub(super) const MAX_PAYLOAD: u32 = 1 << 30;
pub(super) const HAS_IMMEDIATE: u16 = 1 << 0;

/// What a device sent in one go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// Its place in the device's stream, from 0. A jump shows frames that were not saved whole.
    pub number: u64,
    /// When it was reaped, in nanoseconds since 1970 UTC.
    pub time_ns: u64,
    /// The value that came with it.
    pub immediate: Option<u32>,
    /// Its bytes: up to 1 GiB.
    pub payload: Vec<u8>,
}

/// What a record holds. All but the first two are [`Note`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// A frame, exactly as it was sent.
    Frame,
    /// A frame that cannot be shown to be whole.
    Partial,
    /// The settings, the endpoints and the user's own words. It starts each file.
    Description,
    /// Which value of the device's counter a frame's number stands for.
    Origin,
    /// Frames that are missing, and why.
    Gap,
    /// An unknown number of frames may be missing here.
    Break,
    /// The totals. It ends each file.
    Trailer,
}

/// What the recorder has to say, between two frames.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// What it is about.
    pub kind: Kind,
    /// The first frame that it concerns.
    pub number: u64,
    /// When it was made, in nanoseconds since 1970 UTC.
    pub time_ns: u64,
    /// An object, whose fields depend on `kind`.
    pub details: Value,
}

/// All that a [`Reader`](super::Reader) can meet.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Record {
    /// A frame, exactly as it was sent.
    Frame(Frame),
    /// A frame with zeros for the bytes that did not come, and perhaps without its end.
    Partial(Frame),
    /// Anything else.
    Note(Note),
    /// The bytes that a salvage passed over.
    Skipped(Range<u64>),
}

/// The start of a record, for a writer that keeps the payload apart.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// What follows.
    pub kind: Kind,
    /// As in [`Frame`].
    pub number: u64,
    /// As in [`Frame`].
    pub time_ns: u64,
    /// As in [`Frame`].
    pub immediate: Option<u32>,
    /// Of the payload.
    pub length: usize,
    /// Its [`checksum`].
    pub checksum: u32,
}

/// What a capture file starts with. It must end with a [`Kind::Trailer`].
pub fn file_header() -> Vec<u8> {
    [
        &MAGIC[..],
        &VERSION.to_le_bytes(),
        &(FILE_HEADER_SIZE as u16).to_le_bytes(),
        &(Header::SIZE as u16).to_le_bytes(),
    ]
    .concat()
}

/// The CRC-32 of a payload.
pub fn checksum(payload: &[u8]) -> u32 {
    crc32fast::hash(payload)
}

/// The time, as records give it.
pub fn now_ns() -> u64 {
    let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH);
    since_1970.unwrap_or_default().as_nanos() as u64
}

impl Kind {
    pub(super) fn from_code(code: u16) -> Option<Self> {
        use Kind::*;
        let kinds = [Frame, Partial, Description, Origin, Gap, Break, Trailer];
        kinds.into_iter().find(|&kind| kind as u16 == code)
    }
}

impl Header {
    /// In bytes.
    pub const SIZE: usize = 40;

    /// As it stands in a file.
    ///
    /// # Panics
    ///
    /// If the payload is larger than 1 GiB.
    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        assert!(self.length <= MAX_PAYLOAD as usize);
        let flags = self.immediate.map_or(0, |_| HAS_IMMEDIATE);
        let mut bytes = [0; Self::SIZE];
        let mut put = |at: usize, field: &[u8]| bytes[at..][..field.len()].copy_from_slice(field);
        put(0, MARKER);
        put(8, &self.checksum.to_le_bytes());
        put(12, &(self.length as u32).to_le_bytes());
        put(16, &self.number.to_le_bytes());
        put(24, &self.time_ns.to_le_bytes());
        put(32, &self.immediate.unwrap_or(0).to_le_bytes());
        put(36, &flags.to_le_bytes());
        put(38, &(self.kind as u16).to_le_bytes());
        let crc = checksum(&bytes[PREFIX_SIZE..]);
        bytes[MARKER.len()..PREFIX_SIZE].copy_from_slice(&crc.to_le_bytes());
        bytes
    }
}

impl Frame {
    /// Adds its record to `file`.
    ///
    /// # Panics
    ///
    /// If the payload is larger than 1 GiB.
    pub fn append_to(&self, file: &mut Vec<u8>) {
        self.append_as(Kind::Frame, file);
    }

    fn append_as(&self, kind: Kind, file: &mut Vec<u8>) {
        let header = Header {
            kind,
            number: self.number,
            time_ns: self.time_ns,
            immediate: self.immediate,
            length: self.payload.len(),
            checksum: checksum(&self.payload),
        };
        file.extend(header.to_bytes());
        file.extend_from_slice(&self.payload);
    }
}

impl Note {
    /// One that is made now.
    pub fn new(kind: Kind, number: u64, details: Value) -> Self {
        Self {
            kind,
            number,
            time_ns: now_ns(),
            details,
        }
    }

    /// Adds its record to `file`.
    pub fn append_to(&self, file: &mut Vec<u8>) {
        let text = Frame {
            number: self.number,
            time_ns: self.time_ns,
            immediate: None,
            payload: self.details.to_string().into(),
        };
        text.append_as(self.kind, file);
    }
}
