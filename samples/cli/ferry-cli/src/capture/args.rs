// SPDX-License-Identifier: GPL-2.0

//! The options of `ferry capture`.

use std::path::PathBuf;

use super::bits::Bits;
use crate::qp::{AttributeArgs, PeerArgs};
use crate::source::SourceArgs;
use crate::values::{number, positive, positive_seconds_as_ms, size};

#[derive(clap::Args)]
pub struct Args {
    /// Write to this file [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Write only the frames' bytes
    #[arg(long)]
    pub payload_only: bool,
    /// Print the summary as one line of JSON
    #[arg(long)]
    pub json: bool,
    /// Use a UC queue pair, not RC
    #[arg(long)]
    pub uc: bool,
    /// The length of a frame in the ring, or the largest that is sent [default: 65536]
    #[arg(long, value_name = "BYTES", value_parser = positive)]
    pub size: Option<u32>,
    /// The bits of the immediate value that count frames, such as 8-31
    #[arg(long, value_name = "LOW-HIGH")]
    pub sequence_bits: Option<Bits>,
    /// The first frame's sequence number, so that losses before it arrives are counted
    #[arg(long, value_name = "N", requires = "sequence_bits", value_parser = number::<u32>)]
    pub first_sequence: Option<u32>,
    /// End after this many frames, those that were lost or overrun included
    #[arg(long, value_name = "N", value_parser = number::<u64>)]
    pub count: Option<u64>,
    /// End when nothing has come for this long
    #[arg(long = "quit-after", value_name = "SECONDS", value_parser = positive_seconds_as_ms)]
    pub quit_after_ms: Option<u32>,
    /// Memory for frames that wait for the output; further ones are overruns
    #[arg(long, value_name = "BYTES", default_value_t = 64 << 20, value_parser = size::<usize>)]
    pub buffer: usize,
    /// Receives to keep posted [default: up to 4096, within 64 MiB and on RC half of the ring]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub depth: Option<u32>,
    #[command(flatten)]
    pub ring: RingArgs,
    #[command(flatten)]
    pub source: SourceArgs,
    #[command(flatten)]
    pub peer: PeerArgs,
    #[command(flatten)]
    pub attributes: AttributeArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Ring, for a device that WRITEs")]
pub struct RingArgs {
    /// Frames in the ring, which the device fills in turn
    #[arg(long, value_name = "N", requires_all = ["size", "slot_bits"], value_parser = positive)]
    pub slots: Option<u32>,
    /// From the start of one slot to the next [default: --size]
    #[arg(long, value_name = "BYTES", requires = "slots", value_parser = positive)]
    pub stride: Option<u32>,
    /// The bits of the immediate value that name the slot, such as 0-7
    #[arg(long, value_name = "LOW-HIGH", requires = "slots")]
    pub slot_bits: Option<Bits>,
    /// The address by which the device names slot 0; a multiple of the page size [default: 0]
    #[arg(long, value_name = "ADDRESS", requires = "slots", value_parser = size::<u64>)]
    pub base: Option<u64>,
    /// The longest that the driver may take to pass on an announcement
    #[arg(long = "settle", value_name = "SECONDS", default_value = "0.1")]
    #[arg(value_parser = positive_seconds_as_ms)]
    pub settle_ms: u32,
}
