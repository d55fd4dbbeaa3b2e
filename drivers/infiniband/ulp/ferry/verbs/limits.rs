// SPDX-License-Identifier: GPL-2.0

//! What a device can do: its attributes, corrected by its provider's row.

use super::{
    mtu::largest_mtu,
    page_table::{
        PageTable,
        Unit, //
    },
    provider::Pinner,
    Mtu,
    Provider, //
};
use crate::sys;
use kernel::page::PAGE_SIZE;

/// What a device can do besides SEND, READ and WRITE.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Features {
    /// SEND and WRITE with an immediate value.
    pub immediate: bool,
    /// Regions of kernel pages, and invalidating a peer's keys.
    pub invalidate: bool,
    /// [`crate::Action::Invalidate`].
    pub local_invalidate: bool,
    /// Posting atomics.
    pub atomic: bool,
    /// Letting a peer use atomics.
    pub serve_atomic: bool,
    /// Regions of user memory.
    pub user_memory: bool,
    /// A program's regions from a dma-buf.
    pub dmabuf: bool,
    /// Any base for a region of user memory.
    pub choose_base: bool,
    /// UC queue pairs.
    pub unreliable: bool,
    /// Receive buffers that connections share. Every device can.
    pub share_receives: bool,
    /// Resetting a queue pair that was used, and connecting it again.
    pub reset: bool,
}

/// What a device can do, read once when it appears.
#[derive(Clone, Copy, Default)]
pub(crate) struct Limits {
    pub(crate) provider: &'static Provider,
    /// Requests in one queue. A send queue also has [`Limits::send_depth`].
    pub(crate) queue_depth: u32,
    /// Entries in one completion queue.
    pub(crate) completions: u32,
    pub(crate) send_segments: u32,
    pub(crate) recv_segments: u32,
    /// READs and atomics that a queue pair can have in flight.
    pub(crate) reads_out: u32,
    /// READs and atomics that a queue pair can serve at once.
    pub(crate) reads_in: u32,
    pub(crate) mtu: Mtu,
    pub(crate) read_segments: u32,
    /// That of a region's fast registration.
    pub(crate) table: PageTable,
    /// Host pages in a region of [`super::Pages`], or 0 if there is none.
    pub(crate) pages_per_region: u32,
    /// Scattered pages in the fast registration of one operation, or 0 if there is none.
    pub(crate) pages_per_operation: u32,
    /// Bytes of user memory in one region, counted from the start of its first page.
    pub(crate) user_span: u64,
    pub(crate) iwarp: bool,
    /// Whether its DMA may go through bounce buffers.
    pub(crate) bounces: bool,
    /// The most bytes in one entry of a page list.
    pub(crate) max_mapping: usize,
    /// Whether a request may carry the fence flag. siw cannot fence a READ, nor cxgb4 a WRITE.
    pub(crate) fences: bool,
    pub(crate) features: Features,
    pub(crate) completion_vectors: u32,
}

impl Limits {
    /// # Safety
    ///
    /// `raw` must be a usable device.
    pub(super) unsafe fn of(raw: *mut sys::ib_device, provider: &'static Provider) -> Self {
        // SAFETY: The device is valid, and these fields are fixed before any client sees it.
        let (attrs, vectors, node_type) =
            unsafe { (&(*raw).attrs, (*raw).num_comp_vectors, (*raw).node_type) };
        // SAFETY: The device is usable.
        let (max_mapping, coherent, mtu) = unsafe {
            (
                sys::ferry_shim_dma_max_mapping(raw),
                sys::ferry_shim_dma_is_coherent(raw),
                largest_mtu(raw),
            )
        };
        // Only bounce buffers limit the size of a mapping.
        let bounces = max_mapping != usize::MAX;
        let iwarp = u32::from(node_type) == sys::RDMA_NODE_RNIC;
        // A program and its peer use a region while it is mapped, and nobody syncs it.
        let in_place = coherent && !bounces;
        let fast_pages = fast_pages(attrs, provider, in_place);
        let table = page_table(attrs, provider, fast_pages, bounces);
        let invalidate = fast_pages > 0;
        let local_invalidate = invalidate && provider.local_invalidate;
        let bytes = |pages: u32| u64::from(pages) * PAGE_SIZE as u64;
        // iWARP would need a connection that is up, and a base that stays would show a DMA address.
        let fast_for_programs = invalidate && in_place && !iwarp && provider.moves_base;
        let user_span = match provider.pinner {
            Pinner::Provider if in_place => attrs.max_mr_size.min(bytes(provider.user_pages)),
            Pinner::Ferry if fast_for_programs => bytes(fast_pages),
            _ => 0,
        };
        let has_atomics = attrs.atomic_cap != sys::IB_ATOMIC_NONE && !iwarp;
        Self {
            provider,
            queue_depth: attrs.max_qp_wr,
            completions: attrs.max_cqe,
            send_segments: attrs.max_send_sge,
            recv_segments: attrs.max_recv_sge,
            reads_out: attrs.max_qp_init_rd_atom,
            reads_in: attrs.max_qp_rd_atom,
            mtu,
            read_segments: attrs.max_sge_rd,
            table,
            pages_per_region: u32::try_from(table.reach() / PAGE_SIZE as u64).unwrap_or(u32::MAX),
            pages_per_operation: fast_pages * u32::from(local_invalidate),
            user_span,
            iwarp,
            bounces,
            max_mapping,
            fences: provider.fences && !iwarp,
            features: Features {
                immediate: !iwarp,
                invalidate,
                local_invalidate,
                atomic: has_atomics && provider.posts_atomics,
                serve_atomic: has_atomics && provider.serves_atomics,
                user_memory: user_span > 0,
                dmabuf: fast_for_programs,
                choose_base: provider.any_base && !iwarp,
                unreliable: provider.unreliable,
                share_receives: true,
                reset: provider.reset && !iwarp,
            },
            completion_vectors: vectors.unsigned_abs(),
        }
    }

    /// Requests in a send queue, if each has room for that many `segments`.
    pub(crate) fn send_depth(&self, segments: u32) -> u32 {
        if !self.provider.wide_requests {
            return self.queue_depth;
        }
        // mlx5 limits the queue's bytes, and advertises how many requests of 256 bytes fit.
        let size = (132 + 16 * u64::from(segments)).next_multiple_of(64);
        (u64::from(self.queue_depth) * 256 / size.max(256)) as u32
    }
}

/// The most host pages in a fast registration.
fn fast_pages(attrs: &sys::ib_device_attr, provider: &Provider, in_place: bool) -> u32 {
    let offered = attrs.device_cap_flags & sys::IB_DEVICE_MEM_MGT_EXTENSIONS as u64 != 0;
    let takes_pages = attrs.page_size_cap & PAGE_SIZE as u64 != 0 || provider.splits_pages;
    let most = attrs.max_fast_reg_page_list_len.min(provider.fast_pages);
    match (offered && takes_pages, in_place) {
        (false, _) => 0,
        (true, false) => most.min(provider.unsynced_pages),
        (true, true) => most,
    }
}

fn page_table(
    attrs: &sys::ib_device_attr,
    provider: &Provider,
    fast_pages: u32,
    bounces: bool,
) -> PageTable {
    let unit = if provider.counts_extents {
        Unit::Extent
    } else if provider.large_pages && !bounces {
        // Bounce buffers are neither large nor aligned.
        Unit::Block(attrs.page_size_cap)
    } else {
        Unit::HostPage
    };
    let is_long = provider.long_tables && fast_pages > 0;
    let entries = if is_long {
        provider.user_pages
    } else {
        fast_pages
    };
    PageTable { entries, unit }
}
