// SPDX-License-Identifier: GPL-2.0

//! One work request for a send queue, as the provider reads it.

use super::{
    Action,
    Operation,
    Payload, //
};
use crate::sys;
use kernel::prelude::*;

/// Every member starts with an `ib_send_wr`, whose opcode says which it is.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) union Request {
    plain: sys::ib_send_wr,
    rdma: sys::ib_rdma_wr,
    atomic: sys::ib_atomic_wr,
    register: sys::ib_reg_wr,
}

impl Action {
    pub(crate) fn opcode(self) -> sys::ib_wr_opcode {
        match self {
            Self::Send => sys::IB_WR_SEND,
            Self::SendImmediate(_) => sys::IB_WR_SEND_WITH_IMM,
            Self::SendInvalidate(_) => sys::IB_WR_SEND_WITH_INV,
            Self::Write(_) => sys::IB_WR_RDMA_WRITE,
            Self::WriteImmediate(..) => sys::IB_WR_RDMA_WRITE_WITH_IMM,
            Self::Read(_) => sys::IB_WR_RDMA_READ,
            Self::FetchAdd(..) => sys::IB_WR_ATOMIC_FETCH_AND_ADD,
            Self::CompareSwap(..) => sys::IB_WR_ATOMIC_CMP_AND_SWP,
            Self::Invalidate => sys::IB_WR_LOCAL_INV,
            Self::Register => sys::IB_WR_REG_MR,
        }
    }
}

impl Request {
    /// All but the ticket and the segments. Fails if a local action has no region.
    pub(super) fn new(operation: Operation, payload: &Payload, inline: bool) -> Result<Self> {
        let flag = |set: bool, flag: c_int| if set { flag } else { 0 };
        let mut wr = sys::ib_send_wr {
            opcode: operation.action.opcode(),
            send_flags: flag(true, sys::IB_SEND_SIGNALED)
                | flag(inline, sys::IB_SEND_INLINE)
                | flag(operation.fence, sys::IB_SEND_FENCE)
                | flag(operation.solicited, sys::IB_SEND_SOLICITED),
            ..Default::default()
        };
        let key = || {
            payload
                .ranges
                .first()
                .map(|range| &range.mr.key)
                .ok_or(EINVAL)
        };
        // An immediate value and a key to invalidate share one field.
        wr.ex.imm_data = match operation.action {
            Action::SendImmediate(value) | Action::WriteImmediate(_, value) => value.to_be(),
            Action::SendInvalidate(rkey) => rkey,
            Action::Invalidate => key()?.rkey,
            _ => 0,
        };
        let atomic = |remote: super::Remote, compare_add, swap| Self {
            atomic: sys::ib_atomic_wr {
                wr,
                remote_addr: remote.address,
                rkey: remote.rkey,
                compare_add,
                swap,
                ..Default::default()
            },
        };
        Ok(match (operation.action, operation.action.remote()) {
            (Action::FetchAdd(remote, add), _) => atomic(remote, add, 0),
            (Action::CompareSwap(remote, compare, swap), _) => atomic(remote, compare, swap),
            (Action::Register, _) => Self {
                register: sys::ib_reg_wr {
                    wr,
                    mr: key()?.raw,
                    key: key()?.rkey,
                    access: key()?.access.as_raw(),
                },
            },
            (_, Some(remote)) => Self {
                rdma: sys::ib_rdma_wr {
                    wr,
                    remote_addr: remote.address,
                    rkey: remote.rkey,
                },
            },
            (_, None) => Self { plain: wr },
        })
    }

    /// An unsignalled invalidation of `key`.
    pub(super) fn invalidate(key: u32) -> Self {
        let mut plain = sys::ib_send_wr {
            opcode: sys::IB_WR_LOCAL_INV,
            ..Default::default()
        };
        plain.ex.invalidate_rkey = key;
        Self { plain }
    }

    /// An unsignalled registration of `mr`.
    pub(super) fn register(mr: *mut sys::ib_mr, key: u32, access: u32) -> Self {
        let wr = sys::ib_send_wr {
            opcode: sys::IB_WR_REG_MR,
            ..Default::default()
        };
        Self {
            register: sys::ib_reg_wr {
                wr,
                mr,
                key,
                access: access as c_int,
            },
        }
    }

    pub(super) fn ticket(&self) -> u64 {
        // SAFETY: Every member starts with an `ib_send_wr`, whose identifier is 64 plain bits.
        unsafe { self.plain.__bindgen_anon_1.wr_id }
    }

    pub(super) fn header(&mut self) -> &mut sys::ib_send_wr {
        // SAFETY: Every member starts with this structure.
        unsafe { &mut self.plain }
    }
}
