// SPDX-License-Identifier: GPL-2.0

//! Plain values and errors, between their C and their Rust form.

use super::c;
use crate::{
    abi::encode,
    sys,
    verbs,
    Addresses,
    CallConfig,
    Config,
    Dial,
    Field,
    Listen,
    NetNamespace,
    ProgramError,
    SessionConfig,
    SetupError,
    Sharing,
    Step, //
};
use core::{
    net::SocketAddr,
    ptr,
    slice, //
};
use kernel::prelude::*;

/// Why a call failed, in as much detail as `struct ferry_refusal` has.
pub(super) struct Refusal(SetupError, c::ferry_step);

impl From<SetupError> for Refusal {
    fn from(error: SetupError) -> Self {
        Self(error, c::FERRY_STEP_NONE)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        SetupError::from(error).into()
    }
}

impl From<ProgramError> for Refusal {
    fn from(failure: ProgramError) -> Self {
        let step = match failure.step {
            Step::Host => c::FERRY_STEP_HOST,
            Step::Create => c::FERRY_STEP_CREATE,
            Step::Address => c::FERRY_STEP_ADDRESS,
            Step::Activate => c::FERRY_STEP_ACTIVATE,
            Step::Connect => c::FERRY_STEP_CONNECT,
        };
        Self(failure.error, step)
    }
}

/// Runs `call`, and leaves the detail of its failure in `why`.
///
/// # Safety
///
/// `why` must be null or valid for writing.
pub(super) unsafe fn explained<T>(
    why: *mut c::ferry_refusal,
    call: impl FnOnce() -> Result<T, Refusal>,
) -> Result<T> {
    call().map_err(|Refusal(error, step)| {
        if !why.is_null() {
            let refusal = c::ferry_refusal {
                field: error
                    .field
                    .map_or(c::FERRY_FIELD_NONE, |field| field as u32),
                limit_owner: encode::limit_owner(error.limit),
                limit: error.limit.map_or(0, |limit| limit.value()),
                step,
            };
            // SAFETY: It is not null, so the caller promises that it is valid.
            unsafe { why.write(refusal) };
        }
        error.errno
    })
}

pub(super) fn errno(result: Result) -> c_int {
    result.map_or_else(Error::to_errno, |()| 0)
}

pub(super) fn err_ptr<T>(result: Result<*mut T>) -> *mut T {
    result.unwrap_or_else(Error::to_ptr)
}

/// Copies a structure for which null means all zeros.
///
/// # Safety
///
/// `raw` must be null or valid for reading, and `T` a structure of C's.
pub(super) unsafe fn or_default<T: Default>(raw: *const T) -> T {
    if raw.is_null() {
        return T::default();
    }
    // SAFETY: The caller promises that.
    unsafe { raw.read() }
}

/// # Safety
///
/// Unless `len` is 0, `start` must be valid for reading that many bytes during `'a`.
pub(super) unsafe fn bytes<'a>(start: *const c_void, len: usize) -> &'a [u8] {
    match len {
        0 => &[],
        // SAFETY: The caller promises that.
        _ => unsafe { slice::from_raw_parts(start.cast(), len) },
    }
}

/// # Safety
///
/// Unless `len` is 0, `start` must be valid for writing that many bytes during `'a`.
pub(super) unsafe fn bytes_mut<'a>(start: *mut c_void, len: usize) -> &'a mut [u8] {
    match len {
        0 => &mut [],
        // SAFETY: The caller promises that, and memory that C hands over counts as initialized.
        _ => unsafe { slice::from_raw_parts_mut(start.cast(), len) },
    }
}

/// # Safety
///
/// `attr` must be null or valid for reading.
pub(super) unsafe fn config(attr: *const c::ferry_conn_attr) -> Config {
    // SAFETY: The caller promises that.
    let attr = unsafe { or_default(attr) };
    Config {
        max_message: attr.max_message,
        send_depth: attr.send_depth,
        recv_depth: attr.recv_depth,
        backlog: attr.backlog,
        poll_budget: attr.poll_budget,
        linger_ms: attr.linger_ms,
        peer_timeout_ms: attr.peer_timeout_ms,
        max_segments: attr.max_segments,
        max_pages: attr.max_pages,
        max_grants: attr.max_grants,
        completion_vector: attr.use_vector.then_some(attr.vector),
        raw: attr.raw,
        unreliable: attr.unreliable,
        receive_only: attr.receive_only,
        ..Config::default()
    }
}

/// # Safety
///
/// `attr`, and the pointer in it, must be null or valid for reading.
pub(super) unsafe fn call_config(attr: *const c::ferry_call_attr) -> CallConfig {
    // SAFETY: The caller promises that.
    let attr = unsafe { or_default(attr) };
    CallConfig {
        session: SessionConfig {
            // SAFETY: The caller promises that.
            path: unsafe { config(attr.path) },
            window: attr.window,
            outage_ms: attr.outage_ms,
        },
        depth: attr.depth,
        max_body: attr.max_body,
        max_bulk: attr.max_bulk,
        max_inline: attr.max_inline,
        workers: attr.workers,
        max_clients: attr.max_clients,
    }
}

/// # Safety
///
/// `net` must be null, or a namespace whose count is not zero.
pub(super) unsafe fn namespace(net: *mut c::net) -> NetNamespace {
    if net.is_null() {
        return NetNamespace::initial();
    }
    // SAFETY: The caller promises that.
    unsafe { NetNamespace::from_raw(net) }
}

/// Returns `None` for null, and for any family but IPv4 and IPv6.
///
/// # Safety
///
/// `raw` must be null, or a whole address of the family that it names.
pub(super) unsafe fn address(raw: *const c::sockaddr) -> Option<SocketAddr> {
    if raw.is_null() {
        return None;
    }
    // SAFETY: Every address starts with its family.
    let size = match unsafe { raw.cast::<u16>().read() }.into() {
        sys::AF_INET => size_of::<sys::sockaddr_in>(),
        sys::AF_INET6 => size_of::<sys::sockaddr_in6>(),
        _ => return None,
    };
    let mut storage = c::__kernel_sockaddr_storage::default();
    // SAFETY: An address of that family has `size` bytes, and the storage has room for any.
    unsafe {
        ptr::copy_nonoverlapping(raw.cast::<u8>(), (&raw mut storage).cast(), size);
        verbs::read_address(&storage)
    }
}

/// The peer's address, and ours unless `local` is null.
///
/// # Safety
///
/// As for [`address`].
pub(super) unsafe fn route(
    peer: *const c::sockaddr,
    local: *const c::sockaddr,
) -> Result<(SocketAddr, Option<SocketAddr>), SetupError> {
    // SAFETY: The caller promises that.
    let (theirs, ours) = unsafe { (address(peer), address(local)) };
    let ours = ours.ok_or(Field::LocalAddress.error(EINVAL));
    Ok((
        theirs.ok_or(Field::PeerAddress.error(EINVAL))?,
        (!local.is_null()).then_some(ours).transpose()?,
    ))
}

/// # Safety
///
/// The pointers in `raw` must be null, or valid while it is borrowed.
pub(super) unsafe fn dial(raw: &c::ferry_dial_attr) -> Result<Dial<'_>, SetupError> {
    // SAFETY: The caller promises that.
    let (peer, local) = unsafe { route(raw.peer, raw.local) }?;
    Ok(Dial {
        peer,
        local,
        timeout_ms: raw.timeout_ms,
        // SAFETY: The caller promises that.
        private_data: unsafe { bytes(raw.private_data, raw.private_len) },
    })
}

/// # Safety
///
/// The address in `raw` must be null or valid.
pub(super) unsafe fn listen(raw: &c::ferry_listen_attr) -> Result<Listen, SetupError> {
    Ok(Listen {
        // SAFETY: The caller promises that.
        address: unsafe { address(raw.local) }.ok_or(Field::LocalAddress.error(EINVAL))?,
        queue_length: raw.queue_length,
        sharing: raw.shared.then_some(Sharing {
            connections: raw.shared_connections,
            buffers: raw.shared_buffers,
        }),
    })
}

pub(super) fn storage(address: Option<SocketAddr>) -> c::__kernel_sockaddr_storage {
    let mut storage = c::__kernel_sockaddr_storage::default();
    if let Some(address) = address {
        let place = (&raw mut storage).cast::<verbs::RawAddress>();
        // SAFETY: The storage has the size and the alignment for any address.
        unsafe { place.write(verbs::RawAddress::new(address)) };
    }
    storage
}

pub(super) fn ends(addresses: &Addresses) -> c::ferry_ends {
    c::ferry_ends {
        local: storage(addresses.local),
        peer: storage(addresses.peer),
        private_data: encode::addresses(addresses, None).private_data,
    }
}

/// The caller's pointer, for its callbacks.
#[derive(Clone, Copy)]
pub(super) struct Context(pub(super) *mut c_void);

// SAFETY: It is never dereferenced, and the header says that callbacks come on any thread.
unsafe impl Send for Context {}
// SAFETY: As for `Send`.
unsafe impl Sync for Context {}
