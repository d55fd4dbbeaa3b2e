// SPDX-License-Identifier: GPL-2.0

//! Copying structures whose size the caller states, and that may differ from ours.

#![forbid(unsafe_code)]

use super::generated::*;
use core::marker::PhantomData;
use kernel::{
    prelude::*,
    uaccess::{
        UserSlice,
        UserSliceWriter, //
    }, //
};
use zerocopy::Immutable;

/// A structure of the ABI.
pub(crate) trait Growable: FromBytes + IntoBytes + Immutable {
    /// Its size when it was first released. This never changes.
    const FIRST_SIZE: usize;
}

macro_rules! first_sizes {
    ($($name:ty = $size:literal,)*) => {$(
        impl Growable for $name {
            const FIRST_SIZE: usize = $size;
        }
        static_assert!(size_of::<$name>() >= $size);
    )*};
}

first_sizes! {
    ferry_port = 112,
    ferry_gid = 104,
    ferry_list = 24,
    ferry_create = 168,
    ferry_endpoint = 128,
    ferry_connect = 64,
    ferry_reset = 8,
    ferry_status = 288,
    ferry_dial = 392,
    ferry_listen = 112,
    ferry_addresses = 328,
    ferry_answer = 280,
    ferry_shutdown = 8,
    ferry_region = 40,
    ferry_revoke = 8,
    ferry_segment = 16,
    ferry_op = 80,
    ferry_submit = 24,
    ferry_event = 32,
    ferry_reap = 40,
    ferry_survey_entry = 392,
    ferry_survey = 32,
    ferry_grant = 24,
    ferry_abort = 16,
    ferry_path = 56,
    ferry_path_entry = 88,
}

/// Unknown bytes are checked and written in pieces of this size.
const PIECE: usize = 64;

/// Elements of an array that are fetched in one copy.
const READ_AHEAD: usize = 8;

fn check_size<T: Growable>(size: u32) -> Result<usize> {
    let fits = size as usize >= T::FIRST_SIZE && size <= FERRY_MAX_STRUCT_SIZE;
    fits.then_some(size as usize).ok_or(EBADMSG)
}

/// For reserved fields, and for those that a flag leaves unused.
pub(crate) fn check_zero<T: IntoBytes + Immutable + ?Sized>(value: &T) -> Result {
    let zero = value.as_bytes().iter().all(|&byte| byte == 0);
    zero.then_some(()).ok_or(E2BIG)
}

pub(crate) fn check_flags(flags: u32, known: u32) -> Result {
    (flags & !known == 0).then_some(()).ok_or(EOPNOTSUPP)
}

fn stated_size<T: Growable>(from: UserPtr) -> Result<usize> {
    check_size::<T>(UserSlice::new(from, size_of::<u32>()).reader().read()?)
}

/// Builds a `T` from `size` bytes that `fill` supplies in order.
fn assemble<T: Growable>(size: usize, mut fill: impl FnMut(&mut [u8]) -> Result) -> Result<T> {
    let mut value = T::new_zeroed();
    let known = size.min(size_of::<T>());
    fill(value.as_mut_bytes().get_mut(..known).ok_or(EBADMSG)?)?;

    for offset in (known..size).step_by(PIECE) {
        let mut piece = [0; PIECE];
        let piece = piece.get_mut(..PIECE.min(size - offset)).ok_or(EBADMSG)?;
        fill(piece)?;
        check_zero(piece)?;
    }
    Ok(value)
}

/// Reads an ioctl's argument. Its `size` field is read a second time, so is not to be trusted.
pub(crate) fn read<T: Growable>(from: UserPtr) -> Result<T> {
    let size = stated_size::<T>(from)?;
    let mut reader = UserSlice::new(from, size).reader();
    assemble(size, |part| reader.read_slice(part))
}

/// Writes `size` bytes: as much of `bytes` as fits, then zeros.
fn write_padded(writer: &mut UserSliceWriter, bytes: &[u8], size: usize) -> Result {
    writer.write_slice(bytes.get(..size).unwrap_or(bytes))?;
    for offset in (bytes.len()..size).step_by(PIECE) {
        writer.write_slice([0; PIECE].get(..size - offset).unwrap_or(&[0; PIECE]))?;
    }
    Ok(())
}

/// Fills in an ioctl's result, whose `size` field the caller has set and keeps.
pub(crate) fn write<T: Growable>(to: UserPtr, make: impl FnOnce() -> Result<T>) -> Result {
    const SKIP: usize = size_of::<u32>();
    let size = stated_size::<T>(to)? - SKIP;
    let value = make()?;
    let mut writer = UserSlice::new(to.wrapping_byte_add(SKIP), size).writer();
    write_padded(
        &mut writer,
        value.as_bytes().get(SKIP..).ok_or(EBADMSG)?,
        size,
    )
}

/// `len` bytes of the caller's memory, `offset` bytes after `address`.
#[inline]
pub(crate) fn user_slice(address: u64, offset: usize, len: usize) -> Result<UserSlice> {
    let start = usize::try_from(address)
        .ok()
        .and_then(|start| start.checked_add(offset));
    Ok(UserSlice::new(
        UserPtr::from_addr(start.ok_or(EFAULT)?),
        len,
    ))
}

/// An array in the caller's memory, whose elements have the size that the caller states.
pub(crate) struct Array<T> {
    address: u64,
    stride: usize,
    len: usize,
    _element: PhantomData<T>,
}

impl<T: Growable> Array<T> {
    pub(crate) fn new(address: u64, element_size: u32, len: u32) -> Result<Self> {
        Ok(Self {
            address,
            stride: check_size::<T>(element_size)?,
            len: len as usize,
            _element: PhantomData,
        })
    }

    /// As [`Array::new`], within the limit for one call's work.
    pub(crate) fn batch(address: u64, element_size: u32, len: u32) -> Result<Self> {
        let array = Self::new(address, element_size, len)?;
        (len <= FERRY_MAX_BATCH).then_some(array).ok_or(ERANGE)
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    fn element(&self, index: usize) -> Result<UserSlice> {
        let offset = index.checked_mul(self.stride).filter(|_| index < self.len);
        user_slice(self.address, offset.ok_or(EFAULT)?, self.stride)
    }

    pub(crate) fn read(&self, index: usize) -> Result<T> {
        let mut reader = self.element(index)?.reader();
        assemble(self.stride, |part| reader.read_slice(part))
    }

    /// Visits the elements from `first` on, reading several in one copy, until `visit` returns `None`
    /// or an element is bad.
    #[inline(always)]
    pub(crate) fn visit_from(
        &self,
        mut first: usize,
        mut visit: impl FnMut(&T) -> Option<()>,
    ) -> Option<()>
    where
        T: Copy,
    {
        let mut ahead = [T::new_zeroed(); READ_AHEAD];
        while first < self.len {
            let mut read = ahead.get_mut(..READ_AHEAD.min(self.len - first))?;
            if self.read_plain(first, read).is_err() {
                read = read.get_mut(..1)?;
                read.fill(self.read(first).ok()?);
            }
            read.iter().try_for_each(&mut visit)?;
            first += read.len();
        }
        Some(())
    }

    /// Fails unless the caller's elements have our size.
    fn read_plain(&self, first: usize, into: &mut [T]) -> Result {
        if self.stride != size_of::<T>() {
            return Err(EBADMSG);
        }
        let bytes = into.as_mut_bytes();
        let offset = first.checked_mul(self.stride).ok_or(EFAULT)?;
        user_slice(self.address, offset, bytes.len())?
            .reader()
            .read_slice(bytes)
    }

    #[inline]
    pub(crate) fn write(&self, index: usize, value: &T) -> Result {
        // A copy of a constant size needs no hardening check, which costs more than a small copy.
        if let Ok(event) = <&[u8; size_of::<ferry_event>()]>::try_from(value.as_bytes()) {
            if self.stride == event.len() {
                return self.element(index)?.writer().write(event);
            }
        }
        write_padded(
            &mut self.element(index)?.writer(),
            value.as_bytes(),
            self.stride,
        )
    }

    /// Writes as many of `values` as there is room for.
    pub(crate) fn fill(&self, values: impl Iterator<Item = T>) -> Result {
        values
            .take(self.len)
            .enumerate()
            .try_for_each(|(index, value)| self.write(index, &value))
    }
}

#[kunit_tests(ferry_abi)]
mod tests {
    use super::*;

    fn from_bytes(mut bytes: &[u8]) -> Result<ferry_reset> {
        assemble(check_size::<ferry_reset>(bytes.len() as u32)?, |part| {
            let (head, rest) = bytes.split_at_checked(part.len()).ok_or(EFAULT)?;
            part.copy_from_slice(head);
            bytes = rest;
            Ok(())
        })
    }

    #[test]
    fn sizes_are_bounded_on_both_sides() {
        assert_eq!(check_size::<ferry_connect>(63), Err(EBADMSG));
        assert_eq!(check_size::<ferry_connect>(64), Ok(64));
        assert_eq!(check_size::<ferry_connect>(4096), Ok(4096));
        assert_eq!(check_size::<ferry_connect>(4097), Err(EBADMSG));
    }

    #[test]
    fn a_longer_structure_is_taken_only_if_its_tail_is_zero() -> Result {
        let mut bytes = [0; 201];
        bytes[4..8].copy_from_slice(&7u32.to_ne_bytes());
        assert_eq!(from_bytes(&bytes)?.flags, 7);
        for place in [8, 71, 72, 200] {
            bytes[place] = 1;
            assert_eq!(from_bytes(&bytes).err(), Some(E2BIG));
            bytes[place] = 0;
        }
        Ok(())
    }

    #[test]
    fn a_shorter_structure_is_filled_with_zeros() -> Result {
        let older: ferry_list = assemble(8, |part| {
            part.fill(0xff);
            Ok(())
        })?;
        assert_eq!(
            (older.kind, older.entries, older.capacity),
            (u32::MAX, 0, 0)
        );
        Ok(())
    }

    #[test]
    fn flags_and_padding_have_their_own_errors() {
        assert_eq!(check_flags(0b01, 0b11), Ok(()));
        assert_eq!(check_flags(0b100, 0b11), Err(EOPNOTSUPP));
        assert_eq!(check_zero(&[0u32, 0]), Ok(()));
        assert_eq!(check_zero(&[0u32, 1 << 31]), Err(E2BIG));
    }
}
