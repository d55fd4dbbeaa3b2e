// SPDX-License-Identifier: GPL-2.0

//! A file belongs to the network namespace in which it was opened.

use crate::fixture::*;

tests![
    another_namespaces_addresses_are_out_of_reach,
    a_file_stays_in_its_namespace,
    a_connection_outlives_the_last_task_in_its_namespace,
];

fn another_namespaces_addresses_are_out_of_reach() {
    let index = wait_for_gid(RXE_ADDRESS).index;
    // Opened there and used from here, so the caller's namespace would allow all of it.
    let file = Namespace::new().enter(Ferry::open);
    assert_eq!(file.gids(), []);
    assert_eq!(file.create(on_rxe()), Err(Errno::ADDRNOTAVAIL));
    for (source, gid_index) in [(FERRY_SOURCE_LINK_LOCAL, 0), (FERRY_SOURCE_INDEX, index)] {
        let request = ferry_create {
            source,
            gid_index,
            ip: [0; 16],
            ..on_rxe()
        };
        assert_eq!(file.create(request), Err(Errno::ADDRNOTAVAIL));
    }
}

fn a_file_stays_in_its_namespace() {
    let (a, b) = (Ferry::open(), Ferry::open());
    let gids = a.gids();
    Namespace::new().enter(|| {
        assert_eq!(a.gids(), gids);
        a.create(on_rxe()).unwrap();
        b.create(on_rxe()).unwrap();
        join(&a, &b);
        exchange(&a, &b);
    });
}

fn a_connection_outlives_the_last_task_in_its_namespace() {
    add_spare_link();
    let far = Namespace::at_far_end().enter(|| Ferry::created(from_ip(FAR_ADDRESS, SMALL)));
    let near = Ferry::created(on_spare());
    let sees = |file: &Ferry, address| file.gids().iter().any(|entry| entry.gid == gid(address));
    assert!(sees(&far, FAR_ADDRESS) && !sees(&far, SPARE_ADDRESS));
    assert!(sees(&near, SPARE_ADDRESS) && !sees(&near, FAR_ADDRESS));
    join(&near, &far);
    exchange(&near, &far);

    drop(far);
    wait_until("the namespace has taken its devices along", || {
        near.ports().len() == 2
    });
    expect_failure(&near, Errno::NODEV);
}
