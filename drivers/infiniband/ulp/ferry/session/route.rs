// SPDX-License-Identifier: GPL-2.0

//! One way to the peer: its path, the buffers for that, and when to dial again.

use super::{
    path::OWN_TAG,
    Path,
    RouteInfo, //
};
use crate::{
    os::Consumer,
    wire::session::Frame,
    Buffer,
    Failure,
    Operation, //
};
use core::net::SocketAddr;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The frames that a path has in flight. What waits for a buffer shares the next frame.
pub(super) const FRAME_BUFFERS: usize = 8;

/// After so many silent heartbeats, messages go another way. A false alarm costs only some copies.
const SUSPECT_BEATS: u32 = 3;

const FIRST_BACK_OFF_MS: u64 = 100;
const MOST_BACK_OFF_MS: u64 = 2000;
/// A dial that has come to nothing is soon replaced, since rdma_cm repeats a request only every 4 s.
const FIRST_DIAL_MS: u32 = 3000;

#[derive(Default)]
pub(super) struct Route {
    pub(super) info: RouteInfo,
    /// The address to dial from.
    pub(super) source: Option<SocketAddr>,
    pub(super) path: Option<Arc<Path>>,
    /// Of a path that is up.
    pub(super) spare: KVec<Buffer>,
    /// The number of its last dial.
    pub(super) attempt: u32,
    /// Dials and paths that have ended since it was last seen to work.
    pub(super) failures: u32,
    pub(super) next_dial_ms: u64,
    /// Whether the peer has shown life on it since the last heartbeat, and for how many it has not.
    pub(super) heard: bool,
    pub(super) silent_beats: u32,
    /// Its last frame was refused, as when the owner's operations fill the backlog.
    pub(super) was_refused: bool,
}

impl Route {
    pub(super) fn to(index: usize, peer: Option<SocketAddr>, local: Option<SocketAddr>) -> Self {
        let mut route = Self::default();
        (route.info.index, route.info.peer, route.info.local) = (index, peer, local);
        // A path that has ended may hold its port for a while.
        route.source = local;
        route
            .source
            .iter_mut()
            .for_each(|source| source.set_port(0));
        route
    }

    /// The listener learns of routes in any order.
    pub(super) fn exists(&self) -> bool {
        self.info.peer.is_some()
    }

    pub(super) fn has(&self, path: &Arc<Path>) -> bool {
        (self.path.as_ref()).is_some_and(|ours| Arc::ptr_eq(ours, path))
    }

    pub(super) fn path_if_up(&self) -> Option<&Arc<Path>> {
        self.path.as_ref().filter(|path| path.is_up())
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.silent_beats >= SUSPECT_BEATS
    }

    pub(super) fn dial_timeout_ms(&self) -> u32 {
        FIRST_DIAL_MS * (1 + self.failures.min(4) / 2)
    }

    /// Its path or its dial has ended. Returns what to drop with no lock held.
    pub(super) fn end_path(
        &mut self,
        failure: Failure,
        now: u64,
    ) -> (Option<Arc<Path>>, KVec<Buffer>) {
        let back_off = (FIRST_BACK_OFF_MS << self.failures.min(8)) - FIRST_BACK_OFF_MS;
        self.next_dial_ms = now + back_off.min(MOST_BACK_OFF_MS);
        self.failures = self.failures.saturating_add(1);
        (self.info.is_up, self.info.last_failure) = (false, Some(failure));
        (self.path.take(), core::mem::take(&mut self.spare))
    }

    /// The size of its next frame, if it can be trusted with one.
    pub(super) fn frame_size(&self) -> Option<usize> {
        (self.spare.last().filter(|_| !self.is_suspect())).map(Buffer::size)
    }

    /// With `awaited`, the end of the send is noticed at once.
    pub(super) fn send(&mut self, frame: &Frame, stream: &Consumer, awaited: bool) -> Result {
        let connection = self.path.as_ref().and_then(|path| path.connection());
        let connection = connection.ok_or(ENOTCONN)?;
        let mut buffer = self.spare.pop().ok_or(EAGAIN)?;
        let [first, second] = stream.parts(frame.bytes());
        buffer.clear();
        let parts = [&frame.encode(), first, second];
        (parts.iter().filter(|part| !part.is_empty())).try_for_each(|part| buffer.append(part))?;
        let operation = Operation {
            quiet: !awaited && self.spare.len() * 2 >= self.spare.capacity(),
            ..Operation::default()
        };
        let posted = connection.post(OWN_TAG, operation, buffer.into());
        self.was_refused = posted.is_err();
        posted.map_err(|refused| {
            self.keep(refused.payload.body);
            refused.error
        })
    }

    pub(super) fn keep(&mut self, buffer: Option<Buffer>) {
        // There is room for all of its path's.
        drop(buffer.map(|buffer| self.spare.push_within_capacity(buffer)));
    }
}
