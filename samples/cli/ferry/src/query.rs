// SPDX-License-Identifier: GPL-2.0

//! What the file of a connection or a listener can tell about itself.

use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::operation::Operation;
use crate::{ioctl, Errno, Error, Result, State, Status};

const SETTLING: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};

pub(crate) fn status(file: BorrowedFd) -> Result<Status> {
    ioctl::get_status(file, Default::default())
        .map(Status::from)
        .map_err(|errno| Error::new(Operation::Query, errno))
}

/// Waits for one of `events`, a hang-up or the time-out.
pub(crate) fn wait_for(
    file: BorrowedFd,
    events: PollFlags,
    timeout: Option<&Timespec>,
) -> rustix::io::Result<()> {
    rustix::event::poll(&mut [PollFd::new(&file, events)], timeout).map(drop)
}

/// The error of a call on `file`, with what that can tell about the failure.
pub(crate) fn error(file: BorrowedFd, operation: Operation, errno: Errno) -> Error {
    let awaited_sends = matches!(
        operation,
        Operation::Flush
            | Operation::Submit
            | Operation::Read
            | Operation::Write
            | Operation::Atomic
    );
    let error = Error::new(operation, errno);
    // Routine in an event loop, so they must cost no second system call.
    if matches!(errno, Errno::AGAIN | Errno::INTR | Errno::NOMSG) {
        return error;
    }
    // A send can fail a moment before the status has the cause.
    if awaited_sends && status(file).is_ok_and(|status| status.state == State::Draining) {
        let _ = rustix::io::retry_on_intr(|| wait_for(file, PollFlags::HUP, Some(&SETTLING)));
    }
    let addresses = ioctl::get_addresses(file, Default::default()).ok();
    let peer_data = addresses.as_ref().map(|ends| ends.private_data.bytes());
    error.with_detail(status(file).ok(), peer_data)
}
