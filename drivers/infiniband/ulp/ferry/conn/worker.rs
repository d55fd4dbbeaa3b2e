// SPDX-License-Identifier: GPL-2.0

//! The worker, which connects by address, keeps time, adds buffers, drains and frees.
//!
//! It looks at the state and does what is due, so waking it too often does no harm. It alone sets
//! its timer, and leaves none set once the connection is over.

use super::{
    drain::{
        drain,
        SLOW_TEARDOWN, //
    },
    rtu::do_without_rtu,
    Connection,
    Control, //
};
use crate::{
    mem::Need,
    os::{
        now_ms,
        without_io,
        Table,
        WorkQueue,
        WorkTarget, //
    },
    queue::{
        Failure,
        LinkState,
        Phase,
        Summary, //
    },
    verbs::QueuePair, //
};
use kernel::sync::{
    atomic::{
        Acquire,
        Relaxed,
        Release, //
    },
    Arc, //
};

/// A closed connection outlives its last message by this much. The owner can read a message before
/// the device has acknowledged it, and the peer must not be left resending to nobody.
const ACKNOWLEDGE_MS: u64 = 50;
/// How long it waits for an RTU that a message has overtaken, so as to disconnect and not reject.
const RTU_MS: u64 = 250;

/// Where dials get their memory. A worker may not start I/O for it, and so cannot compact it either.
pub(super) static DIALS: WorkQueue = WorkQueue::new();

pub(super) struct ConnectionWork {
    pub(super) connection: Arc<Connection>,
    pub(super) table: Arc<Table<Connection>>,
}

impl WorkTarget for ConnectionWork {
    fn run(&self) {
        let connection = &self.connection;
        // Memory reclaim may be waiting for the requests that this hands back.
        without_io(|| {
            if !connection.released.load(Relaxed) {
                let due = step(connection);
                // First, since a far end must not be left resending to a queue pair that has stopped.
                connection.setup.clean_up(due == Due::Free);
                match due {
                    Due::Nothing => {}
                    Due::Drain => drain(&mut Control::lock(&connection.resources)),
                    Due::Free => free(connection),
                }
            }
            let stays_listed = connection.owner.program.is_some() && !connection.is_closed();
            if connection.freed.load(Acquire) && !stays_listed {
                connection.link.events.worker.stop();
                self.table.remove(connection.link.id);
            }
        });
    }
}

/// What is left to do after a step. Only the worker ends either state, so it stays due with no lock.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Due {
    Nothing,
    Drain,
    Free,
}

/// Does what is due under the control lock, short of stopping the queue pair.
fn step(connection: &Arc<Connection>) -> Due {
    // That job's allocations may wait for I/O, and that for another worker. It wakes us at its end.
    let control = if connection.equipping.load(Acquire) {
        Control::try_lock(&connection.resources)
    } else {
        Some(Control::lock(&connection.resources))
    };
    let (Some(mut control), link) = (control, &connection.link) else {
        return Due::Nothing;
    };
    let connecting = advance(connection, &mut control);
    let mut deadlines = [connecting, do_without_rtu(&mut control), None, None];
    let has_lost_source = |qp: &QueuePair| match link.read(|link| link.life.phase()) {
        Phase::Connecting => qp.has_lost_partition(),
        Phase::Connected => qp.has_lost_partition() || qp.has_lost_gid(),
        _ => false,
    };
    if control.qp().is_some_and(has_lost_source) {
        link.fail(Failure::SourceGone);
    }
    if link.summary().is(Summary::CONNECTED) {
        // In case a watcher that was left a completion does not get to run.
        link.events.tasklet.schedule();
        // With fewer, the peer only has to wait more often.
        let _ = connection
            .resources
            .add_receive_buffers(link.summary().is(Summary::RAW), Need::Speed);
        if connection.is_closed() && !connection.sender.lock().backlog.is_empty() {
            // Without them only a peer that sends has to wait, and the next step tries again.
            let _ = connection.resources.add_sinks();
        }
        // The peer's READs and WRITEs do not show here, and on siw a knock amid them is fatal.
        let may_be_busy = link.summary().is(Summary::RAW)
            && control.qp().map(QueuePair::pd).is_some_and(|pd| {
                pd.claim().limits().provider.uses_sockets && pd.registry().may_have_grants()
            });
        // A dial's early probe must be a frame of its own, even if the tasklet is late with the first.
        connection.post_queued();
        let keep_alive = connection.sender.lock().keep_alive(
            link,
            connection.config().peer_timeout_ms,
            may_be_busy,
        );
        deadlines[2] = keep_alive;
        deadlines[3] = connection.is_closed().then(|| linger(connection)).flatten();
    }
    match link.read(|link| (link.life.phase(), link.life.is_over())) {
        (Phase::Flushing(_), _) => return Due::Drain,
        (_, true) => return Due::Free,
        _ => deadlines
            .into_iter()
            .flatten()
            .min()
            .map_or((), |deadline| link.events.worker.wake_at(deadline)),
    }
    Due::Nothing
}

/// Goes on with connecting. Returns when that is next due.
fn advance(connection: &Arc<Connection>, control: &mut Control<'_>) -> Option<u64> {
    let setup = &connection.setup;
    let equip_here =
        setup.is_ready_to_equip() && !(connection.may_start_io && hand_over(connection));
    setup.advance(control, equip_here)
}

/// Has [`DIALS`] equip the connection, while its worker keeps the time. Returns whether that will happen.
fn hand_over(connection: &Arc<Connection>) -> bool {
    if connection.equipping.load(Acquire) {
        return true;
    }
    let later = connection.clone();
    let job = move || {
        (later.setup).advance(&mut Control::lock(&later.resources), true);
        later.equipping.store(false, Release);
        later.link.events.worker.wake();
    };
    // Our caller has the control lock, so the job cannot end before the flag is set.
    let queued = DIALS.spawn(job).is_ok();
    connection.equipping.store(queued, Release);
    queued
}

/// Stops a closed connection whose time has come. Else returns when that will be.
fn linger(connection: &Connection) -> Option<u64> {
    let (sender, link) = (connection.sender.lock(), &connection.link);
    let deadline = if sender.may_disconnect(link) {
        link.read(|link| {
            if link.terms.awaits_rtu {
                sender.last_progress_ms + RTU_MS
            } else if link.pacer().is_none() && link.has_received {
                link.last_arrival_ms.min(sender.last_progress_ms) + ACKNOWLEDGE_MS
            } else {
                0
            }
        })
    } else {
        // With no limit, it is the keep-alive or the device's resends that find a dead peer.
        let limit = connection.config().linger_ms;
        sender.last_progress_ms + (limit != 0).then_some(u64::from(limit))?
    };
    if now_ms() < deadline {
        return Some(deadline);
    }
    // A failure that came meanwhile says more.
    link.update(|link| {
        (link.life.phase() == Phase::Connected).then(|| link.life.fail(Failure::Local))
    });
    None
}

/// Lets go of all that the connection holds. The owner's handle stays valid.
fn free(connection: &Arc<Connection>) {
    connection.poller.stop();
    let free_hardware = |connection: &Connection| {
        Control::lock(&connection.resources).free();
        connection.freed.store(true, Release);
        // Nobody reads what is left in a path, and its successor needs the quota.
        if connection.is_in_session() {
            connection.refund_if_freed();
        }
    };
    let later = connection.clone();
    let job = move || {
        free_hardware(&later);
        later.link.events.worker.wake();
    };
    if !connection.link.read(LinkState::is_half_open) || SLOW_TEARDOWN.spawn(job).is_err() {
        free_hardware(connection);
    }
    connection.released.store(true, Release);
    connection.link.events.progress.wake_all();
}
