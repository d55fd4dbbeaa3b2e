// SPDX-License-Identifier: GPL-2.0

//! A peer that sends anything. The driver must judge each frame as the second reading of the
//! specification does, give the same messages, and stay within its rings.

use fastrand::Rng;

use crate::end::{End, Packet};
use crate::seeds::{for_seeds, Counts};
use crate::session_forger::Forger;
use crate::session_rules::{self as rules, Broken, Frame, Said};
use crate::wire::{Record, MIN_MESSAGE};

struct Duel {
    rng: Rng,
    driver: End,
    forger: Forger,
    theirs: Said,
}

impl Duel {
    fn judge(&mut self, bytes: &[u8]) -> Result<(), Broken> {
        if !self.driver.wire.is_closed() {
            return self.forger.judge(bytes, &self.theirs);
        }
        // A closed side keeps nothing of our stream.
        let (frame, ours) = (Frame::parse(bytes)?, &mut self.forger.ours);
        let before = *ours;
        ours.check(&frame, &self.theirs)?;
        ours.note(&frame);
        (ours.sent, ours.end) = (before.sent, before.end);
        Ok(())
    }

    fn read(&mut self) -> bool {
        let message = self.driver.read().map(|(record, words)| {
            let bytes = words.iter().flat_map(|word| word.to_le_bytes());
            (bytes.take(record.len as usize).collect(), record.immediate)
        });
        assert_eq!(message, self.forger.expected.messages.pop_front());
        message.is_some()
    }

    fn act_as_owner(&mut self) {
        let wire = &mut self.driver.wire;
        match self.rng.u32(..256) {
            0 => wire.close(),
            1..4 => {
                wire.outgoing.ended = true;
                self.theirs.end = Some(wire.outgoing.end);
            }
            4..12 => wire.lose_path(),
            12..20 => wire.outgoing.ask(),
            20..40 => {
                wire.read_end();
                self.theirs.flags |= u8::from(wire.is_at_end()) * rules::READ;
            }
            40..100 if !wire.outgoing.ended => {
                let (len, immediate) = (self.rng.u32(..=MIN_MESSAGE), None);
                let words = vec![!0; len.div_ceil(8) as usize];
                self.driver.write(&(Record { len, immediate }, words));
            }
            100..180 => while self.read() {},
            _ => {}
        }
    }

    /// Whatever it was told, the driver sends only so much, and by the rules.
    fn let_it_send(&mut self) {
        for _ in 0..16 {
            if !self.driver.wire.is_due() {
                return;
            }
            let frame = Frame::parse(&self.driver.send(256).bytes()).unwrap();
            assert_eq!(
                self.theirs.check(&frame, &self.forger.ours),
                Ok(()),
                "{frame:?}"
            );
            assert_eq!(frame.ack, self.forger.expected.received);
            self.theirs.note(&frame);
        }
        panic!("the driver does not stop sending");
    }
}

fn duel(mut rng: Rng, counts: &mut Counts) {
    let mut duel = Duel {
        driver: End::new(1024 << rng.u32(..2), MIN_MESSAGE),
        rng,
        forger: Forger::new(MIN_MESSAGE),
        theirs: Said::default(),
    };
    let odds = duel.rng.choice([2, 8, 64]).unwrap();
    for _ in 0..200 {
        let (rng, forger) = (&mut duel.rng, &mut duel.forger);
        let (frame, is_damaged) = (forger.frame(rng, &duel.theirs, 344), rng.u32(..odds) == 0);
        let bytes = match is_damaged {
            true => forger.damage(rng, frame, &duel.theirs),
            false => frame.bytes(),
        };
        let (verdict, found) = (duel.judge(&bytes), duel.driver.receive(&Packet::of(&bytes)));
        assert_eq!(found.is_ok(), verdict.is_ok(), "{verdict:?} {bytes:x?}");
        if let Err(broken) = verdict {
            counts.add(broken, true);
            break;
        }
        counts.add("sound", !is_damaged);
        counts.add("sound though damaged", is_damaged);
        duel.act_as_owner();
        if duel.rng.bool() {
            duel.let_it_send();
        }
    }
    while duel.read() {}
}

#[test]
fn hostile_frames_are_judged_by_the_specification() {
    let counts = for_seeds((20_000, 1_000_000), duel);
    assert_eq!(counts.len(), 15, "a rule was never broken");
}
