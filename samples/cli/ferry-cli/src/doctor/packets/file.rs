// SPDX-License-Identifier: GPL-2.0

//! The frames of a pcap or pcapng file.

use std::error::Error;
use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use anyhow::{anyhow, bail, ensure, Context, Result};
use pcap_file::pcap::{PcapReader, PcapTsResolution};
use pcap_file::pcapng::{Block, PcapNgReader};
use pcap_file::DataLink;

use super::frame::{Frame, Framing};

/// The reader keeps a description of each.
const MAX_INTERFACES: usize = 256;
/// The largest block or packet. Four times the largest snapshot length of libpcap.
const BUFFER: usize = 1 << 20;

/// Hands each frame to `take`. Those before a fault of the file are taken too.
pub fn read(mut input: impl Read, take: impl FnMut(&Frame)) -> Result<()> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    let whole = magic.as_slice().chain(input);
    match magic[..] {
        [0xa1, 0xb2, ..] | [_, _, 0xb2, 0xa1] => read_pcap(whole, take),
        [0x0a, 0x0d, 0x0d, 0x0a] => read_pcapng(whole, take),
        [] => bail!("it is empty"),
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd] | [0xfd, b'7', b'z', b'X'] => {
            bail!("it is compressed; unpack it, or pipe it into `--packets -`")
        }
        _ => bail!("it is not a pcap or pcapng file; `text2pcap` makes one from a hex dump"),
    }
}

fn read_pcap(input: impl Read, mut take: impl FnMut(&Frame)) -> Result<()> {
    let mut reader = PcapReader::with_capacity(input, BUFFER).map_err(|error| damage(error, 0))?;
    let header = reader.header();
    let (framing, mut count) = (framing(header.datalink)?, 0);
    let tick = match header.ts_resolution {
        PcapTsResolution::MicroSecond => Duration::from_micros(1),
        PcapTsResolution::NanoSecond => Duration::from_nanos(1),
    };
    // Raw, because simulators write times and lengths that a strict reader refuses.
    while let Some(packet) = reader.next_raw_packet() {
        let packet = packet.map_err(|error| damage(error, count))?;
        let time = Duration::from_secs(packet.ts_sec.into()) + tick * packet.ts_frac;
        take(&Frame::new(framing, &packet.data, packet.orig_len, time));
        count += 1;
    }
    Ok(())
}

fn read_pcapng(input: impl Read, mut take: impl FnMut(&Frame)) -> Result<()> {
    let mut reader =
        PcapNgReader::with_capacity(input, BUFFER).map_err(|error| damage(error, 0))?;
    let (mut count, mut time) = (0, Duration::ZERO);
    while let Some(block) = reader.next_block() {
        let (block, state) = block.map_err(|error| damage(error, count))?;
        let interfaces = state.interfaces();
        ensure!(
            interfaces.len() <= MAX_INTERFACES,
            "it has more than {MAX_INTERFACES} interfaces"
        );
        let (interface, data, length);
        (interface, data, length, time) = match &block {
            Block::EnhancedPacket(it) => (it.interface_id, &it.data, it.original_len, it.timestamp),
            Block::Packet(it) => (
                it.interface_id.into(),
                &it.data,
                it.original_len,
                it.timestamp,
            ),
            Block::SimplePacket(it) => (0, &it.data, it.original_len, time),
            _ => continue,
        };
        count += 1;
        let interface = interfaces.get(interface as usize);
        let link = interface.with_context(|| format!("frame {count} is of no interface"))?;
        take(&Frame::new(framing(link.linktype)?, data, length, time));
    }
    Ok(())
}

fn framing(link: DataLink) -> Result<Framing> {
    // The upper bits say whether frames end in their FCS.
    Ok(match DataLink::from(u32::from(link) & 0xffff) {
        DataLink::ETHERNET => Framing::Ethernet,
        DataLink::LINUX_SLL => Framing::Cooked,
        DataLink::LINUX_SLL2 => Framing::Cooked2,
        DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 => Framing::Ip,
        other => bail!("its link type is {other:?}; expected Ethernet, Linux cooked or raw IP"),
    })
}

fn damage(error: impl Error + Send + Sync + 'static, frames: u64) -> anyhow::Error {
    let error = anyhow::Error::new(error);
    let kind = error.root_cause().downcast_ref().map(io::Error::kind);
    match kind {
        Some(ErrorKind::UnexpectedEof) => anyhow!("it is cut or damaged after frame {frames}"),
        _ => error.context(format!("it is damaged after frame {frames}")),
    }
}
