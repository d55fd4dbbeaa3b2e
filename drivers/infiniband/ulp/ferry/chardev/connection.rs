// SPDX-License-Identifier: GPL-2.0

//! The connection that a file holds, and its handler.

use super::regions::RegionTable;
use crate::{
    abi::encode::flag,
    conn::{
        Connection, //
        Handler,
    },
    os::{
        chardev::{
            ERROR,
            HUNG_UP,
            INPUT_ENDED,
            READABLE,
            WRITABLE, //
        },
        PollQueue, //
    },
    queue::{
        Channel,
        Failure,
        IoMode,
        Parcel,
        State, //
    },
    setup::ListenHandler, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

impl ListenHandler for PollQueue {
    fn changed(&self) {
        self.wake_all();
    }
}

/// It lives while the connection drains, and so keeps the regions that unsent operations need.
#[pin_data]
pub(super) struct FileHandler {
    #[pin]
    pub(super) regions: RegionTable,
    pub(super) pollers: Arc<PollQueue>,
}

impl FileHandler {
    pub(super) fn new(pollers: Arc<PollQueue>) -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { regions <- RegionTable::new(), pollers }),
            GFP_KERNEL_ACCOUNT,
        )
    }
}

impl Handler for FileHandler {
    /// A program's messages stay in the receive ring, so this is never called.
    fn received(&self, channel: &Channel, parcel: Parcel) {
        channel.recycle(parcel);
    }

    fn has_room(&self, _channel: &Channel) {
        self.pollers.wake(WRITABLE);
    }

    fn state_changed(&self, _channel: &Channel) {
        self.pollers.wake_all();
    }

    fn batch_ended(&self, _channel: &Channel) {
        // Even if messages were waiting: edge-triggered pollers of sockets and pipes count on that.
        self.pollers.wake(READABLE);
    }
}

/// Dropping it closes the connection.
pub(super) struct FileConnection {
    pub(super) connection: Arc<Connection>,
    pub(super) handler: Arc<FileHandler>,
    pub(super) idle_timeout_ms: u32,
}

impl FileConnection {
    /// Looks only at the directions that are `wanted`: a multishot read asks before each message.
    pub(super) fn poll(&self, wanted: u32) -> u32 {
        let flow = self.connection.flow();
        let has_room = wanted & WRITABLE != 0 && self.connection.sender.lock().poll_room();
        let readable = wanted & READABLE != 0 && self.is_readable(flow.input_ended);
        let by_state = match flow.state {
            State::Connected => flag(has_room || flow.output_ended, WRITABLE),
            State::Connecting | State::Draining => 0,
            State::Idle | State::Failed(Failure::Disconnected) => WRITABLE | HUNG_UP,
            State::Failed(_) => READABLE | WRITABLE | ERROR | HUNG_UP,
        };
        by_state
            | flag(readable, READABLE)
            | flag(flow.input_ended, INPUT_ENDED)
            | flag(flow.input_ended && flow.output_ended, HUNG_UP)
    }

    /// What `FIONREAD` gives: all of a stream that waits, or else the next message, as for a datagram.
    pub(super) fn readable_bytes(&self) -> usize {
        let receiver = &self.connection.receiver;
        if self.connection.config().io_mode != IoMode::Stream {
            return receiver.lock().arrivals.next_len();
        }
        // The ring can be long, so each parcel gets a turn of the lock.
        (0..)
            .map_while(|index| receiver.lock().arrivals.get(index).map(Parcel::bytes_left))
            .fold(0, usize::saturating_add)
    }

    fn is_readable(&self, input_ended: bool) -> bool {
        let mut receiver = self.connection.receiver.lock();
        if receiver.reading {
            receiver.contended = true;
            return false;
        }
        let has_input = input_ended || !receiver.arrivals.is_empty();
        drop(receiver);
        has_input || !self.connection.sender.lock().backlog.outcomes.is_empty()
    }
}

impl Drop for FileConnection {
    fn drop(&mut self) {
        let now = self.connection.snapshot();
        let has_unsent = now.backlog + now.sends_in_flight > 0;
        self.handler.regions.close(&*self.connection, has_unsent);
        self.connection.refund_if_freed();
        self.connection.close();
    }
}
