// SPDX-License-Identifier: GPL-2.0

//! Two pacers against each other, over a wire that holds frames for as long as it likes.

use super::*;
use crate::{
    mem::Ring,
    os::property::{agree, Rng},
};

struct Side {
    pacer: Pacer,
    /// Frames on their way to this side.
    wire: Ring<Header>,
    buffers: usize,
    to_send: u32,
    received: u32,
    /// Buffers that the reader has.
    held: usize,
}

impl Side {
    fn new(credits: u32, to_send: u32, connector: bool) -> Result<Self> {
        let buffers = (credits + CONTROL_WINDOW) as usize;
        Ok(Self {
            pacer: Pacer::new(credits, credits, connector),
            wire: Ring::with_capacity(buffers)?,
            buffers,
            to_send,
            received: 0,
            held: 0,
        })
    }

    fn send(&mut self, peer: &mut Self) -> Result<bool> {
        let Some(kind) = self.pacer.next(self.to_send > 0, true) else {
            return Ok(false);
        };
        let count = u16::from(kind == FrameKind::Data);
        self.to_send -= u32::from(count);
        let header = self.pacer.send(count, self.to_send > 0);
        // The buffers that the peer's reader holds are not posted.
        if peer.held + peer.wire.len() >= peer.buffers {
            return Err(ENOBUFS);
        }
        peer.wire
            .push_back(header)
            .map(|()| true)
            .map_err(|_| ENOBUFS)
    }

    fn receive(&mut self) -> Result<bool> {
        let Some(header) = self.wire.pop_front() else {
            return Ok(false);
        };
        self.received += u32::from(header.count);
        self.held += usize::from(header.count);
        self.pacer.receive(&header).map_err(|_| EPROTO)?;
        self.pacer.grant(0);
        Ok(true)
    }

    fn read(&mut self) -> bool {
        if self.held > 0 {
            self.held -= 1;
            self.pacer.grant(1);
            return true;
        }
        let news = self.pacer.peer_ended && !self.pacer.end_read;
        self.pacer.read_end();
        news
    }
}

/// Runs both sides until neither has anything to do. Fails if they never come to rest.
fn settle(a: &mut Side, b: &mut Side, reading: bool) -> Result {
    for _ in 0..10_000 {
        let sent = a.send(b)? | b.send(a)?;
        let received = a.receive()? | b.receive()?;
        if !(sent | received | (reading && (a.read() | b.read()))) {
            return Ok(());
        }
    }
    Err(ETIMEDOUT)
}

/// Makes `steps` moves that `seed` picks.
fn shuffle(a: &mut Side, b: &mut Side, seed: u64, steps: u32) -> Result {
    let mut rng = Rng(seed);
    for _ in 0..steps {
        let (side, peer) = if rng.below(2) == 0 {
            (&mut *a, &mut *b)
        } else {
            (&mut *b, &mut *a)
        };
        match rng.below(8) {
            0..=2 => drop(side.send(peer)?),
            3 | 4 => drop(side.receive()?),
            5 => drop(side.read()),
            _ => side.pacer.probe(),
        }
    }
    Ok(())
}

/// One side's credits as amounts that go up and down, with no running counter.
#[derive(Default)]
struct Model {
    /// Data frames that we may send, and that the peer may.
    ours: i64,
    theirs: i64,
    /// Granted, and not yet told.
    untold: i64,
    /// Frames of ours that the peer has not reported.
    data_out: i64,
    control_out: i64,
    /// Control frames that we have not reported.
    owed: i64,
}

impl Model {
    fn send(&mut self, pacer: &mut Pacer, waiting: bool) -> Result {
        let next = pacer.next(waiting, true);
        let is_data = next == Some(FrameKind::Data);
        agree(is_data, waiting && self.ours > 0)?;
        if next.is_none() {
            // Silence must not leave the peer without credits, or without a place to ask for them.
            let starved = self.theirs == 0 && self.untold > 0 && self.control_out < 2;
            return agree(starved || (self.owed >= 2 && self.control_out < 3), false);
        }
        let before = pacer.told;
        let header = pacer.send(is_data.into(), waiting);
        let growth = |new: u32, old: u64| i64::from(new.wrapping_sub(old as u32));
        agree(growth(header.data_limit, before.data_limit), self.untold)?;
        agree(growth(header.control_seen, before.control_seen), self.owed)?;
        self.ours -= i64::from(is_data);
        self.data_out += i64::from(is_data);
        self.control_out += i64::from(!is_data);
        let window = if mem::take(&mut self.owed) >= 2 { 3 } else { 2 };
        self.theirs += mem::take(&mut self.untold);
        agree(is_data || self.control_out <= window, true)
    }

    /// A frame whose counters have moved by about what they may.
    fn receive(&mut self, pacer: &mut Pacer, rng: &mut Rng) -> Result {
        let mut step = |most: i64| match rng.below(16) {
            0 => -1,
            1 => most + 1,
            2 => most,
            _ => rng.below(most.min(2) as u64 + 1) as i64,
        };
        let (data, control) = (step(self.data_out), step(self.control_out));
        let most_credits = i64::from(MAX_CREDITS) - self.ours - self.data_out + data;
        let credits = step(most_credits.max(0));
        let moved = |old: u64, step: i64| old.wrapping_add_signed(step) as u32;
        let header = Header {
            count: rng.below(2) as u16,
            data_limit: moved(pacer.heard.data_limit, credits),
            data_seen: moved(pacer.heard.data_seen, data),
            control_seen: moved(pacer.heard.control_seen, control),
            ..Header::default()
        };
        let is_data = header.count > 0;
        let verdict = if !(0..=self.data_out).contains(&data)
            || !(0..=self.control_out).contains(&control)
            || !(0..=most_credits).contains(&credits)
        {
            Err(Violation::Credits)
        } else if (is_data && self.theirs == 0) || (!is_data && self.owed == 3) {
            Err(Violation::Overrun)
        } else {
            self.ours += credits;
            self.data_out -= data;
            self.control_out -= control;
            self.theirs -= i64::from(is_data);
            self.owed += i64::from(!is_data);
            Ok(())
        };
        agree(pacer.receive(&header), verdict)?;
        // Nothing may report a control frame before its buffer is posted again.
        agree(
            verdict.is_ok() && !is_data && pacer.next(true, true).is_some(),
            false,
        )?;
        pacer.grant(0);
        Ok(())
    }
}

/// Starts in mid-connection, just before the counters on the wire wrap.
fn follows_the_model(rng: &mut Rng) -> Result {
    let start = u64::from(u32::MAX) - rng.below(8);
    let counts = Counts {
        data_limit: start,
        data_seen: start,
        control_seen: start,
    };
    let mut pacer = Pacer {
        data_sent: start,
        control_sent: start,
        heard: counts,
        current: counts,
        told: counts,
        ..Pacer::new(0, 0, true)
    };
    let mut model = Model::default();
    (0..150).try_for_each(|_| {
        match rng.below(8) {
            0..3 => model.send(&mut pacer, rng.below(2) == 0)?,
            3..7 => model.receive(&mut pacer, rng)?,
            _ => {
                pacer.grant(1);
                model.untold += 1;
            }
        }
        agree(pacer.peer_is_blocked(), model.theirs == 0)?;
        agree(pacer.credits() as i64, model.ours)
    })
}

#[kunit_tests(ferry_pacer)]
mod tests {
    use super::*;

    #[test]
    fn credits_follow_the_model() -> Result {
        Rng::check(200, follows_the_model)
    }

    #[test]
    fn any_interleaving_delivers_everything_and_comes_to_rest() -> Result {
        for seed in 0..300 {
            let credits = 1 + seed % 4;
            let mut a = Side::new(credits, 40, true)?;
            let mut b = Side::new(credits, seed % 50, false)?;
            a.pacer.end();
            b.pacer.end();
            shuffle(&mut a, &mut b, seed.into(), seed * 3)?;
            settle(&mut a, &mut b, true)?;
            assert_eq!((b.received, a.received), (40, seed % 50));
            assert!(a.pacer.peer_has_read() && b.pacer.peer_has_read());
            assert!(a.pacer.end_has_arrived() && b.pacer.end_has_arrived());
        }
        Ok(())
    }

    #[test]
    fn a_stalled_reader_still_answers_probes() -> Result {
        let (mut a, mut b) = (Side::new(2, 9, true)?, Side::new(2, 9, false)?);
        for _ in 0..20 {
            let frames_heard = |pacer: &Pacer| pacer.current.control_seen + pacer.current.data_seen;
            let before = frames_heard(&a.pacer);
            a.pacer.probe();
            settle(&mut a, &mut b, false)?;
            assert!(frames_heard(&a.pacer) > before);
        }
        assert_eq!((a.received, b.received), (2, 2));
        Ok(())
    }

    #[test]
    fn a_side_that_has_closed_grants_credits_only_while_its_own_data_waits() -> Result {
        for own in [0, 40] {
            let (mut a, mut b) = (Side::new(2, 9, true)?, Side::new(2, own, false)?);
            (a.pacer.close_notice, b.pacer.close_notice) = (true, true);
            settle(&mut a, &mut b, false)?;
            b.pacer.close();
            settle(&mut a, &mut b, true)?;
            assert_eq!(
                (a.received, b.received),
                (own, if own == 0 { 2 } else { 9 })
            );
            assert_eq!(a.pacer.has_sent_in_vain(), own > 0);
            assert!(b.pacer.may_disconnect());
        }
        Ok(())
    }

    #[test]
    fn the_listener_waits_for_the_first_frame() -> Result {
        let (mut a, mut b) = (Side::new(1, 0, true)?, Side::new(1, 1, false)?);
        assert!(!b.send(&mut a)?);
        settle(&mut a, &mut b, false)?;
        assert_eq!(a.received, 1);
        Ok(())
    }

    #[test]
    fn a_connector_that_has_heard_nothing_can_probe_after_its_end() -> Result {
        let (mut a, mut b) = (Side::new(1, 0, true)?, Side::new(1, 0, false)?);
        assert!(a.send(&mut b)?);
        a.pacer.end();
        assert!(a.send(&mut b)?);
        for allowed in [true, false] {
            a.pacer.probe();
            assert_eq!(a.send(&mut b)?, allowed);
        }
        settle(&mut a, &mut b, true)?;
        assert!(a.pacer.peer_has_read());
        Ok(())
    }

    #[test]
    fn read_is_told_only_when_the_reader_has_come_to_the_end() -> Result {
        let (mut a, mut b) = (Side::new(4, 2, true)?, Side::new(4, 0, false)?);
        a.pacer.end();
        settle(&mut a, &mut b, false)?;
        assert!(a.pacer.end_has_arrived() && !a.pacer.peer_has_read());
        settle(&mut a, &mut b, true)?;
        assert!(a.pacer.peer_has_read());
        Ok(())
    }

    #[test]
    fn a_write_is_confirmed_by_a_probe_and_its_value_takes_a_credit() -> Result {
        let (mut a, mut b) = (Side::new(1, 0, true)?, Side::new(1, 0, false)?);
        settle(&mut a, &mut b, false)?;
        a.pacer.send_write(true);
        assert_eq!((a.pacer.credits(), b.pacer.receive_write()), (0, Ok(())));
        assert_eq!(b.pacer.receive_write(), Err(Violation::Overrun));
        let checkpoint = a.pacer.checkpoint();
        assert!(!a.pacer.has_reached(checkpoint));
        a.pacer.probe();
        settle(&mut a, &mut b, false)?;
        assert!(a.pacer.has_reached(checkpoint));
        Ok(())
    }

    #[test]
    fn each_round_trip_takes_a_probe_of_its_own() -> Result {
        let (mut a, mut b) = (Side::new(1, 0, true)?, Side::new(1, 0, false)?);
        for _ in 0..4 {
            assert!(!a.pacer.round_trip());
            assert!(a.send(&mut b)? && !a.pacer.round_trip() && !a.send(&mut b)?);
            settle(&mut a, &mut b, false)?;
            assert!(a.pacer.round_trip());
        }
        Ok(())
    }

    #[test]
    fn counters_wrap() {
        let old = (1 << 32) - 1;
        assert_eq!(advance(old, 1, old + 2), Ok(old + 2));
        assert_eq!(advance(old, 2, old + 2), Err(Violation::Credits));
        assert_eq!(advance(old, u32::MAX - 1, old + 2), Err(Violation::Credits));
    }

    #[test]
    fn each_lie_is_caught() {
        let honest = Header {
            data_limit: 1,
            ..Header::default()
        };
        let verdict = |times, change: fn(&mut Header)| {
            let (mut pacer, mut header) = (Pacer::new(1, 1, false), honest);
            change(&mut header);
            (1..=times).find_map(|turn| Some((turn, pacer.receive(&header).err()?)))
        };
        assert_eq!(
            verdict(1, |header| header.data_limit = 0),
            Some((1, Violation::Credits))
        );
        assert_eq!(verdict(1, |header| header.data_limit = 65536), None);
        assert_eq!(
            verdict(1, |header| header.data_limit = 65537),
            Some((1, Violation::Credits))
        );
        assert_eq!(
            verdict(1, |header| header.data_seen = 1),
            Some((1, Violation::Credits))
        );
        assert_eq!(
            verdict(1, |header| header.control_seen = 1),
            Some((1, Violation::Credits))
        );
        assert_eq!(
            verdict(9, |header| header.count = 1),
            Some((2, Violation::Overrun))
        );
        assert_eq!(verdict(9, |_| ()), Some((4, Violation::Overrun)));
        assert_eq!(
            verdict(1, |header| header.flags = Header::READ),
            Some((1, Violation::Order))
        );
        let last_data = |header: &mut Header| (header.count, header.flags) = (1, Header::END);
        assert_eq!(verdict(9, last_data), Some((2, Violation::Order)));
    }
}
