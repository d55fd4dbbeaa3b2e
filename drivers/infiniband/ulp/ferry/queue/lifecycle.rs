// SPDX-License-Identifier: GPL-2.0

//! The states of a connection, and the changes between them.
//!
//! ```text
//! Idle -> Connecting -> Connected -> Flushing -> Settling -> Failed
//!  ^          |                                     |          |
//!  +----------+-------------------------------------+----------+
//!    refused                 reset
//! ```
//!
//! A device's removal takes any state to `Flushing`.

use super::Failure;
use crate::trace;
use kernel::prelude::*;

/// The state of a connection, as its owner sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Created or reset.
    Idle,
    /// Being connected.
    Connecting,
    /// Carrying messages.
    Connected,
    /// Stopping. Messages that have arrived are still being handed over.
    Draining,
    /// Stopped. Every message has been handed over, and every send handed back.
    Failed(Failure),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Idle,
    Connecting,
    Connected,
    /// The worker takes the requests back from the device.
    Flushing(Failure),
    /// The tasklet hands them back to the owner.
    Settling(Failure),
    Failed(Failure),
}

impl Phase {
    fn traced(self) -> (trace::Phase, Option<Failure>) {
        match self {
            Self::Idle => (trace::Phase::Idle, None),
            Self::Connecting => (trace::Phase::Connecting, None),
            Self::Connected => (trace::Phase::Connected, None),
            Self::Flushing(failure) => (trace::Phase::Flushing, Some(failure)),
            Self::Settling(failure) => (trace::Phase::Settling, Some(failure)),
            Self::Failed(failure) => (trace::Phase::Failed, Some(failure)),
        }
    }
}

pub(crate) struct Lifecycle {
    /// The connection's, for tracing.
    id: u64,
    phase: Phase,
    last_failure: Option<Failure>,
    reset_wanted: bool,
    /// Whether there is still a queue pair to connect again.
    reusable: bool,
    removed: bool,
    closed: bool,
}

impl Lifecycle {
    pub(crate) fn new(id: u64) -> Self {
        Self {
            id,
            phase: Phase::Idle,
            last_failure: None,
            reset_wanted: false,
            reusable: true,
            removed: false,
            closed: false,
        }
    }

    /// For a connection by address, which is connected once.
    pub(crate) fn connecting(id: u64) -> Self {
        let mut life = Self::new(id);
        life.mark_spent();
        life.enter(Phase::Connecting);
        life
    }

    fn enter(&mut self, phase: Phase) {
        if phase == self.phase {
            return;
        }
        let ((from, _), (to, failure)) = (self.phase.traced(), phase.traced());
        trace::state(self.id, from, to, failure.map(Failure::errno));
        if let Phase::Failed(failure) = phase {
            self.last_failure = Some(failure);
        }
        self.phase = phase;
    }

    /// What last left it in [`State::Failed`], even if it has been reset since.
    pub(crate) fn last_failure(&self) -> Option<Failure> {
        self.last_failure
    }

    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    pub(crate) fn state(&self) -> State {
        match self.phase {
            Phase::Idle => State::Idle,
            Phase::Connecting => State::Connecting,
            Phase::Connected => State::Connected,
            Phase::Flushing(_) | Phase::Settling(_) => State::Draining,
            Phase::Failed(failure) => State::Failed(failure),
        }
    }

    /// What the sends that have not succeeded fail with, once that is known.
    pub(crate) fn settling_error(&self) -> Option<Error> {
        match self.phase {
            Phase::Settling(failure) => Some(failure.errno()),
            _ => None,
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed
    }

    /// Whether the queue pair will be needed again after a flush.
    pub(crate) fn is_reusable(&self) -> bool {
        self.reusable && !self.closed
    }

    /// Whether nothing is left to do but to free the connection.
    pub(crate) fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Idle | Phase::Failed(_)) && !self.is_reusable()
    }

    pub(crate) fn check_idle(&self) -> Result {
        match self.phase {
            _ if self.closed => Err(ECANCELED),
            Phase::Idle => Ok(()),
            _ if self.removed => Err(ENODEV),
            _ => Err(EISCONN),
        }
    }

    /// Whether a send is accepted. Until a failure's cause is known it is, and fails with the rest.
    pub(crate) fn check_sendable(&self) -> Result {
        match self.phase {
            _ if self.closed => Err(ECANCELED),
            Phase::Connected | Phase::Flushing(_) => Ok(()),
            Phase::Idle | Phase::Connecting => Err(ENOTCONN),
            Phase::Settling(_) if self.reset_wanted && self.reusable => Err(ENOTCONN),
            Phase::Settling(failure) | Phase::Failed(failure) => Err(failure.errno()),
        }
    }

    /// The errno for a call that needs a connection that is up.
    pub(crate) fn why_down(&self) -> Error {
        match self.phase {
            _ if self.closed => ECANCELED,
            Phase::Idle | Phase::Connecting | Phase::Connected => ENOTCONN,
            Phase::Flushing(failure) | Phase::Settling(failure) | Phase::Failed(failure) => {
                failure.errno()
            }
        }
    }

    pub(crate) fn check_resettable(&self) -> Result {
        match (self.closed, self.removed, self.reusable) {
            (true, ..) => Err(ECANCELED),
            (_, true, _) => Err(ENODEV),
            (.., false) => Err(EOPNOTSUPP),
            _ => Ok(()),
        }
    }

    /// The queue pair will not be connected again.
    pub(crate) fn mark_spent(&mut self) {
        self.reusable = false;
    }

    pub(crate) fn begin_connect(&mut self) -> Result {
        self.check_idle()?;
        self.enter(Phase::Connecting);
        Ok(())
    }

    /// A failure that came meanwhile stands.
    pub(crate) fn end_connect(&mut self, succeeded: bool) {
        if self.phase == Phase::Connecting {
            self.enter(if succeeded {
                Phase::Connected
            } else {
                Phase::Idle
            });
        }
    }

    /// The one signal for every kind of end. It may be given any number of times.
    pub(crate) fn fail(&mut self, failure: Failure) {
        let removed = failure == Failure::DeviceRemoved;
        let over = self.is_over();
        self.removed |= removed;
        self.reusable &= !removed;
        self.enter(match self.phase {
            Phase::Connecting | Phase::Connected => Phase::Flushing(failure),
            Phase::Flushing(first) => Phase::Flushing(first.or_better(failure)),
            Phase::Settling(first) => Phase::Settling(first.or_better(failure)),
            // The tasklet may be gone already, and there is nothing for it to hand back.
            Phase::Idle | Phase::Failed(_) if removed && over => Phase::Failed(failure),
            Phase::Idle | Phase::Failed(_) if removed => Phase::Flushing(failure),
            Phase::Idle | Phase::Failed(_) => self.phase,
        });
    }

    /// The device holds no more requests. `cause` is the last word, unless the device is gone.
    pub(crate) fn flushed(&mut self, cause: Failure) {
        if let Phase::Flushing(failure) = self.phase {
            self.enter(Phase::Settling(if self.removed { failure } else { cause }));
        }
    }

    /// The owner has all of them back.
    pub(crate) fn settled(&mut self) {
        if let Phase::Settling(failure) = self.phase {
            let reset = core::mem::take(&mut self.reset_wanted) && self.reusable;
            self.enter(if reset {
                Phase::Idle
            } else {
                Phase::Failed(failure)
            });
        }
    }

    /// Starts on the way to `Idle`. Returns false if it was there, or on its way, already.
    pub(crate) fn reset(&mut self) -> Result<bool> {
        self.check_resettable()?;
        let news = self.phase != Phase::Idle && !self.reset_wanted;
        match self.phase {
            Phase::Idle | Phase::Failed(_) => self.enter(Phase::Idle),
            Phase::Flushing(_) | Phase::Settling(_) => self.reset_wanted = true,
            Phase::Connecting | Phase::Connected => {
                self.reset_wanted = true;
                self.fail(Failure::Local);
            }
        }
        Ok(news)
    }

    pub(crate) fn close(&mut self) {
        self.closed = true;
    }
}

#[kunit_tests(ferry_lifecycle)]
mod tests {
    use super::*;
    use crate::verbs::Status;

    const FLUSH: Failure = Failure::Receive(Status::new(Status::FLUSHED));
    const SILENCE: Failure = Failure::Send(Status::new(Status::RETRIES_EXCEEDED));

    fn connected() -> Result<Lifecycle> {
        let mut life = Lifecycle::new(0);
        life.begin_connect()?;
        life.end_connect(true);
        Ok(life)
    }

    fn drain(life: &mut Lifecycle) {
        if let Phase::Flushing(failure) = life.phase() {
            life.flushed(failure);
        }
        life.settled();
    }

    #[test]
    fn a_refused_connect_changes_nothing() -> Result {
        let mut life = Lifecycle::new(0);
        life.begin_connect()?;
        assert_eq!(life.begin_connect(), Err(EISCONN));
        life.end_connect(false);
        assert_eq!(life.state(), State::Idle);
        Ok(())
    }

    #[test]
    fn the_cause_wins_over_the_flush_in_either_order() -> Result {
        for failures in [[FLUSH, SILENCE], [SILENCE, FLUSH]] {
            let mut life = connected()?;
            failures.into_iter().for_each(|failure| life.fail(failure));
            assert_eq!(life.state(), State::Draining);
            drain(&mut life);
            assert_eq!(life.state(), State::Failed(SILENCE));
        }
        assert_eq!(SILENCE.errno(), ETIMEDOUT);
        Ok(())
    }

    #[test]
    fn a_reset_ends_in_idle_and_is_then_forgotten() -> Result {
        let mut life = connected()?;
        assert!(life.reset()?);
        assert!(!life.reset()?);
        assert_eq!(life.begin_connect(), Err(EISCONN));
        drain(&mut life);
        life.begin_connect()?;
        life.end_connect(true);
        life.fail(SILENCE);
        drain(&mut life);
        assert_eq!(life.state(), State::Failed(SILENCE));
        life.reset()?;
        assert_eq!(life.state(), State::Idle);
        assert_eq!(life.last_failure(), Some(SILENCE));
        Ok(())
    }

    #[test]
    fn removal_ends_every_state_for_good() -> Result {
        for steps in 0..6 {
            let mut life = Lifecycle::new(0);
            let way: [fn(&mut Lifecycle); 5] = [
                |life| life.phase = Phase::Connecting,
                |life| life.end_connect(true),
                |life| life.fail(SILENCE),
                |life| life.flushed(SILENCE),
                Lifecycle::settled,
            ];
            way.iter().take(steps).for_each(|step| step(&mut life));
            life.fail(Failure::DeviceRemoved);
            life.end_connect(true);
            drain(&mut life);
            assert_eq!(life.state(), State::Failed(Failure::DeviceRemoved));
            assert_eq!(life.reset(), Err(ENODEV));
            assert_eq!(life.begin_connect(), Err(ENODEV));
            assert!(life.is_over());
        }
        Ok(())
    }

    #[test]
    fn sends_are_refused_once_the_cause_is_known() -> Result {
        let mut life = connected()?;
        life.fail(SILENCE);
        assert_eq!(life.check_sendable(), Ok(()));
        life.flushed(SILENCE);
        assert_eq!(life.check_sendable(), Err(ETIMEDOUT));
        Ok(())
    }

    #[test]
    fn a_used_up_queue_pair_is_not_taken_for_a_removed_device() -> Result {
        let mut life = connected()?;
        life.mark_spent();
        assert_eq!(life.reset(), Err(EOPNOTSUPP));
        assert_eq!(life.state(), State::Connected);
        Ok(())
    }

    #[test]
    fn removal_does_not_reopen_what_is_being_freed() {
        let mut life = Lifecycle::connecting(0);
        life.fail(Failure::Timeout);
        drain(&mut life);
        life.fail(Failure::DeviceRemoved);
        assert_eq!(life.state(), State::Failed(Failure::DeviceRemoved));
    }

    #[test]
    fn a_device_that_goes_while_connecting_is_named_at_once() {
        let mut life = Lifecycle::connecting(0);
        assert_eq!(life.why_down(), ENOTCONN);
        life.fail(Failure::DeviceRemoved);
        assert_eq!(life.why_down(), ENODEV);
        drain(&mut life);
        assert_eq!(life.why_down(), ENODEV);
    }

    #[test]
    fn closing_waits_for_the_drain() -> Result {
        let mut life = connected()?;
        life.close();
        assert!(!life.is_over());
        life.fail(Failure::Local);
        drain(&mut life);
        assert!(life.is_over());
        Ok(())
    }
}
