// SPDX-License-Identifier: GPL-2.0

//! The record of an endpoint. It speaks of its owner, so that what one `ferry qp` prints is what
//! another reads.

use std::collections::HashSet;
use std::fmt::Display;
use std::net::IpAddr;

use anyhow::{anyhow, bail, ensure, Context, Result};
use ferry::{ConnectOptions, Endpoint, Gid, Mac, Peer, Rights};
use serde::Serialize;

use crate::values::{gid, mac, number, size};

/// Names in lower case, with their values as text. `None` is a null.
pub type Fields = Vec<(String, Option<String>)>;

pub const NAMES: &str = "gid, ip, mac, vlan, lid, qpn, send_psn, expected_psn, mtu, max_mtu, \
    next_hop_mac, pkey, transport, rkey, base, length, access, slots, stride, size, name";

/// The bit of a P_Key that tells a partition's full members from its limited ones.
const FULL_MEMBER: u16 = 0x8000;

#[derive(Serialize)]
pub struct LocalRecord {
    gid: Gid,
    ip: Option<IpAddr>,
    mac: Option<Mac>,
    vlan: Option<u16>,
    lid: u16,
    qpn: u32,
    send_psn: u32,
    mtu: Option<u32>,
    max_mtu: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    transport: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pkey: Option<u16>,
}

#[derive(Debug, Default, PartialEq)]
pub struct PeerRecord {
    pub gid: Option<Gid>,
    pub ip: Option<Gid>,
    /// Its own MAC and VLAN are not ours to use, since there may be a router between us.
    pub mac: Option<Mac>,
    /// `Some(None)` says that its frames have no tag.
    pub vlan: Option<Option<u16>>,
    pub lid: Option<u16>,
    pub qpn: Option<u32>,
    pub send_psn: Option<u32>,
    pub expected_psn: Option<u32>,
    pub mtu: Option<u32>,
    pub max_mtu: Option<u32>,
    pub next_hop_mac: Option<Mac>,
    pub pkey: Option<u16>,
    /// Whether its queue pair is UC.
    pub unreliable: Option<bool>,
    /// The region that its owner offers.
    pub rkey: Option<u32>,
    pub base: Option<u64>,
    pub length: Option<u64>,
    pub access: Option<Rights>,
    /// What a peer whose record has no place for the MTU uses by default.
    pub usual_mtu: Option<u32>,
}

/// How `ferry capture` describes its region.
#[derive(Default)]
struct Ring {
    slots: Option<u32>,
    stride: Option<u32>,
    size: Option<u32>,
}

impl LocalRecord {
    pub fn new(endpoint: &Endpoint, options: &ConnectOptions, uc: bool) -> Self {
        Self {
            gid: endpoint.source.gid,
            ip: endpoint.source.ip(),
            mac: endpoint.source.mac,
            vlan: endpoint.source.vlan,
            lid: endpoint.lid,
            qpn: endpoint.qpn,
            send_psn: options.local_send_psn.unwrap_or(endpoint.send_psn),
            mtu: options.path_mtu,
            max_mtu: endpoint.mtu,
            transport: uc.then_some("uc"),
            pkey: options.pkey,
        }
    }
}

impl PeerRecord {
    pub fn from_fields(fields: &Fields) -> Result<Self> {
        let (mut record, mut ring) = (Self::default(), Ring::default());
        let mut seen = HashSet::new();
        for (written, text) in fields {
            let name = field_of(written);
            ensure!(seen.insert(name), "{name}: it is given twice");
            record
                .set(name, text.as_deref(), &mut ring)
                .map_err(|problem| anyhow!("{written}: {problem}"))?;
        }
        match (ring.slots, ring.stride.or(ring.size)) {
            (None, None) => {}
            (Some(slots), Some(stride)) => {
                record
                    .length
                    .get_or_insert(u64::from(slots) * u64::from(stride));
                record.access.get_or_insert(Rights::REMOTE_WRITE);
            }
            _ => bail!("a ring has slots, and a stride or size; a plain region has a length"),
        }
        Ok(record)
    }

    fn set(&mut self, name: &str, text: Option<&str>, ring: &mut Ring) -> Result<(), String> {
        match name {
            "gid" => self.gid = text.map(gid).transpose()?,
            "ip" => self.ip = text.map(gid).transpose()?,
            "mac" => self.mac = text.map(mac).transpose()?,
            "vlan" => self.vlan = Some(text.map(vlan).transpose()?),
            "lid" => self.lid = text.map(number).transpose()?,
            "qpn" => self.qpn = text.map(number).transpose()?,
            "send_psn" => self.send_psn = text.map(number).transpose()?,
            "expected_psn" => self.expected_psn = text.map(number).transpose()?,
            "mtu" => self.mtu = text.map(size).transpose()?,
            "max_mtu" => self.max_mtu = text.map(size).transpose()?,
            "next_hop_mac" => self.next_hop_mac = text.map(mac).transpose()?,
            "pkey" => self.pkey = text.map(number).transpose()?,
            "transport" => self.unreliable = text.map(is_unreliable).transpose()?,
            "rkey" => self.rkey = text.map(number).transpose()?,
            "base" => self.base = text.map(size).transpose()?,
            "length" => self.length = text.map(size).transpose()?,
            "access" => self.access = text.map(rights).transpose()?,
            "slots" => ring.slots = text.map(size).transpose()?,
            "stride" => ring.stride = text.map(size).transpose()?,
            "size" => ring.size = text.map(size).transpose()?,
            "name" => {}
            "psn" => return Err("it may mean send_psn or expected_psn; write which".into()),
            // A misspelt PSN or MTU would give a silent link.
            _ => return Err(format!("there is no such field; expected {NAMES}")),
        }
        Ok(())
    }

    /// Refuses a peer that states another transport than ours.
    pub fn check_transport(&self, uc: bool) -> Result<()> {
        match (self.unreliable, uc) {
            (Some(true), false) => bail!("the peer's transport is UC, but ours is RC; give --uc"),
            (Some(false), true) => {
                bail!("the peer's transport is RC, but ours is UC; leave out --uc")
            }
            _ => Ok(()),
        }
    }

    /// Adds the peer's choices to `options`, and returns its address.
    pub fn apply(self, port_mtu: u32, options: &mut ConnectOptions) -> Result<Peer> {
        let ConnectOptions {
            local_send_psn,
            path_mtu,
            next_hop_mac,
            pkey,
            ..
        } = options;
        agree(
            "--local-send-psn",
            local_send_psn,
            "expected_psn",
            self.expected_psn,
        )?;
        agree(
            "--next-hop-mac",
            next_hop_mac,
            "next_hop_mac",
            self.next_hop_mac,
        )?;
        if let Some(theirs) = self.pkey {
            let ours = *pkey.get_or_insert(theirs);
            ensure!(
                ours | FULL_MEMBER == theirs | FULL_MEMBER,
                "--pkey is {ours:#06x}, but the peer's pkey is {theirs:#06x}"
            );
        }
        agree("--mtu", path_mtu, "mtu", self.mtu)?;
        *path_mtu = path_mtu.or(self.usual_mtu);
        if let Some(max_mtu) = self.max_mtu {
            let mtu = *path_mtu.get_or_insert(max_mtu.min(port_mtu));
            ensure!(
                mtu <= max_mtu,
                "the MTU is {mtu}, but the peer's max_mtu is {max_mtu}"
            );
        }

        let gid = match (self.gid, self.ip) {
            (Some(gid), Some(ip)) if gid != ip => bail!("the peer's gid and ip differ"),
            (gid, ip) => gid.or(ip).unwrap_or_default(),
        };
        let lid = self.lid.unwrap_or(0);
        ensure!(
            gid != Gid::default() || lid != 0,
            "the peer has no gid, ip or lid other than 0"
        );
        Ok(Peer {
            gid,
            lid,
            qpn: self.qpn.context("the peer has no qpn")?,
            send_psn: self.send_psn.context("the peer has no send_psn")?,
        })
    }
}

/// Whether a record means something by this name, even if it is refused as unclear.
pub fn is_field(name: &str) -> bool {
    name == "psn" || NAMES.split(", ").any(|known| known == field_of(name))
}

fn field_of(name: &str) -> &str {
    match name {
        "addr" | "vaddr" => "base",
        name => name,
    }
}

fn vlan(text: &str) -> Result<u16, String> {
    match number(text)? {
        id @ ..4095 => Ok(id),
        _ => Err("expected 0 to 4094, or null".into()),
    }
}

fn is_unreliable(text: &str) -> Result<bool, &'static str> {
    match &*text.trim().to_lowercase() {
        "rc" => Ok(false),
        "uc" => Ok(true),
        _ => Err("expected rc or uc"),
    }
}

pub fn rights(text: &str) -> Result<Rights, &'static str> {
    let right = |word| match word {
        "" | "none" => Ok(Rights::empty()),
        "read" | "r" => Ok(Rights::REMOTE_READ),
        "write" | "w" => Ok(Rights::REMOTE_WRITE),
        "rw" => Ok(Rights::REMOTE_READ | Rights::REMOTE_WRITE),
        "atomic" => Ok(Rights::REMOTE_ATOMIC),
        _ => Err("expected some of read, write and atomic"),
    };
    // The rest of a list may be on the next lines, which would pass for prose.
    let is_empty = !text.contains(char::is_alphanumeric) && text != "[]";
    if is_empty || text.contains('[') != text.contains(']') {
        return Err("expected none, or some of read, write and atomic, on one line");
    }
    let text = text.to_lowercase();
    text.split(|c: char| !c.is_alphanumeric())
        .map(right)
        .collect()
}

fn agree<T: Copy + PartialEq + Display>(
    option: &str,
    ours: &mut Option<T>,
    field: &str,
    theirs: Option<T>,
) -> Result<()> {
    if let Some(theirs) = theirs {
        let ours = *ours.get_or_insert(theirs);
        ensure!(
            ours == theirs,
            "{option} is {ours}, but the peer's {field} is {theirs}"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::qp::peer_text::parse;

    fn apply(fields: &str, mut options: ConnectOptions) -> Result<(Peer, ConnectOptions)> {
        let json = format!(r#"{{"qpn": 0, "send_psn": 7, {fields}}}"#);
        let peer = parse(json.as_bytes())?.apply(2048, &mut options)?;
        Ok((peer, options))
    }

    #[test]
    fn our_record_serves_as_a_peers() {
        let gid: Gid = "192.0.2.7".parse().unwrap();
        let local = LocalRecord {
            gid,
            ip: Some(gid.to_ip()),
            mac: Some(Mac([2; 6])),
            vlan: None,
            lid: 0,
            qpn: 17,
            send_psn: 5,
            mtu: None,
            max_mtu: 1024,
            transport: None,
            pkey: None,
        };
        let record = parse(&serde_json::to_vec(&local).unwrap()).unwrap();
        let mut options = ConnectOptions::default();
        let peer = record.apply(4096, &mut options).unwrap();
        assert_eq!(
            peer,
            Peer {
                gid,
                lid: 0,
                qpn: 17,
                send_psn: 5
            }
        );
        assert_eq!(
            options,
            ConnectOptions {
                path_mtu: Some(1024),
                ..Default::default()
            }
        );
    }

    #[test]
    fn the_peer_may_choose_the_mtu_and_our_psn() {
        let fields = r#""ip": "192.0.2.7", "expected_psn": 0, "mtu": 4096"#;
        let (peer, options) = apply(fields, Default::default()).unwrap();
        assert_eq!((peer.send_psn, options.local_send_psn), (7, Some(0)));
        // Past the port's MTU: the kernel must refuse it, so it is not lowered here.
        assert_eq!(options.path_mtu, Some(4096));

        let (_, options) = apply(r#""lid": 3, "max_mtu": 4096"#, Default::default()).unwrap();
        assert_eq!(options.path_mtu, Some(2048));
    }

    #[test]
    fn a_pkey_agrees_whatever_its_membership() {
        let pkey = |pkey| {
            let options = ConnectOptions {
                pkey,
                ..Default::default()
            };
            apply(r#""lid": 3, "pkey": "0x8012""#, options).map(|(_, options)| options.pkey)
        };
        assert_eq!(pkey(None).unwrap(), Some(0x8012));
        assert_eq!(pkey(Some(0x12)).unwrap(), Some(0x12));
        let message = pkey(Some(0x8013)).unwrap_err().to_string();
        assert_eq!(message, "--pkey is 0x8013, but the peer's pkey is 0x8012");
    }

    #[test]
    fn only_a_stated_transport_is_held_against_ours() {
        for (text, fits) in [
            ("qpn=1", [true, true]),
            ("transport=RC", [true, false]),
            ("transport=uc", [false, true]),
        ] {
            let record = parse(text.as_bytes()).unwrap();
            assert_eq!(
                [false, true].map(|uc| record.check_transport(uc).is_ok()),
                fits
            );
        }
    }

    #[test]
    fn no_vlan_differs_from_an_unknown_one() {
        let vlans =
            ["qpn=1", "vlan=null", "vlan=7"].map(|text| parse(text.as_bytes()).unwrap().vlan);
        assert_eq!(vlans, [None, Some(None), Some(Some(7))]);
        assert_eq!(
            parse(b"mac=02:02:02:02:02:02").unwrap().mac,
            Some(Mac([2; 6]))
        );
    }

    #[test]
    fn what_is_missing_misspelt_or_at_odds_is_named() {
        let options = ConnectOptions {
            path_mtu: Some(1024),
            ..Default::default()
        };
        for (fields, words) in [
            (r#""mtu": 1024"#, "no gid"),
            (r#""lid": 3, "expect_psn": 1"#, "expect_psn"),
            (r#""lid": 3, "mtu": 512"#, "--mtu is 1024"),
            (r#""lid": 3, "max_mtu": 512"#, "max_mtu is 512"),
            (r#""gid": "192.0.2.7", "ip": "192.0.2.8""#, "differ"),
        ] {
            let message = apply(fields, options).unwrap_err().to_string();
            assert!(message.contains(words), "{message}");
        }
    }
}
