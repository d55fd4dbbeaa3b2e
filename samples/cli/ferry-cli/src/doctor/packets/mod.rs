// SPDX-License-Identifier: GPL-2.0

//! `ferry doctor --packets`: names the wrong field of packets on a wire or in a file.

mod analysis;
mod envelope;
mod fault;
mod file;
mod flow;
mod frame;
mod icrc;
mod known;
mod message;
mod nak;
mod neighbours;
mod pairing;
mod sequence;
mod summary;
mod tap;
mod target;
#[cfg(test)]
mod tests;
mod transport;
mod watch;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure, Context, Result};

use self::analysis::Analysis;
use self::known::Known;
use super::Report;
use crate::qp::{parse_record, PeerRecord};
use crate::values::{interface_index, interface_name, seconds_as_ms};

/// A record may come with the whole output of the program that printed it.
const MAX_RECORD_FILE: u64 = 1 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Packets")]
#[group(skip)]
pub struct Args {
    /// Check the packets on this interface, or in this pcap or pcapng file; - is standard input
    #[arg(long, value_name = "IFACE|FILE")]
    #[arg(conflicts_with_all = ["peer", "local", "device", "memory"])]
    pub packets: Option<PathBuf>,
    /// An endpoint record; each two are a connection [default: the live connections]
    #[arg(long = "record", value_name = "FILE", requires = "packets", num_args = 1..)]
    records: Vec<PathBuf>,
    /// Watch an interface for this long; 0 until Ctrl-C
    #[arg(
        long = "seconds",
        value_name = "SECONDS",
        requires = "packets",
        default_value = "10"
    )]
    #[arg(value_parser = seconds_as_ms)]
    watch_ms: u32,
}

/// `mtu` is for all flows but those of live connections.
pub fn check(source: &Path, args: &Args, mtu: Option<u32>, report: &mut Report) -> Result<()> {
    let records: Vec<_> = args
        .records
        .iter()
        .map(|path| read_record(path))
        .collect::<Result<_>>()?;
    let interface = find_interface(source)?;
    let mut known = if records.is_empty() {
        let live = Known::from_driver(interface.as_ref().map(|(_, index)| *index));
        live.unwrap_or_else(|error| {
            report.note(
                "connections",
                format_args!("there is no --record, and we {error:#}"),
            );
            Known::default()
        })
    } else {
        Known::from_records(&records, mtu)?
    };
    known.mtu = mtu.map(|mtu| mtu as usize);
    let mut analysis = Analysis::new(known);
    if let Some((name, index)) = interface {
        let watched = watch::run(&name, index, args.watch_ms, &mut analysis, report);
        let watched = watched.with_context(|| format!("cannot watch {name}"))?;
        summary::tell(analysis, Some(watched), report);
        return Ok(());
    }

    let input: Box<dyn Read> = match File::open(source) {
        _ if source == Path::new("-") => Box::new(io::stdin().lock()),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("{} is neither an interface nor a file", source.display())
        }
        file => Box::new(file.with_context(|| format!("cannot open {}", source.display()))?),
    };
    let mut has_frames = false;
    let read = file::read(input, |frame| {
        has_frames = true;
        analysis.take(frame);
    });
    if read.is_ok() || has_frames {
        summary::tell(analysis, None, report);
    }
    read.with_context(|| format!("cannot read {}", source.display()))
}

fn read_record(path: &Path) -> Result<PeerRecord> {
    let read = || {
        let mut text = Vec::new();
        File::open(path)?
            .take(MAX_RECORD_FILE)
            .read_to_end(&mut text)?;
        parse_record(&text)
    };
    read().with_context(|| format!("cannot read the record in {}", path.display()))
}

/// The name and the index of the interface that is meant. An RDMA device stands for its own.
fn find_interface(source: &Path) -> Result<Option<(String, u32)>> {
    let of_device = || {
        let gids = ferry::gids().ok()?.into_iter();
        gids.filter(|gid| Path::new(&gid.device) == source)
            .find_map(|gid| gid.ifindex)
    };
    let Some(index) = source.to_str().and_then(interface_index).or_else(of_device) else {
        return Ok(None);
    };
    let shown = source.display();
    ensure!(
        !fs::metadata(source).is_ok_and(|file| file.is_file()),
        "{shown} is both an interface and a file; write ./{shown}, or work in another directory"
    );
    Ok(Some((interface_name(index), index)))
}
