// SPDX-License-Identifier: GPL-2.0

//! The ioctls.

use super::{
    address,
    carrier::Carrier,
    file::{
        FerryFile,
        Role, //
    },
    input,
    regions::{
        Gate,
        RegionTable, //
    },
    session,
    status,
    submit,
    survey, //
};
use crate::{
    abi::{
        decode,
        encode, //
    },
    error::SetupError,
    os::chardev::{
        Wait,
        FIONREAD, //
    },
    queue::Config,
    setup::{
        list_gids,
        list_ports,
        Source, //
    },
    uapi::{
        self,
        check_flags,
        Array, //
    }, //
};
use kernel::{
    ioctl::{
        _IO,
        _IOC_NR, //
    },
    prelude::*,
    uaccess::UserSlice, //
};

/// The commands with large arguments are kept out of line, so that the data path runs on a small frame.
pub(super) fn dispatch(
    file: &FerryFile,
    command: u32,
    argument: UserPtr,
    wait: Wait,
) -> Result<usize> {
    let number = _IOC_NR(command);
    if command != _IO(uapi::FERRY_IOCTL_TYPE, number) {
        return common(file, command, argument).map(|()| 0);
    }
    match number {
        uapi::FERRY_CMD_LIST => return list(file, &uapi::read(argument)?),
        uapi::FERRY_CMD_CREATE => file.note_refusal(create(file, argument)),
        uapi::FERRY_CMD_GET_ENDPOINT => uapi::write(argument, || {
            Ok(encode::endpoint(&file.connected()?.connection.endpoint()?))
        }),
        uapi::FERRY_CMD_CONNECT => file.note_refusal(connect(file, argument)),
        uapi::FERRY_CMD_RESET => reset(file, &uapi::read(argument)?),
        uapi::FERRY_CMD_GET_STATUS => uapi::write(argument, || Ok(status::of(file))),
        uapi::FERRY_CMD_DIAL => file.note_refusal(address::dial(file, argument, wait)),
        uapi::FERRY_CMD_LISTEN => file.note_refusal(address::listen(file, argument)),
        uapi::FERRY_CMD_GET_REQUEST => uapi::write(argument, || address::next_request(file, wait)),
        uapi::FERRY_CMD_ACCEPT => {
            return Ok(file.note_refusal(address::accept(file, argument, wait))? as usize)
        }
        uapi::FERRY_CMD_REJECT => file.note_refusal(address::reject(file, argument, wait)),
        uapi::FERRY_CMD_GET_ADDRESSES => uapi::write(argument, || address::addresses(file)),
        uapi::FERRY_CMD_SHUTDOWN => address::shutdown(file, &uapi::read(argument)?),
        uapi::FERRY_CMD_REGISTER => file.note_refusal(register(file, argument)),
        uapi::FERRY_CMD_REVOKE => {
            let request: uapi::ferry_revoke = uapi::read(argument)?;
            let (regions, gate) = regions(file)?.ok_or(ENOENT)?;
            regions.revoke(gate, request.handle)
        }
        uapi::FERRY_CMD_SUBMIT => return submit(file, &uapi::read(argument)?, wait),
        uapi::FERRY_CMD_REAP => return reap(file, &uapi::read(argument)?, wait),
        uapi::FERRY_CMD_SURVEY => return survey::survey(file, &uapi::read(argument)?),
        uapi::FERRY_CMD_ABORT => survey::abort(file, &uapi::read(argument)?),
        uapi::FERRY_CMD_ADD_PATH => file.note_refusal(address::add_path(file, argument, wait)),
        _ => Err(ENOTTY),
    }?;
    Ok(0)
}

#[inline(always)]
fn submit(file: &FerryFile, request: &uapi::ferry_submit, wait: Wait) -> Result<usize> {
    match file.await_role(wait.unless(request.flags != 0), false)? {
        Role::Connection(held) => submit::submit(held, request, wait),
        Role::Session(held) => session::submit(held, request, wait),
        Role::Listener(_) => Err(EBADFD),
    }
}

#[inline(always)]
fn reap(file: &FerryFile, request: &uapi::ferry_reap, wait: Wait) -> Result<usize> {
    let hurried = request.flags & uapi::FERRY_DONT_WAIT != 0;
    match file.await_role(wait.unless(hurried), true)? {
        Role::Connection(held) => input::reap(held, request, wait),
        Role::Session(held) => session::reap(held, request, wait),
        Role::Listener(_) => Err(EBADFD),
    }
}

/// What programs ask of any file.
#[inline(never)]
fn common(file: &FerryFile, command: u32, argument: UserPtr) -> Result {
    (command == FIONREAD).then_some(()).ok_or(ENOTTY)?;
    let count = match file.role_if_decided()? {
        Some(Role::Connection(held)) => held.readable_bytes(),
        Some(Role::Session(held)) => held.readable_bytes(),
        Some(Role::Listener(_)) => return Err(EBADFD),
        None => 0,
    };
    let count = c_int::try_from(count).unwrap_or(c_int::MAX);
    UserSlice::new(argument, size_of::<c_int>())
        .writer()
        .write(&count)
}

#[inline(never)]
fn list(file: &FerryFile, list: &uapi::ferry_list) -> Result<usize> {
    match list.kind {
        uapi::FERRY_LIST_PORTS => {
            let ports = list_ports(&file.net)?;
            Array::new(list.entries, list.entry_size, list.capacity)?
                .fill(ports.iter().map(encode::port))?;
            Ok(ports.len())
        }
        uapi::FERRY_LIST_GIDS => {
            let gids = list_gids(&file.net)?;
            Array::new(list.entries, list.entry_size, list.capacity)?
                .fill(gids.iter().map(|(name, gid)| encode::gid(name, gid)))?;
            Ok(gids.len())
        }
        _ => Err(EOPNOTSUPP),
    }
}

#[inline(never)]
fn create(file: &FerryFile, argument: UserPtr) -> Result<(), SetupError> {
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
    let _setup = file.begin_setup()?;

    let port = (request.port != 0).then_some(request.port);
    let source = Source::find(&file.net, device, port, selector)?;
    let config = config.resolve(source.device())?;
    let (account, handler) = file.prepare(&config, None)?;
    let connection = file
        .client(Some(account))?
        .fixed(source, &config, None, handler.clone())?;
    file.hold(connection, handler, request.config.idle_timeout_ms)
}

fn connect(file: &FerryFile, argument: UserPtr) -> Result<(), SetupError> {
    let peer = decode::peer(&uapi::read(argument)?)?;
    file.connected()?.connection.connect(&peer)
}

/// Returns `None` until an offer is decided.
fn regions(file: &FerryFile) -> Result<Option<(&RegionTable, &dyn Gate)>> {
    match file.role_if_decided()? {
        Some(Role::Connection(held)) => Ok(Some((&held.handler.regions, &*held.connection))),
        Some(Role::Session(held)) => Ok(Some((&held.events.regions, &**held.session))),
        Some(Role::Listener(_)) => Err(EBADFD),
        None => Ok(None),
    }
}

fn register(file: &FerryFile, argument: UserPtr) -> Result<(), SetupError> {
    let (regions, gate) = regions(file)?.ok_or(ENOTCONN)?;
    regions.register(gate, file.owner, argument)
}

fn reset(file: &FerryFile, request: &uapi::ferry_reset) -> Result {
    check_flags(request.flags, 0)?;
    let held = file.connected()?;
    // A reader that is behind would run from one peer's bytes into the next's, and see no error.
    if held.is_stream() && held.connection.link.read(|link| link.connects > 0) {
        return Err(EOPNOTSUPP);
    }
    held.connection.reset()
}
