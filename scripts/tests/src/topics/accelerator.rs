// SPDX-License-Identifier: GPL-2.0

//! The samples `ferry_accelerator` and `ferry_accelerator_client`, on a programmed connection.

use super::removal::delete_spare_device;
use crate::fixture::*;

tests![
    every_answer_is_checked_across_a_reset on Both,
    a_reset_that_fails_no_send_is_noticed on Stock,
    the_client_or_the_device_goes_under_traffic on Both,
];

const ACCELERATOR: &str = "ferry_accelerator";
const CLIENT: &str = "ferry_accelerator_client";

fn load_client(ip: &str, requests: u64) {
    let address = address_parameter(ip);
    run(&format!("{} {address} requests={requests}", insmod(CLIENT)));
}

/// The CRC-32 of the client's request of that number, with none of the kernel's code.
fn crc_of(number: u64) -> u64 {
    let payload = (number..=number + number % 1500).map(|value| value as u8);
    let request: Vec<u8> = number.to_le_bytes().into_iter().chain(payload).collect();
    crc32fast::hash(&request).into()
}

/// Checks a run in which the accelerator is reset once, and returns its report.
#[track_caller]
fn run_with_reset(requests: u64, reset_after: u64) -> Figures {
    let before = rdma_objects();
    run(&format!(
        "{} reset_every={reset_after}",
        insmod(ACCELERATOR)
    ));
    load_client(RXE_ADDRESS, requests);
    let report = final_report(CLIENT).remove(0);
    assert_eq!((report.state(), report.get("checked")), ("done", requests));
    let crc_sum: u64 = (0..requests).map(crc_of).sum();
    assert_eq!(report.get("crc_sum"), crc_sum);
    assert_eq!(report.get("reconnects"), 1);
    run(&format!("rmmod {CLIENT} {ACCELERATOR}"));
    expect_rdma_objects(before);
    report
}

fn every_answer_is_checked_across_a_reset() {
    let requests = by_kernel(by_tier(10_000, 100_000), 300);
    let report = run_with_reset(requests, requests * 6 / 10);
    assert_eq!(report.get("send_depth"), 8);
    assert_eq!(report.get("most_in_flight"), 64);
    // The window need not be full at the reset: an answer can overtake its request's completion.
    let resent = report.get("resent");
    assert!((1..=64).contains(&resent), "{resent} were resent");
}

/// The last request is acknowledged before it is lost, so only the silence tells.
fn a_reset_that_fails_no_send_is_noticed() {
    assert_eq!(run_with_reset(10, 9).get("resent"), 1);
}

fn the_client_or_the_device_goes_under_traffic() {
    let start_traffic = || {
        load_client(SPARE_ADDRESS, u64::MAX);
        wait_for_traffic(CLIENT, "checked");
    };
    let without_device = rdma_objects();
    add_spare_link();
    let without_client = rdma_objects();
    run(&insmod(ACCELERATOR));

    start_traffic();
    Ended::of(start(&format!("rmmod {ACCELERATOR}"))).failed_saying(&["in use"]);
    run(&format!("rmmod {CLIENT}"));
    expect_rdma_objects(without_client);

    start_traffic();
    delete_spare_device();
    assert_eq!(final_report(CLIENT)[0].errno(), Errno::NODEV);
    expect_rdma_objects(without_device);
    run(&format!("rmmod {CLIENT} {ACCELERATOR}"));
}
