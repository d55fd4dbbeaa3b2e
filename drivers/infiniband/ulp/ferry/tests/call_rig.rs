// SPDX-License-Identifier: GPL-2.0

//! A server that does as each request says, and a caller that keeps how its calls have ended.

use super::testbed::{
    register,
    Adapter,
    PATIENCE_MS, //
};
use crate::{
    os::{
        now_ms,
        property::agree, //
    },
    *, //
};
use core::array;
use kernel::{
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
        Delta, //
    }, //
};

/// What the service does between the two halves of a call's pages. A request is this and an index.
pub(super) mod order {
    pub(crate) const NOTHING: u8 = 0;
    pub(crate) const FAIL: u8 = 1;
    /// Waits for the gate, even if it is cancelled.
    pub(crate) const HOLD: u8 = 2;
    /// Waits until it is cancelled.
    pub(crate) const SLEEP: u8 = 3;
    pub(crate) const CUT_PATHS: u8 = 4;
}

pub(super) const INLINE: usize = 600;
/// On three pages or more.
pub(super) const GRANTED: usize = 9000;

pub(super) fn config() -> CallConfig {
    let mut config = CallConfig {
        depth: 8,
        max_body: 16,
        max_bulk: GRANTED as u32,
        max_inline: INLINE as u32,
        workers: 3,
        ..CallConfig::default()
    };
    // Less than a full table of inline pages, so that requests and replies have to wait for room.
    config.session.window = 4096;
    let path = &mut config.session.path;
    (path.send_depth, path.recv_depth, path.backlog) = (4, 4, 4);
    config
}

pub(super) fn on_both(test: impl Fn(Adapter) -> Result) -> Result {
    [Adapter::RXE, Adapter::SIW]
        .into_iter()
        .try_for_each(|adapter| test(adapter).inspect_err(|_| pr_err!("on {}\n", adapter.name)))
}

#[track_caller]
pub(super) fn wait_for<T>(mut look: impl FnMut() -> Option<T>) -> Result<T> {
    let deadline = now_ms() + u64::from(PATIENCE_MS);
    loop {
        if let Some(found) = look() {
            return Ok(found);
        }
        agree(now_ms() < deadline, true)?;
        fsleep(Delta::from_millis(2));
    }
}

#[track_caller]
pub(super) fn wait_until(is_so: impl Fn() -> bool) -> Result {
    wait_for(|| is_so().then_some(()))
}

/// No two places that are less than 251 apart have the same byte.
fn pattern(index: u8, len: usize) -> Result<KVVec<u8>> {
    let mut bytes = KVVec::from_elem(0, len, GFP_KERNEL)?;
    for (byte, place) in bytes.iter_mut().zip((0..251).cycle()) {
        *byte = index.wrapping_add(place);
    }
    Ok(bytes)
}

pub(super) struct Probe {
    runs: [Atomic<u32>; 256],
    pub(super) is_open: Atomic<u32>,
    /// Those that hold or sleep.
    pub(super) waiting: Atomic<u32>,
    pub(super) cancelled: Atomic<u32>,
}

impl Probe {
    pub(super) fn runs(&self, index: u8) -> u32 {
        self.runs[usize::from(index)].load(Relaxed)
    }

    pub(super) fn wait_for_waiting(&self, count: u32) -> Result {
        wait_until(|| self.waiting.load(Relaxed) == count)
    }

    fn obey(&self, order: u8, call: &Incoming<'_>) -> Result {
        match order {
            order::FAIL => return Err(ENOSPC),
            order::CUT_PATHS => (0..8)
                .filter_map(|index| call.session().path(index))
                .for_each(|path| path.abort()),
            order::HOLD | order::SLEEP => {
                self.waiting.add(1, Relaxed);
                let result = match order {
                    order::HOLD => wait_until(|| self.is_open.load(Relaxed) != 0),
                    _ => call.sleep(PATIENCE_MS),
                };
                self.cancelled.add(u32::from(call.is_cancelled()), Relaxed);
                self.waiting.add(u32::MAX, Relaxed);
                result?;
            }
            _ => {}
        }
        Ok(())
    }
}

impl Service for Probe {
    /// The first half goes by a slice, and the second by a list.
    fn call(&self, request: &[u8], call: &mut Incoming<'_>) -> Result {
        let &[order, index] = request else {
            return Err(EBADMSG);
        };
        self.runs[usize::from(index)].add(1, Relaxed);
        call.reply(request)?;
        let Some((direction, len)) = call.bulk() else {
            return self.obey(order, call);
        };
        let mut bytes = pattern(index, len)?;
        let (first, second) = bytes.split_at_mut(len / 2);
        let mut pages = PageList::zeroed(7..7 + second.len(), GFP_KERNEL)?;
        if direction == Direction::FromServer {
            call.deliver_bytes(first)?;
            self.obey(order, call)?;
            pages.write_at(0, second)?;
            call.deliver(&mut pages)?;
            agree(call.deliver(&mut pages), Err(ERANGE))?;
            return agree(call.fetch(&mut pages), Err(EINVAL));
        }
        first.fill(0);
        call.fetch_bytes(first)?;
        self.obey(order, call)?;
        call.fetch(&mut pages)?;
        pages.read_at(0, second)?;
        agree(bytes, pattern(index, len)?)
    }
}

/// An [`Ended`] of a call whose tag is its index.
pub(super) struct Outcome {
    pub(super) index: u8,
    pub(super) end: (Result, Ran),
    pub(super) pages: Option<PageList>,
    pub(super) moved: usize,
}

impl From<Ended<'_>> for Outcome {
    fn from(ended: Ended<'_>) -> Self {
        let index = ended.tag as u8;
        let is_its_own = |reply: &[u8]| agree(reply.get(1..), Some(&[index]));
        Self {
            index,
            end: (ended.result.and_then(is_its_own), ended.ran),
            pages: ended.pages,
            moved: ended.moved,
        }
    }
}

impl Outcome {
    pub(super) fn bytes(&self) -> Result<KVVec<u8>> {
        let mut bytes = KVVec::new();
        if let Some(pages) = &self.pages {
            bytes.resize(pages.len(), 0, GFP_KERNEL)?;
            pages.read_at(0, &mut bytes)?;
        }
        Ok(bytes)
    }

    /// It has succeeded, and run once.
    pub(super) fn check(&self, probe: &Probe) -> Result {
        self.end
            .0
            .inspect_err(|error| pr_err!("the call has failed: {error:?}\n"))?;
        agree((self.end.1, probe.runs(self.index)), (Ran::Yes, 1))?;
        agree(self.bytes()?, pattern(self.index, self.moved)?)
    }
}

#[pin_data]
pub(super) struct Outcomes {
    #[pin]
    list: SpinLockIrq<KVec<Outcome>>,
    pub(super) rooms: Atomic<u32>,
}

impl Outcomes {
    pub(super) fn new() -> Result<Arc<Self>> {
        let outcomes = pin_init!(Self {
            list <- new_spinlock_irq!(KVec::new()),
            rooms: Atomic::new(0),
        });
        Arc::pin_init(outcomes, GFP_KERNEL)
    }

    pub(super) fn len(&self) -> usize {
        self.list.lock().len()
    }

    #[track_caller]
    pub(super) fn next(&self) -> Result<Outcome> {
        wait_for(|| self.list.lock().remove(0).ok())
    }
}

impl CallHandler for Outcomes {
    fn ended(&self, _: &Caller, ended: Ended<'_>) {
        let _ = self.list.lock().push(ended.into(), GFP_ATOMIC);
    }

    fn has_room(&self, _: &Caller) {
        self.rooms.add(1, Relaxed);
    }
}

pub(super) type Bulk = Option<(Direction, usize)>;

/// No pages, and both kinds each way.
pub(super) const BULKS: [Bulk; 5] = [
    None,
    Some((Direction::ToServer, INLINE)),
    Some((Direction::FromServer, INLINE)),
    Some((Direction::ToServer, GRANTED)),
    Some((Direction::FromServer, GRANTED)),
];

pub(super) fn call(request: &[u8; 2], bulk: Bulk) -> Result<Call<'_>> {
    let mut call = Call::new(request);
    call.tag = request[1].into();
    if let Some((direction, len)) = bulk {
        let mut pages = PageList::zeroed(4000..4000 + len, GFP_KERNEL)?;
        if direction == Direction::ToServer {
            pages.write_at(0, &pattern(request[1], len)?)?;
        }
        call.bulk = Some((direction, pages));
    }
    Ok(call)
}

pub(super) fn listen_on(adapter: Adapter) -> Listen {
    Listen::at((adapter.address, 0).into())
}

pub(super) fn dial_to(listener: &Listener) -> Dial<'static> {
    Dial {
        timeout_ms: PATIENCE_MS,
        ..Dial::to(listener.local_address())
    }
}

// In both, fields are dropped in this order.
pub(super) struct Serving {
    pub(super) server: CallServer,
    pub(super) probe: Arc<Probe>,
    pub(super) registration: Registration,
}

pub(super) struct Calling {
    pub(super) caller: OwnedCaller,
    pub(super) outcomes: Arc<Outcomes>,
    pub(super) registration: Registration,
}

impl Serving {
    pub(super) fn new(adapter: Adapter, config: &CallConfig) -> Result<Self> {
        let probe = Probe {
            runs: array::from_fn(|_| Atomic::new(0)),
            is_open: Atomic::new(0),
            waiting: Atomic::new(0),
            cancelled: Atomic::new(0),
        };
        let (probe, registration) = (Arc::new(probe, GFP_KERNEL)?, register()?);
        let (net, at) = (NetNamespace::current()?, listen_on(adapter));
        Ok(Self {
            server: CallServer::new(&registration, &net, &at, config, probe.clone())?,
            probe,
            registration,
        })
    }

    pub(super) fn pair(adapter: Adapter) -> Result<(Self, Calling)> {
        let serving = Self::new(adapter, &config())?;
        let calling = Calling::new(serving.server.listener(), &config())?;
        Ok((serving, calling))
    }
}

impl Calling {
    pub(super) fn new(listener: &Listener, config: &CallConfig) -> Result<Self> {
        let (outcomes, registration) = (Outcomes::new()?, register()?);
        let (net, dial) = (NetNamespace::current()?, dial_to(listener));
        Ok(Self {
            caller: Caller::connect(&registration, &net, &dial, config, outcomes.clone())?,
            outcomes,
            registration,
        })
    }

    pub(super) fn start(&self, order: u8, index: u8, bulk: Bulk) -> Result<CallId> {
        Ok(self.caller.start(call(&[order, index], bulk)?)?)
    }

    pub(super) fn call(&self, order: u8, index: u8, bulk: Bulk) -> Result<Outcome> {
        self.call_within(PATIENCE_MS, [order, index], bulk)
    }

    pub(super) fn call_within(&self, ms: u32, request: [u8; 2], bulk: Bulk) -> Result<Outcome> {
        let call = Call {
            timeout_ms: ms,
            ..call(&request, bulk)?
        };
        Ok(self.caller.call(call, &mut [0; 2]).into())
    }

    pub(super) fn paths_lost(&self) -> u64 {
        self.caller.session().snapshot().paths_lost
    }
}
