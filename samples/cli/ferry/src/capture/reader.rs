// SPDX-License-Identifier: GPL-2.0

//! Reading capture files that may be joined, cut short or damaged.

use std::io::{self, Read};
use std::ops::Range;
use std::{array, fmt};

use super::format::{
    checksum, Frame, Header, Kind, Note, Record, FILE_HEADER_SIZE, HAS_IMMEDIATE, MAGIC, MARKER,
    MAX_PAYLOAD, PREFIX_SIZE, VERSION,
};
use super::window::Window;

const DAY_NS: u64 = 86_400 * 1_000_000_000;
/// From about 2000 to 2100.
const LIKELY_TIMES: Range<u64> = 11_000 * DAY_NS..47_500 * DAY_NS;

/// Yields the whole frames of a capture, or of several one after the other, then at most one error.
#[derive(Debug)]
pub struct Reader<R> {
    input: Window<R>,
    /// `None` before the first header.
    shape: Option<Shape>,
    salvages: bool,
    has_ended: bool,
    awaits_trailer: bool,
    /// Where the first file that had no trailer ended.
    cut: Option<u64>,
    /// The run, the part and whether it was the last, of the latest file.
    part: Option<(String, u64, bool)>,
    is_flawed: bool,
    /// When the next record is likely to have been made.
    likely_times: Range<u64>,
    next_number: u64,
}

/// Why a capture cannot be read any further.
#[derive(Debug)]
#[non_exhaustive]
pub enum ReadError {
    /// It is some other kind of file.
    NotACapture,
    /// It has this version, which is unknown.
    Version(u32),
    /// It ends at this offset with no trailer, or inside the header or record that starts there.
    CutShort(u64),
    /// The header or record at this offset is wrong.
    Damaged(u64),
    /// The input failed.
    Io(io::Error),
}

/// What a file's header says of its records.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Shape {
    prefix: usize,
    header_size: usize,
}

impl Shape {
    const VERSION_1: Self = Self {
        prefix: 0,
        header_size: Header::SIZE - PREFIX_SIZE,
    };
    const VERSION_2: Self = Self {
        prefix: PREFIX_SIZE,
        header_size: Header::SIZE,
    };
}

/// A good stretch of the input.
enum Item {
    FileHeader(Shape),
    /// `None` for a kind that is unknown here.
    Record(Option<Record>),
    End,
}

impl<R: Read> Reader<R> {
    /// Reads the first file's header. `input` should be buffered.
    pub fn new(input: R) -> Result<Self, ReadError> {
        let mut reader = Self::salvage(input);
        reader.salvages = false;
        let (item, size) = reader.peek_file_header()?;
        reader.consume(item, size);
        Ok(reader)
    }

    /// A reader that goes on from the next good record after any damage, and tells of that by a
    /// [`Record::Skipped`].
    pub fn salvage(input: R) -> Self {
        Self {
            input: Window::new(input),
            shape: None,
            salvages: true,
            has_ended: false,
            awaits_trailer: false,
            cut: None,
            part: None,
            is_flawed: false,
            likely_times: LIKELY_TIMES,
            next_number: 0,
        }
    }

    /// The next record of any kind.
    pub fn next_record(&mut self) -> Result<Option<Record>, ReadError> {
        let result = self.find_record();
        self.has_ended = !matches!(result, Ok(Some(_)));
        self.is_flawed |= result.is_err();
        result
    }

    /// Whether the input has been read to its end, holds every part of its runs, and shows
    /// nothing missing. Version 1 can only show a jump in the frames' numbers.
    pub fn is_complete(&self) -> bool {
        self.has_ended && !self.is_flawed && self.part.as_ref().is_none_or(|part| part.2)
    }

    fn find_record(&mut self) -> Result<Option<Record>, ReadError> {
        while !self.has_ended {
            match self.peek() {
                Ok((Item::End, _)) => {
                    self.end_file();
                    return self.cut.map_or(Ok(None), |at| Err(ReadError::CutShort(at)));
                }
                Ok((item, size)) => {
                    if let Some(record) = self.consume(item, size) {
                        return Ok(Some(record));
                    }
                }
                Err(error) if !self.salvages || matches!(error, ReadError::Io(_)) => {
                    return Err(error)
                }
                Err(error) => return self.skip(error).map(Some),
            }
        }
        Ok(None)
    }

    fn end_file(&mut self) {
        if self.awaits_trailer {
            self.cut.get_or_insert(self.input.offset());
        }
    }

    fn consume(&mut self, item: Item, size: usize) -> Option<Record> {
        let record = match item {
            Item::FileHeader(shape) => {
                self.end_file();
                (self.shape, self.awaits_trailer) = (Some(shape), shape.prefix > 0);
                self.next_number = 0;
                None
            }
            Item::Record(record) => record,
            Item::End => None,
        };
        self.input.advance(size);
        record.inspect(|record| self.follow(record))
    }

    /// Keeps track of what [`Self::is_complete`] needs.
    fn follow(&mut self, record: &Record) {
        match record {
            Record::Frame(frame) => {
                self.is_flawed |= frame.number != self.next_number;
                self.next_number = frame.number.wrapping_add(1);
                self.likely_times =
                    frame.time_ns.saturating_sub(DAY_NS)..frame.time_ns.saturating_add(DAY_NS);
            }
            Record::Note(note) if note.kind == Kind::Description => {
                let run = note.details["run"].as_str().unwrap_or_default();
                let part = note.details["part"].as_u64().unwrap_or(0);
                self.is_flawed |= match self.part.replace((run.into(), part, false)) {
                    Some((last_run, last, false)) => {
                        last_run != run || part.checked_sub(1) != Some(last)
                    }
                    _ => part != 0,
                };
                self.next_number = note.number;
            }
            Record::Note(note) if note.kind == Kind::Trailer => {
                self.awaits_trailer = false;
                self.is_flawed |= note.details["complete"] == false;
                if let Some(part) = &mut self.part {
                    part.2 = note.details["last"] != false;
                }
            }
            Record::Note(note) if note.kind == Kind::Origin => {}
            _ => self.is_flawed = true,
        }
    }

    /// The item that comes next, and its size.
    fn peek(&mut self) -> Result<(Item, usize), ReadError> {
        let start = self.input.peek(MAGIC.len())?;
        match self.shape {
            Some(_) if start.is_empty() => Ok((Item::End, 0)),
            // As the start of a record of version 1, it would be too long.
            Some(shape) if start != MAGIC => self.peek_record(shape),
            _ => self.peek_file_header(),
        }
    }

    fn peek_whole(&mut self, size: usize) -> Result<&[u8], ReadError> {
        let cut = ReadError::CutShort(self.input.offset());
        Some(self.input.peek(size)?)
            .filter(|bytes| bytes.len() == size)
            .ok_or(cut)
    }

    fn peek_file_header(&mut self) -> Result<(Item, usize), ReadError> {
        if !MAGIC.starts_with(self.input.peek(MAGIC.len())?) {
            return Err(ReadError::NotACapture);
        }
        let header = self.peek_whole(FILE_HEADER_SIZE)?;
        let least = match u32::from_le_bytes(field(header, 8)) {
            1 => Shape::VERSION_1,
            VERSION => Shape::VERSION_2,
            version => return Err(ReadError::Version(version)),
        };
        let [size, header_size] = [12, 14].map(|at| u16::from_le_bytes(field(header, at)).into());
        if size < FILE_HEADER_SIZE || header_size < least.header_size {
            return Err(ReadError::Damaged(self.input.offset()));
        }
        self.peek_whole(size)?;
        Ok((
            Item::FileHeader(Shape {
                header_size,
                ..least
            }),
            size,
        ))
    }

    /// The size of the record that comes next, if its header is good.
    fn peek_size(&mut self, shape: Shape) -> Result<usize, ReadError> {
        let damaged = ReadError::Damaged(self.input.offset());
        let (prefix, fields) = self.peek_whole(shape.header_size)?.split_at(shape.prefix);
        let length = u32::from_le_bytes(field(fields, 4));
        let is_good = prefix.is_empty()
            || prefix
                .strip_prefix(MARKER)
                .is_some_and(|crc| crc == checksum(fields).to_le_bytes());
        match is_good && length <= MAX_PAYLOAD {
            true => Ok(shape.header_size + length as usize),
            false => Err(damaged),
        }
    }

    fn peek_record(&mut self, shape: Shape) -> Result<(Item, usize), ReadError> {
        let (offset, size) = (self.input.offset(), self.peek_size(shape)?);
        let bytes = self.peek_whole(size)?;
        let (fields, payload) = (&bytes[shape.prefix..], &bytes[shape.header_size..]);
        let [crc, immediate] = [0, 24].map(|at| u32::from_le_bytes(field(fields, at)));
        let [number, time_ns] = [8, 16].map(|at| u64::from_le_bytes(field(fields, at)));
        let [flags, code] = [28, 30].map(|at| u16::from_le_bytes(field(fields, at)));
        let (covered, kind) = match shape.prefix {
            0 => (&fields[4..], Some(Kind::Frame)),
            _ => (payload, Kind::from_code(code)),
        };
        if checksum(covered) != crc {
            return Err(ReadError::Damaged(offset));
        }
        let frame = || Frame {
            number,
            time_ns,
            immediate: (flags & HAS_IMMEDIATE != 0).then_some(immediate),
            payload: payload.into(),
        };
        let record = match kind {
            None => None,
            Some(Kind::Frame) => Some(Record::Frame(frame())),
            Some(Kind::Partial) => Some(Record::Partial(frame())),
            Some(kind) => {
                let details = serde_json::from_slice(payload).map(serde_json::Value::Object);
                let details = details.map_err(|_| ReadError::Damaged(offset))?;
                Some(Record::Note(Note {
                    kind,
                    number,
                    time_ns,
                    details,
                }))
            }
        };
        Ok((Item::Record(record), size))
    }

    /// Moves on to the next good record, or to the end.
    fn skip(&mut self, error: ReadError) -> Result<Record, ReadError> {
        let start = self.input.offset();
        self.is_flawed = true;
        if !self.skip_payload()? {
            while !self.input.peek(1)?.is_empty() {
                self.input.advance(1);
                if self.is_at_good_item()? {
                    return Ok(Record::Skipped(start..self.input.offset()));
                }
            }
            if self.shape.is_none() || matches!(error, ReadError::CutShort(_)) {
                return Err(error);
            }
        }
        Ok(Record::Skipped(start..self.input.offset()))
    }

    /// Passes over a record whose payload alone is damaged, so that nothing in that is taken for
    /// a record.
    fn skip_payload(&mut self) -> io::Result<bool> {
        let shape = self.shape.filter(|shape| shape.prefix > 0);
        let Some(size) = shape.and_then(|shape| self.peek_size(shape).ok()) else {
            return Ok(false);
        };
        let is_followed = self.input.peek(size + MARKER.len())?.get(size..) == Some(MARKER);
        if is_followed {
            self.input.advance(size);
        }
        Ok(is_followed)
    }

    fn is_at_good_item(&mut self) -> io::Result<bool> {
        let bytes = self.input.peek(Shape::VERSION_1.header_size)?;
        if bytes.starts_with(MAGIC) {
            return Ok(self.peek_file_header().is_ok());
        }
        // Version 1 has no marker, and a CRC for every offset would take too long.
        let is_like_version_1 = bytes
            .get(28..)
            .is_some_and(|flags| matches!(flags, [0 | 1, 0, 0, 0]))
            && self
                .likely_times
                .contains(&u64::from_le_bytes(field(bytes, 16)));
        let usual = match bytes.starts_with(MARKER) {
            true => Shape::VERSION_2,
            false if is_like_version_1 => Shape::VERSION_1,
            false => return Ok(false),
        };
        // The file's own header may be what is wrong.
        for shape in self.shape.into_iter().chain([usual]) {
            if self.peek_record(shape).is_ok() {
                (self.shape, self.awaits_trailer) = (Some(shape), shape.prefix > 0);
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Frame, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.next_record().transpose()? {
                Ok(Record::Frame(frame)) => return Some(Ok(frame)),
                Ok(_) => {}
                Err(error) => return Some(Err(error)),
            }
        }
    }
}

fn field<const N: usize>(header: &[u8], offset: usize) -> [u8; N] {
    array::from_fn(|index| header[offset + index])
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotACapture => f.write_str("it is not a capture file"),
            Self::Version(version) => {
                write!(
                    f,
                    "it has version {version}, and only 1 to {VERSION} are known here"
                )
            }
            Self::CutShort(offset) => write!(f, "it is cut short, and whole up to byte {offset}"),
            Self::Damaged(offset) => write!(f, "it is damaged, and whole up to byte {offset}"),
            Self::Io(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for ReadError {}
