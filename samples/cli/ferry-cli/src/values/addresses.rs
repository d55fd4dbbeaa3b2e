// SPDX-License-Identifier: GPL-2.0

//! The ways to write an address. Nothing here asks the system.

use std::net::{IpAddr, Ipv4Addr};

use ferry::{Gid, Mac};

use super::numbers::{is_hex, number};

const EXPECTED: &str = "expected an IP address, a GID or a name, such as 192.0.2.7 or node7";

/// `HOST%ZONE/PREFIX:PORT`, where only the host is needed.
#[derive(Debug, PartialEq)]
pub struct Written<'a> {
    pub host: &'a str,
    /// `None` if the host is a name.
    pub ip: Option<IpAddr>,
    pub zone: Option<&'a str>,
    pub port: Option<u16>,
}

impl<'a> Written<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        let (host, port) = split_port(text.trim())?;
        let port = port.map(number).transpose();
        let port = port.map_err(|problem| format!("the port: {problem}"))?;
        let (host, prefix) = split_at(host, '/');
        let (host, zone) = split_at(host, '%');
        let ip = literal(host)?;
        match (ip, prefix) {
            (Some(ip), Some(prefix)) => check_prefix(ip, prefix)?,
            (Some(_), None) => {}
            (None, None) if zone.is_none() && is_name(host) => {}
            (None, _) => return Err(EXPECTED.into()),
        }
        Ok(Self {
            host,
            ip,
            zone,
            port,
        })
    }
}

fn split_at(text: &str, mark: char) -> (&str, Option<&str>) {
    let parts = text.split_once(mark);
    parts.map_or((text, None), |(before, after)| (before, Some(after)))
}

fn split_port(text: &str) -> Result<(&str, Option<&str>), &'static str> {
    if let Some(text) = text.strip_prefix('[') {
        return match text.split_once(']').ok_or(EXPECTED)? {
            (host, "") => Ok((host, None)),
            (host, rest) => Ok((host, Some(rest.strip_prefix(':').ok_or(EXPECTED)?))),
        };
    }
    Ok(match text.rsplit_once(':') {
        // The last group of a bare IPv6 address is no port.
        Some((host, port)) if !host.contains(':') || host.contains(['%', '/']) => {
            (host, Some(port))
        }
        _ => (text, None),
    })
}

/// The resolver would read `192.0.2`, `192.0.2.010` and `0xc0000207` as other addresses than meant.
fn is_name(text: &str) -> bool {
    let last = text.trim_end_matches('.').rsplit('.').next().unwrap_or("");
    let is_number =
        last.bytes().all(|c| c.is_ascii_digit()) || last.to_lowercase().starts_with("0x");
    !is_number
        && text
            .chars()
            .all(|c| c.is_alphanumeric() || "-_.".contains(c))
}

/// An IP address, which includes a GID as sysfs shows it, or a GID's 32 digits or 16 bytes.
fn literal(text: &str) -> Result<Option<IpAddr>, String> {
    let text = text.to_ascii_lowercase();
    let hexadecimal = |digits: &str| {
        let gid = u128::from_str_radix(digits, 16).ok()?;
        (digits.len() == 32 && is_hex(digits)).then_some(Gid(gid.to_be_bytes()))
    };
    let pairs = text.split(':').all(|pair| pair.len() == 2);
    let pairs = pairs.then(|| hexadecimal(&text.replace(':', ""))).flatten();
    let gid = match (decimal_gid(&text), pairs) {
        (Some(one), Some(other)) if one != other => {
            return Err(format!(
                "these 16 bytes are {one} in decimal and {other} in hexadecimal; write which"
            ));
        }
        (decimal, pairs) => decimal.or(pairs),
    };
    let gid = gid.or_else(|| hexadecimal(text.strip_prefix("0x").unwrap_or(&text)));
    Ok(gid.or_else(|| text.parse().ok()).map(Gid::to_ip))
}

/// A GID as perftest prints it: 16 decimal bytes between colons.
pub fn decimal_gid(text: &str) -> Option<Gid> {
    let byte = |digits: &str| digits.parse().ok().filter(|_| is_hex(digits));
    let bytes: Option<Vec<u8>> = text.split(':').map(byte).collect();
    bytes?.try_into().ok().map(Gid)
}

/// `192.0.2.1/24` is a host as `ip address` shows it, but `192.0.2.0/24` is its network.
fn check_prefix(ip: IpAddr, prefix: &str) -> Result<(), String> {
    let (bits, width) = match ip {
        IpAddr::V4(ip) => (ip.to_bits().into(), 32u32),
        IpAddr::V6(ip) => (ip.to_bits(), 128),
    };
    let mask = prefix.parse::<Ipv4Addr>().ok().filter(|_| ip.is_ipv4());
    let length = mask.map(|mask| mask.to_bits().leading_ones());
    let length = length.or(prefix.parse().ok());
    match length.and_then(|length| width.checked_sub(length)) {
        None => Err(format!("expected a prefix length of up to {width} after /")),
        Some(spare @ 2..) if bits.trailing_zeros() >= spare => {
            Err("that is a network; give the address of one host in it".into())
        }
        Some(_) => Ok(()),
    }
}

/// An Ethernet address: 6 pairs of digits with `:` or `-` between, 3 groups with `.`, or one group.
pub fn mac(text: &str) -> Result<Mac, String> {
    let text = text.trim().to_ascii_lowercase();
    let groups: Vec<_> = text
        .trim_start_matches("0x")
        .split([':', '-', '.'])
        .collect();
    let is_even = |group: &&str| is_hex(group) && group.len() * groups.len() == 12;
    match u64::from_str_radix(&groups.concat(), 16).map(u64::to_be_bytes) {
        Ok([_, _, bytes @ ..])
            if matches!(groups.len(), 1 | 3 | 6) && groups.iter().all(is_even) =>
        {
            Ok(Mac(bytes))
        }
        _ => Err("expected an Ethernet address such as 02:00:5e:10:00:01".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_many_spellings() {
        for text in [
            "192.0.2.7",
            "192.0.2.7/24",
            "192.0.2.7/255.255.255.0",
            "[::FFFF:192.0.2.7]",
            "0000:0000:0000:0000:0000:ffff:c000:0207\n",
            "00000000000000000000ffffc0000207",
            "0x00000000000000000000FFFFC0000207",
            "00:00:00:00:00:00:00:00:00:00:255:255:192:00:02:07",
            "00:00:00:00:00:00:00:00:00:00:FF:FF:C0:00:02:07",
        ] {
            let Written { ip, port, .. } = Written::parse(text).expect(text);
            assert_eq!((ip, port), (Some([192, 0, 2, 7].into()), None), "{text}");
        }
    }

    #[test]
    fn the_zone_and_the_port_come_apart() {
        for (text, parts) in [
            ("fe80::1:2", ("fe80::1:2", None, None)),
            ("fe80::1%eth0.7/64", ("fe80::1", Some("eth0.7"), None)),
            ("fe80::1%eth0:9", ("fe80::1", Some("eth0"), Some(9))),
            ("[fe80::1%2]:0x10", ("fe80::1", Some("2"), Some(16))),
            ("192.0.2.0/31:9", ("192.0.2.0", None, Some(9))),
            ("7th-node.example.:9", ("7th-node.example.", None, Some(9))),
        ] {
            let written = Written::parse(text).expect(text);
            assert_eq!((written.host, written.zone, written.port), parts);
        }
    }

    #[test]
    fn what_is_not_one_address_is_refused() {
        for (text, words) in [
            ("", "expected an IP"),
            ("0xc0000207", "expected an IP"),
            ("192.0.2", "expected an IP"),
            ("192.0.2.010", "expected an IP"),
            ("node7/24", "expected an IP"),
            ("[::1]9", "expected an IP"),
            ("192.0.2.7:65536", "the port"),
            ("192.0.2.7/33", "up to 32"),
            ("192.0.2.0/24", "a network"),
            ("2001:db8::/64", "a network"),
            (
                "32:01:00:00:00:00:00:00:00:00:00:00:00:00:00:16",
                "2001::10 in decimal and 3201::16 in hexadecimal",
            ),
        ] {
            let message = Written::parse(text).expect_err(text);
            assert!(message.contains(words), "{text}: {message}");
        }
    }

    #[test]
    fn a_mac_has_any_usual_separator() {
        for text in [
            "02:00:5e:10:00:01",
            "02-00-5E-10-00-01",
            "0200.5e10.0001",
            "0x02005E100001",
        ] {
            assert_eq!(mac(text), Ok(Mac([2, 0, 0x5e, 0x10, 0, 1])), "{text}");
        }
        for bad in ["", "2:0:5e:10:0:1", "+2005e100001", "192.168.100.200"] {
            assert!(mac(bad).is_err(), "{bad}");
        }
    }
}
