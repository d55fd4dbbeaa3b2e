// SPDX-License-Identifier: GPL-2.0

//! Exports a file or a block device to `ferry_disk_client`. It does not ask who connects.

#![deny(unsafe_code)]

#[macro_use]
mod parameter;
mod protocol;
#[allow(unsafe_code)]
mod store;

use core::net::IpAddr;
use ferry::{CallServer, Direction::*, Incoming, Listen, NetNamespace, Registration, Service};
use kernel::{
    prelude::*,
    sync::{new_spinlock, Arc, SpinLock},
};
use protocol::{Op, MAX_BYTES};
use store::{Buffer, Store};

module! {
    type: DiskServer,
    name: "ferry_disk_server",
    description: "Ferry sample: exports a file or a block device",
    license: "GPL",
    params: {
        port: u16 {
            default: crate::protocol::PORT,
            description: "Port to listen on",
        },
        outage_ms: u32 {
            default: 0,
            description: "How long to wait for a client that has no path; 0 is 10 minutes",
        },
    },
}

text_parameter!(path, b"parm=path:The file or block device to export\0");
text_parameter!(listen, b"parm=listen:Local address; default 0.0.0.0\0");

/// Requests of one client that the store has at once.
const WORKERS: u32 = 16;
/// More than one, so that a host that has restarted need not wait for its old session's end.
const CLIENTS: u32 = 4;

#[pin_data]
struct Export {
    store: Store,
    /// One for each handler that can run, so no request fails for want of memory.
    #[pin]
    buffers: SpinLock<KVec<Buffer>>,
}

impl Export {
    fn transfer(&self, op: Op, at: u64, len: usize, call: &mut Incoming<'_>) -> Result {
        let store = &self.store;
        let end = at.checked_add(len as u64).ok_or(ERANGE)?;
        if end > store.size || len > MAX_BYTES {
            return Err(ERANGE);
        } else if (at | end) & (store.block - 1) != 0 {
            return Err(EINVAL);
        }
        let mut buffer = self.buffers.lock().pop().ok_or(EBUSY)?;
        let result = if let Op::Read = op {
            let read = store.read(at, &mut buffer, len);
            read.and_then(|()| buffer.exchange(call, FromServer, len))
        } else {
            let through = matches!(op, Op::WriteThrough);
            let fetched = buffer.exchange(call, ToServer, len);
            fetched.and_then(|()| store.write(at, &mut buffer, len, through))
        };
        if !buffer.is_lost {
            self.buffers.lock().push_within_capacity(buffer)?;
        }
        result
    }
}

impl Service for Export {
    fn call(&self, request: &[u8], call: &mut Incoming<'_>) -> Result {
        let (op, at) = Op::parse(request)?;
        match (op, call.bulk()) {
            (Op::Describe, None) => {
                call.reply(&self.store.size.to_le_bytes())?;
                call.reply(&self.store.block.to_le_bytes())
            }
            (Op::Flush, None) => self.store.flush(),
            (Op::Read, Some((FromServer, len)))
            | (Op::Write | Op::WriteThrough, Some((ToServer, len))) => {
                self.transfer(op, at, len, call)
            }
            _ => Err(EINVAL),
        }
    }
}

// Fields are dropped in this order.
struct DiskServer {
    _server: CallServer,
    _registration: Registration,
}

impl kernel::Module for DiskServer {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let ip = listen().unwrap_or(c"0.0.0.0").to_str()?.parse::<IpAddr>();
        let ip = ip.map_err(|_| refuse!(EINVAL, "listen is no IP address\n"))?;
        let at = Listen::at((ip, module_parameters::port.value()).into());
        let path = path().ok_or_else(|| refuse!(EINVAL, "path=FILE is missing\n"))?;
        let store = Store::open(path).map_err(|error| refuse!(error, "{path}: {error:?}\n"))?;
        if store.size == 0 {
            return Err(refuse!(EINVAL, "{path} is smaller than a block\n"));
        }

        let mut buffers = KVec::new();
        for _ in 0..WORKERS * CLIENTS {
            buffers.push(Buffer::new()?, GFP_KERNEL)?;
        }
        let export = pin_init!(Export { store, buffers <- new_spinlock!(buffers) });
        let export = Arc::pin_init(export, GFP_KERNEL)?;
        let mut config = protocol::config(module_parameters::outage_ms.value());
        // Each client gets the depth that it asks for.
        (config.depth, config.workers, config.max_clients) = (1024, WORKERS, CLIENTS);
        let (registration, net) = (Registration::new(module)?, NetNamespace::initial());
        Ok(Self {
            _server: CallServer::new(&registration, &net, &at, &config, export)?,
            _registration: registration,
        })
    }
}
