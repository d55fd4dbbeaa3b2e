// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers for the RDMA core. Nothing here knows of Ferry.
//!
//! Two rules make them safe:
//!
//! - Every hardware object holds a [`Claim`] on its [`Device`], and the device's removal waits for
//!   the last claim to go. A [`Buffer`] holds none: removal unmaps it and leaves its memory alone.
//! - A posted request moves its buffers into the [`QueuePair`], which gives them back only when the
//!   device has finished with them. If it fails to say so, their memory is leaked.

mod addr;
mod attachment;
mod block_pages;
mod buffer;
mod builder;
mod chain;
mod client;
mod cm;
mod cm_device;
mod cm_event;
mod cm_settle;
mod cq;
mod device;
mod dma;
mod dma_list;
mod dmabuf;
mod fast_reg;
mod gid;
mod grant_table;
mod handshake;
mod key_age;
mod landing;
mod leaks;
mod limits;
mod mr;
mod mtu;
mod operation;
mod outbound;
mod page_io;
mod page_list;
mod page_table;
mod pages;
mod partition;
mod path;
mod pd;
mod pinned;
mod port;
mod probe;
mod provider;
mod qp;
mod recv;
mod revoked;
mod send;
mod send_ring;

pub(crate) use addr::{
    interface_with_address,
    read_address,
    resolve_mac,
    RawAddress, //
};
pub(crate) use attachment::BATCH;
pub(crate) use block_pages::pieces_of;
pub use buffer::Buffer;
pub(crate) use buffer::MAX_CHUNK;
pub(crate) use client::{
    Change,
    DeviceWatcher,
    IbClient, //
};
pub(crate) use cm::{
    CmEvents,
    CmId,
    ConnParams,
    Incoming, //
};
pub(crate) use cm_event::{
    CmEvent,
    Offer, //
};
pub use cm_event::{
    CmFailure,
    PrivateData, //
};
pub use cq::{
    Event,
    Status, //
};
pub(crate) use cq::{
    QueueEvents,
    Side, //
};
pub(crate) use device::Claim;
pub use device::Device;
pub(crate) use dmabuf::DmaBuf;
pub(crate) use gid::HeldGid;
pub use gid::{
    Gid,
    GidEntry,
    GidType, //
};
pub(crate) use grant_table::{
    GrantKeys,
    GrantTable, //
};
pub use landing::Extra;
pub(crate) use landing::Landing;
pub use leaks::Leaks;
pub use limits::Features;
pub(crate) use limits::Limits;
pub(crate) use mr::{
    Granted,
    Regions, //
};
pub use mr::{
    Region,
    RegionRange,
    Remote,
    Rights, //
};
pub use mtu::Mtu;
pub use operation::{
    Action,
    Operation,
    Payload,
    Ranges, //
};
pub(crate) use page_io::FastRegs;
pub(crate) use page_list::{
    pages_spanned,
    walk,
    Shape,
    Use, //
};
pub use page_list::{
    PageList,
    RawPages, //
};
pub use pages::Pages;
pub(crate) use partition::Partition;
pub(crate) use path::{
    Path,
    MAX_GID_INDEX, //
};
pub(crate) use pd::{
    ProtectionDomain,
    RegionError, //
};
pub(crate) use port::Ports;
pub use port::{
    Port,
    Transport, //
};
pub(crate) use probe::{
    Position,
    Probe, //
};
pub(crate) use provider::Provider;
pub(crate) use qp::{
    Capacity,
    QueuePair,
    FAST_REG_REQUESTS,
    GRANT_REQUESTS, //
};
pub(crate) use recv::ReceiveQueue;
pub(crate) use send::{
    Completed,
    Entry,
    SendQueue, //
};
