// SPDX-License-Identifier: GPL-2.0

//! Any TCP client can make siw free a listener that is in use, so by default there is none.

use std::io::ErrorKind;
use std::net::TcpStream;

use crate::fixture::*;

tests![
    need_the_module_parameter on Both,
    a_wildcard_has_other_iwarp_devices_until_siw_comes,
];

fn load_with_defaults() {
    unload_module();
    run(&insmod("ferry"));
}

fn is_open_in_tcp(ip: &str, port: u16) -> bool {
    // The table, since a connection is what would crash the kernel.
    let listening = run(&format!("ss -Hltn sport = :{port}"));
    if listening.is_empty() {
        let refusal = TcpStream::connect((ip, port)).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
    }
    !listening.is_empty()
}

fn need_the_module_parameter() {
    load_with_defaults();
    let file = Ferry::open();
    assert_eq!(file.listen(listen_on(SIW_ADDRESS)), Err(Errno::ACCESS));
    assert_eq!(file.status().refused_field, FERRY_FIELD_DEVICE);
    Ended::of(start(&format!("ferry listen {SIW_ADDRESS}:0")))
        .failed_saying(&["siw", "listen_on_siw=1"]);

    let wildcard = Ferry::listening(listen_on("0.0.0.0"));
    let port = wildcard.addresses().local.port;
    add_spare_interfaces();
    Provider::Siw.add_device("near", SPARE_ADDRESS);
    for ip in [SIW_ADDRESS, SPARE_ADDRESS] {
        assert!(!is_open_in_tcp(ip, port));
    }
    let (client, server) = wildcard.pair(dial_at(address(RXE_ADDRESS, port)));
    exchange(&client, &server);
}

fn a_wildcard_has_other_iwarp_devices_until_siw_comes() {
    load_with_defaults();
    on_adapters(&[Adapter::Cxgb4], |adapter| {
        run("rdma link delete siw0");
        let wildcard = Ferry::listening(listen_on("0.0.0.0"));
        let port = wildcard.addresses().local.port;
        let reach = |ip| wildcard.pair(dial_at(address(ip, port)));
        reach(adapter.ip());
        // Any device's removal makes the listener look again.
        adapter.set("plugged", 0);
        add_spare_link();
        run("rdma link delete spare0");
        adapter.replug();
        let (client, server) = reach(adapter.ip());

        run("rdma link add siw0 type siw netdev dummy-siw");
        wait_until("it has let go of siw", || {
            !is_open_in_tcp(SIW_ADDRESS, port)
        });
        exchange(&client, &server);
        assert_eq!(wildcard.status().state, FERRY_STATE_LISTENING);
        let (client, server) = reach(RXE_ADDRESS);
        exchange(&client, &server);
    });
}
