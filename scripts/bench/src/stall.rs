// SPDX-License-Identifier: GPL-2.0

//! How long a disk's I/O waits when the busier of its two paths goes silent.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{ensure, Context, Result};

use crate::disk::{Disk, Driver};
use crate::fio::{self, Load};
use crate::{link, process};

/// A cable is a veth pair, `nearN` to `farN`, with an rxe device at each end.
const CABLES: [u8; 2] = [1, 2];
/// For how long after the cut fio starts new I/O.
const AFTER_CUT: Duration = Duration::from_secs(2);
/// fio ends when this file appears, and removes it.
const STOP: &str = "/tmp/stop-fio";
/// A cable that has carried so many bytes has carried I/O, and not just heartbeats.
const BUSY: u64 = 1 << 20;

pub fn longest_ms(driver: Driver, load: Load) -> Result<f64> {
    lay_cables()?;
    let disk = Disk::attach(driver, &CABLES.map(|cable| address(cable, "far")))?;
    let at_start = carried([0; 2])?;
    let job = fio::timed_job(&disk, 1000.0);
    let mut fio = load.start(&[format!("{job} --trigger-file={STOP} --aux-path=/tmp")])?;
    let mut loads = [0; 2];
    process::wait_until("I/O flows", || {
        loads = carried(at_start)?;
        Ok(fio.has_ended() || loads.iter().any(|&bytes| bytes > BUSY))
    })?;
    let busier = usize::from(loads[1] > loads[0]);
    let cable = CABLES[busier];
    process::run(&format!(
        "tc filter add block {cable} pref 1 matchall action drop"
    ))?;
    let (was_running, at_cut) = (!fio.has_ended(), carried([0; 2])?);
    sleep(AFTER_CUT);
    fs::write(STOP, "")?;
    let jobs = fio::finish(fio)?;
    ensure!(was_running, "fio ended before the cut");
    ensure!(dropped(cable)? > 0, "the cut dropped no packet");
    ensure!(carried(at_cut)?[1 - busier] > 0, "the other path is unused");
    load.check(&disk)?;
    process::run(&format!("tc filter delete block {cable} pref 1"))?;
    Ok(jobs[0].longest_ms())
}

fn address(cable: u8, end: &str) -> Ipv4Addr {
    Ipv4Addr::new(198, 19, cable, 1 + u8::from(end == "far"))
}

/// RTRS works only in the first network namespace, so both ends are there, and routes that come
/// before the local ones send each end's packets through the cable.
fn lay_cables() -> Result<()> {
    if Path::new("/sys/class/net/near1").exists() {
        return Ok(());
    }
    process::run("ip rule add pref 2 lookup local")?;
    process::run("ip rule delete pref 0")?;
    process::run("ip rule add pref 1 iif lo lookup 1")?;
    for cable in CABLES {
        let mac = |end| format!("02:00:00:00:0{cable}:0{}", address(cable, end).octets()[3]);
        process::run(&format!(
            "ip link add near{cable} address {} mtu 9000 type veth \
             peer name far{cable} address {} mtu 9000",
            mac("near"),
            mac("far")
        ))?;
        for (end, other) in [("near", "far"), ("far", "near")] {
            let (name, own, peer) = (
                format!("{end}{cable}"),
                address(cable, end),
                address(cable, other),
            );
            // One CPU takes all that arrives, or packets would overtake each other.
            fs::write(format!("/sys/class/net/{name}/queues/rx-0/rps_cpus"), "1")?;
            for line in [
                format!("ip address add {own}/24 dev {name}"),
                format!("ip link set {name} up"),
                format!("ip route add {peer} dev {name} src {own} table 1"),
                // rdma_cm can miss an answer to ARP that comes at once, and then waits out its time.
                format!("ip neighbour add {peer} lladdr {} dev {name}", mac(other)),
                // Both ends share their filters, so one command cuts both directions.
                format!("tc qdisc add dev {name} ingress_block {cable} clsact"),
            ] {
                process::run(&line)?;
            }
        }
        for end in ["near", "far"] {
            process::run(&format!(
                "rdma link add {end}{cable} type rxe netdev {end}{cable}"
            ))?;
            let has_gid = || Ok(link::gid_of(address(cable, end))?.is_some());
            process::wait_until("it has a GID", has_gid)?;
        }
    }
    process::run("modprobe -a cls_matchall act_gact").map(drop)
}

/// The bytes on each cable, in both directions, less `before`.
fn carried(before: [u64; 2]) -> Result<[u64; 2]> {
    let mut bytes = [0; 2];
    for (index, cable) in CABLES.into_iter().enumerate() {
        for direction in ["rx", "tx"] {
            let file = format!("/sys/class/net/near{cable}/statistics/{direction}_bytes");
            bytes[index] += fs::read_to_string(file)?.trim().parse::<u64>()?;
        }
        bytes[index] -= before[index];
    }
    Ok(bytes)
}

fn dropped(cable: u8) -> Result<u64> {
    let printed = process::run(&format!("tc -json -statistics filter show block {cable}"))?;
    let filters: Vec<serde_json::Value> = serde_json::from_str(&printed)?;
    let drops =
        |filter: &serde_json::Value| filter["options"]["actions"][0]["stats"]["drops"].as_u64();
    filters.iter().find_map(drops).context(printed)
}
