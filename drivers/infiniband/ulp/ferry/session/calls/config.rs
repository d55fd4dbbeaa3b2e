// SPDX-License-Identifier: GPL-2.0

//! The sizes that the owner of a caller or of a server chooses.

use super::wire::{
    Terms,
    HEADER_SIZE, //
};
use crate::{
    Config,
    Field,
    Limit,
    SessionConfig,
    SetupError, //
};
use kernel::page::PAGE_SIZE;

/// The least that a session takes.
const MIN_MESSAGE: u32 = 256;
/// Nothing that is unsent at the end is worth a long wait, since its call has ended.
const LINGER_MS: u32 = 1000;

/// Sizes for both ends of calls. In each field, 0 asks for the default.
///
/// A call must be within the sizes of both its caller and its server.
#[derive(Clone, Copy, Default)]
pub struct CallConfig {
    /// For the session. The `max_message`, `max_pages` and `max_grants` of its paths follow from the
    /// fields below, and their `linger_ms` defaults to 1 s.
    pub session: SessionConfig,
    /// Calls in flight for one caller, up to 1024. Default 64.
    pub depth: u32,
    /// The bytes of a request or of a reply, up to 64 KiB. Default 1 KiB.
    pub max_body: u32,
    /// The bytes of one call's pages, up to 1 MiB. Default 128 KiB.
    pub max_bulk: u32,
    /// Pages of up to this many bytes are copied into the request or the reply, and need no grant.
    /// Up to 64 KiB. Default 16 KiB.
    pub max_inline: u32,
    /// For a server: calls of one caller that run at once, up to 256. Default 8.
    pub workers: u32,
    /// For a server: callers at once, up to 4096; more are rejected. Default 64.
    pub max_clients: u32,
}

fn choose(field: Field, asked: u32, default: u32, most: u64) -> Result<u32, SetupError> {
    Limit::Ferry(most).check(field, if asked == 0 { default } else { asked })
}

impl CallConfig {
    /// Fills in the defaults, and checks every value against Ferry's limits.
    pub fn resolve(&self) -> Result<Self, SetupError> {
        let depth = choose(Field::SendDepth, self.depth, 64, 1024)?;
        let max_body = choose(Field::MaxMessage, self.max_body, 1 << 10, 64 << 10)?;
        let max_bulk = choose(Field::Length, self.max_bulk, 128 << 10, 1 << 20)?;
        let max_inline = choose(Field::MaxMessage, self.max_inline, 16 << 10, 64 << 10)?;
        let max_inline = max_inline.min(max_bulk);
        let grants = u32::from(max_bulk > max_inline);
        let path = Config {
            max_message: (HEADER_SIZE as u32 + max_body + max_inline).max(MIN_MESSAGE),
            // The first page may be used in part.
            max_pages: grants * (max_bulk.div_ceil(PAGE_SIZE as u32) + 1),
            max_grants: grants * depth,
            linger_ms: match self.session.path.linger_ms {
                0 => LINGER_MS,
                chosen => chosen,
            },
            ..self.session.path
        };
        let session = SessionConfig {
            path,
            ..self.session
        };
        session.resolve()?;
        Ok(Self {
            session,
            depth,
            max_body,
            max_bulk,
            max_inline,
            workers: choose(Field::RecvDepth, self.workers, 8, 256)?.min(depth),
            max_clients: choose(Field::Connections, self.max_clients, 64, 4096)?,
        })
    }

    /// What an end with this resolved configuration asks for.
    pub(super) fn terms(&self) -> Terms {
        Terms {
            depth: self.depth,
            max_body: self.max_body,
            max_bulk: self.max_bulk,
            max_inline: self.max_inline,
        }
    }
}
