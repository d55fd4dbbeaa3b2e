// SPDX-License-Identifier: GPL-2.0

//! Finds the peer's record in a text, among comments, titles and a script's other output.

mod lines;
mod loose;
mod programs;
mod syntax;

use anyhow::{bail, ensure, Result};

use self::lines::Lines;
use super::record::{is_field, Fields, PeerRecord};
use crate::pingpong;

pub fn parse(bytes: &[u8]) -> Result<PeerRecord> {
    Scanner::default().parse(bytes)
}

/// Takes a text byte by byte, and knows after each line whether the record has ended.
#[derive(Default)]
pub struct Scanner {
    /// A script may echo it.
    ours: Option<PeerRecord>,
    lines: Lines,
    line: usize,
    is_in_comment: bool,
    /// Inside a Markdown fence or a JSON list.
    is_wrapped: bool,
    object: Option<Object>,
    banner: Fields,
    /// From a printed address line on.
    output: Option<programs::Rest>,
    /// The last line was perftest's address, which its GID may follow.
    lacks_gid: bool,
    has_remote: bool,

    /// The objects and address lines that have a QPN and a PSN.
    records: Vec<Found>,
    /// The other objects.
    partials: Vec<Fields>,
    /// The `name=value` lines, which count only if there is nothing better.
    loose: Fields,
    /// They have a field, other than the `name` that a title may be.
    has_begun: bool,
    /// The last line was a whole record of that kind.
    is_one_line: bool,
    has_chatter: bool,
    /// There is other text since the last record started.
    has_tail: bool,
}

struct Object {
    line: usize,
    depth: usize,
    text: String,
}

struct Found {
    line: usize,
    fields: Fields,
    usual_mtu: Option<u32>,
}

impl Scanner {
    /// `local` is our own record.
    pub fn new(local: &str) -> Self {
        Self {
            ours: parse(local.as_bytes()).ok(),
            ..Default::default()
        }
    }

    pub fn parse(mut self, bytes: &[u8]) -> Result<PeerRecord> {
        bytes.iter().for_each(|&byte| _ = self.push(byte));
        self.end_line();
        self.record()
    }

    /// Returns whether `byte` ended a line.
    pub fn push(&mut self, byte: u8) -> bool {
        let line = self.lines.push(byte);
        line.map(|line| self.take_line(&line)).is_some()
    }

    /// For a text that ends without a newline.
    pub fn end_line(&mut self) {
        let line = self.lines.take();
        self.take_line(&line);
    }

    /// Whether the record has shown its end. On RoCE, which has no LIDs, perftest's needs its GID.
    pub fn has_ended(&self) -> bool {
        let is_final = |record: Result<PeerRecord>| match record {
            Ok(record) if self.lacks_gid && record.lid == Some(0) => false,
            Ok(record) => !(self.is_ours(&record) && self.has_other_text()),
            Err(_) => true,
        };
        let is_open = self.is_in_comment || self.is_wrapped || self.object.is_some();
        let is_one_line = || self.is_one_line && is_final(PeerRecord::from_fields(&self.loose));
        !is_open && (self.records.last().map(Found::read).is_some_and(is_final) || is_one_line())
    }

    /// Whether the bytes that come next are more of the output of the program that gave the record.
    pub fn goes_on_with(&self, ahead: &[u8]) -> bool {
        let mut lines = self.lines.clone();
        let line = ahead.iter().find_map(|&byte| lines.push(byte));
        let line = line.unwrap_or_else(|| lines.take()).to_lowercase();
        self.output.is_some_and(|mut rest| rest.take(line.trim()))
    }

    /// Whether there was text that may be data: anything but a record that marks its own end.
    pub fn has_other_text(&self) -> bool {
        self.has_chatter || !self.partials.is_empty() || !self.loose.is_empty()
    }

    pub fn has_tail(&self) -> bool {
        self.has_tail
    }

    pub fn record(&self) -> Result<PeerRecord> {
        let mut theirs: Option<(usize, PeerRecord)> = None;
        for found in &self.records {
            let (line, record) = (found.line, found.read()?);
            match &theirs {
                _ if self.is_ours(&record) => {}
                None => theirs = Some((line, record)),
                Some((first, other)) => ensure!(
                    record == *other,
                    "lines {first} and {line} have different records; leave only one"
                ),
            }
        }
        if let Some((_, record)) = theirs {
            return Ok(record);
        }
        if let Some(object) = &self.object {
            bail!("the {{ on line {} is never closed", object.line);
        }

        const ONLY_OURS: &str = "it has only our own record";
        let partial = self
            .partials
            .iter()
            .rev()
            .max_by_key(|fields| known(fields));
        let record = match (partial, known(&self.loose), self.records.first()) {
            (Some(partial), loose, _) if known(partial) >= loose => {
                PeerRecord::from_fields(partial)?
            }
            (_, 1.., _) => PeerRecord::from_fields(&self.loose)?,
            // With nothing else, it is a wish to connect the queue pair to itself.
            (.., Some(ours)) if !self.has_other_text() => return ours.read(),
            (.., Some(_)) => bail!(ONLY_OURS),
            _ if self.has_remote => {
                bail!("`remote address` is the other end; give the `local address` line")
            }
            _ if self.has_other_text() => bail!(
                "it has no JSON object, `name=value` lines, `LID:QPN:PSN:GID` \
                 or `local address` line"
            ),
            _ => bail!("it is empty, or all comments"),
        };
        ensure!(!self.is_ours(&record), ONLY_OURS);
        Ok(record)
    }

    fn is_ours(&self, record: &PeerRecord) -> bool {
        let identity =
            |it: &PeerRecord| (it.gid.or(it.ip), it.lid.unwrap_or(0), it.qpn, it.send_psn);
        self.ours.as_ref().map(identity) == Some(identity(record))
    }

    fn take_line(&mut self, line: &str) {
        self.line += 1;
        self.is_one_line = false;
        for part in line
            .split('\r')
            .filter(|part| !part.trim().starts_with(';'))
        {
            let text = syntax::without_comments(part, &mut self.is_in_comment);
            let mut rest = text.trim();
            while !rest.is_empty() {
                rest = self.take_text(rest);
            }
        }
    }

    /// Returns what follows an object.
    fn take_text<'a>(&mut self, mut text: &'a str) -> &'a str {
        let mut object = match self.object.take() {
            Some(object) => object,
            None => {
                let Some(start) = syntax::object_start(text) else {
                    self.take_plain(text);
                    return "";
                };
                self.has_chatter |= start > 0;
                text = &text[start + 1..];
                Object {
                    line: self.line,
                    depth: 1,
                    text: String::new(),
                }
            }
        };
        let end = syntax::object_end(text, &mut object.depth);
        object.text = object.text + " " + &text[..end.unwrap_or(text.len())];
        let Some(end) = end else {
            self.object = Some(object);
            return "";
        };

        let (before, mut fields) = syntax::pairs(&object.text);
        if !before.is_empty() {
            fields.insert(0, (before.into(), None));
        }
        if is_whole(&fields) {
            self.add(object.line, fields, None);
        } else {
            self.has_tail = true;
            self.partials.push(fields);
        }
        text[end + 1..].trim_start_matches(|c: char| c.is_whitespace() || ",;]'\"`".contains(c))
    }

    fn take_plain(&mut self, text: &str) {
        let line = text.to_lowercase();
        let lacked_gid = std::mem::take(&mut self.lacks_gid);
        let gid = programs::gid(&line).filter(|_| lacked_gid);
        self.has_remote |= programs::is_remote(&line);

        if let Some((gid, found)) = gid.zip(self.records.last_mut()) {
            found.fields.push(("gid".into(), Some(gid)));
            self.output.iter_mut().for_each(|rest| _ = rest.take(&line));
        } else if let Some(mut fields) = programs::address(&line) {
            // Only the pingpong programs have the GID on the same line.
            self.lacks_gid = !has(&fields, "gid");
            let is_usual = !self.lacks_gid && !has(&fields, "mtu");
            if self.lacks_gid {
                fields.extend(self.banner.iter().cloned());
            }
            self.add(self.line, fields, is_usual.then_some(pingpong::DEFAULT_MTU));
            self.output = programs::Rest::after(&line);
        } else if self.output.as_mut().is_some_and(|rest| rest.take(&line)) {
            // The other end's address, or results.
        } else if line.starts_with("```") || line == if self.is_wrapped { "]" } else { "[" } {
            self.is_wrapped ^= true;
        } else {
            if let Some((name, value)) = programs::setting(&line) {
                self.banner.retain(|(other, _)| other != name);
                self.banner.push((name.into(), Some(value.into())));
            }
            self.take_loose(text);
        }
    }

    fn take_loose(&mut self, text: &str) {
        // A GID after `remote address` is the other end's.
        let Some(fields) = loose::fields(text, self.has_begun).filter(|_| !self.has_remote) else {
            (self.has_chatter, self.has_tail) = (true, true);
            return;
        };
        self.has_begun |= fields
            .iter()
            .any(|(name, _)| is_field(name) && name != "name");
        // What came before the first such line was a title.
        self.has_tail &= !self.loose.is_empty();
        self.has_tail |= self.records.last().map(|found| found.line) == Some(self.line);
        let has_address = ["ip", "gid", "lid"].iter().any(|name| has(&fields, name));
        self.is_one_line = has_address && is_whole(&fields);
        self.loose.extend(fields);
    }

    fn add(&mut self, line: usize, fields: Fields, usual_mtu: Option<u32>) {
        (self.has_tail, self.output) = (false, None);
        self.records.push(Found {
            line,
            fields,
            usual_mtu,
        });
    }
}

impl Found {
    fn read(&self) -> Result<PeerRecord> {
        Ok(PeerRecord {
            usual_mtu: self.usual_mtu,
            ..PeerRecord::from_fields(&self.fields)?
        })
    }
}

fn has(fields: &Fields, name: &str) -> bool {
    fields.iter().any(|(other, _)| other == name)
}

fn is_whole(fields: &Fields) -> bool {
    has(fields, "qpn") && has(fields, "send_psn")
}

fn known(fields: &Fields) -> usize {
    fields.iter().filter(|(name, _)| is_field(name)).count()
}

#[cfg(test)]
mod tests;
