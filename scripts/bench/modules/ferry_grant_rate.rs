// SPDX-License-Identifier: GPL-2.0

//! As it loads, a client reads 4 KiB at a time from a server on the same device, and logs how often.
//! Each I/O has its own grant, which the reply invalidates, and its own doorbell at either end.
//! The operations are quiet, since a message follows each.
//! `verbs_grant_rate.c` does the same on plain verbs.

#![forbid(unsafe_code)]

mod pair;

use ferry::{
    Action,
    Buffer,
    Channel,
    Completions,
    Config,
    Connection,
    Handler,
    IoGrant,
    Operation,
    PageList,
    Parcel,
    Parcels,
    Registration,
    Remote,
    Rights, //
};
use kernel::{
    prelude::*,
    sizes::SZ_4K,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    },
    time::{
        delay::fsleep,
        Delta,
        Instant,
        Monotonic, //
    }, //
};

module! {
    type: Rate,
    name: "ferry_grant_rate",
    authors: ["The Ferry developers"],
    description: "Rate of I/Os with their own grants, on Ferry's Rust API",
    license: "GPL",
    params: {
        address: u32 {
            default: 0,
            description: "IPv4 address of the RDMA device, such as 0xc0000201",
        },
        ms: u32 {
            default: 1000,
            description: "Length of the run, after a warm-up of a tenth of that",
        },
        verify: u8 {
            default: 0,
            description: "1 to check the contents of what arrives",
        },
    },
}

const DEPTH: usize = 32;
const MESSAGE_SIZE: usize = 16;
const FILLING: u8 = 0x5a;
/// The tag of a command. That of a grant is its slot.
const COMMAND: u64 = u64::MAX;
/// The tags of the server's operations, and the lists that their buffers go back to.
const DATA: usize = 0;
const REPLY: usize = 1;

/// A command, and its reply.
fn encode(remote: Remote, slot: usize) -> [u8; MESSAGE_SIZE] {
    (u128::from(remote.address) | (u128::from(remote.rkey) << 64) | ((slot as u128) << 96))
        .to_le_bytes()
}

fn decode(parcel: &Parcel) -> Result<(Remote, usize)> {
    let bytes = parcel.slices().next().and_then(<[u8]>::first_chunk);
    let word = u128::from_le_bytes(*bytes.ok_or(EBADMSG)?);
    let (address, rkey) = (word as u64, (word >> 64) as u32);
    Ok((Remote { address, rkey }, (word >> 96) as usize))
}

struct Failure(Atomic<i32>);

impl Failure {
    fn note(&self, result: Result) {
        if let Err(error) = result {
            self.0.store(error.to_errno(), Relaxed);
        }
    }

    fn check(&self) -> Result {
        kernel::error::to_result(self.0.load(Relaxed))
    }
}

fn quiet(action: Action) -> Operation {
    let mut operation = Operation::from(action);
    operation.quiet = true;
    operation
}

/// The next message can come before the buffers of the last are back, so there are some to spare.
fn buffers(connection: &Connection, size: usize) -> Result<KVec<Buffer>> {
    let mut buffers = KVec::new();
    for _ in 0..4 * DEPTH {
        let mut buffer = connection.alloc_buffer(size)?;
        buffer.set_len(size)?;
        buffer
            .slices_mut(0..size)
            .for_each(|part| part.fill(FILLING));
        buffers.push(buffer, GFP_KERNEL)?;
    }
    Ok(buffers)
}

fn fill(buffer: &mut Buffer, message: [u8; MESSAGE_SIZE]) -> Result {
    let place = buffer.slices_mut(0..MESSAGE_SIZE).next();
    *place.and_then(<[u8]>::first_chunk_mut).ok_or(EMSGSIZE)? = message;
    Ok(())
}

#[derive(Default)]
struct Ios {
    grants: [Option<IoGrant>; DEPTH],
    commands: KVec<Buffer>,
}

#[pin_data]
struct Client {
    verify: bool,
    #[pin]
    ios: SpinLockIrq<Ios>,
    /// Calls come one at a time, so the counts need no lock.
    done: Atomic<u64>,
    stopped: Atomic<u64>,
    stopping: Atomic<bool>,
    failure: Failure,
}

impl Client {
    fn start(&self, channel: &Channel, ios: &mut Ios, slot: usize, mut page: PageList) -> Result {
        if self.verify {
            page.write_at(0, &[0; SZ_4K])?;
        }
        let rights = Rights {
            remote_write: true,
            ..Rights::default()
        };
        let grant = channel.grant(slot as u64, page, rights)?;
        *ios.grants.get_mut(slot).ok_or(EINVAL)? = Some(grant);
        let mut command = ios.commands.pop().ok_or(ENOBUFS)?;
        fill(&mut command, encode(grant.remote(), slot))?;
        Ok(channel.post(COMMAND, quiet(Action::Send), command.into())?)
    }

    fn check(page: &PageList) -> Result {
        let mut part = [0; 256];
        (0..SZ_4K).step_by(part.len()).try_for_each(|offset| {
            page.read_at(offset, &mut part)?;
            (part == [FILLING; 256]).then_some(()).ok_or(EBADMSG)
        })
    }
}

impl Handler for Client {
    fn received(&self, _: &Channel, _: Parcel) {
        self.failure.note(Err(EINVAL));
    }

    fn received_batch(&self, channel: &Channel, mut parcels: Parcels<'_>) {
        let grants = &mut self.ios.lock().grants;
        for reply in parcels.iter_mut() {
            let slot = decode(reply)
                .ok()
                .and_then(|(_, slot)| grants.get_mut(slot));
            match slot.and_then(Option::take) {
                Some(grant) => channel.end_grant(grant),
                None => self.failure.note(Err(EBADMSG)),
            }
        }
    }

    fn sent_batch(&self, channel: &Channel, mut completions: Completions<'_>) {
        let mut ios = self.ios.lock();
        self.failure.note(completions.try_for_each(|sent| {
            sent.result?;
            let Some(page) = sent.payload.pages else {
                let command = sent.payload.body.ok_or(EINVAL)?;
                return ios
                    .commands
                    .push_within_capacity(command)
                    .map_err(|_| ENOSPC);
            };
            if self.verify {
                Self::check(&page)?;
            }
            self.done.store(self.done.load(Relaxed) + 1, Relaxed);
            if self.stopping.load(Relaxed) {
                self.stopped.add(1, Relaxed);
                return Ok(());
            }
            self.start(channel, &mut ios, sent.tag as usize, page)
        }));
    }
}

#[pin_data]
struct Server {
    #[pin]
    idle: SpinLockIrq<[KVec<Buffer>; 2]>,
    failure: Failure,
}

impl Server {
    fn serve(channel: &Channel, idle: &mut [KVec<Buffer>; 2], command: &Parcel) -> Result {
        let (remote, slot) = decode(command)?;
        let (data, mut reply) = idle[DATA].pop().zip(idle[REPLY].pop()).ok_or(ENOBUFS)?;
        fill(&mut reply, encode(remote, slot))?;
        channel.queue(DATA as u64, quiet(Action::Write(remote)), data.into())?;
        let answer = quiet(Action::SendInvalidate(remote.rkey));
        Ok(channel.post(REPLY as u64, answer, reply.into())?)
    }
}

impl Handler for Server {
    fn received(&self, _: &Channel, _: Parcel) {
        self.failure.note(Err(EINVAL));
    }

    fn received_batch(&self, channel: &Channel, mut parcels: Parcels<'_>) {
        let mut idle = self.idle.lock();
        for command in parcels.iter_mut() {
            self.failure.note(Self::serve(channel, &mut idle, command));
        }
    }

    fn sent_batch(&self, _: &Channel, mut completions: Completions<'_>) {
        let mut idle = self.idle.lock();
        self.failure.note(completions.try_for_each(|sent| {
            let (list, buffer) = idle
                .get_mut(sent.tag as usize)
                .zip(sent.payload.body)
                .ok_or(EINVAL)?;
            list.push_within_capacity(buffer).map_err(|_| ENOSPC)?;
            sent.result
        }));
    }
}

fn measure(client: &Client, server: &Server) -> Result {
    let ms = i64::from(module_parameters::ms.value());
    let done = || client.done.load(Relaxed);
    fsleep(Delta::from_millis(ms / 10));
    let (start, before) = (Instant::<Monotonic>::now(), done());
    fsleep(Delta::from_millis(ms));
    let (count, ns) = (done() - before, start.elapsed().as_nanos());

    client.stopping.store(true, Relaxed);
    for _ in 0..500 {
        fsleep(Delta::from_millis(20));
        client.failure.check().and(server.failure.check())?;
        if client.stopped.load(Relaxed) == DEPTH as u64 {
            pr_info!("{count} I/Os in {ns} ns, of {}\n", done());
            return Ok(());
        }
    }
    Err(ETIMEDOUT)
}

struct Rate;

impl kernel::Module for Rate {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let client = pin_init!(Client {
            verify: module_parameters::verify.value() != 0,
            ios <- new_spinlock_irq!(Ios::default()),
            done: Atomic::new(0),
            stopped: Atomic::new(0),
            stopping: Atomic::new(false),
            failure: Failure(Atomic::new(0)),
        });
        let client = Arc::pin_init(client, GFP_KERNEL)?;
        let server = pin_init!(Server {
            idle <- new_spinlock_irq!([KVec::new(), KVec::new()]),
            failure: Failure(Atomic::new(0)),
        });
        let server = Arc::pin_init(server, GFP_KERNEL)?;

        let registration = Registration::new(module)?;
        let plain = Config {
            max_message: SZ_4K as u32,
            ..Config::default()
        };
        let granting = Config {
            max_pages: 1,
            max_grants: DEPTH as u32,
            ..plain
        };
        let address = module_parameters::address.value();
        let handlers = [client.clone() as Arc<dyn Handler>, server.clone()];
        let [asking, serving] = pair::connect(&registration, address, [granting, plain], handlers)?;
        let idle = [buffers(&serving, SZ_4K)?, buffers(&serving, MESSAGE_SIZE)?];
        *server.idle.lock() = idle;
        let commands = buffers(&asking, MESSAGE_SIZE)?;
        client.ios.lock().commands = commands;
        for slot in 0..DEPTH {
            let page = PageList::zeroed(0..SZ_4K, GFP_KERNEL)?;
            client.start(&asking, &mut client.ios.lock(), slot, page)?;
        }
        measure(&client, &server).map(|()| Self)
    }
}
