// SPDX-License-Identifier: GPL-2.0

//! What can end a connection.

use crate::{
    error::SetupError,
    verbs::{
        CmFailure,
        Event,
        Status, //
    },
    wire::Violation, //
};
use kernel::prelude::*;

/// Why a connection ended.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Failure {
    /// A send completed with an error.
    Send(Status),
    /// A receive completed with an error.
    Receive(Status),
    /// The device raised a fatal event.
    Event(Event),
    /// A call to the device failed.
    Verb(Error),
    /// The device was removed.
    DeviceRemoved,
    /// The owner reset or closed the connection.
    Local,
    /// rdma_cm could not connect.
    Manager(CmFailure),
    /// Our side could not go on with connecting.
    Refused(SetupError),
    /// Connecting took too long, or an operation of [`crate::Connection::run`] did.
    Timeout,
    /// The peer disconnected: on the paced wire after its shutdown, on the raw wire for any reason.
    Disconnected,
    /// The peer went away while connecting, or on the paced wire with no shutdown.
    Abandoned,
    /// The peer gave no sign of life for too long.
    Silence,
    /// A raw iWARP peer sent more messages than there were receives for.
    Overrun,
    /// The local GID or the partition key left the port's table, or the port's LID changed.
    SourceGone,
    /// The peer broke a rule of the paced wire.
    Protocol(Violation),
}

impl Failure {
    /// The errno that `Documentation/abi.rst` gives this failure.
    pub fn errno(self) -> Error {
        match self {
            Self::Send(status) => match status.code {
                Status::RETRIES_EXCEEDED => ETIMEDOUT,
                Status::RNR_RETRIES_EXCEEDED => ENOBUFS,
                Status::INVALID_REQUEST | Status::REMOTE_OPERATION => EREMOTEIO,
                Status::REMOTE_ACCESS => EKEYREJECTED,
                Status::FLUSHED => ECONNABORTED,
                _ => EIO,
            },
            Self::Receive(status) => match status.code {
                // Hardware says the first. rxe says one of the others, by where the message ends.
                Status::LOCAL_LENGTH | Status::LOCAL_OPERATION | Status::INVALID_REQUEST => {
                    EOVERFLOW
                }
                Status::LOCAL_ACCESS | Status::REMOTE_ACCESS => EKEYREJECTED,
                Status::FLUSHED => ECONNABORTED,
                _ => EIO,
            },
            Self::Event(Event::ACCESS_VIOLATION) => EKEYREJECTED,
            // siw refuses to post on a queue pair that it is closing.
            Self::Verb(ENOTCONN) => ECONNABORTED,
            Self::Event(_) | Self::Verb(_) => EIO,
            Self::DeviceRemoved => ENODEV,
            Self::Local => ECANCELED,
            Self::Manager(failure) => failure.errno,
            Self::Refused(refusal) => refusal.errno,
            Self::Timeout | Self::Silence => ETIMEDOUT,
            Self::Overrun => ENOBUFS,
            Self::SourceGone => EADDRNOTAVAIL,
            Self::Disconnected => EPIPE,
            Self::Abandoned => ECONNRESET,
            Self::Protocol(_) => EPROTO,
        }
    }

    /// Whether this is one of the ways in which siw reports a TCP connection that breaks.
    pub(crate) fn is_broken_stream(self, paced: bool) -> bool {
        match self {
            Self::Send(status) if status.code == Status::LOCAL_OPERATION => true,
            // The answer to a READ could not be sent.
            Self::Event(Event::INVALID_REQUEST) | Self::Verb(ECONNRESET | EPIPE) => true,
            // A send's event without its completion, and a message that was cut short. On the raw
            // wire they would pass for a clean end.
            Self::Event(Event::FATAL) => paced,
            Self::Receive(status) => paced && status.code == Status::GENERAL,
            _ => false,
        }
    }

    /// One fault is reported in several ways and in any order. This keeps the most telling report.
    pub(crate) fn or_better(self, later: Self) -> Self {
        if later.weight() > self.weight() {
            later
        } else {
            self
        }
    }

    fn weight(self) -> u8 {
        match self {
            Self::Send(status) | Self::Receive(status) if status.code == Status::FLUSHED => 0,
            // How providers refuse a post on a queue pair that is closing.
            Self::Verb(ENOTCONN | ECONNRESET | EPIPE | EINVAL) => 1,
            // It may only be the answer to our own disconnect, after any of those below.
            Self::Disconnected | Self::Abandoned => 2,
            Self::Verb(_) => 3,
            // siw reports these for whatever it was sending when something else stopped it.
            Self::Event(Event::FATAL | Event::INVALID_REQUEST) => 4,
            Self::Send(status) if status.code == Status::LOCAL_OPERATION => 5,
            Self::Event(_) => 6,
            Self::Send(_) | Self::Receive(_) => 7,
            Self::Manager(_) | Self::Refused(_) | Self::Timeout | Self::Silence => 8,
            Self::Overrun | Self::SourceGone => 8,
            Self::Protocol(_) | Self::Local => 9,
            Self::DeviceRemoved => 10,
        }
    }
}

#[kunit_tests(ferry_failure)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_stream_is_a_disconnect_in_whatever_order_siw_reports_it() {
        let completion = Failure::Send(Status::new(Status::LOCAL_OPERATION));
        let event = Failure::Event(Event::FATAL);
        let cut_short = Failure::Receive(Status::new(Status::GENERAL));
        let reports = [
            completion,
            event,
            cut_short,
            Failure::Verb(EPIPE),
            Failure::Event(Event::INVALID_REQUEST),
        ];
        for first in reports {
            assert!(reports
                .iter()
                .all(|&later| first.or_better(later).is_broken_stream(true)));
        }
        assert!(event.or_better(completion).is_broken_stream(false));
        assert!(!event.is_broken_stream(false) && !cut_short.is_broken_stream(false));
        assert!(!Failure::Event(Event::ACCESS_VIOLATION).is_broken_stream(true));
    }

    #[test]
    fn a_fault_outweighs_what_follows_from_it() {
        let aborted_send = Failure::Send(Status::new(Status::LOCAL_OPERATION));
        let too_long = Failure::Receive(Status::new(Status::LOCAL_LENGTH));
        for (fault, effect) in [
            (Failure::Event(Event::ACCESS_VIOLATION), aborted_send),
            (too_long, aborted_send),
            (Failure::Verb(ENOMEM), Failure::Disconnected),
            (Failure::Disconnected, Failure::Verb(ENOTCONN)),
            (Failure::Disconnected, Failure::Verb(EINVAL)),
        ] {
            assert!(fault.or_better(effect) == fault && effect.or_better(fault) == fault);
        }
    }
}
