// SPDX-License-Identifier: GPL-2.0

//! What the adapter says of a module's port.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use ferry::Endpoint;

use crate::counters::{DUPLICATES, NO_RECEIVE, OUT_OF_SEQUENCE};
use crate::iproute;

/// The names that rxe and mlx5 have. The last counts all packets.
const COUNTERS: [&[&str]; 4] = [DUPLICATES, OUT_OF_SEQUENCE, NO_RECEIVE, &["rcvd_pkts"]];

pub struct Port {
    /// As `rdma` names it.
    link: String,
    counters: [Option<File>; 4],
    at_start: [u64; 4],
    /// The queue pairs of this run that are on it.
    ours: Vec<u32>,
}

impl Port {
    /// `run` has the endpoints of all modules.
    pub fn open(endpoint: &Endpoint, run: &[Endpoint]) -> Self {
        let link = |end: &Endpoint| format!("{}/{}", end.source.device, end.source.port);
        let (device, number) = (&endpoint.source.device, endpoint.source.port);
        let directory = format!("/sys/class/infiniband/{device}/ports/{number}/hw_counters");
        let open = |name: &&str| File::open(format!("{directory}/{name}")).ok();
        let siblings = run.iter().filter(|other| link(other) == link(endpoint));
        let mut port = Self {
            link: link(endpoint),
            counters: COUNTERS.map(|names| names.iter().find_map(open)),
            at_start: [0; 4],
            ours: siblings.map(|other| other.qpn).collect(),
        };
        port.at_start = port.read();
        port
    }

    /// In the order of [`COUNTERS`], since it was opened. One that the adapter lacks stays 0.
    pub fn read(&self) -> [u64; 4] {
        let read = |file: &File| {
            let mut text = [0; 32];
            let length = file.read_at(&mut text, 0).ok()?;
            std::str::from_utf8(&text[..length])
                .ok()?
                .trim()
                .parse::<u64>()
                .ok()
        };
        std::array::from_fn(|index| {
            let count = self.counters[index].as_ref().and_then(read);
            count.unwrap_or(0).saturating_sub(self.at_start[index])
        })
    }

    pub fn counts_rc_faults(&self) -> bool {
        self.counters[..2].iter().all(Option::is_some)
    }

    pub fn has_siblings(&self) -> bool {
        self.ours.len() > 1
    }

    /// Whether it has an RC queue pair that is not this run's.
    pub fn has_neighbours(&self) -> Result<bool> {
        let pairs = iproute::queue_pairs(&self.link)?;
        Ok(pairs
            .iter()
            .any(|pair| pair.kind == "RC" && !self.ours.contains(&pair.lqpn)))
    }
}
