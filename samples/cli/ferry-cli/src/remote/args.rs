// SPDX-License-Identifier: GPL-2.0

//! The options of `ferry read` and `ferry write`.

use std::path::PathBuf;

use clap::{ArgAction, ArgGroup};

use super::step::{addend, Endian, Place, Word};
use crate::qp::{AttributeArgs, DmaBufArgs, PeerArgs};
use crate::sizes::SizeArgs;
use crate::source::SourceArgs;
use crate::values::{host_and_port, number, positive_number, positive_seconds_as_ms, size};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("bytes").multiple(true))]
#[command(group = ArgGroup::new("direct").arg("dmabuf")
    .conflicts_with_all(["words", "output", "script", "bits", "endian"]))]
#[command(next_help_heading = "Operation")]
pub struct ReadArgs {
    /// Show this many words, each with a READ of its own [default: 1]
    #[arg(long, value_name = "N", value_parser = positive_number)]
    #[arg(conflicts_with_all = ["bytes", "script"])]
    pub words: Option<u32>,
    /// Copy this many bytes [default with --output: up to the end of the peer's region; with
    /// --dmabuf: of that]
    #[arg(long, value_name = "BYTES", group = "bytes", value_parser = size::<u64>)]
    #[arg(conflicts_with_all = ["script", "bits", "endian"])]
    pub length: Option<u64>,
    /// Copy them to this file [default: standard output]
    #[arg(long, short, value_name = "FILE", group = "bytes")]
    #[arg(conflicts_with_all = ["script", "bits", "endian"])]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub dmabuf: DmaBufArgs,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("operation").args(["script", "dmabuf"]))]
#[command(group = ArgGroup::new("wordless").arg("dmabuf").conflicts_with_all(["bits", "endian"]))]
#[command(next_help_heading = "Operation")]
pub struct WriteArgs {
    /// Set these adjacent words, each with a WRITE of its own
    #[arg(long, value_name = "WORD", num_args = 1.., action = ArgAction::Set)]
    #[arg(group = "operation", value_parser = number::<u64>)]
    pub value: Vec<u64>,
    /// Copy this file [default: standard input]
    #[arg(long, short, value_name = "FILE", groups = ["operation", "wordless"])]
    pub input: Option<PathBuf>,
    #[command(flatten)]
    pub dmabuf: DmaBufArgs,
    /// Copy this many bytes of it [default: up to its end]
    #[arg(long, value_name = "BYTES", requires = "dmabuf", value_parser = size::<u64>)]
    #[arg(conflicts_with_all = ["value", "input", "fetch_add", "compare_swap", "script"])]
    pub length: Option<u64>,
    /// Add to a 64-bit word atomically, and show its earlier value
    #[arg(long, value_name = "N", groups = ["operation", "wordless"])]
    #[arg(allow_hyphen_values = true, value_parser = addend)]
    pub fetch_add: Option<u64>,
    /// Store NEW in a 64-bit word that holds OLD, and show its earlier value; else fail
    #[arg(long, value_names = ["OLD", "NEW"], num_args = 2, action = ArgAction::Set)]
    #[arg(groups = ["operation", "wordless"], value_parser = number::<u64>)]
    pub compare_swap: Vec<u64>,
    /// Give the last WRITE this immediate value, so that the peer hears of it
    #[arg(long, value_name = "N", value_parser = number::<u32>)]
    #[arg(conflicts_with_all = ["fetch_add", "compare_swap", "script"])]
    pub immediate: Option<u32>,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(clap::Args)]
pub struct CommonArgs {
    /// Run the operations of this file, one a line, or with - those of standard input
    #[arg(long, value_name = "FILE", long_help = SCRIPT_HELP)]
    pub script: Option<PathBuf>,
    /// The key of the peer's region [default: the rkey of its record]
    #[arg(long, value_name = "N", value_parser = number::<u32>)]
    pub rkey: Option<u32>,
    /// Where to start; +N is N bytes past the default [default: the base of its record]
    #[arg(long, value_name = "ADDRESS", value_parser = Place::parse)]
    pub addr: Option<Place>,
    /// Bits in a word: 8, 16, 32 or 64 [default: 32]
    #[arg(long, value_name = "N", value_parser = Word::parse_bits)]
    pub bits: Option<u32>,
    /// Byte order of a word [default: little]
    #[arg(long, value_name = "ORDER", ignore_case = true)]
    pub endian: Option<Endian>,
    /// Overwrite output files that have data
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub route: RouteArgs,
}

const SCRIPT_HELP: &str = "\
Run the operations of this file, one a line, or with - those of standard input

  read ADDRESS [WORDS]             save ADDRESS BYTES FILE
  write ADDRESS WORD...            load ADDRESS FILE
  fetch-add ADDRESS N              compare-swap ADDRESS OLD NEW
  sleep SECONDS                    rkey N, bits N, endian ORDER

An ADDRESS of +N is N bytes past --addr. A write or a load may end in `immediate N`.";

const CLASS_HELP: &str = "Their DSCP and ECN byte [default: 0, or by address the port's]";

/// The attributes without the one that a connection by address has too.
fn for_fixed_only(all: ArgGroup) -> ArgGroup {
    let others = all.get_args().filter(|id| *id != "traffic_class");
    ArgGroup::new(all.get_id()).multiple(true).args(others)
}

/// The way to the peer.
#[derive(clap::Args)]
#[command(mut_group("source", |group| group.required(false)))]
#[command(group = ArgGroup::new("way").multiple(true).required(true)
    .args(["listener", "local", "link_local", "gid_index"]))]
#[command(group = ArgGroup::new("dial").multiple(true).requires("listener")
    .conflicts_with_all(["uc", "PeerArgs", "AttributeArgs"])
    .conflicts_with_all(["link_local", "gid_index", "device", "device_port"]))]
#[command(mut_group("AttributeArgs", for_fixed_only))]
#[command(mut_arg("traffic_class", |arg| arg.help(CLASS_HELP)))]
#[command(mut_arg("size", |arg| arg.help("Largest READ or WRITE of a file [default: 65536]")))]
pub struct RouteArgs {
    /// Connect by address, and not to a fixed queue pair
    #[arg(value_name = "ADDR:PORT", value_parser = host_and_port, help_heading = None)]
    #[arg(group = "dial")]
    pub listener: Option<String>,
    /// Use the raw wire, even if the peer is Ferry too
    #[arg(long, group = "dial", help_heading = "By address")]
    pub raw: bool,
    /// Give up connecting after this long, for each of a name's addresses [default: 10]
    #[arg(long = "timeout", value_name = "SECONDS", value_parser = positive_seconds_as_ms)]
    #[arg(group = "dial", help_heading = "By address")]
    pub timeout_ms: Option<u32>,
    /// Fail within this time if the link goes silent [default: 15]
    #[arg(long = "peer-timeout", value_name = "SECONDS", value_parser = positive_seconds_as_ms)]
    #[arg(group = "dial", help_heading = "By address")]
    pub peer_timeout_ms: Option<u32>,
    /// Use a UC queue pair, which can only WRITE, and neither acknowledges nor resends
    #[arg(long, help_heading = "Peer")]
    pub uc: bool,
    #[command(flatten)]
    pub source: SourceArgs,
    #[command(flatten)]
    pub peer: PeerArgs,
    #[command(flatten)]
    pub sizes: SizeArgs,
    #[command(flatten)]
    pub attributes: AttributeArgs,
}

impl CommonArgs {
    pub fn word(&self) -> Word {
        Word {
            bits: self.bits.unwrap_or(32),
            endian: self.endian.unwrap_or(Endian::Little),
        }
    }
}
