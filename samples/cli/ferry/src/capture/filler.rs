// SPDX-License-Identifier: GPL-2.0

//! The random word that fills a free slot, and so shows which bytes the device has written.

use std::hash::{BuildHasher, RandomState};

use crate::Region;

pub(super) const WORD: usize = size_of::<u64>();
const BLOCK: usize = 16 << 10;

/// What could be had of a frame. It holds no other frame's bytes, unless an RC device has
/// restarted in the middle of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content<Bytes = Vec<u8>> {
    /// Exactly what the device sent.
    Whole(Bytes),
    /// It has holes, which are zeros here, or an unexpected length.
    Partial(Bytes),
    /// The device may have come round to its slot again before it was copied.
    Overrun,
    /// It does not fit the layout, for this reason.
    Invalid(&'static str),
}

impl<Bytes> Content<Bytes> {
    /// The same, with its bytes in another form.
    pub fn map<Other>(self, convert: impl FnOnce(Bytes) -> Other) -> Content<Other> {
        match self {
            Self::Whole(bytes) => Content::Whole(convert(bytes)),
            Self::Partial(bytes) => Content::Partial(convert(bytes)),
            Self::Overrun => Content::Overrun,
            Self::Invalid(reason) => Content::Invalid(reason),
        }
    }
}

pub(super) struct Filler {
    word: [u8; WORD],
    block: Vec<u8>,
}

/// What is known of a frame besides its bytes.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    /// The length that it should have.
    pub(super) length: usize,
    /// Whether the device has said so, which makes any further bytes padding.
    pub(super) is_stated: bool,
    /// The length of the WRITE that announced it.
    pub(super) written: usize,
    /// Whether no WRITE can have been lost.
    pub(super) is_reliable: bool,
}

impl Filler {
    pub(super) fn new() -> Self {
        let word = RandomState::new().hash_one(()).to_ne_bytes();
        let block = word.repeat(BLOCK / WORD);
        Self { word, block }
    }

    /// Fills the start of the slot at `offset`.
    pub(super) fn fill(&self, region: &Region, offset: usize, length: usize) {
        for start in (0..length).step_by(BLOCK) {
            region.write(offset + start, &self.block[..BLOCK.min(length - start)]);
        }
    }

    /// Whether the bytes of a slot from `start` on are all filler.
    pub(super) fn is_blank(&self, slot: &[u8], start: usize) -> bool {
        (start..slot.len()).all(|at| slot[at] == self.word[at % WORD])
    }

    /// The end of what the device has written, less any last bytes that happen to match.
    pub(super) fn extent(&self, slot: &[u8]) -> usize {
        let word = slot
            .chunks(WORD)
            .rposition(|bytes| !self.word.starts_with(bytes));
        let end = word.map_or(0, |index| slot.len().min((index + 1) * WORD));
        let last = (0..end).rposition(|at| slot[at] != self.word[at % WORD]);
        last.map_or(0, |at| at + 1)
    }

    pub(super) fn has_hole(&self, frame: &[u8]) -> bool {
        // With no early end, so that it is vectorised.
        let words = frame.chunks_exact(WORD);
        words.fold(false, |found, word| found | (word == self.word))
            || (frame.len().checked_sub(WORD)).is_some_and(|last| self.is_blank(frame, last))
    }

    /// Finds the frame in the copy of a slot that held only filler before. The copy must reach as
    /// far as the lengths in `claim`.
    pub(super) fn examine(&self, mut slot: Vec<u8>, claim: Claim) -> Content {
        let Claim {
            length,
            is_stated,
            written,
            is_reliable,
        } = claim;
        let extent = self.extent(&slot);
        // Only a frame of a few bytes can happen to match.
        if extent == 0 && (written >= WORD || written < length) {
            return Content::Invalid("its slot is empty");
        }
        let is_one_write = extent <= written && !self.has_hole(&slot[..written]);
        let whole = match (is_one_write, is_stated) {
            (true, true) => (written >= length).then_some(length),
            // On UC it could be a header that is written last, with the rest lost.
            (true, false) => (written >= length || is_reliable).then_some(written),
            (false, _) => ((is_stated || extent <= length) && !self.has_hole(&slot[..length]))
                .then_some(length),
        };
        if let Some(length) = whole {
            slot.truncate(length);
            return Content::Whole(slot);
        }
        slot.truncate(if is_one_write { written } else { extent });
        self.zero_holes(&mut slot);
        Content::Partial(slot)
    }

    fn zero_holes(&self, frame: &mut [u8]) {
        let mut start = 0;
        for at in 0..=frame.len() {
            if frame.get(at) != Some(&self.word[at % WORD]) {
                if at - start >= WORD {
                    frame[start..at].fill(0);
                }
                start = at + 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Content::*;
    use super::*;

    /// Examines a slot of 100 bytes, for frames of 60, after WRITEs of ones to these ranges.
    fn examine(writes: &[(usize, usize)], stated: Option<usize>, is_reliable: bool) -> Content {
        let word = *b"abcdefgh";
        let filler = Filler {
            word,
            block: word.repeat(13),
        };
        let mut slot = filler.block[..100].to_vec();
        writes
            .iter()
            .for_each(|&(start, end)| slot[start..end].fill(1));
        let claim = Claim {
            length: stated.unwrap_or(60),
            is_stated: stated.is_some(),
            written: writes.last().map_or(20, |(start, end)| end - start),
            is_reliable,
        };
        filler.examine(slot, claim)
    }

    #[test]
    fn a_frame_is_whole_in_any_number_of_pieces() {
        for writes in [
            &[(0, 60)][..],
            &[(0, 21), (21, 60)],
            &[(9, 60), (0, 9)],
            &[(0, 60), (0, 0)],
        ] {
            assert_eq!(examine(writes, None, false), Whole(vec![1; 60]));
        }
        assert_eq!(examine(&[(0, 90)], None, false), Whole(vec![1; 90]));
    }

    #[test]
    fn a_short_frame_is_whole_only_where_nothing_can_be_lost() {
        assert_eq!(examine(&[(0, 59)], None, true), Whole(vec![1; 59]));
        assert_eq!(examine(&[(0, 59)], None, false), Partial(vec![1; 59]));
        assert_eq!(
            examine(&[(0, 20), (20, 52)], None, true),
            Partial(vec![1; 52])
        );
    }

    #[test]
    fn a_stated_length_cuts_padding_off_and_must_be_reached() {
        assert_eq!(examine(&[(0, 64)], Some(3), false), Whole(vec![1; 3]));
        assert_eq!(
            examine(&[(0, 20), (20, 48)], Some(41), false),
            Whole(vec![1; 41])
        );
        assert_eq!(examine(&[(0, 40)], Some(41), true), Partial(vec![1; 40]));
    }

    #[test]
    fn holes_become_zeros_and_extra_bytes_are_kept() {
        let holed = [vec![1; 19], vec![0; 22], vec![1; 19]].concat();
        assert_eq!(examine(&[(0, 19), (41, 60)], None, false), Partial(holed));
        assert_eq!(
            examine(&[(0, 40), (40, 80)], None, true),
            Partial(vec![1; 80])
        );
    }

    #[test]
    fn an_announcement_alone_is_no_frame() {
        for writes in [&[][..], &[(0, 0)]] {
            assert!(matches!(examine(writes, None, true), Invalid(_)));
        }
        assert_eq!(examine(&[(0, 0)], Some(0), true), Whole(vec![]));
    }
}
