// SPDX-License-Identifier: GPL-2.0

//! Printing that neither panics on a closed pipe nor lets foreign text steer the terminal.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;
use tabwriter::TabWriter;

/// The progress line of a terminal's standard error, which messages go above. It starts empty.
pub static LINE: LazyLock<ProgressBar> = LazyLock::new(|| {
    let empty = ProgressStyle::with_template("").expect("a valid template");
    ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr_with_hz(2)).with_style(empty)
});

/// Prints a report on standard output. A reader such as `head` may stop early.
pub fn print(report: &str) -> Result<()> {
    print_while_read(report).map(drop)
}

/// As [`print()`], and returns whether the reader is still there.
pub fn print_while_read(report: &str) -> Result<bool> {
    crate::stdio::check_output()?;
    match io::stdout().write_all(report.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        result => result
            .map(|()| true)
            .context("cannot write to standard output"),
    }
}

/// JSON and a newline, in printable ASCII: serde_json lets some control characters through.
pub fn json(value: &impl Serialize, pretty: bool) -> Result<String> {
    let text = if pretty {
        serde_json::to_string_pretty(value)
    } else {
        serde_json::to_string(value)
    };
    let mut ascii = String::new();
    for unit in text?.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..=b'~') => ascii.push(byte.into()),
            _ => ascii += &format!("\\u{unit:04x}"),
        }
    }
    Ok(ascii + "\n")
}

/// A name as one word of printable ASCII, which a shell reads back as that name.
pub fn quote(name: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:@+".contains(&byte);
    if !name.is_empty() && name.bytes().all(is_plain) {
        return name.into();
    }
    let spell = |byte: u8| {
        if is_plain(byte) {
            char::from(byte).to_string()
        } else {
            format!("\\x{byte:02x}")
        }
    };
    format!("$'{}'", name.bytes().map(spell).collect::<String>())
}

/// Prints a message for the user on standard error.
pub fn note(message: impl Display) {
    line(&format!("ferry: {message}"));
}

/// Prints one line on standard error, in one write so that it stays whole in a shared pipe.
pub fn line(text: &str) {
    // There is nowhere left to report a failure.
    let _ = LINE.suspend(|| io::stderr().write_all((escape(text) + "\n").as_bytes()));
}

/// Aligns the columns of lines whose cells end in tabs.
pub fn table(lines: &str) -> Result<String> {
    let mut table = TabWriter::new(Vec::new());
    table.write_all(lines.as_bytes())?;
    Ok(String::from_utf8(table.into_inner()?)?)
}

/// Spells out control characters, and those that break or reorder a line.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let steers = matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || steers {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_control_characters_are_escaped() {
        assert_eq!(super::escape("\"µ\" \x1b[2J\n"), r#""µ" \u{1b}[2J\n"#);
        assert_eq!(super::escape("a\u{202e}b"), r"a\u{202e}b");
    }

    #[test]
    fn a_name_stays_one_word() {
        assert_eq!(super::quote("eth0.7"), "eth0.7");
        assert_eq!(super::quote(""), "$''");
        assert_eq!(super::quote("a b'`\x1bµ"), r"$'a\x20b\x27\x60\x1b\xc2\xb5'");
    }

    #[test]
    fn json_is_ascii_and_means_the_same() {
        let name = "\x1b\x7f\u{9b}\u{1f6a2}";
        let text = super::json(&name, false).unwrap();
        assert_eq!(text, "\"\\u001b\\u007f\\u009b\\ud83d\\udea2\"\n");
        assert_eq!(serde_json::from_str::<String>(&text).unwrap(), name);
    }
}
