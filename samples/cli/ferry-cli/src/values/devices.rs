// SPDX-License-Identifier: GPL-2.0

//! An RDMA device, by its own name or by that of its interface.

use std::collections::BTreeSet;
use std::fmt;

use super::hosts::Host;
use super::interfaces::{interface_index, interface_name, Assigned};
use super::numbers::positive_number;
use crate::output::quote;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Device {
    pub name: String,
    /// Known if the text named a port or an interface.
    pub port: Option<u32>,
    /// The index of the interface, if the text named one.
    pub interface: Option<u32>,
}

/// `mlx5_0`, `mlx5_0/1` or `mlx5_0:1` with its port, or `eth0`. A name that is not known is passed
/// on, so that the command says what is missing: the device, the driver or the permission.
pub fn device(text: &str) -> Result<Device, String> {
    let text = text.trim();
    let named = |name: &str, port| Device {
        name: name.into(),
        port,
        interface: None,
    };
    if !is_known_to_be_absent(text) {
        return Ok(named(text, None));
    }
    let Some(index) = interface_index(text) else {
        let parts = text.rsplit_once(['/', ':']);
        let device =
            parts.and_then(|(name, port)| Some(named(name, Some(positive_number(port).ok()?))));
        return Ok(device.unwrap_or(named(text, None)));
    };
    match &devices_on(&[index])[..] {
        [device] => Ok(device.clone()),
        [] => Err(format!(
            "no RDMA device has a GID on the interface {text}; `ferry devices` lists those that \
             do, and `rdma link add NAME type rxe netdev {}` adds a software device",
            quote(text)
        )),
        several => Err(format!(
            "it may mean {}; write which",
            list(several, " or ")
        )),
    }
}

impl Device {
    /// Refuses a local address that belongs to another adapter or port.
    pub fn check_has(&self, local: &Host) -> Result<(), String> {
        let mut assigned = Assigned::all()?;
        assigned.retain(|own| {
            own.ip == local.ip && local.interface.is_none_or(|index| index == own.interface)
        });
        let interfaces: Vec<_> = assigned.iter().map(|own| own.interface).collect();
        let holders = devices_on(&interfaces);
        let is_this = |holder: &Device| {
            holder.name == self.name && (self.port.is_none() || holder.port == self.port)
        };
        if holders.is_empty() || holders.iter().any(is_this) {
            return Ok(());
        }
        Err(format!(
            "{} belongs to {}, but --device is {self}; change one, or leave out --device",
            local.ip,
            list(&holders, " and ")
        ))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        if let Some(port) = self.port {
            write!(f, "/{port}")?;
        }
        if let Some(index) = self.interface {
            write!(f, " on {}", interface_name(index))?;
        }
        Ok(())
    }
}

fn is_known_to_be_absent(name: &str) -> bool {
    ferry::ports().is_ok_and(|ports| ports.iter().all(|port| port.device != name))
}

fn devices_on(interfaces: &[u32]) -> Vec<Device> {
    let mut gids = ferry::gids().unwrap_or_default();
    gids.retain(|entry| {
        entry
            .ifindex
            .is_some_and(|index| interfaces.contains(&index))
    });
    let devices = gids.into_iter().map(|entry| Device {
        name: entry.device,
        port: Some(entry.port),
        interface: entry.ifindex,
    });
    Vec::from_iter(BTreeSet::from_iter(devices))
}

fn list(devices: &[Device], between: &str) -> String {
    Vec::from_iter(devices.iter().map(Device::to_string)).join(between)
}
