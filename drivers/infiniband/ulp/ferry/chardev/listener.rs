// SPDX-License-Identifier: GPL-2.0

//! The listener that a file holds.

use crate::{
    abi::encode::flag,
    error::SetupError,
    mem::{
        Charge,
        Quotas, //
    },
    os::chardev::{
        Wait,
        ERROR,
        HUNG_UP,
        READABLE, //
    },
    setup::Listener,
    Acceptor,
    SessionListener, //
};
use core::ops::Deref;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    }, //
};

/// The longest that an accept waits for quota. Its caller may be the one who has to free some.
const QUOTA_WAIT_MS: u32 = 1000;

pub(super) enum AnyListener {
    Plain(Listener),
    Sessions(SessionListener),
}

impl Deref for AnyListener {
    type Target = Listener;

    fn deref(&self) -> &Listener {
        match self {
            Self::Plain(listener) => listener,
            Self::Sessions(listener) => listener,
        }
    }
}

pub(super) struct FileListener {
    pub(super) listener: AnyListener,
    /// For its connections.
    pub(super) idle_timeout_ms: u32,
    pub(super) charge: Arc<Charge>,
    quotas: Arc<Quotas>,
    /// The request that there was last no quota for, or 0, and [`Quotas::refunds`] before that.
    refused: (Atomic<u64>, Atomic<u64>),
}

impl FileListener {
    pub(super) fn new(
        listener: AnyListener,
        idle_timeout_ms: u32,
        charge: Arc<Charge>,
        quotas: Arc<Quotas>,
    ) -> Self {
        Self {
            listener,
            idle_timeout_ms,
            charge,
            quotas,
            refused: (Atomic::new(0), Atomic::new(0)),
        }
    }

    /// Returns `None` unless it takes sessions.
    pub(super) fn acceptor(&self) -> Option<&Acceptor> {
        match &self.listener {
            AnyListener::Plain(_) => None,
            AnyListener::Sessions(listener) => Some(listener.acceptor()),
        }
    }

    /// Whether accepting request `id` would only be refused again.
    fn is_held_back(&self, id: u64) -> bool {
        (self.refused.0.load(Relaxed), self.refused.1.load(Relaxed)) == (id, self.quotas.refunds())
    }

    /// Runs `charge` for request `id`. A refusal comes at once, but its repeat first waits for quota,
    /// so that a server which tries again does not spin.
    pub(super) fn charge_for<T>(
        &self,
        id: u64,
        wait: Wait,
        charge: impl FnOnce() -> Result<T, SetupError>,
    ) -> Result<T, SetupError> {
        if wait == Wait::Allowed && self.is_held_back(id) {
            self.quotas
                .wait_for_refund(self.refused.1.load(Relaxed), QUOTA_WAIT_MS)?;
        }
        let refunds = self.quotas.refunds();
        charge().inspect_err(|error| {
            if error.errno == EDQUOT {
                self.refused.1.store(refunds, Relaxed);
                self.refused.0.store(id, Relaxed);
            }
        })
    }

    pub(super) fn poll(&self) -> u32 {
        match self.listener.peek(0, false) {
            Ok(request) => flag(!self.is_held_back(request.id), READABLE),
            Err(ENODEV) => READABLE | ERROR | HUNG_UP,
            Err(_) => 0,
        }
    }
}
