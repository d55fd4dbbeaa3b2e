// SPDX-License-Identifier: GPL-2.0

//! Numbers the frames by the device's counter, and puts them in order.

use std::collections::{BTreeMap, VecDeque};

use ferry::capture::Bits;

/// How many frames may wait for one that is late.
const WINDOW: usize = 16;
/// How far back a repeat is recognised.
const MEMORY: usize = 64;
/// A longer jump that passes 0 is more likely a restart than a loss.
const MAX_GAP_THROUGH_ZERO: i64 = 1 << 16;
/// No link loses this many, and the numbers stay far from overflowing.
const MAX_GAP: i64 = 1 << 40;

#[derive(Debug, PartialEq)]
pub enum Step<T> {
    /// The frame of this number.
    Frame(u64, T),
    /// From this number on, this many never came.
    Lost(u64, u64),
    Duplicate,
    /// The counter has left its course before this number.
    Restart(u64),
    /// This number stands for this value of the counter, and the later ones follow suit.
    Origin(u64, u64),
}

pub struct Sequencer<T> {
    bits: Option<Bits>,
    first: Option<u64>,
    /// As in the last [`Step::Origin`].
    origin: Option<(u64, u64)>,
    /// The value that was expected when the counter last left its course.
    left: Option<u64>,
    /// The number of the next step.
    next: u64,
    waiting: BTreeMap<u64, T>,
    /// The numbers and checksums of recent frames.
    recent: [Option<(u64, Option<u32>)>; MEMORY],
    steps: VecDeque<Step<T>>,
}

impl<T> Sequencer<T> {
    pub fn new(bits: Option<Bits>, first: Option<u64>) -> Self {
        Self {
            bits,
            first,
            origin: None,
            left: None,
            next: 0,
            waiting: BTreeMap::new(),
            recent: [None; MEMORY],
            steps: VecDeque::new(),
        }
    }

    /// Takes an arrival. With no `sequence`, it is taken to follow the newest.
    pub fn push(&mut self, sequence: Option<u64>, checksum: Option<u32>, frame: T) {
        let number = match self.bits.zip(sequence) {
            Some((bits, sequence)) => self.number(bits, sequence, checksum),
            None => Some(self.after_newest()),
        };
        let Some(number) = number else {
            return self.steps.push_back(Step::Duplicate);
        };
        self.recent[number as usize % MEMORY] = Some((number, checksum));
        if number == self.next {
            self.emit(number, frame);
        } else {
            self.waiting.insert(number, frame);
        }
        self.release(WINDOW);
    }

    pub fn pop(&mut self) -> Option<Step<T>> {
        self.steps.pop_front()
    }

    /// Gives up on the frames that are late.
    pub fn flush(&mut self) {
        self.release(0);
    }

    /// After a break, nothing is a repeat. If the device has `restarted`, not even a counter that
    /// carries on does. Returns the next number.
    pub fn interrupt(&mut self, restarted: bool) -> u64 {
        self.flush();
        self.recent = [None; MEMORY];
        self.origin = self.origin.filter(|_| !restarted);
        self.next
    }

    /// The first number that is not yet accounted for.
    pub fn next(&self) -> u64 {
        self.next
    }

    fn after_newest(&self) -> u64 {
        self.waiting
            .last_key_value()
            .map_or(self.next, |(number, _)| number + 1)
    }

    /// `None` for a repeat.
    fn number(&mut self, bits: Bits, sequence: u64, checksum: Option<u32>) -> Option<u64> {
        let usual = self.after_newest();
        let (start, start_sequence) = self.origin.unwrap_or_else(|| match self.first.take() {
            Some(first) if self.next == 0 => self.begin(0, first),
            _ => self.begin(usual, sequence),
        });
        let expected = start_sequence.wrapping_add(usual - start) & bits.max();
        let step = bits.step(expected, sequence);
        let number = usual
            .checked_add_signed(step)
            .filter(|&number| number >= start);
        let longest = if sequence < expected {
            MAX_GAP_THROUGH_ZERO
        } else {
            MAX_GAP
        };
        // After a few stale frames it returns to that course, and the jump is no loss.
        let near = 0..=WINDOW as i64;
        let left = self
            .left
            .filter(|_| step > 0 && usual - start <= WINDOW as u64);
        let has_returned = left.is_some_and(|left| near.contains(&bits.step(left, sequence)));
        if let Some(number) = number.filter(|_| step <= longest && !has_returned) {
            if number >= self.next && !self.waiting.contains_key(&number) {
                return Some(number);
            }
            // A test pattern may be the same after a restart, which goes back to the start.
            if (step == -1 || number != start) && self.has_seen(number, checksum) {
                return None;
            }
        }
        self.left = Some(expected).filter(|_| !has_returned);
        let number = self.interrupt(true);
        self.steps.push_back(Step::Restart(number));
        Some(self.begin(number, sequence).0)
    }

    fn has_seen(&self, number: u64, checksum: Option<u32>) -> bool {
        self.recent[number as usize % MEMORY].is_some_and(|(seen, sum)| {
            seen == number && sum.zip(checksum).is_none_or(|(old, new)| old == new)
        })
    }

    fn begin(&mut self, number: u64, sequence: u64) -> (u64, u64) {
        self.steps.push_back(Step::Origin(number, sequence));
        *self.origin.insert((number, sequence))
    }

    /// Passes on what is in order, and leaves at most `most` waiting.
    fn release(&mut self, most: usize) {
        while let Some((&number, _)) = self.waiting.first_key_value() {
            if number != self.next && self.waiting.len() <= most {
                return;
            }
            if let Some(frame) = self.waiting.remove(&number) {
                self.emit(number, frame);
            }
        }
    }

    fn emit(&mut self, number: u64, frame: T) {
        if number > self.next {
            self.steps
                .push_back(Step::Lost(self.next, number - self.next));
        }
        self.steps.push_back(Step::Frame(number, frame));
        self.next = number + 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The steps for these values of a counter, whose frames differ if `checksum` says so.
    fn steps(high: u32, first: Option<u64>, values: &[u64], checksum: fn(usize) -> u32) -> String {
        let mut sequencer = Sequencer::new(Bits::new(high, 0), first);
        for (index, &value) in values.iter().enumerate() {
            sequencer.push(Some(value), Some(checksum(index)), value);
        }
        sequencer.flush();
        let word = |step| match step {
            Step::Frame(number, value) => format!("{number}={value}"),
            Step::Lost(_, count) => format!("-{count}"),
            Step::Duplicate => "again".into(),
            Step::Restart(_) => "restart".into(),
            Step::Origin(..) => "|".into(),
        };
        std::iter::from_fn(|| sequencer.pop())
            .map(word)
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn alike(high: u32, values: &[u64]) -> String {
        steps(high, None, values, |_| 0)
    }

    #[test]
    fn gaps_are_counted_through_a_wrap_and_from_the_first() {
        assert_eq!(alike(7, &[254, 255, 0, 4]), "| 0=254 1=255 2=0 -3 6=4");
        assert_eq!(
            alike(63, &[u64::MAX, 1]),
            format!("| 0={} -1 2=1", u64::MAX)
        );
        assert_eq!(steps(7, Some(5), &[7], |_| 0), "| -2 2=7");
    }

    #[test]
    fn a_late_frame_takes_its_place_within_the_window() {
        assert_eq!(alike(7, &[0, 2, 3, 1, 4]), "| 0=0 1=1 2=2 3=3 4=4");
        let values: Vec<_> = [0].into_iter().chain(2..19).chain([1]).collect();
        assert!(alike(7, &values).ends_with("18=18 restart | 19=1"));
    }

    #[test]
    fn only_the_same_frame_is_a_duplicate() {
        assert_eq!(
            alike(7, &[0, 0, 1, 2, 1, 3]),
            "| 0=0 again 1=1 2=2 again 3=3"
        );
        assert_eq!(
            steps(7, None, &[0, 0], |index| index as u32),
            "| 0=0 restart | 1=0"
        );
    }

    #[test]
    fn a_stale_frame_makes_no_gap() {
        assert_eq!(
            alike(31, &[1000, 5, 1002, 1004]),
            "| 0=1000 restart | 1=5 restart | 2=1002 -1 4=1004"
        );
        assert_eq!(alike(31, &[1000, 0, 3]), "| 0=1000 restart | 1=0 -2 4=3");
    }

    #[test]
    fn a_restart_is_no_loss_from_either_half_of_the_counter() {
        assert_eq!(alike(31, &[0, 1, 0, 1]), "| 0=0 1=1 restart | 2=0 3=1");
        assert_eq!(alike(31, &[200, 0]), "| 0=200 restart | 1=0");
        assert_eq!(alike(31, &[3 << 30, 0]), "| 0=3221225472 restart | 1=0");
    }
}
