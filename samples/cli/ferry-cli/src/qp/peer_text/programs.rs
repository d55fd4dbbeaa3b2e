// SPDX-License-Identifier: GPL-2.0

//! What ibv_rc_pingpong, ibv_uc_pingpong and perftest send and print. Lines come in lower case.

use super::syntax::{pairs, PERFTEST_EXTRAS};
use crate::qp::record::Fields;
use crate::values::decimal_gid;

const LOCAL: &str = "local address:";

/// `LID:QPN:PSN:GID` in hexadecimal, or `LID N, QPN N, PSN N` and whatever else it has.
pub fn address(line: &str) -> Option<Fields> {
    if let Some(parts) = sent(line) {
        let names = ["lid", "qpn", "send_psn", "gid"].map(String::from);
        let values = parts.iter().map(|digits| Some(format!("0x{digits}")));
        return Some(names.into_iter().zip(values).collect());
    }
    let (before, mut fields) = pairs(line.split_once(LOCAL).map_or(line, |(_, rest)| rest));
    let names = fields.iter().take(3).map(|(name, _)| name);
    if !before.is_empty() || !names.eq(["lid", "qpn", "psn"]) {
        return None;
    }
    fields[2].0 = "send_psn".into();
    fields.retain(|(name, _)| !PERFTEST_EXTRAS.contains(&&**name));
    Some(fields)
}

fn sent(line: &str) -> Option<Vec<&str>> {
    let parts: Vec<_> = line.split(':').collect();
    let lengths = parts.iter().map(|part| part.len());
    lengths.eq([4, 6, 6, 32]).then_some(parts)
}

/// Whether it gives the address of the program's peer.
pub fn is_remote(line: &str) -> bool {
    line.contains("remote address: lid")
}

/// perftest's line after an address, whose base is known.
pub fn gid(line: &str) -> Option<String> {
    let word = line.strip_prefix("gid:")?.split_whitespace().next()?;
    Some(decimal_gid(word).map_or(word.into(), |gid| gid.to_string()))
}

/// `Mtu : 1024[B]` or `Connection type : RC` in perftest's banner.
pub fn setting(line: &str) -> Option<(&'static str, &str)> {
    let (name, rest) = line.split_once(':')?;
    let word = rest.split_whitespace().next()?;
    match name.trim() {
        "mtu" => Some(("mtu", word.strip_suffix("[b]")?)),
        "connection type" => Some(("transport", word)),
        _ => None,
    }
}

/// Follows a program's output from our address to the end of its results.
#[derive(Clone, Copy)]
pub struct Rest {
    is_perftest: bool,
    /// The last line was an address without one.
    lacks_gid: bool,
    has_remote: bool,
    /// perftest's results stand between two rules, and pingpong's are two lines.
    marks: u8,
}

impl Rest {
    /// What may follow this address. Nothing follows the form that is sent.
    pub fn after(line: &str) -> Option<Self> {
        let lacks_gid = !line.contains("gid");
        sent(line).is_none().then_some(Self {
            is_perftest: lacks_gid,
            lacks_gid,
            has_remote: false,
            marks: 0,
        })
    }

    /// Returns whether `line` is more of the output.
    pub fn take(&mut self, line: &str) -> bool {
        if std::mem::take(&mut self.lacks_gid) && gid(line).is_some_and(|gid| gid.contains(':')) {
            return true;
        }
        // Only perftest may have several queue pairs.
        let is_local = self.is_perftest && line.contains(LOCAL) && address(line).is_some();
        let is_remote = is_remote(line) && (self.is_perftest || !self.has_remote);
        if self.marks == 0 && (is_local || is_remote) {
            self.has_remote |= is_remote;
            self.lacks_gid = self.is_perftest;
            return true;
        }
        if !self.has_remote {
            return false;
        }
        let words: Vec<_> = line.split_whitespace().collect();
        let is_number = |word: &&str| word.parse::<f64>().is_ok();
        let is_mark = match (self.is_perftest, self.marks, &words[..]) {
            (false, 0, [count, "bytes", "in", ..]) | (false, 1, [count, "iters", "in", ..]) => {
                is_number(count)
            }
            (true, 0 | 1, _) if line.starts_with("-----") => true,
            (true, 1, ["#bytes", ..] | ["conflicting", "cpu", ..]) => return true,
            (true, 1, [_, _, _, _, ..]) => return words.iter().all(is_number),
            _ => false,
        };
        self.marks += u8::from(is_mark);
        is_mark
    }
}
