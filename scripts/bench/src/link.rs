// SPDX-License-Identifier: GPL-2.0

//! What Ferry and its peers have in common.

use std::fs;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use ferry::GidEntry;

use crate::process;

/// The guest's rxe device has this address.
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const SIMULATOR_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 1);
pub const IWARP_SIMULATOR_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 3, 1);
/// What rdma_cm chooses on that device.
pub const MTU: u32 = 4096;
/// The peers' depths are the defaults of `ib_send_bw`.
pub const SEND_DEPTH: u32 = 128;
pub const RECV_DEPTH: u32 = 512;
/// READs in flight, as on Ferry's connections by address.
pub const READ_DEPTH: u32 = 16;

/// [`ADDRESS`] as libibverbs programs want it.
pub struct Link {
    pub device: String,
    pub gid_index: u32,
    idle_queue_pairs: u64,
}

impl Link {
    pub fn find() -> Result<Self> {
        let entry = gid_of(ADDRESS)?.with_context(|| format!("no RDMA device has {ADDRESS}"))?;
        Ok(Self {
            idle_queue_pairs: queue_pairs(&entry.device)?,
            device: entry.device,
            gid_index: entry.index,
        })
    }

    /// All that rxe has sent, acknowledgements included.
    pub fn packets(&self) -> Result<u64> {
        self.counter("sent_pkts")
    }

    pub fn bytes(&self) -> Result<u64> {
        self.counter("sent_bytes")
    }

    fn counter(&self, name: &str) -> Result<u64> {
        let device = &self.device;
        let path = format!("/sys/class/infiniband/{device}/ports/1/hw_counters/{name}");
        Ok(fs::read_to_string(path)?.trim().parse()?)
    }

    /// Ferry tears a connection down after `close` has returned.
    pub fn wait_for_teardown(&self) -> Result<()> {
        process::wait_until("the last run's queue pairs are gone", || self.is_idle())
    }

    pub fn is_idle(&self) -> Result<bool> {
        Ok(queue_pairs(&self.device)? <= self.idle_queue_pairs)
    }
}

pub fn gid_of(address: Ipv4Addr) -> Result<Option<GidEntry>> {
    let mut entries = ferry::gids()?.into_iter();
    Ok(entries.find(|entry| entry.ip() == Some(address.into())))
}

fn queue_pairs(device: &str) -> Result<u64> {
    let printed = process::run(&format!("rdma -j resource show {device}"))?;
    let counts: serde_json::Value = serde_json::from_str(&printed)?;
    counts[0]["qp"].as_u64().context("rdma counts no QPs")
}
