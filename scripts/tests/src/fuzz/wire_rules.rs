// SPDX-License-Identifier: GPL-2.0

//! What `Documentation/paced-wire.rst` says of any bytes, with no code of the driver's.

use crate::fixture::*;

pub const MAX_CREDITS: u32 = 65536;
pub const MAX_RECORDS: usize = 256;
pub const FRAME_HEADER: usize = 16;

fn word(bytes: &[u8], place: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(place..)?.first_chunk()?))
}

pub struct Hello {
    pub max_message: u32,
    pub credits: u32,
    pub raw_rules: bool,
    pub close_notice: bool,
    pub unpacked: bool,
    pub user: Vec<u8>,
}

impl Hello {
    /// `None` means the raw wire.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, ferry_violation> {
        if !bytes.starts_with(b"\xf3FRY") {
            return Ok(None);
        }
        if bytes.get(4).is_some_and(|&version| version != 1) {
            return Err(FERRY_VIOLATION_VERSION);
        }
        let sound = || {
            let (max_message, max_frame, credits) =
                (word(bytes, 8)?, word(bytes, 12)?, word(bytes, 16)?);
            let user = bytes
                .get(bytes[5].into()..)?
                .get(..bytes[6].into())?
                .to_vec();
            let fits = max_message > 0 && max_message.checked_add(20)? <= max_frame;
            let unpacked = word(bytes, 20)? & 4 != 0;
            let has_credits = credits <= MAX_CREDITS && (credits > 0 || unpacked);
            (bytes[5] >= 24 && fits && has_credits).then_some(Self {
                max_message,
                credits,
                raw_rules: word(bytes, 20)? & 1 != 0,
                close_notice: word(bytes, 20)? & 2 != 0,
                unpacked,
                user,
            })
        };
        sound().map(Some).ok_or(FERRY_VIOLATION_HELLO)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub data_limit: u32,
    pub data_seen: u32,
    pub control_seen: u32,
}

pub struct Frame {
    pub flags: u8,
    pub counters: Counters,
    pub messages: Vec<Vec<u8>>,
}

impl Frame {
    pub fn bytes(&self) -> Vec<u8> {
        let Counters {
            data_limit,
            data_seen,
            control_seen,
        } = self.counters;
        let messages = Vec::from_iter(self.messages.iter().map(Vec::as_slice));
        frame(self.flags, [data_limit, data_seen, control_seen], &messages)
    }

    pub fn parse(bytes: &[u8], max_message: u32) -> Result<Self, ferry_violation> {
        let (header, mut rest) = bytes
            .split_at_checked(FRAME_HEADER)
            .ok_or(FERRY_VIOLATION_HEADER)?;
        let count = usize::from(u16::from_le_bytes([header[2], header[3]]));
        if header[0] > (END | READ | PROBE) || header[1] != 0 || count > MAX_RECORDS {
            return Err(FERRY_VIOLATION_HEADER);
        }
        let record = |_| {
            let length = word(rest, 0).filter(|&length| length <= max_message)?;
            let (message, after) = rest[4..].split_at_checked(length as usize)?;
            rest = after;
            Some(message.to_vec())
        };
        let messages: Option<Vec<_>> = (0..count).map(record).collect();
        let [data_limit, data_seen, control_seen] = [4, 8, 12].map(|at| word(header, at).unwrap());
        Ok(Self {
            flags: header[0],
            counters: Counters {
                data_limit,
                data_seen,
                control_seen,
            },
            messages: messages
                .filter(|_| rest.is_empty())
                .ok_or(FERRY_VIOLATION_RECORD)?,
        })
    }
}

/// One direction of the wire, after the frames that are known to have gone that way.
#[derive(Clone, Copy, Debug, Default)]
pub struct Direction {
    pub data: u32,
    pub control: u32,
    /// What its latest frame reported. The counters are far from wrapping.
    pub told: Counters,
    pub ended: bool,
}

impl Direction {
    pub fn after_hello(credits: u32) -> Self {
        let mut this = Self::default();
        this.told.data_limit = credits;
        this
    }

    /// Whether `frame` may go this way next, if `back` is all that has gone the other way.
    pub fn check(&self, frame: &Frame, back: &Self) -> Result<(), ferry_violation> {
        let (old, new, is_data) = (self.told, frame.counters, !frame.messages.is_empty());
        if !(old.data_seen..=back.data).contains(&new.data_seen)
            || !(old.control_seen..=back.control).contains(&new.control_seen)
            || !(old.data_limit..=new.data_seen + MAX_CREDITS).contains(&new.data_limit)
        {
            Err(FERRY_VIOLATION_CREDITS)
        } else if (is_data && self.ended) || (frame.flags & READ != 0 && !back.ended) {
            Err(FERRY_VIOLATION_ORDER)
        } else if (is_data && !self.has_credit(back)) || (!is_data && self.outstanding(back) >= 3) {
            Err(FERRY_VIOLATION_OVERRUN)
        } else {
            Ok(())
        }
    }

    pub fn has_credit(&self, back: &Self) -> bool {
        self.data < back.told.data_limit
    }

    pub fn outstanding(&self, back: &Self) -> u32 {
        self.control - back.told.control_seen
    }

    pub fn note(&mut self, frame: &Frame) {
        self.data += u32::from(!frame.messages.is_empty());
        self.control += u32::from(frame.messages.is_empty());
        self.told = frame.counters;
        self.ended |= frame.flags & END != 0;
    }
}
