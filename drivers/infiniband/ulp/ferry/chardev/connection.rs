// SPDX-License-Identifier: GPL-2.0

//! The connection that a file holds, and its handler.

use super::regions::RegionTable;
use crate::{
    abi::encode::flag,
    conn::{
        Handler,
        OwnedConnection, //
    },
    os::chardev::{
        ERROR,
        HUNG_UP,
        INPUT_ENDED,
        READABLE,
        WRITABLE, //
    },
    queue::{
        Channel,
        Failure,
        Parcel,
        State, //
    },
    setup::ListenHandler, //
};
use kernel::{
    prelude::*,
    static_lock_class,
    sync::{
        poll::PollCondVarBox,
        Arc, //
    }, //
};

/// Where `poll` waits. Readers and writers are apart, so neither wakes for the other.
pub(super) struct PollQueues {
    pub(super) readable: PollCondVarBox,
    pub(super) writable: PollCondVarBox,
}

impl PollQueues {
    pub(super) fn new() -> Result<Arc<Self>> {
        let queues = Self {
            readable: PollCondVarBox::new(c"PollQueues::readable", static_lock_class!())?,
            writable: PollCondVarBox::new(c"PollQueues::writable", static_lock_class!())?,
        };
        Ok(Arc::new(queues, GFP_KERNEL_ACCOUNT)?)
    }

    pub(super) fn wake_all(&self) {
        self.readable.notify_all();
        self.writable.notify_all();
    }
}

impl ListenHandler for PollQueues {
    fn changed(&self) {
        self.readable.notify_all();
    }
}

/// It lives while the connection drains, and so keeps the regions that unsent operations need.
#[pin_data]
pub(super) struct FileHandler {
    #[pin]
    pub(super) regions: RegionTable,
    pub(super) queues: Arc<PollQueues>,
}

impl FileHandler {
    pub(super) fn new(queues: Arc<PollQueues>) -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { regions <- RegionTable::new(), queues }),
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
        self.queues.writable.notify_all();
    }

    fn state_changed(&self, _channel: &Channel) {
        self.queues.wake_all();
    }

    fn batch_ended(&self, _channel: &Channel) {
        // Even if messages were waiting: edge-triggered pollers of sockets and pipes count on that.
        self.queues.readable.notify_all();
    }
}

pub(super) struct FileConnection {
    pub(super) connection: OwnedConnection,
    pub(super) handler: Arc<FileHandler>,
    pub(super) idle_timeout_ms: u32,
}

impl FileConnection {
    pub(super) fn poll(&self) -> u32 {
        let (connection, flow) = (&self.connection, self.connection.flow());
        let (has_room, has_outcomes) = connection.sender.lock().poll_file();
        let mut receiver = connection.receiver.lock();
        receiver.contended |= receiver.reading;
        let readable = (flow.input_ended || has_outcomes || !receiver.arrivals.is_empty())
            && !receiver.reading;
        drop(receiver);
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
}

impl Drop for FileConnection {
    fn drop(&mut self) {
        self.handler.regions.close(&self.connection);
        self.connection.refund_if_freed();
    }
}
