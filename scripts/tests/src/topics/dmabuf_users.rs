// SPDX-License-Identifier: GPL-2.0

//! dma-bufs in the Rust library and in the command.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::Child;

use ferry::{Config, ConnectOptions, Connection, Op, Rights, Source};
use rustix::process::{kill_process, Pid, Signal};

use crate::fixture::*;

tests![
    the_library_moves_it_and_explains_refusals on Stock,
    the_command_exposes_writes_and_reads_it on Stock,
    the_command_refuses_before_the_set_up on Stock,
];

/// More than the command has under way at once.
const SIZE: usize = 300 * PAGE;

fn the_library_moves_it_and_explains_refusals() {
    let source = Source::ip(RXE_ADDRESS.parse().unwrap());
    let [a, b] = [(); 2].map(|()| Connection::create_fixed(&source, &Config::default()).unwrap());
    let data = pattern(1, SIZE);
    let (from, to) = (Exported::with(&data), Exported::zeroed(SIZE));
    let ours = a
        .register_dmabuf(from.fd, 100.., Rights::empty(), None)
        .unwrap();
    let theirs = b
        .register_dmabuf(&to.fd, .., Rights::REMOTE_WRITE, Some(1 << 40))
        .unwrap();
    assert_eq!(
        (ours.size(), theirs.remote().address),
        (SIZE - 100, 1 << 40)
    );
    for (near, far) in [(&a, &b), (&b, &a)] {
        let peer = far.endpoint().unwrap().as_peer();
        near.connect_fixed(&peer, &ConnectOptions::default())
            .unwrap();
    }
    a.submit(&[Op::write(ours.whole(), theirs.remote())])
        .unwrap();
    a.flush().unwrap();
    assert!(to.bytes() == [&data[100..], &[0; 100]].concat());
    drop(ours);
    assert_eq!(dmabufs(), 1);

    let heap = from_heap(PAGE, libc::O_RDONLY);
    let refusal = |result: ferry::Result<_>| result.map(drop).unwrap_err().to_string();
    for (words, phrase) in [
        (
            refusal(a.register_dmabuf(&b, .., Rights::empty(), None)),
            "not that of a dma-buf",
        ),
        (
            refusal(a.register_dmabuf(&heap, ..=PAGE, Rights::empty(), None)),
            "outside",
        ),
        (
            refusal(a.register_dmabuf(&heap, .., Rights::LOCAL_WRITE, None)),
            "not open for that",
        ),
        (
            refusal(a.register_dmabuf(&heap, .., Rights::empty(), None)),
            "rxe0 (rxe): the exporter",
        ),
    ] {
        assert!(words.contains(phrase), "{words}");
    }
}

/// Runs `ferry WORDS` against a `ferry qp OPTIONS`, each with the line that the other prints.
fn against(options: &str, words: &str) -> (Ended, Child) {
    let mut server = start(&format!("ferry qp --local {RXE_ADDRESS} {options}"));
    let mut client = start(&format!("ferry {words} --local {RXE_ADDRESS}"));
    let offer = next_error_line(&mut server);
    assert!(offer.contains(r#""access":"read,write""#), "{offer}");
    let input = server.stdin.as_mut().unwrap();
    write!(input, "{}", next_error_line(&mut client)).unwrap();
    assert_eq!(next_error_line(&mut server), "exposing\n");
    feed(&mut client, offer.as_bytes());
    (Ended::of(client), server)
}

fn stop(server: Child) -> Ended {
    kill_process(Pid::from_child(&server), Signal::TERM).unwrap();
    Ended::of(server)
}

fn the_command_exposes_writes_and_reads_it() {
    let data = pattern(1, SIZE);
    let buffers = [
        Exported::with(&data),
        Exported::zeroed(SIZE),
        Exported::zeroed(SIZE),
    ];
    let [source, exposed, copy] = buffers.each_ref().map(Exported::inherited);

    let (client, server) = against(
        &format!("--dmabuf {exposed} --count 1"),
        &format!("write --dmabuf {source} --immediate 9"),
    );
    client.succeeded();
    let errors = Ended::of(server).succeeded().errors;
    assert!(errors.contains("immediate value 0x9"), "{errors}");
    assert!(buffers[1].bytes() == data);

    let window = format!("--dmabuf {exposed} --dmabuf-offset 5000 --expose 100000");
    let read = format!("read --dmabuf {copy} --dmabuf-offset 7 --addr +3");
    let (client, server) = against(&window, &format!("{read} --length 99997"));
    client.succeeded();
    stop(server).succeeded();
    let mut expected = vec![0; SIZE];
    expected[7..][..99997].copy_from_slice(&data[5003..105_000]);
    assert!(buffers[2].bytes() == expected);

    let (client, server) = against(&window, &read);
    client.failed_saying(&["do not lie within the peer's region"]);
    stop(server).failed_saying(&["nothing came"]);

    let write = format!("write --dmabuf {source} --length 9 --rkey 1 --addr 0");
    let (client, server) = against(&window, &write);
    client.failed_saying(&["failed after 0 of 9 bytes", "not granted"]);
    stop(server);
}

fn the_command_refuses_before_the_set_up() {
    enter_scratch_directory();
    let (fd, heap) = (
        Exported::zeroed(PAGE).inherited(),
        from_heap(PAGE, libc::O_RDWR),
    );
    for (words, phrase) in [
        ("qp --dmabuf 99".into(), "not open"),
        ("qp --dmabuf 0".into(), "not a dma-buf"),
        (format!("qp --dmabuf {fd} --expose 4097"), "the 4096 bytes"),
        (
            format!("qp --dmabuf {fd} --dmabuf-offset 4k"),
            "past the end",
        ),
        (
            format!("qp --dmabuf {fd} --expose 1 --save x"),
            "cannot be used with",
        ),
        (
            format!("qp --dmabuf {}", heap.as_raw_fd()),
            "only those of /dev/udmabuf",
        ),
        (format!("read --dmabuf {fd} --length 0"), "from 1 to"),
        (format!("read --dmabuf {fd} -o x"), "cannot be used with"),
        (format!("read --dmabuf {fd} --uc"), "UC has no READ"),
        (
            format!("write --dmabuf {fd} --value 1"),
            "cannot be used with",
        ),
        ("write --length 1 --value 1".into(), "cannot be used with"),
        ("write --length 1".into(), "--dmabuf"),
    ] {
        let mut ferry = command(&format!("ferry {words} --local {RXE_ADDRESS}"));
        let ended = Ended::of(ferry.args(["--setup", ">set-up; false"]).spawn().unwrap());
        assert!(
            ended.code > Some(0) && ended.errors.contains(phrase),
            "{words}: {ended:?}"
        );
        assert!(!std::fs::exists("set-up").unwrap(), "{words}");
    }

    let (_server, address) = start_listener(&mut command(&format!("ferry listen {SIW_ADDRESS}:0")));
    let write = start(&format!(
        "ferry write {address} --dmabuf {fd} --rkey 1 --addr 0"
    ));
    Ended::of(write).failed_saying(&["cannot register a dma-buf on siw0 (siw)"]);
    assert!(run("ferry devices").contains("can: regions, dma-buf"));
}
