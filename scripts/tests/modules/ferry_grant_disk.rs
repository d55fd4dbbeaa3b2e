// SPDX-License-Identifier: GPL-2.0

//! A disk in Rust whose peer moves the bytes of each request, through grants.
//!
//! The kernel crate tells no sector, so each request starts at the peer's first byte. Nor can it end
//! one with an error, so a request whose connection fails just ends.

use core::net::Ipv4Addr;
use ferry::{
    Channel,
    Config,
    Dial,
    Handler,
    IoGrant,
    NetNamespace,
    OwnedConnection,
    PageList,
    Parcel,
    Registration,
    Rights,
    Sent, //
};
use kernel::{
    block::mq::{
        gen_disk::{
            GenDisk,
            GenDiskBuilder, //
        },
        Operations,
        Request,
        TagSet, //
    },
    prelude::*,
    sync::{
        aref::ARef,
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    }, //
};

module! {
    type: GrantDisk,
    name: "ferry_grant_disk",
    authors: ["The Ferry developers"],
    description: "Tests grants over block requests",
    license: "GPL",
    params: {
        address: u32 {
            default: 0,
            description: "IPv4 address of the peer, such as 0xc0000201",
        },
        port: u16 {
            default: 0,
            description: "Its port",
        },
    },
}

/// Few, so that a request takes several grants.
const MAX_PAGES: u32 = 4;

#[derive(Default)]
struct State {
    /// While it is not granted.
    list: Option<PageList>,
    request: Option<ARef<Request<Queue>>>,
    grant: Option<IoGrant>,
    /// Where the request's next grant starts, if it needs one.
    next: Option<usize>,
}

impl State {
    /// Grants the request's bytes from `offset` on, and tells the peer.
    fn ask(&mut self, channel: &Channel, offset: usize) -> Result {
        let list = self.list.as_mut().ok_or(EBUSY)?;
        let request = self.request.as_ref().ok_or(EINVAL)?;
        // SAFETY: `queue_rq` fails only if nothing was granted, and clears the list first.
        let rest = unsafe { list.borrow_request(request, offset) }?;
        let (len, is_write) = (list.len(), list.is_readable());
        let rights = |read: bool| Rights {
            remote_read: read,
            remote_write: !read,
            ..Rights::default()
        };
        let mut grant = |read| {
            let granted = channel.grant(0, self.list.take().ok_or(EBUSY)?, rights(read));
            granted.map_err(|refused| {
                self.list = refused.payload.pages;
                refused.error
            })
        };
        if grant(!is_write).err() != Some(EACCES) {
            return Err(EIO);
        }
        let grant = grant(is_write)?;
        (self.grant, self.next) = (Some(grant), (rest > 0).then_some(offset + len));
        let (remote, mut command) = (grant.remote(), [0; 40]);
        let words = [
            remote.address,
            remote.rkey.into(),
            offset as u64,
            len as u64,
            is_write.into(),
        ];
        for (bytes, word) in command.chunks_mut(8).zip(words) {
            bytes.copy_from_slice(&word.to_le_bytes());
        }
        // The pages are out, so from here on the request can only end when they are back.
        if channel.queue_copy(1, &command).is_err() {
            channel.close();
        }
        channel.post_queued();
        Ok(())
    }

    fn let_go(&mut self) -> Option<ARef<Request<Queue>>> {
        self.list.as_mut()?.clear();
        self.request.take()
    }
}

#[pin_data]
struct Client {
    #[pin]
    state: SpinLockIrq<State>,
}

impl Handler for Client {
    fn received(&self, channel: &Channel, parcel: Parcel) {
        channel.recycle(parcel);
        let mut state = self.state.lock();
        // It cannot be ended while the peer has its pages.
        state.request = state
            .request
            .take()
            .and_then(|request| Request::end_ok(request).err());
        match state.grant.take().filter(|_| state.request.is_some()) {
            Some(grant) => channel.end_grant(grant),
            None => channel.close(),
        }
    }

    fn sent(&self, channel: &Channel, sent: Sent) {
        let Some(list) = sent.payload.pages else {
            return;
        };
        let mut state = self.state.lock();
        state.list = Some(list);
        let next = state.next.take().filter(|_| sent.result.is_ok());
        if next.is_none_or(|offset| state.ask(channel, offset).is_err()) {
            let request = state.let_go();
            drop(state);
            if let Some(request) = request {
                Request::complete(request);
            }
        }
    }
}

struct Queue {
    client: Arc<Client>,
    connection: OwnedConnection,
}

#[vtable]
impl Operations for Queue {
    type QueueData = KBox<Self>;

    fn queue_rq(queue: &Self, request: ARef<Request<Self>>, _is_last: bool) -> Result {
        let mut state = queue.client.state.lock();
        state.request = Some(request);
        state.ask(&queue.connection, 0).map_err(|_| {
            state.let_go();
            EIO
        })
    }

    fn commit_rqs(_: &Self) {}

    fn complete(request: ARef<Request<Self>>) {
        if Request::end_ok(request).is_err() {
            pr_crit!("BUG: something still holds a request\n");
        }
    }
}

// Fields are dropped in this order.
struct GrantDisk {
    _disk: Pin<KBox<kernel::sync::Mutex<GenDisk<Queue>>>>,
    _registration: Registration,
}

impl kernel::Module for GrantDisk {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let registration = Registration::new(module)?;
        let client = pin_init!(Client {
            state <- new_spinlock_irq!(State::default()),
        });
        let client = Arc::pin_init(client, GFP_KERNEL)?;
        let config = Config {
            max_message: 64,
            send_depth: 4,
            max_pages: MAX_PAGES,
            max_grants: 1,
            ..Config::default()
        };
        let ip = Ipv4Addr::from_bits(module_parameters::address.value());
        let dial = Dial::to((ip, module_parameters::port.value()).into());
        let net = NetNamespace::initial();
        let connection = registration.dial(&net, &dial, &config, None, client.clone())?;
        connection.wait_connected()?;
        let list = PageList::for_block_io(connection.domain()?.device(), MAX_PAGES, GFP_KERNEL)?;
        client.state.lock().list = Some(list);

        let one_at_a_time = Arc::pin_init(TagSet::new(1, 1, 1), GFP_KERNEL)?;
        let queue = KBox::new(Queue { client, connection }, GFP_KERNEL)?;
        let disk = GenDiskBuilder::new()
            .capacity_sectors(2048)
            .logical_block_size(512)?
            .build(fmt!("grantdisk"), one_at_a_time, queue)?;
        Ok(Self {
            _disk: KBox::pin_init(kernel::new_mutex!(disk), GFP_KERNEL)?,
            _registration: registration,
        })
    }
}
