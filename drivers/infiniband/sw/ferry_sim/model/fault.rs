// SPDX-License-Identifier: GPL-2.0

//! Why a request fails, and what each transport makes of that.

use crate::sys;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fault {
    UnknownKey,
    OtherDomain,
    Rights,
    Wrap,
    Bounds,
    CannotInvalidate,
    NoReceive,
    TooLong,
    /// Not something that the queue pair or the region does.
    Operation,
    /// The address is not one that the device can reach.
    Bus,
    Injected,
}

/// The control field of an RFC 5040 TERMINATE message.
#[derive(Clone, Copy)]
pub(crate) struct Terminate {
    pub(crate) layer: u8,
    pub(crate) kind: u8,
    pub(crate) code: u8,
}

impl Fault {
    fn is_protection(self) -> bool {
        use Fault::*;
        matches!(
            self,
            UnknownKey | OtherDomain | Rights | Wrap | Bounds | CannotInvalidate
        )
    }

    /// For the request whose own memory or queue pair is at fault.
    pub(super) fn local_status(self) -> sys::ib_wc_status {
        match self {
            Self::TooLong => sys::IB_WC_LOC_LEN_ERR,
            Self::Operation => sys::IB_WC_LOC_QP_OP_ERR,
            Self::Injected => sys::IB_WC_GENERAL_ERR,
            _ => sys::IB_WC_LOC_PROT_ERR,
        }
    }

    /// For the requester on RoCE.
    pub(super) fn remote_status(self) -> sys::ib_wc_status {
        match self {
            _ if self.is_protection() => sys::IB_WC_REM_ACCESS_ERR,
            Self::TooLong | Self::Operation => sys::IB_WC_REM_INV_REQ_ERR,
            _ => sys::IB_WC_REM_OP_ERR,
        }
    }

    /// For the queue pair that finds the fault.
    pub(super) fn event(self, iwarp: bool) -> sys::ib_event_type {
        match self {
            _ if self.is_protection() => sys::IB_EVENT_QP_ACCESS_ERR,
            Self::Operation if !iwarp => sys::IB_EVENT_QP_REQ_ERR,
            _ => sys::IB_EVENT_QP_FATAL,
        }
    }

    /// `tagged` says that the data was to be placed by key: a WRITE, or the answer to a READ.
    pub(super) fn terminate(self, tagged: bool) -> Terminate {
        const RDMAP_LOCAL: (u8, u8) = (0, 0);
        const RDMAP_PROTECTION: (u8, u8) = (0, 1);
        const RDMAP_OPERATION: (u8, u8) = (0, 2);
        const DDP_TAGGED: (u8, u8) = (1, 1);
        const DDP_UNTAGGED: (u8, u8) = (1, 2);
        let ((layer, kind), code) = match self {
            Self::UnknownKey => (RDMAP_PROTECTION, 0),
            Self::Bounds if tagged => (DDP_TAGGED, 1),
            Self::Bounds => (RDMAP_PROTECTION, 1),
            Self::Rights => (RDMAP_PROTECTION, 2),
            Self::OtherDomain => (RDMAP_PROTECTION, 3),
            Self::Wrap => (RDMAP_PROTECTION, 4),
            Self::Operation => (RDMAP_OPERATION, 6),
            Self::CannotInvalidate => (RDMAP_OPERATION, 9),
            Self::NoReceive => (DDP_UNTAGGED, 2),
            Self::TooLong => (DDP_UNTAGGED, 5),
            Self::Bus | Self::Injected => (RDMAP_LOCAL, 0),
        };
        Terminate { layer, kind, code }
    }
}
