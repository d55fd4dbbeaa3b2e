// SPDX-License-Identifier: GPL-2.0

//! What the file of a connection or a listener can tell about itself.

use std::os::fd::BorrowedFd;

use crate::operation::Operation;
use crate::{ioctl, Errno, Error, Result, Status};

pub(crate) fn status(file: BorrowedFd) -> Result<Status> {
    ioctl::get_status(file, Default::default())
        .map(Status::from)
        .map_err(|errno| Error::new(Operation::Query, errno))
}

/// The error of a call on `file`, with what that can tell about the failure.
pub(crate) fn error(file: BorrowedFd, operation: Operation, errno: Errno) -> Error {
    let error = Error::new(operation, errno);
    // Routine in an event loop, so they must cost no second system call.
    if matches!(errno, Errno::AGAIN | Errno::INTR | Errno::NOMSG) {
        return error;
    }
    let addresses = ioctl::get_addresses(file, Default::default()).ok();
    let peer_data = addresses.as_ref().map(|ends| ends.private_data.bytes());
    error.with_detail(status(file).ok(), peer_data)
}
