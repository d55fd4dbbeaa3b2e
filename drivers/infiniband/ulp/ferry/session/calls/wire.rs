// SPDX-License-Identifier: GPL-2.0

//! The bytes that a caller and a server exchange. What is decoded here is within the agreed terms.

use super::Direction;
use crate::Remote;
use kernel::prelude::*;
use zerocopy::little_endian::{
    U16,
    U32,
    U64, //
};
use zerocopy_derive::Immutable;

pub(crate) const HEADER_SIZE: usize = size_of::<RawHeader>();

const MAGIC: [u8; 4] = *b"CAL1";

const REQUEST: u8 = 1;
const CANCEL: u8 = 2;
const REPLY: u8 = 3;
const STOPPED: u8 = 4;

const TO_SERVER: u8 = 1;
const FROM_SERVER: u8 = 2;
const RAN: u8 = 1;

/// Errnos from here on mean something to the kernel that returns them, such as a restart.
const FIRST_INTERNAL_ERRNO: u32 = 512;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawTerms {
    magic: [u8; 4],
    values: [U32; 4],
}

/// The sizes that one end asks for, or that both have agreed on.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) depth: u32,
    pub(crate) max_body: u32,
    pub(crate) max_bulk: u32,
    pub(crate) max_inline: u32,
}

impl Terms {
    pub(crate) fn encode(self) -> [u8; size_of::<RawTerms>()] {
        let values = [self.depth, self.max_body, self.max_bulk, self.max_inline];
        zerocopy::transmute!(RawTerms {
            magic: MAGIC,
            values: values.map(U32::new),
        })
    }

    /// Whatever follows the terms is ignored, since InfiniBand pads private data.
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let (raw, _) = RawTerms::read_from_prefix(bytes).ok()?;
        let [depth, max_body, max_bulk, max_inline] = raw.values.map(U32::get);
        (raw.magic == MAGIC && depth > 0 && max_inline <= max_bulk).then_some(Self {
            depth,
            max_body,
            max_bulk,
            max_inline,
        })
    }

    /// What suits both.
    pub(super) fn meet(self, other: Self) -> Self {
        let max_inline = self.max_inline.min(other.max_inline);
        let has_grants = |end: Self| end.max_bulk > end.max_inline;
        Self {
            depth: self.depth.min(other.depth),
            max_body: self.max_body.min(other.max_body),
            max_bulk: match has_grants(self) && has_grants(other) {
                true => self.max_bulk.min(other.max_bulk),
                false => max_inline,
            },
            max_inline,
        }
    }

    /// Whether pages of that length travel in the messages.
    pub(super) fn is_inline(&self, len: usize) -> bool {
        len <= self.max_inline as usize
    }
}

/// Names a call to both ends.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Name {
    /// In the server's table. It is the call's until the reply.
    pub(crate) place: u16,
    /// Higher than that of every earlier call.
    pub(crate) number: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Request {
    pub(crate) body_len: usize,
    pub(crate) bulk: Option<(Direction, usize)>,
}

impl Request {
    /// How many of `len` bytes that go that way travel in a message.
    pub(super) fn inline_part(&self, terms: &Terms, way: Direction, len: usize) -> usize {
        match self.bulk {
            Some((direction, whole)) if direction == way && terms.is_inline(whole) => len,
            _ => 0,
        }
    }

    pub(super) fn bulk_len(&self) -> usize {
        self.bulk.map_or(0, |(_, len)| len)
    }

    /// How many bytes follow the body.
    pub(super) fn inline_len(&self, terms: &Terms) -> usize {
        self.inline_part(terms, Direction::ToServer, self.bulk_len())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Reply {
    /// The length of the body.
    pub(crate) result: Result<usize>,
    pub(crate) ran: bool,
    pub(crate) moved: usize,
}

impl Reply {
    pub(super) fn body_len(&self) -> usize {
        self.result.unwrap_or(0)
    }

    /// How many bytes follow the body.
    pub(super) fn inline_len(&self, terms: &Terms, request: &Request) -> usize {
        request.inline_part(terms, Direction::FromServer, self.moved)
    }
}

/// What a message of the session says of a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Says {
    Request(Request),
    Cancel,
    Reply(Reply),
    /// The server will not use the call's grants any more.
    Stopped,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawHeader {
    kind: u8,
    flags: u8,
    place: U16,
    body_len: U32,
    number: U64,
    bulk_len: U32,
    errno: U32,
}

impl Says {
    pub(crate) fn encode(self, name: Name) -> [u8; HEADER_SIZE] {
        let (kind, flags, body_len, bulk_len, errno) = match self {
            Self::Request(Request { body_len, bulk }) => match bulk {
                None => (REQUEST, 0, body_len, 0, 0),
                Some((Direction::ToServer, len)) => (REQUEST, TO_SERVER, body_len, len, 0),
                Some((Direction::FromServer, len)) => (REQUEST, FROM_SERVER, body_len, len, 0),
            },
            Self::Cancel => (CANCEL, 0, 0, 0, 0),
            Self::Reply(reply) => {
                let errno = reply.result.err().map_or(0, Error::to_errno).unsigned_abs();
                let flags = if reply.ran { RAN } else { 0 };
                (REPLY, flags, reply.body_len(), reply.moved, errno)
            }
            Self::Stopped => (STOPPED, 0, 0, 0, 0),
        };
        zerocopy::transmute!(RawHeader {
            kind,
            flags,
            place: name.place.into(),
            body_len: (body_len as u32).into(),
            number: name.number.into(),
            bulk_len: (bulk_len as u32).into(),
            errno: errno.into(),
        })
    }

    /// Fails with `EPROTO`.
    pub(crate) fn decode(bytes: [u8; HEADER_SIZE], terms: &Terms) -> Result<(Name, Self)> {
        let raw: RawHeader = zerocopy::transmute!(bytes);
        let (place, number) = (raw.place.get(), raw.number.get());
        if u32::from(place) >= terms.depth
            || raw.body_len.get() > terms.max_body
            || raw.bulk_len.get() > terms.max_bulk
        {
            return Err(EPROTO);
        }
        let (body_len, moved) = (raw.body_len.get() as usize, raw.bulk_len.get() as usize);
        let request = |bulk| Self::Request(Request { body_len, bulk });
        let reply = |result, ran| Self::Reply(Reply { result, ran, moved });
        let error = |errno: u32| match errno {
            ..FIRST_INTERNAL_ERRNO => Err(Error::from_errno(-(errno as i32))),
            _ => Err(EREMOTEIO),
        };
        let says = match (raw.kind, raw.flags, body_len, moved, raw.errno.get()) {
            (REQUEST, 0, _, 0, 0) => request(None),
            (REQUEST, TO_SERVER, _, 1.., 0) => request(Some((Direction::ToServer, moved))),
            (REQUEST, FROM_SERVER, _, 1.., 0) => request(Some((Direction::FromServer, moved))),
            (CANCEL, 0, 0, 0, 0) => Self::Cancel,
            (REPLY, RAN, _, _, 0) => reply(Ok(body_len), true),
            (REPLY, RAN, 0, _, errno @ 1..) => reply(error(errno), true),
            (REPLY, 0, 0, 0, errno @ 1..) => reply(error(errno), false),
            (STOPPED, 0, 0, 0, 0) => Self::Stopped,
            _ => return Err(EPROTO),
        };
        Ok((Name { place, number }, says))
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawKey {
    place: U16,
    reserved: U16,
    attempt: U32,
    number: U64,
    address: U64,
    rkey: U32,
}

/// An aside that tells where a call's pages are, for the path that it comes by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Key {
    pub(crate) name: Name,
    /// Counts the call's grants, from 1.
    pub(crate) attempt: u32,
    pub(crate) remote: Remote,
}

impl Key {
    pub(crate) fn encode(self) -> [u8; size_of::<RawKey>()] {
        zerocopy::transmute!(RawKey {
            place: self.name.place.into(),
            reserved: 0.into(),
            attempt: self.attempt.into(),
            number: self.name.number.into(),
            address: self.remote.address.into(),
            rkey: self.remote.rkey.into(),
        })
    }

    /// Fails with `EPROTO`.
    pub(super) fn decode(bytes: &[u8], terms: &Terms) -> Result<Self> {
        let raw = RawKey::read_from_bytes(bytes).map_err(|_| EPROTO)?;
        let (place, number) = (raw.place.get(), raw.number.get());
        let (address, rkey) = (raw.address.get(), raw.rkey.get());
        let is_sound = u32::from(place) < terms.depth
            && raw.reserved.get() == 0
            && raw.attempt.get() > 0
            && address.checked_add(terms.max_bulk.into()).is_some();
        is_sound.then_some(()).ok_or(EPROTO)?;
        Ok(Self {
            name: Name { place, number },
            attempt: raw.attempt.get(),
            remote: Remote { address, rkey },
        })
    }
}

#[kunit_tests(ferry_call_wire)]
mod tests {
    use super::*;
    use crate::os::property::{
        agree,
        Rng, //
    };

    const fn terms(max_bulk: u32, max_inline: u32) -> Terms {
        Terms {
            depth: 4,
            max_body: 3,
            max_bulk,
            max_inline,
        }
    }

    const NAME: Name = Name {
        place: 3,
        number: 9,
    };

    #[test]
    fn the_layouts_are_those_of_the_manual() {
        let agreed = terms(2, 1);
        let wire = *b"CAL1\x04\0\0\0\x03\0\0\0\x02\0\0\0\x01\0\0\0";
        assert!(agreed.encode() == wire && Terms::decode(&wire) == Some(agreed));

        let wire = *b"\x01\x02\x03\0\x01\0\0\0\x09\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0";
        let says = Says::Request(Request {
            body_len: 1,
            bulk: Some((Direction::FromServer, 2)),
        });
        assert!(says.encode(NAME) == wire && Says::decode(wire, &agreed) == Ok((NAME, says)));

        let wire = *b"\x03\0\0\0\x01\0\0\0\x09\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0\x06\0\0\0";
        let key = Key {
            name: NAME,
            attempt: 1,
            remote: Remote {
                address: 5,
                rkey: 6,
            },
        };
        assert!(key.encode() == wire && Key::decode(&wire, &agreed) == Ok(key));
    }

    #[test]
    fn an_end_without_grants_keeps_all_bulk_inline() {
        assert!(terms(64, 64).meet(terms(128, 16)) == terms(16, 16));
        assert!(terms(64, 32).meet(terms(128, 16)) == terms(64, 16));
    }

    #[test]
    fn a_server_cannot_have_a_system_call_restarted() {
        let reply = |error| {
            Says::Reply(Reply {
                result: Err(error),
                ran: true,
                moved: 0,
            })
        };
        let decoded = Says::decode(reply(ERESTARTSYS).encode(NAME), &terms(0, 0));
        assert!(decoded == Ok((NAME, reply(EREMOTEIO))));
    }

    #[test]
    fn a_header_has_one_encoding() -> Result {
        Rng::check(2000, |rng| {
            let mut wire = [0; HEADER_SIZE];
            for at in [0, 1, 2, 4, 8, 16, 20] {
                wire[at] = (rng.below(5) * rng.below(2)) as u8;
            }
            let again = Says::decode(wire, &terms(3, 1)).map(|(name, says)| says.encode(name));
            agree(again.unwrap_or(wire), wire)
        })
    }
}
