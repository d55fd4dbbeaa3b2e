// SPDX-License-Identifier: GPL-2.0

//! The options that choose where a fixed connection sends from.

use std::net::IpAddr;

use clap::ArgGroup;
use ferry::{GidChoice, Source};

use crate::values::{ip, number, positive_number};

#[derive(clap::Args)]
#[command(next_help_heading = "Source", group = ArgGroup::new("source").required(true))]
pub struct SourceArgs {
    /// Send from the RoCE v2 GID of this local address
    #[arg(long, value_name = "IP", group = "source", value_parser = ip)]
    local: Option<IpAddr>,
    /// Send from the port's own GID
    #[arg(long, group = "source")]
    link_local: bool,
    /// Send from this entry of the port's GID table
    #[arg(long, value_name = "N", group = "source", value_parser = number::<u32>)]
    gid_index: Option<u32>,
    /// RDMA device [default: the first that fits]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// Port of the RDMA device [default: the first that fits]
    #[arg(long, value_name = "N", value_parser = positive_number)]
    device_port: Option<u32>,
}

impl SourceArgs {
    pub fn to_source(&self) -> Source {
        let gid = match (self.local, self.gid_index) {
            (Some(ip), _) => GidChoice::Ip(ip),
            (None, Some(index)) => GidChoice::Index(index),
            (None, None) => GidChoice::LinkLocal,
        };
        Source {
            device: self.device.clone(),
            port: self.device_port,
            gid,
        }
    }
}
