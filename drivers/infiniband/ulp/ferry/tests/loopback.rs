// SPDX-License-Identifier: GPL-2.0

//! The API against a real pair of queue pairs.

use super::testbed::{
    Adapter,
    End,
    MESSAGE_SIZE, //
};
use crate::*;

const NARROW: Config = Config {
    max_message: MESSAGE_SIZE as u32,
    send_depth: 2,
    recv_depth: 1,
    backlog: 3,
    poll_budget: 1,
    linger_ms: 100,
    peer_timeout_ms: 0,
    raw: false,
    max_segments: 0,
    unreliable: false,
    receive_only: false,
    shared: false,
    max_pages: 0,
    max_grants: 0,
    completion_vector: None,
    busy_poll_us: 0,
    io_mode: crate::IoMode::Messages,
    purpose: crate::Purpose::Plain,
};

/// With [`NARROW`], on either wire, and a peer that does not recycle, message 0 arrives and
/// 1 to 5 are stuck.
fn stall(sender: &End) -> Result {
    sender.send(0)?;
    sender.next_sent()?.1?;
    (1..=5).try_for_each(|tag| sender.send(tag))
}

#[kunit_tests(ferry_loopback)]
mod tests {
    use super::*;

    #[test]
    fn two_segments_arrive_as_one_message() -> Result {
        for adapter in Adapter::all() {
            let (sender, receiver) = adapter.pair(Config {
                max_message: 1_000_000,
                recv_depth: 1,
                raw: true,
                ..Default::default()
            })?;
            // Inline, one chunk, and several chunks.
            for body_len in [8, 5000, 600_000] {
                let payload = Payload {
                    header: Some(sender.buffer(b'h', 16)?),
                    body: Some(sender.buffer(b'b', body_len)?),
                    ..Default::default()
                };
                assert!(sender.connection.send(7, payload).is_ok());
                let message = receiver.receive()?;
                let expected = (0..16 + body_len).map(|place| if place < 16 { b'h' } else { b'b' });
                assert!(message.iter().copied().eq(expected));
                assert_eq!(sender.next_sent()?, (7, Ok(())));
            }
            assert_eq!(sender.connection.snapshot().counters.inline_sends, 1);
        }
        Ok(())
    }

    #[test]
    fn a_full_backlog_pushes_back_and_keeps_the_order() -> Result {
        for adapter in Adapter::all() {
            let (sender, receiver) = adapter.pair(NARROW)?;
            stall(&sender)?;
            assert_eq!(sender.send(6), Err(EAGAIN));
            // With no credit, the paced wire posts nothing.
            let waiting = if adapter.iwarp { 5 } else { 3 };
            assert_eq!(sender.connection.snapshot().backlog, waiting);
            for tag in 0..=5 {
                assert_eq!(receiver.receive()?, [tag; MESSAGE_SIZE]);
            }
            sender.connection.flush()?;
            for tag in 1..=5 {
                assert_eq!(sender.next_sent()?, (tag, Ok(())));
            }
        }
        Ok(())
    }

    #[test]
    fn waiting_posts_what_is_queued() -> Result {
        let waits: [fn(&Connection) -> Result; 3] =
            [Connection::flush, Connection::wait_for_room, |connection| {
                let send = Action::Send.into();
                connection.run(send, Payload::default(), 20_000).result
            }];
        for wait in waits {
            for adapter in Adapter::fixed() {
                let (sender, _receiver) = adapter.pair(Config {
                    recv_depth: 8,
                    ..NARROW
                })?;
                let connection = &sender.connection;
                let tags = 0..u64::from(NARROW.send_depth + NARROW.backlog);
                for tag in tags.clone() {
                    let queued = connection.queue(tag, Action::Send.into(), Payload::default());
                    assert!(queued.is_ok());
                }
                wait(connection)?;
                for tag in tags {
                    assert_eq!(sender.next_sent()?, (tag, Ok(())));
                }
            }
        }
        Ok(())
    }

    #[test]
    fn a_reset_hands_back_each_send_once_and_keeps_the_number() -> Result {
        for adapter in Adapter::fixed() {
            let (sender, receiver) = adapter.pair(NARROW)?;
            let qpn = sender.connection.endpoint()?.qpn;
            stall(&sender)?;
            if !sender.connection.domain()?.device().features().reset {
                assert_eq!(sender.connection.reset(), Err(EOPNOTSUPP));
                continue;
            }
            sender.connection.reset()?;
            receiver.connection.reset()?;
            for tag in 1..=5 {
                assert_eq!(sender.next_sent()?, (tag, Err(ECANCELED)));
            }
            assert_eq!(sender.connection.flush(), Err(ECANCELED));
            assert_eq!(sender.send(6), Err(ENOTCONN));
            assert_eq!(sender.connection.endpoint()?.qpn, qpn);

            sender.connect_to(&receiver)?;
            receiver.connect_to(&sender)?;
            sender.send(7)?;
            assert_eq!(receiver.receive()?, [0; MESSAGE_SIZE]);
            assert_eq!(receiver.receive()?, [7; MESSAGE_SIZE]);
            assert_eq!(sender.next_sent()?, (7, Ok(())));
            sender.connection.flush()?;
        }
        Ok(())
    }

    #[test]
    fn closing_gives_up_on_a_peer_that_does_not_read() -> Result {
        for adapter in Adapter::all() {
            let (sender, _receiver) = adapter.pair(NARROW)?;
            stall(&sender)?;
            sender.connection.close();
            for tag in 1..=5 {
                assert_eq!(sender.next_sent()?, (tag, Err(ECANCELED)));
            }
        }
        Ok(())
    }

    #[test]
    fn one_call_posts_a_bounded_part_of_the_backlog() -> Result {
        const COUNT: u32 = 200;
        let (sender, _receiver) = Adapter::RXE.pair(Config {
            max_message: 8,
            send_depth: COUNT,
            recv_depth: COUNT,
            ..Config::default()
        })?;
        let connection = &sender.connection;
        let posted = sender.without_polling(|| {
            // The worker of a connection that has just come up posts too.
            let _no_worker = conn::Control::lock(&connection.resources);
            for tag in 0..COUNT {
                connection.queue_copy(tag.into(), b"x")?;
            }
            connection.post_queued();
            Ok(connection.snapshot().sends_in_flight)
        })?;
        assert!((1..=64).contains(&posted));
        (0..COUNT).try_for_each(|_| sender.next_sent()?.1)
    }

    #[test]
    fn a_flood_of_receives_does_not_hold_up_a_send() -> Result {
        const FLOOD: u8 = 40;
        let (ours, theirs) = Adapter::RXE.pair(Config {
            max_message: MESSAGE_SIZE as u32,
            poll_budget: 1,
            ..Config::default()
        })?;
        ours.without_polling(|| {
            ours.send(0)?;
            theirs.receive()?;
            (0..FLOOD).try_for_each(|tag| theirs.send(tag))?;
            theirs.connection.flush()
        })?;
        assert_eq!(ours.next_sent()?, (0, Ok(())));
        assert!(ours.parcels_at_last_sent() < FLOOD.into());
        Ok(())
    }

    #[test]
    fn copies_keep_their_order_and_share_frames_on_the_paced_wire() -> Result {
        for adapter in Adapter::all() {
            // Six of these fill the ring's bytes, and not its slots.
            let (sender, receiver) = adapter.pair(Config {
                send_depth: 8,
                backlog: 8,
                ..Config::default()
            })?;
            let (connection, mut queued) = (&sender.connection, 0);
            assert_eq!(
                connection.queue_copy(0, &[0; Channel::MAX_COPY + 1]),
                Err(EMSGSIZE)
            );
            while queued < 20 {
                match connection.queue_copy(queued.into(), &[queued; 600]) {
                    Err(EAGAIN) => connection.wait_for_room()?,
                    accepted => accepted.map(|()| queued += 1)?,
                }
            }
            connection.flush()?;
            let mut next = 0;
            while next < queued {
                let mut parcel = receiver.next_parcel()?;
                for _ in 0..parcel.remaining() {
                    assert!(parcel.slices().flatten().eq(&[next; 600]));
                    assert_eq!(sender.next_sent()?, (next.into(), Ok(())));
                    parcel.advance();
                    next += 1;
                }
                receiver.connection.recycle(parcel);
            }
            let frames = connection.snapshot().counters.data_frames;
            assert!(adapter.iwarp == (frames < 20));
        }
        Ok(())
    }

    #[test]
    fn teardown_does_not_wait_for_a_watcher() -> Result {
        let (ours, _theirs) = Adapter::RXE.pair(NARROW)?;
        core::mem::forget(ours.connection.watch().ok_or(EBUSY)?);
        ours.connection.close();
        assert_eq!(ours.failure()?, ECANCELED);
        Ok(())
    }
}
