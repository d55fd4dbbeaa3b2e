// SPDX-License-Identifier: GPL-2.0

//! Turns block requests into calls. Nothing here knows of paths: a call just takes longer.

use crate::{
    block,
    protocol::{Op, MAX_BYTES},
};
use core::mem;
use ferry::{Call, CallHandler, Caller, Direction, Ended, PageList};
use kernel::{
    block::mq::{Operations, Request},
    page::PAGE_SIZE,
    prelude::*,
    sync::{aref::ARef, new_spinlock_irq, Arc, ArcBorrow, SpinLockIrq, SpinLockIrqGuard},
};

/// One tag's request. One whose memory has gaps takes several calls, one after another.
#[derive(Default)]
struct Slot {
    request: Option<ARef<Request<Queue>>>,
    /// Stands for the request's pages. A call takes it along, and brings it back.
    list: PageList,
    /// How many bytes the calls so far have asked for, and how many follow those.
    asked: usize,
    rest: usize,
}

impl Slot {
    fn queue_call(&mut self, caller: &Caller, tag: u64) -> Result {
        let request = self.request.as_ref().ok_or(EINVAL)?;
        let (op, offset, len) = block::command_of(request)?;
        let command = op.at(offset + self.asked as u64);
        let mut call = Call::new(&command);
        call.tag = tag;
        if len > 0 {
            // SAFETY: `queue_rq` never returns an error.
            self.rest = unsafe { self.list.borrow_request(request, self.asked) }?;
            self.asked += self.list.len();
            let direction = match op {
                Op::Read => Direction::FromServer,
                _ => Direction::ToServer,
            };
            call.bulk = Some((direction, mem::take(&mut self.list)));
        }
        caller.queue(call).map(drop).map_err(|refused| {
            if let Some(list) = refused.payload.pages {
                self.list = list;
            }
            refused.error
        })
    }
}

/// Ends the request of a slot that has no call out.
fn end(mut slot: SpinLockIrqGuard<'_, Slot>, result: Result) {
    slot.list.clear();
    (slot.asked, slot.rest) = (0, 0);
    let request = slot.request.take();
    drop(slot);
    if let Some(request) = request {
        // SAFETY: Only the slot and its list had references, and the list was back and is cleared.
        unsafe { block::end(request, result) };
    }
}

pub(crate) struct Slots(KVec<Pin<KBox<SpinLockIrq<Slot>>>>);

impl Slots {
    pub(crate) fn new(depth: u32) -> Result<Self> {
        let (mut slots, pages) = (KVec::new(), (MAX_BYTES / PAGE_SIZE) as u32);
        for _ in 0..depth {
            let slot = KBox::pin_init(new_spinlock_irq!(Slot::default()), GFP_KERNEL)?;
            slot.lock().list = PageList::for_block_io_on_any_device(pages, GFP_KERNEL)?;
            slots.push(slot, GFP_KERNEL)?;
        }
        Ok(Self(slots))
    }
}

impl CallHandler for Slots {
    fn ended(&self, caller: &Caller, ended: Ended<'_>) {
        let mut slot = self.0[ended.tag as usize].lock();
        let len = ended.pages.as_ref().map_or(0, PageList::len);
        match ended.pages {
            Some(list) => slot.list = list,
            None if slot.asked == 0 => {}
            // A broken device can still reach the pages, so they must not go on to other uses.
            None => return mem::forget(slot.request.take()),
        }
        let is_whole = (ended.moved == len).then_some(()).ok_or(EIO);
        let result = ended.result.and(is_whole);
        if result.is_err() || slot.rest == 0 {
            return end(slot, result);
        }
        match slot.queue_call(caller, ended.tag) {
            Ok(()) => drop(slot),
            failed => end(slot, failed),
        }
        caller.post_queued();
    }
}

pub(crate) struct Queue {
    pub(crate) caller: Arc<Caller>,
    pub(crate) slots: Arc<Slots>,
}

// With no handler for time-outs, the block layer lets a request wait for as long as the session does.
#[vtable]
impl Operations for Queue {
    type QueueData = Arc<Self>;

    fn queue_rq(queue: ArcBorrow<'_, Self>, request: ARef<Request<Self>>, is_last: bool) -> Result {
        let tag = block::tag_of(&request);
        let mut slot = queue.slots.0[tag].lock();
        slot.request = Some(request);
        // The caller has room for every tag, so it refuses only once the session has ended.
        match slot.queue_call(&queue.caller, tag as u64) {
            Ok(()) => drop(slot),
            failed => end(slot, failed),
        }
        if is_last {
            queue.caller.post_queued();
        }
        Ok(())
    }

    fn commit_rqs(queue: ArcBorrow<'_, Self>) {
        queue.caller.post_queued();
    }

    /// Never called: requests end where their replies arrive.
    fn complete(_: ARef<Request<Self>>) {}
}
