// SPDX-License-Identifier: GPL-2.0

//! The table in which posted requests wait for their completions.

use kernel::prelude::*;

/// The most slots in one table. A slot's number is the low bits of its ticket.
const MAX_SLOTS: u64 = 1 << 24;

/// No slot has this number.
pub(super) const NO_TICKET: u64 = MAX_SLOTS - 1;

/// A fixed number of slots, each named by a ticket that is good for one use.
///
/// Providers complete out of order, and can report a request after a reset has taken it back. A
/// ticket copes with both.
pub(super) struct Slots<T> {
    slots: KVVec<Option<(u64, T)>>,
    free: KVVec<u32>,
    issued: u64,
}

impl<T> Slots<T> {
    pub(super) fn new(count: u32) -> Result<Self> {
        if u64::from(count) > NO_TICKET {
            return Err(EINVAL);
        }
        let mut slots = KVVec::with_capacity(count as usize, GFP_KERNEL_ACCOUNT)?;
        let mut free = KVVec::with_capacity(count as usize, GFP_KERNEL_ACCOUNT)?;
        for number in (0..count).rev() {
            slots.push(None, GFP_KERNEL_ACCOUNT)?;
            free.push(number, GFP_KERNEL_ACCOUNT)?;
        }
        Ok(Self {
            slots,
            free,
            issued: 0,
        })
    }

    pub(super) fn used(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    pub(super) fn room(&self) -> usize {
        self.free.len()
    }

    /// Returns the ticket, or gives `value` back if the table is full.
    #[inline(always)]
    pub(super) fn insert(&mut self, value: T) -> Result<u64, T> {
        let Some(number) = self.free.pop() else {
            return Err(value);
        };
        let Some(slot) = self.slots.get_mut(number as usize) else {
            return Err(value);
        };
        self.issued = self.issued.wrapping_add(MAX_SLOTS);
        let ticket = self.issued | u64::from(number);
        *slot = Some((ticket, value));
        Ok(ticket)
    }

    /// Returns `None` for a ticket that is unknown or used.
    pub(super) fn remove(&mut self, ticket: u64) -> Option<T> {
        let number = (ticket % MAX_SLOTS) as u32;
        let slot = self.slots.get_mut(number as usize)?;
        let (_, value) = slot.take_if(|(held, _)| *held == ticket)?;
        // There is room for every number.
        let _ = self.free.push_within_capacity(number);
        Some(value)
    }

    /// As [`Slots::remove`], for a value that is too large to move: `last_use` has it where it is.
    pub(super) fn end<R>(&mut self, ticket: u64, last_use: impl FnOnce(&mut T) -> R) -> Option<R> {
        let number = (ticket % MAX_SLOTS) as u32;
        let slot = self.slots.get_mut(number as usize)?;
        let (_, value) = slot.as_mut().filter(|(held, _)| *held == ticket)?;
        let result = last_use(value);
        *slot = None;
        // There is room for every number.
        let _ = self.free.push_within_capacity(number);
        Some(result)
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().flatten().map(|(_, value)| value)
    }

    /// Empties the table.
    pub(super) fn drain(&mut self, mut take: impl FnMut(T)) {
        for number in 0..self.slots.len() {
            if let Some(&Some((ticket, _))) = self.slots.get(number) {
                self.remove(ticket).map(&mut take);
            }
        }
    }
}

#[kunit_tests(ferry_slots)]
mod tests {
    use super::*;

    #[test]
    fn holds_exactly_its_size() -> Result {
        let mut slots = Slots::new(2)?;
        let first = slots.insert('a').map_err(|_| EIO)?;
        let second = slots.insert('b').map_err(|_| EIO)?;
        assert_eq!(slots.insert('c'), Err('c'));
        assert_eq!(slots.remove(second), Some('b'));
        assert_eq!((slots.used(), slots.room()), (1, 1));
        assert_eq!(slots.remove(first), Some('a'));
        Ok(())
    }

    #[test]
    fn a_stale_ticket_takes_nothing() -> Result {
        let mut slots = Slots::new(1)?;
        let stale = slots.insert(1).map_err(|_| EIO)?;
        let mut drained = 0;
        slots.drain(|value| drained += value);
        assert_eq!(drained, 1);

        let fresh = slots.insert(2).map_err(|_| EIO)?;
        assert_eq!(slots.remove(stale), None);
        assert_eq!(slots.remove(u64::MAX), None);
        assert_eq!(slots.remove(fresh), Some(2));
        assert_eq!(slots.remove(fresh), None);

        let last = slots.insert(3).map_err(|_| EIO)?;
        assert_eq!(slots.end(fresh, |value| *value), None);
        assert_eq!(slots.end(last, |value| *value), Some(3));
        assert_eq!(slots.end(last, |value| *value), None);
        assert_eq!(slots.room(), 1);
        Ok(())
    }
}
