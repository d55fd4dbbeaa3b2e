// SPDX-License-Identifier: GPL-2.0

//! The samples `ferry_page_store` and `ferry_memory_server`.

use std::process::Child;

use super::removal::delete_spare_device;
use crate::fixture::*;

tests![
    every_cpu_writes_and_reads_back per Provider on Both,
    either_module_or_the_device_goes_under_traffic per Provider on Both,
    a_damaged_page_is_noticed on Stock,
    a_bad_loan_or_none_fails_the_loading on Stock,
];

const STORE: &str = "ferry_page_store";
const SERVER: &str = "ferry_memory_server";
const ENDLESS: u64 = u64::MAX;

fn start_store(ip: &str, parameters: &str) -> Child {
    let address = address_parameter(ip);
    start(&format!("{} {address} {parameters}", insmod(STORE)))
}

#[track_caller]
fn load_store(ip: &str, pages: u64) {
    // On the debug kernel a full batch can take longer than the link's time-outs.
    let parameters = format!("pages={pages} batch={}", by_kernel(256, 16));
    Ended::of(start_store(ip, &parameters)).succeeded();
}

fn load_server(ip: &str, parameters: &str) {
    let address = address_parameter(ip);
    run(&format!("{} {address} {parameters}", insmod(SERVER)));
}

fn count_of(kind: &str, objects: [(&str, u64); 5]) -> u64 {
    objects.iter().find(|(name, _)| *name == kind).unwrap().1
}

fn every_cpu_writes_and_reads_back(provider: Provider) {
    let cpus = thread::available_parallelism().unwrap().get() as u64;
    // The sample's default of 100,000 takes minutes in an emulated guest.
    let (pages, before) = (by_kernel(2100, 200), rdma_objects());
    load_server(provider.ip(), "");
    load_store(provider.ip(), pages);

    let report = final_report(STORE);
    for line in &report {
        assert_eq!(line.state(), "done");
        assert_eq!([line.get("written"), line.get("verified")], [pages; 2]);
        // Half of the WRITEs, and half of the READs.
        assert_eq!(line.get("interrupts_off"), pages);
    }
    assert!(report.iter().map(|line| line.get("cpu")).eq(0..cpus));
    // The tasklet competes for the same completions, and may win all of one CPU's or of a short run.
    let polled = report.iter().map(|line| line.get("polled"));
    assert!(on_debug_kernel() || polled.sum::<u64>() > 0);
    // The store has one domain, and the server one for each connection.
    let domains = count_of("pd", rdma_objects()) - count_of("pd", before);
    assert_eq!(domains, 1 + cpus);

    run(&format!("rmmod {STORE} {SERVER}"));
    expect_rdma_objects(before);
}

fn either_module_or_the_device_goes_under_traffic(provider: Provider) {
    let start_traffic = || {
        load_store(SPARE_ADDRESS, ENDLESS);
        wait_for_traffic(STORE, "written");
    };
    let expect_failure_and_unload = || {
        for line in final_report(STORE) {
            let errno = line.errno();
            assert!(
                matches!(errno, Errno::CONNRESET | Errno::NODEV),
                "{errno:?}"
            );
        }
        run(&format!("rmmod {STORE}"));
    };
    let without_device = rdma_objects();
    provider.add_spare_link();
    let without_server = rdma_objects();
    load_server(SPARE_ADDRESS, "");
    let without_store = rdma_objects();

    start_traffic();
    run(&format!("rmmod {STORE}"));
    expect_rdma_objects(without_store);

    start_traffic();
    run(&format!("rmmod {SERVER}"));
    expect_failure_and_unload();
    expect_rdma_objects(without_server);

    load_server(SPARE_ADDRESS, "");
    start_traffic();
    delete_spare_device();
    expect_failure_and_unload();
    run(&format!("rmmod {SERVER}"));
    expect_rdma_objects(without_device);
}

/// Plays the server for a store on one CPU. Returns the loading, and the accepted connection.
fn stand_in_for_the_server() -> (Child, Ferry) {
    let listener = Provider::Rxe.listener();
    let port = listener.addresses().local.port;
    let parameters = format!("port={port} cpus=1 pages={ENDLESS}");
    let loading = start_store(RXE_ADDRESS, &parameters);
    let server = listener.accept().unwrap();
    server.outcome().unwrap();
    (loading, server)
}

fn loan(address: u64, key: u32, length: usize) -> Vec<u8> {
    let (key, length) = (key.to_le_bytes(), (length as u32).to_le_bytes());
    [&address.to_le_bytes()[..], &key, &length].concat()
}

fn a_damaged_page_is_noticed() {
    let (loading, server) = stand_in_for_the_server();
    // As from a host with smaller pages: the store can use only 64 of its own.
    let length = 64 * PAGE + PAGE / 4;
    let (memory, region) = server.offer(length, READ_WRITE);
    server
        .write(&loan(region.base, region.rkey, length))
        .unwrap();
    Ended::of(loading).succeeded();
    wait_for_traffic(STORE, "verified");

    wait_until("the store notices", || {
        memory.part(5 * PAGE + 1234, 1).put(&[0]);
        report_of(STORE)[0].state() != "running"
    });
    let line = &report_of(STORE)[0];
    assert_eq!(
        (line.errno(), line.get("verified") % 64),
        (Errno::BADMSG, 5)
    );
    run(&format!("rmmod {STORE}"));
}

fn a_bad_loan_or_none_fails_the_loading() {
    let before = rdma_objects();
    for message in [
        b"short".to_vec(),
        loan(0, 1, PAGE - 1),
        loan(u64::MAX - 9, 1, PAGE),
    ] {
        let (loading, server) = stand_in_for_the_server();
        server.write(&message).unwrap();
        Ended::of(loading).failed_saying(&["Protocol error"]);
    }

    Ended::of(start_store(RXE_ADDRESS, "batch=0")).failed_saying(&["out of range"]);
    let expect_failure = |words| Ended::of(start_store(RXE_ADDRESS, "")).failed_saying(&[words]);
    expect_failure("Connection refused");
    load_server(RXE_ADDRESS, "max_loans=1");
    let without_store = rdma_objects();
    expect_failure("Operation not permitted");
    // The first CPU's loan has come back.
    expect_rdma_objects(without_store);
    wait_until("the server lends again", || {
        Ended::of(start_store(RXE_ADDRESS, "cpus=1 pages=1")).code == Some(0)
    });
    run(&format!("rmmod {STORE} {SERVER}"));
    expect_rdma_objects(before);
}
