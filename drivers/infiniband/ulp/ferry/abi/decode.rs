// SPDX-License-Identifier: GPL-2.0

//! From the ABI's structures to the API's types.

use crate::{
    conn::{
        Peer,
        Until, //
    },
    error::{
        Field,
        SetupError, //
    },
    mem::Grant,
    queue::{
        Config,
        IoMode,
        MAX_COPY, //
    },
    session::SessionConfig,
    setup::Selector,
    uapi::{
        self,
        check_flags,
        check_zero,
        Array, //
    },
    verbs::{
        Action,
        Gid,
        Mtu,
        Operation,
        Remote,
        Rights, //
    }, //
};
use core::net::{
    SocketAddr,
    SocketAddrV6, //
};
use kernel::prelude::*;
use zerocopy::Immutable;

pub(crate) fn config(raw: &uapi::ferry_config) -> Result<Config> {
    check_zero(&raw.reserved)?;
    check_zero(&[raw.window, raw.outage_ms])?;
    Ok(Config {
        max_message: raw.max_message,
        send_depth: raw.send_depth,
        recv_depth: raw.recv_depth,
        backlog: raw.backlog,
        poll_budget: raw.poll_budget,
        linger_ms: raw.linger_ms,
        peer_timeout_ms: raw.peer_timeout_ms,
        max_segments: raw.max_segments,
        busy_poll_us: raw.busy_poll_us,
        io_mode: match raw.io_mode {
            uapi::FERRY_IO_MESSAGES => IoMode::Messages,
            uapi::FERRY_IO_STREAM => IoMode::Stream,
            uapi::FERRY_IO_ZERO_COPY => IoMode::ZeroCopy,
            _ => return Err(EOPNOTSUPP),
        },
        raw: true,
        ..Config::default()
    })
}

pub(crate) fn config_by_address(raw: &uapi::ferry_config, flags: u32) -> Result<Config> {
    check_flags(flags, uapi::FERRY_RAW | uapi::FERRY_SET_TRAFFIC_CLASS)?;
    Ok(Config {
        raw: flags & uapi::FERRY_RAW != 0,
        ..config(raw)?
    })
}

/// With `FERRY_SESSION` in `flags`, as a dial or a listener has them.
pub(crate) fn session_config(raw: &uapi::ferry_config, flags: u32) -> Result<SessionConfig> {
    let of_paths = uapi::ferry_config {
        window: 0,
        outage_ms: 0,
        ..*raw
    };
    Ok(SessionConfig {
        path: config_by_address(&of_paths, flags & !uapi::FERRY_SESSION)?,
        window: raw.window,
        outage_ms: raw.outage_ms,
    })
}

/// What a plain connection would get, and what a session would if `flags` ask for one.
pub(crate) fn config_or_session(
    raw: &uapi::ferry_config,
    flags: u32,
) -> Result<(Config, Option<SessionConfig>)> {
    match flags & uapi::FERRY_SESSION {
        0 => config_by_address(raw, flags).map(|config| (config, None)),
        _ => session_config(raw, flags).map(|config| (config.path, Some(config))),
    }
}

pub(crate) fn traffic_class(raw: u8, flags: u32) -> Result<Option<u8>> {
    used_if(flags & uapi::FERRY_SET_TRAFFIC_CLASS != 0, raw)
}

pub(crate) fn address(raw: &uapi::ferry_address, field: Field) -> Result<SocketAddr, SetupError> {
    check_zero(&raw.reserved)?;
    let ip = Gid::from(raw.ip);
    // An interface goes with a link-local address, and with no other.
    match (
        ip.to_ipv4_mapped(),
        used_if(ip.is_unicast_link_local(), raw.scope_id)?,
    ) {
        (Some(ip), _) => Ok((ip, raw.port).into()),
        (None, Some(0)) => Err(field.error(EINVAL)),
        (None, _) => Ok(SocketAddrV6::new(ip, raw.port, 0, raw.scope_id).into()),
    }
}

/// Returns `None` for all zeros.
pub(crate) fn optional_address(
    raw: &uapi::ferry_address,
    field: Field,
) -> Result<Option<SocketAddr>, SetupError> {
    check_zero(raw)
        .is_err()
        .then(|| address(raw, field))
        .transpose()
}

pub(crate) fn private_data(raw: &uapi::ferry_private) -> Result<&[u8], SetupError> {
    check_zero(&raw.reserved)?;
    // A length past the field is past every message's limit too, and is refused with that.
    let (data, padding) = raw.data.split_at(raw.data.len().min(raw.length as usize));
    check_zero(padding)?;
    Ok(data)
}

/// Returns `None` for an empty name.
pub(crate) fn device_name(raw: &[u8]) -> Result<Option<&[u8]>, SetupError> {
    let end = raw.iter().position(|&byte| byte == 0);
    let split = end.and_then(|end| raw.split_at_checked(end));
    let (name, padding) = split.ok_or(Field::Device.error(EINVAL))?;
    check_zero(padding)?;
    Ok((!name.is_empty()).then_some(name))
}

/// Returns `value` if it is in use, and else insists that it is zero.
pub(crate) fn used_if<T: IntoBytes + Immutable>(used: bool, value: T) -> Result<Option<T>> {
    if used {
        return Ok(Some(value));
    }
    check_zero(&value).map(|()| None)
}

pub(crate) fn selector(raw: &uapi::ferry_create) -> Result<Selector> {
    let selector = match raw.source {
        uapi::FERRY_SOURCE_IP => Selector::Ip(Gid::from(raw.ip).to_canonical()),
        uapi::FERRY_SOURCE_LINK_LOCAL => Selector::LinkLocal,
        uapi::FERRY_SOURCE_INDEX => Selector::Index(raw.gid_index),
        _ => return Err(EOPNOTSUPP),
    };
    used_if(raw.source == uapi::FERRY_SOURCE_IP, raw.ip)?;
    used_if(raw.source == uapi::FERRY_SOURCE_INDEX, raw.gid_index)?;
    Ok(selector)
}

pub(crate) fn peer(raw: &uapi::ferry_connect) -> Result<Peer, SetupError> {
    check_flags(raw.flags, (uapi::FERRY_SET_HOP_LIMIT << 1) - 1)?;
    check_zero(&raw.reserved)?;
    let set = |flag| raw.flags & flag != 0;
    let mtu = used_if(set(uapi::FERRY_SET_PATH_MTU), raw.path_mtu)?;
    let mtu = mtu.map(|bytes| Mtu::from_bytes(bytes).ok_or(Field::PathMtu.error(EINVAL)));
    Ok(Peer {
        gid: Some(Gid::from(raw.peer_gid)).filter(|gid| !gid.is_unspecified()),
        lid: raw.peer_lid,
        qpn: raw.peer_qpn,
        recv_psn: raw.recv_psn,
        send_psn: used_if(set(uapi::FERRY_SET_SEND_PSN), raw.send_psn)?,
        mtu: mtu.transpose()?,
        mac: used_if(set(uapi::FERRY_SET_PEER_MAC), raw.peer_mac)?,
        pkey: used_if(set(uapi::FERRY_SET_PKEY), raw.pkey)?,
        ack_timeout: used_if(set(uapi::FERRY_SET_ACK_TIMEOUT), raw.ack_timeout)?,
        retry_count: used_if(set(uapi::FERRY_SET_RETRY_COUNT), raw.retry_count)?,
        rnr_retry: used_if(set(uapi::FERRY_SET_RNR_RETRY), raw.rnr_retry)?,
        rnr_timer: used_if(set(uapi::FERRY_SET_RNR_TIMER), raw.rnr_timer)?,
        reads_out: used_if(set(uapi::FERRY_SET_READS_OUT), raw.reads_out)?,
        reads_in: used_if(set(uapi::FERRY_SET_READS_IN), raw.reads_in)?,
        hop_limit: used_if(set(uapi::FERRY_SET_HOP_LIMIT), raw.hop_limit)?,
        service_level: raw.service_level,
        traffic_class: raw.traffic_class,
    })
}

pub(crate) fn until(raw: u32) -> Result<Until> {
    match raw {
        uapi::FERRY_UNTIL_ARRIVED => Ok(Until::Arrived),
        uapi::FERRY_UNTIL_READ => Ok(Until::Read),
        uapi::FERRY_UNTIL_QUEUED => Ok(Until::Queued),
        _ => Err(EOPNOTSUPP),
    }
}

pub(crate) fn grant(raw: &uapi::ferry_region) -> Result<Grant> {
    check_flags(raw.flags, (uapi::FERRY_SET_BASE << 1) - 1)?;
    check_zero(&[raw.handle, raw.rkey])?;
    let set = |flag| raw.flags & flag != 0;
    Ok(Grant {
        rights: Rights {
            local_write: set(uapi::FERRY_LOCAL_WRITE),
            remote_read: set(uapi::FERRY_REMOTE_READ),
            remote_write: set(uapi::FERRY_REMOTE_WRITE),
            remote_atomic: set(uapi::FERRY_REMOTE_ATOMIC),
        },
        base: used_if(set(uapi::FERRY_SET_BASE), raw.base)?,
    })
}

pub(crate) fn operation(raw: &uapi::ferry_op) -> Result<Operation> {
    check_flags(raw.flags, (uapi::FERRY_QUIET << 1) - 1)?;
    check_zero(&raw.reserved)?;
    let set = |flag| raw.flags & flag != 0;
    let immediate = set(uapi::FERRY_WITH_IMMEDIATE);
    let invalidate = set(uapi::FERRY_WITH_INVALIDATE);
    let remote = Remote {
        address: raw.remote_address,
        rkey: raw.rkey,
    };
    let action = match (raw.opcode, immediate, invalidate) {
        (uapi::FERRY_OP_SEND, false, false) => Action::Send,
        (uapi::FERRY_OP_SEND, true, false) => Action::SendImmediate(raw.immediate),
        (uapi::FERRY_OP_SEND, false, true) => Action::SendInvalidate(raw.rkey),
        (uapi::FERRY_OP_WRITE, false, false) => Action::Write(remote),
        (uapi::FERRY_OP_WRITE, true, false) => Action::WriteImmediate(remote, raw.immediate),
        (uapi::FERRY_OP_READ, false, false) => Action::Read(remote),
        (uapi::FERRY_OP_FETCH_ADD, false, false) => Action::FetchAdd(remote, raw.operand),
        (uapi::FERRY_OP_COMPARE_SWAP, false, false) => {
            Action::CompareSwap(remote, raw.operand, raw.swap)
        }
        (uapi::FERRY_OP_SEND..=uapi::FERRY_OP_COMPARE_SWAP, ..) => return Err(EINVAL),
        _ => return Err(EOPNOTSUPP),
    };
    used_if(immediate, raw.immediate)?;
    used_if(!action.is_send(), raw.remote_address)?;
    used_if(!action.is_send() || invalidate, raw.rkey)?;
    used_if(action.is_atomic(), raw.operand)?;
    used_if(raw.opcode == uapi::FERRY_OP_COMPARE_SWAP, raw.swap)?;
    used_if(raw.more_count != 0, raw.more)?;
    Ok(Operation {
        quiet: set(uapi::FERRY_QUIET),
        action,
        fence: set(uapi::FERRY_FENCE),
        solicited: set(uapi::FERRY_SOLICITED),
    })
}

pub(crate) fn check_receive(raw: &uapi::ferry_op) -> Result {
    check_flags(raw.flags, (uapi::FERRY_QUIET << 1) - 1)?;
    (raw.flags == 0).then_some(()).ok_or(EINVAL)?;
    check_zero(&[raw.rkey, raw.immediate, raw.reserved])?;
    check_zero(&[raw.remote_address, raw.operand, raw.swap])?;
    used_if(raw.more_count != 0, raw.more).map(drop)
}

/// The length of a sound, plain SEND of a few bytes of plain memory.
#[inline(always)]
pub(crate) fn small_send(raw: &uapi::ferry_op) -> Option<usize> {
    // With no `..`, so that a new field cannot be overlooked.
    let uapi::ferry_op {
        opcode,
        flags,
        tag: _,
        local,
        remote_address,
        rkey,
        immediate,
        operand,
        swap,
        more,
        more_count,
        reserved,
    } = *raw;
    let unused = u64::from(rkey | immediate | more_count | local.region | reserved)
        | remote_address
        | operand
        | swap
        | more;
    let is_plain = opcode == uapi::FERRY_OP_SEND && flags & !uapi::FERRY_QUIET == 0 && unused == 0;
    Some(local.length as usize).filter(|len| is_plain && (1..=MAX_COPY).contains(len))
}

/// Reads all segments of an operation into `storage`, if there are at most `most`.
pub(crate) fn segments<'a>(
    raw: &uapi::ferry_op,
    most: u32,
    storage: &'a mut [uapi::ferry_segment],
) -> Result<&'a [uapi::ferry_segment]> {
    let all = storage.get_mut(..=raw.more_count as usize);
    let all = all.filter(|_| raw.more_count < most.max(1)).ok_or(ERANGE)?;
    let more = Array::new(
        raw.more,
        size_of::<uapi::ferry_segment>() as u32,
        raw.more_count,
    )?;
    for (index, segment) in all.iter_mut().enumerate() {
        *segment = index
            .checked_sub(1)
            .map_or(Ok(raw.local), |index| more.read(index))?;
    }
    Ok(all)
}

#[kunit_tests(ferry_decode)]
mod tests {
    use super::*;

    #[test]
    fn a_field_counts_only_with_its_flag() -> Result {
        let mut raw = uapi::ferry_connect::default();
        assert_eq!(peer(&raw)?.send_psn, None);
        raw.flags = uapi::FERRY_SET_SEND_PSN;
        assert_eq!(peer(&raw)?.send_psn, Some(0));
        raw.retry_count = 3;
        assert_eq!(peer(&raw).err(), Some(E2BIG.into()));
        raw.flags = 1 << 11;
        assert_eq!(peer(&raw).err(), Some(EOPNOTSUPP.into()));
        Ok(())
    }

    #[test]
    fn an_operation_uses_only_its_own_fields() -> Result {
        let mut raw = uapi::ferry_op {
            opcode: uapi::FERRY_OP_SEND,
            rkey: 9,
            ..Default::default()
        };
        assert_eq!(operation(&raw).err(), Some(E2BIG));
        raw.flags = uapi::FERRY_WITH_INVALIDATE;
        assert_eq!(operation(&raw)?.action, Action::SendInvalidate(9));
        raw.opcode = uapi::FERRY_OP_READ;
        assert_eq!(operation(&raw).err(), Some(EINVAL));
        raw.opcode = 0;
        assert_eq!(operation(&raw).err(), Some(EOPNOTSUPP));
        Ok(())
    }

    #[test]
    fn a_name_ends_within_its_field() -> Result {
        assert_eq!(device_name(b"rxe0\0\0")?, Some(&b"rxe0"[..]));
        assert_eq!(device_name(b"\0\0")?, None);
        assert_eq!(device_name(b"rxe0\0x").err(), Some(E2BIG.into()));
        assert_eq!(
            device_name(b"rxe0").err(),
            Some(Field::Device.error(EINVAL))
        );
        Ok(())
    }
}
