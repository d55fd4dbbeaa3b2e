// SPDX-License-Identifier: GPL-2.0

//! What is built on a client's connections and outlives them, and so has to end with it.

use crate::{
    conn::{
        Creator,
        Owner, //
    },
    os::{
        now_ms,
        Code,
        Entries,
        Published,
        Table, //
    }, //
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
        Mutex,
        MutexGuard, //
    },
    time::{
        delay::fsleep,
        Delta, //
    }, //
};

pub(super) static ATTACHED: Published<Arc<Table<Attached>>> = Published::new();

/// How often an eviction looks whether it is done.
const LOOK_AGAIN: Delta = Delta::from_millis(5);

/// What [`crate::Client::attach`] takes. Both calls may sleep and come more than once. They may
/// drop the [`Attachment`].
pub trait Dependent: Send + Sync {
    /// Begins an orderly end.
    fn close(&self);

    /// Gives up what is left.
    fn abort(&self);
}

#[pin_data]
pub(crate) struct Attached {
    pub(crate) id: u64,
    pub(crate) owner: Owner,
    /// Of the dependent, and of what it calls.
    pub(super) code: [Code; 2],
    /// Held while it is called.
    #[pin]
    dependent: Mutex<Option<Arc<dyn Dependent>>>,
    /// Its [`Attachment`] has been dropped.
    is_released: Atomic<bool>,
}

impl Attached {
    /// By rising number from `id`. Each step sleeps.
    pub(crate) fn starting_at(id: u64) -> impl Iterator<Item = Arc<Self>> {
        Entries::starting_at(&ATTACHED, id)
    }

    /// Closes those that `picks`, aborts them at `deadline`, and waits until they have let go.
    pub(super) fn evict(picks: &dyn Fn(&Self) -> bool, deadline: u64) {
        let end = |attached: &Arc<Self>| {
            let dependent = attached.dependent.lock();
            match &*dependent {
                _ if attached.is_released.load(Acquire) => attached.unlist(dependent),
                Some(dependent) if now_ms() < deadline => dependent.close(),
                Some(dependent) => dependent.abort(),
                None => {}
            }
        };
        let picked = || Self::starting_at(0).filter(|attached| picks(attached));
        while picked().inspect(end).count() > 0 {
            fsleep(LOOK_AGAIN);
        }
    }

    /// Drops the dependent, and only then lets the evictions end.
    fn unlist(&self, mut held: MutexGuard<'_, Option<Arc<dyn Dependent>>>) {
        let Some(dependent) = held.take() else { return };
        drop(held);
        drop(dependent);
        if let Ok(table) = ATTACHED.get() {
            table.remove(self.id);
        }
    }
}

/// The end of a registration, or of a module, waits until this is dropped. Dropping it sleeps.
pub struct Attachment {
    attached: Arc<Attached>,
}

impl Attachment {
    pub(super) fn new(
        (creator, net): (&Creator, u64),
        id: u64,
        dependent: Arc<dyn Dependent>,
        code: Code,
    ) -> Result<Self> {
        let attached = pin_init!(Attached {
            id,
            owner: creator.owner(net),
            code: [Code::of(&*dependent), code],
            dependent <- new_mutex!(Some(dependent), "Attached::dependent"),
            is_released: Atomic::new(false),
        });
        let attached = Arc::pin_init(attached, GFP_KERNEL_ACCOUNT)?;
        let table = ATTACHED.get()?;
        table.insert(id, &attached, || creator.check_open())?;
        Ok(Self { attached })
    }

    /// From the same series as the numbers of connections.
    pub fn id(&self) -> u64 {
        self.attached.id
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.attached.is_released.store(true, Release);
        // Else an eviction has the lock, maybe in this very task, and sees the flag in its next round.
        if let Some(dependent) = self.attached.dependent.try_lock() {
            self.attached.unlist(dependent);
        }
    }
}
