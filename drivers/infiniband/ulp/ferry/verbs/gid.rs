// SPDX-License-Identifier: GPL-2.0

//! The GID table: a device's source addresses.

use super::{
    Claim,
    Ports,
    Transport, //
};
use crate::{
    os::NetNamespace,
    sys, //
};
use core::net::Ipv6Addr;
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::rcu, //
};

/// A global identifier. It is written as an IPv6 address, and on RoCE it is one.
pub type Gid = Ipv6Addr;

const NO_VLAN: u16 = 0xffff;

/// How packets from a GID are framed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GidType {
    /// Native InfiniBand.
    InfiniBand,
    /// Directly in Ethernet.
    RoceV1,
    /// In UDP.
    RoceV2,
    /// Not an address: the entry only names an iWARP port's interface.
    Iwarp,
}

/// A copy of one entry of a GID table.
#[derive(Clone, Copy)]
pub struct GidEntry {
    /// The port whose table it is in.
    pub port: u32,
    /// Its place in that table.
    pub index: u32,
    /// The address.
    pub gid: Gid,
    /// The framing.
    pub gid_type: GidType,
    /// The network interface, or 0 on InfiniBand.
    pub ifindex: u32,
    /// The interface's Ethernet address.
    pub mac: [u8; 6],
    /// The interface's VLAN.
    pub vlan: Option<u16>,
}

impl GidEntry {
    /// Whether both are the same source, even if it has moved within the table.
    pub(crate) fn is_same_source(&self, other: &Self) -> bool {
        (self.port, self.gid, self.gid_type, self.ifindex)
            == (other.port, other.gid, other.gid_type, other.ifindex)
    }
}

/// Keeps an entry's place in the table from being given to another address.
///
/// # Invariants
///
/// `raw` is a counted reference to an entry of the claimed device.
pub(crate) struct HeldGid<'a> {
    raw: *const sys::ib_gid_attr,
    claim: &'a Claim,
}

impl HeldGid<'_> {
    pub(super) fn as_raw(&self) -> *const sys::ib_gid_attr {
        self.raw
    }

    pub(super) fn claim(&self) -> &Claim {
        self.claim
    }

    pub(super) fn port_and_index(&self) -> (u32, u16) {
        // SAFETY: The entry is held, and these fields never change.
        unsafe { ((*self.raw).port_num, (*self.raw).index) }
    }

    pub(super) fn gid(&self) -> Gid {
        // SAFETY: The entry is held, its GID never changes, and that is plain bytes.
        unsafe { (*self.raw).gid.raw }.into()
    }

    /// The Ethernet address and the VLAN of its interface, if it has one.
    pub(super) fn link_layer(&self) -> Option<([u8; 6], u16)> {
        let (mut mac, mut vlan) = ([0; 6], NO_VLAN);
        // SAFETY: The entry is held, and `mac` has room for an Ethernet address.
        let status = unsafe { sys::rdma_read_gid_l2_fields(self.raw, &mut vlan, mac.as_mut_ptr()) };
        to_result(status).ok().map(|()| (mac, vlan))
    }

    /// Returns `None` if the entry's interface is gone, or in another namespace.
    fn describe(&self, net: &NetNamespace) -> Option<GidEntry> {
        let (port, index) = self.port_and_index();
        // SAFETY: The entry is held, and its type never changes.
        let raw_type = unsafe { (*self.raw).gid_type };
        let gid_type = match Ports(self.claim).transport(port).ok()? {
            Transport::InfiniBand => GidType::InfiniBand,
            Transport::Iwarp => GidType::Iwarp,
            Transport::Roce if raw_type == sys::IB_GID_TYPE_ROCE_UDP_ENCAP => GidType::RoceV2,
            Transport::Roce => GidType::RoceV1,
        };
        let (mut ifindex, mut mac, mut vlan) = (0, [0; 6], NO_VLAN);
        if gid_type != GidType::InfiniBand {
            ifindex = self.ifindex_in(net)?;
            (mac, vlan) = self.link_layer()?;
        }
        Some(GidEntry {
            port,
            index: index.into(),
            gid: self.gid(),
            gid_type,
            ifindex,
            mac,
            vlan: (vlan != NO_VLAN).then_some(vlan),
        })
    }

    fn ifindex_in(&self, net: &NetNamespace) -> Option<u32> {
        let _rcu = rcu::read_lock();
        // SAFETY: The entry is held, and RCU keeps its interface from being freed.
        unsafe {
            let interface = from_err_ptr(sys::rdma_read_gid_attr_ndev_rcu(self.raw)).ok()?;
            let here = sys::ferry_shim_dev_net(interface) == net.as_ptr();
            here.then(|| sys::ferry_shim_dev_ifindex(interface).unsigned_abs())
        }
    }
}

impl Drop for HeldGid<'_> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, this gives back a count that we own.
        unsafe { sys::rdma_put_gid_attr(self.raw) };
    }
}

impl<'a> HeldGid<'a> {
    /// The entries of all ports that `net` may use.
    pub(crate) fn usable(
        claim: &'a Claim,
        net: &'a NetNamespace,
    ) -> Result<impl Iterator<Item = (GidEntry, HeldGid<'a>)>> {
        let open = Ports(claim).is_open_to(net);
        let held = Self::all(claim)?.filter(move |_| open);
        Ok(held.filter_map(|held| Some((held.describe(net)?, held))))
    }

    /// The entries of all ports and namespaces.
    pub(super) fn all(claim: &'a Claim) -> Result<impl Iterator<Item = Self>> {
        Ok(Self::used_places(claim)?
            .into_iter()
            .filter_map(move |place| {
                let index = place.gid_index.try_into().ok()?;
                // SAFETY: The claim keeps the device valid, and the call checks port and index.
                let raw = unsafe { sys::rdma_get_gid_attr(claim.as_raw(), place.port_num, index) };
                // INVARIANT: `rdma_get_gid_attr` took the count.
                Some(HeldGid {
                    raw: from_err_ptr(raw.cast_mut()).ok()?,
                    claim,
                })
            }))
    }

    /// Tables are large and sparse, so ask which places are in use.
    fn used_places(claim: &Claim) -> Result<KVVec<sys::ib_uverbs_gid_entry>> {
        for room in [16, 256, 4096, 65536] {
            let mut places = KVVec::from_elem(Default::default(), room, GFP_KERNEL)?;
            // SAFETY: The claim keeps the device valid, and `places` has `room` elements.
            let count =
                unsafe { sys::rdma_query_gid_table(claim.as_raw(), places.as_mut_ptr(), room) };
            // It fails only for lack of room.
            if let Ok(count) = usize::try_from(count) {
                places.truncate(count);
                return Ok(places);
            }
        }
        Err(ENOMEM)
    }
}
