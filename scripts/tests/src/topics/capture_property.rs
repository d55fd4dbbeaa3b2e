// SPDX-License-Identifier: GPL-2.0

//! A device that drops, repeats, reorders and restarts at random. Each frame must be saved or
//! counted, or the summary must say that the loss is unknown.

use std::collections::HashSet;

use fastrand::Rng;

use crate::fixture::*;
use crate::fuzz;

tests![each_frame_is_saved_or_counted_or_the_loss_unknown on Stock long on Debug];

const SIZE: usize = 200;
const SLOTS: u32 = 32;

#[derive(Clone, Copy, Debug)]
struct Round {
    is_reliable: bool,
    has_ring: bool,
    /// Whether the device goes back to the packet that the host waits for.
    resends: bool,
    lives: u32,
    /// One frame in this many meets with a fault.
    rarity: u32,
}

struct Device<'w> {
    fpga: Fpga<'w>,
    round: Round,
    /// The frames of its earlier lives. Each frame's content is that of its place among all.
    earlier: u32,
}

impl Device<'_> {
    fn pieces(&self) -> u32 {
        1 + u32::from(self.round.has_ring)
    }

    /// Sends frame `number` of this life, but for the piece that is `lost`.
    fn transmit(&mut self, number: u32, lost: Option<u32>) {
        let data = detector_frame(self.earlier + number, SIZE);
        let slot = (number % SLOTS) as usize * SIZE;
        self.fpga.psn = number * self.pieces();
        for piece in 0..self.pieces() {
            match (self.round.has_ring, piece) {
                _ if lost == Some(piece) => self.fpga.lose(),
                (false, _) => self.fpga.send(&data, Some(number)),
                (true, 0) => self.fpga.write(slot, &data[..SIZE / 2], None),
                (true, _) => self
                    .fpga
                    .write(slot + SIZE / 2, &data[SIZE / 2..], Some(number)),
            }
        }
        if self.round.has_ring {
            // Mostly enough for the ring not to be overrun.
            sleep_ms(3);
        }
    }

    /// The last frame has no fault, since nothing on UC would show its loss. If the life `is_cut`,
    /// one more follows that lacks its last piece.
    fn live(&mut self, frames: u32, is_cut: bool, rng: &mut Rng) {
        // On RC, a restart that loses over a tenth of its replay cannot be told from a resend.
        let spared = if self.round.is_reliable && self.round.lives > 1 {
            10
        } else {
            0
        };
        let mut number = 0;
        while number < frames {
            let has_fault =
                (spared..frames - 2).contains(&number) && rng.u32(..self.round.rarity) == 0;
            match has_fault.then(|| rng.u32(..3)) {
                None => self.transmit(number, None),
                Some(0) => self.transmit(number, Some(rng.u32(..self.pieces()))),
                Some(1) => (0..2).for_each(|_| self.transmit(number, None)),
                Some(_) => {
                    self.transmit(number + 1, None);
                    self.transmit(number, None);
                    number += 1;
                }
            }
            number += 1;
            if self.round.resends {
                let owed = self.fpga.expected_psn / self.pieces();
                (owed..number).for_each(|number| self.transmit(number, None));
            }
        }
        if is_cut {
            self.transmit(frames, Some(self.pieces() - 1));
        }
        self.earlier += frames + u32::from(is_cut);
    }
}

fn each_frame_is_saved_or_counted_or_the_loss_unknown() {
    let (mut rng, wire) = (fuzz::seeded(), WirePeer::new());
    let (rounds, mut known) = (by_tier(16, 64), 0);
    for index in 0..rounds {
        let round = Round {
            is_reliable: index % 2 == 0,
            has_ring: index % 4 < 2,
            resends: index % 2 == 0 && rng.bool(),
            lives: if index % 8 < 4 { 1 } else { rng.u32(2..=3) },
            rarity: rng.u32(5..60),
        };
        known += u32::from(play(&wire, round, &mut rng));
    }
    println!("        {known} of {rounds} rounds had a known loss");
}

/// Returns whether the loss was known.
fn play(wire: &WirePeer, round: Round, rng: &mut Rng) -> bool {
    let transport = if round.is_reliable { "" } else { "--uc" };
    let ring = if round.has_ring { "--slots 32" } else { "" };
    // The device ignores RNR, so there is a receive for each frame that it may send.
    let options = format!(
        "{transport} {ring} --size {SIZE} --sequence-bits 15:0 --first-sequence 0 --settle 60 \
         --depth 1024"
    );
    let (capture, fpga) = Capture::of_fpga(wire, &options);
    let mut device = Device {
        fpga,
        round,
        earlier: 0,
    };
    for life in 0..round.lives {
        if life > 0 {
            device.fpga.reboot();
        }
        let is_cut = life + 1 < round.lives && rng.bool();
        device.live(rng.u32(20..100), is_cut, rng);
    }
    let (sent, ended) = (device.earlier, capture.end_after(&device.fpga));
    let story = format!("{round:?}, {sent} frames: {}", ended.said);

    let frames = ended.file.of_kind("frame");
    let place = |frame: &Saved| {
        let place = u32::from_ne_bytes(frame.payload[..4].try_into().unwrap());
        assert!(
            place < sent && frame.payload == detector_frame(place, SIZE),
            "{story}"
        );
        place
    };
    let saved: HashSet<_> = frames.iter().map(place).collect();
    assert_eq!(frames.len() as u64, ended.count("frames"), "{story}");
    if ended.summary["lost"].is_null() {
        // On UC, only a restart leaves any doubt.
        assert!(round.is_reliable || round.lives > 1, "{story}");
        assert!(
            ended.code == 1 && !ended.file.notes("break").is_empty(),
            "{story}"
        );
        return false;
    }
    let counts = ["frames", "lost", "overruns", "partial", "invalid"].map(|name| ended.count(name));
    assert_eq!(counts.iter().sum::<u64>(), u64::from(sent), "{story}");
    assert!(
        frames
            .iter()
            .all(|frame| frame.number == u64::from(place(frame))),
        "{story}"
    );
    assert_eq!(ended.code == 0, saved.len() == sent as usize, "{story}");
    true
}
