// SPDX-License-Identifier: GPL-2.0

//! `rdma link add` and `rdma link delete`. Starting that program takes the debug kernel far longer
//! than what it asks for.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;

use crate::fixture::*;

// From `rdma/rdma_netlink.h`.
const DEVICE_CLIENT: u16 = 5 << 10;
const GET: u16 = 1;
const NEW_LINK: u16 = 3;
const DELETE_LINK: u16 = 4;
const INDEX: u16 = 1;
const NAME: u16 = 2;
const INTERFACE: u16 = 51;
const LINK_TYPE: u16 = 65;

const HEADER_SIZE: usize = size_of::<libc::nlmsghdr>();

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let header = [4 + value.len() as u16, kind].map(u16::to_ne_bytes);
    let mut bytes = [header.as_flattened(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn text(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, format!("{value}\0").as_bytes())
}

/// Returns the whole answer. A list comes as one datagram for each entry.
fn request(command: u16, flags: i32, attributes: &[u8]) -> Vec<u8> {
    let size = ((HEADER_SIZE + attributes.len()) as u32).to_ne_bytes();
    let flags = (libc::NLM_F_REQUEST | flags) as u16;
    let kind = [DEVICE_CLIENT + command, flags].map(u16::to_ne_bytes);
    // SAFETY: The call touches no memory, and its descriptor is new.
    let mut socket = unsafe {
        let fd = libc::socket(libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_RDMA);
        File::from_raw_fd(checked(fd.into()).unwrap() as i32)
    };
    let message = [&size, kind.as_flattened(), &[0; 8], attributes].concat();
    socket.write_all(&message).unwrap();
    let (mut answer, mut datagram) = (Vec::new(), vec![0; 8 * PAGE]);
    loop {
        let size = socket.read(&mut datagram).unwrap();
        answer.extend(&datagram[..size]);
        let kind = i32::from(u16::from_ne_bytes([datagram[4], datagram[5]]));
        if [libc::NLMSG_DONE, libc::NLMSG_ERROR].contains(&kind) {
            return answer;
        }
    }
}

#[track_caller]
fn change(command: u16, attributes: &[u8]) {
    let answer = request(command, libc::NLM_F_ACK, attributes);
    assert_eq!(answer[HEADER_SIZE..][..4], [0; 4], "the negative errno");
}

pub fn add_device(name: &str, provider: Provider, interface: &str) {
    let values = [
        (NAME, name),
        (LINK_TYPE, provider.name()),
        (INTERFACE, interface),
    ];
    change(
        NEW_LINK,
        &values.map(|(kind, value)| text(kind, value)).concat(),
    );
}

pub fn delete_device(name: &str) {
    let (devices, name) = (request(GET, libc::NLM_F_DUMP, &[]), text(NAME, name));
    // A device's entry starts with its index and its name.
    let mut places = devices.windows(8 + name.len());
    let entry = places
        .find(|place| place.ends_with(&name))
        .expect("the device is listed");
    change(DELETE_LINK, &attribute(INDEX, &entry[4..8]));
}
