// SPDX-License-Identifier: GPL-2.0

//! One CPU's connection to the memory server, which moves batches of pages with no copy.

use core::net::SocketAddr;
use ferry::{
    Action,
    Channel,
    Client,
    Config,
    Dial,
    Domain,
    Handler,
    NetNamespace,
    OwnedConnection,
    PageList,
    Parcel,
    Remote,
    Sent,
    State, //
};
use kernel::{
    cpu::CpuId,
    interrupt::local_interrupt_disable,
    new_condvar,
    new_spinlock_irq,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        Arc,
        CondVar,
        CondVarTimeoutResult,
        SpinLockIrq, //
    },
    time::{
        delay::fsleep,
        msecs_to_jiffies,
        Delta, //
    }, //
};

/// The most pages in a batch. The device takes half of them, and the backlog the rest.
pub(crate) const MAX_BATCH: u32 = 256;
/// Polls between two pauses.
const SPINS: u32 = 32;
const LOAN_TIMEOUT_MS: u32 = 20_000;

/// The memory that the server has lent to one connection.
#[derive(Clone, Copy)]
struct Loan {
    start: Remote,
    pages: u32,
}

impl Loan {
    fn decode(message: &Parcel) -> Option<Self> {
        let (mut address, mut rkey, mut length) = ([0; 8], [0; 4], [0; 4]);
        message.read_at(0, &mut address).ok()?;
        message.read_at(8, &mut rkey).ok()?;
        message.read_at(12, &mut length).ok()?;
        let (address, rkey) = (u64::from_le_bytes(address), u32::from_le_bytes(rkey));
        let pages = (u32::from_le_bytes(length) / PAGE_SIZE as u32).min(MAX_BATCH);
        address.checked_add(u64::from(pages) * PAGE_SIZE as u64)?;
        let start = Remote { address, rkey };
        (pages > 0).then_some(Self { start, pages })
    }
}

#[derive(Default)]
struct Arrivals {
    loan: Option<Result<Loan>>,
    /// The pages that have come back, in the order of posting. It has room for a batch.
    pages: KVec<PageList>,
    /// How many the sleeper needs.
    awaited: usize,
    error: Option<Error>,
}

#[pin_data]
struct Events {
    #[pin]
    arrivals: SpinLockIrq<Arrivals>,
    #[pin]
    changed: CondVar,
}

impl Handler for Events {
    fn received(&self, connection: &Channel, parcel: Parcel) {
        let loan = Loan::decode(&parcel).ok_or(EPROTO);
        self.arrivals.lock().loan.get_or_insert(loan);
        self.changed.notify_all();
        connection.recycle(parcel);
    }

    fn sent(&self, _: &Channel, sent: Sent) {
        let mut arrivals = self.arrivals.lock();
        arrivals.error = arrivals.error.or(sent.result.err());
        if let Some(page) = sent.payload.pages {
            let _ = arrivals.pages.push_within_capacity(page);
        }
        if arrivals.pages.len() == arrivals.awaited {
            self.changed.notify_all();
        }
    }

    fn state_changed(&self, connection: &Channel) {
        if let State::Failed(failure) = connection.flow().state {
            let failed = Err(failure.errno());
            self.arrivals.lock().loan.get_or_insert(failed);
            self.changed.notify_all();
        }
    }
}

impl Events {
    fn wait_for_loan(&self) -> Result<Loan> {
        let mut arrivals = self.arrivals.lock();
        let mut left = msecs_to_jiffies(LOAN_TIMEOUT_MS);
        loop {
            if let Some(loan) = arrivals.loan {
                return loan;
            }
            left = match self.changed.wait_interruptible_timeout(&mut arrivals, left) {
                CondVarTimeoutResult::Woken { jiffies } => jiffies,
                CondVarTimeoutResult::Signal { .. } => return Err(EINTR),
                CondVarTimeoutResult::Timeout => return Err(ETIMEDOUT),
            };
        }
    }
}

/// How the pages of a batch went.
#[derive(Default)]
pub(crate) struct Ways {
    pub(crate) interrupts_off: u64,
    pub(crate) polled: u64,
}

pub(crate) struct Lane {
    pub(crate) connection: OwnedConnection,
    events: Arc<Events>,
    loan: Loan,
}

impl Lane {
    /// Connects in `domain`, or in a new one, and waits for the server's loan.
    pub(crate) fn connect(
        client: &Client,
        server: SocketAddr,
        cpu: CpuId,
        domain: Option<&Domain>,
    ) -> Result<Self> {
        let config = Config {
            max_message: 16,
            send_depth: MAX_BATCH / 2,
            backlog: MAX_BATCH / 2,
            recv_depth: 2,
            max_pages: 1,
            completion_vector: Some(cpu.into()),
            ..Config::default()
        };
        let arrivals = Arrivals {
            pages: KVec::with_capacity(MAX_BATCH as usize, GFP_KERNEL)?,
            ..Arrivals::default()
        };
        let events = pin_init!(Events {
            arrivals <- new_spinlock_irq!(arrivals),
            changed <- new_condvar!(),
        });
        let events = Arc::pin_init(events, GFP_KERNEL)?;
        let (net, dial) = (NetNamespace::initial(), Dial::to(server));
        Ok(Self {
            connection: client.dial(&net, &dial, &config, domain, events.clone())?,
            loan: events.wait_for_loan()?,
            events,
        })
    }

    /// The most pages in a batch.
    pub(crate) fn capacity(&self) -> usize {
        self.loan.pages as usize
    }

    /// READs or WRITEs `batch` at the start of the loan. On success it has its pages back, in order.
    pub(crate) fn transfer(
        &self,
        action: fn(Remote) -> Action,
        batch: &mut KVec<PageList>,
        poll: bool,
    ) -> Result<Ways> {
        let (count, mut ways) = (batch.len(), Ways::default());
        self.events.arrivals.lock().awaited = count;
        for (slot, page) in (0..).zip(batch.drain_all()) {
            let remote = Remote {
                address: self.loan.start.address + slot * PAGE_SIZE as u64,
                ..self.loan.start
            };
            // Swap and block drivers are called like this, so every other page is.
            let interrupts_off = (slot % 2 == 1).then(local_interrupt_disable);
            ways.interrupts_off += u64::from(interrupts_off.is_some());
            let posted = self
                .connection
                .post(slot, action(remote).into(), page.into());
            posted.map_err(|refused| refused.error)?;
        }

        // Every accepted page comes back, whatever fails, so neither wait needs a time limit.
        while poll && self.events.arrivals.lock().pages.len() < count {
            let found: usize = (0..SPINS).map(|_| self.connection.poll()).sum();
            ways.polled += found as u64;
            // Hardware would let us spin on. rxe and siw need a CPU to do the transfer.
            fsleep(Delta::from_micros(100));
        }
        let mut arrivals = self.events.arrivals.lock();
        while arrivals.pages.len() < count {
            self.events.changed.wait(&mut arrivals);
        }
        for page in arrivals.pages.drain_all() {
            batch.push_within_capacity(page)?;
        }
        arrivals.error.map_or(Ok(ways), Err)
    }
}
