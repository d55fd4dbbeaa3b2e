// SPDX-License-Identifier: GPL-2.0

//! What is compared. A new row needs only an entry in [`ROWS`].

use crate::contender::Contender::{self, *};
use crate::contender::Reading;
use crate::kernel::Device::{self, Rxe, Simulator};

pub struct Row {
    pub name: &'static str,
    /// Ferry's side in a few words, for the chart.
    pub title: &'static str,
    pub unit: Unit,
    pub ferry: Contender,
    /// Ferry is compared with the one that has the best median.
    pub peers: &'static [&'static [Contender]],
}

#[derive(Clone, Copy)]
pub enum Unit {
    MeanMicros,
    P99Micros,
    PerSecond,
    /// For messages of this size.
    MibPerSecond(u32),
    Bytes,
}

impl Unit {
    pub fn of(self, reading: &Reading) -> f64 {
        match self {
            Self::MeanMicros => 1e6 / reading.rate,
            Self::P99Micros => reading.p99_us,
            Self::PerSecond => reading.rate,
            Self::MibPerSecond(size) => reading.rate * f64::from(size) / f64::from(1 << 20),
            Self::Bytes => reading.bytes,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::MeanMicros | Self::P99Micros => "us",
            Self::PerSecond => "msg/s",
            Self::MibPerSecond(_) => "MiB/s",
            Self::Bytes => "bytes",
        }
    }

    pub fn lower_is_better(self) -> bool {
        matches!(self, Self::MeanMicros | Self::P99Micros | Self::Bytes)
    }
}

impl Row {
    pub fn peers(&self) -> impl Iterator<Item = Contender> {
        self.peers.iter().copied().flatten().copied()
    }
}

const PAGE: u32 = 4096;
const LARGE: u32 = 65536;
const ROUND_TRIPS: &str = "latency --raw";

const SMALL_SENDS: &[Contender] = &[
    Perftest("ib_send_bw -I 64", 64),
    Perftest("ib_send_bw -I 64 -e", 64),
    Perftest("ib_send_bw -I 64 -l 32 --recv_post_list 32", 64),
    Perftest("ib_send_bw -I 64 -e -l 32 --recv_post_list 32", 64),
];
const SMALL_STREAMS: &[Contender] = &[Rstream("-T b", 64), Rstream("-T n", 64)];

const fn verbs_modules(device: Device) -> [Contender; 2] {
    [
        VerbsModule {
            device,
            workqueue: false,
        },
        VerbsModule {
            device,
            workqueue: true,
        },
    ]
}

pub const ROWS: &[Row] = &[
    Row {
        name: "rtt-64",
        title: "Round trip, sleeping",
        unit: Unit::MeanMicros,
        ferry: Ferry(ROUND_TRIPS),
        peers: &[&[Pingpong("-e")]],
    },
    Row {
        name: "rtt-64-poll",
        title: "Round trip, polling",
        unit: Unit::MeanMicros,
        ferry: Ferry("latency --raw --busy-poll 10000"),
        peers: &[&[Pingpong("")]],
    },
    Row {
        name: "rtt-64-p99",
        title: "Round trip, 99th percentile",
        unit: Unit::P99Micros,
        ferry: Ferry(ROUND_TRIPS),
        peers: &[&[SendLatency("-I 64 -e")]],
    },
    Row {
        name: "rtt-64-p99-flood",
        title: "The same beside a flood",
        unit: Unit::P99Micros,
        ferry: FerryBesideFlood(ROUND_TRIPS),
        peers: &[&[SendLatencyBesideFlood("-I 64 -e")]],
    },
    Row {
        name: "rate-64-raw",
        title: "64 B, raw wire, batches",
        unit: Unit::PerSecond,
        ferry: Ferry("rate --raw --batch 64 --backlog 128"),
        peers: &[SMALL_SENDS],
    },
    Row {
        name: "rate-64-raw-write",
        title: "64 B, raw wire, write()",
        unit: Unit::PerSecond,
        ferry: Ferry("rate --raw --batch 1 --backlog 512"),
        peers: &[SMALL_SENDS],
    },
    Row {
        name: "rate-64-paced",
        title: "64 B, paced wire, batches *",
        unit: Unit::PerSecond,
        ferry: Ferry("rate --batch 1024 --backlog 2048 --max-message 16364"),
        peers: &[SMALL_SENDS, SMALL_STREAMS],
    },
    Row {
        name: "rate-64-write",
        title: "64 B, paced wire, write() *",
        unit: Unit::PerSecond,
        ferry: Ferry("rate --batch 1 --send-depth 4 --backlog 2048 --max-message 16364"),
        peers: &[SMALL_STREAMS],
    },
    Row {
        name: "bw-64k-send",
        title: "64 KiB, write() and read()",
        unit: Unit::MibPerSecond(LARGE),
        ferry: Ferry("bandwidth --raw --backlog 16"),
        peers: &[&[
            Perftest("ib_send_bw", LARGE),
            Perftest("ib_send_bw -e", LARGE),
            Rstream("-T b", LARGE),
            Rstream("-T b -B 4194304", LARGE),
            Rstream("-T n", LARGE),
        ]],
    },
    Row {
        name: "bw-64k-write",
        title: "64 KiB, RDMA WRITE",
        unit: Unit::MibPerSecond(LARGE),
        ferry: Ferry("write --raw --max-message 64"),
        peers: &[&[
            Perftest("ib_write_bw", LARGE),
            Perftest("ib_write_bw -l 32", LARGE),
        ]],
    },
    Row {
        name: "bw-64k-read",
        title: "64 KiB, RDMA READ",
        unit: Unit::MibPerSecond(LARGE),
        ferry: Ferry("read --raw --max-message 64"),
        peers: &[&[
            Perftest("ib_read_bw", LARGE),
            Perftest("ib_read_bw -l 32", LARGE),
            Perftest("ib_read_bw -e", LARGE),
            Perftest("ib_read_bw -e -l 32", LARGE),
        ]],
    },
    Row {
        name: "kernel-rate-64",
        title: "64 B, from a kernel module",
        unit: Unit::PerSecond,
        ferry: FerryModule(Rxe),
        peers: &[&verbs_modules(Rxe)],
    },
    Row {
        name: "kernel-rate-64-sim",
        title: "The same on a simulated adapter",
        unit: Unit::PerSecond,
        ferry: FerryModule(Simulator),
        peers: &[&verbs_modules(Simulator)],
    },
    Row {
        name: "page-store",
        title: "4 KiB READs, page store sample",
        unit: Unit::MibPerSecond(PAGE),
        ferry: PageStore,
        peers: &[&[
            Perftest("ib_read_bw", PAGE),
            Perftest("ib_read_bw -e", PAGE),
            Perftest("ib_read_bw -e -l 32", PAGE),
        ]],
    },
    Row {
        name: "connect",
        title: "Connect and close",
        unit: Unit::MeanMicros,
        ferry: FerryConnect,
        peers: &[&[Ucmatose]],
    },
    Row {
        name: "scale-1000",
        title: "64 B over 1,000 connections",
        unit: Unit::PerSecond,
        ferry: FerryOver(1000),
        peers: &[&[FerryOver(10)]],
    },
    Row {
        name: "idle-conn-bytes",
        title: "Idle connection, shared queue",
        unit: Unit::Bytes,
        ferry: Idle { shared: true },
        peers: &[&[Idle { shared: false }]],
    },
];
