// SPDX-License-Identifier: GPL-2.0

//! `ferry capture`: saves the frames that a device SENDs, or WRITEs into a ring.

mod args;
mod bits;
mod quarantine;
mod recorder;
mod ring;
mod summary;
mod watch;
mod writer;

use std::fs::File;
use std::io::IsTerminal;

use anyhow::{ensure, Context, Result};
use ferry::{Config, Connection, Mode};
use indicatif::ProgressStyle;

pub use self::args::Args;
use self::bits::Sequence;
use self::quarantine::Quarantine;
use self::recorder::{Feed, Recorder};
use self::ring::{Geometry, Ring};
use self::watch::Watch;
use self::writer::Writer;
use crate::{output, qp, stdio};

const DEFAULT_SIZE: u32 = 65536;
/// An announcement uses up a receive, but none of its buffer.
const RING_MESSAGE_SIZE: u32 = 256;
const MAX_DEFAULT_DEPTH: u32 = 4096;
const MAX_DEFAULT_RECEIVE_BYTES: u32 = 64 << 20;

pub fn run(args: &Args) -> Result<()> {
    let geometry = Geometry::from_args(args)?;
    let sequence = sequence(args)?;
    let mut mode = Mode::RECEIVE_ONLY;
    mode.set(Mode::UNRELIABLE, args.uc);
    let config = config(args, geometry);
    let connection = Connection::create_fixed_with(&args.source.to_source(), &config, mode)?;
    let ring = geometry
        .map(|geometry| Ring::register(&connection, geometry))
        .transpose()?;
    // After the steps that mostly fail, so that those leave an older capture alone.
    let writer = Writer::start(open_output(args)?, args.payload_only, args.buffer)?;
    let grant = ring.as_ref().map(Ring::grant);
    qp::meet_peer(
        &connection,
        &args.peer,
        &args.attributes,
        &stdio::input()?,
        grant,
    )?;

    let config = connection.status()?.config;
    let feed = ring.zip(geometry).map_or(Feed::Sent, |(ring, geometry)| {
        let quarantine = Quarantine::new(geometry.slots, config.recv_depth, !args.uc);
        Feed::Written(ring, quarantine.into())
    });
    let mut recorder = Recorder::new(feed, writer, sequence, args.count);
    let mut watch = Watch::new(&connection, &config, args)?;
    output::line("capturing");
    output::LINE.set_style(ProgressStyle::with_template("{msg}, {bytes_per_sec}")?);
    let watched = watch.run(&mut recorder);
    output::LINE.finish_and_clear();
    let (mut summary, written) = recorder.finish();
    summary.seconds = watch.busy_time().as_secs_f64();
    output::line(&match args.json {
        true => serde_json::to_string(&summary)?,
        false => summary.to_string(),
    });

    written.and(watched)?;
    let (saved, missing) = (summary.frames, summary.missing());
    ensure!(
        missing == 0,
        "{missing} of {} frames were not saved",
        saved + missing
    );
    let count = args.count.filter(|_| !watch.was_signalled()).unwrap_or(0);
    ensure!(saved >= count, "only {saved} of {count} frames came");
    Ok(())
}

fn sequence(args: &Args) -> Result<Option<Sequence>> {
    let Some(bits) = args.sequence_bits else {
        return Ok(None);
    };
    let expected = args.first_sequence;
    ensure!(
        expected <= Some(bits.max),
        "--first-sequence does not fit in --sequence-bits"
    );
    Ok(Some(Sequence { bits, expected }))
}

fn config(args: &Args, geometry: Option<Geometry>) -> Config {
    let max_message = geometry.map_or(args.size.unwrap_or(DEFAULT_SIZE), |_| RING_MESSAGE_SIZE);
    let depth = match geometry {
        // Then RC holds the device back before it reaches a slot that we have yet to copy.
        Some(geometry) if !args.uc => (geometry.slots - 1) / 2,
        _ => MAX_DEFAULT_RECEIVE_BYTES / max_message,
    };
    Config {
        max_message,
        recv_depth: args.depth.unwrap_or(depth.clamp(1, MAX_DEFAULT_DEPTH)),
        send_depth: 1,
        backlog: 1,
        ..Default::default()
    }
}

fn open_output(args: &Args) -> Result<File> {
    if let Some(path) = &args.output {
        return File::create(path).with_context(|| format!("cannot create {}", path.display()));
    }
    let file = stdio::Output::open()?.into_file()?;
    ensure!(
        args.payload_only || !file.is_terminal(),
        "a capture is binary; give --output FILE, or redirect standard output"
    );
    Ok(file)
}
