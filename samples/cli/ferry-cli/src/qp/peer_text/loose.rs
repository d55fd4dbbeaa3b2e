// SPDX-License-Identifier: GPL-2.0

//! Tells the `name=value` lines from prose. A misspelt name must not pass for prose.

use super::syntax::{pairs, plain_name};
use crate::qp::record::{is_field, Fields, NAMES};

/// Titles have these words too. Without such a field a record is refused, or connects the same.
const COMMON: [&str; 9] = [
    "ip", "gid", "lid", "mac", "vlan", "slots", "stride", "size", "name",
];
/// The values that have no digit.
const KEYWORDS: [&str; 9] = [
    "rc", "uc", "read", "write", "atomic", "r", "w", "rw", "none",
];

/// The pairs of a line outside braces, unless it is prose. `has_begun` after the first field.
pub fn fields(line: &str, has_begun: bool) -> Option<Fields> {
    let line = line.strip_prefix("export ").unwrap_or(line);
    let (before, mut fields) = pairs(line);
    if words(before).next().is_none() && fields.first().is_some_and(|(name, _)| is_field(name)) {
        return Some(fields);
    }
    let (head, value) = (line.split_once([':', '='])).or(fields.first().map(|_| (line, line)))?;
    let is_assignment = line[head.len()..].starts_with('=');
    let (name, value) = (plain_name(head), value.to_lowercase());
    let bare = head.trim_matches(|c: char| !c.is_alphanumeric());
    let is_one_word = bare.starts_with(char::is_alphabetic) && !bare.contains(char::is_whitespace);
    let is_value = value.contains(|c: char| c.is_ascii_digit())
        || words(&value).next().is_some() && words(&value).all(|word| KEYWORDS.contains(&word));

    let is_telling = |word: &str| is_field(word) && (has_begun || !COMMON.contains(&word));
    let is_mentioned = words(&name).any(is_telling) || fields.iter().any(|it| is_telling(&it.0));
    let is_misspelt = |known| is_telling(known) && is_one_slip(&plain_name(bare), known);
    let is_pair = is_one_word && is_assignment && has_begun
        || is_value && (is_one_word && (is_assignment || has_begun) || is_mentioned)
        || value.split_whitespace().count() <= 3 && NAMES.split(", ").any(is_misspelt);
    match fields.first_mut() {
        // Such as `Send PSN`.
        Some((first, _)) if is_field(&name) => *first = name,
        _ => fields.insert(0, (name, Some(value))),
    }
    is_pair.then_some(fields)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    (text.split(|c: char| !c.is_alphanumeric())).filter(|word| !word.is_empty())
}

/// Whether at most one letter is added, dropped, changed, or swapped with the next.
fn is_one_slip(one: &str, other: &str) -> bool {
    let same = one.bytes().zip(other.bytes()).take_while(|(a, b)| a == b);
    let start = same.count();
    match (&one.as_bytes()[start..], &other.as_bytes()[start..]) {
        ([a, b, one @ ..], [c, d, other @ ..]) if (a, b) == (d, c) && one == other => true,
        (one @ [_, a @ ..], other @ [_, b @ ..]) => a == b || a == other || one == b,
        (one, other) => one.len() + other.len() <= 1,
    }
}
