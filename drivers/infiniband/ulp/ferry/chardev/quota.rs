// SPDX-License-Identifier: GPL-2.0

//! How much each user holds.

use crate::{
    os::{
        Publication,
        Published, //
    },
    Field,
    Limit,
    SetupError, //
};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
    task::Kuid, //
};

static LEDGER: Published<Arc<Ledger>> = Published::new();

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(crate) connections: u64,
    pub(crate) buffer_bytes: u64,
    pub(crate) regions: u64,
    pub(crate) pinned_bytes: u64,
}

#[pin_data]
pub(super) struct Ledger {
    quota: Usage,
    /// Users who hold nothing have no entry.
    #[pin]
    users: Mutex<RBTree<u32, Usage>>,
}

impl Ledger {
    pub(super) fn open(quota: Usage) -> Result<Publication<Arc<Self>>> {
        let ledger = pin_init!(Self {
            quota,
            users <- new_mutex!(RBTree::new(), "Ledger::users"),
        });
        LEDGER.publish(Arc::pin_init(ledger, GFP_KERNEL)?)
    }
}

/// A part of a user's quota. Dropping it gives that back, and sleeps.
pub(super) struct Charge {
    ledger: Arc<Ledger>,
    user: u32,
    amount: Usage,
}

impl Charge {
    pub(super) fn new(user: Kuid, amount: Usage) -> Result<Self, SetupError> {
        let ledger = LEDGER.with(Arc::clone).ok_or(ENODEV)?;
        let user = user.into_raw().val;
        let mut users = ledger.users.lock();
        let held = users.get(&user).copied().unwrap_or_default();
        let add = |field, part: fn(&Usage) -> u64| {
            let sum = part(&held).saturating_add(part(&amount));
            Limit::User(part(&ledger.quota)).check(field, sum)
        };
        let total = Usage {
            connections: add(Field::Connections, |usage| usage.connections)?,
            buffer_bytes: add(Field::BufferBytes, |usage| usage.buffer_bytes)?,
            regions: add(Field::Regions, |usage| usage.regions)?,
            pinned_bytes: add(Field::PinnedBytes, |usage| usage.pinned_bytes)?,
        };
        users.try_create_and_insert(user, total, GFP_KERNEL)?;
        drop(users);
        Ok(Self {
            ledger,
            user,
            amount,
        })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut users = self.ledger.users.lock();
        if let Some(held) = users.get_mut(&self.user) {
            held.connections -= self.amount.connections;
            held.buffer_bytes -= self.amount.buffer_bytes;
            held.regions -= self.amount.regions;
            held.pinned_bytes -= self.amount.pinned_bytes;
            if *held == Usage::default() {
                users.remove(&self.user);
            }
        }
    }
}
