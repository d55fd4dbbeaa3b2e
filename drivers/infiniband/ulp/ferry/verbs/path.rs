// SPDX-License-Identifier: GPL-2.0

//! Connecting a queue pair by hand, with no connection manager.

use super::{
    gid::HeldGid,
    Capacity,
    Gid,
    Mtu,
    ProtectionDomain,
    QueueEvents,
    QueuePair,
    Rights,
    Transport, //
};
use crate::sys;
use kernel::{
    prelude::*,
    sync::Arc, //
};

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

impl QueuePair {
    /// Creates a queue pair in RTS that is good for local requests only. Sleeps.
    pub(crate) fn addressed_to_itself(
        pd: Arc<ProtectionDomain>,
        capacity: Capacity,
        events: Arc<dyn QueueEvents>,
    ) -> Result<KBox<Self>> {
        // No packet is ever sent, so any source will do.
        let source = pd.claim().held_gids()?.next().ok_or(EADDRNOTAVAIL)?;
        let (port, _) = source.port_and_index();
        let mut pair = Self::new(pd.clone(), port, capacity, events)?;
        let path = Path {
            peer_gid: Some(source.gid()),
            peer_mac: source.link_layer().unwrap_or_default().0,
            peer_lid: pd.claim().port(port)?.lid as u16,
            peer_qpn: pair.number(),
            hop_limit: 1,
            ..Path::default()
        };
        pair.enter_init(port, 0, Rights::default())?;
        pair.start_receiving(&source, &path)?;
        pair.start_sending(&path)?;
        Ok(pair)
    }

    /// RESET to INIT, from which on receives can be posted. Sleeps.
    pub(crate) fn initialize(&mut self, port: u32, pkey_index: u16) -> Result {
        // All that it could serve, which leaves the decision to each region's rights.
        let rights = Rights {
            local_write: true,
            remote_write: true,
            remote_read: !self.unreliable,
            remote_atomic: !self.unreliable && self.pd().claim().features().serve_atomic,
        };
        self.enter_init(port, pkey_index, rights)
    }

    fn enter_init(&mut self, port: u32, pkey_index: u16, rights: Rights) -> Result {
        self.pd().claim().transport(port)?;
        let mut attr = sys::ib_qp_attr {
            qp_state: sys::IB_QPS_INIT,
            port_num: port,
            pkey_index,
            qp_access_flags: rights.as_raw(),
            ..Default::default()
        };
        let mask = sys::IB_QP_PKEY_INDEX | sys::IB_QP_PORT | sys::IB_QP_ACCESS_FLAGS;
        // SAFETY: The port was just checked, and the provider checks the index.
        unsafe { self.modify(&mut attr, mask) }
    }

    /// `mask`, unless the queue pair is one that has no such attributes.
    fn if_reliable(&self, mask: u32) -> u32 {
        if self.unreliable {
            0
        } else {
            mask
        }
    }

    /// INIT to RTR. Sleeps.
    pub(crate) fn start_receiving(&mut self, source: &HeldGid<'_>, path: &Path) -> Result {
        if !Arc::ptr_eq(source.claim().device(), self.pd().claim().device()) {
            return Err(EINVAL);
        }
        let mut attr = sys::ib_qp_attr {
            qp_state: sys::IB_QPS_RTR,
            ah_attr: address_handle(source, path)?,
            path_mtu: path.mtu.as_raw(),
            dest_qp_num: path.peer_qpn,
            rq_psn: path.recv_psn,
            max_dest_rd_atomic: path.reads_in,
            min_rnr_timer: path.rnr_timer,
            ..Default::default()
        };
        let mask = sys::IB_QP_AV
            | sys::IB_QP_PATH_MTU
            | sys::IB_QP_DEST_QPN
            | sys::IB_QP_RQ_PSN
            | self.if_reliable(sys::IB_QP_MAX_DEST_RD_ATOMIC | sys::IB_QP_MIN_RNR_TIMER);
        // SAFETY: The only pointer is the source GID, which is of this device and held for the call.
        unsafe { self.modify(&mut attr, mask) }
    }

    /// RTR to RTS. Sleeps.
    pub(crate) fn start_sending(&mut self, path: &Path) -> Result {
        let mut attr = sys::ib_qp_attr {
            qp_state: sys::IB_QPS_RTS,
            timeout: path.ack_timeout,
            retry_cnt: path.retry_count,
            rnr_retry: path.rnr_retry,
            sq_psn: path.send_psn,
            max_rd_atomic: path.reads_out,
            ..Default::default()
        };
        let resending = sys::IB_QP_TIMEOUT | sys::IB_QP_RETRY_CNT | sys::IB_QP_RNR_RETRY;
        let mask = sys::IB_QP_SQ_PSN | self.if_reliable(resending | sys::IB_QP_MAX_QP_RD_ATOMIC);
        // SAFETY: These attributes are plain numbers, which the provider checks.
        unsafe { self.modify(&mut attr, mask) }
    }
}

fn address_handle(source: &HeldGid<'_>, path: &Path) -> Result<sys::rdma_ah_attr> {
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
        // Providers go by `sgid_attr`, so an index that does not fit does no harm.
        handle.grh.sgid_index = index as u8;
        handle.grh.dgid.raw = gid.octets();
        handle.grh.hop_limit = path.hop_limit;
        handle.grh.traffic_class = path.traffic_class;
    }
    let link = &mut handle.__bindgen_anon_1;
    match source.claim().transport(port)? {
        Transport::Roce => link.roce.dmac = path.peer_mac,
        Transport::InfiniBand if handle.type_ == sys::RDMA_AH_ATTR_TYPE_OPA => {
            link.opa.dlid = path.peer_lid.into();
        }
        Transport::InfiniBand => link.ib.dlid = path.peer_lid,
        Transport::Iwarp => return Err(EPROTONOSUPPORT),
    }
    Ok(handle)
}
