// SPDX-License-Identifier: GPL-2.0

//! What a connection is created from: its source address, sizes and times.

use std::fmt;
use std::net::IpAddr;

use crate::{sys, Errno, Gid};

/// Sizes and times of a connection. 0 asks for the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Config {
    /// Largest message in either direction. Default 65536.
    pub max_message: u32,
    /// Sends that the device holds at once. Default 128, or fewer to stay within 4 MiB.
    pub send_depth: u32,
    /// Receive buffers. Default as for `send_depth`.
    pub recv_depth: u32,
    /// Sends that may wait for the device. Default as for `send_depth`.
    pub backlog: u32,
    /// Completions that one run of the tasklet handles. Default 64.
    pub poll_budget: u32,
    /// A receive that has waited this long fails with [`Errno::TIME`], and the connection lives
    /// on. Default: wait for ever.
    pub idle_timeout_ms: u32,
    /// After close, give up unsent messages when none has completed for this long. By default they
    /// go on for as long as the peer lives.
    pub linger_ms: u32,
    /// A link that has gone silent fails with [`Errno::TIMEDOUT`] within this time. Default 15000
    /// by address. A fixed connection is probed only if this is set. In a session, it ends a path.
    pub peer_timeout_ms: u32,
    /// Segments in one operation. Default 4, or the device's limit.
    pub max_segments: u32,
    /// A receive or a reap that has to wait polls the device for this long before it sleeps, up to
    /// 10000. Default: not at all.
    pub busy_poll_us: u32,
    /// How this end gives and takes its data.
    pub io_mode: IoMode,
    /// For a session: the bytes that are kept until the peer confirms them, and as many again for
    /// arrivals. Default 1 MiB. It is raised to four times `max_message`, and to a power of two.
    pub window: u32,
    /// For a session: fail with [`Errno::TIMEDOUT`] when no path has been up for this long. Default
    /// 600000.
    pub outage_ms: u32,
}

/// How a connection gives and takes its data. Each end chooses for itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum IoMode {
    /// A send or a receive is one message.
    #[default]
    Messages = sys::FERRY_IO_MESSAGES,
    /// They carry bytes, with no boundaries.
    Stream = sys::FERRY_IO_STREAM,
    /// Messages arrive only in registered memory that the program has submitted for them.
    ZeroCopy = sys::FERRY_IO_ZERO_COPY,
}

bitflags::bitflags! {
    /// How a fixed connection differs from a reliable one that works both ways.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Mode: u32 {
        /// A UC queue pair: no READs or atomics, and a message that loses a packet is dropped.
        const UNRELIABLE = sys::FERRY_UNRELIABLE;
        /// It stops at RTR, and sends nothing.
        const RECEIVE_ONLY = sys::FERRY_RECEIVE_ONLY;
    }
}

/// How to choose the local GID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GidChoice {
    /// The RoCE v2 GID of a local address.
    Ip(IpAddr),
    /// The port's own GID.
    LinkLocal,
    /// An entry of the port's GID table.
    Index(u32),
}

/// Where a fixed connection sends from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// Name of the device; `None` for the first that fits.
    pub device: Option<String>,
    /// Number of the port; `None` for the first that fits.
    pub port: Option<u32>,
    /// The GID on that port.
    pub gid: GidChoice,
}

impl Source {
    /// The RoCE v2 GID of the local address `ip`, on whichever device has it.
    pub fn ip(ip: IpAddr) -> Self {
        Self {
            device: None,
            port: None,
            gid: GidChoice::Ip(ip),
        }
    }

    pub(crate) fn to_request(&self, config: &Config) -> Result<sys::ferry_create, Errno> {
        let mut request = sys::ferry_create {
            config: (*config).into(),
            port: self.port.unwrap_or(0),
            ..Default::default()
        };
        let name = self.device.as_deref().unwrap_or_default().as_bytes();
        // No device has such a name, and cutting it short could select another.
        if name.len() >= request.device.len() || name.contains(&0) {
            return Err(Errno::NXIO);
        }
        request.device[..name.len()].copy_from_slice(name);
        match self.gid {
            GidChoice::Ip(ip) => {
                request.source = sys::FERRY_SOURCE_IP;
                request.ip = Gid::from(ip).0;
            }
            GidChoice::LinkLocal => request.source = sys::FERRY_SOURCE_LINK_LOCAL,
            GidChoice::Index(index) => {
                request.source = sys::FERRY_SOURCE_INDEX;
                request.gid_index = index;
            }
        }
        Ok(request)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.gid {
            GidChoice::Ip(ip) => write!(f, "{ip}")?,
            GidChoice::LinkLocal => f.write_str("the link-local GID")?,
            GidChoice::Index(index) => write!(f, "GID index {index}")?,
        }
        if let Some(port) = self.port {
            write!(f, " on port {port}")?;
        }
        if let Some(device) = &self.device {
            write!(f, " of device {device:?}")?;
        }
        Ok(())
    }
}

impl From<Config> for sys::ferry_config {
    fn from(config: Config) -> Self {
        Self {
            max_message: config.max_message,
            send_depth: config.send_depth,
            recv_depth: config.recv_depth,
            backlog: config.backlog,
            poll_budget: config.poll_budget,
            idle_timeout_ms: config.idle_timeout_ms,
            linger_ms: config.linger_ms,
            peer_timeout_ms: config.peer_timeout_ms,
            max_segments: config.max_segments,
            busy_poll_us: config.busy_poll_us,
            io_mode: config.io_mode as u32,
            window: config.window,
            outage_ms: config.outage_ms,
            ..Default::default()
        }
    }
}

impl From<sys::ferry_config> for Config {
    fn from(raw: sys::ferry_config) -> Self {
        Self {
            max_message: raw.max_message,
            send_depth: raw.send_depth,
            recv_depth: raw.recv_depth,
            backlog: raw.backlog,
            poll_budget: raw.poll_budget,
            idle_timeout_ms: raw.idle_timeout_ms,
            linger_ms: raw.linger_ms,
            peer_timeout_ms: raw.peer_timeout_ms,
            max_segments: raw.max_segments,
            busy_poll_us: raw.busy_poll_us,
            io_mode: match raw.io_mode {
                sys::FERRY_IO_STREAM => IoMode::Stream,
                sys::FERRY_IO_ZERO_COPY => IoMode::ZeroCopy,
                _ => IoMode::Messages,
            },
            window: raw.window,
            outage_ms: raw.outage_ms,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_does_not_fit_is_never_cut() {
        for name in ["x".repeat(64), "rxe0\0more".into()] {
            let source = Source {
                device: Some(name),
                port: None,
                gid: GidChoice::LinkLocal,
            };
            assert_eq!(source.to_request(&Config::default()), Err(Errno::NXIO));
        }
    }
}
