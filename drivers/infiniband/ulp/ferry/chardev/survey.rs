// SPDX-License-Identifier: GPL-2.0

//! `FERRY_SURVEY` and `FERRY_ABORT`, which reach beyond their own file.

use super::file::FerryFile;
use crate::{
    abi::{
        encode::{
            self,
            flag, //
        },
        status::{
            self,
            clamped, //
        }, //
    },
    conn::{
        Connection,
        Owner,
        Place, //
    },
    os::user_number,
    queue::Failure,
    setup::{
        ListenerCore,
        Subject, //
    },
    uapi::{
        self,
        check_flags,
        Array, //
    }, //
};
use kernel::{
    prelude::*,
    task::Kuid, //
};

pub(super) fn survey(file: &FerryFile, request: &uapi::ferry_survey) -> Result<usize> {
    if request.flags == uapi::FERRY_ASK_GRANTS {
        return grants(file, request);
    }
    check_flags(request.flags, uapi::FERRY_ASK_DEVICE)?;
    let ask_device = request.flags & uapi::FERRY_ASK_DEVICE != 0;
    let entries = Array::batch(request.entries, request.entry_size, request.capacity)?;
    let is_visible = visibility(file);

    let mut count = 0;
    for subject in Subject::starting_at(request.start) {
        if count == entries.len() {
            break;
        }
        if current!().signal_pending() {
            return Err(ERESTARTSYS);
        }
        let owner = subject.owner();
        if !is_visible(owner) {
            continue;
        }
        // A module's handler is not run on this stack.
        if let (Subject::Connection(connection), Some(_)) = (&subject, &owner.program) {
            connection.count_completions();
        }
        // That has let go of the subject, since a copy may wait for ever.
        if let Some(entry) = describe(subject, ask_device) {
            entries.write(count, &entry)?;
            count += 1;
        }
    }
    Ok(count)
}

/// Keys are for an administrator alone, as in `rdma resource show mr`.
fn grants(file: &FerryFile, request: &uapi::ferry_survey) -> Result<usize> {
    let entries = Array::batch(request.entries, request.entry_size, request.capacity)?;
    if !file.net.is_administered_by_caller() {
        return Err(EPERM);
    }
    let probe = match find(file, request.start)? {
        Subject::Connection(connection) => connection.place().probe,
        Subject::Listener(_) => None,
    };
    // A copy may wait for ever, so it holds neither the connection nor a lock.
    let grants = probe.ok_or(ENOENT)?.regions.granted(entries.len())?;
    for (index, grant) in grants.iter().enumerate() {
        entries.write(index, &encode::grant(grant))?;
    }
    Ok(grants.len())
}

fn find(file: &FerryFile, id: u64) -> Result<Subject> {
    let found = Subject::starting_at(id).next();
    found
        .filter(|found| found.id() == id && visibility(file)(found.owner()))
        .ok_or(ENOENT)
}

pub(super) fn abort(file: &FerryFile, request: &uapi::ferry_abort) -> Result {
    check_flags(request.flags, 0)?;
    match find(file, request.id)? {
        Subject::Connection(connection) if connection.is_closed() => {
            connection.link.fail(Failure::Local);
            Ok(())
        }
        _ => Err(EBUSY),
    }
}

/// By the caller's own credentials, so that a file from a privileged opener shows no more.
fn visibility(file: &FerryFile) -> impl Fn(&Owner) -> bool + '_ {
    let (caller, sees_all) = (Kuid::current_euid(), file.net.is_administered_by_caller());
    move |owner| {
        let own = matches!(owner.program, Some((user, _)) if user == caller);
        owner.net == file.net.id() && (own || sees_all)
    }
}

// Its large frame must not lie under a poll.
#[inline(never)]
fn describe(subject: Subject, ask_device: bool) -> Option<uapi::ferry_survey_entry> {
    let mut entry = match &subject {
        Subject::Connection(connection) => of_connection(connection, ask_device),
        Subject::Listener(listener) => of_listener(listener)?,
    };
    entry.id = subject.id();
    let name = match &subject.owner().program {
        None => {
            entry.flags |= uapi::FERRY_ENTRY_KERNEL;
            &subject.owner().client.module
        }
        Some((user, process)) => {
            (entry.uid, entry.pid) = (user_number(*user), process.number());
            process.name()
        }
    };
    for (place, byte) in entry.owner.iter_mut().zip(name) {
        *place = *byte;
    }
    Some(entry)
}

fn of_listener(listener: &ListenerCore) -> Option<uapi::ferry_survey_entry> {
    let status = status::of_listener(listener.config(), listener.snapshot());
    Some(uapi::ferry_survey_entry {
        flags: uapi::FERRY_ENTRY_LISTENER,
        queue_length: clamped(listener.queue_length()),
        ..entry_of(listener.place.as_ref()?, &status)
    })
}

fn of_connection(connection: &Connection, ask_device: bool) -> uapi::ferry_survey_entry {
    let (place, fixed) = (connection.place(), connection.addresses().is_none());
    let (accepted, last_failure) = connection
        .link
        .read(|link| (link.terms.accepted, link.life.last_failure()));
    let mut status = status::of_connection(connection);
    let state = status.state;
    if let Some(failure) = last_failure.filter(|_| status.error == 0) {
        status::add_failure(&mut status, failure);
    }
    let mut entry = uapi::ferry_survey_entry {
        state,
        flags: flag(fixed, uapi::FERRY_ENTRY_FIXED)
            | flag(accepted, uapi::FERRY_ENTRY_ACCEPTED)
            | flag(connection.is_closed(), uapi::FERRY_ENTRY_CLOSED)
            | flag(connection.config().unreliable, uapi::FERRY_ENTRY_UNRELIABLE),
        ..entry_of(&place, &status)
    };
    let ask = ask_device && state == uapi::FERRY_STATE_CONNECTED;
    if let Some(position) = ask.then(|| place.position()).flatten() {
        entry.flags |= uapi::FERRY_ENTRY_ASKED;
        entry.peer_qpn = position.peer_qpn;
        entry.expected_psn = position.expected_psn;
        entry.send_psn = position.send_psn;
        entry.path_mtu = position.mtu.bytes();
    }
    entry
}

fn entry_of(place: &Place, status: &uapi::ferry_status) -> uapi::ferry_survey_entry {
    let device = place.device.as_ref().and_then(|device| device.name().ok());
    uapi::ferry_survey_entry {
        device: device.unwrap_or([0; uapi::FERRY_NAME_SIZE as usize]),
        port: place.port,
        local: encode::address(place.local),
        peer: encode::address(place.peer),
        qpn: place.qpn,
        peer_qpn: place.peer_qpn,
        peer_lid: place.peer_lid.into(),
        state: status.state,
        wire: status.wire,
        error: status.error,
        cause: status.cause,
        cause_code: status.cause_code,
        vendor_error: status.vendor_error,
        refused_field: status.refused_field,
        limit_owner: status.limit_owner,
        limit: status.limit,
        max_message: status.config.max_message,
        send_depth: status.config.send_depth,
        recv_depth: status.config.recv_depth,
        max_backlog: status.config.backlog,
        sends_in_flight: status.sends_in_flight,
        backlog: status.backlog,
        backlog_peak: status.backlog_peak,
        receives_posted: status.receives_posted,
        credits: status.credits,
        queued_requests: status.queued_requests,
        peer_timeout_ms: status.config.peer_timeout_ms,
        idle_ms: status.idle_ms,
        sent_messages: status.sent_messages,
        sent_bytes: status.sent_bytes,
        failed_sends: status.failed_sends,
        received_messages: status.received_messages,
        received_bytes: status.received_bytes,
        remote_operations: status.remote_operations,
        remote_bytes: status.remote_bytes,
        resets: status.resets,
        turned_away: status.turned_away,
        ..Default::default()
    }
}
