// SPDX-License-Identifier: GPL-2.0

//! IP addresses with ports: their form in the ABI, and trying each one that a name has.

use std::net::{IpAddr, SocketAddr, SocketAddrV6, ToSocketAddrs};

use crate::operation::Operation;
use crate::{sys, Errno, Error, Gid, Result};

impl From<SocketAddr> for sys::ferry_address {
    fn from(address: SocketAddr) -> Self {
        Self {
            ip: Gid::from(address.ip()).0,
            port: address.port(),
            scope_id: match address {
                SocketAddr::V4(_) => 0,
                SocketAddr::V6(address) => address.scope_id(),
            },
            reserved: 0,
        }
    }
}

impl From<sys::ferry_address> for SocketAddr {
    fn from(raw: sys::ferry_address) -> Self {
        match Gid(raw.ip).to_ip() {
            IpAddr::V4(ip) => (ip, raw.port).into(),
            IpAddr::V6(ip) => SocketAddrV6::new(ip, raw.port, 0, raw.scope_id).into(),
        }
    }
}

/// The ABI has all zeros for an address that is not known.
pub(crate) fn known(raw: sys::ferry_address) -> Option<SocketAddr> {
    (raw != Default::default()).then(|| raw.into())
}

/// Returns the first success of `attempt`, or else the failure that got furthest.
pub(crate) fn try_each<T>(
    addresses: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> Result<T>,
) -> Result<T> {
    let unresolved = |why: String| Error::new(Operation::Resolve(why), Errno::INVAL);
    // A name often has addresses off the RDMA fabric too, and their errors say the least.
    let off_fabric =
        |error: &Error| matches!(error.errno(), Errno::ADDRNOTAVAIL | Errno::NETUNREACH);

    let mut failure = None;
    for address in addresses
        .to_socket_addrs()
        .map_err(|error| unresolved(error.to_string()))?
    {
        match attempt(address) {
            Ok(value) => return Ok(value),
            Err(error) if failure.as_ref().is_none_or(off_fabric) => failure = Some(error),
            Err(_) => {}
        }
    }
    Err(failure.unwrap_or_else(|| unresolved("it has no address".into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_survive_the_abi() {
        for text in ["192.0.2.1:7471", "0.0.0.0:0", "[::]:1", "[fe80::1%3]:65535"] {
            let address: SocketAddr = text.parse().unwrap();
            assert_eq!(SocketAddr::from(sys::ferry_address::from(address)), address);
        }
    }

    #[test]
    fn the_failure_that_got_furthest_is_reported() {
        let errnos = [Errno::NETUNREACH, Errno::CONNREFUSED, Errno::ADDRNOTAVAIL];
        let addresses = [0, 1, 2].map(|port| SocketAddr::from(([192, 0, 2, 1], port)));
        let result: Result<()> = try_each(&addresses[..], |address| {
            let errno = errnos[usize::from(address.port())];
            Err(Error::new(Operation::Dial(address), errno))
        });
        assert_eq!(result.unwrap_err().errno(), Errno::CONNREFUSED);
    }
}
