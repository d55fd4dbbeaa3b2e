// SPDX-License-Identifier: GPL-2.0

//! The checks, and what each needs of a port.

mod connections;
mod landing;
mod messages;
mod protection;
mod regions;
mod remote;

use anyhow::Result;
use ferry::Port;

use super::route::Way;
use super::trial::Trial;

pub struct Check {
    pub name: &'static str,
    pub is_offered: fn(&Port, Way) -> bool,
    pub run: fn(&Trial) -> Result<()>,
}

const fn check(
    name: &'static str,
    is_offered: fn(&Port, Way) -> bool,
    run: fn(&Trial) -> Result<()>,
) -> Check {
    Check {
        name,
        is_offered,
        run,
    }
}

/// The others are tried only where the first passes.
pub const CHECKS: &[Check] = &[
    check("connect", always, connections::connect),
    check("messages", always, messages::of_each_size),
    check("largest message", always, messages::largest),
    check(
        "slow reader",
        |_, way| way.is_reliable(),
        messages::slow_reader,
    ),
    check(
        "SEND with immediate",
        |port, _| port.features.immediate,
        messages::immediate,
    ),
    check("solicited", always, messages::solicited),
    check("several connections", always, connections::several),
    check(
        "receive only",
        |_, way| way.is_fixed(),
        connections::receive_only,
    ),
    check("shutdown", |_, way| way.is_paced(), connections::shutdown),
    check(
        "reset",
        |port, way| port.features.reset && way.is_fixed(),
        connections::reset,
    ),
    check("largest depth", always, connections::deepest),
    check(
        "depth with segments",
        always,
        connections::deepest_and_widest,
    ),
    check("SEND from a region", has_regions, remote::send),
    check("receive into a region", has_landings, landing::of_each_size),
    check("WRITE", has_regions, remote::write),
    check(
        "WRITE with immediate",
        has_written_events,
        remote::write_with_immediate,
    ),
    check("READ", has_reads, remote::read),
    check("empty after full", has_regions, remote::empty_after_full),
    check("most segments", has_regions, remote::most_segments),
    check("atomics", has_atomics, remote::atomics),
    check("fence", has_reads, remote::fence),
    check("unaligned region", has_regions, regions::unaligned),
    check("chosen base", has_bases, regions::chosen_base),
    check("large region", has_regions, regions::large),
    check("very large region", has_regions, regions::very_large),
    check("huge pages", has_regions, regions::huge_pages),
    check("dma-buf", has_dmabufs, regions::dmabuf),
    check("dma-buf, huge pages", has_dmabufs, regions::huge_dmabuf),
    check("wrong key", has_regions, protection::wrong_key),
    check(
        "range and rights",
        has_regions,
        protection::range_and_rights,
    ),
    check("revoked key", has_regions, protection::revoked_key),
];

fn always(_: &Port, _: Way) -> bool {
    true
}

fn has_regions(port: &Port, _: Way) -> bool {
    port.features.register
}

fn has_landings(port: &Port, way: Way) -> bool {
    port.features.register && way != Way::Shared
}

fn has_dmabufs(port: &Port, _: Way) -> bool {
    port.features.register && port.features.dmabuf
}

fn has_written_events(port: &Port, _: Way) -> bool {
    port.features.register && port.features.immediate
}

fn has_bases(port: &Port, _: Way) -> bool {
    port.features.register && port.features.choose_base
}

fn has_reads(port: &Port, way: Way) -> bool {
    port.features.register && port.max_read_depth > 0 && way.is_reliable()
}

fn has_atomics(port: &Port, way: Way) -> bool {
    has_reads(port, way) && port.features.atomic && port.features.serve_atomic
}
