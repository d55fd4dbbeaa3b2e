// SPDX-License-Identifier: GPL-2.0

//! The steps of perftest's exchange. In each the client speaks, and the server answers in kind.

use std::time::Instant;

use anyhow::{ensure, Result};

use super::wire::{self, Figures, Record, LONG_RECORD, SHORT_RECORD};
use crate::output;
use crate::pingpong::tcp::Channel;

/// Both ends use the larger of each, so we ask for no more than any host has.
const PAGE: u32 = 4096;
const CACHE_LINE: u32 = 64;

pub struct Exchange {
    pub channel: Channel,
    pub is_client: bool,
}

/// What the two ends settle on.
pub struct Terms {
    pub mtu: u32,
    /// perftest spreads small operations over this much of the server's memory.
    pub page: u32,
}

impl Exchange {
    pub fn greet(&self, mtu: u32) -> Result<Terms> {
        let version = self.swap(wire::VERSION)?;
        let version = wire::check_version(&version)?;
        let page = wire::decode_page(self.swap(PAGE.to_be_bytes())?)?.max(PAGE);
        self.swap(CACHE_LINE.to_be_bytes())?;
        let mtu = wire::decode_mtu(self.swap(wire::encode_mtu(mtu))?)?.min(mtu);
        output::note(format_args!("the peer is perftest {version}; MTU {mtu}"));
        Ok(Terms { mtu, page })
    }

    /// Swaps the records for the first time, and returns both.
    pub fn introduce(&self, mut ours: Record) -> Result<(Record, Record)> {
        if self.is_client {
            self.channel.send(ours.encode().as_bytes())?;
        }
        let theirs = self.receive_record()?;
        ensure!(
            theirs.has_gid == ours.has_gid,
            "only one end uses a GID; on InfiniBand, perftest's -x goes with --gid-index, and \
             no -x with --link-local"
        );
        // perftest takes the server's number even if its own device cannot do as many.
        if !self.is_client {
            ours.reads = ours.reads.min(theirs.reads).max(1);
            self.channel.send(ours.encode().as_bytes())?;
        }
        Ok((ours, theirs))
    }

    /// Swaps them again, which is how each end waits for the other. Returns when the peer's came.
    pub fn meet(&self, ours: &Record, theirs: &Record) -> Result<Instant> {
        let receive = || Ok((self.receive_record()?, Instant::now()));
        let (again, came_at) = self.in_turn(ours.encode().as_bytes(), receive)?;
        ensure!(again == *theirs, "the peer has more than one queue pair");
        Ok(came_at)
    }

    /// Returns the peer's words, which from a server mean nothing.
    pub fn swap_figures(&self, ours: &Figures) -> Result<[[u8; 8]; 5]> {
        let mut words = ours.encode();
        for word in &mut words {
            *word = self.swap(*word)?;
        }
        Ok(words)
    }

    fn receive_record(&self) -> Result<Record> {
        let mut bytes = self.channel.receive::<SHORT_RECORD>()?.to_vec();
        if !bytes.ends_with(&[0]) {
            bytes.extend(self.channel.receive::<{ LONG_RECORD - SHORT_RECORD }>()?);
        }
        Record::decode(&bytes)
    }

    fn swap<const N: usize>(&self, ours: [u8; N]) -> Result<[u8; N]> {
        self.in_turn(&ours, || self.channel.receive())
    }

    fn in_turn<T>(&self, ours: &[u8], receive: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.is_client {
            self.channel.send(ours)?;
            return receive();
        }
        let theirs = receive()?;
        self.channel.send(ours).map(|()| theirs)
    }
}
