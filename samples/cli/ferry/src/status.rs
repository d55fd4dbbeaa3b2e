// SPDX-License-Identifier: GPL-2.0

//! A connection's state, counters and the detail of its errors.

use std::time::Duration;

use crate::{sys, Config, Errno};

kernel_enum! {
    /// Where a connection is in its life.
    State {
        Empty = FERRY_STATE_EMPTY => "empty",
        Idle = FERRY_STATE_IDLE => "idle",
        Connecting = FERRY_STATE_CONNECTING => "connecting",
        Connected = FERRY_STATE_CONNECTED => "connected",
        Draining = FERRY_STATE_DRAINING => "draining",
        Failed = FERRY_STATE_FAILED => "failed",
        Listening = FERRY_STATE_LISTENING => "listening",
        Reconnecting = FERRY_STATE_RECONNECTING => "reconnecting",
    }
}

kernel_enum! {
    /// What a connection sends. The paced wire adds credits, an orderly end and a keep-alive, and
    /// needs Ferry at both ends. A session runs over paced connections, and outlives them.
    Wire {
        Undecided = FERRY_WIRE_UNDECIDED => "undecided",
        Raw = FERRY_WIRE_RAW => "raw",
        Paced = FERRY_WIRE_PACED => "paced",
        Session = FERRY_WIRE_SESSION => "session",
    }
}

impl Wire {
    /// Whether it has an orderly end and back-pressure: it is the paced wire, or a session over it.
    pub fn is_paced(self) -> bool {
        matches!(self, Self::Paced | Self::Session)
    }
}

kernel_enum! {
    /// What ended a connection.
    Cause {
        Send = FERRY_CAUSE_SEND => "a send failed",
        Receive = FERRY_CAUSE_RECEIVE => "a receive failed",
        Event = FERRY_CAUSE_EVENT => "the device reported an event",
        Verb = FERRY_CAUSE_VERB => "a call to the device failed",
        DeviceRemoved = FERRY_CAUSE_DEVICE_REMOVED => "the device was removed",
        Local = FERRY_CAUSE_LOCAL => "it was reset or closed",
        Manager = FERRY_CAUSE_MANAGER => "the connection manager reported an event",
        Disconnected = FERRY_CAUSE_DISCONNECTED => "the peer disconnected",
        Timeout = FERRY_CAUSE_TIMEOUT => "connecting took too long",
        Silence = FERRY_CAUSE_SILENCE => "the link went silent",
        Protocol = FERRY_CAUSE_PROTOCOL => "the peer broke the protocol",
        Refused = FERRY_CAUSE_REFUSED => "our side refused",
        Overrun = FERRY_CAUSE_OVERRUN => "the peer overran our receives",
        SourceGone = FERRY_CAUSE_SOURCE_GONE => "the local address has gone",
        Outage = FERRY_CAUSE_OUTAGE => "no path came back in time",
        Forgotten = FERRY_CAUSE_FORGOTTEN => "the peer has forgotten the session",
        NoSessions = FERRY_CAUSE_NO_SESSIONS => "the peer takes no sessions",
    }
}

kernel_enum! {
    /// The rule of the paced wire that the peer broke.
    Violation {
        Hello = FERRY_VIOLATION_HELLO => "a malformed hello",
        Version = FERRY_VIOLATION_VERSION => "an unknown version",
        Header = FERRY_VIOLATION_HEADER => "a malformed frame header",
        Record = FERRY_VIOLATION_RECORD => "a malformed record",
        Credits = FERRY_VIOLATION_CREDITS => "impossible credits",
        Overrun = FERRY_VIOLATION_OVERRUN => "a frame that had no credit",
        Order = FERRY_VIOLATION_ORDER => "a frame out of order",
        Session = FERRY_VIOLATION_SESSION => "an impossible frame of a session",
    }
}

kernel_enum! {
    /// What a refusal was about.
    Field {
        MaxMessage = FERRY_FIELD_MAX_MESSAGE => "message size",
        SendDepth = FERRY_FIELD_SEND_DEPTH => "send depth",
        RecvDepth = FERRY_FIELD_RECV_DEPTH => "receive depth",
        Backlog = FERRY_FIELD_BACKLOG => "backlog",
        PollBudget = FERRY_FIELD_POLL_BUDGET => "poll budget",
        Linger = FERRY_FIELD_LINGER => "linger time in ms",
        Connections = FERRY_FIELD_CONNECTIONS => "number of connections",
        BufferBytes = FERRY_FIELD_BUFFER_BYTES => "buffer memory in bytes",
        Device = FERRY_FIELD_DEVICE => "device name",
        Source = FERRY_FIELD_SOURCE => "source address",
        PeerGid = FERRY_FIELD_PEER_GID => "peer's GID",
        PeerQpn = FERRY_FIELD_PEER_QPN => "peer's QPN",
        RecvPsn = FERRY_FIELD_RECV_PSN => "peer's send PSN",
        SendPsn = FERRY_FIELD_SEND_PSN => "local send PSN",
        PathMtu = FERRY_FIELD_PATH_MTU => "path MTU",
        PeerMac = FERRY_FIELD_PEER_MAC => "next hop's MAC",
        PeerLid = FERRY_FIELD_PEER_LID => "peer's LID",
        Pkey = FERRY_FIELD_PKEY => "partition key",
        AckTimeout = FERRY_FIELD_ACK_TIMEOUT => "ACK timeout",
        RetryCount = FERRY_FIELD_RETRY_COUNT => "retry count",
        RnrRetry = FERRY_FIELD_RNR_RETRY => "RNR retry count",
        RnrTimer = FERRY_FIELD_RNR_TIMER => "RNR timer",
        ReadsOut = FERRY_FIELD_READS_OUT => "outgoing read depth",
        ReadsIn = FERRY_FIELD_READS_IN => "incoming read depth",
        HopLimit = FERRY_FIELD_HOP_LIMIT => "hop limit",
        ServiceLevel = FERRY_FIELD_SERVICE_LEVEL => "service level",
        PeerTimeout = FERRY_FIELD_PEER_TIMEOUT => "peer timeout in ms",
        LocalAddress = FERRY_FIELD_LOCAL_ADDRESS => "local address",
        PeerAddress = FERRY_FIELD_PEER_ADDRESS => "peer's address",
        PrivateData = FERRY_FIELD_PRIVATE_DATA => "length of the private data",
        QueueLength = FERRY_FIELD_QUEUE_LENGTH => "queue length",
        Segments = FERRY_FIELD_SEGMENTS => "number of segments",
        SharedConnections = FERRY_FIELD_SHARED_CONNECTIONS => "number of shared connections",
        SharedBuffers = FERRY_FIELD_SHARED_BUFFERS => "number of shared buffers",
        Regions = FERRY_FIELD_REGIONS => "number of regions",
        PinnedBytes = FERRY_FIELD_PINNED_BYTES => "pinned memory in bytes",
        Memlock = FERRY_FIELD_MEMLOCK => "locked memory in bytes",
        Length = FERRY_FIELD_LENGTH => "region's length",
        Base = FERRY_FIELD_BASE => "region's base",
        BusyPoll = FERRY_FIELD_BUSY_POLL => "busy-poll time",
        TrafficClass = FERRY_FIELD_TRAFFIC_CLASS => "traffic class",
        IoMode = FERRY_FIELD_IO_MODE => "I/O mode",
        Dmabuf = FERRY_FIELD_DMABUF => "dma-buf",
        Window = FERRY_FIELD_WINDOW => "window",
        Paths = FERRY_FIELD_PATHS => "number of paths",
    }
}

kernel_enum! {
    /// Whose limit was exceeded.
    LimitOwner {
        Ferry = FERRY_LIMIT_FERRY => "Ferry",
        Device = FERRY_LIMIT_DEVICE => "the device",
        Protocol = FERRY_LIMIT_PROTOCOL => "the protocol",
        User = FERRY_LIMIT_USER => "this user",
    }
}

/// A snapshot of a connection or a listener.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Where it is in its life.
    pub state: State,
    /// The error that ended it.
    pub error: Option<Errno>,
    /// Where that error came from.
    pub cause: Option<Cause>,
    /// Detail of `cause`: an `ibv_wc_status`, an `ibv_event_type`, an `rdma_cm_event_type`, an
    /// errno or a [`violation`](Self::violation).
    pub cause_code: u32,
    /// The device's own code for a failed completion, or the status of the connection manager's
    /// event.
    pub vendor_error: u32,
    /// What this thread's latest set-up call was refused for.
    pub refused_field: Option<Field>,
    /// Whose limit `refused_field` was past; `None` if it was wrong, not too large.
    pub limit_owner: Option<LimitOwner>,
    /// The largest value that `refused_field` may have.
    pub limit: u64,
    /// What is in force, with the defaults filled in. On the paced wire, `max_message` is the
    /// smaller of the two sides'.
    pub config: Config,
    /// Sends that the device holds.
    pub sends_in_flight: u32,
    /// Sends that wait for the device.
    pub backlog: u32,
    /// The most that `backlog` has been.
    pub backlog_peak: u32,
    /// Buffers that the device can receive into.
    pub receives_posted: u32,
    /// Messages that have arrived and wait to be read.
    pub unread_messages: u32,
    /// Length of the first of them.
    pub next_message_size: u32,
    /// Time since the last message arrived, or since connecting.
    pub idle: Duration,
    /// Sends that completed with success.
    pub sent_messages: u64,
    /// Their bytes.
    pub sent_bytes: u64,
    /// Operations of any kind that failed or were cancelled.
    pub failed_sends: u64,
    /// Messages, and WRITEs with an immediate value, that arrived.
    pub received_messages: u64,
    /// Their bytes.
    pub received_bytes: u64,
    /// Sends whose data went to the device with the request.
    pub inline_sends: u64,
    /// Chains of sends that were posted.
    pub doorbells: u64,
    /// Runs of the tasklet.
    pub poll_runs: u64,
    /// Runs that used up [`Config::poll_budget`].
    pub budget_reached: u64,
    /// Times that a reset took effect.
    pub resets: u64,
    /// The wire in use.
    pub wire: Wire,
    /// We have shut down.
    pub output_ended: bool,
    /// We have shut down, and the peer has read everything.
    pub output_read: bool,
    /// A raw iWARP peer disconnected before it had confirmed our messages.
    pub output_in_doubt: bool,
    /// Receiving returns 0 after the last message.
    pub input_ended: bool,
    /// Data frames that the peer has room for, on the paced wire.
    pub credits: u32,
    /// Requests that wait at a listener.
    pub queued_requests: u32,
    /// SENDs that carried messages, which packing makes fewer than those.
    pub data_frames: u64,
    /// SENDs of the paced wire that carried none.
    pub control_frames: u64,
    /// Requests that a listener rejected by itself.
    pub turned_away: u64,
    /// READs, WRITEs and atomics of ours that succeeded.
    pub remote_operations: u64,
    /// Their bytes.
    pub remote_bytes: u64,
    /// Regions that are registered.
    pub regions: u32,
    /// The memory that they pin, in whole pages.
    pub pinned_bytes: u64,
    /// Operations that have ended, and wait to be reaped.
    pub unreaped: u32,
    /// A session's first messages, which the peer's kernel has. This and the fields after it are 0
    /// for all but a session.
    pub confirmed_messages: u64,
    /// Their bytes.
    pub confirmed_bytes: u64,
    /// Those that were accepted after them. After a failure, any first part may have arrived.
    pub unconfirmed_messages: u64,
    /// Their bytes.
    pub unconfirmed_bytes: u64,
    /// What was sent again after the loss of a path.
    pub resent_bytes: u64,
    /// Paths that the session has, up or not.
    pub paths: u32,
    /// Those that are up.
    pub paths_up: u32,
    /// Times that a path which was up has ended.
    pub paths_lost: u64,
    /// For how long no path has been up.
    pub down: Duration,
}

impl Status {
    /// The rule that the peer broke, if that is what ended the connection.
    pub fn violation(&self) -> Option<Violation> {
        (self.cause == Some(Cause::Protocol)).then(|| self.cause_code.into())
    }
}

impl From<sys::ferry_status> for Status {
    fn from(raw: sys::ferry_status) -> Self {
        let given = |value: u32| (value != 0).then_some(value);
        Self {
            state: raw.state.into(),
            error: given(raw.error).map(|errno| Errno::from_raw_os_error(errno as i32)),
            cause: given(raw.cause).map(Cause::from),
            cause_code: raw.cause_code,
            vendor_error: raw.vendor_error,
            refused_field: given(raw.refused_field).map(Field::from),
            limit_owner: given(raw.limit_owner).map(LimitOwner::from),
            limit: raw.limit,
            config: raw.config.into(),
            sends_in_flight: raw.sends_in_flight,
            backlog: raw.backlog,
            backlog_peak: raw.backlog_peak,
            receives_posted: raw.receives_posted,
            unread_messages: raw.unread_messages,
            next_message_size: raw.next_message_size,
            idle: Duration::from_millis(raw.idle_ms),
            sent_messages: raw.sent_messages,
            sent_bytes: raw.sent_bytes,
            failed_sends: raw.failed_sends,
            received_messages: raw.received_messages,
            received_bytes: raw.received_bytes,
            inline_sends: raw.inline_sends,
            doorbells: raw.doorbells,
            poll_runs: raw.poll_runs,
            budget_reached: raw.budget_reached,
            resets: raw.resets,
            wire: raw.wire.into(),
            output_ended: raw.ends & sys::FERRY_OUTPUT_ENDED != 0,
            output_read: raw.ends & sys::FERRY_OUTPUT_READ != 0,
            output_in_doubt: raw.ends & sys::FERRY_OUTPUT_IN_DOUBT != 0,
            input_ended: raw.ends & sys::FERRY_INPUT_ENDED != 0,
            credits: raw.credits,
            queued_requests: raw.queued_requests,
            data_frames: raw.data_frames,
            control_frames: raw.control_frames,
            turned_away: raw.turned_away,
            remote_operations: raw.remote_operations,
            remote_bytes: raw.remote_bytes,
            regions: raw.regions,
            pinned_bytes: raw.pinned_bytes,
            unreaped: raw.unreaped,
            confirmed_messages: raw.confirmed_messages,
            confirmed_bytes: raw.confirmed_bytes,
            unconfirmed_messages: raw.unconfirmed_messages,
            unconfirmed_bytes: raw.unconfirmed_bytes,
            resent_bytes: raw.resent_bytes,
            paths: raw.paths,
            paths_up: raw.paths_up,
            paths_lost: raw.paths_lost,
            down: Duration::from_millis(raw.down_ms),
        }
    }
}
