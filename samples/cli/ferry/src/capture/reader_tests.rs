// SPDX-License-Identifier: GPL-2.0

//! Files of both versions that are whole, joined, cut short or damaged.

use serde_json::json;

use super::*;

/// The first release's `ferry capture` wrote it. It has frames 0 to 9 but for 4, of 64 bytes.
const VERSION_1: &[u8] = include_bytes!("../../../../python/tests/version-1.cap");

fn frames() -> Vec<Frame> {
    let frame = |(number, immediate, length)| Frame {
        number,
        time_ns: u64::MAX - number,
        immediate,
        payload: (0..length).collect(),
    };
    [(0, Some(0), 5), (1, None, 0), (2, Some(0xfeed_0001), 70)]
        .map(frame)
        .into()
}

/// One part of a run, and the offsets at which its header and its records end.
fn file(frames: &[Frame], part: u64, last: bool) -> (Vec<u8>, Vec<usize>) {
    let mut file = file_header();
    let mut ends = vec![file.len()];
    let description = json!({"run": "7", "part": part});
    Note::new(Kind::Description, frames[0].number, description).append_to(&mut file);
    ends.push(file.len());
    for frame in frames {
        frame.append_to(&mut file);
        ends.push(file.len());
    }
    Note::new(Kind::Trailer, 3, json!({"last": last, "complete": true})).append_to(&mut file);
    ends.push(file.len());
    (file, ends)
}

fn drain(mut reader: Reader<&[u8]>) -> (Vec<Frame>, Result<bool, ReadError>) {
    let mut frames = Vec::new();
    let result = reader.try_for_each(|frame| frame.map(|frame| frames.push(frame)));
    (frames, result.map(|()| reader.is_complete()))
}

fn read(file: &[u8]) -> (Vec<Frame>, Result<bool, ReadError>) {
    Reader::new(file).map_or_else(|error| (vec![], Err(error)), drain)
}

#[test]
fn a_file_of_the_first_release_opens_whole() {
    let (frames, result) = read(VERSION_1);
    assert!(matches!(result, Ok(false)));
    let expected = (0..10)
        .filter(|&n| n != 4)
        .map(|n| (n.into(), Some(n), vec![n as u8; 64]));
    let found = frames
        .into_iter()
        .map(|frame| (frame.number, frame.immediate, frame.payload));
    assert!(found.eq(expected));
}

#[test]
fn every_cut_is_reported_after_the_whole_records() {
    let (file, ends) = file(&frames(), 0, true);
    assert!(matches!(read(&file), (all, Ok(true)) if all == frames()));
    for cut in 0..file.len() {
        let whole = ends.partition_point(|&end| end <= cut);
        let (read, result) = read(&file[..cut]);
        assert_eq!(read, frames()[..whole.saturating_sub(2)], "cut at {cut}");
        let offset = ends[..whole].last().map_or(0, |&end| end as u64);
        assert!(
            matches!(result, Err(ReadError::CutShort(at)) if at == offset),
            "cut at {cut}"
        );
    }
}

#[test]
fn no_changed_byte_yields_a_wrong_frame_or_costs_a_salvage_more_than_one() {
    for file in [&file(&frames(), 0, true).0, VERSION_1] {
        let frames = read(file).0;
        for index in 0..file.len() {
            let mut file = file.to_vec();
            file[index] ^= 0x41;
            let (read, result) = read(&file);
            assert!(result.is_err() && frames.starts_with(&read), "byte {index}");
            let (salvaged, result) = drain(Reader::salvage(&file));
            assert!(
                salvaged.iter().all(|frame| frames.contains(frame)),
                "byte {index}"
            );
            assert!(salvaged.len() + 1 >= frames.len(), "byte {index}");
            assert!(!matches!(result, Ok(true)), "byte {index}");
        }
    }
}

#[test]
fn a_salvage_says_what_it_skipped_and_takes_no_payload_for_a_record() {
    let mut frames = frames();
    frames[1].payload = file(&frames, 0, true).0;
    let (mut file, ends) = file(&frames, 0, true);
    file[ends[2] + Header::SIZE] ^= 1;
    let mut reader = Reader::salvage(&file[..]);
    let records: Vec<_> = std::iter::from_fn(|| reader.next_record().unwrap()).collect();
    let skipped = Record::Skipped(ends[2] as u64..ends[3] as u64);
    let [first, last] = [0, 2].map(|index| Record::Frame(frames[index].clone()));
    assert_eq!(
        (&records[1..4], records.len()),
        (&[first, skipped, last][..], 5)
    );
}

#[test]
fn joined_parts_are_complete_only_if_all_are_there() {
    let frames = frames();
    let parts = [0, 1, 2].map(|part| file(&frames[part..=part], part as u64, part == 2).0);
    assert!(matches!(read(&parts.concat()), (all, Ok(true)) if all == frames));
    for left_out in 0..3 {
        let mut parts = parts.to_vec();
        parts.remove(left_out);
        assert!(matches!(read(&parts.concat()), (some, Ok(false)) if some.len() == 2));
    }
    assert_eq!(
        read(&[VERSION_1, &parts.concat(), VERSION_1].concat())
            .0
            .len(),
        21
    );
}

#[test]
fn the_file_after_a_cut_one_is_not_lost() {
    let (file, ends) = file(&frames(), 0, true);
    let (read, result) = read(&[&file[..ends[3]], &file].concat());
    assert!(read.len() == 5 && matches!(result, Err(ReadError::CutShort(_))));
    let joined = [&file[..ends[4] - 20], &file].concat();
    assert_eq!(drain(Reader::salvage(&joined)).0.len(), 5);
}

#[test]
fn a_tail_of_zeros_is_no_frame() {
    for file in [&file(&frames(), 0, true).0, VERSION_1] {
        let (frames, result) = read(&[file, &[0; 64]].concat());
        assert!(frames == read(file).0 && matches!(result, Err(ReadError::Damaged(_))));
    }
}

#[test]
fn longer_headers_and_unknown_flags_and_kinds_are_passed_over() {
    let record = |kind: u8, payload: &[u8]| {
        let mut fields = checksum(payload).to_le_bytes().to_vec();
        fields.extend(b"\x02\0\0\0\x07\0\0\0\0\0\0\0\x08\0\0\0\0\0\0\0\x01\x02\0\0\x03\0");
        fields.extend([kind, 0, b'n', b'e', b'w']);
        [
            b"\xf7REC",
            &checksum(&fields).to_le_bytes(),
            &fields[..],
            payload,
        ]
        .concat()
    };
    let header = b"FERRYCAP\x02\0\0\0\x14\0\x2b\0more".to_vec();
    let file = [
        header,
        record(99, b"??"),
        record(0, b"hi"),
        record(6, b"{}"),
    ]
    .concat();
    let expected = Frame {
        number: 7,
        time_ns: 8,
        immediate: Some(0x201),
        payload: b"hi".into(),
    };
    assert!(matches!(read(&file), (frames, Ok(_)) if frames == [expected]));
}
