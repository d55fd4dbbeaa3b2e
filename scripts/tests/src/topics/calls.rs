// SPDX-License-Identifier: GPL-2.0

//! Requests and replies between modules: the samples in `samples/modules/sum`, and
//! `modules/ferry_call_lanes.rs`, which fails if a call runs twice or its pages are wrong.

use super::removal::delete_spare_device;
use crate::fixture::*;

tests![
    the_samples_are_short_and_safe on Stock,
    the_sample_client_gets_its_sum per Provider on Both,
    calls_run_once_while_the_only_device_goes_and_returns per Provider on Both,
    calls_go_on_over_the_other_transport per Provider,
    a_module_that_drops_nothing_is_waited_for per Provider on Stock,
];

const LANES: &str = "ferry_call_lanes";

fn the_samples_are_short_and_safe() {
    let read =
        |end| std::fs::read_to_string(format!("/src/samples/modules/sum/ferry_sum_{end}.rs"));
    let sources = ["server", "client"].map(|end| read(end).unwrap());
    assert!(sources.concat().lines().count() < 80);
    for source in sources {
        assert_is_whole_and_safe(&source);
    }
}

fn the_sample_client_gets_its_sum(provider: Provider) {
    let objects = rdma_objects();
    let address = address_parameter(provider.ip());
    let load_client = format!("{} {address}", insmod("ferry_sum_client"));
    let sums = || {
        run("dmesg")
            .matches("ferry_sum_client: the sum is 6\n")
            .count()
    };
    let before = sums();
    run(&insmod("ferry_sum_server"));
    run(&load_client);
    assert_eq!(sums(), before + 1);
    run("rmmod ferry_sum_client ferry_sum_server");
    expect_rdma_objects(objects);
}

fn load_lanes(ip: &str, parameters: &str) {
    let address = address_parameter(ip);
    run(&format!("{} {address} {parameters}", insmod(LANES)));
    wait_for_traffic(LANES, "ended");
}

fn figure(name: &str) -> u64 {
    let line = report_of(LANES).remove(0);
    assert_eq!(line.state(), "running", "{line:?}");
    line.get(name)
}

/// Each lane ends a call that it has begun after this.
fn wait_for_new_calls() {
    (0..2).for_each(|_| wait_for_traffic(LANES, "ended"));
}

fn calls_run_once_while_the_only_device_goes_and_returns(provider: Provider) {
    provider.add_spare_link();
    let objects = rdma_objects();
    load_lanes(SPARE_ADDRESS, "");
    let rounds = by_tier(2, 30);
    for _ in 0..rounds {
        delete_spare_device();
        provider.add_device("near", SPARE_ADDRESS);
        wait_for_new_calls();
    }
    assert!(figure("paths_lost") >= rounds);
    run(&format!("rmmod {LANES}"));
    expect_rdma_objects(objects);
}

fn calls_go_on_over_the_other_transport(provider: Provider) {
    let other = match provider {
        Provider::Rxe => Provider::Siw,
        Provider::Siw => Provider::Rxe,
    };
    provider.add_spare_link();
    let second = address_parameter(other.ip()).replace("address", "second");
    load_lanes(SPARE_ADDRESS, &second);
    for _ in 0..by_tier(1, 30) {
        wait_until("both paths are up", || figure("paths_up") == 2);
        delete_spare_device();
        wait_for_new_calls();
        assert_eq!(figure("paths_up"), 1);
        provider.add_device("near", SPARE_ADDRESS);
    }
    run(&format!("rmmod {LANES}"));
}

/// A call into the module after `rmmod` would be an oops. What it forgets is a leak, which the debug
/// kernel would report.
fn a_module_that_drops_nothing_is_waited_for(provider: Provider) {
    let objects = rdma_objects();
    load_lanes(provider.ip(), "forget=1");
    run(&format!("rmmod {LANES}"));
    expect_rdma_objects(objects);
}
