// SPDX-License-Identifier: GPL-2.0

//! What each provider does that no device attribute tells.
//!
//! A row has the facts in which its provider differs from [`CAREFUL`], each with the function of the
//! kernel that shows it. `scripts/gen-providers` checks those names, and copies the rows and the
//! comments of the facts to the manual.

use super::page_table::LARGEST_CHUNK;
use crate::sys;
use kernel::{
    page::PAGE_SIZE,
    sizes::SZ_2M, //
};

/// Who pins a program's memory and registers it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pinner {
    Ferry,
    Provider,
}

/// One row of the table.
pub(crate) struct Provider {
    pub(crate) name: Option<&'static str>,
    /// Whether Ferry takes its devices at all.
    pub(super) usable: bool,
    /// The most bytes that Ferry sends inline. It halves that if the device refuses.
    pub(crate) inline: u32,
    /// Whether a WRITE may go inline.
    pub(super) inline_writes: bool,
    /// Whether a queue pair works again after RESET. None does on iWARP.
    pub(super) reset: bool,
    /// Whether the kernel can have UC queue pairs.
    pub(super) unreliable: bool,
    /// Whether a kernel's queue pair can post the atomics that the device advertises.
    pub(super) posts_atomics: bool,
    /// Whether Ferry's regions can take the atomics that the device advertises.
    pub(super) serves_atomics: bool,
    /// Whether the fence flag is safe. If not, and on iWARP, Ferry holds the request back itself.
    pub(super) fences: bool,
    /// Whether a READ of no bytes needs a segment, as it does on iWARP.
    pub(super) pads_reads: bool,
    /// Whether a READ of several packets can end in success with only the first ones there. Ferry then
    /// asks for the last packet in a READ of its own.
    pub(crate) cuts_reads: bool,
    /// Whether a send queue holds fewer requests than advertised if they have over 7 segments.
    pub(super) wide_requests: bool,
    /// Who pins a program's memory. `Ferry` then fast-registers it, within that limit and not on
    /// iWARP. `Provider` is for those whose own call works with no program behind it.
    pub(super) pinner: Pinner,
    /// Whether a program's memory can have another base than its address. None can on iWARP.
    pub(super) any_base: bool,
    /// Whether a fast registration can have another base than its DMA address. If not, Ferry makes none
    /// of a program's memory.
    pub(super) moves_base: bool,
    /// Whether its own registration may hand out a key that was just revoked.
    pub(super) reuses_keys: bool,
    /// The most pages in a region that it pins, if that is fewer than it advertises.
    pub(super) user_pages: u32,
    /// The most pages in a fast registration, if that is fewer than it advertises.
    pub(super) fast_pages: u32,
    /// The same, where DMA is bounced or not coherent.
    pub(super) unsynced_pages: u32,
    /// Whether a fast registration can have the larger page sizes that the device advertises.
    pub(super) large_pages: bool,
    /// Whether a fast registration can have `user_pages`, whatever the device advertises.
    pub(super) long_tables: bool,
    /// Whether a fast registration counts contiguous memory of any length as one page.
    pub(super) counts_extents: bool,
    /// Whether it starts afresh in the table of a fast registration, for each segment that it sends.
    pub(super) rewinds_tables: bool,
    /// A fast registration must start at a multiple of this many bytes.
    pub(crate) fast_alignment: u32,
    /// Whether it registers host pages of a size that it does not advertise.
    pub(super) splits_pages: bool,
    /// Whether it can invalidate a region locally, and map one without sleeping. A page list needs
    /// both if it has more entries than a request has segments.
    pub(super) local_invalidate: bool,
    /// Whether a resend carries out the registrations behind it again. Ferry then has each wait for the
    /// earlier requests.
    pub(super) registers_again: bool,
    /// Whether a query gives the present packet sequence numbers.
    pub(super) tells_position: bool,
    /// Whether a dialler learns how many READs it may have in flight.
    pub(super) tells_read_depth: bool,
    /// Whether a connection on iWARP can have a traffic class. Every one on RoCE can.
    pub(super) marks_streams: bool,
    /// Whether the IP stack chooses the next hop, whatever the queue pair was given.
    pub(crate) uses_ip_stack: bool,
    /// Whether it is built on the host's TCP sockets, with the faults that the manual lists for siw.
    pub(crate) uses_sockets: bool,
}

const ANY: u32 = u32::MAX;
/// rxe lists a region's pages in one `kmalloc`, at 16 bytes each.
const ONE_KMALLOC: u32 = (LARGEST_CHUNK / 16) as u32;
/// irdma's 512 pages are of 4 KiB on every host.
const TWO_MIB: u32 = (SZ_2M / PAGE_SIZE) as u32;

/// For a provider with no row: only what the kernel's own storage protocols need of every one.
const CAREFUL: Provider = Provider {
    name: None,
    usable: true,
    inline: 0,
    inline_writes: true,
    reset: false,
    unreliable: false,
    posts_atomics: true,
    serves_atomics: true,
    fences: true,
    pads_reads: false,
    cuts_reads: false,
    wide_requests: false,
    pinner: Pinner::Ferry,
    any_base: false,
    moves_base: false,
    reuses_keys: true,
    user_pages: ANY,
    fast_pages: ANY,
    unsynced_pages: ANY,
    large_pages: false,
    long_tables: false,
    registers_again: false,
    counts_extents: false,
    rewinds_tables: true,
    fast_alignment: 1,
    splits_pages: false,
    local_invalidate: true,
    tells_position: true,
    tells_read_depth: true,
    marks_streams: false,
    uses_ip_stack: false,
    uses_sockets: false,
};

const BNXT_RE: Provider = Provider {
    name: Some("bnxt_re"),
    inline: 0,                // bnxt_qplib_put_inline: sends nothing
    reset: false,             // bnxt_qplib_clean_qp: keeps its place in the ring
    posts_atomics: false,     // bnxt_re_build_atomic_wqe: misplaces the addend
    pinner: Pinner::Provider, // bnxt_re_reg_user_mr
    any_base: true,           // __bnxt_re_user_reg_mr
    moves_base: true,         // bnxt_re_build_reg_wqe
    reuses_keys: true,        // bnxt_qplib_alloc_mrw: firmware chooses
    large_pages: true,        // bnxt_re_build_reg_wqe
    ..CAREFUL
};

const CXGB4: Provider = Provider {
    name: Some("cxgb4"),
    inline: 128,              // build_immd
    inline_writes: false,     // build_rdma_write_cmpl: ignores the flag
    pinner: Pinner::Provider, // c4iw_reg_user_mr
    moves_base: true,         // build_memreg
    reuses_keys: false,       // write_tpt_entry
    large_pages: true,        // build_memreg
    marks_streams: true,      // c4iw_connect
    ..CAREFUL
};

const EFA: Provider = Provider {
    name: Some("efa"),
    usable: false, // efa_create_qp: has no RC
    ..CAREFUL
};

const ERDMA: Provider = Provider {
    name: Some("erdma"),
    inline: 96,               // fill_inline_data
    reset: false,             // erdma_reset_qp: leaves it marked as flushing
    pads_reads: true,         // erdma_push_one_sqe
    pinner: Pinner::Provider, // erdma_reg_user_mr
    any_base: true,           // erdma_reg_user_mr
    moves_base: true,         // erdma_push_one_sqe
    reuses_keys: false,       // erdma_alloc_idx
    unsynced_pages: 4,        // erdma_map_mr_sg: does not sync a longer list
    tells_read_depth: false,  // erdma_cm_upcall
    ..CAREFUL
};

const HFI1: Provider = Provider {
    name: Some("hfi1"),
    usable: false, // rvt_rkey_ok: key 0 would open all kernel memory to the peer
    ..CAREFUL
};

const HNS: Provider = Provider {
    name: Some("hns"),
    inline: 32,              // fill_ext_sge_inl_data: misplaces more
    reset: true,             // clear_qp
    pinner: Pinner::Ferry,   // mtr_alloc_bufs: would register memory of its own
    any_base: true,          // set_frmr_seg
    moves_base: true,        // set_frmr_seg
    fast_alignment: 128,     // hns_roce_map_mr_sg
    local_invalidate: false, // set_rc_opcode, hns_roce_map_mr_sg
    ..CAREFUL
};

const IONIC: Provider = Provider {
    name: Some("ionic"),
    inline: 128,              // ionic_prep_inline
    reset: false,             // ionic_reset_qp: can cost the next doorbell
    posts_atomics: false,     // ionic_prep_atomic: overwrites the operands
    pinner: Pinner::Provider, // ionic_reg_user_mr
    any_base: true,           // ionic_reg_user_mr
    moves_base: true,         // ionic_prep_reg
    reuses_keys: true,        // ionic_get_mrid
    ..CAREFUL
};

const IRDMA: Provider = Provider {
    name: Some("irdma"),
    inline: 96,            // irdma_uk_inline_send
    reset: false,          // irdma_modify_qp_roce: takes it for the error state
    serves_atomics: false, // irdma_post_send: never grants them
    pinner: Pinner::Ferry, // irdma_reg_user_mr: would crash
    any_base: true,        // irdma_post_send
    moves_base: true,      // irdma_post_send
    fast_pages: TWO_MIB,   // irdma_alloc_mr: a longer list may have two levels
    splits_pages: true,    // irdma_map_mr_sg
    tells_position: false, // irdma_query_qp
    marks_streams: true,   // irdma_connect
    ..CAREFUL
};

const MANA: Provider = Provider {
    name: Some("mana"),
    usable: false, // mana_ib_create_rc_qp: only for programs
    ..CAREFUL
};

const MLX4: Provider = Provider {
    name: Some("mlx4"),
    inline: 0,                // set_kernel_sq_size
    reset: true,              // __mlx4_ib_modify_qp
    unreliable: true,         // _mlx4_ib_post_send
    pinner: Pinner::Provider, // mlx4_ib_reg_user_mr
    any_base: false,          // mlx4_ib_reg_user_mr: sizes its pages by the address
    moves_base: true,         // set_reg_seg
    reuses_keys: false,       // mlx4_bitmap_free_range
    large_pages: true,        // set_reg_seg
    ..CAREFUL
};

const MLX5: Provider = Provider {
    name: Some("mlx5"),
    inline: 128,              // set_data_inl_seg
    reset: true,              // __mlx5_ib_modify_qp
    unreliable: true,         // handle_qpt_uc
    posts_atomics: false,     // handle_qpt_rc
    wide_requests: true,      // calc_sq_size
    pinner: Pinner::Provider, // create_real_mr
    any_base: true,           // create_real_mr
    moves_base: true,         // set_reg_mkey_seg
    reuses_keys: true,        // ib_frmr_pool_push: last in, first out
    large_pages: true,        // set_reg_mkey_seg
    ..CAREFUL
};

const MTHCA: Provider = Provider {
    name: Some("mthca"),
    inline: 0,             // mthca_set_qp_size
    reset: true,           // __mthca_modify_qp
    unreliable: true,      // mthca_create_qp
    pinner: Pinner::Ferry, // mthca_reg_user_mr: would crash
    fast_pages: 0,         // mthca_query_device
    ..CAREFUL
};

const OCRDMA: Provider = Provider {
    name: Some("ocrdma"),
    inline: 128,              // ocrdma_build_inline_sges
    reset: false,             // ocrdma_qp_state_change: keeps old completions
    pinner: Pinner::Provider, // ocrdma_reg_user_mr
    any_base: true,           // ocrdma_reg_user_mr
    reuses_keys: true,        // ocrdma_reg_mr: firmware chooses
    fast_pages: 0,            // ocrdma_build_reg: keeps the rights of earlier ones
    ..CAREFUL
};

const QEDR: Provider = Provider {
    name: Some("qedr"),
    inline: 128,              // qedr_prepare_sq_inline_data
    reset: false,             // qedr_modify_qp: keeps its place in the ring
    pinner: Pinner::Provider, // qedr_reg_user_mr
    any_base: true,           // qedr_reg_user_mr
    moves_base: true,         // qedr_prepare_reg
    reuses_keys: true,        // qed_rdma_bmap_alloc_id: the lowest free one
    fast_pages: 8192,         // qedr_set_page: overwrites a longer list's directory
    large_pages: true,        // qedr_prepare_reg
    ..CAREFUL
};

const RXE: Provider = Provider {
    name: Some("rxe"),
    inline: 128,              // copy_inline_data_to_wqe
    reset: true,              // rxe_qp_reset
    unreliable: true,         // rxe_qp_chk_init
    fences: false,            // rxe_wqe_is_fenced: a resend waits for later READs
    cuts_reads: true,         // check_ack: fails with no status
    pinner: Pinner::Provider, // rxe_reg_user_mr
    any_base: true,           // rxe_reg_user_mr
    moves_base: true,         // rxe_reg_fast_mr
    reuses_keys: false,       // rxe_mr_init
    user_pages: ONE_KMALLOC,  // rxe_mr_init_user
    long_tables: true,        // rxe_mr_init_fast
    registers_again: true,    // req_retry
    uses_ip_stack: true,      // rxe_prepare
    ..CAREFUL
};

const SIW: Provider = Provider {
    name: Some("siw"),
    inline: 64,               // siw_copy_inline_sgl
    pinner: Pinner::Provider, // siw_reg_user_mr
    any_base: false,          // siw_reg_user_mr
    moves_base: true,         // siw_fastreg_mr
    reuses_keys: false,       // siw_mr_add_mem
    counts_extents: true,     // siw_map_mr_sg
    rewinds_tables: false,    // siw_tx_hdt
    uses_sockets: true,       // siw_create_listen
    ..CAREFUL
};

const USNIC: Provider = Provider {
    name: Some("usnic"),
    usable: false, // usnic_ib_create_qp: has no RC
    ..CAREFUL
};

const VMW_PVRDMA: Provider = Provider {
    name: Some("vmw_pvrdma"),
    inline: 0,                // pvrdma_create_qp
    reset: true,              // pvrdma_reset_qp
    pinner: Pinner::Provider, // pvrdma_reg_user_mr
    any_base: false,          // pvrdma_reg_user_mr
    moves_base: true,         // set_reg_seg
    reuses_keys: true,        // pvrdma_reg_user_mr: the host chooses
    user_pages: 262144,       // pvrdma_reg_user_mr
    fast_pages: 128,          // pvrdma_alloc_mr
    ..CAREFUL
};

impl Provider {
    /// # Safety
    ///
    /// `device` must be valid.
    pub(super) unsafe fn of(device: *mut sys::ib_device) -> &'static Self {
        // SAFETY: The device is valid, and its driver never changes.
        match unsafe { sys::ferry_shim_driver_id(device) } {
            sys::RDMA_DRIVER_BNXT_RE => &BNXT_RE,
            sys::RDMA_DRIVER_CXGB4 => &CXGB4,
            sys::RDMA_DRIVER_EFA => &EFA,
            sys::RDMA_DRIVER_ERDMA => &ERDMA,
            sys::RDMA_DRIVER_HFI1 => &HFI1,
            sys::RDMA_DRIVER_HNS => &HNS,
            sys::RDMA_DRIVER_IONIC => &IONIC,
            sys::RDMA_DRIVER_IRDMA => &IRDMA,
            sys::RDMA_DRIVER_MANA => &MANA,
            sys::RDMA_DRIVER_MLX4 => &MLX4,
            sys::RDMA_DRIVER_MLX5 => &MLX5,
            sys::RDMA_DRIVER_MTHCA => &MTHCA,
            sys::RDMA_DRIVER_OCRDMA => &OCRDMA,
            sys::RDMA_DRIVER_QEDR => &QEDR,
            sys::RDMA_DRIVER_RXE => &RXE,
            sys::RDMA_DRIVER_SIW => &SIW,
            sys::RDMA_DRIVER_USNIC => &USNIC,
            sys::RDMA_DRIVER_VMW_PVRDMA => &VMW_PVRDMA,
            _ => &CAREFUL,
        }
    }
}

impl Default for &'static Provider {
    fn default() -> Self {
        &CAREFUL
    }
}
