// SPDX-License-Identifier: GPL-2.0

//! The context of an FPGA's queue pair, in which "remote" means the host.

use crate::{
    record::{
        field,
        Field,
        Record, //
    },
    sys::{
        self,
        mlx5_ifc_fpga_qpc_bits as Qpc, //
    }, //
};
use ferry::{
    Gid,
    RemoteContext,
    RemoteKind, //
};
use kernel::prelude::*;

type GidBits = [[u8; 8]; 16];

/// The state of an FPGA's queue pair.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum QpState {
    /// It neither sends nor receives.
    Inactive = sys::MLX5_FPGA_QPC_STATE_INIT,
    /// It is at work.
    Active = sys::MLX5_FPGA_QPC_STATE_ACTIVE,
    /// It has given up on the host.
    Error = sys::MLX5_FPGA_QPC_STATE_ERROR,
}

/// An FPGA's queue pair at one moment.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct QpStatus {
    /// Its number.
    pub qpn: u32,
    /// Its state.
    pub state: QpState,
    /// The packet sequence number that it sends next.
    pub next_send_psn: u32,
    /// The one that it expects next.
    pub next_recv_psn: u32,
    /// The FPGA's GID.
    pub gid: Gid,
    /// The FPGA's Ethernet address.
    pub mac: [u8; 6],
}

/// The host's end, by which a queue pair can be known without its number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct HostEnd {
    qpn: u32,
    gid: Gid,
}

pub(crate) struct Context(pub(crate) Record<Qpc>);

impl Context {
    /// The context of an inactive queue pair.
    pub(crate) fn new(wanted: &RemoteContext) -> Self {
        let qp_type = match wanted.kind {
            RemoteKind::Shell => sys::MLX5_FPGA_QPC_QP_TYPE_SHELL_QP,
            RemoteKind::Sandbox => sys::MLX5_FPGA_QPC_QP_TYPE_SANDBOX_QP,
        };
        let [a, b, mac_low @ ..] = wanted.host_mac;
        let mut gid = Record::<GidBits>::zeroed();
        let octets = wanted.host_gid.octets();
        let mut quads = octets.chunks(4).flat_map(<[u8; 4]>::try_from);
        gid.words_mut()
            .fill_with(|| quads.next().map_or(0, u32::from_ne_bytes));

        let mut qpc = Record::zeroed();
        qpc.set(field!(Qpc, state), QpState::Inactive as u32);
        qpc.set(field!(Qpc, qp_type), qp_type);
        qpc.set(field!(Qpc, st), sys::MLX5_FPGA_QPC_ST_RC);
        qpc.set(field!(Qpc, traffic_class), wanted.traffic_class);
        qpc.set(field!(Qpc, ether_type), sys::ETH_P_8021Q);
        qpc.set(field!(Qpc, vid), wanted.vlan.unwrap_or(0));
        qpc.set(field!(Qpc, next_rcv_psn), wanted.host_send_psn);
        qpc.set(field!(Qpc, next_send_psn), wanted.remote_send_psn);
        qpc.set(field!(Qpc, pkey), wanted.pkey);
        qpc.set(field!(Qpc, remote_qpn), wanted.host_qpn);
        qpc.set(field!(Qpc, rnr_retry), wanted.rnr_retry);
        qpc.set(field!(Qpc, retry_count), wanted.retry_count);
        qpc.set(field!(Qpc, remote_mac_47_32), u16::from_be_bytes([a, b]));
        qpc.set(field!(Qpc, remote_mac_31_0), u32::from_be_bytes(mac_low));
        qpc.set_part(field!(Qpc, remote_ip), &gid);
        Self(qpc)
    }

    pub(crate) fn set_state(&mut self, state: QpState) {
        self.0.set(field!(Qpc, state), state as u32);
    }

    pub(crate) fn host(&self) -> HostEnd {
        HostEnd {
            qpn: self.0.get(field!(Qpc, remote_qpn)),
            gid: self.gid(field!(Qpc, remote_ip)),
        }
    }

    /// Fails with `EPROTO` for a state that does not exist.
    pub(crate) fn state(&self) -> Result<QpState> {
        match self.0.get(field!(Qpc, state)) {
            sys::MLX5_FPGA_QPC_STATE_INIT => Ok(QpState::Inactive),
            sys::MLX5_FPGA_QPC_STATE_ACTIVE => Ok(QpState::Active),
            sys::MLX5_FPGA_QPC_STATE_ERROR => Ok(QpState::Error),
            _ => Err(EPROTO),
        }
    }

    pub(crate) fn status(&self, qpn: u32) -> Result<QpStatus> {
        let [_, _, a, b] = self.0.get(field!(Qpc, fpga_mac_47_32)).to_be_bytes();
        let [c, d, e, f] = self.0.get(field!(Qpc, fpga_mac_31_0)).to_be_bytes();
        Ok(QpStatus {
            qpn,
            state: self.state()?,
            next_send_psn: self.0.get(field!(Qpc, next_send_psn)),
            next_recv_psn: self.0.get(field!(Qpc, next_rcv_psn)),
            gid: self.gid(field!(Qpc, fpga_ip)),
            mac: [a, b, c, d, e, f],
        })
    }

    /// Whether this is what creating `asked` can have made.
    pub(crate) fn answers(&self, asked: &Self) -> bool {
        let essence = |context: &Self| {
            (
                context.state(),
                context.host(),
                context.0.get(field!(Qpc, qp_type)),
                context.0.get(field!(Qpc, next_send_psn)),
                context.0.get(field!(Qpc, next_rcv_psn)),
            )
        };
        essence(self) == essence(asked)
    }

    fn gid(&self, field: Field<Qpc, GidBits>) -> Gid {
        let mut octets = [0; 16];
        let part = self.0.part(field);
        let bytes = part.words().iter().flat_map(|word| word.to_ne_bytes());
        octets
            .iter_mut()
            .zip(bytes)
            .for_each(|(to, from)| *to = from);
        octets.into()
    }
}
