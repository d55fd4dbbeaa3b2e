// SPDX-License-Identifier: GPL-2.0

//! What dialling, listening and accepting ask of rdma_cm alike.

use crate::{
    conn::{
        default_read_depth,
        DEFAULT_RETRIES,
        DEFAULT_RNR_TIMER,
        MAX_RETRIES, //
    },
    error::{
        Field,
        Limit,
        SetupError, //
    },
    queue::Config,
    uapi,
    verbs::{
        CmId,
        ConnParams,
        Device,
        PrivateData, //
    }, //
};
use core::net::SocketAddr;
use kernel::prelude::*;

/// An ACK time-out is this, shifted left by its code.
const ACK_UNIT_NS: u64 = 4096;
/// The code that rdma_cm chooses on RoCE.
const CM_ACK_TIMEOUT: u32 = 17;

/// Checks that the caller's own private data fits in `room`, beside the hello unless the wire is raw.
pub(super) fn check_private_data(
    config: &Config,
    user: &[u8],
    room: u32,
) -> Result<(), SetupError> {
    let room = room
        - if config.raw {
            0
        } else {
            uapi::FERRY_HELLO_SIZE
        };
    Limit::Protocol(room.into())
        .check(Field::PrivateData, user.len() as u64)
        .map(drop)
}

/// Binds to an address, in the calling task, whose capabilities decide on a low port.
pub(super) fn bind(cm_id: &mut CmId, address: SocketAddr) -> Result<(), SetupError> {
    // rdma_cm would take it for the wildcard.
    if address.ip().is_loopback() {
        return Err(Field::LocalAddress.error(EADDRNOTAVAIL));
    }
    let mut any_port = address;
    any_port.set_port(0);
    cm_id.bind(address).map_err(|error| match error {
        ENOMEM => error.into(),
        EACCES | EADDRINUSE | EINVAL => Field::LocalAddress.error(error),
        // rdma_cm also says this if the port is taken and either address is the wildcard.
        EADDRNOTAVAIL if cm_id.bind(any_port).is_ok() => Field::LocalAddress.error(EADDRINUSE),
        _ => Field::LocalAddress.error(EADDRNOTAVAIL),
    })
}

/// The longest ACK time-out with which all resends fit in the peer time-out, unless rdma_cm's
/// own does.
fn ack_timeout(peer_timeout_ms: u32) -> Option<u8> {
    let tries = u64::from(DEFAULT_RETRIES) + 1;
    let units = u64::from(peer_timeout_ms) * 900_000 / (tries * ACK_UNIT_NS);
    let code = units.checked_ilog2()?;
    (code < CM_ACK_TIMEOUT).then_some(code as u8)
}

pub(super) fn conn_params(device: &Device, config: &Config, data: PrivateData) -> ConnParams {
    ConnParams {
        data,
        ack_timeout: ack_timeout(config.peer_timeout_ms),
        reads_out: default_read_depth(device.limits().reads_out),
        reads_in: default_read_depth(device.limits().reads_in),
        retry_count: DEFAULT_RETRIES,
        rnr_retry: MAX_RETRIES,
        rnr_timer: DEFAULT_RNR_TIMER,
        reply_class: None,
    }
}
