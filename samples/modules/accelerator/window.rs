// SPDX-License-Identifier: GPL-2.0

//! The requests in flight, and the handler that checks their answers.

use ferry::{
    Channel,
    Handler,
    Parcel,
    Payload,
    Sent, //
};
use ferry_accelerator::HEADER_SIZE;
use kernel::{
    prelude::*,
    sync::{
        CondVar,
        SpinLockIrq, //
    }, //
};

pub(crate) const SLOTS: u32 = 64;

/// Carries the requests whose numbers leave one remainder by [`SLOTS`], one after the other.
pub(crate) struct Slot {
    /// Its first request that has no answer yet.
    pub(crate) number: u64,
    /// The right answer, while that request is in flight.
    pub(crate) expected: Option<u32>,
    /// Its buffers, unless Ferry has them. They may come back before or after the answer.
    pub(crate) payload: Option<Payload>,
}

#[derive(Default)]
pub(crate) struct Window {
    pub(crate) slots: KVec<Slot>,
    pub(crate) checked: u64,
    pub(crate) crc_sum: u64,
    pub(crate) most_in_flight: u64,
    pub(crate) reconnects: u64,
    pub(crate) resent: u64,
    pub(crate) outcome: Option<Result>,
}

impl Window {
    pub(crate) fn slot_of(&mut self, number: u64) -> Result<&mut Slot> {
        let index = number % u64::from(SLOTS);
        self.slots.get_mut(index as usize).ok_or(EINVAL)
    }

    pub(crate) fn in_flight(&self) -> u64 {
        let slots = self.slots.iter();
        slots.filter(|slot| slot.expected.is_some()).count() as u64
    }

    fn check(&mut self, answer: &Parcel) -> Result {
        let (mut number, mut crc) = ([0; HEADER_SIZE], [0; 4]);
        answer.read_at(0, &mut number)?;
        answer.read_at(HEADER_SIZE, &mut crc)?;
        let (number, crc) = (u64::from_le_bytes(number), u32::from_le_bytes(crc));

        let slot = self.slot_of(number)?;
        if (slot.number, slot.expected) != (number, Some(crc)) {
            return Err(EBADMSG);
        }
        (slot.number, slot.expected) = (number + u64::from(SLOTS), None);
        self.checked += 1;
        self.crc_sum = self.crc_sum.wrapping_add(crc.into());
        Ok(())
    }
}

#[pin_data]
pub(crate) struct Events {
    #[pin]
    pub(crate) window: SpinLockIrq<Window>,
    #[pin]
    pub(crate) changed: CondVar,
}

impl Handler for Events {
    fn received(&self, connection: &Channel, answer: Parcel) {
        let mut window = self.window.lock();
        if let Err(error) = window.check(&answer) {
            window.outcome.get_or_insert(Err(error));
        }
        connection.recycle(answer);
        self.changed.notify_all();
    }

    // Only an answer settles a request, so whether its send failed does not matter.
    fn sent(&self, _: &Channel, sent: Sent) {
        if let Ok(slot) = self.window.lock().slot_of(sent.tag) {
            slot.payload = Some(sent.payload);
        }
        self.changed.notify_all();
    }

    fn state_changed(&self, _: &Channel) {
        // Under the lock, or the sender could miss this between its look and its sleep.
        let _window = self.window.lock();
        self.changed.notify_all();
    }
}
