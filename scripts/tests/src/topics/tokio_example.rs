// SPDX-License-Identifier: GPL-2.0

//! The library's example, which also shows that edges alone can drive every step.

use crate::fixture::*;

tests![it_serves_itself_and_the_command per Provider on Stock];

fn it_serves_itself_and_the_command(provider: Provider) {
    let (mut server, at) = start_listener(&mut command(&format!(
        "tokio_echo listen {}:0",
        provider.ip()
    )));
    // This one stays connected while the server's only thread serves the next.
    let mut ferry = start(&format!("ferry connect {at} --depth 2 --verbose"));
    assert!(next_error_line(&mut ferry).contains("paced wire"));
    assert_eq!(
        run(&format!("tokio_echo connect {at} hello world")),
        "hello\nworld\n"
    );
    feed(&mut ferry, b"again");
    assert_eq!(Ended::of(ferry).succeeded().output, "again");

    server.kill().unwrap();
    assert_eq!(Ended::of(server).errors, "");
    Ended::of(start(&format!("tokio_echo connect {at} late")))
        .failed_saying(&["nobody is listening"]);
}
