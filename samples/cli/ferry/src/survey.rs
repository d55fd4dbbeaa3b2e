// SPDX-License-Identifier: GPL-2.0

//! The connections and listeners that the caller may see.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use crate::device::unpadded;
use crate::explain::Setup;
use crate::operation::Operation;
use crate::socket_address::known;
use crate::{
    ioctl, path, sys, Connection, Errno, Error, LastError, Path, Result, Rights, State, Status,
    Wire,
};

/// Entries that one call fetches.
const PAGE: usize = 128;

/// A connection, a session or a listener, which may be another process's or a kernel module's.
///
/// Fields that [`Status`] has too mean the same.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Its number, which is not used again while Ferry is loaded. Tracepoints give the same.
    pub id: u64,
    /// How it came about.
    pub kind: Kind,
    /// Who made it.
    pub owner: Owner,
    /// Where it is in its life.
    pub state: State,
    /// Its owner has closed it, and it drains.
    pub closed: bool,
    /// It has a UC queue pair.
    pub unreliable: bool,
    /// The wire in use.
    pub wire: Wire,
    /// Name of its device, unless it has none or that was removed.
    pub device: Option<String>,
    /// Number of the device's port.
    pub port: Option<u32>,
    /// Our address. For a fixed connection, the GID with port 0.
    pub local: Option<SocketAddr>,
    /// The peer's, likewise.
    pub peer: Option<SocketAddr>,
    /// Our queue pair number.
    pub qpn: Option<u32>,
    /// The peer's, for a fixed connection or where the device tells.
    pub peer_qpn: Option<u32>,
    /// The local identifier that a fixed connection was given for its peer.
    pub peer_lid: Option<u32>,
    /// What the device tells, for [`Detail::FromDevice`].
    pub position: Option<Position>,
    /// How it last failed, even if it has been reset since.
    pub last_error: Option<LastError>,
    /// The largest message.
    pub max_message: u32,
    /// Sends that the device can hold.
    pub send_depth: u32,
    /// Receive buffers.
    pub recv_depth: u32,
    /// Sends that may wait for the device.
    pub max_backlog: u32,
    /// Sends that the device holds.
    pub sends_in_flight: u32,
    /// Sends that wait for the device.
    pub backlog: u32,
    /// The most that `backlog` has been.
    pub backlog_peak: u32,
    /// Buffers that the device can receive into.
    pub receives_posted: u32,
    /// Data frames that the peer has room for, on the paced wire.
    pub credits: u32,
    /// Requests that wait at a listener.
    pub queued_requests: u32,
    /// The most that may.
    pub queue_length: u32,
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
    /// READs, WRITEs and atomics of ours that succeeded.
    pub remote_operations: u64,
    /// Their bytes.
    pub remote_bytes: u64,
    /// Times that a reset took effect.
    pub resets: u64,
    /// Requests that a listener rejected by itself.
    pub turned_away: u64,
    /// What only a session has.
    pub session: Option<SessionEntry>,
    /// For a connection that serves as a path, the id of its session.
    pub path_of: Option<u64>,
}

/// The part of an [`Entry`] that only a session has. Fields that [`Status`] has too mean the same.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionEntry {
    /// Its paths, up or not.
    pub paths: Vec<Path>,
    /// Times that a path which was up has ended.
    pub paths_lost: u64,
    /// For how long no path has been up.
    pub down: Duration,
    /// The bytes that it can keep until the peer confirms them.
    pub window: u32,
    /// Messages that the peer has not confirmed.
    pub unconfirmed_messages: u64,
    /// Their bytes.
    pub unconfirmed_bytes: u64,
    /// What was sent again after the loss of a path.
    pub resent_bytes: u64,
}

/// How an [`Entry`] came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// A fixed or a programmed connection.
    Fixed,
    /// A connection by address that this side began.
    Dialled,
    /// One that came from a listener.
    Accepted,
    /// A listener.
    Listener,
}

/// Who made an [`Entry`].
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Owner {
    /// The name that the process had then, or the module's. A process can choose any characters.
    pub name: String,
    /// The user that it is charged to; `None` for a kernel module.
    pub uid: Option<u32>,
    /// The process, which may have ended; `None` for a module, or outside our PID namespace.
    pub pid: Option<u32>,
}

/// Where a connected queue pair stands, by its device's account.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Position {
    /// The packet sequence number that the device waits for.
    pub expected_psn: u32,
    /// The next that it sends.
    pub send_psn: u32,
    /// In bytes.
    pub path_mtu: u32,
}

/// Memory that a connection's peer may reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grant {
    /// The key that the peer must give.
    pub rkey: u32,
    /// The address by which it names the first byte.
    pub base: u64,
    /// In bytes.
    pub length: u64,
    /// What it may do there.
    pub rights: Rights,
}

/// How much [`survey`] finds out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Detail {
    /// What Ferry itself knows.
    FromFerry,
    /// [`Entry::position`] too, which may cost a firmware command for each connection.
    FromDevice,
}

/// Lists the caller's connections and listeners in its network namespace, oldest first. With
/// `CAP_NET_ADMIN` over that namespace, it lists everybody's.
pub fn survey(detail: Detail) -> Result<Vec<Entry>> {
    let file = ioctl::open().map_err(|errno| Error::new(Operation::Open, errno))?;
    let flags = match detail {
        Detail::FromFerry => 0,
        Detail::FromDevice => sys::FERRY_ASK_DEVICE,
    };
    let mut page = vec![sys::ferry_survey_entry::default(); PAGE];
    let mut entries = Vec::<Entry>::new();
    loop {
        let start = entries.last().map_or(0, |last| last.id + 1);
        let count =
            rustix::io::retry_on_intr(|| ioctl::survey(file.as_fd(), start, flags, &mut page))
                .map_err(|errno| Error::new(Operation::Survey, errno))?;
        for mut entry in page.iter().take(count).map(Entry::from) {
            if let Some(session) = &mut entry.session {
                session.paths = match path::list(file.as_fd(), entry.id) {
                    // It has ended in the meantime.
                    Err(Errno::NOENT) => Vec::new(),
                    paths => paths.map_err(|errno| Error::new(Operation::ListPaths, errno))?,
                };
            }
            entries.push(entry);
        }
        if count < PAGE {
            return Ok(entries);
        }
    }
}

/// Lists what the peer of the connection with that [`Entry::id`] may reach, if that is at most 4096
/// regions. It needs `CAP_NET_ADMIN`, and a connection on RoCE or InfiniBand.
pub fn grants(id: u64) -> Result<Vec<Grant>> {
    let file = ioctl::open().map_err(|errno| Error::new(Operation::Open, errno))?;
    let mut list = vec![sys::ferry_grant::default(); sys::FERRY_MAX_BATCH as usize];
    let count = ioctl::survey(file.as_fd(), id, sys::FERRY_ASK_GRANTS, &mut list)
        .map_err(|errno| Error::new(Operation::Survey, errno))?;
    let grant = |raw: &sys::ferry_grant| Grant {
        rkey: raw.rkey,
        base: raw.base,
        length: raw.length,
        rights: Rights::from_bits_truncate(raw.rights),
    };
    Ok(list.iter().take(count).map(grant).collect())
}

impl Connection {
    /// Where a fixed connection stands, if it is connected. It may cost a firmware command.
    pub fn position(&self) -> Result<Option<Position>> {
        if self.id.get().is_none() {
            let ours = self.endpoint()?;
            let place = (Some(ours.source.device), Some(ours.qpn));
            // The newest, since one that has ended may have had the same number.
            let mut entries = survey(Detail::FromFerry)?.into_iter();
            let entry = entries.rfind(|entry| (entry.device.clone(), entry.qpn) == place);
            entry.map(|entry| self.id.set(entry.id));
        }
        let Some(&id) = self.id.get() else {
            return Ok(None);
        };
        let mut page = [sys::ferry_survey_entry::default()];
        let ask = || ioctl::survey(self.as_fd(), id, sys::FERRY_ASK_DEVICE, &mut page);
        rustix::io::retry_on_intr(ask).map_err(|errno| Error::new(Operation::Survey, errno))?;
        Ok(Entry::from(&page[0]).position.filter(|_| page[0].id == id))
    }
}

/// Ends the connection or the session with that [`Entry::id`], which its owner has closed, and gives
/// up what it has not delivered.
pub fn abort(id: u64) -> Result<()> {
    let file = ioctl::open().map_err(|errno| Error::new(Operation::Open, errno))?;
    let request = sys::ferry_abort {
        id,
        ..Default::default()
    };
    ioctl::abort(file.as_fd(), request)
        .map(drop)
        .map_err(|errno| Error::new(Operation::Abort(id), errno))
}

fn given(value: u32) -> Option<u32> {
    (value != 0).then_some(value)
}

fn last_error(raw: &sys::ferry_survey_entry, kind: Kind) -> Option<LastError> {
    let status = Status::from(sys::ferry_status {
        error: raw.error,
        cause: raw.cause,
        cause_code: raw.cause_code,
        vendor_error: raw.vendor_error,
        refused_field: raw.refused_field,
        limit_owner: raw.limit_owner,
        limit: raw.limit,
        config: sys::ferry_config {
            max_message: raw.max_message,
            peer_timeout_ms: raw.peer_timeout_ms,
            ..Default::default()
        },
        ..Default::default()
    });
    let operation = match (kind, raw.wire.into()) {
        (Kind::Dialled, Wire::Undecided) => Operation::Dial(raw.peer.into()),
        _ => Operation::Receive,
    };
    let setup = match kind {
        Kind::Fixed => Setup::Fixed,
        _ => Setup::ByAddress { rejection: &[] },
    };
    LastError::of(&status, &operation, setup)
}

impl From<&sys::ferry_survey_entry> for Entry {
    fn from(raw: &sys::ferry_survey_entry) -> Self {
        let has = |flag: sys::ferry_entry_flags| raw.flags & flag != 0;
        let kind = if has(sys::FERRY_ENTRY_LISTENER) {
            Kind::Listener
        } else if has(sys::FERRY_ENTRY_FIXED) {
            Kind::Fixed
        } else if has(sys::FERRY_ENTRY_ACCEPTED) {
            Kind::Accepted
        } else {
            Kind::Dialled
        };
        let (peer, peer_lid) = (known(raw.peer), given(raw.peer_lid));
        let asked = has(sys::FERRY_ENTRY_ASKED);
        // 0 is a legal number for a peer's queue pair.
        let peer_qpn_known =
            asked || (kind == Kind::Fixed && (peer.is_some() || peer_lid.is_some()));
        Self {
            id: raw.id,
            kind,
            owner: Owner {
                name: unpadded(&raw.owner),
                uid: (!has(sys::FERRY_ENTRY_KERNEL)).then_some(raw.uid),
                pid: given(raw.pid),
            },
            state: raw.state.into(),
            closed: has(sys::FERRY_ENTRY_CLOSED),
            unreliable: has(sys::FERRY_ENTRY_UNRELIABLE),
            wire: raw.wire.into(),
            device: Some(unpadded(&raw.device)).filter(|name| !name.is_empty()),
            port: given(raw.port),
            local: known(raw.local),
            peer,
            qpn: given(raw.qpn),
            peer_qpn: peer_qpn_known.then_some(raw.peer_qpn),
            peer_lid,
            position: asked.then_some(Position {
                expected_psn: raw.expected_psn,
                send_psn: raw.send_psn,
                path_mtu: raw.path_mtu,
            }),
            last_error: last_error(raw, kind),
            max_message: raw.max_message,
            send_depth: raw.send_depth,
            recv_depth: raw.recv_depth,
            max_backlog: raw.max_backlog,
            sends_in_flight: raw.sends_in_flight,
            backlog: raw.backlog,
            backlog_peak: raw.backlog_peak,
            receives_posted: raw.receives_posted,
            credits: raw.credits,
            queued_requests: raw.queued_requests,
            queue_length: raw.queue_length,
            idle: Duration::from_millis(raw.idle_ms),
            sent_messages: raw.sent_messages,
            sent_bytes: raw.sent_bytes,
            failed_sends: raw.failed_sends,
            received_messages: raw.received_messages,
            received_bytes: raw.received_bytes,
            remote_operations: raw.remote_operations,
            remote_bytes: raw.remote_bytes,
            resets: raw.resets,
            turned_away: raw.turned_away,
            session: has(sys::FERRY_ENTRY_SESSION).then(|| SessionEntry {
                paths: Vec::new(),
                paths_lost: raw.paths_lost,
                down: Duration::from_millis(raw.down_ms),
                window: raw.window,
                unconfirmed_messages: raw.unconfirmed_messages,
                unconfirmed_bytes: raw.unconfirmed_bytes,
                resent_bytes: raw.resent_bytes,
            }),
            path_of: has(sys::FERRY_ENTRY_PATH).then_some(raw.session),
        }
    }
}
