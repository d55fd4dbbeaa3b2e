// SPDX-License-Identifier: GPL-2.0

//! What a consumer posts.

use crate::sys;

pub(crate) type Segment = sys::ib_sge;

/// A place in the peer's memory.
#[derive(Clone, Copy)]
pub(crate) struct Remote {
    pub(crate) address: u64,
    pub(crate) key: u32,
}

/// What reaches the peer's receive completion.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Extra {
    #[default]
    None,
    /// In network order.
    Immediate(u32),
    Invalidate(u32),
}

/// A region's attributes as they were when its registration was posted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Registration {
    pub(crate) region: u32,
    pub(crate) key: u32,
    pub(crate) rights: u32,
    pub(crate) base: u64,
    pub(crate) len: u64,
}

impl Registration {
    pub(super) fn is_remote(&self) -> bool {
        let remote =
            sys::IB_ACCESS_REMOTE_READ | sys::IB_ACCESS_REMOTE_WRITE | sys::IB_ACCESS_REMOTE_ATOMIC;
        self.rights & remote != 0
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Work {
    Send(Extra),
    Write(Remote, Extra),
    Read(Remote),
    FetchAdd(Remote, u64),
    CompareSwap(Remote, u64, u64),
    Register(Registration),
    Invalidate(u32),
}

impl Default for Work {
    fn default() -> Self {
        Self::Send(Extra::None)
    }
}

impl Work {
    pub(super) fn is_local(&self) -> bool {
        matches!(self, Self::Register(_) | Self::Invalidate(_))
    }

    pub(super) fn is_atomic(&self) -> bool {
        matches!(self, Self::FetchAdd(..) | Self::CompareSwap(..))
    }

    /// Whether the peer answers with data.
    pub(super) fn fetches(&self) -> bool {
        self.is_atomic() || matches!(self, Self::Read(_))
    }

    pub(super) fn suits_uc(&self) -> bool {
        !self.is_local() && !self.fetches() && !matches!(self.extra(), Extra::Invalidate(_))
    }

    pub(super) fn extra(&self) -> Extra {
        match *self {
            Self::Send(extra) | Self::Write(_, extra) => extra,
            _ => Extra::None,
        }
    }

    pub(super) fn takes_receive(&self) -> bool {
        matches!(self, Self::Send(_) | Self::Write(_, Extra::Immediate(_)))
    }

    pub(super) fn completes_as(&self) -> sys::ib_wc_opcode {
        match self {
            Self::Send(_) => sys::IB_WC_SEND,
            Self::Write(..) => sys::IB_WC_RDMA_WRITE,
            Self::Read(_) => sys::IB_WC_RDMA_READ,
            Self::FetchAdd(..) => sys::IB_WC_FETCH_ADD,
            Self::CompareSwap(..) => sys::IB_WC_COMP_SWAP,
            Self::Register(_) => sys::IB_WC_REG_MR,
            Self::Invalidate(_) => sys::IB_WC_LOCAL_INV,
        }
    }
}

/// A request on a send queue. A receive has nothing but its `id`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Request {
    pub(crate) id: u64,
    pub(crate) work: Work,
    pub(crate) signalled: bool,
    pub(crate) solicited: bool,
    pub(crate) inline: bool,
    /// The key that a READ ends by invalidating.
    pub(crate) spends: Option<u32>,
}
