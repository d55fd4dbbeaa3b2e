// SPDX-License-Identifier: GPL-2.0

//! The attributes that connect a queue pair without rdma_cm.

use super::{
    Gid,
    HeldGid,
    Mtu,
    Ports,
    Transport, //
};
use crate::sys;
use kernel::prelude::*;

/// An address handle has 8 bits for it, whatever the size of the table.
pub(crate) const MAX_GID_INDEX: u32 = u8::MAX as u32;

/// Every attribute of the way to a peer.
#[derive(Clone, Copy, Default)]
pub(crate) struct Path {
    /// `None` sends no global route header, which only InfiniBand allows.
    pub(crate) peer_gid: Option<Gid>,
    pub(crate) peer_mac: [u8; 6],
    pub(crate) peer_lid: u16,
    pub(crate) peer_qpn: u32,
    pub(crate) recv_psn: u32,
    pub(crate) send_psn: u32,
    pub(crate) mtu: Mtu,
    pub(crate) ack_timeout: u8,
    pub(crate) retry_count: u8,
    pub(crate) rnr_retry: u8,
    pub(crate) rnr_timer: u8,
    pub(crate) reads_out: u8,
    pub(crate) reads_in: u8,
    pub(crate) hop_limit: u8,
    pub(crate) service_level: u8,
    pub(crate) traffic_class: u8,
}

pub(super) fn address_handle(source: &HeldGid<'_>, path: &Path) -> Result<sys::rdma_ah_attr> {
    let (port, index) = source.port_and_index();
    let mut handle = sys::rdma_ah_attr {
        sl: path.service_level,
        port_num: port,
        // SAFETY: The claim keeps the device valid, and the port is that of one of its GIDs.
        type_: unsafe { sys::ferry_shim_ah_find_type(source.claim().as_raw(), port) },
        ..Default::default()
    };
    if let Some(gid) = path.peer_gid {
        handle.ah_flags = sys::IB_AH_GRH as u8;
        handle.grh.sgid_attr = source.as_raw();
        handle.grh.sgid_index = index.try_into()?;
        handle.grh.dgid.raw = gid.octets();
        handle.grh.hop_limit = path.hop_limit;
        handle.grh.traffic_class = path.traffic_class;
    }
    let link = &mut handle.__bindgen_anon_1;
    match Ports(source.claim()).transport(port)? {
        Transport::Roce => link.roce.dmac = path.peer_mac,
        Transport::InfiniBand if handle.type_ == sys::RDMA_AH_ATTR_TYPE_OPA => {
            link.opa.dlid = path.peer_lid.into();
        }
        Transport::InfiniBand => link.ib.dlid = path.peer_lid,
        Transport::Iwarp => return Err(EPROTONOSUPPORT),
    }
    Ok(handle)
}
