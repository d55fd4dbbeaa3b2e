// SPDX-License-Identifier: GPL-2.0

//! The kernel's interfaces, routes, neighbours and queue pairs, as iproute2 reports them.

use std::net::IpAddr;
use std::process::Command;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::Deserialize;

#[derive(Clone, Deserialize)]
pub struct Interface {
    pub ifindex: u32,
    pub ifname: String,
    pub flags: Vec<String>,
    pub mtu: u32,
    /// Of the link layer.
    pub address: Option<String>,
    #[serde(default)]
    pub addr_info: Vec<Address>,
}

#[derive(Clone, Deserialize)]
pub struct Address {
    pub local: Option<IpAddr>,
    #[serde(default)]
    pub tentative: bool,
}

#[derive(Deserialize)]
pub struct Route {
    /// `None` for an ordinary one.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub dev: String,
    pub gateway: Option<IpAddr>,
    pub prefsrc: Option<IpAddr>,
}

#[derive(Deserialize)]
struct Neighbour {
    dev: String,
    #[serde(default)]
    state: Vec<String>,
}

#[derive(Deserialize)]
pub struct QueuePair {
    pub lqpn: u32,
    /// Such as `RC` or `GSI`.
    #[serde(rename = "type")]
    pub kind: String,
    pub state: Option<String>,
}

impl Interface {
    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|ours| ours == flag)
    }

    pub fn entry_for(&self, ip: IpAddr) -> Option<&Address> {
        self.addr_info.iter().find(|entry| entry.local == Some(ip))
    }
}

pub fn interfaces() -> Result<Vec<Interface>> {
    ask("address show")?.context("`ip address show` failed")
}

/// Returns `None` if there is none. This only reads the routing table.
pub fn route(to: IpAddr, from: Option<IpAddr>) -> Result<Option<Route>> {
    let from = from.map(|ip| format!("from {ip}")).unwrap_or_default();
    let routes = ask(&format!("route get {to} {from}"))?;
    Ok(routes.into_iter().flatten().next())
}

/// Such as `REACHABLE`, or `None` if the kernel has no entry.
pub fn neighbour_state(ip: IpAddr, interface: &str) -> Result<Option<String>> {
    let entries: Option<Vec<Neighbour>> = ask(&format!("neighbour show to {ip} nud all"))?;
    let entry = entries
        .into_iter()
        .flatten()
        .find(|entry| entry.dev == interface);
    Ok(entry.and_then(|entry| entry.state.into_iter().next()))
}

/// Everybody's on the port that `link` names as `DEVICE/PORT`.
pub fn queue_pairs(link: &str) -> Result<Vec<QueuePair>> {
    run("rdma", &["resource", "show", "qp", "link", link])?
        .context("`rdma resource show qp` failed")
}

fn ask<T: DeserializeOwned>(words: &str) -> Result<Option<Vec<T>>> {
    run("ip", &Vec::from_iter(words.split_whitespace()))
}

/// Returns `None` if the program fails.
fn run<T: DeserializeOwned>(program: &str, words: &[&str]) -> Result<Option<Vec<T>>> {
    let answer = Command::new(program)
        .arg("-j")
        .args(words)
        .output()
        .with_context(|| format!("cannot run `{program}`; install iproute2"))?;
    let parsed = answer.status.success().then(|| parse(&answer.stdout));
    parsed
        .transpose()
        .with_context(|| format!("cannot read the answer of `{program} {}`", words.join(" ")))
}

/// `ip` leaves most control characters in names as they are, which JSON does not allow.
fn parse<T: DeserializeOwned>(answer: &[u8]) -> serde_json::Result<T> {
    let mut text = String::new();
    for character in String::from_utf8_lossy(answer).chars() {
        match character {
            ..' ' if character != '\n' => text += &format!("\\u{:04x}", u32::from(character)),
            _ => text.push(character),
        }
    }
    serde_json::from_str(&text)
}
