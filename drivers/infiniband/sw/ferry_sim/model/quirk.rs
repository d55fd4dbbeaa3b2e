// SPDX-License-Identifier: GPL-2.0

//! What some drivers do and their attributes do not tell, each with the function that shows it.

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Quirk {
    /// `mana_ib_create_rc_qp`: only userspace gets a queue pair.
    NoKernelQueuePairs,
    /// `rvt_rkey_ok`: with key 0 a peer of a kernel's queue pair reaches all memory.
    OpensAllMemory,
    /// `handle_qpt_uc`, `_mlx4_ib_post_send`, `mthca_create_qp`: the kernel can have UC.
    HasUc,
    /// `erdma_qp_validate_cap`.
    NeedsReceives,
    /// `ionic_qp_rq_init`: neither queue may have 0 segments.
    NeedsSegments,
    /// `calc_sq_size`: the send queue's limit is in bytes, and `max_qp_wr` assumes narrow requests.
    SendQueueInBytes,
    /// `ocrdma_set_qp_params`.
    RefusesMtu256,
    /// `qedr_poll_cq`: destroying a queue pair leaves its entries in the completion queues.
    KeepsCompletions,
    NoLastWqeEvent,

    /// The driver and the device disagree about a queue pair that was reset.
    SpentByReset,
    /// `qedr_update_qp_state`.
    ResetsOnlyFromError,
    /// `irdma_modify_qp_roce`: asking for RESET gives the error state.
    ResetIsError,

    /// `set_kernel_sq_size` of mlx4: any inline size is accepted, and 0 is reported.
    ReportsNoInline,
    /// `bnxt_qplib_put_inline`.
    InlineGoesEmpty,
    /// `fill_ext_sge_inl_data`.
    InlineWrongAbove32,
    /// `c4iw_post_send`: a WRITE that is chained to just one SEND of 16 bytes is never inline.
    FusesWriteAndSend,
    /// `irdma_uk_rdma_write`, `irdma_uk_rdma_read`: `sg_list[0]` counts even if `num_sge` is 0.
    AlwaysTakesFirstSegment,
    /// `ionic_prep_pld`.
    EmptySegmentIs2Gib,
    /// `erdma_push_one_sqe`: not even an empty READ may have none.
    ReadNeedsSegment,
    /// `erdma_push_one_sqe`: a READ invalidates `ex.invalidate_rkey`, and not its segment's key.
    ReadInvalidatesNamedKey,
    /// `bnxt_re_build_atomic_wqe`, `ionic_prep_atomic`: an atomic does not add what was asked.
    WrongOperands,
    /// `erdma_cm_upcall`: only a request to connect tells READ depths.
    RepliesLackDepths,

    /// `set_rc_opcode`.
    NoLocalInvalidate,
    /// `mlx5_ib_post_send`, `bnxt_re_build_inv_wqe`: it does not wait for earlier requests.
    InvalidateOvertakes,
    /// `hns_roce_map_mr_sg`.
    MappingSleeps,
    /// `hns_roce_map_mr_sg`, which checks only an offset that is passed apart from the list.
    RegionsStartAt128,
    /// `irdma_post_send`, `qedr_set_page`: a longer list than this maps the wrong memory.
    SoundPages(usize),
    /// `ocrdma_build_reg`: a fast registration's base must stay its first DMA address.
    BaseIsDmaAddress,
    /// `irdma_post_send`: a fast registration never allows atomics.
    FastRegionsLackAtomics,

    /// `irdma_reg_user_mr` and `mthca_reg_user_mr` crash without it, and `mtr_alloc_bufs` of hns
    /// registers memory of its own.
    UserRegionsNeedUdata,
    /// `mlx4_ib_reg_user_mr`: pages are sized for the address, and then counted from the base.
    OtherBaseMapsWrong,
    /// `pvrdma_reg_user_mr`: the device is given the address, whatever the base.
    IgnoresUserBase,

    /// `ib_frmr_pool_pop`: a user region gets the key of the last one of about its size that went.
    PoolsUserKeys,
    /// `qed_rdma_bmap_alloc_id`, `alloc_mr_key`, `ionic_get_mrid`. Also assumed of any firmware.
    LowestFreeIndex,
    /// `assign_mkey_variant`, `ionic_get_mrid`: a key's last byte comes from a counter, and is not 0.
    CountsKeyByte,
}
