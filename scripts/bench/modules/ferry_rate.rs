// SPDX-License-Identifier: GPL-2.0

//! As it loads, streams 64-byte messages between two fixed connections of one device, and logs how
//! many arrived. `verbs_rate.c` does the same on plain verbs.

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
    Operation,
    Parcel,
    Parcels,
    Payload,
    Registration, //
};
use kernel::{
    prelude::*,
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
    name: "ferry_rate",
    authors: ["The Ferry developers"],
    description: "Message rate of Ferry's Rust API",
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
            description: "1 to number each message, and check its contents",
        },
    },
}

const MESSAGE_SIZE: usize = 64;
/// Sends behind one doorbell, of which only the last is waited for.
const CHAIN: u64 = 32;

fn contents(number: u64) -> [u8; MESSAGE_SIZE] {
    let word = number.to_le_bytes();
    core::array::from_fn(|index| word[index % word.len()])
}

/// Sends each buffer again as it comes back. Calls come one at a time, so no count needs a lock.
#[pin_data]
struct Sender {
    verify: bool,
    /// They join in when the first message is back, so that only the handler ever gives numbers.
    #[pin]
    reserve: SpinLockIrq<KVec<Buffer>>,
    sent: Atomic<u64>,
    stopping: Atomic<bool>,
    /// How many it has sent in all, or 0 until it has stopped.
    total: Atomic<u64>,
    failed: Atomic<bool>,
}

impl Sender {
    /// Sends `payloads` under the next numbers.
    fn send(
        &self,
        connection: &Channel,
        payloads: impl Iterator<Item = Result<Payload>>,
    ) -> Result {
        let (mut number, stopping) = (self.sent.load(Relaxed), self.stopping.load(Relaxed));
        for payload in payloads {
            let mut payload = payload?;
            if stopping && number % CHAIN == 0 {
                self.total.store(number, Relaxed);
                break;
            }
            if let (true, Some(body)) = (self.verify, &mut payload.body) {
                body.write_at(0, &contents(number))?;
            }
            let mut operation = Operation::from(Action::Send);
            operation.quiet = (number + 1) % CHAIN != 0;
            connection.queue(number, operation, payload)?;
            number += 1;
            if !operation.quiet {
                connection.post_queued();
            }
        }
        self.sent.store(number, Relaxed);
        Ok(())
    }

    fn start(&self, connection: &Connection) -> Result {
        let mut buffers = KVec::new();
        for _ in 0..connection.config().send_depth {
            let mut buffer = connection.alloc_buffer(MESSAGE_SIZE)?;
            buffer.clear();
            buffer.append(&contents(0))?;
            buffers.push(buffer, GFP_KERNEL)?;
        }
        let first = buffers.pop().ok_or(EINVAL)?;
        *self.reserve.lock() = buffers;
        self.sent.store(1, Relaxed);
        Ok(connection.send(0, first.into())?)
    }
}

impl Handler for Sender {
    fn received(&self, connection: &Channel, parcel: Parcel) {
        self.failed.store(true, Relaxed);
        connection.recycle(parcel);
    }

    fn sent_batch(&self, connection: &Channel, completions: Completions<'_>) {
        let reserve = core::mem::take(&mut *self.reserve.lock());
        let sent = self
            .send(
                connection,
                reserve.into_iter().map(|buffer| Ok(buffer.into())),
            )
            .and_then(|()| {
                self.send(
                    connection,
                    completions.map(|sent| sent.result.map(|()| sent.payload)),
                )
            });
        if sent.is_err() {
            self.failed.store(true, Relaxed);
        }
    }
}

struct Receiver {
    verify: bool,
    received: Atomic<u64>,
    damaged: Atomic<bool>,
}

impl Handler for Receiver {
    fn received(&self, _: &Channel, _: Parcel) {
        self.damaged.store(true, Relaxed);
    }

    /// What it leaves in the batch is recycled.
    fn received_batch(&self, _: &Channel, mut parcels: Parcels<'_>) {
        let mut number = self.received.load(Relaxed);
        for parcel in parcels.iter_mut() {
            let differs = || parcel.slices().flatten().ne(&contents(number));
            if parcel.len() != MESSAGE_SIZE || self.verify && differs() {
                self.damaged.store(true, Relaxed);
            }
            number += 1;
        }
        self.received.store(number, Relaxed);
    }
}

fn measure(sender: &Sender, receiver: &Receiver) -> Result {
    let ms = i64::from(module_parameters::ms.value());
    let received = || receiver.received.load(Relaxed);
    fsleep(Delta::from_millis(ms / 10));
    let (start, before) = (Instant::<Monotonic>::now(), received());
    fsleep(Delta::from_millis(ms));
    let (count, ns) = (received() - before, start.elapsed().as_nanos());

    sender.stopping.store(true, Relaxed);
    for _ in 0..500 {
        fsleep(Delta::from_millis(20));
        let total = sender.total.load(Relaxed);
        let complete = total != 0 && received() == total;
        if sender.failed.load(Relaxed) {
            return Err(EIO);
        } else if receiver.damaged.load(Relaxed) {
            return Err(EBADMSG);
        } else if complete {
            pr_info!("{count} messages in {ns} ns, of {total}\n");
            return Ok(());
        }
    }
    Err(ETIMEDOUT)
}

struct Rate;

impl kernel::Module for Rate {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let verify = module_parameters::verify.value() != 0;
        let sender = pin_init!(Sender {
            verify,
            reserve <- new_spinlock_irq!(KVec::new()),
            sent: Atomic::new(0),
            stopping: Atomic::new(false),
            total: Atomic::new(0),
            failed: Atomic::new(false),
        });
        let sender = Arc::pin_init(sender, GFP_KERNEL)?;
        let receiver = Receiver {
            verify,
            received: Atomic::new(0),
            damaged: Atomic::new(false),
        };
        let receiver = Arc::new(receiver, GFP_KERNEL)?;

        let registration = Registration::new(module)?;
        let address = module_parameters::address.value();
        let handlers = [sender.clone() as Arc<dyn Handler>, receiver.clone()];
        let [sending, _receiving] =
            pair::connect(&registration, address, [Config::default(); 2], handlers)?;
        sender.start(&sending)?;
        measure(&sender, &receiver).map(|()| Self)
    }
}
