// SPDX-License-Identifier: GPL-2.0

//! Real connections for the KUnit suites. They need rxe at 192.0.2.1 and siw at 198.51.100.1, which
//! the test guest has, and fail without them. The simulated adapters are used if they are there.

use crate::*;
use core::net::Ipv4Addr;
use kernel::{
    module::this_module,
    sync::{
        new_condvar,
        new_spinlock_irq,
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

pub(super) const PATIENCE_MS: u32 = 20_000;

/// Too large for the paced wire to pack.
pub(super) const MESSAGE_SIZE: usize = 2000;

/// A device to test on, known by its address.
#[derive(Clone, Copy)]
pub(super) struct Adapter {
    pub(super) name: &'static str,
    pub(super) address: Ipv4Addr,
    /// Its connections are by address, and those of the others are fixed.
    pub(super) iwarp: bool,
    /// What Ferry should allow, where DMA bounces.
    pub(super) pages_per_region: usize,
    /// Whether it can invalidate a region of its own.
    pub(super) invalidates: bool,
}

impl Adapter {
    pub(super) const RXE: Self = Self::new("rxe", [192, 0, 2, 1], false, 512);
    pub(super) const SIW: Self = Self::new("siw", [198, 51, 100, 1], true, 256);
    const SIMULATED: [Self; 15] = [
        Self::new("mlx5", [198, 18, 1, 1], false, 512),
        Self::new("qedr", [198, 18, 2, 1], false, 8192),
        Self::new("cxgb4", [198, 18, 3, 1], true, 128),
        Self::new("mlx4", [198, 18, 4, 1], false, 511),
        Self::new("bnxt_re", [198, 18, 5, 1], false, 512),
        Self::new("irdma", [198, 18, 6, 1], false, 512),
        Self {
            invalidates: false,
            ..Self::new("hns", [198, 18, 7, 1], false, 512)
        },
        Self::new("erdma", [198, 18, 8, 1], true, 4),
        Self::new("erdma_roce", [198, 18, 9, 1], false, 4),
        Self::new("ionic", [198, 18, 10, 1], false, 512),
        Self::new("ocrdma", [198, 18, 11, 1], false, 0),
        Self::new("pvrdma", [198, 18, 12, 1], false, 128),
        Self::new("mthca", [198, 18, 13, 1], false, 0),
        Self::new("unknown", [198, 18, 14, 1], false, 512),
        Self::new("small_pages", [198, 18, 15, 1], false, 0),
    ];

    const fn new(name: &'static str, [a, b, c, d]: [u8; 4], iwarp: bool, pages: usize) -> Self {
        Self {
            name,
            address: Ipv4Addr::new(a, b, c, d),
            iwarp,
            pages_per_region: pages,
            invalidates: true,
        }
    }

    /// rxe, and then the simulated adapters that have their addresses.
    pub(super) fn present() -> impl Iterator<Item = Self> {
        let has_address = |adapter: &Self| {
            !adapter
                .probe()
                .is_err_and(|refusal| refusal.errno == EADDRNOTAVAIL)
        };
        Iterator::chain(
            [Self::RXE].into_iter(),
            Self::SIMULATED.into_iter().filter(has_address),
        )
    }

    /// As [`Adapter::present`], and names each in the log, so that a failure can be traced to it.
    pub(super) fn all() -> impl Iterator<Item = Self> {
        Self::present().inspect(|adapter| pr_info!("on {}\n", adapter.name))
    }

    pub(super) fn fixed() -> impl Iterator<Item = Self> {
        Self::all().filter(|adapter| !adapter.iwarp)
    }

    fn probe(self) -> Result<(), SetupError> {
        if self.iwarp {
            let client = register()?;
            self.listen(&client, &Config::default()).map(drop)
        } else {
            self.source().map(drop)
        }
    }

    fn source(self) -> Result<Source, SetupError> {
        Source::find(
            &NetNamespace::current()?,
            None,
            None,
            Selector::Ip(self.address.into()),
        )
    }

    fn listen(self, client: &Client, config: &Config) -> Result<Listener, SetupError> {
        let listen = Listen {
            address: (self.address, 0).into(),
            queue_length: 1,
            sharing: None,
        };
        client.listen(&NetNamespace::current()?, &listen, config, Recorder::new()?)
    }

    /// One end of a fixed connection.
    pub(super) fn end(self, config: &Config) -> Result<End> {
        Ok(self.end_in(config, None)?)
    }

    pub(super) fn end_in(
        self,
        config: &Config,
        domain: Option<&Domain>,
    ) -> Result<End, SetupError> {
        let (source, registration, recorder) = (self.source()?, register()?, Recorder::new()?);
        Ok(End {
            connection: registration.fixed(source, config, domain, recorder.clone())?,
            recorder,
            _registration: registration,
        })
    }

    /// [`Adapter::all`], and siw.
    pub(super) fn all_and_siw() -> impl Iterator<Item = Self> {
        Iterator::chain(Self::all(), [Self::SIW])
    }

    pub(super) fn can_grant(&self) -> bool {
        self.invalidates && self.pages_per_region > 0
    }

    /// Two connected ends. On iWARP the first has dialled.
    pub(super) fn pair(self, config: Config) -> Result<(End, End)> {
        if !self.iwarp {
            let ends = (self.end(&config)?, self.end(&config)?);
            ends.0.connect_to(&ends.1)?;
            ends.1.connect_to(&ends.0)?;
            return Ok(ends);
        }
        let (net, listening) = (NetNamespace::current()?, register()?);
        let listener = self.listen(&listening, &config)?;
        let dial = Dial {
            peer: listener.local_address(),
            local: None,
            timeout_ms: PATIENCE_MS,
            private_data: &[],
        };
        let connector =
            End::with(|client, recorder| client.dial(&net, &dial, &config, None, recorder))?;
        let request = loop {
            match (
                listener.peek(0, false),
                connector.connection.snapshot().flow.state,
            ) {
                (Ok(request), _) => break listener.take(request.id)?,
                (_, State::Failed(failure)) => return Err(failure.errno()),
                _ => fsleep(Delta::from_millis(1)),
            }
        };
        let acceptor = End::of(listening, |_, recorder| request.accept(&[], None, recorder))?;
        connector.connection.wait_connected()?;
        acceptor.connection.wait_connected()?;
        Ok((connector, acceptor))
    }
}

#[derive(Default)]
struct Log {
    parcels: KVec<Parcel>,
    sent: KVec<(u64, Result)>,
    /// What came back with the sends that had any.
    pages: KVec<PageList>,
    parcels_at_last_sent: usize,
    rooms: usize,
    failure: Option<Error>,
}

#[pin_data]
struct Recorder {
    #[pin]
    log: SpinLockIrq<Log>,
    #[pin]
    changed: CondVar,
}

impl Recorder {
    fn new() -> Result<Arc<Self>> {
        let recorder = pin_init!(Self {
            log <- new_spinlock_irq!(Log::default()),
            changed <- new_condvar!(),
        });
        Arc::pin_init(recorder, GFP_KERNEL)
    }
}

impl ListenHandler for Recorder {
    fn changed(&self) {}
}

impl Handler for Recorder {
    fn received(&self, _: &Channel, parcel: Parcel) {
        let _ = self.log.lock().parcels.push(parcel, GFP_ATOMIC);
        self.changed.notify_all();
    }

    fn sent(&self, _: &Channel, sent: Sent) {
        let mut log = self.log.lock();
        log.parcels_at_last_sent = log.parcels.len();
        let _ = log.sent.push((sent.tag, sent.result), GFP_ATOMIC);
        let _ = sent
            .payload
            .pages
            .map(|pages| log.pages.push(pages, GFP_ATOMIC));
        self.changed.notify_all();
    }

    fn has_room(&self, _: &Channel) {
        self.log.lock().rooms += 1;
        self.changed.notify_all();
    }

    fn state_changed(&self, connection: &Channel) {
        if let State::Failed(failure) = connection.snapshot().flow.state {
            self.log.lock().failure = Some(failure.errno());
            self.changed.notify_all();
        }
    }
}

pub(super) struct End {
    pub(super) connection: OwnedConnection,
    recorder: Arc<Recorder>,
    _registration: Registration,
}

pub(super) fn register() -> Result<Registration> {
    Registration::new(this_module::<crate::LocalModule>())
}

impl End {
    fn with(
        make: impl FnOnce(&Client, Arc<Recorder>) -> Result<OwnedConnection, SetupError>,
    ) -> Result<Self> {
        Self::of(register()?, make)
    }

    fn of(
        registration: Registration,
        make: impl FnOnce(&Client, Arc<Recorder>) -> Result<OwnedConnection, SetupError>,
    ) -> Result<Self> {
        let recorder = Recorder::new()?;
        Ok(Self {
            connection: make(&registration, recorder.clone())?,
            recorder,
            _registration: registration,
        })
    }

    /// Posts one operation, and waits for its result.
    pub(super) fn run(&self, action: Action, payload: impl Into<Payload>) -> Result {
        self.connection
            .post(0, action.into(), payload.into())
            .map_err(|refused| refused.error)?;
        self.next_sent()?.1
    }

    /// As [`End::run`], and returns the list.
    pub(super) fn run_on(&self, action: Action, pages: PageList) -> Result<PageList> {
        self.run(action, pages)?;
        self.wait_for(|log| log.pages.pop())
    }

    /// The next outcome, which must have pages.
    pub(super) fn next_with_pages(&self) -> Result<(u64, Result, PageList)> {
        let (tag, result) = self.next_sent()?;
        let pages = self.recorder.log.lock().pages.remove(0);
        Ok((tag, result, pages.map_err(|_| ENOENT)?))
    }

    /// Whether no outcome waits, after a poll.
    pub(super) fn has_no_outcome(&self) -> bool {
        self.connection.poll();
        self.recorder.log.lock().sent.is_empty()
    }

    /// Waits until the handler has heard that often that there is room.
    pub(super) fn wait_for_rooms(&self, count: usize) -> Result {
        self.wait_for(|log| (log.rooms >= count).then_some(()))
    }

    pub(super) fn next_parcel(&self) -> Result<Parcel> {
        self.wait_for(|log| log.parcels.remove(0).ok())
    }

    pub(super) fn next_extra(&self) -> Result<Extra> {
        self.next_parcel().map(|parcel| parcel.extra())
    }

    pub(super) fn parcels_at_last_sent(&self) -> usize {
        self.recorder.log.lock().parcels_at_last_sent
    }

    /// Lets completions pile up during `work`, as if another CPU were polling and stalled.
    pub(super) fn without_polling<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let events = &self.connection.link.events;
        events
            .progress
            .wait_uninterruptible(None, || events.stop_polling());
        let result = work();
        events.defer_polling();
        result
    }

    pub(super) fn connect_to(&self, other: &Self) -> Result {
        let theirs = other.connection.endpoint()?;
        Ok(self.connection.connect(&Peer {
            gid: Some(theirs.source.gid),
            qpn: theirs.qpn,
            recv_psn: theirs.send_psn,
            ..Default::default()
        })?)
    }

    pub(super) fn buffer(&self, byte: u8, len: usize) -> Result<Buffer> {
        let mut buffer = self.connection.alloc_buffer(len)?;
        buffer.set_len(len)?;
        buffer.slices_mut(0..len).for_each(|part| part.fill(byte));
        Ok(buffer)
    }

    pub(super) fn send(&self, tag: u8) -> Result {
        let payload = self.buffer(tag, MESSAGE_SIZE)?.into();
        self.connection
            .send(tag.into(), payload)
            .map_err(|refused| refused.error)
    }

    fn wait_for<T>(&self, mut look: impl FnMut(&mut Log) -> Option<T>) -> Result<T> {
        let mut log = self.recorder.log.lock();
        loop {
            if let Some(found) = look(&mut log) {
                return Ok(found);
            }
            let patience = msecs_to_jiffies(PATIENCE_MS);
            let woken = self
                .recorder
                .changed
                .wait_interruptible_timeout(&mut log, patience);
            if !matches!(woken, CondVarTimeoutResult::Woken { .. }) {
                return Err(ETIME);
            }
        }
    }

    pub(super) fn receive(&self) -> Result<KVVec<u8>> {
        let parcel = self.next_parcel()?;
        let mut bytes = KVVec::new();
        parcel
            .slices()
            .try_for_each(|part| bytes.extend_from_slice(part, GFP_KERNEL))?;
        self.connection.recycle(parcel);
        Ok(bytes)
    }

    pub(super) fn failure(&self) -> Result<Error> {
        self.wait_for(|log| log.failure)
    }

    pub(super) fn next_sent(&self) -> Result<(u64, Result)> {
        self.wait_for(|log| log.sent.remove(0).ok())
    }
}
