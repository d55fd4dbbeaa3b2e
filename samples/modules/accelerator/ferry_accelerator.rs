// SPDX-License-Identifier: GPL-2.0

//! A software accelerator with no connection manager, whose host sets up its queue pair.
//!
//! A request is an 8-byte header and a payload. The answer is that header, and then the CRC-32 of
//! the whole request in little-endian order. `Engine` plays the hardware, and `Driver` is what the
//! driver of a real device would write.

#![deny(unsafe_code)]

#[path = "../glue.rs"]
mod glue;

use ferry::{
    Buffer,
    Channel,
    Client,
    Config,
    Handler,
    OwnedConnection,
    Parcel,
    Peer,
    Registration,
    RemoteAddress,
    RemoteContext,
    RemoteQp,
    Sent,
    Source, //
};
use kernel::{
    module::this_module,
    new_spinlock_irq,
    prelude::*,
    sync::{
        Arc,
        SpinLockIrq, //
    }, //
};

module! {
    type: Library,
    name: "ferry_accelerator",
    authors: ["The Ferry developers"],
    description: "Ferry sample: a software device that computes CRC-32",
    license: "GPL",
    params: {
        reset_every: u64 {
            default: 0,
            description: "Lose the queue pair after this many answers on it; 0 is never",
        },
    },
}

/// The size of a request's header.
pub const HEADER_SIZE: usize = 8;
/// The largest request, with its header.
pub const MAX_REQUEST: u32 = 2048;
const DEPTH: u32 = 16;

/// A request stays until its answer has gone, so each one that arrives finds a spare buffer.
struct Buffers {
    spare: KVec<Buffer>,
    requests: KVec<Parcel>,
    answered: u64,
    /// A request has been thrown away, and the queue pair goes after the last answer.
    resetting: bool,
}

#[pin_data]
struct Engine {
    #[pin]
    buffers: SpinLockIrq<Buffers>,
}

impl Engine {
    fn answer(&self, connection: &Channel, request: Parcel) -> Result {
        let mut header = [0; HEADER_SIZE];
        request.read_at(0, &mut header)?;
        let crc = glue::crc32(request.slices());

        let mut buffers = self.buffers.lock();
        if buffers.answered > 0 && buffers.answered == module_parameters::reset_every.value() {
            buffers.resetting = true;
            return match buffers.requests.is_empty() {
                true => Err(ECONNRESET),
                false => Ok(()),
            };
        }
        buffers.answered += 1;
        buffers.requests.push_within_capacity(request)?;
        let mut answer = buffers.spare.pop().ok_or(ENOBUFS)?;
        drop(buffers);

        answer.clear();
        answer.append(&header)?;
        answer.append(&crc.to_le_bytes())?;
        let sent = connection.send(0, answer.into());
        sent.map_err(|refused| refused.error)
    }
}

impl Handler for Engine {
    fn received(&self, connection: &Channel, request: Parcel) {
        // As in a real reset, the queue pair goes with its requests, and nobody tells the host.
        if self.answer(connection, request).is_err() {
            connection.close();
        }
    }

    fn sent(&self, connection: &Channel, sent: Sent) {
        let mut buffers = self.buffers.lock();
        if let (Some(answer), Some(request)) = (sent.payload.body, buffers.requests.pop()) {
            let _ = buffers.spare.push_within_capacity(answer);
            connection.recycle(request);
        }
        let reset = buffers.resetting && buffers.requests.is_empty();
        drop(buffers);
        if reset {
            connection.close();
        }
    }
}

struct Driver {
    client: Client,
    port: Source,
    /// The device's queue pair, and its view of the host.
    queue_pair: Option<(OwnedConnection, Peer)>,
}

impl RemoteQp for Driver {
    fn create(&mut self, context: &RemoteContext) -> Result<RemoteAddress> {
        let config = Config {
            max_message: MAX_REQUEST,
            send_depth: DEPTH,
            recv_depth: DEPTH,
            // A device that is switched off sends no more answers.
            linger_ms: 1,
            ..Config::default()
        };
        let buffers = Buffers {
            spare: KVec::with_capacity(DEPTH as usize, GFP_KERNEL)?,
            requests: KVec::with_capacity(DEPTH as usize, GFP_KERNEL)?,
            answered: 0,
            resetting: false,
        };
        let engine = pin_init!(Engine { buffers <- new_spinlock_irq!(buffers) });
        let engine = Arc::pin_init(engine, GFP_KERNEL)?;
        let connection = (self.client).fixed(self.port.clone(), &config, None, engine.clone())?;
        for _ in 0..DEPTH {
            let answer = connection.alloc_buffer(HEADER_SIZE + size_of::<u32>())?;
            engine.buffers.lock().spare.push_within_capacity(answer)?;
        }

        let host = Peer {
            gid: Some(context.host_gid),
            mac: Some(context.host_mac),
            qpn: context.host_qpn,
            recv_psn: context.host_send_psn,
            send_psn: Some(context.remote_send_psn),
            mtu: Some(context.mtu),
            pkey: Some(context.pkey),
            retry_count: Some(context.retry_count),
            rnr_retry: Some(context.rnr_retry),
            traffic_class: context.traffic_class,
            ..Peer::default()
        };
        let endpoint = connection.endpoint()?;
        self.queue_pair = Some((connection, host));
        Ok(RemoteAddress {
            qpn: endpoint.qpn,
            gid: endpoint.source.gid,
            mac: endpoint.source.mac,
        })
    }

    fn activate(&mut self) -> Result {
        let (connection, host) = self.queue_pair.as_ref().ok_or(ENOENT)?;
        Ok(connection.connect(host)?)
    }

    fn deactivate(&mut self) {
        if let Some((connection, _)) = &self.queue_pair {
            // Not a reset, which would wait for the workqueue that this may be running on.
            connection.close();
        }
    }

    fn destroy(&mut self) {
        self.queue_pair = None;
    }
}

/// One accelerator. Dropping it switches it off, and sleeps.
pub struct Accelerator {
    registration: Registration,
    port: Source,
}

impl Accelerator {
    /// Makes one that sends and receives through `port`, which must be on RoCE. Sleeps.
    pub fn new(port: Source) -> Result<Self> {
        let registration = Registration::new(this_module::<LocalModule>())?;
        Ok(Self { registration, port })
    }

    /// The far end for one [`Client::programmed`] connection.
    pub fn queue_pair(&self) -> Result<KBox<dyn RemoteQp>> {
        let driver = Driver {
            client: Client::clone(&self.registration),
            port: self.port.clone(),
            queue_pair: None,
        };
        Ok(KBox::new(driver, GFP_KERNEL)?)
    }
}

struct Library;

impl kernel::Module for Library {
    fn init(_: &'static ThisModule) -> Result<Self> {
        Ok(Self)
    }
}
