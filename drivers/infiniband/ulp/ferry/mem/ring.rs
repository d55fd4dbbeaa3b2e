// SPDX-License-Identifier: GPL-2.0

//! A queue that allocates only when it is made.

use kernel::{
    alloc::{
        allocator::KVmalloc,
        Allocator, //
    },
    prelude::*, //
};

/// A double-ended queue of fixed capacity, for a handler that must not allocate.
pub struct Ring<T, A: Allocator = KVmalloc> {
    places: Vec<Option<T>, A>,
    head: usize,
    len: usize,
}

impl<T> Default for Ring<T> {
    fn default() -> Self {
        Self {
            places: KVVec::new(),
            head: 0,
            len: 0,
        }
    }
}

impl<T> Ring<T> {
    /// Makes an empty one. Sleeps, as dropping it may.
    pub fn with_capacity(capacity: usize) -> Result<Self> {
        Self::allocate(capacity)
    }
}

impl<T, A: Allocator> Ring<T, A> {
    /// As [`Ring::with_capacity`], from any allocator. With `Kmalloc`, any context may drop it.
    pub fn allocate(capacity: usize) -> Result<Self> {
        let mut places = Vec::with_capacity(capacity, GFP_KERNEL_ACCOUNT)?;
        for _ in 0..capacity {
            places.push(None, GFP_KERNEL_ACCOUNT)?;
        }
        Ok(Self {
            places,
            head: 0,
            len: 0,
        })
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// How many elements it can have.
    pub fn capacity(&self) -> usize {
        self.places.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether it has no room for another.
    pub fn is_full(&self) -> bool {
        self.len == self.places.len()
    }

    /// Gives `value` back if the ring is full.
    #[inline(always)]
    pub fn push_back(&mut self, value: T) -> Result<(), T> {
        self.fill(self.place_of(self.len), value)
    }

    /// As [`Ring::push_back`], for a value that is made in its place, unless the ring is full.
    #[inline(always)]
    pub(crate) fn push_with(&mut self, make: impl FnOnce() -> T) {
        let place = self.place_of(self.len);
        if let Some(empty @ None) = self.places.get_mut(place) {
            *empty = Some(make());
            self.len = self.len.wrapping_add(1);
        }
    }

    /// Gives `value` back if the ring is full.
    #[inline]
    pub fn push_front(&mut self, value: T) -> Result<(), T> {
        let place = self.place_of(self.places.len().saturating_sub(1));
        self.fill(place, value)?;
        self.head = place;
        Ok(())
    }

    /// Takes the first element.
    #[inline(always)]
    pub fn pop_front(&mut self) -> Option<T> {
        let value = self.places.get_mut(self.head)?.take()?;
        self.head = self.place_of(1);
        self.len = self.len.wrapping_sub(1);
        Some(value)
    }

    /// The element that is `index` places behind the front.
    #[inline]
    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        let place = (index < self.len).then(|| self.place_of(index))?;
        self.places.get_mut(place)?.as_mut()
    }

    /// The elements, from the front.
    #[inline]
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let (wrapped, front) = self
            .places
            .split_at_mut_checked(self.head)
            .unwrap_or_default();
        Iterator::chain(front.iter_mut(), wrapped).map_while(Option::as_mut)
    }

    /// Copies as many from the front as fit in `room`, and returns those.
    #[inline]
    pub(crate) fn copy_front<'a>(&mut self, room: &'a mut [T]) -> &'a [T]
    where
        T: Copy,
    {
        let pairs = room.iter_mut().zip(self.iter_mut());
        let count = pairs.map(|(to, from)| *to = *from).count();
        room.get(..count).unwrap_or_default()
    }

    /// The index of the first element that `wanted` picks.
    pub(crate) fn position(&mut self, mut wanted: impl FnMut(&T) -> bool) -> Option<usize> {
        self.iter_mut().position(|value| wanted(value))
    }

    /// Removes the first element that `wanted` picks, and keeps the order of the others.
    pub(crate) fn remove_first(&mut self, wanted: impl FnMut(&T) -> bool) -> Option<T> {
        let index = self.position(wanted)?;
        for behind in (0..index).rev() {
            let (a, b) = (self.place_of(behind), self.place_of(behind + 1));
            self.places.swap(a, b);
        }
        self.pop_front()
    }

    /// `index` is at most the capacity, which saves a division.
    #[inline(always)]
    fn place_of(&self, index: usize) -> usize {
        let place = self.head.wrapping_add(index);
        place.min(place.wrapping_sub(self.places.len()))
    }

    #[inline(always)]
    fn fill(&mut self, place: usize, value: T) -> Result<(), T> {
        let Some(empty @ None) = self.places.get_mut(place) else {
            return Err(value);
        };
        *empty = Some(value);
        self.len = self.len.wrapping_add(1);
        Ok(())
    }
}

#[kunit_tests(ferry_ring)]
mod tests {
    use super::*;

    #[test]
    fn keeps_order_across_the_wrap() -> Result {
        let mut ring = Ring::with_capacity(3)?;
        assert_eq!(ring.push_back(0), Ok(()));
        for next in 1..10 {
            assert_eq!(ring.push_back(next), Ok(()));
            assert_eq!(ring.get_mut(1).copied(), Some(next));
            assert_eq!(ring.get_mut(2), None);
            assert_eq!(ring.pop_front(), Some(next - 1));
        }
        assert_eq!(ring.len(), 1);
        Ok(())
    }

    #[test]
    fn a_full_ring_gives_the_value_back() -> Result {
        let mut ring = Ring::with_capacity(2)?;
        assert_eq!(ring.push_back('b'), Ok(()));
        assert_eq!(ring.push_front('a'), Ok(()));
        assert_eq!(ring.push_back('x'), Err('x'));
        assert_eq!(ring.push_front('y'), Err('y'));
        assert_eq!(ring.pop_front(), Some('a'));
        assert_eq!(ring.pop_front(), Some('b'));
        assert_eq!(ring.pop_front(), None);
        Ok(())
    }

    #[test]
    fn removes_from_the_middle() -> Result {
        let mut ring = Ring::with_capacity(4)?;
        for value in [4, 3, 2, 1] {
            assert_eq!(ring.push_front(value), Ok(()));
        }
        assert_eq!(ring.remove_first(|&value| value > 2), Some(3));
        assert_eq!(ring.remove_first(|&value| value == 3), None);
        assert!(core::iter::from_fn(|| ring.pop_front()).eq([1, 2, 4]));
        Ok(())
    }

    #[test]
    fn no_capacity_is_both_full_and_empty() {
        let mut ring = Ring::default();
        assert_eq!(ring.push_back(1), Err(1));
        assert_eq!(ring.push_front(1), Err(1));
        assert_eq!(ring.pop_front(), None);
    }
}
