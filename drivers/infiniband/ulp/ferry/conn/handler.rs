// SPDX-License-Identifier: GPL-2.0

//! What a connection tells its owner.

use crate::{
    mem::Ring,
    queue::{
        Channel,
        Parcel,
        Sent, //
    }, //
};
use kernel::alloc::kvec::DrainAll;

/// The owner's side of a connection.
///
/// The calls come one at a time and with no lock of Ferry's held: from the connection's tasklet, or
/// from inside [`crate::Connection::poll`]. They must not sleep, so they get only its [`Channel`].
///
/// The connection drops its handler when it is freed, so each may hold the other. That happens on a
/// workqueue that memory reclaim depends on: it may sleep, but not wait for other work or connections.
pub trait Handler: Send + Sync {
    /// Something has arrived. Its buffer takes no other message until it is given to
    /// [`Channel::recycle`], now or later; that is the back-pressure.
    fn received(&self, channel: &Channel, parcel: Parcel);

    /// An operation has ended. Every accepted one comes back once, in the order of acceptance.
    /// So do the pages of a grant, whenever that ends.
    fn sent(&self, _channel: &Channel, _sent: Sent) {}

    /// Takes what has arrived together, in place of a call of [`Handler::received`] for each.
    fn received_batch(&self, channel: &Channel, parcels: Parcels<'_>) {
        parcels.for_each(|parcel| self.received(channel, parcel));
    }

    /// Takes the operations that have ended together, in place of a call of [`Handler::sent`] for each.
    fn sent_batch(&self, channel: &Channel, completions: Completions<'_>) {
        completions.for_each(|sent| self.sent(channel, sent));
    }

    /// There is room again, after an operation or a grant was refused with `EAGAIN`.
    fn has_room(&self, _channel: &Channel) {}

    /// [`Channel::flow`] may have changed, or the connection has been closed with sends left.
    /// Then recycle the parcels that you hold: a peer that waits for room may not read.
    fn state_changed(&self, _channel: &Channel) {}

    /// Follows each batch of the calls above, so that a waiting task can be woken once for all.
    fn batch_ended(&self, _channel: &Channel) {}
}

/// Parcels, oldest first. Those that the handler does not take are recycled when it returns.
pub struct Parcels<'a> {
    channel: &'a Channel,
    ring: &'a mut Ring<Parcel>,
    left: usize,
}

impl<'a> Parcels<'a> {
    /// Of the first `count` in `ring`.
    pub(super) fn new(channel: &'a Channel, ring: &'a mut Ring<Parcel>, count: usize) -> Self {
        Self {
            channel,
            ring,
            left: count,
        }
    }

    /// Shows those that are left, without taking them.
    #[inline]
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Parcel> {
        self.ring.iter_mut().take(self.left)
    }
}

/// It ends early if the connection is closed.
impl Iterator for Parcels<'_> {
    type Item = Parcel;

    #[inline]
    fn next(&mut self) -> Option<Parcel> {
        self.left = self
            .left
            .checked_sub(1)
            .filter(|_| !self.channel.is_closed())?;
        self.ring.pop_front()
    }
}

/// Operations that have ended, oldest first. Those that the handler does not take are dropped.
pub struct Completions<'a>(pub(super) DrainAll<'a, Sent>);

impl Iterator for Completions<'_> {
    type Item = Sent;

    #[inline]
    fn next(&mut self) -> Option<Sent> {
        self.0.next()
    }
}
