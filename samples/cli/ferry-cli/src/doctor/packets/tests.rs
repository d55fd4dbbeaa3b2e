// SPDX-License-Identifier: GPL-2.0

//! Fuzzing, and a model of sound ends on a bad link. `SEED` repeats a run, and `ROUNDS` scales it.

use std::collections::VecDeque;
use std::time::Duration;

use etherparse::PacketBuilder;
use fastrand::Rng;
use pcap_file::pcap::{PcapPacket, PcapWriter};
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::DataLink;

use super::analysis::{Analysis, Counts, Finding, MAX_FLOWS};
use super::fault::Weight;
use super::frame::{Frame, Framing};
use super::{file, Known};
use crate::qp::parse_record;

const QPNS: [u32; 2] = [0x11, 0x22];
const MTU: usize = 256;

fn each_seed(body: impl Fn(&mut Rng)) {
    let number = |name| {
        std::env::var(name)
            .ok()
            .map(|text| text.parse::<u64>().unwrap())
    };
    let first = number("SEED").unwrap_or(0);
    for seed in first..first + number("ROUNDS").unwrap_or(300) {
        println!("SEED={seed}");
        body(&mut Rng::with_seed(seed));
    }
}

/// From end `from` to the other, with `rest` after the BTH.
fn roce(from: usize, qpn: u32, opcode: u8, psn: u32, rest: &[u8]) -> Vec<u8> {
    let (ours, theirs) = (from as u8 + 1, 2 - from as u8);
    let words = [
        (u32::from(opcode) << 24) | 0xffff,
        qpn,
        (1 << 31) | (psn & 0xff_ffff),
    ];
    let payload = [&words.map(u32::to_be_bytes).concat(), rest, &[0; 4]].concat();
    let mut frame = Vec::new();
    PacketBuilder::ethernet2([ours; 6], [theirs; 6])
        .ipv4([192, 0, 2, ours], [192, 0, 2, theirs], 64)
        .udp(49152, 4791)
        .write(&mut frame, &payload)
        .unwrap();
    frame[40..42].fill(0);
    seal(&mut frame);
    frame
}

fn seal(frame: &mut [u8]) {
    let (covered, icrc) = frame.split_last_chunk_mut().unwrap();
    let mut masked = covered.to_vec();
    for at in (6..14).chain([15, 22, 24, 25, 40, 41, 46]) {
        masked[at] = 0xff;
    }
    *icrc = crc32fast::hash(&masked[6..]).to_le_bytes();
}

fn known(first_psn: u32) -> Known {
    let record = |end: usize| {
        let text = format!(
            r#"{{"ip": "192.0.2.{}", "qpn": {}, "send_psn": {first_psn}, "mtu": {MTU}}}"#,
            end + 1,
            QPNS[end]
        );
        let mut record = parse_record(text.as_bytes()).unwrap();
        (record.rkey, record.base, record.length) = (Some(0), Some(u64::MAX), Some(u64::MAX));
        record
    };
    Known::from_records(&[record(0), record(1)], None).unwrap()
}

fn analyse(known: Known, frames: &[Vec<u8>], seconds_apart: u64) -> (Vec<Finding>, Counts) {
    let mut analysis = Analysis::new(known);
    for (number, bytes) in (0..).zip(frames) {
        let time = Duration::from_secs(number * seconds_apart);
        analysis.take(&Frame::new(Framing::Ethernet, bytes, 0, time));
    }
    analysis.finish(None)
}

fn any_packet(rng: &mut Rng) -> Vec<u8> {
    let from = rng.usize(..2);
    let qpn = rng.choice([QPNS[1 - from], QPNS[1 - from], 0x33]).unwrap();
    let opcodes = [17, rng.u8(..24), rng.u8(..64), rng.u8(..)];
    let psns = [
        rng.u32(..4),
        rng.u32(..100),
        0xff_ffff - rng.u32(..4),
        rng.u32(..),
    ];
    let lengths = [0, 4, 16, 20, MTU, MTU + 16, rng.usize(..300)];
    let bytes = [0, 0xff, 0x60, rng.u8(..)];
    let length = rng.choice(lengths).unwrap();
    let rest = Vec::from_iter((0..length).map(|_| rng.choice(bytes).unwrap()));
    let (opcode, psn) = (rng.choice(opcodes).unwrap(), rng.choice(psns).unwrap());
    roce(from, qpn, opcode, psn, &rest)
}

fn damage(rng: &mut Rng, bytes: &mut Vec<u8>, within: usize) {
    for _ in 0..rng.usize(..4) {
        let (at, values) = (rng.usize(..within.min(bytes.len())), [0, 0xff, rng.u8(..)]);
        bytes[at] = rng.choice(values).unwrap();
    }
    if rng.u8(..4) == 0 {
        bytes.truncate(rng.usize(..bytes.len()));
    }
}

#[test]
fn no_frame_makes_it_panic() {
    each_seed(|rng| {
        let mut analysis = Analysis::new(if rng.bool() {
            known(0)
        } else {
            Known::default()
        });
        let mut whole = 0;
        for _ in 0..100 {
            let (mut bytes, mut framing, mut length) = (any_packet(rng), Framing::Ethernet, 0);
            match rng.u8(..8) {
                0 => {
                    let kinds = [
                        [0x86, 0xdd, 0x60],
                        [0x89, 0x15, 0x60],
                        [8, 6, 0],
                        [0x81, 0, 0],
                    ];
                    bytes[12..15].copy_from_slice(&rng.choice(kinds).unwrap());
                    bytes[20] = rng.choice([17, 58]).unwrap();
                    damage(rng, &mut bytes, 80);
                }
                1 => {
                    let framings = [
                        (Framing::Ip, 0),
                        (Framing::Cooked, 16),
                        (Framing::Cooked2, 20),
                    ];
                    let header;
                    (framing, header) = rng.choice(framings).unwrap();
                    bytes.splice(..14, [8, 0].repeat(header / 2));
                    damage(rng, &mut bytes, 80);
                }
                2 | 3 => {
                    length = rng.u32(..2) * bytes.len() as u32;
                    damage(rng, &mut bytes, 60);
                }
                _ => whole += 1,
            }
            let time = Duration::from_secs(rng.u64(..4));
            analysis.take(&Frame::new(framing, &bytes, length, time));
        }
        let (findings, counts) = analysis.finish(rng.bool().then_some(Duration::MAX));
        assert!(counts.roce >= whole && !findings.is_empty());
    });
}

fn files(frames: &[Vec<u8>]) -> [Vec<u8>; 2] {
    let mut old = PcapWriter::new(Vec::new()).unwrap();
    let mut new = PcapNgWriter::new(Vec::new()).unwrap();
    new.write_pcapng_block(InterfaceDescriptionBlock::new(DataLink::ETHERNET, 0))
        .unwrap();
    for frame in frames {
        let original_len = frame.len() as u32;
        old.write_packet(&PcapPacket::new(Duration::ZERO, original_len, frame).unwrap())
            .unwrap();
        let block = EnhancedPacketBlock {
            original_len,
            data: frame.into(),
            ..Default::default()
        };
        new.write_pcapng_block(block).unwrap();
    }
    [old.into_inner(), new.into_inner()]
}

#[test]
fn a_damaged_file_gives_no_more_frames_than_it_has_room_for() {
    each_seed(|rng| {
        for mut bytes in files(&[any_packet(rng), any_packet(rng)]) {
            let mut taken = 0;
            damage(rng, &mut bytes, 120);
            let _ = file::read(&bytes[..], |frame| taken += frame.bytes.len());
            assert!(taken <= bytes.len());
        }
    });
}

#[test]
fn a_cut_file_says_so_after_its_whole_frames() {
    let frames = [0, 1].map(|psn| roce(0, QPNS[1], 4, psn, b"data"));
    for (whole, first) in files(&frames).into_iter().zip(files(&frames[..1])) {
        for length in first.len() + 1..whole.len() {
            let mut taken = Vec::new();
            let read = file::read(&whole[..length], |frame| taken.push(frame.bytes.to_vec()));
            assert_eq!(
                read.unwrap_err().to_string(),
                "it is cut or damaged after frame 1"
            );
            assert_eq!(taken, frames[..1]);
        }
    }
}

#[test]
fn flows_and_their_findings_are_bounded() {
    let frames = (0..2 * MAX_FLOWS as u32).flat_map(|qpn| [0, 1].map(|psn| (qpn, psn)));
    let frames = Vec::from_iter(frames.map(|(qpn, psn)| roce(0, qpn, 0, psn, b"odd")));
    let (findings, counts) = analyse(Known::default(), &frames, 0);
    assert_eq!(counts.unchecked, 2 * MAX_FLOWS as u64);
    assert!(findings.len() <= 2 * MAX_FLOWS);
}

/// Messages of three packets, with go-back-N, seen at the receiver. `loss` is in 1/256.
fn sound_run(rng: &mut Rng, first_psn: u32, loss: u8) -> Vec<Vec<u8>> {
    const PACKETS: u32 = 90;
    let window = rng.u32(1..20);
    let (mut next, mut acknowledged, mut expected, mut has_complained) = (0, 0, 0, false);
    let (mut frames, mut answers) = (Vec::new(), VecDeque::new());
    while acknowledged < PACKETS {
        let may_send = next < PACKETS.min(acknowledged + window);
        if !may_send || (!answers.is_empty() && rng.bool()) {
            match answers.pop_front() {
                Some((0, end)) => (acknowledged, next) = (end, next.max(end)),
                Some((_, wanted)) => (acknowledged, next) = (wanted, wanted),
                None => next = acknowledged,
            }
            continue;
        }
        let number = next;
        next += 1;
        if rng.u8(..) < loss {
            continue;
        }
        let payload = [number as u8; MTU];
        frames.push(roce(
            0,
            QPNS[1],
            (number % 3) as u8,
            first_psn + number,
            &payload,
        ));
        let syndrome = match number {
            _ if number > expected && has_complained => continue,
            _ if number > expected => 0x60,
            _ if number == expected && number % 3 == 0 && rng.u8(..16) == 0 => 0x2c,
            _ => 0,
        };
        if number >= expected {
            has_complained = syndrome == 0x60;
            expected += u32::from(syndrome == 0);
        }
        let psn = (first_psn + expected).wrapping_sub(u32::from(syndrome == 0));
        frames.push(roce(1, QPNS[0], 17, psn, &[syndrome, 0, 0, 0]));
        if rng.u8(..) >= loss || expected == PACKETS {
            answers.push_back((syndrome, expected));
        }
    }
    frames
}

#[test]
fn sound_ends_are_not_blamed_wherever_the_capture_starts() {
    each_seed(|rng| {
        let firsts = [0, 0xff_ffe0, rng.u32(..1 << 24)];
        let (first_psn, loss) = (rng.choice(firsts).unwrap(), rng.choice([0, 0, 20]).unwrap());
        let frames = sound_run(rng, first_psn, loss);
        let start = rng.usize(..2) * rng.usize(..frames.len() / 2);
        let known = if rng.bool() {
            known(first_psn)
        } else {
            Known::default()
        };
        for Finding { fault, first, .. } in analyse(known, &frames[start..], 0).0 {
            // Without the RNR NAK before it, its echo looks like a loss too.
            let is_loss = (loss > 0 || start > 0) && fault.seen == "PSN sequence error";
            // Nor can a capture that starts with duplicates know that they are such.
            let is_duplicate = loss > 0 && start > 0 && fault.message.ends_with("(behind)");
            let is_true =
                is_loss || (is_duplicate && first.frame <= 2) || fault.weight == Weight::Remark;
            assert!(is_true, "frame {}: {}", first.frame, fault.message);
        }
    });
}

fn send(qpn: u32, psn: u32) -> Vec<u8> {
    roce(0, qpn, 4, psn, &psn.to_le_bytes())
}

fn ack(qpn: u32, psn: u32) -> Vec<u8> {
    roce(1, qpn, 17, psn, &[0; 4])
}

fn problems(known: Known, frames: &[Vec<u8>], seconds_apart: u64) -> Vec<String> {
    let findings = analyse(known, frames, seconds_apart).0;
    let faults = findings.into_iter().map(|found| found.fault);
    faults
        .filter(|fault| fault.weight != Weight::Remark)
        .map(|fault| fault.message)
        .collect()
}

fn arp(operation: u8, sender: u8, target: u8) -> Vec<u8> {
    let header = [8, 6, 0, 1, 8, 0, 6, 4, 0, operation];
    let end = |host| [&[host; 6][..], &[192, 0, 2, host]].concat();
    [&[0xff; 12][..], &header, &end(sender), &end(target)].concat()
}

#[test]
fn odd_captures_of_sound_traffic_have_no_problem() {
    let full = |psn, size| roce(0, 5, 0, psn, &vec![0; size]);
    for (name, frames) in [
        (
            "two runs of a device",
            vec![
                send(5, 0),
                ack(9, 0),
                send(6, 0),
                ack(9, 0),
                send(6, 1),
                ack(9, 1),
            ],
        ),
        (
            "two runs to a device",
            vec![send(5, 0), ack(8, 0), send(5, 900_000), ack(9, 900_000)],
        ),
        (
            "equal runs",
            [7, 8, 9].map(|qpn| [send(5, 0), ack(qpn, 0)]).concat(),
        ),
        (
            "two MTUs",
            vec![full(0, 256), ack(8, 0), full(900_000, 512), ack(9, 900_000)],
        ),
        (
            "two connections",
            vec![send(5, 7), ack(9, 20), send(6, 21), ack(8, 7), ack(9, 21)],
        ),
        (
            "a lost request",
            vec![send(5, 7), ack(9, 8), send(5, 9), ack(9, 9)],
        ),
        (
            "early ACKs",
            vec![send(5, 7), ack(9, 8), send(5, 8), ack(9, 9), send(5, 9)],
        ),
        (
            "one direction",
            vec![send(5, 7), send(5, 7), send(5, 7), send(5, 8)],
        ),
    ] {
        assert_eq!(problems(Known::default(), &frames, 1), [""; 0], "{name}");
    }
    let router = [
        arp(1, 254, 1),
        arp(1, 254, 1),
        send(QPNS[1], 0),
        ack(QPNS[0], 0),
    ];
    assert_eq!(problems(known(0), &router, 1), [""; 0]);
}

#[test]
fn a_file_shows_a_silent_receiver_if_it_has_its_other_frames() {
    let frames = [arp(2, 2, 1), send(QPNS[1], 0), send(QPNS[1], 1)];
    assert_eq!(
        problems(known(0), &frames, 1),
        ["PSN 0x0 is never acknowledged"]
    );
    assert_eq!(problems(known(0), &frames[1..], 1), [""; 0]);
}

#[test]
fn a_pause_tells_a_restart_with_the_same_data_from_a_resend() {
    let frames = [send(5, 0), send(5, 1), ack(9, 1), send(5, 0), ack(9, 1)];
    assert_eq!(problems(Known::default(), &frames, 0), [""; 0]);
    let restart = "PSN is 0x0; the receiver expects 0x2 (restarted)";
    assert_eq!(problems(Known::default(), &frames, 3), [restart]);
}
