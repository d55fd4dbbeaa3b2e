// SPDX-License-Identifier: GPL-2.0

//! `ferry dump`: lists or unpacks capture files.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{bail, ensure, Context, Result};
use ferry::capture::{Frame, Kind, Note, ReadError, Reader, Record};
use serde::Serialize;
use serde_json::json;

use crate::{output, stdio};

#[derive(clap::Args)]
pub struct Args {
    /// Files from `ferry capture`, in order [default: standard input]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print one line of JSON for each frame
    #[arg(long)]
    json: bool,
    /// Write the frames' bytes, not a list
    #[arg(long, conflicts_with_all = ["json", "all"])]
    payload_only: bool,
    /// Also list the settings, gaps, breaks, partial frames and totals
    #[arg(long)]
    all: bool,
    /// Go on from the next good record after any damage
    #[arg(long)]
    salvage: bool,
}

#[derive(Serialize)]
struct FrameReport {
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<Kind>,
    number: u64,
    time_ns: u64,
    immediate: Option<u32>,
    length: usize,
}

struct Dump<'a> {
    args: &'a Args,
    output: BufWriter<File>,
    /// The description that the next file should have, by its run and its part.
    awaited: Option<(String, u64)>,
    /// Whether a gap, a break or a partial frame has been passed over.
    has_flaw: bool,
    /// A jump past it is all that version 1 shows of a gap.
    next_number: u64,
    skipped_bytes: u64,
}

/// The output's error, which must not be taken for the input's.
struct Unwritten(io::Error);

pub fn run(args: &Args) -> Result<()> {
    let mut dump = Dump {
        args,
        output: BufWriter::new(stdio::Output::open()?.into_file()?),
        awaited: None,
        has_flaw: false,
        next_number: 0,
        skipped_bytes: 0,
    };
    let mut paths: Vec<_> = args.files.iter().map(Some).collect();
    if paths.is_empty() {
        paths.push(None);
    }
    for path in paths {
        let name = path.map_or("standard input".into(), |path| path.display().to_string());
        let input = match path {
            Some(path) => File::open(path).with_context(|| format!("cannot open {name}"))?,
            None => stdio::input()?,
        };
        match dump.file(&name, input) {
            // A reader such as `head` may stop early.
            Err(Unwritten(error)) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            Err(Unwritten(error)) => return Err(error).context("cannot write to standard output"),
            Ok(Ok(())) => {}
            Ok(Err(cut @ ReadError::CutShort(_))) => {
                output::note(format_args!("warning: {name}: {cut}"))
            }
            Ok(Err(error @ ReadError::Damaged(_))) if !args.salvage => {
                bail!("cannot read {name}: {error}; --salvage reads on")
            }
            Ok(Err(error)) => bail!("cannot read {name}: {error}"),
        }
    }
    if dump.awaited.is_some() {
        output::note("warning: the run goes on in a further file");
    }
    if dump.has_flaw && !args.all {
        output::note("warning: frames are missing; --all shows where and why");
    }
    ensure!(
        dump.skipped_bytes == 0,
        "{} damaged bytes were skipped",
        dump.skipped_bytes
    );
    Ok(())
}

impl Dump<'_> {
    fn file(&mut self, name: &str, input: File) -> Result<Result<(), ReadError>, Unwritten> {
        let input = BufReader::new(input);
        let reader = match self.args.salvage {
            true => Ok(Reader::salvage(input)),
            false => Reader::new(input),
        };
        let mut reader = match reader {
            Ok(reader) => reader,
            Err(error) => return Ok(Err(error)),
        };
        let end = loop {
            match reader.next_record() {
                Ok(Some(record)) => self.show(name, &record).map_err(Unwritten)?,
                end => break end.map(drop),
            }
        };
        self.output.flush().map(|()| end).map_err(Unwritten)
    }

    fn show(&mut self, name: &str, record: &Record) -> io::Result<()> {
        if let Record::Frame(frame) = record {
            self.has_flaw |= frame.number > self.next_number;
            self.next_number = frame.number.saturating_add(1);
        }
        match record {
            Record::Frame(frame) if self.args.payload_only => self.output.write_all(&frame.payload),
            Record::Frame(frame) => self.show_frame(Kind::Frame, frame),
            Record::Partial(frame) if self.args.all => self.show_frame(Kind::Partial, frame),
            Record::Note(note) => {
                self.follow(name, note);
                self.args
                    .all
                    .then(|| self.show_note(note))
                    .unwrap_or(Ok(()))
            }
            Record::Skipped(range) => {
                let (start, length) = (range.start, range.end - range.start);
                output::note(format_args!(
                    "{name}: skipped {length} damaged bytes from byte {start} on"
                ));
                self.skipped_bytes += length;
                Ok(())
            }
            _ => {
                self.has_flaw = true;
                Ok(())
            }
        }
    }

    fn follow(&mut self, name: &str, note: &Note) {
        let details = &note.details;
        match note.kind {
            Kind::Description => {
                let run = details["run"].as_str().unwrap_or_default().to_owned();
                let part = details["part"].as_u64().unwrap_or(0);
                let awaited = self.awaited.replace((run.clone(), part.saturating_add(1)));
                if awaited.map_or(part != 0, |awaited| awaited != (run, part)) {
                    output::note(format_args!(
                        "warning: {name}: a part is missing before part {part}"
                    ));
                }
            }
            Kind::Trailer => {
                self.has_flaw |= details["complete"] == false;
                self.awaited.take_if(|_| details["last"] != false);
            }
            kind => self.has_flaw |= kind != Kind::Origin,
        }
    }

    fn show_frame(&mut self, kind: Kind, frame: &Frame) -> io::Result<()> {
        let Frame {
            number,
            time_ns,
            immediate,
            ..
        } = *frame;
        let length = frame.payload.len();
        if self.args.json {
            let kind = self.args.all.then_some(kind);
            let report = FrameReport {
                kind,
                number,
                time_ns,
                immediate,
                length,
            };
            return writeln!(self.output, "{}", serde_json::to_string(&report)?);
        }
        let immediate = immediate.map_or("-".into(), |value| format!("{value:#010x}"));
        let mark = if kind == Kind::Partial {
            " partial"
        } else {
            ""
        };
        writeln!(
            self.output,
            "{number} {} {immediate} {length}{mark}",
            seconds(time_ns)
        )
    }

    fn show_note(&mut self, note: &Note) -> io::Result<()> {
        let Note {
            kind,
            number,
            time_ns,
            details,
        } = note;
        let (kind, text) = (json!(kind), |value| {
            output::json(value, false).map_err(io::Error::other)
        });
        let report =
            json!({"kind": kind, "number": number, "time_ns": time_ns, "details": details});
        match (self.args.json, kind.as_str().unwrap_or_default()) {
            (true, _) => write!(self.output, "{}", text(&report)?),
            (false, kind) => write!(
                self.output,
                "{number} {} {kind} {}",
                seconds(*time_ns),
                text(details)?
            ),
        }
    }
}

fn seconds(time_ns: u64) -> String {
    format!("{}.{:09}", time_ns / 1_000_000_000, time_ns % 1_000_000_000)
}
