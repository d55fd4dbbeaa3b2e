// SPDX-License-Identifier: GPL-2.0

//! The ioctls that connect by address.

use super::{
    client,
    file::{
        Door,
        FerryFile,
        Role, //
    },
    quota::{
        Charge,
        Usage, //
    }, //
};
use crate::{
    abi::{
        decode,
        encode, //
    },
    os::chardev::{
        NewFile,
        Wait, //
    },
    uapi::{
        self,
        check_flags,
        check_zero, //
    },
    Dial,
    Field,
    Listen,
    Request,
    RequestInfo,
    SetupError,
    Sharing, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

impl FerryFile {
    pub(super) fn dial(&self, argument: UserPtr, wait: Wait) -> Result<(), SetupError> {
        let request: uapi::ferry_dial = uapi::read(argument)?;
        check_zero(&request.reserved)?;
        let config = decode::config_by_address(&request.config, request.flags)?;
        let dial = Dial {
            peer: decode::address(&request.peer, Field::PeerAddress)?,
            local: decode::optional_address(&request.local, Field::LocalAddress)?,
            timeout_ms: request.timeout_ms,
            private_data: decode::private_data(&request.private_data)?,
        };

        // After a signal the same call comes again, and only has to wait. Any other must not take
        // that connection for its own.
        let is_same = |earlier: &mut uapi::ferry_dial| earlier.as_bytes() == request.as_bytes();
        if self
            .setup
            .lock()
            .interrupted_dial
            .take_if(is_same)
            .is_none()
        {
            let _setup = self.begin_setup()?;
            let config = config.resolve_for_any_device()?;
            let mailbox =
                self.new_mailbox(&config.framed(), request.config.idle_timeout_ms, None)?;
            let connection =
                client(self.owner)?.dial(&self.net, &dial, &config, None, mailbox.clone())?;
            self.hold(connection, mailbox)?;
        }
        if wait == Wait::Never {
            return Err(EINPROGRESS.into());
        }
        let result = self.session()?.connection.wait_connected();
        if result == Err(ERESTARTSYS) {
            self.setup.lock().interrupted_dial = Some(request);
        }
        Ok(result?)
    }

    pub(super) fn listen(&self, argument: UserPtr) -> Result<(), SetupError> {
        let request: uapi::ferry_listen = uapi::read(argument)?;
        check_zero(&request.reserved)?;
        let config =
            decode::config_by_address(&request.config, request.flags & !uapi::FERRY_SHARED)?;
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
        let _setup = self.begin_setup()?;
        let usage = Usage {
            connections: 1,
            buffer_bytes: listen.footprint(&config)?,
            ..Usage::default()
        };
        let charge = Arc::new(Charge::new(self.owner, usage)?, GFP_KERNEL)?;
        self.take_role(Role::Listener(Door {
            listener: client(self.owner)?.listen(
                &self.net,
                &listen,
                &config,
                self.bells.clone(),
            )?,
            idle_timeout_ms: request.config.idle_timeout_ms,
            charge,
        }))
    }

    pub(super) fn next_request(&self, wait: Wait) -> Result<uapi::ferry_addresses> {
        Ok(encode::request(
            &self.door()?.listener.peek(0, wait == Wait::Allowed)?,
        ))
    }

    pub(super) fn addresses(&self) -> Result<uapi::ferry_addresses> {
        if let Ok(door) = self.door() {
            return Ok(encode::listener_address(&door.listener));
        }
        let connection = &self.session()?.connection;
        let addresses = connection.addresses().ok_or(EBADFD)?;
        Ok(encode::addresses(&addresses, connection.snapshot().wire))
    }

    /// Calls `answer` for the request numbered `id`, or for 0 for the oldest that no other thread
    /// takes first.
    fn answer<T>(
        &self,
        id: u64,
        wait: Wait,
        answer: impl Fn(&Door, &RequestInfo) -> Result<T, SetupError>,
    ) -> Result<T, SetupError> {
        let door = self.door()?;
        loop {
            match answer(door, &door.listener.peek(id, wait == Wait::Allowed)?) {
                Err(error) if error.errno == ENOENT => {}
                result => return result,
            }
        }
    }

    /// Returns the new file's descriptor.
    pub(super) fn accept(&self, argument: UserPtr, wait: Wait) -> Result<u32, SetupError> {
        let answer: uapi::ferry_answer = uapi::read(argument)?;
        check_flags(answer.flags, uapi::FERRY_ACCEPT_NONBLOCK)?;
        let private_data = decode::private_data(&answer.private_data)?;
        self.door()?;

        let new_file = NewFile::new(
            c"[ferry]",
            Self::new(self.net.clone(), self.owner)?,
            Wait::Allowed.unless(answer.flags != 0),
        )?;
        let file = new_file.state();
        let (request, mailbox) = self.answer(answer.request, wait, |door, info| {
            // These come first, so that a refusal leaves the request in the queue.
            info.check_acceptance(private_data)?;
            let shared = info.config.shared.then(|| door.charge.clone());
            let mailbox = file.new_mailbox(&info.config.framed(), door.idle_timeout_ms, shared)?;
            Ok((door.listener.take(info.id)?, mailbox))
        })?;
        let connection = request.accept(private_data, None, mailbox.clone())?;
        file.hold(connection, mailbox)?;
        Ok(new_file.install())
    }

    pub(super) fn reject(&self, argument: UserPtr, wait: Wait) -> Result<(), SetupError> {
        let answer: uapi::ferry_answer = uapi::read(argument)?;
        check_flags(answer.flags, 0)?;
        let reason = decode::private_data(&answer.private_data)?;
        Request::check_rejection(reason)?;
        self.answer(answer.request, wait, |door, info| {
            Ok(door.listener.reject(info.id, reason)?)
        })
    }

    pub(super) fn shutdown(&self, request: &uapi::ferry_shutdown) -> Result {
        let until = decode::until(request.until)?;
        self.session()?.connection.shutdown(until)
    }
}
