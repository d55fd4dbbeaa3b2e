// SPDX-License-Identifier: GPL-2.0

//! The send queue: building a chain of requests, and posting it.

use super::{
    mr::{
        DEAD,
        NEW,
        POSTED,
        VALID, //
    },
    page_io::{
        Loan,
        Window,
        WINDOW_REQUESTS, //
    },
    request::Request,
    slots::{
        Slots,
        NO_TICKET, //
    },
    Action,
    Buffer,
    Capacity,
    Claim,
    Finished,
    Operation,
    Payload,
    ProtectionDomain,
    QueuePair,
    Status, //
};
use crate::sys;
use core::{
    mem,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::atomic::{
        Full,
        Release, //
    }, //
};

/// The most requests behind one doorbell.
const MAX_CHAIN: u32 = 32;

pub(super) struct Posted {
    cookie: u64,
    action: Action,
    prefix: Option<Buffer>,
    payload: Payload,
    inline: bool,
    loan: Option<Loan>,
    /// The ticket of the request before it, if that one is not signalled.
    follows: Option<u64>,
}

impl Posted {
    pub(super) fn of_pages(cookie: u64, action: Action, payload: Payload, loan: Loan) -> Self {
        Self {
            cookie,
            action,
            prefix: None,
            payload,
            inline: false,
            loan: Some(loan),
            follows: None,
        }
    }

    /// The device has finished with it, since it is leaving its slot. Its window goes to `windows`.
    fn finish(
        &mut self,
        claim: &Claim,
        status: Status,
        windows: &mut KVec<Window>,
    ) -> Finished<'_> {
        if let Some(list) = &mut self.payload.pages {
            // SAFETY: The loan was made for this list on this queue pair's device, and a request leaves
            // its slot only when the device has finished with it.
            let end = |loan: Loan| unsafe { loan.end(list, claim) };
            keep_window(windows, self.loan.take().and_then(end));
        }
        if !self.inline {
            buffers_mut(&mut self.prefix, &mut self.payload)
                .for_each(|buffer| buffer.sync_for_cpu(claim));
        }
        if let Some(key) = self
            .payload
            .ranges
            .first()
            .filter(|_| self.action.is_local())
        {
            let registered = self.action == Action::Register && status.is_success();
            key.mr
                .key
                .state
                .store(if registered { VALID } else { DEAD }, Release);
        }
        Finished::Send {
            cookie: self.cookie,
            prefix: self.prefix.take(),
            payload: &mut self.payload,
            status,
        }
    }
}

fn buffers_mut<'a>(
    prefix: &'a mut Option<Buffer>,
    payload: &'a mut Payload,
) -> impl Iterator<Item = &'a mut Buffer> {
    [prefix, &mut payload.header, &mut payload.body]
        .into_iter()
        .flatten()
}

fn keep_window(windows: &mut KVec<Window>, window: Option<Window>) {
    if let Some(window) = window {
        // It came from there, so there is room and it is not dropped.
        let _ = windows.push_within_capacity(window);
    }
}

/// # Invariants
///
/// The `n`th element of `chain` and the `n`th row of `segments` describe the memory of a slot, and
/// have not been posted. A request with no ticket comes before one that has a slot.
pub(super) struct SendQueue {
    pub(super) slots: Slots<Posted>,
    pub(super) inline_limit: usize,
    chain: KVec<Request>,
    segments: KVec<sys::ib_sge>,
    /// The length of a row of `segments`. Never 0, since cxgb4 looks at an empty list.
    row: usize,
    /// The idle ones. There is one for each slot, unless `window_pages` is 0.
    pub(super) windows: KVec<Window>,
    pub(super) window_pages: u32,
    /// Whether a completion also stands for the requests before it.
    in_order: bool,
    /// The place in the chain of the last request that has a slot, if that need not be signalled.
    quiet_tail: Option<usize>,
}

impl SendQueue {
    pub(super) fn new(capacity: &Capacity, in_order: bool) -> Result<Self> {
        let (depth, row) = (capacity.sends, capacity.send_segments.max(1) as usize);
        let chain = depth
            .saturating_mul(capacity.requests_per_send())
            .min(MAX_CHAIN) as usize;
        Ok(Self {
            slots: Slots::new(depth)?,
            inline_limit: 0,
            chain: KVec::with_capacity(chain, GFP_KERNEL_ACCOUNT)?,
            segments: KVec::from_elem(Default::default(), chain * row, GFP_KERNEL_ACCOUNT)?,
            row,
            windows: KVec::new(),
            window_pages: capacity.window_pages,
            in_order,
            quiet_tail: None,
        })
    }

    pub(super) fn keep_window(&mut self, window: Option<Window>) {
        keep_window(&mut self.windows, window);
    }

    /// The segments of the next request in the chain.
    pub(super) fn next_row(&mut self) -> Result<&mut [sys::ib_sge]> {
        self.segments
            .chunks_mut(self.row)
            .nth(self.chain.len())
            .ok_or(ENOSPC)
    }

    /// Adds a request whose segments are in the next row. With room, this cannot fail.
    #[inline(always)]
    pub(super) fn append(
        &mut self,
        mut request: Request,
        mut posted: Posted,
        quiet: bool,
    ) -> Result {
        // The last of a chain is always signalled, so no request waits for one that may never come.
        if let Some(before) = self
            .quiet_tail
            .take()
            .and_then(|place| self.chain.get_mut(place))
        {
            before.header().send_flags &= !sys::IB_SEND_SIGNALED;
            posted.follows = Some(before.ticket());
        }
        let quiet = quiet && self.in_order && !posted.action.is_local();
        self.quiet_tail = quiet.then_some(self.chain.len());
        request.header().__bindgen_anon_1.wr_id = self.slots.insert(posted).map_err(|_| ENOSPC)?;
        // INVARIANT: The memory has its slot, and this row.
        Ok(self.chain.push_within_capacity(request)?)
    }

    /// Adds a request that has no memory, and completes only if it fails.
    pub(super) fn append_aide(&mut self, mut request: Request) -> Result {
        request.header().__bindgen_anon_1.wr_id = NO_TICKET;
        Ok(self.chain.push_within_capacity(request)?)
    }

    /// Hands over the request that has completed, and the unsignalled ones before it.
    pub(super) fn complete(
        &mut self,
        ticket: u64,
        mut status: Status,
        claim: &Claim,
        take: &mut impl FnMut(Finished<'_>),
    ) {
        if ticket == NO_TICKET {
            return take(Finished::Aide(status));
        }
        let mut next = Some(ticket);
        while let Some(ticket) = next.take() {
            self.slots.end(ticket, |posted| {
                next = posted.follows;
                take(posted.finish(claim, status, &mut self.windows));
            });
            // The device got as far as that request, unless it only flushed it.
            if status.code != Status::FLUSHED {
                status = Status::new(Status::SUCCESS);
            }
        }
    }

    pub(super) fn strand(&mut self, claim: &Claim) {
        for posted in self.slots.values_mut() {
            buffers_mut(&mut posted.prefix, &mut posted.payload).for_each(|buffer| buffer.leak());
            // It stays mapped.
            if let Some(pages) = posted.payload.pages.take() {
                claim.count_leaked_bytes(pages.len());
                pages.leak();
            }
        }
    }

    /// Hands over every request as flushed.
    ///
    /// # Safety
    ///
    /// The device must have forgotten them, or their memory have been leaked.
    pub(super) unsafe fn abandon(&mut self, claim: &Claim, take: &mut impl FnMut(Finished<'_>)) {
        self.chain.clear();
        self.quiet_tail = None;
        let flushed = Status::new(Status::FLUSHED);
        self.slots
            .drain(|mut posted| take(posted.finish(claim, flushed, &mut self.windows)));
    }
}

/// Fills `list` and counts its entries, unless it is too short or some memory is not the domain's.
pub(super) fn gather<'a>(
    list: &mut [sys::ib_sge],
    pd: &ProtectionDomain,
    buffers: impl Iterator<Item = &'a Buffer>,
    ranges: &[super::RegionRange],
    inline: bool,
) -> Result<c_int> {
    let (mut entries, mut count) = (list.iter_mut(), 0);
    let mut add = |addr, len: usize, lkey| -> Result {
        let length = len.try_into()?;
        *entries.next().ok_or(EINVAL)? = sys::ib_sge { addr, length, lkey };
        count += 1;
        Ok(())
    };
    for buffer in buffers {
        buffer
            .is_for(pd.claim().device())
            .then_some(())
            .ok_or(EINVAL)?;
        for segment in buffer.segments(0..usize::MAX) {
            // Inline data is copied by the CPU during the post.
            let address = if inline {
                segment.cpu as u64
            } else {
                segment.dma
            };
            add(address, segment.len, pd.local_key())?;
        }
    }
    for range in ranges {
        pd.registry().holds(range).then_some(()).ok_or(EINVAL)?;
        // To some devices a length of 0 means 2 GiB.
        if !range.is_empty() {
            // It may have been revoked while it waited, and its key given to another region.
            range.is_valid().then_some(()).ok_or(ENOENT)?;
            add(range.address(), range.len(), range.mr.key.lkey)?;
        }
    }
    Ok(count)
}

impl QueuePair {
    /// How many more requests can be staged before the next [`QueuePair::ring_doorbell`].
    pub(crate) fn room_in_chain(&self) -> usize {
        let SendQueue {
            chain,
            slots,
            window_pages,
            ..
        } = &self.sends;
        let aides = if *window_pages > 0 {
            WINDOW_REQUESTS as usize
        } else {
            0
        };
        slots
            .room()
            .min((chain.capacity() - chain.len()).saturating_sub(aides))
    }

    pub(crate) fn sends_posted(&self) -> usize {
        self.sends.slots.used()
    }

    /// Adds a request on `prefix` and then `payload` to the chain, and returns whether it goes
    /// inline. The payload is moved out, unless there is no room or it does not fit this queue pair.
    ///
    /// Fails with `EAGAIN` if its pages cannot be mapped now.
    pub(crate) fn stage(
        &mut self,
        cookie: u64,
        operation: Operation,
        mut prefix: Option<Buffer>,
        payload: &mut Payload,
    ) -> Result<bool> {
        if self.room_in_chain() == 0 {
            return Err(ENOSPC);
        }
        if payload.pages.is_some() {
            return self.stage_pages(cookie, operation, payload).map(|()| false);
        }
        let (action, pd, queue) = (operation.action, self.cq.pd(), &mut self.sends);
        let buffers = || {
            [&prefix, &payload.header, &payload.body]
                .into_iter()
                .flatten()
        };
        // siw refuses an empty inline SEND, and one that invalidates.
        let inline = payload.ranges.is_empty()
            && !action.fills_payload()
            && !matches!(action, Action::SendInvalidate(_))
            && (1..=queue.inline_limit).contains(&buffers().map(Buffer::len).sum());

        let row = queue.next_row()?;
        let mut count = gather(row, pd, buffers(), &payload.ranges, inline)?;
        // siw wants exactly one segment in a READ, even in an empty one.
        if count == 0 && action.fills_payload() && pd.claim().device().limits().iwarp {
            *row.first_mut().ok_or(ENOSPC)? = sys::ib_sge::default();
            count = 1;
        }
        let mut request = Request::new(operation, payload, inline)?;
        if let Some(range) = payload.ranges.first().filter(|_| action.is_local()) {
            let state = &range.mr.key.state;
            // From here on the region's pointer stays valid until the request has finished.
            let ready = match action {
                Action::Register => state.cmpxchg(NEW, POSTED, Full).is_ok(),
                _ => !range.is_new() && !range.is_being_registered(),
            };
            ready.then_some(()).ok_or(EINVAL)?;
        }

        if !inline {
            buffers_mut(&mut prefix, payload).for_each(|buffer| buffer.sync_for_device(pd.claim()));
        }
        request.header().num_sge = if action.is_local() { 0 } else { count };
        let posted = Posted {
            cookie,
            action,
            prefix,
            payload: mem::take(payload),
            inline,
            loan: None,
            follows: None,
        };
        queue.append(request, posted, operation.quiet)?;
        Ok(inline)
    }

    /// Posts the staged requests as one chain.
    ///
    /// After a failure the queue pair is of no more use. What it refused comes back when it is
    /// reset or destroyed, because some providers fail a post and carry it out all the same.
    pub(crate) fn ring_doorbell(&mut self) -> Result {
        self.sends.quiet_tail = None;
        let SendQueue {
            chain,
            segments,
            row,
            ..
        } = &mut self.sends;
        let (mut first, rows) = (ptr::null_mut(), segments.as_mut_ptr());
        for (place, request) in chain.iter_mut().enumerate().rev() {
            request.header().next = first;
            request.header().sg_list = rows.wrapping_add(place * *row);
            first = ptr::from_mut(request).cast();
        }
        if first.is_null() {
            return Ok(());
        }
        // Some error paths leave this as it is.
        let mut bad = first.cast_const();
        // SAFETY: We own the queue pair. The chain and its lists are valid for the call, and by the
        // invariant of `SendQueue` their memory stays in slots until the device has finished.
        let result = to_result(unsafe { sys::ferry_shim_post_send(self.raw, first, &mut bad) });
        if result.is_err() {
            let refused = chain
                .iter()
                .skip_while(|&request| !ptr::addr_eq(request, bad));
            self.refused += refused
                .filter(|request| request.ticket() != NO_TICKET)
                .count();
        }
        chain.clear();
        result
    }
}
