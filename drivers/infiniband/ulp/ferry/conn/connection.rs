// SPDX-License-Identifier: GPL-2.0

//! A connection, and what its owner does with one that is set up.

use super::{
    engine::{
        self,
        Table, //
    },
    error::from_provider,
    fixed::Addressing,
    lifecycle::Lifecycle,
    link::{
        Link,
        Wire, //
    },
    managed::Handshake,
    paced::Pacer,
    programmed::Remote,
    survey::{
        Origin,
        Place, //
    },
    watch::Alarm,
    Addresses,
    Client,
    Config,
    Counters,
    Domain,
    Failure,
    Handler,
    Parcel,
    SetupError,
    State,
    WireKind, //
};
use crate::{
    os::{
        self,
        Code,
        Tasklet, //
    },
    verbs::{
        Buffer,
        Capacity,
        Device,
        ProtectionDomain,
        QueuePair,
        Regions, //
    }, //
};
use core::ops::Deref;
use kernel::{
    alloc::flags::__GFP_NOWARN,
    prelude::*,
    sync::{
        atomic::Atomic,
        new_condvar,
        new_mutex,
        new_spinlock_irq,
        Arc,
        CondVar,
        CondVarTimeoutResult,
        Mutex,
        SetOnce,
        SpinLockIrq,
        SpinLockIrqGuard, //
    },
    task::MAX_SCHEDULE_TIMEOUT,
    time::Jiffies,
    workqueue::{
        impl_has_delayed_work,
        new_delayed_work,
        DelayedWork, //
    }, //
};

/// A queue pair, as a reliable and ordered carrier of messages.
///
/// Methods work in any context unless they say that they sleep.
#[pin_data]
pub struct Connection {
    pub(super) id: u64,
    pub(super) config: Config,
    /// A connection by address learns its device while it connects.
    pub(super) attachment: SetOnce<Attachment>,
    pub(super) client: Client,
    pub(super) origin: Origin,
    handler_code: Code,
    pub(super) remote_code: SetOnce<Code>,
    /// Whether `control` is [`Control::Fixed`], for a look with no lock.
    pub(super) fixed: bool,
    /// As the lifecycle has it, for a look with no lock.
    pub(super) closed: Atomic<bool>,
    /// Whether the handler has been dropped. Written under the table's lock.
    pub(super) released: Atomic<bool>,
    pub(super) table: Arc<Table>,
    /// A fatal event that the tasklet has yet to see. Event handlers cannot take `link`.
    pub(super) fatal_event: Atomic<u32>,
    /// What the completion handler and the poller tell each other.
    pub(super) notice: Atomic<u32>,
    #[pin]
    pub(super) alarm: Alarm,
    /// The far queue pair of a programmed connection. Taken before `control`.
    #[pin]
    pub(super) remote: Mutex<Option<Remote>>,
    /// Serializes the verbs that sleep. Taken before `link`.
    #[pin]
    pub(super) control: Mutex<Control>,
    /// `None` for a fixed connection. Nothing is called while this is held.
    #[pin]
    pub(super) addresses: Mutex<Option<Addresses>>,
    /// For a survey, which does not wait for `control`. Nothing is called while this is held.
    #[pin]
    pub(super) place: Mutex<Place>,
    /// From when it has a device until it is freed.
    #[pin]
    pub(super) domain: Mutex<Option<Domain>>,
    #[pin]
    pub(super) link: SpinLockIrq<Link>,
    /// Signalled by the tasklet when sends have ended or the state has changed.
    #[pin]
    pub(super) progress: CondVar,
    #[pin]
    pub(super) tasklet: Tasklet<Self>,
    #[pin]
    pub(super) worker: DelayedWork<Self>,
}

pub(super) struct Attachment {
    pub(super) device: Arc<Device>,
    pub(super) capacity: Capacity,
    pub(super) max_segments: u32,
    pub(super) regions: Arc<Regions>,
}

/// How the connection is set up.
pub(super) enum Control {
    Fixed(Addressing),
    Managed(KBox<Handshake>),
}

/// What can be sent and received.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Flow {
    /// The state.
    pub state: State,
    /// The largest message. On the paced wire it is the smaller of the two sides'.
    pub max_message: u32,
    /// Whether both sides have agreed on the paced wire.
    pub paced: bool,
    /// The peer has ended its direction, and the last message has been handed over.
    pub input_ended: bool,
    /// We have ended ours.
    pub output_ended: bool,
}

impl Flow {
    fn of(link: &Link) -> Self {
        Self {
            state: link.life.state(),
            max_message: link.max_message,
            paced: link.wire_kind() == Some(WireKind::Paced),
            input_ended: link.input_ended,
            output_ended: !link.raw_rules && link.pacer().is_some_and(Pacer::has_ended),
        }
    }
}

/// A connection at one moment.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Snapshot {
    /// Its state.
    pub flow: Flow,
    /// Its wire, once that is agreed.
    pub wire: Option<WireKind>,
    /// Data frames that the peer has room for, on the paced wire.
    pub credits: u64,
    /// Whether the peer's program has read everything up to our shutdown.
    pub output_read: bool,
    /// A raw iWARP peer has disconnected before it confirmed our messages, as it does if they
    /// overrun it.
    pub output_in_doubt: bool,
    /// What it has done.
    pub counters: Counters,
    /// Sends that the device holds.
    pub sends_in_flight: usize,
    /// Sends that wait for the device.
    pub backlog: usize,
    /// Buffers that the device can receive into.
    pub receives_posted: usize,
    /// Time since the last message arrived, or since connecting.
    pub idle_ms: u64,
}

impl Connection {
    /// Makes a connection that has no device yet, and enters it in the table. `net` is the id of its
    /// namespace.
    pub(super) fn create(
        client: &Client,
        net: u64,
        config: Config,
        control: Control,
        handler: Arc<dyn Handler>,
    ) -> Result<OwnedConnection> {
        let table = client.table().clone();
        let id = table.next_id();
        let mut link = match control {
            Control::Fixed(_) => Link::new(id, &config, Lifecycle::new(id), Wire::Raw),
            Control::Managed(_) => Link::new(
                id,
                &config.framed(),
                Lifecycle::connecting(id),
                Wire::Undecided,
            ),
        }?;
        let handler_code = Code::of(&*handler);
        link.handler = Some(handler);
        let fixed = matches!(control, Control::Fixed(_));
        let connection = pin_init!(Self {
            id,
            config,
            attachment: SetOnce::new(),
            client: client.clone(),
            origin: client.origin(net),
            handler_code,
            remote_code: SetOnce::new(),
            fixed,
            closed: Atomic::new(false),
            released: Atomic::new(false),
            table,
            notice: Atomic::new(super::poller::QUIET),
            alarm <- Alarm::new(),
            remote <- new_mutex!(None, "Connection::remote"),
            fatal_event: Atomic::new(super::poller::NO_EVENT),
            control <- new_mutex!(control, "Connection::control"),
            addresses <- new_mutex!(None, "Connection::addresses"),
            place <- new_mutex!(Place::default(), "Connection::place"),
            domain <- new_mutex!(None, "Connection::domain"),
            link <- new_spinlock_irq!(link, "Connection::link"),
            progress <- new_condvar!(),
            tasklet <- Tasklet::new(),
            worker <- new_delayed_work!("Connection::worker"),
        });
        let connection = Arc::pin_init(connection, GFP_KERNEL_ACCOUNT)?;
        connection.tasklet.start(connection.clone());
        connection
            .table
            .enter(&connection)
            .inspect_err(|_| connection.tasklet.stop())?;
        Ok(OwnedConnection {
            connection,
            detached: false,
        })
    }

    /// Joins `domain`, makes the queue pair with `make_pair`, and allocates the buffers.
    ///
    /// The caller holds the control lock, so the worker cannot tear down before it finds all this.
    pub(super) fn equip(
        self: &Arc<Self>,
        domain: Domain,
        make_pair: impl FnOnce(Arc<ProtectionDomain>, Capacity, Arc<Self>) -> Result<KBox<QueuePair>>,
    ) -> Result<(), SetupError> {
        // Only the end of its registration can have come so soon.
        if self.link.lock().life.is_over() {
            return Err(ESHUTDOWN.into());
        }
        let (device, pd) = (domain.device().clone(), domain.pd()?);
        let config = self.config.layout_on(&device)?;
        let capacity = config.capacity(device.limits());
        self.place.lock().device = Some(device.clone());
        let attachment = Attachment {
            device,
            capacity,
            max_segments: config.max_segments,
            regions: pd.registry().clone(),
        };
        self.table.attach(self, attachment)?;
        *self.domain.lock() = Some(domain);
        let pair = make_pair(pd, capacity, self.clone()).map_err(|error| match error {
            ECONNRESET => error,
            _ => from_provider(error),
        })?;
        let mut place = self.place.lock();
        (place.port, place.qpn, place.probe) = (pair.port(), pair.number(), pair.probe());
        drop(place);
        self.link.lock().pair = Some(pair);

        for _ in 0..config.own_receive_buffers() {
            let buffer = self.alloc_buffer(config.receive_size())?;
            self.link
                .lock()
                .spare
                .push_back(buffer)
                .map_err(|_| ENOSPC)?;
        }
        for _ in 0..config.frame_buffers() {
            let buffer = self.alloc_buffer(config.frame_size())?;
            self.link
                .lock()
                .frames
                .push_back(buffer)
                .map_err(|_| ENOSPC)?;
        }
        Ok(())
    }

    /// Posts every receive buffer on a queue pair that is out of the lock, before it is connected.
    pub(super) fn fill_receive_queue(&self, pair: &mut QueuePair) -> Result {
        let next_spare = || self.link.lock().spare.pop_front();
        pair.post_receives(core::iter::from_fn(next_spare))
    }

    pub(super) fn attachment(&self) -> Result<&Attachment> {
        self.attachment.as_ref().ok_or(ENOTCONN)
    }

    /// Why the connection has no device, or has none any more.
    pub(super) fn why_detached(&self) -> Error {
        self.link.lock().life.why_down()
    }

    /// Of its handler, and of its far end if it is programmed.
    pub(super) fn code(&self) -> impl Iterator<Item = Code> + '_ {
        [Some(&self.handler_code), self.remote_code.as_ref()]
            .into_iter()
            .flatten()
            .copied()
    }

    /// The sizes and times that are in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The most parts of regions in one operation, with the device's default filled in.
    pub fn max_segments(&self) -> u32 {
        self.attachment()
            .map_or(self.config.max_segments, |on| on.max_segments)
    }

    /// What can be sent and received at this moment.
    pub fn flow(&self) -> Flow {
        Flow::of(&self.link.lock())
    }

    /// The state and the counters at this moment.
    pub fn snapshot(&self) -> Snapshot {
        let link = self.link.lock();
        // A connection that never came up keeps its queue pair for a moment after it has failed.
        let failed = matches!(link.life.state(), State::Failed(_));
        let pair = link.pair.as_ref().filter(|_| !failed);
        Snapshot {
            flow: Flow::of(&link),
            wire: link.wire_kind(),
            credits: link.pacer().map_or(0, Pacer::credits),
            output_read: link.pacer().is_some_and(Pacer::peer_has_read),
            output_in_doubt: link.is_output_in_doubt(),
            counters: link.counters,
            sends_in_flight: pair.map_or(0, |pair| pair.sends_posted()),
            backlog: link.backlog.waiting(),
            receives_posted: pair.map_or(0, |pair| pair.receives_posted()),
            idle_ms: os::now_ms().saturating_sub(link.last_arrival_ms),
        }
    }

    /// Allocates a buffer of up to `max_message` bytes to send from, again and again. Sleeps.
    pub fn alloc_buffer(&self, size: usize) -> Result<Buffer> {
        let Attachment {
            device, capacity, ..
        } = self.attachment().map_err(|_| self.why_detached())?;
        let flags = GFP_KERNEL_ACCOUNT | __GFP_NOWARN;
        Buffer::new(
            &device.claim()?,
            size,
            capacity.recv_segments as usize,
            flags,
        )
    }

    /// Gives a receive buffer back for other messages. One of another connection is dropped.
    pub fn recycle(self: &Arc<Self>, parcel: Parcel) {
        if parcel.connection == self.id {
            self.with_link(|link| {
                link.recycle(parcel.buffer);
                // A poller has another turn to take, in which it posts a whole batch as one chain.
                if link.handler.is_some() {
                    link.post_backlog();
                }
            });
        }
    }

    /// As [`Connection::recycle`], but the buffer may wait until [`Connection::post_queued`], so that
    /// many go behind one doorbell.
    pub fn queue_recycle(self: &Arc<Self>, parcel: Parcel) {
        if parcel.connection == self.id {
            self.with_link(|link| link.recycle(parcel.buffer));
        }
    }

    pub(crate) fn fail(self: &Arc<Self>, failure: Failure) {
        self.with_link(|link| link.life.fail(failure));
    }

    /// Runs `step` under the lock, and wakes the worker if that gave it something to do.
    pub(super) fn with_link<R>(self: &Arc<Self>, step: impl FnOnce(&mut Link) -> R) -> R {
        let mut link = self.link.lock();
        let before = (link.life.phase(), link.needs_worker());
        let result = step(&mut link);
        self.listen_for_sends(&mut link);
        let wake = link.needs_worker() && before != (link.life.phase(), true);
        drop(link);
        if wake {
            self.wake_worker();
        }
        result
    }

    /// Somebody may have begun to wait for a send. A poller that is under way sees to that itself.
    fn listen_for_sends(&self, link: &mut Link) {
        if link.handler.is_some() && link.arm_for_sends() {
            self.tasklet.schedule();
        }
    }

    pub(super) fn wake_worker(self: &Arc<Self>) {
        engine::WORKERS.run_now(self.clone());
    }

    /// Sleeps until the tasklet has made `done` true. Fails with `ETIME` at `deadline`.
    pub(super) fn wait_until(
        &self,
        link: &mut SpinLockIrqGuard<'_, Link>,
        deadline: Option<u64>,
        done: impl Fn(&Link) -> bool,
    ) -> Result {
        while !done(link) {
            let timeout = deadline.map_or(MAX_SCHEDULE_TIMEOUT as Jiffies, os::jiffies_until);
            link.sleepers += 1;
            self.listen_for_sends(link);
            let woken = self.progress.wait_interruptible_timeout(link, timeout);
            link.sleepers -= 1;
            match woken {
                _ if done(link) => break,
                CondVarTimeoutResult::Signal { .. } => return Err(ERESTARTSYS),
                _ if deadline.is_some_and(|deadline| os::now_ms() >= deadline) => {
                    return Err(ETIME)
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The owner's handle of a connection, which closes it when dropped. That works in any context.
pub struct OwnedConnection {
    connection: Arc<Connection>,
    detached: bool,
}

impl OwnedConnection {
    /// Lets the connection live until it is closed, its registration is dropped or, if it was made by
    /// address, it fails.
    pub fn detach(mut self) -> Arc<Connection> {
        self.detached = true;
        self.connection.clone()
    }
}

impl Deref for OwnedConnection {
    type Target = Arc<Connection>;

    fn deref(&self) -> &Arc<Connection> {
        &self.connection
    }
}

impl Drop for OwnedConnection {
    fn drop(&mut self) {
        if !self.detached {
            self.connection.close();
        }
    }
}

impl_has_delayed_work! {
    impl HasDelayedWork<Self> for Connection { self.worker }
}
