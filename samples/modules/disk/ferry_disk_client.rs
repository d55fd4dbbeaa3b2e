// SPDX-License-Identifier: GPL-2.0

//! `/dev/ferrydisk0`: the disk that a `ferry_disk_server` exports, over one path or several.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod block;
#[macro_use]
mod parameter;
mod protocol;
#[allow(unsafe_code)]
mod queue;

use core::net::SocketAddr;
use ferry::{Call, Caller, Dial, NetNamespace, OwnedCaller, Registration};
use kernel::{prelude::*, sync::Arc};
use protocol::{number, Op, PORT};
use queue::{Queue, Slots};

module! {
    type: DiskClient,
    name: "ferry_disk_client",
    description: "Ferry sample: a network block device",
    license: "GPL",
    params: {
        depth: u32 {
            default: 64,
            description: "Requests in flight",
        },
        outage_ms: u32 {
            default: 0,
            description: "How long requests wait while no path is up; 0 is 10 minutes",
        },
    },
}

text_parameter!(
    server,
    b"parm=server:ADDR[:PORT][@LOCAL] of each path, with commas between\0"
);

fn parse_route(text: &str) -> Result<Dial<'static>> {
    let address = |text: &str, port| {
        let bare = text.parse().map(|ip| SocketAddr::new(ip, port));
        let parsed = bare.or_else(|_| text.parse());
        parsed.map_err(|_| refuse!(EINVAL, "server: '{text}' is no IP address\n"))
    };
    let mut parts = text.splitn(2, '@');
    let mut dial = Dial::to(address(parts.next().unwrap_or(text), PORT)?);
    dial.local = parts.next().map(|local| address(local, 0)).transpose()?;
    Ok(dial)
}

// Fields are dropped in this order, so no request is left to hold up the disk's removal.
struct DiskClient {
    _caller: OwnedCaller,
    _disk: block::Disk<Queue>,
    _registration: Registration,
}

impl kernel::Module for DiskClient {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let text = server().ok_or_else(|| refuse!(EINVAL, "server=ADDR is missing\n"))?;
        let mut routes = text.to_str()?.split(',').map(parse_route);
        let mut config = protocol::config(module_parameters::outage_ms.value());
        config.depth = module_parameters::depth.value();
        let resolved = config.resolve();
        let depth = resolved.map_err(|error| refuse!(error, "depth is too large\n"))?;
        let (depth, net) = (depth.depth, NetNamespace::initial());

        let registration = Registration::new(module)?;
        let slots = Arc::new(Slots::new(depth)?, GFP_KERNEL)?;
        let first = routes.next().ok_or(EINVAL)??;
        let owned = Caller::connect(&registration, &net, &first, &config, slots.clone())?;
        for route in routes {
            let Dial { peer, local, .. } = route?;
            owned.session().add_route(peer, local)?;
        }

        let (describe, mut reply) = (Op::Describe.at(0), [0; 16]);
        let reply = owned.call(Call::new(&describe), &mut reply).result?;
        let (size, block) = reply.split_at_checked(8).ok_or(EINVAL)?;
        let caller = Arc::clone(&owned);
        let queue = Arc::new(Queue { caller, slots }, GFP_KERNEL)?;
        Ok(Self {
            _disk: block::Disk::add(queue, depth, number(size)?, number(block)?.try_into()?)?,
            _caller: owned,
            _registration: registration,
        })
    }
}
