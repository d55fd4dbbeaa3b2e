// SPDX-License-Identifier: GPL-2.0

//! A queue of an exact size, which allocates only when it is made.

use kernel::prelude::*;

pub(super) struct Ring<T> {
    places: KVVec<T>,
    head: usize,
    len: usize,
}

impl<T: Copy + Default> Ring<T> {
    pub(super) fn new(size: u32) -> Result<Self> {
        Ok(Self {
            places: KVVec::from_elem(T::default(), size as usize, GFP_KERNEL)?,
            head: 0,
            len: 0,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns false if there is no room.
    pub(super) fn push(&mut self, value: T) -> bool {
        let size = self.places.len();
        if self.len == size {
            return false;
        }
        let tail = (self.head + self.len).checked_rem(size);
        if let Some(place) = tail.and_then(|tail| self.places.get_mut(tail)) {
            *place = value;
        }
        self.len += 1;
        true
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        let value = *self.places.get(self.head)?;
        self.head = (self.head + 1).checked_rem(self.places.len())?;
        Some(value)
    }

    /// Lets `keep` change each value, and drops those for which it returns false.
    pub(super) fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        for _ in 0..self.len {
            if let Some(mut value) = self.pop() {
                if keep(&mut value) {
                    self.push(value);
                }
            }
        }
    }
}
