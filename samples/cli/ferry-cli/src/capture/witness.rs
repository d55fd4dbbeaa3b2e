// SPDX-License-Identifier: GPL-2.0

//! Finds the two ways in which RC loses frames with no error.
//!
//! A device that restarts sends its first PSN again. The adapter acknowledges and drops as many
//! packets as it had accepted, and then takes the rest as if nothing had happened. A device that
//! never resends a lost packet has all later ones dropped.
//!
//! Only the port counts either. So the evidence is what it counts while our own PSN stands still.

use std::ops::Range;

/// How many PSNs there are.
pub const PSNS: u64 = 1 << 24;
/// Fewer duplicates than this, among packets that are accepted, are taken for a resend.
const FEW: u64 = 16;

/// Counts that only grow.
#[derive(Clone, Copy, Default)]
pub struct Look {
    /// The packets that our queue pair has accepted, and the frames that they made.
    pub accepted: u64,
    pub arrivals: u64,
    /// The arrivals when the receives last ran out.
    pub exhausted_at: u64,
    // The rest are the port's.
    pub duplicates: u64,
    pub out_of_sequence: u64,
    /// Packets that found no receive.
    pub not_ready: u64,
    pub packets: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Suspicion {
    /// The start of a replay, or a resend after a lost acknowledgement.
    Duplicates,
    OutOfSequence,
}

pub struct Witness {
    first: Look,
    last: Look,
    /// Whether another module of this run is on the port.
    has_siblings: bool,
    /// The last points at which the device may have restarted.
    points: Vec<Point>,
    /// Whether the last look found that our PSN had not moved.
    is_still: bool,
    /// What the port has counted since it did.
    duplicates: u64,
    is_out_of_sequence: bool,
    was_refused: bool,
}

struct Point {
    accepted: u64,
    arrivals: u64,
    duplicates: u64,
    /// Whether the PSN was seen to stand there.
    stood: bool,
    /// The looks since the PSN left it.
    age: u32,
}

impl Witness {
    pub fn new(first: Look, has_siblings: bool) -> Self {
        Self {
            first,
            last: first,
            has_siblings,
            points: vec![Point::at(first, 0)],
            is_still: true,
            duplicates: 0,
            is_out_of_sequence: false,
            was_refused: false,
        }
    }

    /// If the device has restarted, returns the arrivals of which one is the first after that.
    pub fn observe(
        &mut self,
        look: Look,
        mut is_alone: impl FnMut() -> bool,
    ) -> Option<Range<u64>> {
        let last = std::mem::replace(&mut self.last, look);
        let was_still = std::mem::replace(&mut self.is_still, look.accepted == last.accepted);
        let refusals = look.not_ready.saturating_sub(last.not_ready);
        let refused = refusals > 0;
        // A sender that is held back repeats its frame, and the ones behind it are out of sequence.
        let skipped = !refused && look.out_of_sequence > last.out_of_sequence;
        let frames = look.arrivals.saturating_sub(self.first.arrivals);
        let repeated = match refusals {
            0 => 0,
            _ if self.is_still => u64::MAX,
            _ => (refusals + 1) * look.accepted.div_ceil(frames.max(1)).saturating_sub(1),
        };
        let duplicates = (look.duplicates.saturating_sub(last.duplicates)).saturating_sub(repeated);

        if self.is_still {
            // One that ignores a refusal is refused only once. It sends on, or falls silent.
            let has_given_up =
                look.not_ready == self.first.not_ready + 1 && look.exhausted_at == look.arrivals;
            let is_owed =
                refused || (self.was_refused && (has_given_up || look.packets != last.packets));
            self.is_out_of_sequence |= skipped || (is_owed && !self.has_siblings);
            // The port's counts lag, so at first they may be of a resend that has led to progress.
            self.duplicates += if was_still { duplicates } else { 0 };
        } else {
            (self.duplicates, self.is_out_of_sequence, self.was_refused) = (0, skipped, refused);
        }
        for point in &mut self.points {
            point.duplicates += duplicates;
            if self.is_still && point.age == 0 {
                // A frame's completion comes after its PSN, so the first look may have missed it.
                (point.stood, point.arrivals) = (true, last.arrivals);
            }
            point.age += u32::from(!self.is_still || point.age > 0);
        }

        let has_strays = self.duplicates > 0;
        let replayed = self.points.iter().find(|point| {
            let (packets, repeats) = (point.packets(), point.duplicates);
            let least = if (has_strays && point.age == 0) || (point.stood && packets > 0) {
                1
            } else {
                FEW
            };
            // Among neighbours, only a replay of the very length that then carries on is ours.
            let is_unmistakable = point.stood && point.age > 0 && 10 * repeats <= 11 * packets;
            repeats >= least && 10 * repeats >= 9 * packets && (is_unmistakable || is_alone())
        });
        let restart = replayed.map(|point| point.arrivals..look.arrivals + 1);
        // The port's counts may be a little late, so each point gets a second look.
        self.points
            .retain(|point| restart.is_none() && point.age < 2);
        if restart.is_some() {
            self.points.push(Point::at(look, 0));
        } else if !self.is_still {
            self.points.push(Point::at(look, duplicates));
        }
        restart
    }

    /// What is wrong if the device stays as it is, and the port has no other user.
    pub fn suspicion(&self) -> Option<Suspicion> {
        match self.is_still {
            true if self.is_out_of_sequence => Some(Suspicion::OutOfSequence),
            true if self.duplicates > 0 => Some(Suspicion::Duplicates),
            _ => None,
        }
    }
}

impl Point {
    fn at(look: Look, duplicates: u64) -> Self {
        Self {
            accepted: look.accepted,
            arrivals: look.arrivals,
            duplicates,
            stood: false,
            age: 0,
        }
    }

    /// The length of a replay from here. A stream that passes its first PSN has not restarted.
    fn packets(&self) -> u64 {
        if self.stood {
            self.accepted % PSNS
        } else {
            self.accepted
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Suspicion::*;
    use super::*;

    const PACKETS_PER_FRAME: u64 = 4;
    /// The packets that had been accepted when the receives ran out.
    const EXHAUSTED_AT: u64 = 12;

    /// Each look has the totals of accepted, duplicate, out-of-sequence and refused packets.
    fn judge(is_alone: bool, looks: &[[u64; 4]]) -> (Vec<u64>, Option<Suspicion>) {
        let mut witness = Witness::new(Look::default(), false);
        let observe = |counts: &[u64; 4]| {
            let [accepted, duplicates, out_of_sequence, not_ready] = *counts;
            let packets = counts.iter().sum();
            let look = Look {
                accepted,
                arrivals: accepted / PACKETS_PER_FRAME,
                exhausted_at: EXHAUSTED_AT / PACKETS_PER_FRAME,
                duplicates,
                out_of_sequence,
                not_ready,
                packets,
            };
            let restart = witness.observe(look, || is_alone);
            restart.map(|arrivals| arrivals.start * PACKETS_PER_FRAME)
        };
        (
            looks.iter().filter_map(observe).collect(),
            witness.suspicion(),
        )
    }

    #[test]
    fn a_replay_is_found_once_however_the_looks_fall() {
        let slow = [
            [100, 0, 0, 0],
            [100, 0, 0, 0],
            [100, 40, 0, 0],
            [120, 100, 0, 0],
            [250, 100, 0, 0],
        ];
        assert_eq!(judge(true, &slow), (vec![100], None));
        assert_eq!(judge(false, &slow), (vec![100], None));
        let late = [
            [100, 0, 0, 0],
            [100, 0, 0, 0],
            [120, 0, 0, 0],
            [250, 100, 0, 0],
        ];
        assert_eq!(judge(false, &late), (vec![100], None));
        assert_eq!(
            judge(true, &[[250, 100, 0, 0], [250, 100, 0, 0]]),
            (vec![0], None)
        );
        let wrapped = [
            [PSNS + 8, 0, 0, 0],
            [PSNS + 8, 0, 0, 0],
            [PSNS + 8, 8, 0, 0],
        ];
        assert_eq!(judge(true, &wrapped).0, [PSNS + 8]);
        let then_held = [[100, 0, 0, 0], [100, 0, 0, 0], [120, 115, 5, 5]];
        assert_eq!(judge(true, &then_held), (vec![100], None));
    }

    #[test]
    fn a_frame_that_completes_after_its_psn_is_before_the_restart() {
        let mut witness = Witness::new(Look::default(), false);
        let looks = [[100, 99, 0], [100, 100, 0], [100, 100, 0], [120, 120, 100]];
        let found = looks.map(|[accepted, arrivals, duplicates]| {
            let look = Look {
                accepted,
                arrivals,
                duplicates,
                ..Default::default()
            };
            witness.observe(look, || true)
        });
        assert_eq!(found, [None, None, None, Some(100..121)]);
    }

    #[test]
    fn a_second_restart_is_found_with_no_look_between() {
        let looks = [
            [100, 0, 0, 0],
            [100, 0, 0, 0],
            [100, 100, 0, 0],
            [300, 220, 0, 0],
        ];
        assert_eq!(judge(true, &looks).0, [100, 100]);
    }

    #[test]
    fn what_is_resent_or_held_back_is_no_fault() {
        let resent = [[50, 0, 0, 0], [50, 5, 1, 0], [60, 5, 1, 0], [60, 5, 1, 0]];
        let held = [[4, 0, 0, 0], [4, 90, 1, 30], [8, 99, 2, 33], [8, 99, 2, 33]];
        let in_a_burst = [
            [20, 0, 0, 0],
            [20, 0, 0, 0],
            [99, 90, 9, 30],
            [99, 90, 9, 30],
        ];
        let once = [[4, 0, 0, 0], [4, 0, 0, 0], [16, 3, 1, 1], [16, 3, 1, 1]];
        let counted_late = [[50, 0, 1, 0], [50, 0, 1, 0], [60, 0, 1, 0], [60, 5, 1, 0]];
        for looks in [resent, counted_late, held, in_a_burst, once] {
            assert_eq!(judge(true, &looks), (vec![], None));
        }
    }

    #[test]
    fn a_neighbours_duplicates_are_no_restart() {
        let looks = [
            [25, 0, 0, 0],
            [25, 25, 0, 0],
            [25, 100, 0, 0],
            [50, 100, 0, 0],
        ];
        assert_eq!(judge(false, &looks), (vec![], None));
    }

    #[test]
    fn what_nothing_follows_is_suspect() {
        assert_eq!(
            judge(true, &[[5, 0, 1, 0], [5, 0, 1, 0]]).1,
            Some(OutOfSequence)
        );
        assert_eq!(
            judge(true, &[[5, 0, 0, 0], [5, 0, 1, 1]]).1,
            Some(OutOfSequence)
        );
        assert_eq!(
            judge(true, &[[12, 0, 1, 1], [12, 0, 1, 1]]).1,
            Some(OutOfSequence)
        );
        assert_eq!(
            judge(true, &[[100, 0, 0, 0], [100, 0, 0, 0], [100, 30, 0, 0]]),
            (vec![], Some(Duplicates))
        );
    }
}
