// SPDX-License-Identifier: GPL-2.0

//! What goes into the files: the frames, the notes between them, and where each file ends.

use std::mem;
use std::time::{Duration, Instant};

use ferry::capture::{file_header, Header, Kind, Note};
use serde_json::{json, Value};

use super::args::FileArgs;
use super::payload::Payload;
use super::summary::Summary;
use super::writer::{Piece, Writer};

/// Left free under `--rotate-size`, for the notes that end a file.
const LAST_NOTES: u64 = 2048;

pub struct Journal<'a> {
    args: &'a FileArgs,
    pub writer: Writer,
    /// Its frames and bytes are those that the writer was given.
    pub totals: Summary,
    /// What each file starts with.
    pub description: Value,
    files: u64,
    /// `None` between two files.
    file: Option<Part>,
    /// The number after the last that is accounted for.
    next: u64,
    gap: Option<Gap>,
    origin: Option<Note>,
    is_origin_written: bool,
    /// Whether no frame has been saved since the last break.
    is_broken: bool,
}

#[derive(Default)]
struct Part {
    size: u64,
    frames: u64,
    bytes: u64,
    first_frame: Option<Instant>,
}

/// Adjacent frames that are missing.
#[derive(Default)]
struct Gap {
    number: u64,
    lost: u64,
    overruns: u64,
    invalid: u64,
}

#[derive(Clone, Copy)]
pub enum Missing {
    Lost,
    Overrun,
    Invalid,
}

impl<'a> Journal<'a> {
    pub fn new(args: &'a FileArgs, writer: Writer, description: Value) -> Self {
        let mut journal = Self {
            args,
            writer,
            totals: Summary::default(),
            description,
            files: 0,
            file: None,
            next: 0,
            gap: None,
            origin: None,
            is_origin_written: false,
            is_broken: false,
        };
        journal.open(0);
        journal
    }

    pub fn frame(&mut self, header: Header, payload: Payload) {
        let is_whole_frame = header.kind == Kind::Frame;
        self.totals.partial += u64::from(!is_whole_frame);
        if self.args.payload_only && !is_whole_frame {
            return;
        }
        self.write_gap();
        if self.is_full(payload.len()) {
            self.close(false, None);
        }
        let part = self.open(header.number);
        part.first_frame.get_or_insert_with(Instant::now);
        if is_whole_frame {
            part.frames += 1;
            part.bytes += payload.len() as u64;
            self.totals.frames += 1;
            self.totals.bytes += payload.len() as u64;
        }
        if !mem::replace(&mut self.is_origin_written, true) {
            self.origin.clone().inspect(|origin| self.note(origin));
        }
        (self.next, self.is_broken) = (header.number + 1, false);
        self.push(Piece {
            header: (!self.args.payload_only).then(|| header.to_bytes()),
            bytes: payload,
            is_whole_frame,
            starts_file: false,
        });
    }

    pub fn missing(&mut self, number: u64, count: u64, why: Missing) {
        let gap = self.gap.get_or_insert(Gap {
            number,
            ..Default::default()
        });
        let (here, total) = match why {
            Missing::Lost => (&mut gap.lost, &mut self.totals.lost),
            Missing::Overrun => (&mut gap.overruns, &mut self.totals.overruns),
            Missing::Invalid => (&mut gap.invalid, &mut self.totals.invalid),
        };
        *here += count;
        *total += count;
        self.totals.gaps += u64::from(matches!(why, Missing::Lost));
        self.next = number + count;
    }

    /// Returns false if it only continues the last break.
    pub fn mark_break(&mut self, number: u64, details: Value) -> bool {
        let is_new = !mem::replace(&mut self.is_broken, true);
        if is_new {
            self.totals.breaks += 1;
            self.write_gap();
            self.note(&Note::new(Kind::Break, number, details));
        }
        is_new
    }

    pub fn set_origin(&mut self, origin: Note) {
        (self.origin, self.is_origin_written) = (Some(origin), false);
    }

    /// Ends a file whose time is up, so that it is whole while nothing comes.
    pub fn tick(&mut self) {
        if self.is_due() {
            self.write_gap();
            self.close(false, None);
        }
    }

    /// Ends the last file. `problem` is why the run fails, if it does.
    pub fn finish(&mut self, problem: Option<String>) {
        self.write_gap();
        self.close(true, problem);
    }

    fn is_due(&self) -> bool {
        let first_frame = self.file.as_ref().and_then(|part| part.first_frame);
        (self.args.rotate_time_ms.zip(first_frame))
            .is_some_and(|(ms, first)| first.elapsed() >= Duration::from_millis(ms.into()))
    }

    fn is_full(&self, payload: usize) -> bool {
        let Some(part) = self.file.as_ref().filter(|part| part.first_frame.is_some()) else {
            return false;
        };
        let framing = if self.args.payload_only {
            0
        } else {
            LAST_NOTES
        };
        let size = part.size + payload as u64 + framing;
        self.args.rotate_size.is_some_and(|limit| size > limit)
            || self
                .args
                .rotate_frames
                .is_some_and(|limit| part.frames >= limit)
    }

    /// The current file, or else a new one that starts at this number.
    fn open(&mut self, number: u64) -> &mut Part {
        if self.file.is_none() {
            self.file = Some(Part::default());
            self.push(Piece {
                bytes: match self.args.payload_only {
                    true => Payload::default(),
                    false => Payload::Copied(file_header()),
                },
                starts_file: self.files > 0,
                ..Default::default()
            });
            self.description["part"] = self.files.into();
            self.note(&Note::new(
                Kind::Description,
                number,
                self.description.clone(),
            ));
            (self.files, self.is_origin_written) = (self.files + 1, false);
        }
        self.file.get_or_insert_default()
    }

    fn close(&mut self, is_last: bool, problem: Option<String>) {
        let is_complete =
            problem.is_none() && self.totals.missing() == 0 && !self.totals.is_loss_unknown();
        let totals = self.totals.to_json();
        let Part { frames, bytes, .. } = *self.open(self.next);
        let details = json!({
            "frames": frames,
            "bytes": bytes,
            "last": is_last,
            "complete": is_complete,
            "problem": problem,
            "totals": totals,
        });
        self.note(&Note::new(Kind::Trailer, self.next, details));
        self.file = None;
    }

    fn write_gap(&mut self) {
        if let Some(Gap {
            number,
            lost,
            overruns,
            invalid,
        }) = self.gap.take()
        {
            let details = json!({"lost": lost, "overruns": overruns, "invalid": invalid});
            self.note(&Note::new(Kind::Gap, number, details));
        }
    }

    fn note(&mut self, note: &Note) {
        if !self.args.payload_only {
            self.open(note.number);
            let mut record = Vec::new();
            note.append_to(&mut record);
            self.push(Piece {
                bytes: Payload::Copied(record),
                ..Default::default()
            });
        }
    }

    fn push(&mut self, piece: Piece) {
        if let Some(part) = &mut self.file {
            part.size += (piece.header.map_or(0, |header| header.len()) + piece.bytes.len()) as u64;
        }
        self.writer.push(piece);
    }
}
