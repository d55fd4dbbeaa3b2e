// SPDX-License-Identifier: GPL-2.0

//! What ibv_rc_pingpong, ibv_uc_pingpong and perftest send and print. Lines come in lower case.

use super::syntax::{pairs, PERFTEST_EXTRAS};
use crate::qp::record::Fields;
use crate::values::decimal_gid;

const LOCAL: &str = "local address:";

/// `LID:QPN:PSN:GID` in hexadecimal, or `LID N, QPN N, PSN N` and whatever else it has.
pub fn address(line: &str) -> Option<Fields> {
    let parts: Vec<_> = line.split(':').collect();
    if parts.iter().map(|part| part.len()).eq([4, 6, 6, 32]) {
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
#[derive(Clone, Copy, Default)]
pub struct Rest {
    has_remote: bool,
    /// perftest's results stand between two rules.
    rules: u8,
}

impl Rest {
    /// Returns whether `line` is more of the output.
    pub fn take(&mut self, line: &str) -> bool {
        self.has_remote |= is_remote(line);
        if is_remote(line) || line.contains(LOCAL) || gid(line).is_some() {
            return true;
        }
        if !self.has_remote || self.rules == 2 {
            return false;
        }
        if line.starts_with("-----") {
            self.rules += 1;
            return true;
        }
        let words: Vec<_> = line.split_whitespace().collect();
        let is_number = |word: &&str| word.parse::<f64>().is_ok();
        match (self.rules, &words[..]) {
            (0, [count, "bytes" | "iters", "in", ..]) => is_number(count),
            (1, ["#bytes", ..] | ["conflicting", "cpu", ..]) => true,
            (1, [_, _, _, _, ..]) => words.iter().all(is_number),
            _ => false,
        }
    }
}
