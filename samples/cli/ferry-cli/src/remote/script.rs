// SPDX-License-Identifier: GPL-2.0

//! Turns the lines of a script into steps.

use std::io::{BufRead, Read};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure, Context, Result};
use clap::ValueEnum;

use super::step::{addend, Action, Endian, Place, Step, Word};
use crate::values::{number, positive_number, seconds_as_ms, size};

/// Bounds what is read when data comes where a script should.
const MAX_LINE: usize = 64 << 10;

const FORMS: [&str; 10] = [
    "read ADDRESS [WORDS]",
    "write ADDRESS WORD... [immediate N]",
    "save ADDRESS BYTES FILE",
    "load ADDRESS FILE [immediate N]",
    "fetch-add ADDRESS N",
    "compare-swap ADDRESS OLD NEW",
    "sleep SECONDS",
    "rkey N",
    "bits N",
    "endian little|big",
];

pub struct Script<R> {
    input: R,
    name: String,
    line: u64,
    rkey: Option<u32>,
    word: Word,
}

impl<R: BufRead> Script<R> {
    /// `rkey` and `word` hold until a line changes them.
    pub fn new(input: R, name: String, rkey: Option<u32>, word: Word) -> Self {
        Self {
            input,
            name,
            line: 0,
            rkey,
            word,
        }
    }

    /// The next step, with the words that name its line.
    pub fn next_step(&mut self) -> Result<Option<(String, Step)>> {
        loop {
            self.line += 1;
            let origin = format!("{}, line {}", self.name, self.line);
            let Some(line) = self.read_line().context(origin.clone())? else {
                return Ok(None);
            };
            if let Some(step) = self.parse(&line).context(origin.clone())? {
                return Ok(Some((origin, step)));
            }
        }
    }

    fn read_line(&mut self) -> Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        let mut input = self.input.by_ref().take(MAX_LINE as u64 + 1);
        input.read_until(b'\n', &mut line)?;
        ensure!(
            !line.contains(&0),
            "this is binary or UTF-16; save the script as UTF-8"
        );
        ensure!(line.len() <= MAX_LINE, "it has more than {MAX_LINE} bytes");
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let text = text.trim_ascii();
        // A comment would swallow the lines behind it.
        ensure!(!text.contains(&b'\r'), "end the lines with LF or CRLF");
        Ok((!line.is_empty()).then(|| text.into()))
    }

    fn parse(&mut self, line: &[u8]) -> Result<Option<Step>> {
        // As bytes, so that a comment may be in any encoding.
        let words = shlex::bytes::split(line).context("a quote is not closed")?;
        let words: Result<Vec<_>, _> = words.iter().map(|word| std::str::from_utf8(word)).collect();
        let words = words.context("save the script as UTF-8")?;
        let Some((verb, mut rest)) = words.split_first() else {
            return Ok(None);
        };
        let verb = verb.to_ascii_lowercase().replace('_', "-");
        let mut immediate = None;
        if let ("write" | "load", [before @ .., mark, text]) = (&*verb, rest) {
            if mark.eq_ignore_ascii_case("immediate") {
                (rest, immediate) = (before, Some(value(text, number)?));
            }
        }
        let (place, action) = match (&*verb, rest) {
            ("read", [at]) => (*at, Action::Show(self.word, 1)),
            ("read", [at, count]) => (*at, Action::Show(self.word, value(count, positive_number)?)),
            ("write", [at, words @ ..]) if !words.is_empty() => {
                let words = words.iter().map(|word| value(word, number));
                (*at, Action::Set(self.word, words.collect::<Result<_>>()?))
            }
            ("save", [at, length, name]) => {
                (*at, Action::Save(Some(value(length, size)?), file(name)?))
            }
            ("load", [at, name]) => (*at, Action::Load(file(name)?)),
            ("fetch-add", [at, amount]) => (*at, Action::FetchAdd(value(amount, addend)?)),
            ("compare-swap", [at, old, new]) => {
                let (old, new) = (value(old, number)?, value(new, number)?);
                (*at, Action::CompareSwap(old, new))
            }
            ("sleep", [time]) => {
                let ms = value(time, seconds_as_ms)?;
                ("+0", Action::Sleep(Duration::from_millis(ms.into())))
            }
            _ => return self.set(&verb, rest).map(|()| None),
        };
        Ok(Some(Step {
            rkey: self.rkey,
            place: value(place, Place::parse)?,
            action,
            immediate,
        }))
    }

    fn set(&mut self, verb: &str, rest: &[&str]) -> Result<()> {
        let endian = |text: &str| {
            Endian::from_str(text, true).map_err(|_| String::from("expected little or big"))
        };
        match (verb, rest) {
            ("rkey", [key]) => self.rkey = Some(value(key, number)?),
            ("bits", [bits]) => self.word.bits = value(bits, Word::parse_bits)?,
            ("endian", [order]) => self.word.endian = value(order, endian)?,
            _ => {
                let verbs = FORMS.map(|form| form.split(' ').next().unwrap_or(form));
                match verbs.iter().position(|known| *known == verb) {
                    Some(index) => bail!("expected `{}`", FORMS[index]),
                    None => bail!("`{verb:.40}` is not one of {}", verbs.join(", ")),
                }
            }
        }
        Ok(())
    }
}

fn value<T>(text: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<T> {
    parse(text).map_err(|problem| anyhow!("`{text:.40}`: {problem}"))
}

fn file(name: &str) -> Result<Option<PathBuf>> {
    ensure!(name != "-", "a script needs a file's name here, and not -");
    Ok(Some(name.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORD: Word = Word {
        bits: 32,
        endian: Endian::Little,
    };

    fn steps(text: &[u8]) -> Result<Vec<Step>> {
        let mut script = Script::new(text, "s".into(), None, WORD);
        let steps = std::iter::from_fn(|| script.next_step().transpose());
        steps.map(|step| Ok(step?.1)).collect()
    }

    #[test]
    fn a_script_as_people_save_it_means_the_same() {
        let clean = steps(b"write 16 171 immediate 1\nload +0 'A b'\nfetch-add 8 -1\n").unwrap();
        let saved = b"\xef\xbb\xbf# it's 5 \xb5s\r\n\r\n\tWRITE 0X10  0xAB Immediate 1 # on\r\n\
                      Load +0 \"A b\"\r\nFETCH_ADD 8 0xffff_ffff_ffff_ffff";
        assert_eq!(steps(saved).unwrap(), clean);
        let first = Step {
            rkey: None,
            place: Place::At(16),
            action: Action::Set(WORD, vec![171]),
            immediate: Some(1),
        };
        assert_eq!((clean.len(), &clean[0]), (3, &first));
        assert_eq!(clean[1].action, Action::Load(Some("A b".into())));
    }

    #[test]
    fn a_bad_line_is_named() {
        let long = format!("write 0{}", " 1".repeat(MAX_LINE));
        for (line, words) in [
            ("poke 0 1", "`poke` is not one of read, write"),
            ("write 0", "expected `write ADDRESS WORD"),
            ("read 0 1 immediate 1", "expected `read"),
            ("write 0 beef", "write 0xbeef"),
            ("read 0010", "10 or 0x10"),
            ("bits 4", "8, 16, 32 or 64"),
            ("load 0 'a", "quote"),
            ("load 0 -", "file's name"),
            ("r\0e\0a\0d\0", "UTF-16"),
            ("# old\rread 0", "CRLF"),
            (&long, "more than"),
        ] {
            let error = steps(format!("\nread 0\n{line}\n").as_bytes()).unwrap_err();
            let message = format!("{error:#}");
            assert!(message.starts_with("s, line 3: "), "{message}");
            assert!(message.contains(words), "{message}");
        }
    }
}
