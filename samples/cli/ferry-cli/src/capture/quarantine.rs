// SPDX-License-Identifier: GPL-2.0

//! Holds the copy of a slot until it is known that the device had not come round to it again.
//!
//! The device announces a frame after writing it, so it may be writing the slot after the newest
//! announcement. A copy is good if that is still short of its own slot once every announcement
//! that came before the copy has been seen. Those may yet sit in the completion queue, so one of
//! three things must show that none is left:
//!
//! - The driver has emptied that queue since the copy, and we have reaped what it found.
//! - Nothing has come for a long time.
//! - On RC, we have reaped as many as there were receives. The device had to wait for more.
//!
//! On UC it does not wait: with no receive posted, its frames land unannounced. So whenever the
//! receives may have run out, no copy is trusted.

use std::collections::VecDeque;

/// The driver counts a run when it starts, so only the start of a second shows that one has ended.
const RUNS_TO_CATCH_UP: i64 = 2;

pub struct Quarantine<T> {
    slots: u64,
    depth: u64,
    reliable: bool,
    /// Slots that the device has advanced by, up to the newest announcement.
    position: u64,
    /// Receives that have been reaped, and how many of them before the current reap.
    reaped: u64,
    reaped_before: u64,
    /// Whether the receives may have run out before the current reap.
    ran_out: bool,
    /// The reaps whose copies are not yet cleared, oldest first.
    reaps: VecDeque<Reap>,
    held: VecDeque<Held<T>>,
    cleared: Vec<T>,
    overruns: u64,
}

struct Reap {
    before: u64,
    after: u64,
    /// The driver's count of runs at some time after the copies.
    runs: u64,
}

struct Held<T> {
    copy: T,
    mark: Mark,
}

/// Where an announcement stands in the ring and among the receives.
#[derive(Clone, Copy)]
pub struct Mark {
    position: u64,
    reaped: u64,
}

impl<T> Quarantine<T> {
    pub fn new(slots: u32, depth: u32, reliable: bool) -> Self {
        Self {
            slots: slots.into(),
            depth: depth.into(),
            reliable,
            position: 0,
            reaped: 0,
            reaped_before: 0,
            ran_out: false,
            reaps: VecDeque::new(),
            held: VecDeque::new(),
            cleared: Vec::new(),
            overruns: 0,
        }
    }

    /// Notes a reaped receive: `frames` on from the last, and in `slot` if it names one.
    pub fn announce(&mut self, frames: u64, slot: Option<u32>) -> Mark {
        self.reaped += 1;
        self.position += frames;
        if let Some(slot) = slot {
            // Where the count and the slot disagree, the device has gone the longer way.
            self.position +=
                (u64::from(slot) + self.slots - self.position % self.slots) % self.slots;
        }
        let oldest = self
            .reaps
            .front()
            .map_or(self.reaped_before, |reap| reap.before);
        self.ran_out |= !self.reliable && self.reaped >= oldest + self.depth;
        while self
            .held
            .front()
            .is_some_and(|held| self.is_unsafe(held.mark))
        {
            self.held.pop_front();
            self.overruns += 1;
        }
        let (reaped, depth) = (self.reaped, self.depth);
        self.clear_while(|reap| reaped >= reap.after + depth);
        Mark {
            position: self.position,
            reaped,
        }
    }

    /// Copies an announced frame, unless it is too late. All of its reap must have been announced.
    pub fn hold(&mut self, mark: Mark, copy: impl FnOnce() -> T) {
        if self.is_unsafe(mark) {
            self.overruns += 1;
        } else {
            self.held.push_back(Held { copy: copy(), mark });
        }
    }

    /// Ends a reap. `runs` counts the driver's runs that did not use up their budget, and was read
    /// after the copies.
    pub fn end_reap(&mut self, runs: u64) {
        if self.reaped > self.reaped_before {
            self.reaps.push_back(Reap {
                before: self.reaped_before,
                after: self.reaped,
                runs,
            });
        }
        (self.reaped_before, self.ran_out) = (self.reaped, false);
    }

    /// Notes that a reap, begun after the count was `runs`, left nothing behind.
    pub fn caught_up(&mut self, runs: u64) {
        self.clear_while(|reap| runs.wrapping_sub(reap.runs) as i64 >= RUNS_TO_CATCH_UP);
    }

    /// Notes that no announcement can still be on its way.
    pub fn settle(&mut self) {
        self.clear_while(|_| true);
    }

    /// Gives up on the copies that are still held.
    pub fn abandon(&mut self) {
        self.overruns += self.held.len() as u64;
        self.held.clear();
    }

    pub fn is_settled(&self) -> bool {
        self.reaps.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// The good copies and the number of overruns since the last call.
    pub fn take_verdicts(&mut self) -> (impl Iterator<Item = T> + '_, u64) {
        (self.cleared.drain(..), std::mem::take(&mut self.overruns))
    }

    fn is_unsafe(&self, mark: Mark) -> bool {
        self.ran_out || self.position + 1 >= mark.position + self.slots
    }

    fn clear_while(&mut self, is_clear: impl Fn(&Reap) -> bool) {
        while let Some(reap) = self.reaps.front().filter(|reap| is_clear(reap)) {
            let count = self
                .held
                .partition_point(|held| held.mark.reaped <= reap.after);
            self.cleared
                .extend(self.held.drain(..count).map(|held| held.copy));
            self.reaps.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A quarantine of frame numbers, for a device that uses its slots in turn.
    struct Bench {
        quarantine: Quarantine<u64>,
        next: u64,
    }

    impl Bench {
        fn new(slots: u32, depth: u32, reliable: bool) -> Self {
            Self {
                quarantine: Quarantine::new(slots, depth, reliable),
                next: 0,
            }
        }

        fn reap(&mut self, frames: impl IntoIterator<Item = u64>, runs: u64) {
            let mut marks = Vec::new();
            for frame in frames {
                let slot = (frame % self.quarantine.slots) as u32;
                marks.push((
                    frame,
                    self.quarantine.announce(frame + 1 - self.next, Some(slot)),
                ));
                self.next = frame + 1;
            }
            for (frame, mark) in marks {
                self.quarantine.hold(mark, || frame);
            }
            self.quarantine.end_reap(runs);
        }

        fn verdicts(&mut self) -> (Vec<u64>, u64) {
            let (cleared, overruns) = self.quarantine.take_verdicts();
            (cleared.collect(), overruns)
        }
    }

    #[test]
    fn a_copy_waits_until_the_driver_has_caught_up() {
        let mut bench = Bench::new(8, 100, false);
        bench.reap(0..2, 5);
        bench.quarantine.caught_up(6);
        assert_eq!(bench.verdicts(), (vec![], 0));
        bench.reap(2..4, 7);
        bench.quarantine.caught_up(7);
        assert_eq!(bench.verdicts(), (vec![0, 1], 0));
    }

    #[test]
    fn late_announcements_spoil_the_slots_up_to_the_one_being_written() {
        let mut bench = Bench::new(4, 100, false);
        bench.reap(0..3, 0);
        bench.reap(3..5, 0);
        bench.quarantine.settle();
        assert_eq!(bench.verdicts(), (vec![2, 3, 4], 2));
    }

    #[test]
    fn lost_frames_may_have_landed() {
        let mut bench = Bench::new(4, 100, false);
        bench.reap([0, 1], 0);
        bench.reap([6], 0);
        bench.quarantine.settle();
        assert_eq!(bench.verdicts(), (vec![6], 2));
    }

    #[test]
    fn nothing_is_trusted_on_uc_once_the_receives_may_have_run_out() {
        let mut bench = Bench::new(64, 8, false);
        for first in [0, 2, 4, 6] {
            bench.reap(first..first + 2, 0);
        }
        bench.quarantine.settle();
        assert_eq!(bench.verdicts(), (vec![], 8));
        bench.reap([200], 1);
        bench.quarantine.settle();
        assert_eq!(bench.verdicts(), (vec![200], 0));
    }

    #[test]
    fn on_rc_a_depth_below_half_of_the_ring_never_overruns() {
        let mut bench = Bench::new(7, 3, true);
        for reap in 0..10 {
            bench.reap(3 * reap..3 * reap + 3, 0);
        }
        assert_eq!(bench.verdicts(), ((0..27).collect(), 0));
    }
}
