// SPDX-License-Identifier: GPL-2.0

//! The one interface behind which a connection keeps the way in which it was made.

use super::{
    Addresses,
    Control,
    Endpoint,
    Peer, //
};
use crate::{
    error::SetupError,
    os::Code, //
};
use kernel::prelude::*;

/// The steps of programming a connection, in their order.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// Creating or resetting the host's queues, and checking the path.
    Host,
    /// [`crate::RemoteQp::create`].
    Create,
    /// Checking what that returned.
    Address,
    /// [`crate::RemoteQp::activate`].
    Activate,
    /// Taking the host's queue pair to RTS.
    Connect,
}

impl Step {
    /// The step in words, for a log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Host => "preparing the host's queue pair",
            Self::Create => "creating the far queue pair",
            Self::Address => "checking the far queue pair's address",
            Self::Activate => "activating the far queue pair",
            Self::Connect => "connecting the host's queue pair",
        }
    }

    pub(crate) fn failed<E: Into<SetupError>>(self) -> impl FnOnce(E) -> ProgramError {
        move |error| ProgramError {
            step: self,
            error: error.into(),
        }
    }
}

/// Why programming a connection failed. The earlier steps have been undone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ProgramError {
    /// Where it failed.
    pub step: Step,
    /// How.
    pub error: SetupError,
}

impl From<ProgramError> for Error {
    fn from(failed: ProgramError) -> Self {
        failed.error.errno
    }
}

/// Every method sleeps. The defaults are those of a way to which a call does not apply.
pub(crate) trait Setup: Send + Sync {
    fn endpoint(&self) -> Result<Endpoint> {
        Err(EBADFD)
    }

    fn connect(&self, _peer: &Peer) -> Result<(), SetupError> {
        Err(EBADFD.into())
    }

    fn reset(&self) -> Result {
        Err(EBADFD)
    }

    fn reconnect(&self) -> Result<(), ProgramError> {
        Err(Step::Host.failed()(EBADFD))
    }

    fn addresses(&self) -> Option<Addresses> {
        None
    }

    /// The worker's part in connecting. Returns when that is next due. Without `may_equip` it stops short
    /// of making the queue pair and the buffers.
    fn advance(&self, _control: &mut Control<'_>, _may_equip: bool) -> Option<u64> {
        None
    }

    /// Whether that is what [`Setup::advance`] would do next.
    fn is_ready_to_equip(&self) -> bool {
        false
    }

    /// Part of each run of the worker, before that stops the queue pair, with no lock held. With `over`
    /// it must let go of everything.
    fn clean_up(&self, _over: bool) {}

    /// The code of another module's that it calls.
    fn code(&self) -> Option<Code> {
        None
    }
}
