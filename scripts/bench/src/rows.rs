// SPDX-License-Identifier: GPL-2.0

//! What is compared. A new row needs only an entry in [`ROWS`].

use std::iter;

use anyhow::{bail, Result};

use crate::capture::{Recorder, FRAME};
use crate::clock::Clock;
use crate::contender::Contender::{self, *};
use crate::contender::Reading;
use crate::disk::Driver;
use crate::file_copy::{Copier, BLOCK};
use crate::fio::Load;
use crate::idle::Sizes;
use crate::kernel::Device::{self, Rxe, Simulator};
use crate::kernel::Work;

pub struct Row {
    pub name: &'static str,
    /// Ferry's side in a few words, for the chart.
    pub title: &'static str,
    /// By the wall clock.
    unit: Unit,
    pub ferry: Contender,
    /// Ferry is compared with the one that has the best median.
    peers: &'static [&'static [Contender]],
}

#[derive(Clone, Copy)]
pub enum Unit {
    MeanMicros,
    P99Micros,
    PerSecond,
    /// For messages of this size.
    MibPerSecond(u32),
    Bytes,
    /// By the wall clock, whichever the other rows have.
    StallMillis,
    /// Of both ends, for 1,000 messages.
    SystemCalls,
    /// Of both ends and the kernel, for each message, round trip or connection.
    Instructions,
}

impl Unit {
    pub fn of(self, reading: &Reading) -> f64 {
        match self {
            Self::MeanMicros => 1e6 / reading.rate,
            Self::P99Micros => reading.p99_us,
            Self::PerSecond => reading.rate,
            Self::MibPerSecond(size) => reading.rate * f64::from(size) / f64::from(1 << 20),
            Self::Bytes => reading.bytes,
            Self::StallMillis => reading.stall_ms,
            Self::SystemCalls => 1000.0 * reading.calls,
            Self::Instructions => 1e9 / reading.rate,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::MeanMicros | Self::P99Micros => "us",
            Self::PerSecond => "msg/s",
            Self::MibPerSecond(_) => "MiB/s",
            Self::Bytes => "bytes",
            Self::StallMillis => "wall-clock ms",
            Self::SystemCalls => "calls/1,000",
            Self::Instructions => "instructions",
        }
    }

    pub fn lower_is_better(self) -> bool {
        !matches!(self, Self::PerSecond | Self::MibPerSecond(_))
    }
}

impl Row {
    pub fn unit(&self, clock: Clock) -> Unit {
        match (clock, self.unit) {
            (Clock::Wall, _) | (_, Unit::Bytes | Unit::SystemCalls | Unit::StallMillis) => {
                self.unit
            }
            (Clock::Counted, _) => Unit::Instructions,
        }
    }

    /// On one CPU, a peer that polls would spend its whole time slice.
    pub fn peers(&self, clock: Clock) -> impl Iterator<Item = Contender> {
        let peers = self.peers.iter().copied().flatten().copied();
        peers.filter(move |peer| clock == Clock::Wall || !peer.polls())
    }

    /// Ferry, and then its peers.
    pub fn contenders(&self, clock: Clock) -> impl Iterator<Item = Contender> {
        iter::once(self.ferry).chain(self.peers(clock))
    }

    pub fn is_stall(&self) -> bool {
        matches!(self.unit, Unit::StallMillis)
    }

    fn suits(&self, clock: Clock) -> bool {
        let needs_real_time = matches!(self.unit, Unit::P99Micros) || self.ferry.polls();
        match clock {
            Clock::Wall => !matches!(self.ferry, FerryShare(_)),
            Clock::Counted => !needs_real_time,
        }
    }
}

/// The rows of those names, or with none all that suit the clock.
pub fn chosen(names: &[String], clock: Clock) -> Result<Vec<&'static Row>> {
    if names.is_empty() {
        return Ok(ROWS.iter().filter(|row| row.suits(clock)).collect());
    }
    let is_named = |row: &&Row| names.iter().any(|name| name == row.name);
    let rows: Vec<_> = ROWS.iter().filter(is_named).collect();
    if let Some(row) = rows.iter().find(|row| !row.suits(clock)) {
        bail!("{} needs the other CLOCK, of counted and wall", row.name);
    }
    Ok(rows)
}

const PAGE: u32 = 4096;
const LARGE: u32 = 65536;
const ROUND_TRIPS: &str = "latency --raw";

const SMALL_SENDS: &[Contender] = &[
    Perftest("ib_send_bw -I 64", 64),
    Perftest("ib_send_bw -I 64 -e", 64),
];
const SMALL_LISTS: &[Contender] = &[
    Perftest("ib_send_bw -I 64 -l 32 --recv_post_list 32", 64),
    Perftest("ib_send_bw -I 64 -e -l 32 --recv_post_list 32", 64),
];
const SMALL_STREAMS: &[Contender] = &[Rstream("-T b", 64), Rstream("-T n", 64)];

const fn verbs_modules(work: Work, device: Device) -> [Contender; 2] {
    [
        VerbsModule {
            work,
            device,
            workqueue: false,
        },
        VerbsModule {
            work,
            device,
            workqueue: true,
        },
    ]
}

const fn verbs_streams(size: u32) -> [Contender; 4] {
    [
        Perftest("ib_send_bw", size),
        Perftest("ib_send_bw -e", size),
        Perftest("ib_send_bw -l 32 --recv_post_list 32", size),
        Perftest("ib_send_bw -e -l 32 --recv_post_list 32", size),
    ]
}

const LARGE_SENDS: &[Contender] = &[
    Perftest("ib_send_bw", LARGE),
    Perftest("ib_send_bw -e", LARGE),
    Rstream("-T b", LARGE),
    Rstream("-T b -B 4194304", LARGE),
    Rstream("-T n", LARGE),
];

const fn load(pattern: &'static str, size: u32, depth: u32) -> Load {
    Load {
        pattern,
        size,
        depth,
    }
}

macro_rules! disk_row {
    ($name:literal, $title:literal, $load:expr) => {
        Row {
            name: $name,
            title: $title,
            unit: Unit::MibPerSecond($load.size),
            ferry: Fio(Driver::Ferry, $load),
            peers: &[&[Fio(Driver::Nvme, $load), Fio(Driver::Rnbd, $load)]],
        }
    };
}

pub const ROWS: &[Row] = &[
    Row {
        name: "rtt-64",
        title: "Round trip, sleeping",
        unit: Unit::MeanMicros,
        ferry: Ferry(ROUND_TRIPS),
        peers: &[&[Pingpong("-e"), SendLatency("-I 64 -e")]],
    },
    Row {
        name: "rtt-64-poll",
        title: "Round trip, polling",
        unit: Unit::MeanMicros,
        ferry: Tuned("latency --raw --busy-poll 10000"),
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
        ferry: Ferry("rate --raw --batch 32"),
        peers: &[SMALL_SENDS, SMALL_LISTS],
    },
    Row {
        name: "rate-64-raw-tuned",
        title: "64 B, raw wire, batches",
        unit: Unit::PerSecond,
        ferry: Tuned("rate --raw --batch 32 --send-depth 128 --recv-depth 512"),
        peers: &[SMALL_SENDS, SMALL_LISTS],
    },
    Row {
        name: "rate-64-raw-write",
        title: "64 B, raw wire, write()",
        unit: Unit::PerSecond,
        ferry: Ferry("rate --raw --batch 1"),
        peers: &[SMALL_SENDS],
    },
    Row {
        name: "rate-64-paced",
        title: "64 B, paced wire (packed), batches",
        unit: Unit::PerSecond,
        ferry: Ferry("rate --batch 32"),
        peers: &[SMALL_SENDS, SMALL_LISTS, SMALL_STREAMS],
    },
    Row {
        name: "rate-64-paced-tuned",
        title: "64 B, paced wire (packed), batches",
        unit: Unit::PerSecond,
        ferry: Tuned("rate --batch 1024 --backlog 2048 --max-message 16364"),
        peers: &[SMALL_SENDS, SMALL_LISTS, SMALL_STREAMS],
    },
    Row {
        name: "rate-64-write",
        title: "64 B, paced wire (packed), write()",
        unit: Unit::PerSecond,
        ferry: Ferry("rate --batch 1"),
        peers: &[SMALL_SENDS, SMALL_LISTS, SMALL_STREAMS],
    },
    Row {
        name: "uring-64-raw",
        title: "64 B, raw wire, io_uring",
        unit: Unit::PerSecond,
        ferry: Uring("raw"),
        peers: &[SMALL_LISTS],
    },
    Row {
        name: "uring-64-paced",
        title: "64 B, paced wire (packed), io_uring",
        unit: Unit::PerSecond,
        ferry: Uring(""),
        peers: &[SMALL_LISTS],
    },
    Row {
        name: "uring-sqpoll-calls",
        title: "io_uring with SQPOLL, against without",
        unit: Unit::SystemCalls,
        ferry: UringCalls("raw sqpoll"),
        peers: &[&[UringCalls("raw")]],
    },
    Row {
        name: "bw-4k-send",
        title: "4 KiB, write() and read()",
        unit: Unit::MibPerSecond(PAGE),
        ferry: Ferry("bandwidth --raw --size 4096"),
        peers: &[&[
            Perftest("ib_send_bw", PAGE),
            Perftest("ib_send_bw -e", PAGE),
            Rstream("-T b", PAGE),
        ]],
    },
    Row {
        name: "bw-64k-send",
        title: "64 KiB, write() and read()",
        unit: Unit::MibPerSecond(LARGE),
        ferry: Ferry("bandwidth --raw"),
        peers: &[LARGE_SENDS],
    },
    Row {
        name: "bw-4k-zero-copy",
        title: "4 KiB, registered memory",
        unit: Unit::MibPerSecond(PAGE),
        ferry: Ferry("bandwidth --raw --zero-copy --batch 32 --size 4096"),
        peers: &[&verbs_streams(PAGE)],
    },
    Row {
        name: "bw-64k-zero-copy",
        title: "64 KiB, registered memory",
        unit: Unit::MibPerSecond(LARGE),
        ferry: Ferry("bandwidth --raw --zero-copy --batch 32"),
        peers: &[&verbs_streams(LARGE)],
    },
    Row {
        name: "zero-copy-share-sim",
        title: "Ferry's share, 64 KiB against 64 B",
        unit: Unit::Instructions,
        ferry: FerryShare("bandwidth --raw --zero-copy --batch 32"),
        peers: &[&[FerryShare(
            "bandwidth --raw --zero-copy --batch 32 --size 64",
        )]],
    },
    Row {
        name: "bw-64k-write",
        title: "64 KiB, RDMA WRITE",
        unit: Unit::MibPerSecond(LARGE),
        ferry: Ferry("write --raw"),
        peers: &[&[
            Perftest("ib_write_bw", LARGE),
            Perftest("ib_write_bw -l 32", LARGE),
            // `ib_write_bw` cannot sleep. This sends the same packets, with no copy either.
            Perftest("ib_send_bw -e", LARGE),
        ]],
    },
    Row {
        name: "bw-64k-read",
        title: "64 KiB, RDMA READ",
        unit: Unit::MibPerSecond(LARGE),
        ferry: Ferry("read --raw"),
        peers: &[&[
            Perftest("ib_read_bw", LARGE),
            Perftest("ib_read_bw -l 32", LARGE),
            Perftest("ib_read_bw -e", LARGE),
            Perftest("ib_read_bw -e -l 32", LARGE),
        ]],
    },
    Row {
        name: "stream-file",
        title: "A file through cat and a byte stream",
        unit: Unit::MibPerSecond(BLOCK),
        ferry: FileCopy(Copier::Ferry),
        peers: &[&[FileCopy(Copier::Rcopy)]],
    },
    Row {
        name: "capture-64k",
        title: "64 KiB frames to a file",
        unit: Unit::MibPerSecond(FRAME),
        ferry: Capture(Recorder::Ferry),
        peers: &[&[Capture(Recorder::Bare)]],
    },
    Row {
        name: "capture-memory",
        title: "A capture ten times as long",
        unit: Unit::Bytes,
        ferry: CaptureMemory(10),
        peers: &[&[CaptureMemory(1)]],
    },
    Row {
        name: "kernel-rate-64",
        title: "64 B, kernel module",
        unit: Unit::PerSecond,
        ferry: FerryModule(Work::Messages, Rxe),
        peers: &[&verbs_modules(Work::Messages, Rxe)],
    },
    Row {
        name: "kernel-rate-64-sim",
        title: "64 B, kernel module, simulator",
        unit: Unit::PerSecond,
        ferry: FerryModule(Work::Messages, Simulator),
        peers: &[&verbs_modules(Work::Messages, Simulator)],
    },
    Row {
        name: "kernel-grant-4k",
        title: "4 KiB I/O with its own grant",
        unit: Unit::PerSecond,
        ferry: FerryModule(Work::Grants, Rxe),
        peers: &[&verbs_modules(Work::Grants, Rxe)],
    },
    Row {
        name: "kernel-grant-4k-sim",
        title: "4 KiB I/O with its own grant, simulator",
        unit: Unit::PerSecond,
        ferry: FerryModule(Work::Grants, Simulator),
        peers: &[&verbs_modules(Work::Grants, Simulator)],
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
        name: "session-rtt-64",
        title: "Round trip, session against plain",
        unit: Unit::MeanMicros,
        ferry: Ferry("latency --session"),
        peers: &[&[Ferry("latency")]],
    },
    Row {
        name: "session-bw-4k",
        title: "4 KiB, session against plain",
        unit: Unit::MibPerSecond(PAGE),
        ferry: Ferry("bandwidth --size 4096 --session"),
        peers: &[&[Ferry("bandwidth --size 4096")]],
    },
    disk_row!(
        "disk-4k-read",
        "Disk, 4 KiB reads",
        load("randread", PAGE, 32)
    ),
    disk_row!(
        "disk-4k-write",
        "Disk, 4 KiB writes",
        load("randwrite", PAGE, 32)
    ),
    disk_row!(
        "disk-4k-read-1",
        "Disk, 4 KiB reads, one at a time",
        load("randread", PAGE, 1)
    ),
    disk_row!(
        "disk-4k-write-1",
        "Disk, 4 KiB writes, one at a time",
        load("randwrite", PAGE, 1)
    ),
    disk_row!(
        "disk-128k-read",
        "Disk, 128 KiB reads",
        load("read", 2 * LARGE, 32)
    ),
    disk_row!(
        "disk-128k-write",
        "Disk, 128 KiB writes",
        load("write", 2 * LARGE, 32)
    ),
    Row {
        name: "disk-stall",
        title: "Disk, stall at a cut",
        unit: Unit::StallMillis,
        ferry: Stall(Driver::Ferry, load("randrw", PAGE, 32)),
        peers: &[&[Stall(Driver::Rnbd, load("randrw", PAGE, 32))]],
    },
    Row {
        name: "disk-stall-1",
        title: "Disk, stall at a cut, one at a time",
        unit: Unit::StallMillis,
        ferry: Stall(Driver::Ferry, load("randrw", PAGE, 1)),
        peers: &[&[Stall(Driver::Rnbd, load("randrw", PAGE, 1))]],
    },
    Row {
        name: "connect",
        title: "Connect and close",
        unit: Unit::MeanMicros,
        ferry: FerryConnect { tuned: false },
        peers: &[&[Ucmatose]],
    },
    Row {
        name: "connect-tuned",
        title: "Connect and close",
        unit: Unit::MeanMicros,
        ferry: FerryConnect { tuned: true },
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
        title: "Idle connection, shared buffers",
        unit: Unit::Bytes,
        ferry: Idle(Sizes::Shared),
        peers: &[&[Idle(Sizes::Unshared)]],
    },
    Row {
        name: "idle-conn-default",
        title: "Idle connection, paced against raw",
        unit: Unit::Bytes,
        ferry: Idle(Sizes::Default),
        peers: &[&[Idle(Sizes::DefaultRaw)]],
    },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_counted_row_has_a_peer_and_nobody_polls() {
        for row in chosen(&[], Clock::Counted).unwrap() {
            let peers: Vec<_> = row
                .peers(Clock::Counted)
                .map(|peer| peer.to_string())
                .collect();
            assert!(!peers.is_empty(), "{}", row.name);
            for peer in peers.iter().filter(|peer| peer.starts_with("ib")) {
                assert!(peer.contains(" -e"), "{peer}");
            }
        }
        assert!(chosen(&["rtt-64-poll".into()], Clock::Counted).is_err());
    }

    #[test]
    fn a_row_that_is_not_marked_as_tuned_sets_nothing_of_the_drivers() {
        for row in ROWS {
            let Ferry(options) = row.ferry else { continue };
            let mut flags = options.split(' ').filter(|word| word.starts_with("--"));
            let is_workload =
                |flag| ["--raw", "--session", "--batch", "--size", "--zero-copy"].contains(&flag);
            assert!(flags.all(is_workload), "{}", row.name);
        }
    }
}
