// SPDX-License-Identifier: GPL-2.0

//! The ioctls that connect by address.

use super::{
    connection::FileHandler,
    file::{
        FerryFile,
        Role, //
    },
    listener::{
        AnyListener,
        FileListener, //
    },
    session::{
        FileSession,
        Offer,
        SessionEvents, //
    }, //
};
use crate::{
    abi::{
        decode,
        encode, //
    },
    error::{
        Field,
        SetupError, //
    },
    mem::{
        Charge,
        Quotas,
        Sharing,
        Usage, //
    },
    os::chardev::{
        NewFile,
        Wait, //
    },
    setup::{
        Dial,
        Listen,
        Request,
        RequestInfo, //
    },
    uapi::{
        self,
        check_flags,
        check_zero, //
    },
    Acceptor,
    OwnedSession,
    Purpose,
    SessionListener,
    Until, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

#[inline(never)]
pub(super) fn dial(file: &FerryFile, argument: UserPtr, wait: Wait) -> Result<(), SetupError> {
    let request: uapi::ferry_dial = uapi::read(argument)?;
    check_zero(&request.reserved)?;
    let (config, session) = decode::config_or_session(&request.config, request.flags)?;
    let class = decode::traffic_class(request.traffic_class, request.flags)?;
    let dial = Dial {
        peer: decode::address(&request.peer, Field::PeerAddress)?,
        local: decode::optional_address(&request.local, Field::LocalAddress)?,
        timeout_ms: request.timeout_ms,
        private_data: decode::private_data(&request.private_data)?,
    };

    // After a signal the same call comes again, and only has to wait. Any other must not take
    // that connection for its own.
    let is_same = |earlier: &mut uapi::ferry_dial| earlier.as_bytes() == request.as_bytes();
    if file
        .setup
        .lock()
        .interrupted_dial
        .take_if(is_same)
        .is_none()
    {
        let _setup = file.begin_setup()?;
        let idle_timeout_ms = request.config.idle_timeout_ms;
        if let Some(config) = session {
            let config = config.resolve()?;
            let events = SessionEvents::new(file.owner, &config, file.pollers.clone())?;
            let plain = FileHandler::new(file.pollers.clone())?;
            let client = file.client(None)?.with_traffic_class(class);
            let made = OwnedSession::offer(
                &client,
                &file.net,
                &dial,
                &config,
                events.clone(),
                plain.clone(),
            )?;
            file.offer.lock().0 = Some(Offer::new(made, (events, plain), idle_timeout_ms));
            // A poller may have missed an answer that came before the file held this.
            file.pollers.wake_all();
        } else {
            let config = config.resolve_for_any_device()?;
            let (account, handler) = file.prepare(&config, None)?;
            let client = file.client(Some(account))?.with_traffic_class(class);
            let connection = client.dial(&file.net, &dial, &config, None, handler.clone())?;
            file.hold(connection, handler, idle_timeout_ms)?;
        }
    }
    if wait == Wait::Never {
        return Err(EINPROGRESS.into());
    }
    let result = file.await_role(wait, false).and_then(|role| match role {
        Role::Connection(held) => held.connection.wait_connected(),
        Role::Session(held) => held.session.wait_connected(),
        Role::Listener(_) => Err(EBADFD),
    });
    if result == Err(ERESTARTSYS) {
        file.setup.lock().interrupted_dial = Some(request);
    }
    Ok(result?)
}

#[inline(never)]
pub(super) fn listen(file: &FerryFile, argument: UserPtr) -> Result<(), SetupError> {
    let request: uapi::ferry_listen = uapi::read(argument)?;
    check_zero(&request.reserved)?;
    let flags = request.flags & !uapi::FERRY_SHARED;
    let (config, session) = decode::config_or_session(&request.config, flags)?;
    let class = decode::traffic_class(request.traffic_class, request.flags)?;
    let sizes = [request.shared_connections, request.shared_buffers];
    let sizes = decode::used_if(request.flags & uapi::FERRY_SHARED != 0, sizes)?;
    let listen = Listen {
        sharing: sizes.map(|[connections, buffers]| Sharing {
            connections,
            buffers,
        }),
        address: decode::address(&request.local, Field::LocalAddress)?,
        queue_length: request.queue_length,
    };
    // A session's later paths could outlive the charge for the pool.
    if session.is_some() && listen.sharing.is_some() {
        return Err(Field::SharedBuffers.error(EINVAL));
    }
    let _setup = file.begin_setup()?;
    let usage = Usage {
        connections: 1,
        buffer_bytes: listen.footprint(&config)?,
        ..Usage::default()
    };
    let charge = Arc::new(Charge::new(file.owner, usage)?, GFP_KERNEL)?;
    let quotas = Quotas::get()?;
    let client = file.client(None)?.with_traffic_class(class);
    let (net, pollers) = (&file.net, file.pollers.clone());
    let listener = match session {
        None => AnyListener::Plain(client.listen(net, &listen, &config, pollers)?),
        Some(config) => AnyListener::Sessions(SessionListener::new(
            &client, net, &listen, &config, pollers,
        )?),
    };
    file.take_role(Role::Listener(FileListener::new(
        listener,
        request.config.idle_timeout_ms,
        charge,
        quotas,
    )))
}

pub(super) fn next_request(file: &FerryFile, wait: Wait) -> Result<uapi::ferry_addresses> {
    Ok(encode::request(
        &file.listening()?.listener.peek(0, wait == Wait::Allowed)?,
    ))
}

pub(super) fn addresses(file: &FerryFile) -> Result<uapi::ferry_addresses> {
    match file.look(|offer| offer.held.session.addresses()) {
        Ok(Role::Listener(held)) => Ok(encode::listener_address(&held.listener)),
        Ok(Role::Connection(held)) => {
            let addresses = held.connection.addresses().ok_or(EBADFD)?;
            let wire = held.connection.snapshot().wire;
            Ok(encode::addresses(&addresses, wire))
        }
        Ok(Role::Session(held)) => Ok(encode::session_addresses(&held.session)),
        Err(offered) => Ok(encode::addresses(&offered.ok_or(EBADFD)?, None)),
    }
}

#[inline(never)]
pub(super) fn add_path(file: &FerryFile, argument: UserPtr, wait: Wait) -> Result<(), SetupError> {
    let request: uapi::ferry_path = uapi::read(argument)?;
    check_flags(request.flags, 0)?;
    match file.await_role(wait, false)? {
        Role::Session(held) => held.session.add_route(
            decode::address(&request.peer, Field::PeerAddress)?,
            decode::optional_address(&request.local, Field::LocalAddress)?,
        ),
        Role::Listener(held) if held.acceptor().is_some() => {
            check_zero(&request.peer)?;
            let local = decode::address(&request.local, Field::LocalAddress)?;
            held.listener.add_address(local)
        }
        _ => Err(Field::Paths.error(ENOPROTOOPT)),
    }
}

/// Calls `answer` for the request numbered `id`, or for 0 for the oldest that no other thread
/// takes first.
fn answer_request<T>(
    file: &FerryFile,
    id: u64,
    wait: Wait,
    answer: impl Fn(&FileListener, &RequestInfo) -> Result<T, SetupError>,
) -> Result<T, SetupError> {
    let held = file.listening()?;
    loop {
        match answer(held, &held.listener.peek(id, wait == Wait::Allowed)?) {
            Err(error) if error.errno == ENOENT => {}
            result => return result,
        }
    }
}

/// Returns the new file's descriptor.
#[inline(never)]
pub(super) fn accept(file: &FerryFile, argument: UserPtr, wait: Wait) -> Result<u32, SetupError> {
    let answer: uapi::ferry_answer = uapi::read(argument)?;
    check_flags(answer.flags, uapi::FERRY_ACCEPT_NONBLOCK)?;
    let private_data = decode::private_data(&answer.private_data)?;
    file.listening()?;

    let new_file = NewFile::new(
        c"[ferry]",
        FerryFile::new(file.net.clone(), file.owner)?,
        Wait::Allowed.unless(answer.flags != 0),
    )?;
    let accepted = new_file.state();
    let (request, handler, events) = answer_request(file, answer.request, wait, |held, info| {
        // These come first, so that a refusal leaves the request in the queue.
        let acceptor = (held.acceptor()).filter(|_| info.config.purpose == Purpose::NewSession);
        match acceptor {
            Some(_) => Acceptor::check_acceptance(private_data),
            None => info.check_acceptance(private_data),
        }?;
        let pool = info.config.shared.then(|| held.charge.clone());
        let ((account, handler), events) = held.charge_for(info.id, wait, || {
            let pollers = accepted.pollers.clone();
            let events = acceptor.map(|to| SessionEvents::new(file.owner, to.config(), pollers));
            Ok((accepted.prepare(&info.config, pool)?, events.transpose()?))
        })?;
        let mut request = held.listener.take(info.id)?;
        request.creator.account = Some(account);
        Ok((request, handler, events))
    })?;
    let held = file.listening()?;
    if let Some((acceptor, events)) = held.acceptor().zip(events) {
        let session = acceptor.accept(request, private_data, events.clone())?;
        let session = FileSession::new(session, events, held.idle_timeout_ms);
        accepted.take_role(Role::Session(session))?;
    } else {
        let connection = request.accept(private_data, None, handler.clone())?;
        accepted.hold(connection, handler, held.idle_timeout_ms)?;
    }
    Ok(new_file.install())
}

pub(super) fn reject(file: &FerryFile, argument: UserPtr, wait: Wait) -> Result<(), SetupError> {
    let answer: uapi::ferry_answer = uapi::read(argument)?;
    check_flags(answer.flags, 0)?;
    let reason = decode::private_data(&answer.private_data)?;
    Request::check_rejection(reason)?;
    answer_request(file, answer.request, wait, |held, info| {
        Ok(held.listener.reject(info.id, reason)?)
    })?;
    // `poll` may have been silent about the requests behind one that there was no quota for.
    file.pollers.wake_all();
    Ok(())
}

pub(super) fn shutdown(file: &FerryFile, request: &uapi::ferry_shutdown) -> Result {
    let until = decode::until(request.until)?;
    match file.await_role(Wait::Allowed.unless(until == Until::Queued), false)? {
        Role::Connection(held) => held.connection.shutdown(until),
        Role::Session(held) => held.shutdown(until),
        Role::Listener(_) => Err(EBADFD),
    }
}
