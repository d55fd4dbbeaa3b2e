// SPDX-License-Identifier: GPL-2.0

//! The examples of `Documentation/session-wire.rst`, taken from the page, against the driver's bytes.

use crate::end::{End, Packet};
use crate::session_rules as rules;
use crate::wire::{Frame, Join, Record, Token};

/// The bytes of the example that follows the line `title`.
fn example(title: &str) -> Vec<u8> {
    const PAGE: &str = include_str!("../../../Documentation/session-wire.rst");
    let (_, rest) = PAGE.split_once(&format!("{title}::\n\n")).expect(title);
    let lines = rest.lines().take_while(|line| !line.is_empty());
    let digits = lines.flat_map(|line| line.split('#').next().unwrap().split_whitespace());
    Vec::from_iter(digits.map(|byte| u8::from_str_radix(byte, 16).unwrap()))
}

fn exchange(from: &mut End, to: &mut End) -> Vec<u8> {
    let packet = from.send(256);
    to.receive(&packet).unwrap();
    packet.bytes()
}

#[test]
fn a_short_session_has_the_bytes_of_the_specification() {
    let (mut dialler, mut listener) = (End::new(1024, 256), End::new(1 << 20, 256));
    let (ours, theirs) = (&mut dialler, &mut listener);
    assert_eq!(exchange(theirs, ours), example("a window of 1 MiB"));

    let record = |len, immediate| Record { len, immediate };
    let hello = u64::from_le_bytes(*b"hello\0\0\0");
    ours.write(&(record(5, None), vec![hello])).unwrap();
    ours.write(&(record(0, Some(0x11223344)), vec![])).unwrap();
    ours.wire.outgoing.ended = true;
    ours.wire.outgoing.ask();
    assert_eq!(exchange(ours, theirs), example("and ends its stream"));

    while theirs.read().is_some() {}
    theirs.wire.read_end();
    assert_eq!(exchange(theirs, ours), example("has read both and the end"));
    assert_eq!(ours.farewell().bytes(), example("closes, and finishes"));
}

#[test]
fn a_join_has_the_bytes_of_the_specification() {
    let (bytes, token) = (example("of route 2"), std::array::from_fn(|at| at as u8));
    let join = Join {
        token: Token(token),
        route: 2,
        attempt: 3,
    };
    assert_eq!(join.encode(), *bytes);
    assert_eq!(rules::join(&token, 2, 3), bytes);
    let longer = Join::decode(&[&bytes[..], b"more"].concat()).unwrap();
    assert_eq!(longer.encode(), *bytes);
    assert!((0..24).all(|len| Join::decode(&bytes[..len]).is_err()));
    for (route, is_sound) in [(7, true), (8, false), (1 << 31, false)] {
        let decoded = Join::decode(&rules::join(&token, route, 1));
        assert_eq!(decoded.is_ok(), is_sound);
    }
}

#[test]
fn each_bit_of_a_token_counts() {
    assert!(Token([0; 16]) == Token([0; 16]));
    assert!((0..128).all(|bit| Token([0; 16]) != Token((1u128 << bit).to_le_bytes())));
}

#[test]
fn frames_of_each_size_and_with_each_bit_are_judged_by_the_specification() {
    let agree = |bytes: &[u8]| {
        let header = Packet::header_of(bytes);
        let decoded = Frame::decode(&header, bytes.len()).map(|frame| frame.encode());
        assert_eq!(
            decoded.ok(),
            rules::Frame::parse(bytes).ok().map(|_| header)
        );
    };
    let zeros = [0; rules::MAX_FRAME + 16];
    (0..=zeros.len()).for_each(|len| agree(&zeros[..len]));
    for bit in 0..8 * rules::HEADER {
        let mut header = [0; rules::HEADER];
        header[bit / 8] = 1 << (bit % 8);
        agree(&header);
    }
}
