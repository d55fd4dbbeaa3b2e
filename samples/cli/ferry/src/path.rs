// SPDX-License-Identifier: GPL-2.0

//! The paths of a session.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::io::retry_on_intr;

use crate::explain::Setup;
use crate::operation::Operation;
use crate::socket_address::known;
use crate::{ioctl, sys, Connection, LastError, Result, Status};

/// In place of an id, the session of the file that asks.
const OWN: u64 = u64::MAX;

/// One way between the ends of a session, which may be down.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Path {
    /// Its place in the session. One-sided operations use path 0.
    pub index: u32,
    /// It carries messages.
    pub is_up: bool,
    /// Our address, if that is known.
    pub local: Option<SocketAddr>,
    /// The peer's, likewise.
    pub peer: Option<SocketAddr>,
    /// The [`Entry::id`](crate::Entry::id) of the connection that serves it, or is dialled for it.
    pub connection: Option<u64>,
    /// Times that it has come up.
    pub joins: u64,
    /// How it, or a dial for it, last failed, even if it is up again.
    pub last_error: Option<LastError>,
}

impl Connection {
    /// Gives a [session](crate::DialOptions::session) that this end has dialled another path, to
    /// another address of the same listener or from another `local` one. It may have 8.
    ///
    /// This does not wait. The path is dialled until it is up, and again whenever it is lost.
    pub fn add_path(&self, peer: SocketAddr, local: Option<SocketAddr>) -> Result<()> {
        let request = sys::ferry_path {
            peer: peer.into(),
            local: local.map(Into::into).unwrap_or_default(),
            ..Default::default()
        };
        retry_on_intr(|| ioctl::add_path(self.as_fd(), request))
            .map(drop)
            .map_err(|errno| self.error(Operation::AddPath(peer), errno))
    }

    /// The paths of a session, up or not.
    pub fn paths(&self) -> Result<Vec<Path>> {
        list(self.as_fd(), OWN).map_err(|errno| self.error(Operation::ListPaths, errno))
    }
}

pub(crate) fn list(file: BorrowedFd, session: u64) -> rustix::io::Result<Vec<Path>> {
    let mut list = [sys::ferry_path_entry::default(); sys::FERRY_MAX_PATHS as usize];
    let count = retry_on_intr(|| ioctl::survey(file, session, sys::FERRY_ASK_PATHS, &mut list))?;
    Ok(list.iter().take(count).map(Path::from).collect())
}

impl From<&sys::ferry_path_entry> for Path {
    fn from(raw: &sys::ferry_path_entry) -> Self {
        let failure = Status::from(sys::ferry_status {
            error: raw.error,
            cause: raw.cause,
            cause_code: raw.cause_code,
            vendor_error: raw.vendor_error,
            ..Default::default()
        });
        let operation = match raw.joins {
            0 => Operation::Dial(raw.peer.into()),
            _ => Operation::Receive,
        };
        Self {
            index: raw.index,
            is_up: raw.state == sys::FERRY_STATE_CONNECTED,
            local: known(raw.local),
            peer: known(raw.peer),
            connection: (raw.connection != 0).then_some(raw.connection),
            joins: raw.joins,
            last_error: LastError::of(&failure, &operation, Setup::Path),
        }
    }
}
