// SPDX-License-Identifier: GPL-2.0

//! `FERRY_SURVEY` and `FERRY_ABORT`, which reach beyond their own file.

use super::file::{
    FerryFile,
    Role, //
};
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
    session::{
        RouteInfo,
        Session,
        SessionState, //
    },
    setup::{
        ListenerCore,
        Subject, //
    },
    uapi::{
        self,
        check_flags,
        Array, //
    },
    Purpose, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    task::Kuid, //
};

pub(super) fn survey(file: &FerryFile, request: &uapi::ferry_survey) -> Result<usize> {
    if request.flags == uapi::FERRY_ASK_GRANTS {
        return grants(file, request);
    } else if request.flags == uapi::FERRY_ASK_PATHS {
        return paths(file, request);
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
        Subject::Listener(_) | Subject::Attachment(_) => None,
    };
    // A copy may wait for ever, so it holds neither the connection nor a lock.
    let grants = probe.ok_or(ENOENT)?.regions.granted(entries.len())?;
    for (index, grant) in grants.iter().enumerate() {
        entries.write(index, &encode::grant(grant))?;
    }
    Ok(grants.len())
}

#[inline(never)]
fn paths(file: &FerryFile, request: &uapi::ferry_survey) -> Result<usize> {
    let entries = Array::batch(request.entries, request.entry_size, request.capacity)?;
    let session = match (request.start, file.look(|_| ())) {
        (u64::MAX, Ok(Role::Session(held))) => Some(Arc::clone(&held.session)),
        (id, _) => find(file, id).map(|_| find_session(id))?,
    };
    // A copy may wait for ever, so it does not hold the session.
    let mut routes = KVec::new();
    for route in session.ok_or(ENOENT)?.routes() {
        routes.push(status::path_entry(&route), GFP_KERNEL_ACCOUNT)?;
    }
    let count = routes.len();
    (count <= entries.len()).then_some(()).ok_or(ERANGE)?;
    entries.fill(routes.into_iter()).map(|()| count)
}

/// One that has only offered itself is no session: its first connection is listed in its place.
fn find_session(id: u64) -> Option<Arc<Session>> {
    Session::find(id).filter(|session| match session.flow().state {
        SessionState::Failed(failure) if failure.leaves_connection() => !session.is_dialler(),
        _ => true,
    })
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
        Subject::Attachment(attached) => {
            let session = find_session(attached.id).ok_or(ENOENT)?;
            session.is_closed().then(|| session.abort()).ok_or(EBUSY)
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
        Subject::Attachment(attached) => of_session(&*find_session(attached.id)?),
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

#[inline(never)]
fn of_listener(listener: &ListenerCore) -> Option<uapi::ferry_survey_entry> {
    let status = status::of_listener(listener.config(), listener.snapshot());
    Some(uapi::ferry_survey_entry {
        flags: uapi::FERRY_ENTRY_LISTENER | flag(listener.is_dismissed(), uapi::FERRY_ENTRY_CLOSED),
        queue_length: clamped(listener.queue_length()),
        ..entry_of(listener.place.as_ref()?, &status)
    })
}

#[inline(never)]
fn of_session(session: &Session) -> uapi::ferry_survey_entry {
    let (status, addresses) = (status::of_session(session), session.addresses());
    let place = Place {
        local: addresses.local,
        peer: addresses.peer,
        ..Place::default()
    };
    uapi::ferry_survey_entry {
        flags: uapi::FERRY_ENTRY_SESSION
            | flag(!session.is_dialler(), uapi::FERRY_ENTRY_ACCEPTED)
            | flag(session.is_closed(), uapi::FERRY_ENTRY_CLOSED),
        paths: status.paths,
        paths_up: status.paths_up,
        window: status.config.window,
        paths_lost: status.paths_lost,
        down_ms: status.down_ms,
        unconfirmed_messages: status.unconfirmed_messages,
        unconfirmed_bytes: status.unconfirmed_bytes,
        resent_bytes: status.resent_bytes,
        ..entry_of(&place, &status)
    }
}

/// Returns `None` unless it is a path of a session, or is being dialled for one.
fn path_index(connection: &Connection) -> Option<u32> {
    let purpose = connection.config().purpose;
    let session = (purpose != Purpose::Plain).then(|| find_session(connection.owner.parent));
    let is_its_route = |route: &RouteInfo| route.connection == Some(connection.id());
    match session?.and_then(|session| session.routes().find(is_its_route)) {
        Some(route) => Some(clamped(route.index)),
        None if purpose == Purpose::NewSession && !connection.is_in_session() => None,
        None => Some(uapi::FERRY_MAX_PATHS),
    }
}

#[inline(never)]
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
    if let Some(index) = path_index(connection) {
        entry.flags |= uapi::FERRY_ENTRY_PATH;
        (entry.session, entry.path_index) = (connection.owner.parent, index);
    }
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
