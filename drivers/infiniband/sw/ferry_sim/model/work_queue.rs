// SPDX-License-Identifier: GPL-2.0

//! Send and receive queues, whose slots are freed only by polling.

use super::Segment;
use kernel::prelude::*;

/// Where a request's bytes are.
#[derive(Clone, Copy)]
pub(super) enum Data<'a> {
    Segments(&'a [Segment]),
    Inline(&'a [u8]),
}

impl Data<'_> {
    pub(super) fn uses(&self, key: u32) -> bool {
        matches!(self, Self::Segments(list) if list.iter().any(|segment| segment.lkey == key))
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Segments(list) => list.iter().map(|segment| segment.length as usize).sum(),
            Self::Inline(bytes) => bytes.len(),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Slot<T> {
    request: T,
    inline: bool,
    /// Of segments, or of inline bytes.
    count: usize,
}

/// A request passes the counters from the first to the last.
pub(super) struct WorkQueue<T> {
    slots: KVVec<Slot<T>>,
    segments: KVVec<Segment>,
    bytes: KVVec<u8>,
    pub(super) max_segments: usize,
    pub(super) max_inline: usize,
    posted: usize,
    executed: usize,
    /// Covered by a completion, its own or a later request's.
    reported: usize,
    freed: usize,
}

impl<T: Copy + Default> WorkQueue<T> {
    /// The sizes are within the device's limits.
    pub(super) fn new(depth: u32, segments: u32, inline: u32) -> Result<Self> {
        let [depth, max_segments, max_inline] = [depth, segments, inline].map(|size| size as usize);
        Ok(Self {
            slots: KVVec::from_elem(Slot::default(), depth, GFP_KERNEL)?,
            segments: KVVec::from_elem(Segment::default(), depth * max_segments, GFP_KERNEL)?,
            bytes: KVVec::zeroed(depth * max_inline, GFP_KERNEL)?,
            max_segments,
            max_inline,
            posted: 0,
            executed: 0,
            reported: 0,
            freed: 0,
        })
    }

    pub(super) fn is_full(&self) -> bool {
        self.posted - self.freed == self.slots.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.posted == self.freed
    }

    fn vacancy(&self) -> Option<usize> {
        self.posted
            .checked_rem(self.slots.len())
            .filter(|_| !self.is_full())
    }

    fn occupy(&mut self, slot: Slot<T>) -> Option<()> {
        let index = self.vacancy()?;
        *self.slots.get_mut(index)? = slot;
        self.posted += 1;
        Some(())
    }

    /// Returns `None` if the request does not fit.
    pub(super) fn push(&mut self, request: T, list: &[Segment]) -> Option<()> {
        let (start, count) = (self.vacancy()? * self.max_segments, list.len());
        let row = self.segments.get_mut(start..start + self.max_segments)?;
        row.get_mut(..count)?.copy_from_slice(list);
        self.occupy(Slot {
            request,
            inline: false,
            count,
        })
    }

    /// Adds a request with `count` bytes, which `fill` supplies.
    pub(super) fn push_inline(
        &mut self,
        request: T,
        count: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<()>,
    ) -> Option<()> {
        let start = self.vacancy()? * self.max_inline;
        let row = self.bytes.get_mut(start..start + self.max_inline)?;
        fill(row.get_mut(..count)?)?;
        self.occupy(Slot {
            request,
            inline: true,
            count,
        })
    }

    /// The oldest request that has not been executed.
    pub(super) fn next(&self) -> Option<(T, Data<'_>)> {
        self.waiting().next()
    }

    /// The requests that have not been executed.
    pub(super) fn waiting(&self) -> impl Iterator<Item = (T, Data<'_>)> {
        (self.executed..self.posted)
            .map_while(|count| self.at(count.checked_rem(self.slots.len())?))
    }

    fn at(&self, index: usize) -> Option<(T, Data<'_>)> {
        let slot = self.slots.get(index)?;
        let data = if slot.inline {
            Data::Inline(
                self.bytes
                    .get(index * self.max_inline..)?
                    .get(..slot.count)?,
            )
        } else {
            Data::Segments(
                self.segments
                    .get(index * self.max_segments..)?
                    .get(..slot.count)?,
            )
        };
        Some((slot.request, data))
    }

    /// Counts the next request as executed, and returns it.
    pub(super) fn take(&mut self) -> Option<T> {
        let (request, _) = self.next()?;
        self.executed += 1;
        Some(request)
    }

    /// Returns how many slots a completion that is made now will free.
    pub(super) fn report(&mut self) -> usize {
        self.executed - core::mem::replace(&mut self.reported, self.executed)
    }

    /// Treats the requests that no completion covers as if they had not been executed.
    pub(super) fn rewind(&mut self) {
        self.executed = self.reported;
    }

    pub(super) fn free(&mut self, slots: usize) {
        self.freed += slots;
    }

    pub(super) fn clear(&mut self) {
        (self.executed, self.reported, self.freed) = (self.posted, self.posted, self.posted);
    }
}
