// SPDX-License-Identifier: GPL-2.0

//! A receive queue that a listener's paced connections share.
//!
//! Each connection has a seat: buffers for its control frames and for one data frame, which nobody
//! else can be granted. The rest are lent to connections whose peers use up their credits. So all
//! credits together never exceed what is posted.

use super::{
    error::from_provider,
    paced::CONTROL_WINDOW,
    Config,
    Domain,
    Field,
    Limit,
    SetupError, //
};
use crate::verbs::{
    Buffer,
    Device,
    SharedQueue, //
};
use kernel::{
    alloc::flags::__GFP_NOWARN,
    prelude::*,
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    }, //
};

const SEAT_BUFFERS: u32 = CONTROL_WINDOW + 1;
const MAX_CONNECTIONS: u32 = 1 << 16;
const MAX_LENDABLE: u32 = 1 << 16;

/// The size of a shared receive queue. In each field, 0 asks for the default.
#[derive(Clone, Copy, Default)]
pub struct Sharing {
    /// The most connections on one device's queue. Default 1024.
    pub connections: u32,
    /// Buffers that are lent to busy connections. Default 256.
    pub buffers: u32,
}

impl Sharing {
    pub(super) fn resolve(&self) -> Result<Self, SetupError> {
        let choose = |field, asked: u32, default, most: u32| {
            Limit::Ferry(most.into()).check(field, if asked == 0 { default } else { asked })
        };
        Ok(Self {
            connections: choose(
                Field::SharedConnections,
                self.connections,
                1024,
                MAX_CONNECTIONS,
            )?,
            buffers: choose(Field::SharedBuffers, self.buffers, 256, MAX_LENDABLE)?,
        })
    }

    /// The buffers of a full queue.
    pub(super) fn depth(&self) -> u32 {
        self.connections * SEAT_BUFFERS + self.buffers
    }

    pub(super) fn check(&self, device: &Device) -> Result<(), SetupError> {
        if !device.features().share_receives {
            return Err(EOPNOTSUPP.into());
        }
        let depth = device.limits().shared_depth;
        Limit::Device(depth.saturating_sub(SEAT_BUFFERS).into())
            .check(Field::SharedBuffers, self.buffers)?;
        let seats = depth.saturating_sub(self.buffers) / SEAT_BUFFERS;
        Limit::Device(seats.into())
            .check(Field::SharedConnections, self.connections)
            .map(drop)
    }
}

#[derive(Default)]
struct Accounts {
    /// Buffers that are posted, or held by a connection that will post them again.
    owned: u32,
    seats: u32,
    /// The most that may be lent.
    lendable: u32,
    lent: u32,
}

impl Accounts {
    fn free(&self) -> u32 {
        let beyond_seats = self.owned.saturating_sub(self.seats * SEAT_BUFFERS);
        beyond_seats.min(self.lendable).saturating_sub(self.lent)
    }
}

/// One device's queue. Dropping it sleeps.
pub(super) struct Pool {
    pub(super) domain: Domain,
    sharing: Sharing,
    accounts: Arc<SpinLockIrq<Accounts>>,
}

fn new_accounts(accounts: Accounts) -> Result<Arc<SpinLockIrq<Accounts>>> {
    Arc::pin_init(
        new_spinlock_irq!(accounts, "Pool::accounts"),
        GFP_KERNEL_ACCOUNT,
    )
}

impl Pool {
    pub(super) fn new(device: &Arc<Device>, sharing: Sharing, config: &Config) -> Result<Self> {
        let domain = Domain::new(device)?;
        let segments = config.capacity(device.limits()).recv_segments;
        domain.with_hardware(|hardware| {
            let queue = SharedQueue::new(hardware.pd.clone(), sharing.depth(), segments);
            hardware.shared_queue = Some(queue.map_err(from_provider)?);
            Ok(())
        })?;
        let accounts = new_accounts(Accounts {
            lendable: sharing.buffers,
            ..Accounts::default()
        })?;
        Ok(Self {
            domain,
            sharing,
            accounts,
        })
    }

    /// Posts the buffers for one more connection. `&mut` keeps two callers from counting the same.
    pub(super) fn seat(&mut self, config: &Config) -> Result<Seat, SetupError> {
        let seats = self.accounts.lock().seats + 1;
        Limit::Ferry(self.sharing.connections.into()).check(Field::SharedConnections, seats)?;

        let device = self.domain.device();
        let claim = device.claim()?;
        let queue = self
            .domain
            .with_hardware(|hardware| hardware.shared_queue.clone().ok_or(EINVAL))?;
        let segments = config.capacity(device.limits()).recv_segments as usize;
        loop {
            let mut accounts = self.accounts.lock();
            if accounts.owned >= (accounts.seats + 1) * SEAT_BUFFERS + accounts.lendable {
                accounts.seats += 1;
                return Ok(Seat::new(self.accounts.clone(), config.recv_depth));
            }
            drop(accounts);
            let flags = GFP_KERNEL_ACCOUNT | __GFP_NOWARN;
            let buffer = Buffer::new(&claim, config.receive_size(), segments, flags)?;
            queue.post(buffer).map_err(from_provider)?;
            self.accounts.lock().owned += 1;
        }
    }
}

/// One connection's share. It must be dropped only when the peer can send no more.
pub(super) struct Seat {
    accounts: Arc<SpinLockIrq<Accounts>>,
    /// Buffers that have been filled, and not posted again.
    pub(super) held: u32,
    borrowed: u32,
    most_borrowed: u32,
    /// Frames in a row that took the peer's last credit.
    pressing: u8,
}

impl Seat {
    fn new(accounts: Arc<SpinLockIrq<Accounts>>, window: u32) -> Self {
        Self {
            accounts,
            held: 0,
            borrowed: 0,
            most_borrowed: window.saturating_sub(1),
            pressing: 0,
        }
    }

    /// The peer's credits, and the data frames that we hold of it.
    pub(super) fn window(&self) -> u32 {
        self.borrowed + 1
    }

    /// A data frame has arrived. Returns how many credits to add.
    pub(super) fn arrived(&mut self, last_credit: bool) -> u32 {
        self.pressing = if last_credit {
            self.pressing.saturating_add(1)
        } else {
            self.pressing
        };
        if !last_credit || self.pressing < 2 {
            return 0;
        }
        let mut accounts = self.accounts.lock();
        // Double the window, but leave half of what is free to the others.
        let more = self
            .window()
            .min(self.most_borrowed - self.borrowed)
            .min(accounts.free() / 2);
        accounts.lent += more;
        self.borrowed += more;
        more
    }

    /// We have answered. A peer that sends one request at a time needs no more credits.
    pub(super) fn answered(&mut self) {
        self.pressing = 0;
    }

    /// A data frame's buffer is posted again. Returns whether the peer gets its credit back.
    pub(super) fn released(&mut self) -> bool {
        let mut accounts = self.accounts.lock();
        let give_back = self.borrowed > 0 && accounts.free() < accounts.lendable / 4;
        accounts.lent -= u32::from(give_back);
        self.borrowed -= u32::from(give_back);
        !give_back
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut accounts = self.accounts.lock();
        accounts.seats -= 1;
        accounts.lent -= self.borrowed;
        // They stay with the reader. The next seat replaces them.
        accounts.owned = accounts.owned.saturating_sub(self.held);
    }
}

#[kunit_tests(ferry_shared)]
mod tests {
    use super::*;

    fn seats(lendable: u32, window: u32) -> Result<[Seat; 3]> {
        let accounts = new_accounts(Accounts {
            owned: 3 * SEAT_BUFFERS + lendable,
            seats: 3,
            lendable,
            lent: 0,
        })?;
        Ok(core::array::from_fn(|_| {
            Seat::new(accounts.clone(), window)
        }))
    }

    #[test]
    fn greedy_peers_never_borrow_more_than_there_is() -> Result {
        let mut seats = seats(20, 1000)?;
        for _ in 0..50 {
            for seat in &mut seats {
                seat.arrived(true);
            }
        }
        assert_eq!(seats.iter().map(|seat| seat.borrowed).sum::<u32>(), 19);
        assert!(!seats[0].released());
        Ok(())
    }

    #[test]
    fn the_window_stays_within_the_receive_depth() -> Result {
        let [mut seat, ..] = seats(100, 6)?;
        assert_eq!((0..50).map(|_| seat.arrived(true)).sum::<u32>(), 5);
        assert!(seat.released());
        Ok(())
    }

    #[test]
    fn one_request_at_a_time_borrows_nothing() -> Result {
        let [mut seat, ..] = seats(0, 32)?;
        let [mut rich, ..] = seats(100, 32)?;
        for _ in 0..5 {
            assert_eq!(rich.arrived(true), 0);
            rich.answered();
            // The one credit of its own always comes back.
            assert!(seat.released());
        }
        Ok(())
    }

    #[test]
    fn buffers_that_leave_with_a_reader_are_not_lent() -> Result {
        let [mut leaving, staying, _third] = seats(8, 32)?;
        leaving.held = 7;
        drop(leaving);
        assert_eq!(staying.accounts.lock().free(), 5);
        Ok(())
    }
}
