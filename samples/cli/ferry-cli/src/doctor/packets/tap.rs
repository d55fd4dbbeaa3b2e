// SPDX-License-Identifier: GPL-2.0

//! The frames that cross a network interface.

use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use anyhow::{bail, Context, Result};
use nix::errno::Errno;
use nix::libc::{self, packet_mreq, tpacket_auxdata, tpacket_stats};
use nix::sys::socket::{self, sockopt, ControlMessageOwned, MsgFlags, SockFlag};
use nix::sys::socket::{AddressFamily, SockProtocol, SockType};
use nix::sys::time::TimeVal;
use nix::{getsockopt_impl, setsockopt_impl, sockopt_impl};
use rustix::event::{PollFd, PollFlags};

use super::frame::{Frame, Framing};
use crate::link::poll;

sockopt_impl!(
    AuxData,
    SetOnly,
    libc::SOL_PACKET,
    libc::PACKET_AUXDATA,
    bool
);
sockopt_impl!(
    Join,
    SetOnly,
    libc::SOL_PACKET,
    libc::PACKET_ADD_MEMBERSHIP,
    packet_mreq
);
sockopt_impl!(
    Statistics,
    GetOnly,
    libc::SOL_PACKET,
    libc::PACKET_STATISTICS,
    tpacket_stats
);

/// For a burst that comes faster than we read.
const QUEUE_BYTES: usize = 64 << 20;

pub struct Tap {
    socket: OwnedFd,
    /// Those of other interfaces come until the socket is bound.
    index: usize,
    buffer: Vec<u8>,
    control: Vec<u8>,
}

impl Tap {
    pub fn open(interface: &str) -> Result<Self> {
        let link = nix::ifaddrs::getifaddrs()?
            .filter(|entry| entry.interface_name == interface)
            .find_map(|entry| entry.address?.as_link_addr().copied())
            .filter(|link| matches!(link.hatype(), libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK))
            .context("it is not an Ethernet interface")?;
        let (family, flags) = (AddressFamily::Packet, SockFlag::SOCK_CLOEXEC);
        let socket = match socket::socket(family, SockType::Raw, flags, SockProtocol::EthAll) {
            Err(Errno::EPERM) => bail!("that needs CAP_NET_RAW; run it as root"),
            socket => socket?,
        };
        socket::setsockopt(&socket, AuxData, &true)?;
        socket::setsockopt(&socket, sockopt::ReceiveTimestamp, &true)?;
        socket::setsockopt(&socket, sockopt::RcvBufForce, &QUEUE_BYTES)
            .or_else(|_| socket::setsockopt(&socket, sockopt::RcvBuf, &QUEUE_BYTES))?;
        socket::bind(socket.as_raw_fd(), &link)?;
        // Else the adapter would hide a frame with a wrong MAC or VLAN. It ends with the socket.
        let promiscuous = packet_mreq {
            mr_ifindex: link.ifindex().try_into()?,
            mr_type: libc::PACKET_MR_PROMISC as _,
            mr_alen: 0,
            mr_address: [0; 8],
        };
        socket::setsockopt(&socket, Join, &promiscuous)?;
        Ok(Self {
            socket,
            index: link.ifindex(),
            buffer: vec![0; 1 << 16],
            control: nix::cmsg_space!(tpacket_auxdata, TimeVal),
        })
    }

    pub fn wait(&self, timeout: Duration) -> Result<()> {
        let mut files = [PollFd::new(&self.socket, PollFlags::IN)];
        poll(&mut files, Some(timeout)).map(drop)
    }

    /// Returns `None` if no frame waits.
    pub fn next(&mut self) -> Result<Option<Frame<'_>>> {
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_TRUNC;
        let (mut time, mut tag) = (Duration::ZERO, None);
        let length = loop {
            let mut parts = [IoSliceMut::new(&mut self.buffer)];
            let (fd, control) = (self.socket.as_raw_fd(), Some(&mut self.control[..]));
            let message = match socket::recvmsg::<socket::LinkAddr>(fd, &mut parts, control, flags)
            {
                // A link that is down may come up again.
                Err(Errno::EAGAIN | Errno::ENETDOWN) => return Ok(None),
                message => message?,
            };
            if message
                .address
                .is_some_and(|link| link.ifindex() != self.index)
            {
                continue;
            }
            for item in message.cmsgs()? {
                match item {
                    ControlMessageOwned::ScmTimestamp(at) => {
                        time = Duration::new(at.tv_sec() as u64, at.tv_usec() as u32 * 1000);
                    }
                    ControlMessageOwned::Unknown(aux) => tag = stripped_tag(&aux.data_bytes),
                    _ => {}
                }
            }
            break message.bytes;
        };
        let bytes = &self.buffer[..length.min(self.buffer.len())];
        Ok(Some(Frame {
            stripped_tag: tag,
            ..Frame::new(Framing::Ethernet, bytes, length.try_into()?, time)
        }))
    }

    /// Frames that found the queue full, since the last call.
    pub fn missed(&self) -> Result<u32> {
        Ok(socket::getsockopt(&self.socket, Statistics)?.tp_drops)
    }
}

/// The VLAN tag that the kernel has taken out of a frame.
fn stripped_tag(aux: &[u8]) -> Option<u16> {
    let status = u32::from_ne_bytes(*aux.first_chunk()?);
    let tag = aux.get(std::mem::offset_of!(tpacket_auxdata, tp_vlan_tci)..)?;
    let tag = u16::from_ne_bytes(*tag.first_chunk()?);
    (status & libc::TP_STATUS_VLAN_VALID != 0).then_some(tag)
}
