// SPDX-License-Identifier: GPL-2.0

//! Receive buffers that a listener's paced connections share.
//!
//! Each connection has its own queue and domain, and buffers for its control frames and for one data
//! frame. Its *share* lets it borrow more from the pool while its peer uses up its credits.

use super::Ring;
use crate::{
    error::{
        Field,
        Limit,
        SetupError, //
    },
    verbs::{
        Buffer,
        Device, //
    }, //
};
use kernel::{
    dma::DataDirection,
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
    pub(crate) fn resolve(&self) -> Result<Self, SetupError> {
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

struct Stock<T> {
    /// It has a place for each buffer that may be lent.
    free: Ring<T>,
    lent: u32,
    shares: u32,
}

type Shared<T> = Arc<SpinLockIrq<Stock<T>>>;

fn new_stock<T>(lendable: u32) -> Result<Shared<T>> {
    let stock = Stock {
        free: Ring::with_capacity(lendable as usize)?,
        lent: 0,
        shares: 0,
    };
    Arc::pin_init(new_spinlock_irq!(stock, "Pool::stock"), GFP_KERNEL_ACCOUNT)
}

impl<T> Stock<T> {
    fn is_short(&self) -> bool {
        self.free.len() + (self.lent as usize) < self.free.capacity()
    }
}

/// One device's buffers. Dropping it sleeps.
pub(crate) struct Pool {
    pub(crate) device: Arc<Device>,
    most_shares: u32,
    stock: Shared<Buffer>,
}

impl Pool {
    pub(crate) fn new(device: &Arc<Device>, sharing: Sharing) -> Result<Self> {
        Ok(Self {
            device: device.clone(),
            most_shares: sharing.connections,
            stock: new_stock(sharing.buffers)?,
        })
    }

    /// Fills the pool up, and admits one more connection. `&mut` keeps two callers from counting the
    /// same. Buffers have `size` bytes in at most `segments` chunks.
    pub(crate) fn share(
        &mut self,
        (size, segments): (usize, usize),
        depth: u32,
    ) -> Result<PoolShare, SetupError> {
        let shares = self.stock.lock().shares + 1;
        Limit::Ferry(self.most_shares.into()).check(Field::SharedConnections, shares)?;

        let claim = self.device.claim()?;
        while self.stock.lock().is_short() {
            let buffer = Buffer::new(&claim, size, segments, DataDirection::FromDevice)?;
            // Only this adds to the sum that was checked above.
            let _ = self.stock.lock().free.push_back(buffer);
        }
        Ok(PoolShare::new(self.stock.clone(), depth))
    }
}

/// One connection's share. Dropping it sleeps.
pub(crate) struct PoolShare<T = Buffer> {
    stock: Shared<T>,
    borrowed: u32,
    most_borrowed: u32,
    /// Frames in a row that took the peer's last credit.
    exhausting: u8,
}

impl<T> PoolShare<T> {
    fn new(stock: Shared<T>, window: u32) -> Self {
        stock.lock().shares += 1;
        Self {
            stock,
            borrowed: 0,
            most_borrowed: window.saturating_sub(1),
            exhausting: 0,
        }
    }

    /// A data frame has arrived. Returns how many buffers that has added to `spare`.
    pub(crate) fn arrived(&mut self, last_credit: bool, spare: &mut KVVec<T>) -> u32 {
        self.exhausting = self.exhausting.saturating_add(last_credit.into());
        if !last_credit || self.exhausting < 2 {
            return 0;
        }
        let mut stock = self.stock.lock();
        // Double the window, but leave half of what is free to the others.
        let more = (self.borrowed + 1)
            .min(self.most_borrowed - self.borrowed)
            .min(stock.free.len() as u32 / 2);
        for buffer in (0..more).map_while(|_| stock.free.pop_front()) {
            // There is room for the whole window.
            let _ = spare.push_within_capacity(buffer);
        }
        stock.lent += more;
        self.borrowed += more;
        more
    }

    /// We have answered. A peer that sends one request at a time needs no more credits.
    pub(crate) fn answered(&mut self) {
        self.exhausting = 0;
    }

    /// A data frame has been read. Returns its buffer, unless the pool is low and takes that.
    pub(crate) fn released(&mut self, buffer: T) -> Option<T> {
        let stock = self.stock.lock();
        let is_low = stock.free.len() < stock.free.capacity() / 4;
        drop(stock);
        if self.borrowed == 0 || !is_low {
            return Some(buffer);
        }
        self.give_back(buffer);
        None
    }

    fn give_back(&mut self, buffer: T) {
        let mut stock = self.stock.lock();
        stock.lent -= 1;
        self.borrowed -= 1;
        // There is a place for each that was lent.
        let _ = stock.free.push_front(buffer);
    }

    /// Repays the pool from `spare`. What stays with a reader is replaced for the next share.
    pub(crate) fn leave(mut self, spare: &mut KVVec<T>) {
        for buffer in (0..self.borrowed).map_while(|_| spare.pop()) {
            self.give_back(buffer);
        }
    }
}

impl<T> Drop for PoolShare<T> {
    fn drop(&mut self) {
        let mut stock = self.stock.lock();
        stock.shares -= 1;
        stock.lent -= self.borrowed;
    }
}

#[kunit_tests(ferry_shared)]
mod tests {
    use super::*;

    /// Three shares, and a list for what they borrow.
    fn shares(lendable: u32, window: u32) -> Result<([PoolShare<u8>; 3], KVVec<u8>)> {
        let stock = new_stock(lendable)?;
        while stock.lock().free.push_back(0).is_ok() {}
        let shares = core::array::from_fn(|_| PoolShare::new(stock.clone(), window));
        Ok((shares, KVVec::with_capacity(lendable as usize, GFP_KERNEL)?))
    }

    #[test]
    fn greedy_peers_never_borrow_more_than_there_is() -> Result {
        let (mut shares, mut spare) = shares(20, 1000)?;
        for _ in 0..50 {
            for share in &mut shares {
                share.arrived(true, &mut spare);
            }
        }
        assert_eq!(shares.iter().map(|share| share.borrowed).sum::<u32>(), 19);
        assert_eq!(spare.len(), 19);
        assert_eq!(shares[0].released(0), None);
        Ok(())
    }

    #[test]
    fn the_window_stays_within_the_receive_depth() -> Result {
        let ([mut share, ..], mut spare) = shares(100, 6)?;
        assert_eq!(
            (0..50)
                .map(|_| share.arrived(true, &mut spare))
                .sum::<u32>(),
            5
        );
        assert_eq!(share.released(7), Some(7));
        Ok(())
    }

    #[test]
    fn one_request_at_a_time_borrows_nothing() -> Result {
        let ([mut poor, ..], _) = shares(0, 32)?;
        let ([mut rich, ..], mut spare) = shares(100, 32)?;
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
        let ([mut leaving, staying, _third], mut spare) = shares(8, 32)?;
        while spare.len() < 7 {
            leaving.arrived(true, &mut spare);
        }
        spare.pop();
        assert!(!staying.stock.lock().is_short());
        leaving.leave(&mut spare);
        let stock = staying.stock.lock();
        assert_eq!((stock.free.len(), stock.lent), (7, 0));
        assert!(stock.is_short());
        Ok(())
    }
}
