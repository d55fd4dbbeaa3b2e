// SPDX-License-Identifier: GPL-2.0

//! The devices that the fuzzers use and remove.

use std::process::Command;
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering::SeqCst};

use super::tally::RESULTS;
use crate::fixture::*;

/// A device on a dummy interface of its own.
pub struct Site {
    pub provider: Provider,
    name: String,
    /// The address of connections whose traffic is checked.
    pub checked_ip: String,
    /// That of all others. A queue pair drops what comes from an address other than its peer's, so
    /// no mutated queue pair number reaches a checked connection.
    pub wild_ip: String,
    /// The port of the latest listener there.
    pub wild_port: AtomicU16,
    /// Odd from before the device is removed until it is back.
    epoch: AtomicU32,
}

/// One life of a site's device.
#[derive(Clone, Copy)]
pub struct Stay {
    pub site: &'static Site,
    epoch: u32,
}

impl Stay {
    pub fn is_over(self) -> bool {
        self.site.epoch.load(SeqCst) != self.epoch
    }
}

impl Site {
    /// Adds one for each provider.
    pub fn all() -> &'static [Self] {
        let sites = Provider::ALL.into_iter().zip(0..).map(|(provider, index)| {
            let [checked_ip, wild_ip] =
                [1, 2].map(|host| format!("203.0.113.{}", 16 * index + host));
            let name = format!("fuzz-{}", provider.name());
            ip(&format!(
                "link add {name} mtu 9000 type dummy
                 address add {checked_ip}/28 dev {name}
                 address add {wild_ip}/28 dev {name}
                 link set {name} up"
            ));
            Self {
                provider,
                name,
                checked_ip,
                wild_ip,
                wild_port: 1.into(),
                epoch: 1.into(),
            }
        });
        let sites = shared(Vec::from_iter(sites));
        sites.iter().for_each(Self::plug);
        sites
    }

    pub fn is_iwarp(&self) -> bool {
        self.provider == Provider::Siw
    }

    /// `None` while the device is away.
    pub fn stay(&'static self) -> Option<Stay> {
        let epoch = self.epoch.load(SeqCst);
        (epoch % 2 == 0).then_some(Stay { site: self, epoch })
    }

    pub fn plug(&self) {
        let name = &self.name;
        let provider = self.provider.name();
        rdma(&format!("link add {name} type {provider} netdev {name}"));
        if !self.is_iwarp() {
            wait_for_gid(&self.checked_ip);
        }
        let file = Ferry::open();
        wait_until("the port is up", || {
            file.port(name).flags & FERRY_PORT_ACTIVE != 0
        });
        self.epoch.fetch_add(1, SeqCst);
    }

    pub fn unplug(&self) {
        self.epoch.fetch_add(1, SeqCst);
        rdma(&format!("link delete {}", self.name));
        RESULTS.add("removals", self.provider.name(), 1);
    }
}

/// With no pipes, which the fuzzer's children would inherit and keep open.
fn rdma(line: &str) {
    let status = Command::new("rdma").args(line.split(' ')).status();
    assert!(status.unwrap().success(), "rdma {line}");
}
