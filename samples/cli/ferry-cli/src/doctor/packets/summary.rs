// SPDX-License-Identifier: GPL-2.0

//! The findings, and what could not be checked, as lines of the report.

use super::analysis::{Analysis, Finding, MAX_FLOWS};
use super::fault::Weight;
use super::watch::Watched;
use crate::doctor::report::{Evidence, Report};

const MAX_FINDINGS: usize = 100;
const TOPIC: &str = "packets";

/// The fields that look wrong when a capture lacks packets.
const OF_SEQUENCE: [&str; 2] = ["PSN", "ACK"];

pub fn tell(analysis: Analysis, watched: Option<Watched>, report: &mut Report) {
    let (has_connections, has_records) = (!analysis.known.is_empty(), analysis.known.has_records());
    let (findings, counts) = analysis.finish(watched.as_ref().map(|watched| watched.ended));
    let missed = watched.as_ref().map_or(0, |watched| watched.missed);
    let (total, mut is_clean) = (findings.len(), true);
    for Finding {
        fault,
        count,
        first,
        source,
        destination,
    } in findings.into_iter().take(MAX_FINDINGS)
    {
        let is_problem =
            fault.weight != Weight::Remark && !(missed > 0 && OF_SEQUENCE.contains(&fault.field));
        is_clean &= !is_problem;
        let evidence = Evidence {
            field: fault.field,
            seen: fault.seen,
            wanted: fault.wanted,
            first_frame: first.frame,
            count,
            source,
            destination,
        };
        report.observed(TOPIC, is_problem, fault.message, fault.fix, evidence);
    }

    let unknown = match has_connections {
        true => "packets are of no known connection, so their addresses and keys are not checked",
        false => "packets had no connection to be held against; start it, or give its --record",
    };
    let hidden = total.saturating_sub(MAX_FINDINGS) as u64;
    let keys = "packets have an rkey that is not checked: that needs it in the record, or \
                CAP_NET_ADMIN";
    let one_way = "flows are checked without their answers: the capture has one direction";
    let cut = "packets are cut in the capture, so their ICRC is not checked";
    let unchecked = format!("packets are not checked: there are more than {MAX_FLOWS} flows");
    let too_fast = "frames came too fast to be read, so a gap in the PSNs is only a note";
    for (count, what) in [
        (hidden, "more findings are not shown"),
        (counts.unknown, unknown),
        (counts.unchecked_keys, keys),
        (counts.one_way, one_way),
        (counts.cut, cut),
        (counts.unchecked, &unchecked),
        (missed.into(), too_fast),
    ] {
        if count > 0 {
            report.note(TOPIC, format_args!("{count} {what}"));
        }
    }

    let (roce, frames) = (counts.roce, counts.frames);
    match roce {
        _ if !is_clean => {}
        0 if watched.is_some_and(|watched| watched.is_hidden) => {}
        0 => report.problem(
            TOPIC,
            format_args!("none of {frames} frames is RoCE"),
            "check that the device is started and the cable is in this port. An adapter drops a \
             frame with a wrong FCS, and traffic within one host is on no interface",
        ),
        _ if has_records && counts.known == 0 => report.problem(
            TOPIC,
            format_args!("none of {roce} RoCE packets has a record's address and QPN"),
            "give the records of this run, or correct both in the sender",
        ),
        _ => report.ok(
            TOPIC,
            format_args!("{roce} of {frames} frames are RoCE, and none has a wrong field"),
        ),
    }
}
