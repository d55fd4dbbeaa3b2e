// SPDX-License-Identifier: GPL-2.0

//! The private data with which two sides agree on the paced wire.

use super::{
    frame::MAX_CREDITS,
    Violation,
    FRAME_OVERHEAD, //
};
use crate::{
    uapi,
    verbs::PrivateData, //
};
use kernel::prelude::*;
use zerocopy_derive::Immutable;

const MAGIC: [u8; 4] = *b"\xf3FRY";
const VERSION: u8 = 1;
const RAW_RULES: u32 = 1;
const CLOSE_NOTICE: u32 = 2;
const UNPACKED: u32 = 4;
const SESSION: u32 = 8;
const JOIN: u32 = 16;

/// The reason with which a listener rejects a join for a session that it does not have.
pub(crate) const UNKNOWN_SESSION: &str = "unknown session";

/// Where a trailing hello starts. InfiniBand and RoCE pad every request to this length.
const TRAILER_AT: usize = uapi::FERRY_MAX_DIAL_DATA as usize;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawHello {
    magic: [u8; 4],
    version: u8,
    hello_length: u8,
    user_length: u8,
    reserved: u8,
    max_message: u32,
    max_frame: u32,
    credits: u32,
    features: u32,
}

static_assert!(size_of::<RawHello>() == uapi::FERRY_HELLO_SIZE as usize);

/// What a dial on the paced wire is for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Purpose {
    /// A connection on its own.
    #[default]
    Plain,
    /// The first path of a session, or a plain connection if the listener prefers.
    NewSession,
    /// Another path of one.
    JoinSession,
}

/// What one side can receive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Hello {
    pub(crate) max_message: u32,
    pub(crate) max_frame: u32,
    pub(crate) credits: u32,
    /// An owner has asked for the raw wire, and the frames are only there for iWARP's sake.
    pub(crate) raw_rules: bool,
    /// Frames may have the flag `CLOSED`.
    pub(crate) close_notice: bool,
    /// It takes one record in a frame, and starts with no credits.
    pub(crate) unpacked: bool,
    pub(crate) purpose: Purpose,
}

impl Hello {
    /// The hello, followed by the caller's own bytes.
    pub(crate) fn encode(&self, user: &[u8]) -> Result<PrivateData> {
        PrivateData::new(&[self.as_raw(user)?.as_bytes(), user])
    }

    /// The caller's bytes where a peer that is not Ferry expects them, and the hello behind.
    pub(crate) fn encode_trailing(&self, user: &[u8]) -> Result<PrivateData> {
        let padding = [0; TRAILER_AT].get(user.len()..).ok_or(EMSGSIZE)?;
        PrivateData::new(&[user, padding, self.as_raw(user)?.as_bytes()])
    }

    fn as_raw(&self, user: &[u8]) -> Result<RawHello> {
        let features = u32::from(self.raw_rules) * RAW_RULES
            + u32::from(self.close_notice) * CLOSE_NOTICE
            + u32::from(self.unpacked) * UNPACKED
            + u32::from(self.purpose != Purpose::Plain) * SESSION
            + u32::from(self.purpose == Purpose::JoinSession) * JOIN;
        Ok(RawHello {
            magic: MAGIC,
            version: VERSION,
            hello_length: size_of::<RawHello>() as u8,
            user_length: user.len().try_into()?,
            reserved: 0,
            max_message: self.max_message.to_le(),
            max_frame: self.max_frame.to_le(),
            credits: self.credits.to_le(),
            features: features.to_le(),
        })
    }

    /// Whether private data starts as a hello does.
    pub(crate) fn starts(data: &[u8]) -> bool {
        data.starts_with(&MAGIC)
    }

    /// Undoes [`Hello::encode_trailing`]. Anything else may be another program's own data.
    pub(crate) fn decode_trailing(data: &[u8]) -> Option<(Self, &[u8])> {
        let (user, trailer) = data.split_at_checked(TRAILER_AT)?;
        let raw = RawHello::read_from_bytes(trailer).ok()?;
        let hello = Self::from_raw(&raw).filter(|hello| hello.raw_rules)?;
        Some((hello, user.get(..raw.user_length.into())?))
    }

    fn from_raw(raw: &RawHello) -> Option<Self> {
        let has = |feature| u32::from_le(raw.features) & feature != 0;
        let hello = Self {
            max_message: u32::from_le(raw.max_message),
            max_frame: u32::from_le(raw.max_frame),
            credits: u32::from_le(raw.credits),
            raw_rules: has(RAW_RULES),
            close_notice: has(CLOSE_NOTICE),
            unpacked: has(UNPACKED),
            purpose: match (has(SESSION), has(JOIN)) {
                (false, _) => Purpose::Plain,
                (true, false) => Purpose::NewSession,
                (true, true) => Purpose::JoinSession,
            },
        };
        let room = hello.max_frame.saturating_sub(FRAME_OVERHEAD);
        let sound = (raw.magic, raw.version) == (MAGIC, VERSION)
            && usize::from(raw.hello_length) >= size_of::<RawHello>()
            && (1..=room).contains(&hello.max_message)
            && (u32::from(!hello.unpacked)..=MAX_CREDITS).contains(&hello.credits);
        sound.then_some(hello)
    }

    /// Splits private data into the hello, if it starts with one, and the peer's own bytes.
    pub(crate) fn decode(data: &[u8]) -> Result<(Option<Self>, &[u8]), Violation> {
        match data.strip_prefix(&MAGIC) {
            None => return Ok((None, data)),
            Some([version, ..]) if *version != VERSION => return Err(Violation::Version),
            Some(_) => {}
        }
        let (raw, _) = RawHello::read_from_prefix(data).map_err(|_| Violation::Hello)?;
        let start = usize::from(raw.hello_length);
        let user = data.get(start..start + usize::from(raw.user_length));
        let (hello, user) = Self::from_raw(&raw).zip(user).ok_or(Violation::Hello)?;
        Ok((Some(hello), user))
    }
}

#[kunit_tests(ferry_hello)]
mod tests {
    use super::*;

    const HELLO: Hello = Hello {
        max_message: 0x100,
        max_frame: 0x114,
        credits: 2,
        raw_rules: false,
        close_notice: false,
        unpacked: false,
        purpose: Purpose::Plain,
    };
    const WIRE: [u8; 28] = *b"\xf3FRY\x01\x18\x02\0\0\x01\0\0\x14\x01\0\0\x02\0\0\0\0\0\0\0hi\0\0";

    fn with_byte(place: usize, value: u8) -> Option<Violation> {
        let mut wire = WIRE;
        wire[place] = value;
        Hello::decode(&wire).err()
    }

    #[test]
    fn the_bytes_are_those_of_the_specification() -> Result {
        assert_eq!(*HELLO.encode(b"hi")?, WIRE[..26]);
        assert_eq!(Hello::decode(&WIRE), Ok((Some(HELLO), &b"hi"[..])));
        Ok(())
    }

    #[test]
    fn a_trailing_hello_leaves_the_callers_bytes_in_front() -> Result {
        let hello = Hello {
            raw_rules: true,
            ..HELLO
        };
        let data = hello.encode_trailing(b"hi")?;
        assert!(data.starts_with(b"hi\0") && data.len() == 80);
        assert_eq!(Hello::decode_trailing(&data), Some((hello, &b"hi"[..])));
        assert_eq!(Hello::decode_trailing(&data[..79]), None);
        assert_eq!(Hello::decode_trailing(&[0; 80]), None);
        assert_eq!(Hello::decode_trailing(&HELLO.encode_trailing(b"")?), None);
        Ok(())
    }

    #[test]
    fn other_data_means_the_raw_wire() {
        assert_eq!(Hello::decode(b""), Ok((None, &b""[..])));
        assert_eq!(Hello::decode(b"\xf3FR"), Ok((None, &b"\xf3FR"[..])));
    }

    #[test]
    fn each_bad_field_is_refused() {
        assert_eq!(with_byte(4, 2), Some(Violation::Version));
        for (place, value) in [
            (5, 23),
            (5, 27),
            (6, 5),
            (9, 0),
            (12, 0x13),
            (16, 0),
            (18, 1),
        ] {
            assert_eq!(with_byte(place, value), Some(Violation::Hello));
        }
        assert_eq!(Hello::decode(&WIRE[..23]), Err(Violation::Hello));
    }

    #[test]
    fn what_is_reserved_for_growth_is_ignored() {
        assert_eq!(with_byte(5, 26), None);
        assert_eq!(with_byte(7, 0xff), None);
        assert_eq!(with_byte(23, 0xff), None);
    }
}
