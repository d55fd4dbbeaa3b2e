// SPDX-License-Identifier: GPL-2.0

//! The ioctls.

use super::{
    client,
    file::FerryFile,
    status, //
};
use crate::{
    abi::{
        decode,
        encode, //
    },
    list_gids,
    list_ports,
    os::chardev::Wait,
    uapi::{
        self,
        check_flags,
        Array, //
    },
    Config,
    SetupError,
    Source, //
};
use kernel::{
    ioctl::{
        _IO,
        _IOC_NR, //
    },
    prelude::*, //
};

impl FerryFile {
    pub(super) fn dispatch(&self, command: u32, argument: UserPtr, wait: Wait) -> Result<usize> {
        let number = _IOC_NR(command);
        if command != _IO(uapi::FERRY_IOCTL_TYPE, number) {
            return Err(ENOTTY);
        }
        match number {
            uapi::FERRY_CMD_LIST => return self.list(&uapi::read(argument)?),
            uapi::FERRY_CMD_CREATE => self.note_refusal(self.create(argument)),
            uapi::FERRY_CMD_GET_ENDPOINT => uapi::write(argument, || {
                Ok(encode::endpoint(&self.session()?.connection.endpoint()?))
            }),
            uapi::FERRY_CMD_CONNECT => self.note_refusal(self.connect(argument)),
            uapi::FERRY_CMD_RESET => self.reset(&uapi::read(argument)?),
            uapi::FERRY_CMD_GET_STATUS => uapi::write(argument, || {
                let refusal = self.refusals.lock().of_caller();
                Ok(status::of(self.role.as_ref(), refusal))
            }),
            uapi::FERRY_CMD_DIAL => self.note_refusal(self.dial(argument, wait)),
            uapi::FERRY_CMD_LISTEN => self.note_refusal(self.listen(argument)),
            uapi::FERRY_CMD_GET_REQUEST => uapi::write(argument, || self.next_request(wait)),
            uapi::FERRY_CMD_ACCEPT => {
                return Ok(self.note_refusal(self.accept(argument, wait))? as usize)
            }
            uapi::FERRY_CMD_REJECT => self.note_refusal(self.reject(argument, wait)),
            uapi::FERRY_CMD_GET_ADDRESSES => uapi::write(argument, || self.addresses()),
            uapi::FERRY_CMD_SHUTDOWN => self.shutdown(&uapi::read(argument)?),
            uapi::FERRY_CMD_REGISTER => self.note_refusal(self.register(argument)),
            uapi::FERRY_CMD_REVOKE => {
                let request: uapi::ferry_revoke = uapi::read(argument)?;
                let session = self.session()?;
                session
                    .mailbox
                    .regions
                    .revoke(&session.connection, request.handle)
            }
            uapi::FERRY_CMD_SUBMIT => return self.session()?.submit(&uapi::read(argument)?, wait),
            uapi::FERRY_CMD_REAP => return self.session()?.reap(&uapi::read(argument)?, wait),
            uapi::FERRY_CMD_SURVEY => return self.survey(&uapi::read(argument)?),
            uapi::FERRY_CMD_ABORT => self.abort(&uapi::read(argument)?),
            _ => Err(ENOTTY),
        }?;
        Ok(0)
    }

    /// Keeps the detail that an errno cannot carry, for the status.
    fn note_refusal<T>(&self, result: Result<T, SetupError>) -> Result<T> {
        self.refusals.lock().note(result.as_ref().err().copied());
        Ok(result?)
    }

    fn list(&self, list: &uapi::ferry_list) -> Result<usize> {
        match list.kind {
            uapi::FERRY_LIST_PORTS => {
                let ports = list_ports(&self.net)?;
                Array::new(list.entries, list.entry_size, list.capacity)?
                    .fill(ports.iter().map(encode::port))?;
                Ok(ports.len())
            }
            uapi::FERRY_LIST_GIDS => {
                let gids = list_gids(&self.net)?;
                Array::new(list.entries, list.entry_size, list.capacity)?
                    .fill(gids.iter().map(|(name, gid)| encode::gid(name, gid)))?;
                Ok(gids.len())
            }
            _ => Err(EOPNOTSUPP),
        }
    }

    fn create(&self, argument: UserPtr) -> Result<(), SetupError> {
        let request: uapi::ferry_create = uapi::read(argument)?;
        check_flags(
            request.flags,
            uapi::FERRY_UNRELIABLE | uapi::FERRY_RECEIVE_ONLY,
        )?;
        uapi::check_zero(&request.reserved)?;
        let config = Config {
            unreliable: request.flags & uapi::FERRY_UNRELIABLE != 0,
            receive_only: request.flags & uapi::FERRY_RECEIVE_ONLY != 0,
            ..decode::config(&request.config)?
        };
        let device = decode::device_name(&request.device)?;
        let selector = decode::selector(&request)?;
        let _setup = self.begin_setup()?;

        let port = (request.port != 0).then_some(request.port);
        let source = Source::find(&self.net, device, port, selector)?;
        let config = config.resolve(source.device())?;
        let mailbox = self.new_mailbox(&config, request.config.idle_timeout_ms, None)?;
        let connection = client(self.owner)?.fixed(source, &config, None, mailbox.clone())?;
        self.hold(connection, mailbox)
    }

    fn connect(&self, argument: UserPtr) -> Result<(), SetupError> {
        let peer = decode::peer(&uapi::read(argument)?)?;
        self.session()?.connection.connect(&peer)
    }

    fn register(&self, argument: UserPtr) -> Result<(), SetupError> {
        let session = self.session()?;
        session
            .mailbox
            .regions
            .register(&session.connection, self.owner, argument)
    }

    fn reset(&self, request: &uapi::ferry_reset) -> Result {
        check_flags(request.flags, 0)?;
        self.session()?.connection.reset()
    }
}
