// SPDX-License-Identifier: GPL-2.0

//! The error type: an errno, the call that got it, and the status at that moment.

use std::{fmt, io};

use crate::explain::{self, Setup};
use crate::operation::Operation;
use crate::{Cause, Errno, Status};

/// In `enum rdma_cm_event_type`.
const CM_EVENT_REJECTED: u32 = 8;

/// The result of a call to Ferry.
pub type Result<T> = std::result::Result<T, Error>;

/// A failed call. It displays as what went wrong and what to do about it.
#[derive(Clone, Debug)]
pub struct Error {
    operation: Operation,
    errno: Errno,
    status: Option<Box<Status>>,
    /// Present exactly if the file was set up by address.
    peer_data: Option<Box<[u8]>>,
}

/// How an [`Entry`](crate::Entry) or a [`Path`](crate::Path) last failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LastError {
    /// What its owner got.
    pub errno: Errno,
    /// Where that came from.
    pub cause: Cause,
    /// What went wrong, and what to do about it.
    pub explanation: String,
}

impl LastError {
    pub(crate) fn of(status: &Status, operation: &Operation, setup: Setup) -> Option<Self> {
        let (errno, cause) = (status.error?, status.cause?);
        let explanation = match (errno, cause) {
            // Its reason is for the owner alone.
            (Errno::PERM, _) => "the listener rejected the request".into(),
            (_, Cause::Local) => cause.to_string(),
            _ => explain::in_words(operation, errno, Some(status), setup),
        };
        Some(Self {
            errno,
            cause,
            explanation,
        })
    }
}

impl Error {
    pub(crate) fn new(operation: Operation, errno: Errno) -> Self {
        Self {
            operation,
            errno,
            status: None,
            peer_data: None,
        }
    }

    pub(crate) fn with_detail(self, status: Option<Status>, peer_data: Option<&[u8]>) -> Self {
        Self {
            status: status.map(Box::new),
            peer_data: peer_data.map(Box::from),
            ..self
        }
    }

    /// The kernel's answer. `Documentation/abi.rst` gives the meaning of each.
    pub fn errno(&self) -> Errno {
        self.errno
    }

    /// The connection's status just after the call, if there is more to say than the errno.
    pub fn status(&self) -> Option<&Status> {
        self.status.as_deref()
    }

    /// What the listener sent with its rejection, without the zeros that may pad it.
    pub fn rejection_reason(&self) -> Option<&[u8]> {
        let data = self
            .peer_data
            .as_deref()
            .filter(|_| self.errno == Errno::PERM)?;
        let length = data
            .iter()
            .rposition(|&byte| byte != 0)
            .map_or(0, |last| last + 1);
        Some(&data[..length])
    }

    /// The number in a REJ of InfiniBand or RoCE: 8 for no listener, 28 for the listener's own.
    pub fn reject_code(&self) -> Option<u32> {
        let status = self.ending()?;
        let is_rejected = (status.cause?, status.cause_code) == (Cause::Manager, CM_EVENT_REJECTED);
        // iWARP has a negative errno there.
        (is_rejected && status.vendor_error as i32 > 0).then_some(status.vendor_error)
    }

    /// The `enum ibv_wc_status` of the completion that ended the connection, if this error is that.
    pub fn completion_status(&self) -> Option<u32> {
        let status = self.ending()?;
        matches!(status.cause?, Cause::Send | Cause::Receive).then_some(status.cause_code)
    }

    /// The status, if its cause is that of this error.
    fn ending(&self) -> Option<&Status> {
        self.status()
            .filter(|status| status.error == Some(self.errno))
    }

    /// The message, without the name of the call.
    pub fn explanation(&self) -> String {
        let setup = match (&self.operation, &self.peer_data) {
            (Operation::Dial(_) | Operation::Listen(_), _) | (_, Some(_)) => Setup::ByAddress {
                rejection: self.rejection_reason().unwrap_or_default(),
            },
            _ => Setup::Fixed,
        };
        explain::in_words(&self.operation, self.errno, self.status(), setup)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: {}", self.operation, self.explanation())
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.errno.kind(), error)
    }
}
