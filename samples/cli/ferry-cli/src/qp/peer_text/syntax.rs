// SPDX-License-Identifier: GPL-2.0

//! Quotes, comments, braces and pairs. One loose syntax covers JSON, Python's dicts, shell
//! variables and the `NAME VALUE` of verbs programs, since a record is flat in each.

use crate::qp::record::{is_field, Fields};

/// What perftest prints beside the fields.
pub const PERFTEST_EXTRAS: [&str; 2] = ["out", "srqn"];

/// Removes `#`, `//` and `/* */` comments. `is_open` carries the last kind from line to line.
pub fn without_comments(mut line: &str, is_open: &mut bool) -> String {
    let mut kept = String::new();
    loop {
        if *is_open {
            let Some((_, rest)) = line.split_once("*/") else {
                return kept;
            };
            (line, *is_open) = (rest, false);
        }
        // Not in the middle of a word, such as a path or a URL.
        let starts_comment = |&at: &usize| {
            let (before, rest) = line.split_at(at);
            ["#", "//", "/*"].iter().any(|mark| rest.starts_with(mark))
                && (before.chars().last()).is_none_or(|c| is_gap(c) || "{}\"'".contains(c))
        };
        let (before, comment) =
            line.split_at(unquoted(line).find(starts_comment).unwrap_or(line.len()));
        kept = kept + before + " ";
        match comment.strip_prefix("/*") {
            Some(rest) => (line, *is_open) = (rest, true),
            None => return kept,
        }
    }
}

/// The place of the first `{` that a name follows, or the end of the line.
pub fn object_start(line: &str) -> Option<usize> {
    line.match_indices('{').map(|(at, _)| at).find(|at| {
        let rest = line[at + 1..].trim_start();
        rest.is_empty() || rest.starts_with(['"', '\'']) || name_at(rest).is_some()
    })
}

/// The place of the `}` that brings `depth` down to 0.
pub fn object_end(line: &str, depth: &mut usize) -> Option<usize> {
    unquoted(line).find(|&at| {
        match line.as_bytes()[at] {
            b'{' => *depth += 1,
            b'}' => *depth -= 1,
            _ => {}
        }
        *depth == 0
    })
}

/// Returns the text before the first name, and the pairs. A value runs up to the next name, so
/// that nothing is dropped unseen.
pub fn pairs(text: &str) -> (&str, Fields) {
    let place = |rest: &str| text.len() - rest.len();
    let (mut found, mut rest) = (Vec::new(), text.trim_start_matches(is_gap));
    while !rest.is_empty() {
        if let Some((name, value)) = name_at(rest) {
            found.push((place(rest), name, place(value)));
            rest = value;
        }
        let word = quoted_length(rest).or_else(|| rest.find(is_gap));
        rest = rest[word.unwrap_or(rest.len())..].trim_start_matches(is_gap);
    }
    let (mut end, mut fields) = (text.len(), Fields::new());
    for (start, name, value_start) in found.into_iter().rev() {
        fields.push((name, value(text[value_start..end].trim_matches(is_gap))));
        end = start;
    }
    fields.reverse();
    (text[..end].trim_matches(is_gap), fields)
}

/// `Send PSN` and `send-psn` are `send_psn`.
pub fn plain_name(name: &str) -> String {
    name.trim().to_lowercase().replace([' ', '-'], "_")
}

/// The name with which `text` starts, and the text from its value on.
fn name_at(text: &str) -> Option<(String, &str)> {
    let length = quoted_length(text).or_else(|| {
        let end = text.find(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
        end.filter(|_| text.starts_with(char::is_alphabetic))
    });
    let (name, after) = text.split_at(length?);
    let (name, rest) = (plain_name(&unquote(name)), after.trim_start());
    let is_spaced = rest.len() < after.len();
    // In `GID ::1`, the colon is the address's.
    let is_address = is_spaced && rest.starts_with("::") && !rest.starts_with(":::");
    if let Some(value) = rest.strip_prefix([':', '=']).filter(|_| !is_address) {
        return Some((name, value.trim_start()));
    }
    let is_label = is_spaced && (is_field(&name) || PERFTEST_EXTRAS.contains(&&*name));
    let word = rest.split(is_gap).next().filter(|_| is_label)?;
    // `Transport settings:` is a title.
    (word.strip_suffix(':').unwrap_or(word))
        .contains(|c: char| c.is_ascii_digit() || c == ':')
        .then_some((name, rest))
}

fn value(text: &str) -> Option<String> {
    match text.parse::<f64>() {
        // A spreadsheet's 17.0 becomes 17, for as long as that is exact.
        Ok(number) if text.contains('.') && number < 2f64.powi(53) => Some(number.to_string()),
        _ if ["null", "None"].contains(&text) => None,
        _ => Some(unquote(text)),
    }
}

fn unquote(text: &str) -> String {
    match quoted_length(text) == Some(text.len()) {
        true => serde_json::from_str(text).unwrap_or_else(|_| text[1..text.len() - 1].into()),
        false => text.into(),
    }
}

/// The length of the string with which `text` starts, with its quotes.
fn quoted_length(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate();
    let (_, quote) = bytes.next().filter(|(_, byte)| b"\"'".contains(byte))?;
    loop {
        match bytes.next()? {
            (at, byte) if byte == quote => return Some(at + 1),
            (_, b'\\') => _ = bytes.next(),
            _ => {}
        }
    }
}

/// The places of the characters outside strings. An apostrophe inside a word starts none.
fn unquoted(text: &str) -> impl Iterator<Item = usize> + '_ {
    let mut end = 0;
    text.char_indices().map(|(at, _)| at).filter(move |&at| {
        if at >= end && !text[..at].ends_with(|c: char| c.is_alphanumeric() || c == '\\') {
            end = at + quoted_length(&text[at..]).unwrap_or(0);
        }
        at >= end
    })
}

fn is_gap(c: char) -> bool {
    c.is_whitespace() || c == ',' || c == ';'
}
