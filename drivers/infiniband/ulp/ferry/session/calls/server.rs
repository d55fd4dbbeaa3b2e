// SPDX-License-Identifier: GPL-2.0

//! The server's end of calls: its listener, its callers and its end.

use super::{
    desk::{
        Desk,
        Next, //
    },
    wire::Terms,
    CallConfig,
    Incoming,
    Service, //
};
use crate::{
    os::{
        deadline_in,
        WaitQueue,
        WorkQueue,
        WorkTarget, //
    },
    Acceptor,
    Attachment,
    Client,
    Dependent,
    Listen,
    Listener,
    NetNamespace,
    Purpose,
    Request,
    Session,
    SessionListener,
    SessionServer,
    SetupError, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Release, //
        },
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

pub(super) static WORKERS: WorkQueue = WorkQueue::new();

/// How long the transfers of a server that is dropped may go on.
const LEAVE_MS: u32 = 1000;

/// Lasts for as long as the service may be called.
struct Lease {
    // Fields are dropped in this order.
    service: Arc<dyn Service>,
    _attachment: Attachment,
    office: LastOut,
}

/// Tells the office that the service has been dropped.
struct LastOut(Arc<Office>);

impl Drop for LastOut {
    fn drop(&mut self) {
        self.0.has_finished.store(1, Release);
        self.0.finished.wake_all();
    }
}

#[derive(Default)]
struct Callers {
    /// `None` unless more are welcome.
    lease: Option<Arc<Lease>>,
    is_closed: bool,
    desks: KVVec<(Arc<Desk>, Arc<Session>)>,
}

#[pin_data]
struct Office {
    config: CallConfig,
    #[pin]
    callers: Mutex<Callers>,
    has_finished: Atomic<u32>,
    #[pin]
    finished: WaitQueue,
}

impl SessionServer for Office {
    fn request(&self, acceptor: &Acceptor, request: Request) -> Result {
        let info = request.info();
        let asked = Terms::decode(&info.addresses.private_data);
        let Some(asked) = asked.filter(|_| info.config.purpose == Purpose::NewSession) else {
            request.reject(b"this port takes only calls");
            return Ok(());
        };
        let mut callers = self.callers.lock();
        let has_room = callers.desks.len() < self.config.max_clients as usize;
        let Some(lease) = callers.lease.clone().filter(|_| has_room) else {
            request.reject(b"the server takes no more callers");
            return Ok(());
        };
        let terms = self.config.terms().meet(asked);
        let workers = self.config.workers.min(terms.depth) as usize;
        let desk = Desk::new(terms, workers, &WORKERS)?;
        callers.desks.reserve(1, GFP_KERNEL_ACCOUNT)?;
        let session = acceptor.accept(request, &terms.encode(), desk.clone())?;
        let mut clerks = KVVec::with_capacity(workers, GFP_KERNEL)?;
        for worker in 0..workers {
            let clerk = Clerk {
                desk: desk.clone(),
                session: Arc::clone(&session),
                worker,
                lease: lease.clone(),
            };
            clerks.push(Arc::new(clerk, GFP_KERNEL_ACCOUNT)?, GFP_KERNEL)?;
        }
        let entry = (desk.clone(), session.detach());
        let _ = callers.desks.push_within_capacity(entry);
        for (seat, clerk) in desk.seats.iter().zip(clerks) {
            seat.worker.start(clerk);
        }
        desk.seats.first().inspect(|seat| seat.worker.wake());
        Ok(())
    }
}

impl Dependent for Office {
    fn close(&self) {
        let mut callers = self.callers.lock();
        callers.is_closed = true;
        for (desk, session) in &callers.desks {
            desk.close(session);
        }
        let lease = callers.lease.take();
        drop(callers);
        drop(lease);
    }

    fn abort(&self) {
        self.close();
        for (_, session) in &self.callers.lock().desks {
            session.abort();
        }
    }
}

/// One worker of one caller.
struct Clerk {
    desk: Arc<Desk>,
    session: Arc<Session>,
    worker: usize,
    lease: Arc<Lease>,
}

impl WorkTarget for Clerk {
    fn run(&self) {
        let (desk, session, mut finished) = (&*self.desk, &*self.session, None);
        loop {
            match desk.next(session, self.worker, finished.take()) {
                Next::Run(mut job) => {
                    let service = &*self.lease.service;
                    let reply = Incoming::run(service, (desk, session, self.worker), &mut job);
                    finished = Some((job, reply));
                    // Calls may never run out, and the service may never sleep.
                    kernel::task::might_sleep();
                }
                Next::Rest => return,
                Next::Finish => break,
            }
        }
        session.close();
        let is_another = |(other, _): &mut (Arc<Desk>, _)| !Arc::ptr_eq(other, &self.desk);
        self.lease.office.0.callers.lock().desks.retain(is_another);
        desk.seats.iter().for_each(|seat| seat.worker.stop());
    }
}

/// Listens for [`crate::Caller`]s, and has a [`Service`] answer their calls.
///
/// Dropping it cancels all calls, and sleeps until the service has returned from them and has been
/// dropped. The end of its registration, or of the service's module, does the same.
pub struct CallServer {
    listener: SessionListener,
    office: Arc<Office>,
}

impl CallServer {
    /// Starts to serve, as [`Client::listen`] listens. Sleeps.
    pub fn new(
        client: &Client,
        net: &NetNamespace,
        listen: &Listen,
        config: &CallConfig,
        service: Arc<dyn Service>,
    ) -> Result<Self, SetupError> {
        let mut config = config.resolve()?;
        config.session.path.max_grants = 0;
        let office = pin_init!(Office {
            config,
            callers <- new_mutex!(Callers::default(), "Office::callers"),
            has_finished: Atomic::new(0),
            finished <- WaitQueue::new(),
        });
        let office = Arc::pin_init(office, GFP_KERNEL_ACCOUNT)?;
        let lease = Lease {
            _attachment: client.attach(net, office.clone(), &*service)?,
            service,
            office: LastOut(office.clone()),
        };
        let lease = Arc::new(lease, GFP_KERNEL_ACCOUNT)?;
        let mut callers = office.callers.lock();
        callers.lease = (!callers.is_closed).then(|| lease.clone());
        drop(callers);
        let listener = SessionListener::serve(client, net, listen, &config.session, office.clone())
            .inspect_err(|_| office.close())?;
        Ok(Self { listener, office })
    }

    /// For its address, and for [`Listener::add_address`].
    pub fn listener(&self) -> &Listener {
        &self.listener
    }
}

impl Drop for CallServer {
    fn drop(&mut self) {
        let office = &*self.office;
        let has_finished = || office.has_finished.load(Acquire) != 0;
        office.close();
        let deadline = deadline_in(LEAVE_MS);
        if !office.finished.wait_uninterruptible(deadline, has_finished) {
            office.abort();
            office.finished.wait_uninterruptible(None, has_finished);
        }
    }
}
