// SPDX-License-Identifier: GPL-2.0

//! The options of `ferry capture`.

use std::path::PathBuf;

use clap::ArgGroup;
use ferry::capture::Bits;
use serde::Serialize;

use crate::qp::{AttributeArgs, PeerArgs};
use crate::source::SourceArgs;
use crate::values::{bits, number, positive, positive_seconds_as_ms, seconds_as_ms, size};

#[derive(clap::Args)]
#[command(args_override_self = true)]
// The source may be in the file.
#[command(mut_group("source", |group| group.required(false)))]
#[command(group = ArgGroup::new("source_or_config").required(true).multiple(true)
    .args(["config", "local", "link_local", "gid_index"]))]
pub struct Args {
    /// Record the modules of this TOML file, whose keys are these options
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// A name for the device, in messages and in the file
    #[arg(long, value_parser = name)]
    pub name: Option<String>,
    /// Print the summary as one line of JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub files: FileArgs,
    #[command(flatten)]
    pub frames: FrameArgs,
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    pub source: SourceArgs,
    #[command(flatten)]
    pub peer: PeerArgs,
    #[command(flatten)]
    pub attributes: AttributeArgs,
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Output")]
#[command(group = ArgGroup::new("rotation").multiple(true))]
pub struct FileArgs {
    /// Write to this file [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    #[serde(skip)]
    pub output: Option<PathBuf>,
    /// Overwrite an older capture
    #[arg(long)]
    #[serde(skip)]
    pub force: bool,
    /// Write only the bytes of whole frames
    #[arg(long)]
    #[serde(skip)]
    pub payload_only: bool,
    /// Keep this in each file; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair, conflicts_with = "payload_only")]
    #[serde(skip)]
    pub meta: Vec<(String, String)>,
    /// Start a new file before one passes this size
    #[arg(long, value_name = "BYTES", group = "rotation", value_parser = size::<u64>)]
    pub rotate_size: Option<u64>,
    /// Start a new file this long after a file's first frame
    #[arg(long = "rotate-time", value_name = "SECONDS", group = "rotation")]
    #[arg(value_parser = positive_seconds_as_ms)]
    pub rotate_time_ms: Option<u32>,
    /// Start a new file after this many frames
    #[arg(long, value_name = "N", group = "rotation", value_parser = number::<u64>)]
    pub rotate_frames: Option<u64>,
    /// Memory for frames that wait for the output
    #[arg(long, value_name = "BYTES", default_value_t = 64 << 20, value_parser = size::<usize>)]
    pub buffer: usize,
    /// When that is full, drop frames as on UC, and never hold the device back
    #[arg(long)]
    pub drop: bool,
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Frames")]
#[command(group = ArgGroup::new("sequence").multiple(true))]
#[command(group = ArgGroup::new("slot").multiple(true).args(["slot_bits", "sequence_bits"]))]
pub struct FrameArgs {
    /// Use a UC queue pair, not RC
    #[arg(long)]
    pub uc: bool,
    /// The length of a frame in the ring, or the largest that is sent [default: 65536]
    #[arg(long, value_name = "BYTES", value_parser = positive)]
    pub size: Option<u32>,
    /// The bits that count frames, in the immediate value or at --sequence-offset
    #[arg(long, value_name = "HIGH:LOW", group = "sequence", value_parser = bits)]
    pub sequence_bits: Option<Bits>,
    /// Frames are counted by a word at this offset in their payload
    #[arg(long, value_name = "BYTES", group = "sequence", value_parser = size::<u32>)]
    #[arg(requires = "sequence_width")]
    pub sequence_offset: Option<u32>,
    /// That word's size, from 1 to 8
    #[arg(long, value_name = "BYTES", requires = "sequence_offset", value_parser = width)]
    pub sequence_width: Option<u32>,
    /// That word's byte order
    #[arg(
        long,
        value_name = "ORDER",
        requires = "sequence_offset",
        ignore_case = true
    )]
    pub sequence_order: Option<Order>,
    /// The first frame's sequence number, so that losses before it arrives are counted
    #[arg(long, value_name = "N", requires = "sequence", value_parser = number::<u64>)]
    pub first_sequence: Option<u64>,
    /// The bits of the immediate value that give the frame's length in bytes
    #[arg(long, value_name = "HIGH:LOW", value_parser = bits)]
    pub length_bits: Option<Bits>,
    /// How long a frame that is late may take
    #[arg(long = "settle", value_name = "SECONDS", default_value = "0.1")]
    #[arg(value_parser = positive_seconds_as_ms)]
    pub settle_ms: u32,
    /// Receives to keep posted [default: up to 4096, within 64 MiB and on RC half of the ring]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub depth: Option<u32>,
    /// The device WRITEs into a ring of this many frames, which it fills in turn
    #[arg(long, value_name = "N", requires_all = ["size", "slot"], value_parser = positive)]
    pub slots: Option<u32>,
    /// From the start of one slot to the next [default: --size]
    #[arg(long, value_name = "BYTES", requires = "slots", value_parser = positive)]
    pub stride: Option<u32>,
    /// The bits of the immediate value that name the slot [default: the sequence modulo --slots]
    #[arg(long, value_name = "HIGH:LOW", requires = "slots", value_parser = bits)]
    pub slot_bits: Option<Bits>,
    /// The address by which the device names slot 0 [default: 0]
    #[arg(long, value_name = "ADDRESS", requires = "slots", value_parser = size::<u64>)]
    pub base: Option<u64>,
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Start and end")]
pub struct RunArgs {
    /// Shell command to run once the host is ready
    #[arg(long, value_name = "CMD")]
    pub start: Option<String>,
    /// Shell command to run before the capture ends
    #[arg(long, value_name = "CMD")]
    pub stop: Option<String>,
    /// When the device restarts, stalls or fails, set it up again and go on
    #[arg(long)]
    pub keep: bool,
    /// End after this many frames, those that were not saved included
    #[arg(long, value_name = "N", value_parser = number::<u64>)]
    pub count: Option<u64>,
    /// End when nothing has come for this long
    #[arg(long = "quit-after", value_name = "SECONDS", value_parser = positive_seconds_as_ms)]
    pub quit_after_ms: Option<u32>,
    /// Warn each time nothing has come for this long; with --keep, set the device up again
    #[arg(long = "idle-timeout", value_name = "SECONDS", value_parser = seconds_as_ms)]
    pub idle_timeout_ms: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[value(aliases = ["le", "little-endian"])]
    Little,
    #[value(aliases = ["be", "big-endian", "network"])]
    Big,
}

impl FileArgs {
    pub fn rotates(&self) -> bool {
        self.rotate_size.is_some() || self.rotate_time_ms.is_some() || self.rotate_frames.is_some()
    }
}

/// It becomes part of a file's name.
fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = |character: char| character.is_alphanumeric() || "-_.".contains(character);
    match text.starts_with(char::is_alphanumeric) && text.chars().all(is_plain) {
        true => Ok(text.into()),
        false => Err("expected letters and digits, with -, _ or . between them"),
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().into(), value.into())),
        _ => Err("expected KEY=VALUE"),
    }
}

fn width(text: &str) -> Result<u32, String> {
    match number(text)? {
        bytes @ 1..=8 => Ok(bytes),
        _ => Err("expected 1 to 8, in bytes and not in bits".into()),
    }
}
