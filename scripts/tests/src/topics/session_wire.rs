// SPDX-License-Identifier: GPL-2.0

//! Sessions against a peer that was made from the wire's specification alone.

use std::collections::VecDeque;

use crate::fixture::paced_link::*;
use crate::fixture::session_peer::*;
use crate::fixture::session_rules::{self as rules, Frame, Message, ASK, END, READ};
use crate::fixture::session_rules::{CLOSED, END_SEEN, FINISHED, READ_SEEN};
use crate::fixture::*;

tests![
    a_whole_session_over_paths_that_are_cut per Provider,
    a_replay_starts_at_the_confirmation per Provider,
    each_bad_frame_ends_the_session per Provider,
    strangers_do_not_disturb_a_session per Provider,
    each_answer_to_an_offer per Provider,
    each_answer_to_a_join per Provider,
];

fn plain(bytes: &[u8]) -> Message {
    (bytes.to_vec(), None)
}

/// Sends a message each way, and waits until both are confirmed.
#[track_caller]
fn converse(peer: &mut SessionPeer, ferry: &Ferry) {
    peer.write(&plain(b"to Ferry"));
    ferry.write(b"to the peer").unwrap();
    peer.run_until("both are confirmed", |peer| {
        peer.theirs.ack == peer.stream.len() as u64 && ferry.status().unconfirmed_messages == 0
    });
    assert_eq!(take_messages(ferry), [plain(b"to Ferry")]);
    let messages = std::mem::take(&mut peer.incoming.messages);
    assert_eq!(messages, [plain(b"to the peer")]);
}

fn a_whole_session_over_paths_that_are_cut(provider: Provider) {
    const COUNT: u32 = 60;
    let sized = |number| pattern(number as u64, mixed_size(number, PEER_MESSAGE as usize));
    let to_ferry = Vec::from_iter((0..COUNT).map(|number| match number % 4 {
        0 => (sized(number), Some(number)),
        _ => (sized(number), None),
    }));
    let to_peer = Vec::from_iter((COUNT..2 * COUNT).map(|number| (sized(number), None)));
    for dials in [true, false] {
        let (mut peer, ferry) = SessionPeer::start(provider, dials, NARROW);
        if !dials {
            let second = path_request(Default::default(), peer.listener.addresses().local);
            ferry.add_path(second).unwrap();
        }
        peer.join(1);
        ferry.set_nonblocking(true);
        to_ferry.iter().for_each(|message| peer.write(message));
        let (mut unwritten, mut arrived) = (VecDeque::from(to_peer.clone()), vec![]);
        let is_mended = |cuts: u32| {
            let status = ferry.status();
            status.paths_lost >= cuts.into() && status.paths_up == 2
        };
        for third in 1..=3 {
            peer.run_until("a third arrives", |peer| {
                while unwritten
                    .front()
                    .is_some_and(|next| ferry.write(&next.0).is_ok())
                {
                    unwritten.pop_front();
                }
                arrived.extend(take_messages(&ferry));
                let count = arrived.len().min(peer.incoming.messages.len()) as u32;
                count >= third * COUNT / 3 && is_mended(third - 1)
            });
            peer.cut(third % 2);
        }
        assert_eq!(
            (&arrived, &peer.incoming.messages),
            (&to_ferry, &to_peer.clone().into())
        );

        peer.has_ended = true;
        peer.run_until("END_SEEN", |peer| {
            peer.theirs.flags & END_SEEN != 0 && is_mended(3)
        });
        assert_eq!(peer.theirs.flags & READ, 0);
        ferry.read_end();
        ferry.shutdown(FERRY_UNTIL_QUEUED).unwrap();
        peer.run_until("READ_SEEN", |peer| {
            peer.theirs.flags & (READ | READ_SEEN) == READ | READ_SEEN
        });
        assert_eq!(ferry.status().confirmed_messages, u64::from(COUNT));
        drop(ferry);
        peer.watch_until("FINISHED", |peer| peer.theirs.flags & FINISHED != 0);
        let all = END | END_SEEN | READ | READ_SEEN | CLOSED | FINISHED;
        assert_eq!(peer.theirs.flags & !ASK, all);
    }
}

fn a_replay_starts_at_the_confirmation(provider: Provider) {
    for dials in [true, false] {
        let (mut peer, ferry) = SessionPeer::start(provider, dials, NARROW);
        let messages = [b"the first", b"and other", b"the third"].map(|bytes| plain(bytes));
        for message in &messages {
            ferry.write(&message.0).unwrap();
            peer.write(message);
        }
        // Each record has 24 bytes. Ours come with a gap, and only part of Ferry's is confirmed.
        peer.watch_until("Ferry asks", |peer| {
            let asks = |(_, frame): &(_, Frame)| frame.has(ASK) && frame.stop() == 72;
            peer.heard.iter().any(asks)
        });
        for (place, flags) in [(48..72, 0), (0..32, ASK)] {
            let frame = peer.frame(place);
            peer.send(
                0,
                &Frame {
                    flags,
                    ack: 32,
                    ..frame
                },
            );
        }
        peer.watch_until("Ferry answers", |peer| peer.theirs.ack == 32);
        assert_eq!(take_messages(&ferry), messages[..1]);
        let status = ferry.status();
        assert_eq!(
            (status.confirmed_messages, status.unconfirmed_messages),
            (1, 2)
        );

        peer.cut(0);
        peer.heard.clear();
        peer.join(0);
        peer.send(
            0,
            &Frame {
                ack: 32,
                ..peer.frame(0..56)
            },
        );
        peer.watch_until("the replay", |peer| {
            peer.heard.iter().any(|(_, frame)| frame.stop() == 72)
        });
        let replay = peer.heard.iter().flat_map(|(_, frame)| frame.data.clone());
        assert_eq!(Vec::from_iter(replay), peer.stream[32..]);
        peer.send(
            0,
            &Frame {
                flags: ASK,
                ..peer.frame(24..72)
            },
        );
        peer.watch_until("Ferry answers", |peer| peer.theirs.ack == 72);
        assert_eq!(take_messages(&ferry), messages[1..]);
        let status = ferry.status_when(|status| status.confirmed_messages == 3);
        assert_eq!((status.resent_bytes, status.paths_lost), (40, 1));
    }
}

/// Each list follows a message of 16 bytes each way, and only its last frame must be refused.
fn bad_frames() -> Vec<(&'static str, Vec<Vec<u8>>)> {
    let with = |flags, window, offset, ack, data: &[u8]| {
        let data = data.to_vec();
        Frame {
            flags,
            window,
            offset,
            ack,
            data,
        }
        .bytes()
    };
    let at = |flags, offset, data: &[u8]| with(flags, 0, offset, 0, data);
    let (sound, limit) = (at(0, 16, b""), u64::from(NARROW_WINDOW));
    let header = |len: u32| u64::from(len).to_le_bytes();
    let alone = [
        ("no bytes", vec![]),
        ("a short header", sound[..16].to_vec()),
        ("bit 7", at(rules::ASIDE | ASK, 16, b"")),
        ("a long aside", vec![rules::ASIDE; 130]),
        ("a reserved bit", [&[0, 0, 0, 1], &sound[4..]].concat()),
        ("odd data", at(0, 16, &[0; 4])),
        ("an odd offset", at(0, 20, b"")),
        ("an odd ack", with(0, 0, 16, 4, b"")),
        ("an odd window", with(0, 4, 16, 0, b"")),
        ("a wide window", with(0, rules::MAX_WINDOW + 8, 16, 0, b"")),
        ("an ack of too much", with(0, 0, 16, 24, b"")),
        ("data past the limit", at(0, limit, &[0; 8])),
        ("a stop that overflows", at(0, u64::MAX - 7, &[0; 16])),
        ("an END before data", at(END, 8, b"")),
        ("an END in a record", at(END, 16, &header(1))),
        ("an early END_SEEN", with(END_SEEN, 0, 16, 16, b"")),
        ("READ alone", at(READ, 16, b"")),
        ("an early READ_SEEN", at(READ_SEEN, 16, b"")),
        ("a long record", at(0, 16, &header(PEER_MESSAGE + 1))),
    ];
    let after_end = [
        ("data past the END", at(0, 32, &[0; 8])),
        ("another END", at(END, 24, b"")),
    ];
    let alone = alone.map(|(what, bytes)| (what, vec![bytes]));
    let after_end = after_end.map(|(what, bytes)| (what, vec![at(END, 32, b""), bytes]));
    alone.into_iter().chain(after_end).collect()
}

fn each_bad_frame_ends_the_session(provider: Provider) {
    let (mut bystander, its_ferry) = SessionPeer::start(provider, true, NARROW);
    let mut dials = false;
    let mut refuses = |what: &str, config, send: &dyn Fn(&mut PacedLink)| {
        dials = !dials;
        let (mut peer, ferry) = SessionPeer::start(provider, dials, config);
        ferry.write(b"early").unwrap();
        peer.watch_until("Ferry's message", |peer| peer.theirs.sent == 16);
        peer.write(&plain(b"earlier"));
        peer.send_bytes(0, &[rules::ASIDE; 129]);
        peer.send(0, &peer.frame(0..16));
        // Ferry may confirm the header of a record that it refuses.
        peer.ours.sent += 8;
        send(peer.paths.get_mut(&0).unwrap());
        assert_eq!(
            expect_bad_frame(&mut peer, &ferry, what),
            [plain(b"earlier")]
        );
        assert_eq!(ferry.read(), Err(Errno::PROTO), "{what}");
        assert_eq!(ferry.write(b"late"), Err(Errno::PROTO), "{what}");
        bystander.receive();
    };
    for (what, frames) in bad_frames() {
        refuses(what, NARROW, &|path| {
            frames.iter().for_each(|bytes| path.send(bytes, None));
        });
    }
    let roomy = ferry_config {
        max_message: 40_000,
        ..NARROW
    };
    refuses("a long frame", roomy, &|path| {
        path.send(&[0; rules::MAX_FRAME + 8], None);
    });
    if provider == Provider::Rxe {
        refuses("an immediate value", NARROW, &|path| {
            path.send(&[0; rules::HEADER], Some(1));
        });
    }
    converse(&mut bystander, &its_ferry);
}

fn strangers_do_not_disturb_a_session(provider: Provider) {
    let refusal = |listener: &Ferry, join: &[u8], reason: &str| {
        let heard = try_join(listener, PEER_MESSAGE, join).err();
        let is_right = heard
            .as_ref()
            .is_some_and(|heard| heard.starts_with(reason));
        assert!(is_right, "{heard:?} for {join:x?}");
    };
    let (mut ended, ferry) = SessionPeer::start(provider, true, NARROW);
    drop(ferry);
    ended.watch_until("FINISHED", |peer| peer.theirs.flags & FINISHED != 0);
    let (mut peer, ferry) = SessionPeer::dial(ended.listener, PEER_MESSAGE);
    assert_ne!(peer.token, ended.token);
    peer.attempts.insert(0, 4);
    peer.join(0);
    converse(&mut peer, &ferry);

    let sound = rules::join(&peer.token, 0, 6);
    let flipped = |place: usize| {
        let mut join = sound.clone();
        join[place] ^= 8;
        join
    };
    let short = [0, 16, 23].map(|len| sound[..len].to_vec());
    // The first and the last byte of the token, and those of the route.
    let wrong = [0, 15, 16, 19].map(flipped);
    let stale = [rules::join(&ended.token, 0, 6)];
    for join in short.iter().chain(&wrong).chain(&stale) {
        refusal(&peer.listener, join, UNKNOWN_SESSION);
    }
    for (route, attempt) in [(0, 5), (0, 4), (1, 0)] {
        let join = rules::join(&peer.token, route, attempt);
        refusal(&peer.listener, &join, LATER_DIAL);
    }
    refusal(&provider.listener(), &sound, UNKNOWN_SESSION);
    converse(&mut peer, &ferry);
    let status = ferry.status();
    assert_eq!(
        (status.paths, status.paths_up, status.paths_lost),
        (1, 1, 1)
    );
    assert_eq!(peer.listener.events(), PollFlags::empty());

    // Nor does a queue that they have filled keep a join out.
    let strangers = [(); 2].map(|()| Ferry::dialing(dial_to(&peer.listener)));
    peer.listener
        .status_when(|status| status.queued_requests == 2);
    assert_eq!(
        Ferry::open().dial(dial_to(&peer.listener)),
        Err(Errno::PERM)
    );
    peer.cut(0);
    converse(&mut peer, &ferry);
    assert_eq!(peer.attempts[&0], 6);
    assert_eq!(strangers.map(|file| file.status().error), [0; 2]);
}

fn each_answer_to_an_offer(provider: Provider) {
    let answered = |max_message, features, user: &[u8]| {
        let (listener, ferry) = offered(provider, NARROW);
        let acceptance = answer(0, &hello_with(max_message, features, user));
        (listener.accept_with(acceptance).unwrap(), ferry)
    };
    for features in [0, JOIN_BIT, SESSION_BIT | JOIN_BIT] {
        let (_peer, ferry) = answered(PEER_MESSAGE, features, &[1; 20]);
        assert_eq!(ferry.outcome(), Ok(()));
        let agreed = (ferry.status().wire, ferry.peers_data());
        assert_eq!(agreed, (FERRY_WIRE_PACED, vec![1; 20]));
    }
    for (max_message, token) in [(PEER_MESSAGE, 0), (PEER_MESSAGE, 15), (255, 16)] {
        let (_peer, ferry) = answered(max_message, SESSION_BIT, &vec![1; token]);
        assert_eq!(ferry.outcome(), Err(Errno::PROTO));
        assert_eq!(ferry.status().cause_code, FERRY_VIOLATION_HELLO);
    }

    let ((listener, ferry), user) = (offered(provider, NARROW), pattern(1, 16 + 156));
    let mut peer = SessionPeer::accept(listener, 256, &user);
    assert_eq!(
        (ferry.outcome(), ferry.peers_data()),
        (Ok(()), user[16..].to_vec())
    );
    assert_eq!(ferry.write(&[0; 257]), Err(Errno::MSGSIZE));
    converse(&mut peer, &ferry);
}

fn each_answer_to_a_join(provider: Provider) {
    let rejects = |peer: &mut SessionPeer, reason: &str| {
        let answer = (peer.waiting_join()).map(|(request, ..)| answer(request, reason.as_bytes()));
        answer.is_some_and(|answer| peer.listener.reject(answer).is_ok())
    };
    let (mut peer, ferry) = SessionPeer::start(provider, false, NARROW);
    peer.cut(0);
    for reason in [LATER_DIAL, "not now"] {
        wait_until("Ferry dials", || rejects(&mut peer, reason));
    }
    converse(&mut peer, &ferry);

    peer.cut(0);
    ferry.write(b"never confirmed").unwrap();
    wait_until("Ferry gives up", || {
        rejects(&mut peer, UNKNOWN_SESSION);
        ferry.status().state == FERRY_STATE_FAILED
    });
    let status = ferry.status();
    assert_eq!(
        (status.cause, ferry.read()),
        (FERRY_CAUSE_FORGOTTEN, Err(Errno::STALE))
    );
    assert_eq!(
        (status.confirmed_messages, status.unconfirmed_messages),
        (1, 1)
    );
}
