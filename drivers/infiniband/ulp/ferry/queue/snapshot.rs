// SPDX-License-Identifier: GPL-2.0

//! What the owner of a connection can see of it.

use super::State;
use crate::verbs::Action;

/// What a connection has done since it was created.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Counters {
    /// Sends that succeeded.
    pub sent_messages: u64,
    /// Their bytes.
    pub sent_bytes: u64,
    /// Sends that failed or were cancelled.
    pub failed_sends: u64,
    /// Messages that arrived.
    pub received_messages: u64,
    /// Their bytes.
    pub received_bytes: u64,
    /// Sends whose data went to the device with the request.
    pub inline_sends: u64,
    /// Chains of sends that were posted.
    pub doorbells: u64,
    /// Runs of the tasklet.
    pub poll_runs: u64,
    /// Runs that used up their budget.
    pub budget_reached: u64,
    /// Resets that took effect.
    pub resets: u64,
    /// The most sends that have waited for the device at once.
    pub backlog_peak: usize,
    /// SENDs that carried messages. Packing makes them fewer than the messages.
    pub data_frames: u64,
    /// SENDs of the paced wire that carried none.
    pub control_frames: u64,
    /// READs, WRITEs and atomics that succeeded.
    pub remote_operations: u64,
    /// Their bytes.
    pub remote_bytes: u64,
}

impl Counters {
    /// Counts an operation that has ended. At 64 bits none of them wraps, and checking has a price.
    #[inline(always)]
    pub(super) fn count(&mut self, action: Action, succeeded: bool, messages: u16, len: u32) {
        let (count, bytes) = match action {
            _ if !succeeded => (&mut self.failed_sends, &mut 0),
            _ if action.is_send() => (&mut self.sent_messages, &mut self.sent_bytes),
            _ if action.is_local() => return,
            _ => (&mut self.remote_operations, &mut self.remote_bytes),
        };
        *count = count.wrapping_add(messages.into());
        *bytes = bytes.wrapping_add(len.into());
    }
}

/// What a connection's SENDs carry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WireKind {
    /// One message, and nothing else.
    Raw,
    /// Frames with credits, as `Documentation/paced-wire.rst` specifies.
    Paced,
}

/// What can be sent and received.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Flow {
    /// The state.
    pub state: State,
    /// The largest message. On the paced wire it is the smaller of the two sides'.
    pub max_message: u32,
    /// Whether both sides have agreed on the paced wire.
    pub paced: bool,
    /// The peer has ended its direction, and the last message has been handed over.
    pub input_ended: bool,
    /// We have ended ours.
    pub output_ended: bool,
}

/// A connection at one moment.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Snapshot {
    /// Its state.
    pub flow: Flow,
    /// Its wire, once that is agreed.
    pub wire: Option<WireKind>,
    /// Data frames that the peer has room for, on the paced wire.
    pub credits: u64,
    /// Whether the peer's program has read everything up to our shutdown.
    pub output_read: bool,
    /// A raw iWARP peer has disconnected before it confirmed our messages, as it does if they
    /// overrun it.
    pub output_in_doubt: bool,
    /// What it has done.
    pub counters: Counters,
    /// Sends that the device holds.
    pub sends_in_flight: usize,
    /// Sends that wait for the device.
    pub backlog: usize,
    /// Buffers that the device can receive into.
    pub receives_posted: usize,
    /// Time since the last message arrived, or since connecting.
    pub idle_ms: u64,
}
