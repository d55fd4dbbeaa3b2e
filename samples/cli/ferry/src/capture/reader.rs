// SPDX-License-Identifier: GPL-2.0

//! Reading a capture file that may be cut short or damaged.

use std::io::{self, Read};
use std::{array, fmt};

use super::format::{
    Frame, FILE_HEADER_SIZE, HAS_IMMEDIATE, MAGIC, MAX_PAYLOAD, RECORD_HEADER_SIZE, VERSION,
};

/// Yields the frames of a capture, then at most one error.
#[derive(Debug)]
pub struct Reader<R> {
    input: R,
    record_header_size: usize,
    /// Where the next record starts; `None` after the end or an error.
    offset: Option<u64>,
}

/// Why a capture cannot be read any further.
#[derive(Debug)]
#[non_exhaustive]
pub enum ReadError {
    /// It is some other kind of file.
    NotACapture,
    /// It has this version, which is unknown.
    Version(u32),
    /// It ends inside the header or record that starts at this offset.
    CutShort(u64),
    /// The header or record at this offset is wrong.
    Damaged(u64),
    /// The input failed.
    Io(io::Error),
}

impl<R: Read> Reader<R> {
    /// Reads the file's header. `input` should be buffered.
    pub fn new(mut input: R) -> Result<Self, ReadError> {
        let header = read_up_to(&mut input, FILE_HEADER_SIZE)?;
        if header.iter().zip(MAGIC).any(|(byte, magic)| byte != magic) {
            return Err(ReadError::NotACapture);
        }
        if header.len() < FILE_HEADER_SIZE {
            return Err(ReadError::CutShort(0));
        }
        let version = u32::from_le_bytes(field(&header, 8));
        if version != VERSION {
            return Err(ReadError::Version(version));
        }
        let [size, record_header_size] =
            [12, 14].map(|at| usize::from(u16::from_le_bytes(field(&header, at))));
        if size < FILE_HEADER_SIZE || record_header_size < RECORD_HEADER_SIZE {
            return Err(ReadError::Damaged(0));
        }
        let unknown = size - FILE_HEADER_SIZE;
        if read_up_to(&mut input, unknown)?.len() < unknown {
            return Err(ReadError::CutShort(0));
        }
        Ok(Self {
            input,
            record_header_size,
            offset: Some(size as u64),
        })
    }

    fn read_record(&mut self, offset: u64) -> Result<Option<Frame>, ReadError> {
        let header = read_up_to(&mut self.input, self.record_header_size)?;
        if header.is_empty() {
            return Ok(None);
        }
        if header.len() < self.record_header_size {
            return Err(ReadError::CutShort(offset));
        }
        let [crc, length, immediate, flags] =
            [0, 4, 24, 28].map(|at| u32::from_le_bytes(field(&header, at)));
        if length > MAX_PAYLOAD {
            return Err(ReadError::Damaged(offset));
        }
        let payload = read_up_to(&mut self.input, length as usize)?;
        if payload.len() < length as usize {
            return Err(ReadError::CutShort(offset));
        }
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&header[4..]);
        hasher.update(&payload);
        if hasher.finalize() != crc {
            return Err(ReadError::Damaged(offset));
        }
        self.offset = Some(offset + (header.len() + payload.len()) as u64);
        Ok(Some(Frame {
            number: u64::from_le_bytes(field(&header, 8)),
            time_ns: u64::from_le_bytes(field(&header, 16)),
            immediate: (flags & HAS_IMMEDIATE != 0).then_some(immediate),
            payload,
        }))
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Frame, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        let offset = self.offset.take()?;
        self.read_record(offset).transpose()
    }
}

/// Memory grows with what is there, not with what a length claims.
fn read_up_to(input: &mut impl Read, length: usize) -> Result<Vec<u8>, ReadError> {
    let mut bytes = Vec::with_capacity(length.min(1 << 20));
    let result = input.take(length as u64).read_to_end(&mut bytes);
    result.map(|_| bytes).map_err(ReadError::Io)
}

fn field<const N: usize>(header: &[u8], offset: usize) -> [u8; N] {
    array::from_fn(|index| header[offset + index])
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotACapture => f.write_str("it is not a capture file"),
            Self::Version(version) => {
                write!(
                    f,
                    "it has version {version}, and only {VERSION} is known here"
                )
            }
            Self::CutShort(offset) => write!(f, "it is cut short, and whole up to byte {offset}"),
            Self::Damaged(offset) => write!(f, "it is damaged, and whole up to byte {offset}"),
            Self::Io(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for ReadError {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::file_header;

    /// The frames, their file, and the offsets at which it is whole.
    fn sample() -> (Vec<Frame>, Vec<u8>, Vec<usize>) {
        let frames = [(0, Some(0), 5), (1, None, 0), (9, Some(0xfeed_0001), 70)].map(
            |(number, immediate, length)| Frame {
                number,
                time_ns: u64::MAX - number,
                immediate,
                payload: (0..length).collect(),
            },
        );
        let mut file = file_header();
        let mut ends = vec![file.len()];
        for frame in &frames {
            frame.append_to(&mut file);
            ends.push(file.len());
        }
        (frames.into(), file, ends)
    }

    fn read(file: &[u8]) -> (Vec<Frame>, Option<ReadError>) {
        let mut frames = Vec::new();
        let result = Reader::new(file).and_then(|mut reader| {
            reader.try_for_each(|frame| frame.map(|frame| frames.push(frame)))
        });
        (frames, result.err())
    }

    #[test]
    fn every_cut_leaves_the_whole_records_readable() {
        let (frames, file, ends) = sample();
        for cut in 0..=file.len() {
            let whole = ends.iter().rposition(|&end| end <= cut);
            let (read, error) = read(&file[..cut]);
            assert_eq!(read, frames[..whole.unwrap_or(0)], "cut at {cut}");
            match error {
                None => assert!(ends.contains(&cut)),
                Some(ReadError::CutShort(offset)) if !ends.contains(&cut) => {
                    assert_eq!(offset as usize, whole.map_or(0, |index| ends[index]));
                }
                Some(error) => panic!("cut at {cut}: {error}"),
            }
        }
    }

    #[test]
    fn no_changed_byte_yields_a_wrong_frame() {
        let (frames, file, _) = sample();
        for index in 0..file.len() {
            let mut file = file.clone();
            file[index] ^= 0x41;
            let (read, error) = read(&file);
            assert!(error.is_some() && frames.starts_with(&read), "byte {index}");
        }
    }

    #[test]
    fn a_tail_of_zeros_is_no_frame() {
        let (frames, mut file, _) = sample();
        file.extend([0; 64]);
        let (read, error) = read(&file);
        assert_eq!(read, frames);
        assert!(matches!(error, Some(ReadError::Damaged(_))));
    }

    #[test]
    fn longer_headers_and_unknown_flags_are_passed_over() {
        let record = b"\x02\0\0\0\x07\0\0\0\0\0\0\0\x08\0\0\0\0\0\0\0\x01\x02\0\0\x03\0\0\0newhi";
        let crc = crc32fast::hash(record).to_le_bytes();
        let (read, error) =
            read(&[&b"FERRYCAP\x01\0\0\0\x14\0\x23\0more"[..], &crc, record].concat());
        let expected = Frame {
            number: 7,
            time_ns: 8,
            immediate: Some(0x201),
            payload: b"hi".into(),
        };
        assert_eq!(read, [expected]);
        assert!(error.is_none());
    }
}
