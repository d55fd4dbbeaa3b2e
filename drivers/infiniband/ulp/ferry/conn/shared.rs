// SPDX-License-Identifier: GPL-2.0

//! Receive buffers that a listener's paced connections share.
//!
//! Each connection has its own queue and domain, and buffers for its control frames and for one data
//! frame. Its *seat* lets it borrow more from the pool while its peer uses up its credits.

use super::{
    Config,
    Field,
    Limit,
    Ring,
    SetupError, //
};
use crate::verbs::{
    Buffer,
    Device, //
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

const MAX_CONNECTIONS: u32 = 1 << 16;
const MAX_LENDABLE: u32 = 1 << 16;

/// The size of a pool of receive buffers. In each field, 0 asks for the default.
#[derive(Clone, Copy, Default)]
pub struct Sharing {
    /// The most connections on one device's pool. Default 1024.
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
}

struct Accounts<T> {
    /// It has a place for each buffer that may be lent.
    free: Ring<T>,
    lent: u32,
    seats: u32,
}

type Shared<T> = Arc<SpinLockIrq<Accounts<T>>>;

fn new_accounts<T>(lendable: u32) -> Result<Shared<T>> {
    let accounts = Accounts {
        free: Ring::with_capacity(lendable as usize)?,
        lent: 0,
        seats: 0,
    };
    Arc::pin_init(
        new_spinlock_irq!(accounts, "Pool::accounts"),
        GFP_KERNEL_ACCOUNT,
    )
}

impl<T> Accounts<T> {
    fn is_short(&self) -> bool {
        self.free.len() + (self.lent as usize) < self.free.capacity()
    }
}

/// One device's buffers. Dropping it sleeps.
pub(super) struct Pool {
    pub(super) device: Arc<Device>,
    most_seats: u32,
    accounts: Shared<Buffer>,
}

impl Pool {
    pub(super) fn new(device: &Arc<Device>, sharing: Sharing) -> Result<Self> {
        Ok(Self {
            device: device.clone(),
            most_seats: sharing.connections,
            accounts: new_accounts(sharing.buffers)?,
        })
    }

    /// Fills the pool up, and admits one more connection. `&mut` keeps two callers from counting the
    /// same.
    pub(super) fn seat(&mut self, config: &Config) -> Result<Seat, SetupError> {
        let seats = self.accounts.lock().seats + 1;
        Limit::Ferry(self.most_seats.into()).check(Field::SharedConnections, seats)?;

        let claim = self.device.claim()?;
        let segments = config.capacity(claim.limits()).recv_segments as usize;
        while self.accounts.lock().is_short() {
            let flags = GFP_KERNEL_ACCOUNT | __GFP_NOWARN;
            let buffer = Buffer::new(&claim, config.receive_size(), segments, flags)?;
            // Only this adds to the sum that was checked above.
            let _ = self.accounts.lock().free.push_back(buffer);
        }
        Ok(Seat::new(self.accounts.clone(), config.recv_depth))
    }
}

/// One connection's share. Dropping it sleeps.
pub(super) struct Seat<T = Buffer> {
    accounts: Shared<T>,
    borrowed: u32,
    most_borrowed: u32,
    /// Frames in a row that took the peer's last credit.
    pressing: u8,
}

impl<T> Seat<T> {
    fn new(accounts: Shared<T>, window: u32) -> Self {
        accounts.lock().seats += 1;
        Self {
            accounts,
            borrowed: 0,
            most_borrowed: window.saturating_sub(1),
            pressing: 0,
        }
    }

    /// A data frame has arrived. Returns how many buffers that has added to `spare`.
    pub(super) fn arrived(&mut self, last_credit: bool, spare: &mut Ring<T>) -> u32 {
        self.pressing = self.pressing.saturating_add(last_credit.into());
        if !last_credit || self.pressing < 2 {
            return 0;
        }
        let mut accounts = self.accounts.lock();
        // Double the window, but leave half of what is free to the others.
        let more = (self.borrowed + 1)
            .min(self.most_borrowed - self.borrowed)
            .min(accounts.free.len() as u32 / 2);
        for buffer in (0..more).map_while(|_| accounts.free.pop_front()) {
            // There is room for the whole window.
            let _ = spare.push_back(buffer);
        }
        accounts.lent += more;
        self.borrowed += more;
        more
    }

    /// We have answered. A peer that sends one request at a time needs no more credits.
    pub(super) fn answered(&mut self) {
        self.pressing = 0;
    }

    /// A data frame has been read. Returns its buffer, unless the pool is low and takes that.
    pub(super) fn released(&mut self, buffer: T) -> Option<T> {
        let accounts = self.accounts.lock();
        let is_low = accounts.free.len() < accounts.free.capacity() / 4;
        drop(accounts);
        if self.borrowed == 0 || !is_low {
            return Some(buffer);
        }
        self.give_back(buffer);
        None
    }

    fn give_back(&mut self, buffer: T) {
        let mut accounts = self.accounts.lock();
        accounts.lent -= 1;
        self.borrowed -= 1;
        // There is a place for each that was lent.
        let _ = accounts.free.push_front(buffer);
    }

    /// Repays the pool from `spare`. What stays with a reader is replaced for the next seat.
    pub(super) fn leave(mut self, spare: &mut Ring<T>) {
        for buffer in (0..self.borrowed).map_while(|_| spare.pop_front()) {
            self.give_back(buffer);
        }
    }
}

impl<T> Drop for Seat<T> {
    fn drop(&mut self) {
        let mut accounts = self.accounts.lock();
        accounts.seats -= 1;
        accounts.lent -= self.borrowed;
    }
}

#[kunit_tests(ferry_shared)]
mod tests {
    use super::*;

    /// Three seats, and a ring for what they borrow.
    fn seats(lendable: u32, window: u32) -> Result<([Seat<u8>; 3], Ring<u8>)> {
        let accounts = new_accounts(lendable)?;
        while accounts.lock().free.push_back(0).is_ok() {}
        let seats = core::array::from_fn(|_| Seat::new(accounts.clone(), window));
        Ok((seats, Ring::with_capacity(lendable as usize)?))
    }

    #[test]
    fn greedy_peers_never_borrow_more_than_there_is() -> Result {
        let (mut seats, mut spare) = seats(20, 1000)?;
        for _ in 0..50 {
            for seat in &mut seats {
                seat.arrived(true, &mut spare);
            }
        }
        assert_eq!(seats.iter().map(|seat| seat.borrowed).sum::<u32>(), 19);
        assert_eq!(spare.len(), 19);
        assert_eq!(seats[0].released(0), None);
        Ok(())
    }

    #[test]
    fn the_window_stays_within_the_receive_depth() -> Result {
        let ([mut seat, ..], mut spare) = seats(100, 6)?;
        assert_eq!(
            (0..50).map(|_| seat.arrived(true, &mut spare)).sum::<u32>(),
            5
        );
        assert_eq!(seat.released(7), Some(7));
        Ok(())
    }

    #[test]
    fn one_request_at_a_time_borrows_nothing() -> Result {
        let ([mut poor, ..], _) = seats(0, 32)?;
        let ([mut rich, ..], mut spare) = seats(100, 32)?;
        for _ in 0..5 {
            assert_eq!(rich.arrived(true, &mut spare), 0);
            rich.answered();
            // The one credit of its own always comes back.
            assert_eq!(poor.released(7), Some(7));
        }
        Ok(())
    }

    #[test]
    fn what_stays_with_a_reader_is_missed_and_the_rest_repaid() -> Result {
        let ([mut leaving, staying, _third], mut spare) = seats(8, 32)?;
        while spare.len() < 7 {
            leaving.arrived(true, &mut spare);
        }
        spare.pop_front();
        assert!(!staying.accounts.lock().is_short());
        leaving.leave(&mut spare);
        let accounts = staying.accounts.lock();
        assert_eq!((accounts.free.len(), accounts.lent), (7, 0));
        assert!(accounts.is_short());
        Ok(())
    }
}
