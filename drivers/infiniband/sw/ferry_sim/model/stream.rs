// SPDX-License-Identifier: GPL-2.0

//! An iWARP stream, and what it tells the connection manager.

use core::net::SocketAddr;
use kernel::prelude::*;

/// What one side says in its request or its answer.
#[derive(Clone, Copy, Default)]
pub(crate) struct ConnParam<'a> {
    pub(crate) private_data: &'a [u8],
    pub(crate) reads_out: u8,
    pub(crate) reads_in: u8,
}

/// The parameters in an event are the peer's.
#[derive(Clone, Copy)]
pub(crate) enum CmEvent<'a> {
    /// Has the connector's number, and its handle for the addresses.
    Request(u32, &'a dyn CmId, ConnParam<'a>),
    Reply(Result, ConnParam<'a>),
    Established(ConnParam<'a>),
    Disconnect,
    Close(Result),
}

/// A reference to an `iw_cm_id`.
pub(crate) trait CmId: Send {
    /// Ours and the peer's.
    fn addresses(&self) -> [Option<SocketAddr>; 2];
    /// Only queues the event. Fails if a listener's backlog is full, or private data finds no memory.
    fn raise(&self, event: CmEvent<'_>) -> Result;
}

pub(super) struct Stream {
    pub(super) cm_id: KBox<dyn CmId>,
    /// `None` once the request has been accepted.
    pub(super) ticks_left: Option<u32>,
}
