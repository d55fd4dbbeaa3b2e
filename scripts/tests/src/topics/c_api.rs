// SPDX-License-Identifier: GPL-2.0

//! The C API, through its test module and its sample.

use std::collections::BTreeSet;
use std::fs;
use std::process::Child;

use crate::fixture::*;

tests![
    the_test_module_calls_every_function on Stock,
    every_case_passes per Provider on Both,
    pages_come_back_from_a_deleted_device per Provider,
    the_sample_gets_its_echoes per Provider on Both,
    the_sample_survives_unloading_and_removal per Provider,
    calls_are_answered per Provider on Both,
    calls_reach_the_rust_sample,
    calls_run_once_across_a_lost_device per Provider,
    calls_fail_after_the_outage_limit,
    calls_end_before_their_module_goes,
    calls_end_even_if_it_forgets_its_client,
];

pub(super) const TESTS_IN_C: &str = "ferry_capi_test";
const SAMPLE: &str = "ferry_c_client";

/// A module that is being loaded, and what it has logged since.
pub(super) struct Loaded {
    name: &'static str,
    earlier_lines: usize,
    insmod: Option<Child>,
}

fn log_of(module: &str) -> Vec<String> {
    let prefix = format!("{module}: ");
    let log = run("dmesg --notime");
    let lines = log.lines().filter_map(|line| line.strip_prefix(&prefix));
    lines.map(String::from).collect()
}

impl Loaded {
    pub(super) fn start(name: &'static str, parameters: &str) -> Self {
        Self {
            name,
            earlier_lines: log_of(name).len(),
            insmod: Some(start(&format!(
                "insmod /job/modules/{name}.ko {parameters}"
            ))),
        }
    }

    fn log(&self) -> String {
        log_of(self.name)[self.earlier_lines..].join("\n")
    }

    #[track_caller]
    pub(super) fn initialized(mut self) -> Self {
        let ended = Ended::of(self.insmod.take().unwrap());
        assert_eq!(ended.code, Some(0), "{}{}", ended.errors, self.log());
        self
    }

    pub(super) fn unload(self) -> String {
        run(&format!("rmmod {}", self.name));
        self.log()
    }
}

/// Runs the cases whose names start with `only`, of which there must be `count`.
#[track_caller]
pub(super) fn pass(device: &str, address: &str, only: &str, count: usize) {
    let parameters = format!("device={device} address={address} only={only}");
    let module = Loaded::start(TESTS_IN_C, &parameters).initialized();
    let log = module.unload();
    assert_eq!(log.matches("passed ").count(), count, "{log}");
}

#[track_caller]
pub(super) fn pass_on(provider: Provider, only: &str, count: usize) {
    let objects = rdma_objects();
    pass(&format!("{}0", provider.name()), provider.ip(), only, count);
    expect_rdma_objects(objects);
}

/// Runs one case on a spare device, and deletes that when the case is ready.
#[track_caller]
pub(super) fn pass_as_the_device_goes(provider: Provider, other_address: &str, case: &str) {
    provider.add_spare_link();
    let parameters =
        format!("device=spare0 address={SPARE_ADDRESS} other_address={other_address} only={case}");
    let module = Loaded::start(TESTS_IN_C, &parameters);
    wait_until("the case is ready", || {
        parameter("flooding").is_some_and(|flag| flag == "Y")
    });
    run("rdma link delete spare0");
    let log = module.initialized().unload();
    assert!(log.contains(&format!("passed {case}")), "{log}");
}

fn parameter(name: &str) -> Option<String> {
    let value = fs::read_to_string(format!("/sys/module/{TESTS_IN_C}/parameters/{name}"));
    Some(value.ok()?.trim().into())
}

fn the_test_module_calls_every_function() {
    let names = |text: &str, prefix: &str| -> BTreeSet<String> {
        let words = text
            .split_whitespace()
            .filter_map(|word| word.strip_prefix(prefix));
        let ours = |name: &&str| name.contains("ferry_") && !name.contains("ferry_shim_");
        words
            .filter(ours)
            .filter(|name| !name.starts_with("_R"))
            .map(String::from)
            .collect()
    };
    let exported = names(&run("nm /job/modules/ferry.ko"), "__ksymtab_");
    let called = names(&run(&format!("nm -u /job/modules/{TESTS_IN_C}.ko")), "");
    assert!(exported.contains("ferry_post"));
    assert_eq!(exported, called);
}

fn every_case_passes(provider: Provider) {
    let objects = rdma_objects();
    let parameters = format!("device={}0 address={}", provider.name(), provider.ip());
    let log = Loaded::start(TESTS_IN_C, &parameters)
        .initialized()
        .unload();
    assert!(log.contains("passed programmed"), "{log}");
    expect_rdma_objects(objects);
}

fn pages_come_back_from_a_deleted_device(provider: Provider) {
    provider.add_spare_link();
    let parameters = format!("device=spare0 address={SPARE_ADDRESS} only=removal");
    let module = Loaded::start(TESTS_IN_C, &parameters);
    wait_until("pages are moving", || {
        parameter("rounds").is_some_and(|rounds| rounds.parse::<u32>().unwrap() > 20)
    });
    run("rdma link delete spare0");
    assert!(module.initialized().unload().contains("passed removal"));
}

fn start_sample(address: &str, count: u64) -> Loaded {
    let (ip, port) = address.rsplit_once(':').unwrap();
    Loaded::start(SAMPLE, &format!("address={ip} port={port} count={count}"))
}

fn echo_server(ip: &str, options: &str) -> (Child, String) {
    start_listener(&mut command(&format!(
        "ferry listen {ip}:0 --echo {options}"
    )))
}

fn the_sample_gets_its_echoes(provider: Provider) {
    let count = by_kernel(10_000, 200);
    let (server, address) = echo_server(provider.ip(), "");
    let sample = start_sample(&address, count).initialized();
    Ended::of(server).succeeded();
    let log = sample.unload();
    assert!(
        log.ends_with(&format!("{count} of {count} messages came back")),
        "{log}"
    );

    let nobody_listens = start_sample(&address, count).insmod.unwrap();
    Ended::of(nobody_listens).failed_saying(&["Connection refused"]);
}

/// Starts an endless stream, and returns when this side has echoed some of it.
fn stream(listener: &Ferry) -> (Loaded, thread::JoinHandle<()>) {
    let address = format!("{SPARE_ADDRESS}:{}", listener.addresses().local.port);
    let sample = start_sample(&address, u64::MAX);
    let server = shared(listener.accept().unwrap());
    let echo =
        thread::spawn(|| while server.read().and_then(|data| server.write(&data)).is_ok() {});
    server.status_when(|status| status.sent_messages > 100);
    (sample.initialized(), echo)
}

#[track_caller]
fn expect_some_echoes(log: &str) {
    let echoes = log.lines().last().and_then(|line| line.split_once(" of "));
    let some = echoes.is_some_and(|(count, _)| count != "0");
    assert!(some && !log.contains("wrong"), "{log}");
}

fn the_sample_survives_unloading_and_removal(provider: Provider) {
    provider.add_spare_link();
    let listener = Ferry::listening(listen_on(SPARE_ADDRESS));

    let (sample, echo) = stream(&listener);
    expect_some_echoes(&sample.unload());
    echo.join().unwrap();

    let (sample, echo) = stream(&listener);
    run("rdma link delete spare0");
    echo.join().unwrap();
    wait_until("the sample has heard of it", || {
        sample.log().contains("came back")
    });
    let log = sample.unload();
    assert!(log.contains("connection ended"), "{log}");
    expect_some_echoes(&log);
}

fn calls_are_answered(provider: Provider) {
    pass_on(provider, "calls_", 8);
}

fn calls_reach_the_rust_sample() {
    let server = Loaded::start("ferry_sum_server", "").initialized();
    pass("rxe0", RXE_ADDRESS, "rust_service", 1);
    server.unload();
}

/// The rest of the pages move over the other provider.
fn calls_run_once_across_a_lost_device(provider: Provider) {
    let other_address = match provider {
        Provider::Rxe => SIW_ADDRESS,
        Provider::Siw => RXE_ADDRESS,
    };
    pass_as_the_device_goes(provider, other_address, "call_failover");
}

fn calls_fail_after_the_outage_limit() {
    pass_as_the_device_goes(Provider::Rxe, RXE_ADDRESS, "call_outage");
}

/// Two of its four calls are running, and two wait for a worker.
fn load_with_calls_in_flight(parameters: &str) -> Loaded {
    let parameters = format!("device=rxe0 address={RXE_ADDRESS} only=leave_calls {parameters}");
    let module = Loaded::start(TESTS_IN_C, &parameters).initialized();
    assert_eq!(module.log(), "passed leave_calls on rxe0");
    module
}

#[track_caller]
fn expect_all_calls_ended(log: &str) {
    let counts = ["service returns -125", "call ends with -"].map(|end| log.matches(end).count());
    assert_eq!(counts, [2, 4], "{log}");
}

fn calls_end_before_their_module_goes() {
    let objects = rdma_objects();
    let log = load_with_calls_in_flight("").unload();
    expect_all_calls_ended(&log);
    assert!(log.ends_with("unregistered"), "{log}");
    expect_rdma_objects(objects);
}

fn calls_end_even_if_it_forgets_its_client() {
    let objects = rdma_objects();
    let module = load_with_calls_in_flight("forgetful=1");
    let handles = parameter("handles").unwrap();
    let log = module.unload();
    expect_all_calls_ended(&log);
    assert!(!log.contains("unregistered"), "{log}");
    expect_rdma_objects(objects);

    // Else they would count as leaked.
    pass(
        "rxe0",
        RXE_ADDRESS,
        &format!("devices handles={handles}"),
        1,
    );
}
