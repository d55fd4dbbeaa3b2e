// SPDX-License-Identifier: GPL-2.0

//! Turning the operations of a send queue into work requests, and undoing that.

use super::{
    attachment::{
        batch_for,
        Attachment,
        Attachments, //
    },
    chain::{
        Chain,
        Gather, //
    },
    dma::SyncFor,
    grant_table::GrantTable,
    mr::{
        DEAD,
        NEW,
        POSTED,
        VALID, //
    },
    outbound::Outbound,
    page_io::PageIo,
    Action,
    Buffer,
    Capacity,
    FastRegs,
    Mtu,
    Operation,
    Payload,
    QueuePair,
    BATCH, //
};
use crate::sys;
use core::ops::Range;
use kernel::{
    dma::DataDirection,
    prelude::*,
    sync::atomic::{
        Full,
        Release, //
    }, //
};

/// The room for each request's prefix.
const PREFIX_SIZE: usize = 32;

/// All of a send queue that depends on its queue pair.
pub(super) struct RequestBuilder {
    pub(super) chain: Chain,
    /// A ring, in which SENDs end in their order on every provider.
    pub(super) prefixes: Outbound,
    next_prefix: usize,
    pub(super) copies: Outbound,
    /// By slot. Empty if there are no page lists.
    page_ios: KVVec<Option<PageIo>>,
    /// It comes after `page_ios`, whose regions must go before its domain.
    pub(super) fast_regs: FastRegs,
    pub(super) grants: GrantTable,
    pub(super) completions: KVec<sys::ib_wc>,
    pub(super) attachment: Option<Attachment>,
    pub(super) owner: Attachments,
    pub(super) capacity: Capacity,
    pub(super) inline_limit: usize,
    /// As the queue pair's.
    pub(super) mtu: Mtu,
    /// Whether a completion also stands for the requests before it.
    pub(super) in_order: bool,
}

// SAFETY: The pointers in the completions are never followed, and the scatterlists' only by the DMA
// API, from any thread.
unsafe impl Send for RequestBuilder {}

/// A request's number of segments, its length, and whether it goes inline.
type Described = (usize, usize, bool);

impl RequestBuilder {
    /// For a ring of that many `slots`, with `copies` bytes for small messages.
    pub(super) fn new(qp: &QueuePair, slots: usize, copies: usize) -> Result<Self> {
        let (capacity, claim, flags) = (qp.capacity, qp.pd().claim(), GFP_KERNEL_ACCOUNT);
        let mut page_ios = KVVec::new();
        while capacity.page_lists && page_ios.len() < slots {
            page_ios.push(None, flags)?;
        }
        let batch = batch_for(capacity.sends);
        let requests = capacity.requests_per_send() + u32::from(capacity.grants > 0);
        let chain = (batch * requests as usize).min(BATCH);
        let prefixes = capacity.sends as usize * PREFIX_SIZE * usize::from(capacity.prefixes);
        Ok(Self {
            chain: Chain::new(chain, capacity.send_segments)?,
            prefixes: Outbound::new(claim, prefixes)?,
            next_prefix: 0,
            copies: Outbound::new(claim, copies)?,
            page_ios,
            fast_regs: FastRegs::new(qp)?,
            grants: GrantTable::new(qp)?,
            completions: KVec::from_elem(Default::default(), batch, flags)?,
            attachment: None,
            owner: qp.attachments.clone(),
            capacity,
            inline_limit: qp.inline_limit,
            mtu: qp.mtu,
            in_order: !claim.limits().iwarp,
        })
    }

    /// Keeps `prefix` for the next request.
    #[inline(always)]
    fn keep_prefix(&mut self, prefix: &[u8]) -> Result<Range<usize>> {
        let start = self.next_prefix;
        if !prefix.is_empty() {
            self.prefixes.write(start, prefix)?;
            self.next_prefix = Some(start + PREFIX_SIZE)
                .filter(|&next| next < self.prefixes.0.size())
                .unwrap_or(0);
        }
        Ok(start..start + prefix.len())
    }

    /// For `len` bytes that are all in buffers.
    #[inline(always)]
    fn goes_inline(&self, action: Action, len: usize) -> bool {
        let provider = || self.fast_regs.pd.claim().limits().provider;
        // siw refuses an empty inline SEND, and one that invalidates.
        (1..=self.inline_limit).contains(&len)
            && match action {
                Action::Send | Action::SendImmediate(_) => true,
                Action::Write(_) | Action::WriteImmediate(..) => provider().inline_writes,
                _ => false,
            }
    }

    /// Overwrites the start of the last prefix, whose request is staged and does not go inline.
    pub(super) fn amend_prefix(&mut self, bytes: &[u8]) -> Result {
        let end = Some(self.next_prefix).filter(|&end| end > 0);
        let end = end.unwrap_or(self.prefixes.0.size());
        let start = end.checked_sub(PREFIX_SIZE).ok_or(EINVAL)?;
        let range = start..start + bytes.len();
        self.prefixes.write(start, bytes)?;
        // SAFETY: Under the domain's claim on its device, the buffer is still mapped.
        unsafe { self.prefixes.0 .0.sync(range, SyncFor::Device) };
        Ok(())
    }

    /// Fills in the next request, for a SEND or a WRITE of `copy` or else of `body`.
    #[inline(always)]
    pub(super) fn describe_send(
        &mut self,
        operation: &Operation,
        prefix: &[u8],
        body: Option<&Buffer>,
        copy: Range<usize>,
    ) -> Result<Described> {
        let prefix = self.keep_prefix(prefix)?;
        let (buffer, range) = match body {
            Some(body) if copy.is_empty() => (body, 0..body.len()),
            _ => (&self.copies.0, copy),
        };
        let len = prefix.len() + range.len();
        let (inline, (request, row)) =
            (self.goes_inline(operation.action, len), self.chain.next()?);
        request.set(operation, None)?;
        request.header().send_flags |= if inline { sys::IB_SEND_INLINE } else { 0 };
        let mut gather = Gather::new(row, &self.fast_regs.pd, inline);
        if !prefix.is_empty() {
            gather.add_buffer(&self.prefixes.0, prefix)?;
        }
        gather.add_buffer(buffer, range)?;
        Ok((gather.count, len, inline))
    }

    /// Fills in the next request, for the entry in the slot at `index`.
    pub(super) fn describe_any(
        &mut self,
        operation: &Operation,
        prefix: &[u8],
        payload: &mut Payload,
        index: usize,
    ) -> Result<Described> {
        let (action, len) = (operation.action, prefix.len() + payload.len());
        (self.chain.room() >= self.capacity.requests_per_send() as usize)
            .then_some(())
            .ok_or(ENOSPC)?;
        if let Some(list) = &mut payload.pages {
            let (start, prefix) = (self.next_prefix, self.keep_prefix(prefix)?);
            let [header, body] = [&payload.header, &payload.body]
                .map(|part| part.as_ref().map(|buffer| (buffer, 0..buffer.len())));
            let prefix = (!prefix.is_empty()).then_some((&self.prefixes.0, prefix));
            let head = [prefix, header, body];
            let place = self.page_ios.get_mut(index).ok_or(ERANGE)?;
            let (page_io, segments) =
                PageIo::start(&mut self.chain, &mut self.fast_regs, operation, &head, list)
                    // Each new try would go on round the ring, into prefixes that are in flight.
                    .inspect_err(|_| self.next_prefix = start)?;
            *place = Some(page_io);
            return Ok((segments, len, false));
        }
        let limits = self.fast_regs.pd.claim().limits();
        let pads = match action {
            // With none, siw keeps an old one, with which it would answer an empty READ.
            Action::Write(_) => limits.provider.uses_sockets,
            _ => action.fills_payload() && (limits.iwarp || limits.provider.pads_reads),
        };
        let inline = payload.ranges.is_empty() && self.goes_inline(action, len);
        let is_read_only = |buffer: &Buffer| matches!(buffer.0.direction, DataDirection::ToDevice);
        if action.fills_payload() && payload.buffers().any(is_read_only) {
            return Err(EINVAL);
        }
        let (prefix, pd) = (self.keep_prefix(prefix)?, &self.fast_regs.pd);
        let (request, row) = self.chain.next()?;
        let mut gather = Gather::new(row, pd, inline);
        gather.add_buffer(&self.prefixes.0, prefix)?;
        gather.add_payload(payload)?;
        if gather.count == 0 && pads {
            gather.add(0, 0, 0)?;
        }
        let local = payload.ranges.first().filter(|_| action.is_local());
        request.set(operation, local.map(|range| &range.mr.key))?;
        request.header().send_flags |= if inline { sys::IB_SEND_INLINE } else { 0 };
        let Some(range) = local else {
            return Ok((gather.count, len, inline));
        };
        // From here on the region's pointer stays valid until the request has finished.
        let ready = match action {
            Action::Register => range.mr.key.state.cmpxchg(NEW, POSTED, Full).is_ok(),
            _ => !range.is_new() && !range.is_being_registered(),
        };
        ready.then_some((0, len, false)).ok_or(EINVAL)
    }

    /// Splits the described request of `len` bytes before its last packet, if it is a READ that needs
    /// that. Returns how many segments the rest has, which is then the described one.
    ///
    /// rxe ends a READ that it has cut short as a success, and then flushes what is behind it. So the
    /// first part is not signalled, and the rest is one packet, which cannot be cut.
    #[inline]
    pub(super) fn split_read(
        &mut self,
        action: Action,
        segments: usize,
        len: usize,
    ) -> Option<usize> {
        (self.capacity.splits_reads && matches!(action, Action::Read(_))).then_some(())?;
        let before_last = len.checked_sub(1)? & !(self.mtu.bytes() as usize - 1);
        (before_last > 0).then_some(())?;
        self.chain.split(segments, before_last as u32)
    }

    /// Undoes [`RequestBuilder::describe_any`].
    ///
    /// # Safety
    ///
    /// The device must have finished with that request, or `payload` have lost its pages.
    pub(super) unsafe fn take_back(
        &mut self,
        action: Action,
        payload: &mut Payload,
        index: usize,
        succeeded: bool,
    ) {
        if let Some(list) = &mut payload.pages {
            if let Some(page_io) = self.page_ios.get_mut(index).and_then(Option::take) {
                // SAFETY: It was started for this slot's list, and the caller promises the rest.
                unsafe { page_io.end(&mut self.fast_regs, list) };
            }
        }
        if action.fills_payload() {
            payload
                .buffers_mut()
                .for_each(|buffer| buffer.sync(self.fast_regs.pd.claim(), SyncFor::Cpu));
        }
        if let Some(range) = payload.ranges.first().filter(|_| action.is_local()) {
            let registered = action == Action::Register && succeeded;
            range
                .mr
                .key
                .state
                .store(if registered { VALID } else { DEAD }, Release);
        }
    }
}
