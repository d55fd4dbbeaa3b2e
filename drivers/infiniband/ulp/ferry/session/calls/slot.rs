// SPDX-License-Identifier: GPL-2.0

//! One call at its caller: its stage, its bytes, and the grant of its pages.

use super::{
    stream,
    wire::{
        Key,
        Name,
        Request,
        Says,
        HEADER_SIZE, //
    },
    Direction,
    Ran, //
};
use crate::{
    Draft,
    IoGrant,
    Message,
    PageList,
    Path,
    Refused,
    Rights,
    Session, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

pub(super) const NEVER: u64 = u64::MAX;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Free,
    /// For a place, for room in the session, or for a path.
    Waiting,
    Sent,
    /// It was given up with that error, and the server may still use its grant.
    Stopping(Error),
    /// Its outcome is known, and its pages are not back yet.
    Ending {
        is_given_up: bool,
    },
    Done,
    /// Its task may take it.
    Released,
}

pub(super) struct Granted {
    pub(super) path: Arc<Path>,
    pub(super) grant: IoGrant,
    /// Whether the key is on its way to the server.
    pub(super) is_told: bool,
}

pub(super) struct Slot {
    pub(super) stage: Stage,
    pub(super) name: Name,
    pub(super) tag: u64,
    pub(super) has_task: bool,
    pub(super) deadline: u64,
    pub(super) request: Request,
    /// The request while it waits, and then the reply.
    pub(super) body: KVVec<u8>,
    pub(super) pages: Option<PageList>,
    pub(super) granted: Option<Granted>,
    pub(super) attempts: u32,
    pub(super) outcome: (Result<usize>, Ran),
    pub(super) moved: usize,
}

impl Slot {
    pub(super) fn new(max_body: u32) -> Result<Self> {
        Ok(Self {
            stage: Stage::Free,
            name: Name::default(),
            tag: 0,
            has_task: false,
            deadline: NEVER,
            request: Request::default(),
            body: KVVec::from_elem(0, max_body as usize, GFP_KERNEL_ACCOUNT)?,
            pages: None,
            granted: None,
            attempts: 0,
            outcome: (Ok(0), Ran::No),
            moved: 0,
        })
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(
            self.stage,
            Stage::Waiting | Stage::Sent | Stage::Stopping(_)
        )
    }

    /// Grants the pages on some path. `EAGAIN` or `ENOMEM` if that has to wait.
    pub(super) fn grant(&mut self, session: &Session, index: u16) -> Result {
        let is_read = matches!(self.request.bulk, Some((Direction::ToServer, _)));
        let rights = Rights {
            remote_read: is_read,
            remote_write: !is_read,
            ..Rights::default()
        };
        let (mut first, mut refusal) = (None, None);
        // Paths may be on different devices, of which one may take what another does not.
        for _ in 0..u8::BITS {
            let Some(path) = session.next_path().filter(|path| first != Some(path.id())) else {
                break;
            };
            first.get_or_insert(path.id());
            match path.grant(index.into(), self.pages.take().ok_or(EINVAL)?, rights) {
                Ok(grant) => {
                    self.attempts = self.attempts.saturating_add(1);
                    self.granted = Some(Granted {
                        path,
                        grant,
                        is_told: false,
                    });
                    return Ok(());
                }
                Err(Refused { error, payload }) => {
                    self.pages = payload.pages;
                    refusal = match error {
                        EAGAIN | ENOTCONN => Some(EAGAIN),
                        ENOMEM => Some(ENOMEM),
                        _ => refusal.or(Some(error)),
                    };
                }
            }
        }
        Err(refusal.unwrap_or(EAGAIN))
    }

    /// Queues the key of its grant, and notes the path in `unposted`. False if that has to wait.
    pub(super) fn tell(&mut self, unposted: &mut u8) -> bool {
        let Some(granted) = self.granted.as_mut().filter(|granted| !granted.is_told) else {
            return true;
        };
        let key = Key {
            name: self.name,
            attempt: self.attempts,
            remote: granted.grant.remote(),
        };
        granted.is_told = granted.path.queue_aside(&key.encode()).is_ok();
        *unposted |= 1u8.wrapping_shl(granted.path.index() as u32);
        granted.is_told
    }

    pub(super) fn compose<'a>(&self, session: &'a Session, inline_len: usize) -> Result<Draft<'a>> {
        let body = self.body.get(..self.request.body_len).ok_or(EINVAL)?;
        let header = (self.name, Says::Request(self.request));
        let mut draft = stream::draft(session, header, body, inline_len)?;
        let Some(pages) = self.pages.as_ref().filter(|_| inline_len > 0) else {
            return Ok(draft);
        };
        let (mut skip, mut done) = (HEADER_SIZE + body.len(), 0);
        for part in draft.parts_mut() {
            let (before, room) = part.split_at_mut(skip.min(part.len()));
            pages.read_at(done, room)?;
            (skip, done) = (skip - before.len(), done + room.len());
        }
        Ok(draft)
    }

    /// Copies what follows a reply's header, whose length has been checked.
    pub(super) fn keep(
        &mut self,
        message: &Message<'_>,
        body_len: usize,
        inline_len: usize,
    ) -> Result {
        message.read_at(HEADER_SIZE, self.body.get_mut(..body_len).ok_or(EPROTO)?)?;
        let Some(pages) = self.pages.as_mut().filter(|_| inline_len > 0) else {
            return Ok(());
        };
        let (mut skip, mut done) = (HEADER_SIZE + body_len, 0);
        for part in message.parts() {
            let (before, bytes) = part.split_at(skip.min(part.len()));
            pages.write_at(done, bytes)?;
            (skip, done) = (skip - before.len(), done + bytes.len());
        }
        Ok(())
    }
}
