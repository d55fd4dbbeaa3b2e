// SPDX-License-Identifier: GPL-2.0

//! Two kernels with a cable between them. Each test runs in both: the debug guest listens, and
//! the stock guest connects.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Child;

use super::command_transfer::{expect_output, file_with};
use crate::fixture::*;

tests![a_transfer_both_ways_and_then_a_kill per Provider on Joined];

const SERVER: &str = SPARE_ADDRESS;
const CLIENT: &str = FAR_ADDRESS;

/// Keeps the guests in step. If one fails, so does the other's next wait.
struct OtherGuest(TcpStream);

impl OtherGuest {
    fn meet(provider: Provider) -> Self {
        let own = by_kernel(CLIENT, SERVER);
        ip(&format!(
            "address replace {own}/24 dev eth0
             link set eth0 up"
        ));
        provider.add_device("eth0", own);
        let place = (SERVER, 7000 + provider as u16);
        if on_debug_kernel() {
            return Self(TcpListener::bind(place).unwrap().accept().unwrap().0);
        }
        // The other guest boots more slowly. The runner's deadline ends this.
        loop {
            match TcpStream::connect(place) {
                Ok(stream) => return Self(stream),
                Err(_) => sleep_ms(200),
            }
        }
    }

    fn wait(&mut self) {
        self.0.write_all(b".").unwrap();
        self.0.read_exact(&mut [0]).expect("the other guest");
    }

    /// Starts this guest's end of a connection.
    fn start_ferry(&mut self, port: u16, input: impl Into<std::process::Stdio>) -> Child {
        let verb = by_kernel("connect", "listen");
        let mut ferry = command(&format!("ferry {verb} {SERVER}:{port} --depth 8"));
        ferry.stdin(input);
        let server = on_debug_kernel().then(|| start_listener(&mut ferry).0);
        self.wait();
        server.unwrap_or_else(|| ferry.spawn().unwrap())
    }
}

fn a_transfer_both_ways_and_then_a_kill(provider: Provider) {
    let mut other = OtherGuest::meet(provider);
    let [ours, theirs] = by_kernel([1, 2], [2, 1]).map(|seed| pattern(seed, 2 << 20));
    expect_output(other.start_ferry(7471, file_with(&ours)), &theirs);

    let mut ferry = other.start_ferry(7472, std::process::Stdio::piped());
    let (mut input, mut greeting) = (ferry.stdin.take().unwrap(), [0; 5]);
    input.write_all(b"hello").unwrap();
    ferry
        .stdout
        .as_mut()
        .unwrap()
        .read_exact(&mut greeting)
        .unwrap();
    assert_eq!(&greeting, b"hello");
    other.wait();
    if on_debug_kernel() {
        Ended::of(ferry).failed_saying(&["the transfer was cut"]);
    } else {
        ferry.kill().unwrap();
        ferry.wait().unwrap();
    }
    other.wait();
}
