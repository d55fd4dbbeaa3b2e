// SPDX-License-Identifier: GPL-2.0

//! The firmware's structures, as Rust's counterpart of `MLX5_GET` and `MLX5_SET`.
//!
//! `mlx5_ifc.h` describes each by a C structure that has one byte for each of its bits, so the
//! places and widths of fields come from that header.

use core::marker::PhantomData;

/// Enough for the largest structure in use, the FPGA's capabilities.
const MAX_WORDS: usize = 64;

/// A field of the layout `L`, described in C by the type `F`.
pub(crate) struct Field<L, F> {
    word: usize,
    /// Bits that follow it in its word.
    shift: usize,
    types: PhantomData<(L, F)>,
}

impl<L, F> Field<L, F> {
    pub(crate) const fn new(offset: usize, _: fn(&L) -> &F) -> Self {
        Self {
            word: offset / 32,
            shift: (32 - (offset + size_of::<F>()) % 32) % 32,
            types: PhantomData,
        }
    }

    const MASK: u32 = {
        assert!(size_of::<F>() <= 32);
        u32::MAX >> (32 - size_of::<F>())
    };
}

/// Names a [`Field`] by its layout and its member.
macro_rules! field {
    ($layout:ty, $member:ident) => {
        $crate::record::Field::new(::core::mem::offset_of!($layout, $member), |l: &$layout| {
            &l.$member
        })
    };
}
pub(crate) use field;

/// A structure with the layout `L`, in big-endian words.
pub(crate) struct Record<L>([u32; MAX_WORDS], PhantomData<L>);

impl<L> Record<L> {
    const WORDS: usize = {
        assert!(size_of::<L>() <= MAX_WORDS * 32);
        size_of::<L>() / 32
    };

    pub(crate) fn zeroed() -> Self {
        Self([0; MAX_WORDS], PhantomData)
    }

    pub(crate) fn words(&self) -> &[u32] {
        &self.0[..Self::WORDS]
    }

    pub(crate) fn words_mut(&mut self) -> &mut [u32] {
        &mut self.0[..Self::WORDS]
    }

    fn words_of<F>(&self, field: &Field<L, F>) -> impl Iterator<Item = u32> + '_ {
        let words = self.0.iter().skip(field.word);
        words.take(size_of::<F>().div_ceil(32)).copied()
    }

    pub(crate) fn get<F>(&self, field: Field<L, F>) -> u32 {
        let word = self.words_of(&field).next().map_or(0, u32::from_be);
        (word >> field.shift) & Field::<L, F>::MASK
    }

    pub(crate) fn get64(&self, field: Field<L, [u8; 64]>) -> u64 {
        let words = self.words_of(&field).map(u32::from_be);
        words.fold(0, |value, word| (value << 32) | u64::from(word))
    }

    /// Bits of `value` that the field has no room for are left out.
    pub(crate) fn set<F>(&mut self, field: Field<L, F>, value: impl Into<u32>) {
        let mask = Field::<L, F>::MASK << field.shift;
        if let Some(word) = self.0.get_mut(field.word) {
            let others = u32::from_be(*word) & !mask;
            *word = (others | ((value.into() << field.shift) & mask)).to_be();
        }
    }

    /// Copies out a field that consists of whole words.
    pub(crate) fn part<F>(&self, field: Field<L, F>) -> Record<F> {
        let mut part = Record::zeroed();
        for (to, from) in part.0.iter_mut().zip(self.words_of(&field)) {
            *to = from;
        }
        part
    }

    /// Its first words, read as the header `H`.
    pub(crate) fn start<H>(&self) -> Record<H> {
        Record(self.0, PhantomData)
    }

    pub(crate) fn set_part<F>(&mut self, field: Field<L, F>, part: &Record<F>) {
        for (to, from) in self.0.iter_mut().skip(field.word).zip(part.words()) {
            *to = *from;
        }
    }
}
