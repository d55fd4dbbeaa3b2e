// SPDX-License-Identifier: GPL-2.0

//! Where a device puts its count of frames.

use anyhow::{ensure, Context, Result};
use ferry::capture::Bits;

use super::args::{FrameArgs, Order};
use super::payload::{Arrival, Content};

#[derive(Clone, Copy)]
pub struct Counter {
    pub bits: Bits,
    /// `None` for the immediate value.
    word: Option<Word>,
}

#[derive(Clone, Copy)]
struct Word {
    offset: usize,
    width: usize,
    is_big_endian: bool,
}

impl Counter {
    pub fn from_args(args: &FrameArgs) -> Result<Option<Self>> {
        let mut counter = args.sequence_bits.map(|bits| Self { bits, word: None });
        if let Some((offset, width)) = args.sequence_offset.zip(args.sequence_width) {
            ensure!(
                width == 1 || args.sequence_order.is_some(),
                "give the counter's byte order: --sequence-order little or big"
            );
            let bits = args.sequence_bits.or(Bits::new(8 * width - 1, 0));
            let bits = (bits.filter(|bits| bits.high() < 8 * width))
                .context("--sequence-bits do not fit in --sequence-width")?;
            let word = Some(Word {
                offset: offset as usize,
                width: width as usize,
                is_big_endian: args.sequence_order == Some(Order::Big),
            });
            counter = Some(Self { bits, word });
        }
        ensure!(
            args.first_sequence <= counter.map(|counter| counter.bits.max()),
            "--first-sequence does not fit in the counter"
        );
        Ok(counter)
    }

    /// `None` if it was in a payload that did not come whole.
    pub fn of(self, arrival: &Arrival) -> Result<Option<u64>, &'static str> {
        let Some(word) = self.word else {
            let immediate = arrival
                .immediate
                .ok_or("it has no immediate value for --sequence-bits")?;
            return Ok(Some(self.bits.of(immediate)));
        };
        let Content::Whole(payload) = &arrival.content else {
            return Ok(None);
        };
        let bytes = payload
            .get(word.offset..)
            .and_then(|rest| rest.get(..word.width));
        let bytes = bytes
            .ok_or("it ends before the counter at --sequence-offset")?
            .iter();
        let append = |value: u64, &byte: &u8| (value << 8) | u64::from(byte);
        Ok(Some(self.bits.of(match word.is_big_endian {
            true => bytes.fold(0, append),
            false => bytes.rfold(0, append),
        })))
    }
}
