// SPDX-License-Identifier: GPL-2.0

//! Grants for one I/O and messages of pages: through the C test module, and KUnit on the simulator.

use super::c_api::{pass, pass_as_the_device_goes, pass_on};
use super::leaks::failing;
use super::removal::delete_spare_device;
use super::simulated_sweeps::sweep;
use crate::fixture::*;

tests![
    from_c_on_both_wires per Provider on Both,
    nothing_lands_once_the_pages_are_back per Provider on Both,
    nor_after_the_device_has_gone per Provider,
    a_key_that_stays_keeps_its_pages on Stock,
    on_the_usual_adapters,
    on_every_adapter long on Debug,
    each_allocation_fails long on Debug,
    each_verb_fails long on Debug,
];

fn from_c_on_both_wires(provider: Provider) {
    pass_on(provider, "io_", 4);
}

/// The peer writes all the while, and the grant is ended, its connection closed or its client gone.
fn nothing_lands_once_the_pages_are_back(provider: Provider) {
    pass_on(provider, "flood_", 3);
}

fn nor_after_the_device_has_gone(provider: Provider) {
    pass_as_the_device_goes(provider, RXE_ADDRESS, "grant_removal");
}

fn a_key_that_stays_keeps_its_pages() {
    add_spare_link();
    failing("ib_dereg_mr_user", || {
        pass("spare0", SPARE_ADDRESS, "flood_closed keys_stay=1", 1)
    });
    assert_eq!(Ferry::open().port("spare0").leaked_bytes, 20 * PAGE as u64);
    delete_spare_device();
}

/// The suites run on each adapter that has its address, so once is enough for all.
fn run_suites(adapters: &[Adapter], suites: &[&str]) {
    on_adapters(adapters, |adapter| {
        if Some(&adapter) != adapters.last() {
            return;
        }
        suites.iter().for_each(|suite| run_kunit_suite(suite));
        for &each in adapters.iter().filter(|&&each| each != Adapter::ManyGids) {
            assert_ne!(each.count("executed"), 0, "{each:?} was left out");
            each.expect_idle();
        }
    });
}

fn on_the_usual_adapters() {
    let adapters = [Adapter::Mlx5, Adapter::Cxgb4, Adapter::Hns];
    run_suites(&adapters, &["ferry_grants", "ferry_page_sends"]);
}

fn on_every_adapter() {
    let suites = ["ferry_grants", "ferry_page_sends", "ferry_grant_sequences"];
    run_suites(&Adapter::USABLE, &suites);
}

fn each_allocation_fails() {
    allow_failed_allocations();
    pass_on(Provider::Rxe, "grant_shortage", 1);
}

fn each_verb_fails() {
    on_each_adapter(|adapter| {
        sweep(adapter, "alloc_mr map_mr_sg post_send poll_cq", || {
            let before = adapter.count("registrations");
            run_kunit_suite("ferry_grant_recovery");
            adapter.count("registrations") == before + 1
        });
    });
}
