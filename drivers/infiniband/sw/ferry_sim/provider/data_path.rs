// SPDX-License-Identifier: GPL-2.0

//! The verbs that post and poll.

use super::object::{
    adapter_of,
    number_of, //
};
use crate::{
    model::{
        profile::Profile,
        Completion,
        Extra,
        Model,
        Notice,
        Queue,
        Quirk,
        Registration,
        Remote,
        Request,
        Segment,
        Work, //
    },
    sys, //
};
use core::slice;
use kernel::{
    error::from_result,
    prelude::*, //
};

/// Fills the undefined fields of a completion. As an opcode, each looks like the other queue's.
const SEND_POISON: u8 = 0xa5;
const RECEIVE_POISON: u8 = 0x6b;

/// # Safety
///
/// If `count` is positive, `list` must have that many entries for all of `'a`.
unsafe fn segments<'a>(list: *const Segment, count: c_int) -> Result<&'a [Segment]> {
    match usize::try_from(count)? {
        0 => Ok(&[]),
        // SAFETY: The caller promises that many.
        count => Ok(unsafe { slice::from_raw_parts(list, count) }),
    }
}

/// Returns `None` for an opcode that no profile has.
///
/// # Safety
///
/// `raw` must be the start of the structure that its opcode calls for, whose region is ours.
unsafe fn decode(raw: *const sys::ib_send_wr) -> Option<Request> {
    // SAFETY: Each cast is to the structure of that opcode, and the unions hold plain integers.
    unsafe {
        let (rdma, atomic) = (
            raw.cast::<sys::ib_rdma_wr>(),
            raw.cast::<sys::ib_atomic_wr>(),
        );
        let target = || Remote {
            address: (*rdma).remote_addr,
            key: (*rdma).rkey,
        };
        let word = || Remote {
            address: (*atomic).remote_addr,
            key: (*atomic).rkey,
        };
        let work = match (*raw).opcode {
            sys::IB_WR_SEND => Work::Send(Extra::None),
            sys::IB_WR_SEND_WITH_IMM => Work::Send(Extra::Immediate((*raw).ex.imm_data)),
            sys::IB_WR_SEND_WITH_INV => Work::Send(Extra::Invalidate((*raw).ex.invalidate_rkey)),
            sys::IB_WR_RDMA_WRITE => Work::Write(target(), Extra::None),
            sys::IB_WR_RDMA_WRITE_WITH_IMM => {
                Work::Write(target(), Extra::Immediate((*raw).ex.imm_data))
            }
            sys::IB_WR_RDMA_READ | sys::IB_WR_RDMA_READ_WITH_INV => Work::Read(target()),
            sys::IB_WR_ATOMIC_FETCH_AND_ADD => Work::FetchAdd(word(), (*atomic).compare_add),
            sys::IB_WR_ATOMIC_CMP_AND_SWP => {
                Work::CompareSwap(word(), (*atomic).compare_add, (*atomic).swap)
            }
            sys::IB_WR_LOCAL_INV => Work::Invalidate((*raw).ex.invalidate_rkey),
            sys::IB_WR_REG_MR => {
                let request = &*raw.cast::<sys::ib_reg_wr>();
                Work::Register(Registration {
                    region: number_of(request.mr),
                    key: request.key,
                    rights: request.access as u32,
                    base: (*request.mr).iova,
                    len: (*request.mr).length,
                })
            }
            _ => return None,
        };
        let has = |flag: c_int| (*raw).send_flags & flag != 0;
        Some(Request {
            id: (*raw).__bindgen_anon_1.wr_id,
            work,
            signalled: has(sys::IB_SEND_SIGNALED),
            solicited: has(sys::IB_SEND_SOLICITED),
            inline: has(sys::IB_SEND_INLINE),
            spends: None,
        })
    }
}

/// Whether the chain is a WRITE and a SEND that cxgb4 would make one request of.
///
/// # Safety
///
/// `first` must be the chain of a running verb.
unsafe fn is_fused(first: *const sys::ib_send_wr) -> bool {
    // SAFETY: The contract of a verb covers the whole chain, and a list with one segment.
    unsafe {
        let (write, Some(send)) = (&*first, (*first).next.as_ref()) else {
            return false;
        };
        write.opcode == sys::IB_WR_RDMA_WRITE
            && write.num_sge <= 4
            && matches!(send.opcode, sys::IB_WR_SEND | sys::IB_WR_SEND_WITH_INV)
            && send.next.is_null()
            && send.num_sge == 1
            && (*send.sg_list).length == 16
    }
}

/// A request and its segments, as the profile's driver reads them.
///
/// # Safety
///
/// `raw` must be a request of the chain that starts at `first`, of a verb that runs for all of `'a`.
unsafe fn read_request<'a>(
    profile: &Profile,
    raw: *const sys::ib_send_wr,
    first: *const sys::ib_send_wr,
) -> Result<(Request, &'a [Segment])> {
    // SAFETY: The contract of a verb. A consumer of irdma must have a first segment or a null list.
    unsafe {
        let (mut request, wr) = (decode(raw).ok_or(EINVAL)?, &*raw);
        let takes_first = profile.has(Quirk::AlwaysTakesFirstSegment)
            && matches!(request.work, Work::Write(_, Extra::None) | Work::Read(_))
            && !request.inline
            && !wr.sg_list.is_null();
        let list = segments(wr.sg_list, wr.num_sge.max(takes_first.into()))?;
        if wr.opcode == sys::IB_WR_RDMA_READ_WITH_INV {
            request.spends = Some(if profile.has(Quirk::ReadInvalidatesNamedKey) {
                wr.ex.invalidate_rkey
            } else {
                list.first().map_or(0, |sink| sink.lkey)
            });
        }
        if let Work::FetchAdd(_, addend) = &mut request.work {
            if profile.has(Quirk::WrongOperands) {
                *addend = 0;
            }
        }
        if profile.has(Quirk::FusesWriteAndSend) && raw == first && is_fused(first) {
            request.inline = false;
        }
        Ok((request, list))
    }
}

/// Hands each request of a chain to `post`, which returns the next, until one fails.
///
/// # Safety
///
/// `bad` must be null or valid for writing.
unsafe fn walk<T>(
    mut request: *const T,
    bad: *mut *const T,
    mut post: impl FnMut(*const T) -> Result<*const T>,
) -> c_int {
    while !request.is_null() {
        match post(request) {
            Ok(next) => request = next,
            Err(error) => {
                // SAFETY: The caller vouches for it.
                if let Some(bad) = unsafe { bad.as_mut() } {
                    *bad = request;
                }
                return error.to_errno();
            }
        }
    }
    0
}

/// Lets `post` add requests to a queue, and rings its doorbell even if that failed part of the way.
///
/// # Safety
///
/// `raw` must be one of our queue pairs.
unsafe fn post_on(
    raw: *mut sys::ib_qp,
    queue: Queue,
    post: impl FnOnce(&mut Model, u32) -> c_int,
) -> c_int {
    // SAFETY: The caller vouches for the queue pair.
    let (adapter, number) = unsafe { (adapter_of((*raw).device), number_of(raw)) };
    let (result, due) =
        adapter.with(|model| (post(model, number), model.ring_doorbell(number, queue)));
    if let Some(number) = due {
        adapter.deliver(|| Some((number, Notice::Completion)));
    }
    result
}

/// # Safety
///
/// The contract of a verb.
pub(super) unsafe extern "C" fn post_send(
    raw: *mut sys::ib_qp,
    first: *const sys::ib_send_wr,
    bad: *mut *const sys::ib_send_wr,
) -> c_int {
    // SAFETY: The contract of a verb covers the whole chain.
    unsafe {
        let profile = adapter_of((*raw).device).profile;
        post_on(raw, Queue::Send, |model, number| {
            walk(first, bad, |wr| {
                let (request, list) = read_request(profile, wr, first)?;
                model.post_send(number, request, list)?;
                Ok((*wr).next.cast_const())
            })
        })
    }
}

/// # Safety
///
/// `first` and `bad` must be the arguments of a verb that posts receives.
unsafe fn walk_receives(
    first: *const sys::ib_recv_wr,
    bad: *mut *const sys::ib_recv_wr,
    mut post: impl FnMut(u64, &[Segment]) -> Result,
) -> c_int {
    // SAFETY: The contract of a verb covers the whole chain.
    unsafe {
        walk(first, bad, |wr| {
            post(
                (*wr).__bindgen_anon_1.wr_id,
                segments((*wr).sg_list, (*wr).num_sge)?,
            )?;
            Ok((*wr).next.cast_const())
        })
    }
}

/// # Safety
///
/// The contract of a verb.
pub(super) unsafe extern "C" fn post_recv(
    raw: *mut sys::ib_qp,
    first: *const sys::ib_recv_wr,
    bad: *mut *const sys::ib_recv_wr,
) -> c_int {
    // SAFETY: The contract of a verb.
    unsafe {
        post_on(raw, Queue::Receive, |model, number| {
            walk_receives(first, bad, |id, list| model.post_receive(number, id, list))
        })
    }
}

/// # Safety
///
/// The contract of a verb.
pub(super) unsafe extern "C" fn post_srq_recv(
    raw: *mut sys::ib_srq,
    first: *const sys::ib_recv_wr,
    bad: *mut *const sys::ib_recv_wr,
) -> c_int {
    // SAFETY: The contract of a verb.
    unsafe {
        let number = number_of(raw);
        adapter_of((*raw).device)
            .with(|model| walk_receives(first, bad, |id, list| model.post_shared(number, id, list)))
    }
}

/// Writes the fields that the verbs define for this completion, and poisons the others.
///
/// # Safety
///
/// `out` must be valid for writing.
unsafe fn encode(entry: &Completion, out: *mut sys::ib_wc) {
    let poison = if entry.queue == Queue::Send {
        SEND_POISON
    } else {
        RECEIVE_POISON
    };
    // SAFETY: The caller vouches for the place. It holds only integers and raw pointers.
    let out = unsafe {
        out.write_bytes(poison, 1);
        &mut *out
    };
    out.__bindgen_anon_1.wr_id = entry.id;
    (out.status, out.vendor_err, out.qp) = (entry.status, 0, entry.handle as *mut sys::ib_qp);
    if entry.status != sys::IB_WC_SUCCESS {
        return;
    }
    out.opcode = entry.opcode;
    out.byte_len = entry.len.unwrap_or(out.byte_len);
    out.wc_flags = match entry.extra {
        Extra::None => 0,
        Extra::Immediate(value) => {
            out.ex.imm_data = value;
            sys::IB_WC_WITH_IMM as c_int
        }
        Extra::Invalidate(key) => {
            out.ex.invalidate_rkey = key;
            sys::IB_WC_WITH_INVALIDATE as c_int
        }
    };
}

/// # Safety
///
/// The contract of a verb.
pub(super) unsafe extern "C" fn poll_cq(
    raw: *mut sys::ib_cq,
    most: c_int,
    out: *mut sys::ib_wc,
) -> c_int {
    // SAFETY: The contract of a verb.
    let (adapter, number) = unsafe { (adapter_of((*raw).device), number_of(raw)) };
    let poll = |model: &mut Model| {
        model.monitor.verb("poll_cq")?;
        for count in 0..most {
            let Some(entry) = model.poll(number) else {
                return Ok(count);
            };
            // SAFETY: The consumer has room for `most` entries.
            unsafe { encode(&entry, out.add(count as usize)) };
        }
        Ok(most.max(0))
    };
    from_result(|| adapter.with(poll))
}

/// # Safety
///
/// The contract of a verb.
pub(super) unsafe extern "C" fn req_notify_cq(
    raw: *mut sys::ib_cq,
    flags: sys::ib_cq_notify_flags,
) -> c_int {
    // SAFETY: The contract of a verb.
    let (adapter, number) = unsafe { (adapter_of((*raw).device), number_of(raw)) };
    let solicited_only = flags & sys::IB_CQ_SOLICITED_MASK == sys::IB_CQ_SOLICITED;
    from_result(|| {
        let missed = adapter.with(|model| model.arm(number, solicited_only))?;
        Ok((missed && flags & sys::IB_CQ_REPORT_MISSED_EVENTS != 0).into())
    })
}
