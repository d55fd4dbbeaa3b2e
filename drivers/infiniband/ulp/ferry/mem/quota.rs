// SPDX-License-Identifier: GPL-2.0

//! How much each user holds, and what a connection's memory is charged to.

use crate::{
    error::{
        Field,
        Limit,
        SetupError, //
    },
    os::{
        MemoryCgroup,
        Publication,
        Published, //
    }, //
};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    static_lock_class,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_mutex,
        poll::PollCondVarBox,
        Arc,
        CondVarTimeoutResult,
        Mutex, //
    },
    task::Kuid,
    time::msecs_to_jiffies, //
};

static QUOTAS: Published<Arc<Quotas>> = Published::new();

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(crate) connections: u64,
    pub(crate) buffer_bytes: u64,
    pub(crate) regions: u64,
    pub(crate) pinned_bytes: u64,
}

#[pin_data]
pub(crate) struct Quotas {
    limits: Usage,
    /// Users who hold nothing have no entry.
    #[pin]
    users: Mutex<RBTree<u32, Usage>>,
    /// How many connections and listeners have been given back.
    refunds: Atomic<u64>,
    /// Signalled after each of those.
    pub(crate) refunded: PollCondVarBox,
}

impl Quotas {
    /// `limits` is what each user may hold.
    pub(crate) fn open(limits: Usage) -> Result<Publication<Arc<Self>>> {
        let refunded = PollCondVarBox::new(c"Quotas::refunded", static_lock_class!())?;
        let quotas = pin_init!(Self {
            limits,
            users <- new_mutex!(RBTree::new(), "Quotas::users"),
            refunds: Atomic::new(0),
            refunded,
        });
        QUOTAS.publish(Arc::pin_init(quotas, GFP_KERNEL)?)
    }

    pub(crate) fn get() -> Result<Arc<Self>> {
        QUOTAS.get()
    }

    pub(crate) fn refunds(&self) -> u64 {
        self.refunds.load(Relaxed)
    }

    /// Sleeps until [`Quotas::refunds`] is past `seen`, for up to `timeout_ms`.
    pub(crate) fn wait_for_refund(&self, seen: u64, timeout_ms: u32) -> Result {
        let mut users = self.users.lock();
        let wait = || {
            self.refunded
                .wait_interruptible_timeout(&mut users, msecs_to_jiffies(timeout_ms))
        };
        match (self.refunds() == seen).then(wait) {
            Some(CondVarTimeoutResult::Signal { .. }) => Err(ERESTARTSYS),
            _ => Ok(()),
        }
    }

    fn add(&self, user: u32, amount: &Usage, limits: &Usage) -> Result<(), SetupError> {
        let mut users = self.users.lock();
        let held = users.get(&user).copied().unwrap_or_default();
        let add = |field, part: fn(&Usage) -> u64| {
            Limit::User(part(limits)).check(field, part(&held).saturating_add(part(amount)))
        };
        let total = Usage {
            connections: add(Field::Connections, |usage| usage.connections)?,
            buffer_bytes: add(Field::BufferBytes, |usage| usage.buffer_bytes)?,
            regions: add(Field::Regions, |usage| usage.regions)?,
            pinned_bytes: add(Field::PinnedBytes, |usage| usage.pinned_bytes)?,
        };
        users.try_create_and_insert(user, total, GFP_KERNEL)?;
        Ok(())
    }
}

const ENDED: u64 = u64::MAX;

/// A part of a user's quota. Dropping it gives that back, and sleeps.
pub(crate) struct Charge {
    quotas: Arc<Quotas>,
    user: u32,
    amount: Usage,
    /// Buffer bytes that were added later, or [`ENDED`].
    growth: Atomic<u64>,
    /// What it stands on in place of an `amount`.
    reserve: Option<Arc<Reserve>>,
}

/// Room for one connection at a time, which something else has been charged for.
pub(crate) struct Reserve {
    is_taken: Atomic<bool>,
}

impl Reserve {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let is_taken = Atomic::new(false);
        Ok(Arc::new(Self { is_taken }, GFP_KERNEL_ACCOUNT)?)
    }
}

impl Charge {
    pub(crate) fn new(user: Kuid, amount: Usage) -> Result<Self, SetupError> {
        let (quotas, user) = (QUOTAS.get()?, user.into_raw().val);
        quotas.add(user, &amount, &quotas.limits)?;
        Ok(Self {
            quotas,
            user,
            amount,
            growth: Atomic::new(0),
            reserve: None,
        })
    }

    /// One that pays only for what it grows by. Returns `None` while another has `reserve`.
    pub(crate) fn from_reserve(user: Kuid, reserve: &Arc<Reserve>) -> Option<Self> {
        let mut charge = Self::new(user, Usage::default()).ok()?;
        charge.reserve = (!reserve.is_taken.xchg(true, Relaxed)).then(|| reserve.clone());
        charge.reserve.is_some().then_some(charge)
    }

    fn grow(&self, buffer_bytes: u64, need: Need) -> Result<(), SetupError> {
        let mut limits = self.quotas.limits;
        if need == Need::Speed {
            limits.buffer_bytes -= limits.buffer_bytes / 4;
        }
        self.quotas.add(
            self.user,
            &Usage {
                buffer_bytes,
                ..Usage::default()
            },
            &limits,
        )?;
        if !self.change_growth(|growth| growth + buffer_bytes) {
            self.refund_bytes(buffer_bytes);
            return Err(ECANCELED.into());
        }
        Ok(())
    }

    /// Returns false, and changes nothing, once it has ended.
    fn change_growth(&self, change: impl Fn(u64) -> u64) -> bool {
        let mut old = self.growth.load(Relaxed);
        while old != ENDED {
            match self.growth.cmpxchg(old, change(old), Relaxed) {
                Ok(_) => return true,
                Err(now) => old = now,
            }
        }
        false
    }

    fn refund_bytes(&self, buffer_bytes: u64) {
        self.refund(&Usage {
            buffer_bytes,
            ..Usage::default()
        });
    }

    fn refund(&self, amount: &Usage) {
        let mut users = self.quotas.users.lock();
        if let Some(held) = users.get_mut(&self.user) {
            held.connections -= amount.connections;
            held.buffer_bytes -= amount.buffer_bytes;
            held.regions -= amount.regions;
            held.pinned_bytes -= amount.pinned_bytes;
            if *held == Usage::default() {
                users.remove(&self.user);
            }
        }
        self.quotas.refunds.add(amount.connections, Relaxed);
    }

    /// Gives all of it back, the first time. It cannot grow after that.
    fn end(&self) {
        let growth = self.growth.xchg(ENDED, Relaxed);
        if growth != ENDED {
            self.refund(&Usage {
                buffer_bytes: self.amount.buffer_bytes + growth,
                ..self.amount
            });
            if let Some(reserve) = &self.reserve {
                reserve.is_taken.store(false, Relaxed);
            }
            self.quotas.refunded.notify_all();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.end();
    }
}

/// Why a connection takes more memory than it began with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// It cannot do without.
    Correctness,
    /// It would be faster. The last quarter of a quota is kept from this, for new connections.
    Speed,
}

/// Who pays for a connection. Dropping one that has a charge sleeps.
pub(crate) struct Account {
    pub(crate) cgroup: MemoryCgroup,
    charge: Option<Charge>,
    /// A listener's pool lives as long as any of its connections.
    _pool: Option<Arc<Charge>>,
    has_send_buffer: Atomic<bool>,
}

impl Account {
    /// Of the calling task's cgroup. A module's connection has no charge.
    pub(crate) fn new(charge: Option<Charge>, pool: Option<Arc<Charge>>) -> Self {
        Self {
            cgroup: MemoryCgroup::current(),
            charge,
            _pool: pool,
            has_send_buffer: Atomic::new(false),
        }
    }

    /// Gives the connection's own charge back. Sleeps.
    pub(crate) fn end(&self) {
        self.charge.iter().for_each(Charge::end);
    }

    /// As [`Account::grow`], for a path's buffer to send from. Its charge began with one.
    pub(crate) fn add_send_buffer<T>(
        &self,
        bytes: usize,
        allocate: impl FnOnce() -> Result<T>,
    ) -> Result<T, SetupError> {
        match self.has_send_buffer.xchg(true, Relaxed) {
            false => Ok(self.cgroup.charge(allocate)?),
            true => self.grow(bytes, Need::Speed, allocate),
        }
    }

    /// Charges for `bytes`, which `allocate` then takes. Sleeps.
    pub(crate) fn grow<T>(
        &self,
        bytes: usize,
        need: Need,
        allocate: impl FnOnce() -> Result<T>,
    ) -> Result<T, SetupError> {
        let (charge, buffer_bytes) = (self.charge.as_ref(), bytes as u64);
        charge
            .map(|charge| charge.grow(buffer_bytes, need))
            .transpose()?;
        let allocated = self.cgroup.charge(allocate);
        if let Some(charge) = charge.filter(|_| allocated.is_err()) {
            if charge.change_growth(|growth| growth - buffer_bytes) {
                charge.refund_bytes(buffer_bytes);
            }
        }
        Ok(allocated?)
    }
}
