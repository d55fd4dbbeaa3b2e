// SPDX-License-Identifier: GPL-2.0

//! Why setting up a connection was refused.

use crate::uapi;
use kernel::{
    alloc::AllocError,
    prelude::*, //
};

/// The value that a refusal is about.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
#[expect(
    missing_docs,
    reason = "each is named after the value that it stands for"
)]
pub enum Field {
    MaxMessage = uapi::FERRY_FIELD_MAX_MESSAGE,
    SendDepth = uapi::FERRY_FIELD_SEND_DEPTH,
    RecvDepth = uapi::FERRY_FIELD_RECV_DEPTH,
    Backlog = uapi::FERRY_FIELD_BACKLOG,
    PollBudget = uapi::FERRY_FIELD_POLL_BUDGET,
    Linger = uapi::FERRY_FIELD_LINGER,
    Connections = uapi::FERRY_FIELD_CONNECTIONS,
    BufferBytes = uapi::FERRY_FIELD_BUFFER_BYTES,
    Device = uapi::FERRY_FIELD_DEVICE,
    Source = uapi::FERRY_FIELD_SOURCE,
    PeerGid = uapi::FERRY_FIELD_PEER_GID,
    PeerQpn = uapi::FERRY_FIELD_PEER_QPN,
    RecvPsn = uapi::FERRY_FIELD_RECV_PSN,
    SendPsn = uapi::FERRY_FIELD_SEND_PSN,
    PathMtu = uapi::FERRY_FIELD_PATH_MTU,
    PeerMac = uapi::FERRY_FIELD_PEER_MAC,
    PeerLid = uapi::FERRY_FIELD_PEER_LID,
    Pkey = uapi::FERRY_FIELD_PKEY,
    AckTimeout = uapi::FERRY_FIELD_ACK_TIMEOUT,
    RetryCount = uapi::FERRY_FIELD_RETRY_COUNT,
    RnrRetry = uapi::FERRY_FIELD_RNR_RETRY,
    RnrTimer = uapi::FERRY_FIELD_RNR_TIMER,
    ReadsOut = uapi::FERRY_FIELD_READS_OUT,
    ReadsIn = uapi::FERRY_FIELD_READS_IN,
    HopLimit = uapi::FERRY_FIELD_HOP_LIMIT,
    ServiceLevel = uapi::FERRY_FIELD_SERVICE_LEVEL,
    PeerTimeout = uapi::FERRY_FIELD_PEER_TIMEOUT,
    LocalAddress = uapi::FERRY_FIELD_LOCAL_ADDRESS,
    PeerAddress = uapi::FERRY_FIELD_PEER_ADDRESS,
    PrivateData = uapi::FERRY_FIELD_PRIVATE_DATA,
    QueueLength = uapi::FERRY_FIELD_QUEUE_LENGTH,
    Segments = uapi::FERRY_FIELD_SEGMENTS,
    SharedConnections = uapi::FERRY_FIELD_SHARED_CONNECTIONS,
    SharedBuffers = uapi::FERRY_FIELD_SHARED_BUFFERS,
    Regions = uapi::FERRY_FIELD_REGIONS,
    PinnedBytes = uapi::FERRY_FIELD_PINNED_BYTES,
    Memlock = uapi::FERRY_FIELD_MEMLOCK,
    Length = uapi::FERRY_FIELD_LENGTH,
    Base = uapi::FERRY_FIELD_BASE,
    BusyPoll = uapi::FERRY_FIELD_BUSY_POLL,
    Pages = uapi::FERRY_FIELD_PAGES,
    TrafficClass = uapi::FERRY_FIELD_TRAFFIC_CLASS,
    IoMode = uapi::FERRY_FIELD_IO_MODE,
    Dmabuf = uapi::FERRY_FIELD_DMABUF,
    Grants = uapi::FERRY_FIELD_GRANTS,
    Window = uapi::FERRY_FIELD_WINDOW,
    Paths = uapi::FERRY_FIELD_PATHS,
}

/// The largest value that is allowed, and who says so.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    /// Ferry's own.
    Ferry(u64),
    /// The device's or its port's.
    Device(u64),
    /// What the field on the wire can hold.
    Protocol(u64),
    /// A user's quota.
    User(u64),
}

impl Limit {
    /// The largest value that is allowed.
    pub fn value(self) -> u64 {
        let (Self::Ferry(value) | Self::Device(value) | Self::Protocol(value) | Self::User(value)) =
            self;
        value
    }

    /// The tighter of two limits.
    pub(crate) fn or(self, other: Self) -> Self {
        if other.value() < self.value() {
            other
        } else {
            self
        }
    }

    /// Returns `value` if it is within the limit.
    pub fn check<T: Copy + Into<u64>>(self, field: Field, value: T) -> Result<T, SetupError> {
        if value.into() <= self.value() {
            return Ok(value);
        }
        Err(self.refusal(field))
    }

    /// The error for a value that is past the limit.
    pub(crate) fn refusal(self, field: Field) -> SetupError {
        SetupError {
            errno: if let Self::User(_) = self {
                EDQUOT
            } else {
                ERANGE
            },
            field: Some(field),
            limit: Some(self),
        }
    }
}

/// An errno, with the value and the limit behind it where there are such.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SetupError {
    /// What went wrong, as `Documentation/abi.rst` defines it.
    pub errno: Error,
    /// The value that was refused.
    pub field: Option<Field>,
    /// The limit that it exceeds.
    pub limit: Option<Limit>,
}

impl Field {
    /// A refusal of this value, with no limit to name.
    pub fn error(self, errno: Error) -> SetupError {
        SetupError {
            field: Some(self),
            ..errno.into()
        }
    }
}

impl From<Error> for SetupError {
    fn from(errno: Error) -> Self {
        Self {
            errno,
            field: None,
            limit: None,
        }
    }
}

impl From<AllocError> for SetupError {
    fn from(_: AllocError) -> Self {
        ENOMEM.into()
    }
}

impl From<SetupError> for Error {
    fn from(error: SetupError) -> Self {
        error.errno
    }
}

/// Providers fail with errnos that mean something else in Ferry's API.
pub(crate) fn from_provider(error: Error) -> Error {
    match error {
        ENOMEM | ENOSPC | EBUSY | EAGAIN => ENOMEM,
        ENODEV | EINVAL => error,
        _ => EIO,
    }
}
