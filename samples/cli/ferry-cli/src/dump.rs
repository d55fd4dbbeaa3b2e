// SPDX-License-Identifier: GPL-2.0

//! `ferry dump`: lists or unpacks a capture file.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use ferry::capture::{Frame, ReadError, Reader};
use serde::Serialize;

use crate::{output, stdio};

#[derive(clap::Args)]
pub struct Args {
    /// A file from `ferry capture` [default: standard input]
    file: Option<PathBuf>,
    /// Print one line of JSON for each frame
    #[arg(long)]
    json: bool,
    /// Write the frames' bytes, not a list
    #[arg(long, conflicts_with = "json")]
    payload_only: bool,
}

#[derive(Serialize)]
struct FrameReport {
    number: u64,
    time_ns: u64,
    immediate: Option<u32>,
    length: usize,
}

pub fn run(args: &Args) -> Result<()> {
    let (name, input) = match &args.file {
        Some(path) => {
            let name = path.display().to_string();
            let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
            (name, file)
        }
        None => ("standard input".into(), stdio::input()?),
    };
    let unreadable = || format!("cannot read {name}");
    let reader = Reader::new(BufReader::new(input)).with_context(unreadable)?;
    let mut output = BufWriter::new(stdio::Output::open()?.into_file()?);
    let mut problem = None;
    let written = reader
        .map_while(|frame| frame.map_err(|error| problem = Some(error)).ok())
        .try_for_each(|frame| show(&frame, args, &mut output))
        .and_then(|()| output.flush());
    match written {
        // A reader such as `head` may stop early.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
        result => result.context("cannot write to standard output")?,
    }
    match problem {
        Some(cut @ ReadError::CutShort(_)) => output::note(format_args!("warning: {name}: {cut}")),
        Some(error) => return Err(error).with_context(unreadable),
        None => {}
    }
    Ok(())
}

fn show(frame: &Frame, args: &Args, output: &mut impl Write) -> io::Result<()> {
    if args.payload_only {
        return output.write_all(&frame.payload);
    }
    let Frame {
        number,
        time_ns,
        immediate,
        ..
    } = *frame;
    let length = frame.payload.len();
    if args.json {
        let report = FrameReport {
            number,
            time_ns,
            immediate,
            length,
        };
        return writeln!(output, "{}", serde_json::to_string(&report)?);
    }
    let (seconds, nanoseconds) = (time_ns / 1_000_000_000, time_ns % 1_000_000_000);
    let immediate = immediate.map_or("-".into(), |value| format!("{value:#010x}"));
    writeln!(
        output,
        "{number} {seconds}.{nanoseconds:09} {immediate} {length}"
    )
}
