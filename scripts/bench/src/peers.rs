// SPDX-License-Identifier: GPL-2.0

//! The unmodified programs: their options, and how to read their figures.

use anyhow::{Context, Result};

use crate::contender::{Reading, Run};
use crate::link::{ADDRESS, MTU, READ_DEPTH, RECV_DEPTH, SEND_DEPTH};
use crate::pair::{Pair, Space};

const FIRST_ROUND_TRIPS: u64 = 200;
/// perftest wants whole post lists, and more messages than its queues hold.
const PERFTEST_STEP: u64 = SEND_DEPTH as u64;

fn first_guess(size: u32) -> u64 {
    (u64::from(8u32 << 20) / u64::from(size)).min(2000)
}

fn over_tcp(line: String) -> Pair {
    Pair {
        space: Space::Tcp,
        server: format!("{line} -p PORT"),
        client: format!("{line} -p PORT {ADDRESS}"),
    }
}

fn over_rdma_cm(line: String) -> Pair {
    Pair {
        space: Space::RdmaCm,
        server: format!("{line} -p PORT -b {ADDRESS}"),
        client: format!("{line} -p PORT -s {ADDRESS}"),
    }
}

fn perftest_pair(line: String, run: Run) -> Pair {
    let (device, gid) = (&run.link.device, run.link.gid_index);
    over_tcp(format!("{line} -d {device} -x {gid} -m {MTU} --CPU-freq"))
}

pub fn pingpong(flags: &str, run: Run) -> Result<Reading> {
    let (device, gid) = (&run.link.device, run.link.gid_index);
    let count = run.count(FIRST_ROUND_TRIPS, 100);
    let check = if run.verify { "-c" } else { "" };
    let pair = over_tcp(format!(
        "ibv_rc_pingpong {flags} {check} -d {device} -g {gid} -m {MTU} -r {RECV_DEPTH} \
         -s 64 -n {count}"
    ));
    // The last line ends in `442.10 usec/iter`.
    Ok(Reading::new(1e6 / from_end(&pair.run()?.client, 1)?, count))
}

pub fn send_latency(flags: &str, run: Run) -> Result<Reading> {
    let count = run.count(FIRST_ROUND_TRIPS, 100);
    let line = format!("ib_send_lat {flags} -r {RECV_DEPTH} -s 64 -n {count}");
    let printed = perftest_pair(line, run).run()?.client;
    // The last columns are the mean, the deviation, 99% and 99.9%, all of half a round trip.
    Ok(Reading {
        p99_us: 2.0 * from_end(&printed, 1)?,
        ..Reading::new(1e6 / (2.0 * from_end(&printed, 3)?), count)
    })
}

pub fn flood(run: Run) -> Pair {
    let line = format!("ib_send_bw -e -I 64 -t {SEND_DEPTH} -r {RECV_DEPTH} -s 64 --noPeak");
    perftest_pair(format!("{line} -n 20000000"), run)
}

/// The receiver's figure for SENDs, and else the client's, since the server takes no part.
pub fn perftest(program: &str, size: u32, run: Run) -> Result<Reading> {
    let is_send = program.starts_with("ib_send_bw");
    let depth = match program {
        _ if is_send => format!("-r {RECV_DEPTH}"),
        _ if program.starts_with("ib_read_bw") => format!("-o {READ_DEPTH}"),
        _ => String::new(),
    };
    let count = run.count(first_guess(size), PERFTEST_STEP);
    let line = format!(
        "{program} {depth} -t {SEND_DEPTH} -s {size} -n {count} --noPeak --output message_rate"
    );
    let printed = perftest_pair(line, run).run()?;
    let printed = if is_send {
        printed.server
    } else {
        printed.client
    };
    Ok(Reading::new(1e6 * from_end(&printed, 0)?, count))
}

/// It sends its count one way and then back, and the client times both.
pub fn rstream(flags: &str, size: u32, run: Run) -> Result<Reading> {
    let count = run.count(first_guess(size), 2);
    let check = if run.verify { "-T v" } else { "" };
    let line = format!("rstream {flags} {check} -S {size} -I 1 -C {}", count / 2);
    // The last column is microseconds for each transfer.
    let printed = over_rdma_cm(line).run()?.client;
    Ok(Reading::new(1e6 / from_end(&printed, 0)?, count))
}

pub fn ucmatose(count: u32) -> Pair {
    over_rdma_cm(format!("ucmatose -C 0 -c {count}"))
}

/// The figure that has `skipped` words after it, not counting a table's rules.
fn from_end(printed: &str, skipped: usize) -> Result<f64> {
    let mut words = printed
        .split_whitespace()
        .filter(|word| !word.starts_with("--"));
    let figure = words.nth_back(skipped).and_then(|word| word.parse().ok());
    figure
        .filter(|figure: &f64| figure.is_finite() && *figure > 0.0)
        .with_context(|| format!("no usable figure in {printed:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_positive_number_is_a_figure() {
        let printed = "1000 iters in 0.44 seconds = 442.10 usec/iter\n-----\n";
        assert_eq!(from_end(printed, 1).unwrap(), 442.1);
        for bad in ["", "442.10", "= 0.00 usec/iter", "= inf usec/iter"] {
            assert!(from_end(bad, 1).is_err(), "{bad}");
        }
    }
}
