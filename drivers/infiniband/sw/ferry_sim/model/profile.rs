// SPDX-License-Identifier: GPL-2.0

//! The ways in which the imitated adapters differ.

use super::Quirk::{
    self,
    *, //
};
use crate::sys;
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

/// The most READs and atomics that a queue pair has in flight, or serves.
pub(crate) const MAX_READ_DEPTH: u8 = 16;
/// Requests in one work queue.
pub(crate) const MAX_DEPTH: u32 = 16384;
/// Entries in one completion queue.
pub(crate) const MAX_COMPLETIONS: u32 = 1 << 18;
/// Queue pairs, completion queues and shared receive queues, all told.
pub(crate) const MAX_QUEUES: u32 = 8192;
/// Entries in a RoCE port's table of partition keys.
pub(crate) const PKEYS: u16 = 2;

const FROM_HOST_PAGE_TO_1_GIB: u64 = (2 << 30) - PAGE_SIZE as u64;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Atomics {
    Absent,
    /// Advertised, and yet refused on a kernel's queue pair.
    Refused,
    Working,
}

/// How a device tells of its own failure, besides the device event.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fatal {
    /// Posting fails, and whatever has not been polled counts as flushed.
    Silent,
    /// Each queue pair gets this event.
    Event(sys::ib_event_type),
}

pub(crate) struct Profile {
    pub(crate) name: &'static CStr,
    /// That of the real driver, so that a consumer's exceptions for it apply.
    pub(crate) driver: sys::rdma_driver_id,
    pub(crate) iwarp: bool,
    pub(crate) send_segments: u32,
    pub(crate) recv_segments: u32,
    pub(crate) read_segments: u32,
    pub(crate) inline_bytes: u32,
    /// As advertised. With 0 there is no fast registration and no invalidation.
    pub(crate) pages_per_region: u32,
    /// `page_size_cap`, which has a bit for each size.
    pub(crate) page_sizes: u64,
    pub(crate) gids: u16,
    pub(crate) atomics: Atomics,
    pub(crate) fatal: Fatal,
    pub(crate) quirks: &'static [Quirk],
}

impl Profile {
    pub(crate) fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }

    /// A RoCE adapter. `segments` are those of a send, a receive and a READ.
    const fn new(
        name: &'static CStr,
        driver: sys::rdma_driver_id,
        segments: [u32; 3],
        inline_bytes: u32,
        quirks: &'static [Quirk],
    ) -> Self {
        Self {
            name,
            driver,
            iwarp: false,
            send_segments: segments[0],
            recv_segments: segments[1],
            read_segments: segments[2],
            inline_bytes,
            pages_per_region: 512,
            page_sizes: FROM_HOST_PAGE_TO_1_GIB,
            gids: 32,
            atomics: Atomics::Working,
            fatal: Fatal::Event(sys::IB_EVENT_QP_FATAL),
            quirks,
        }
    }
}

/// Those that are there from the start.
pub(crate) const FIRST: [&Profile; 3] = [&MLX5, &QEDR, &CXGB4];

pub(crate) fn named(name: &str) -> Option<&'static Profile> {
    let mut all = Iterator::chain(FIRST.into_iter(), OTHERS);
    all.find(|profile| profile.name.to_bytes() == name.as_bytes())
}

pub(crate) const MLX5: Profile = Profile {
    atomics: Atomics::Refused,
    fatal: Fatal::Silent,
    ..Profile::new(
        c"mlx5",
        sys::RDMA_DRIVER_MLX5,
        [30, 30, 30],
        512,
        &[
            HasUc,
            SendQueueInBytes,
            InvalidateOvertakes,
            PoolsUserKeys,
            CountsKeyByte,
        ],
    )
};

pub(crate) const QEDR: Profile = Profile {
    pages_per_region: 16383,
    ..Profile::new(
        c"qedr",
        sys::RDMA_DRIVER_QEDR,
        [4, 4, 4],
        256,
        &[
            KeepsCompletions,
            NoLastWqeEvent,
            SpentByReset,
            ResetsOnlyFromError,
            SoundPages(8192),
            LowestFreeIndex,
        ],
    )
};

pub(crate) const CXGB4: Profile = Profile {
    iwarp: true,
    pages_per_region: 128,
    atomics: Atomics::Absent,
    fatal: Fatal::Event(sys::IB_EVENT_DEVICE_FATAL),
    ..Profile::new(
        c"cxgb4",
        sys::RDMA_DRIVER_CXGB4,
        [17, 4, 1],
        256,
        &[FusesWriteAndSend],
    )
};

const ERDMA_ROCE: Profile = Profile::new(
    c"erdma_roce",
    sys::RDMA_DRIVER_ERDMA,
    [6, 1, 1],
    96,
    &[
        NeedsReceives,
        SpentByReset,
        ReadNeedsSegment,
        ReadInvalidatesNamedKey,
        RepliesLackDepths,
    ],
);

const OTHERS: &[Profile] = &[
    Profile {
        pages_per_region: 511,
        ..Profile::new(
            c"mlx4",
            sys::RDMA_DRIVER_MLX4,
            [30, 30, 30],
            0,
            &[HasUc, ReportsNoInline, OtherBaseMapsWrong],
        )
    },
    Profile::new(
        c"bnxt_re",
        sys::RDMA_DRIVER_BNXT_RE,
        [6, 6, 6],
        96,
        &[
            WrongOperands,
            SpentByReset,
            InlineGoesEmpty,
            InvalidateOvertakes,
            LowestFreeIndex,
        ],
    ),
    Profile {
        pages_per_region: 262144,
        ..Profile::new(
            c"irdma",
            sys::RDMA_DRIVER_IRDMA,
            [13, 13, 13],
            101,
            &[
                ResetIsError,
                AlwaysTakesFirstSegment,
                SoundPages(512),
                FastRegionsLackAtomics,
                UserRegionsNeedUdata,
            ],
        )
    },
    Profile::new(
        c"hns",
        sys::RDMA_DRIVER_HNS,
        [16, 16, 16],
        1024,
        &[
            InlineWrongAbove32,
            NoLocalInvalidate,
            MappingSleeps,
            RegionsStartAt128,
            UserRegionsNeedUdata,
            LowestFreeIndex,
        ],
    ),
    Profile {
        name: c"erdma",
        iwarp: true,
        atomics: Atomics::Absent,
        ..ERDMA_ROCE
    },
    ERDMA_ROCE,
    Profile::new(
        c"ionic",
        sys::RDMA_DRIVER_IONIC,
        [8, 8, 8],
        224,
        &[
            WrongOperands,
            NeedsSegments,
            SpentByReset,
            EmptySegmentIs2Gib,
            LowestFreeIndex,
            CountsKeyByte,
        ],
    ),
    Profile {
        atomics: Atomics::Absent,
        ..Profile::new(
            c"ocrdma",
            sys::RDMA_DRIVER_OCRDMA,
            [4, 4, 4],
            128,
            &[
                RefusesMtu256,
                SpentByReset,
                BaseIsDmaAddress,
                LowestFreeIndex,
            ],
        )
    },
    Profile {
        pages_per_region: 128,
        ..Profile::new(
            c"pvrdma",
            sys::RDMA_DRIVER_VMW_PVRDMA,
            [16, 16, 16],
            0,
            &[ReportsNoInline, IgnoresUserBase, LowestFreeIndex],
        )
    },
    Profile {
        pages_per_region: 0,
        ..Profile::new(
            c"mthca",
            sys::RDMA_DRIVER_MTHCA,
            [27, 27, 27],
            0,
            &[HasUc, UserRegionsNeedUdata],
        )
    },
    Profile::new(
        c"unknown",
        sys::RDMA_DRIVER_UNKNOWN,
        [4, 4, 4],
        256,
        &[
            RefusesMtu256,
            SpentByReset,
            InlineGoesEmpty,
            IgnoresUserBase,
            BaseIsDmaAddress,
            LowestFreeIndex,
        ],
    ),
    Profile::new(
        c"mana",
        sys::RDMA_DRIVER_MANA,
        [4, 4, 4],
        0,
        &[NoKernelQueuePairs],
    ),
    Profile::new(
        c"hfi1",
        sys::RDMA_DRIVER_HFI1,
        [96, 96, 96],
        0,
        &[OpensAllMemory, ReportsNoInline],
    ),
    Profile {
        name: c"small_pages",
        page_sizes: PAGE_SIZE as u64 / 16,
        ..MLX5
    },
    Profile {
        name: c"many_gids",
        gids: 512,
        ..MLX5
    },
];
