// SPDX-License-Identifier: GPL-2.0

//! The module `ferry.aio`, as pip has installed it.

use super::python_sample::{pass_unittest, python};
use crate::fixture::*;

tests![
    the_modules_own_tests_pass on Stock,
    the_echo_example_serves_the_command on Stock,
];

fn the_modules_own_tests_pass() {
    pass_unittest("in_guest_asyncio.py");
}

fn the_echo_example_serves_the_command() {
    let mut server = python(&format!("examples/echo.py {RXE_ADDRESS} 0"));
    let line = next_error_line(&mut server);
    let at = line.strip_prefix("listening on ").expect(&line);
    let mut client = start(&format!("ferry connect {at}"));
    feed(&mut client, b"hello");
    assert_eq!(Ended::of(client).succeeded().output, "hello");
    server.kill().unwrap();
    assert_eq!(Ended::of(server).errors, "");
}
