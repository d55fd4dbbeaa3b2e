// SPDX-License-Identifier: GPL-2.0

//! The options that choose where a fixed connection sends from.

use clap::error::ErrorKind;
use clap::{ArgGroup, ArgMatches, Command, FromArgMatches};
use ferry::{GidChoice, GidEntry, Source};

use crate::values::{device, fixed_local, is_link_local, number, positive_number, Device, Host};

/// The options, checked against each other while the command line is parsed.
pub struct SourceArgs(Source);

#[derive(clap::Args)]
#[group(id = "SourceArgs")]
#[command(next_help_heading = "Source", group = ArgGroup::new("source").required(true))]
struct Options {
    /// Send from the RoCE v2 GID of this local address, name or interface
    #[arg(long, value_name = "ADDR", group = "source", value_parser = fixed_local)]
    local: Option<Host>,
    /// Send from the port's own GID
    #[arg(long, group = "source")]
    link_local: bool,
    /// Send from this entry of the port's GID table
    #[arg(long, value_name = "N", group = "source", value_parser = number::<u32>)]
    gid_index: Option<u32>,
    /// RDMA device, or its interface [default: the first that fits]
    #[arg(long, short, value_name = "NAME", value_parser = device)]
    device: Option<Device>,
    /// Port of the RDMA device [default: the first that fits]
    #[arg(long, value_name = "N", value_parser = positive_number)]
    device_port: Option<u32>,
}

impl SourceArgs {
    pub fn to_source(&self) -> Source {
        self.0.clone()
    }
}

impl Options {
    fn into_source(self) -> Result<Source, String> {
        let mut source = Source {
            device: None,
            port: self.device_port,
            gid: match (self.local, self.gid_index) {
                (Some(local), _) => GidChoice::Ip(local.ip),
                (None, Some(index)) => GidChoice::Index(index),
                (None, None) => GidChoice::LinkLocal,
            },
        };
        let mut interface = self.local.and_then(|local| local.interface);
        if let Some(device) = self.device {
            if let Some(local) = &self.local {
                device.check_has(local)?;
            }
            source.port = device.port.or(self.device_port);
            if let Some(port) = self.device_port.filter(|&port| Some(port) != source.port) {
                return Err(format!("--device is {device}, but --device-port is {port}"));
            }
            interface = interface.or(device.interface);
            source.device = Some(device.name);
        }
        let exact = interface.and_then(|interface| on_interface(&source, interface));
        Ok(exact.unwrap_or(source))
    }
}

/// Several interfaces may have one address, as a port and its VLANs have one link-local address.
/// Only its place in the GID table tells them apart.
fn on_interface(source: &Source, interface: u32) -> Option<Source> {
    let fits = |entry: &GidEntry| {
        let has_address = match source.gid {
            GidChoice::Ip(ip) => entry.ip() == Some(ip),
            GidChoice::LinkLocal => entry.ip().is_some_and(is_link_local),
            GidChoice::Index(_) => false,
        };
        has_address
            && entry.ifindex == Some(interface)
            && source.port.is_none_or(|port| port == entry.port)
            && source.device.iter().all(|name| *name == entry.device)
    };
    let entry = ferry::gids().ok()?.into_iter().find(fits)?;
    Some(Source {
        device: Some(entry.device),
        port: Some(entry.port),
        gid: GidChoice::Index(entry.index),
    })
}

impl FromArgMatches for SourceArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let source = Options::from_arg_matches(matches)?.into_source();
        source
            .map(Self)
            .map_err(|problem| clap::Error::raw(ErrorKind::ArgumentConflict, problem))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl clap::Args for SourceArgs {
    fn group_id() -> Option<clap::Id> {
        Options::group_id()
    }

    fn augment_args(command: Command) -> Command {
        Options::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Options::augment_args_for_update(command)
    }
}
