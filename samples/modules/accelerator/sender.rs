// SPDX-License-Identifier: GPL-2.0

//! The thread that keeps the window full, and reconnects when the accelerator stops answering.

use crate::{
    glue::{
        crc32,
        Job, //
    },
    window::Events, //
};
use ferry::{
    OwnedConnection,
    Payload,
    State, //
};
use kernel::{
    prelude::*,
    sync::{
        Arc,
        CondVarTimeoutResult, //
    },
    time::msecs_to_jiffies, //
};

pub(crate) const MAX_PAYLOAD: usize = 1500;
/// A device that loses requests which it has acknowledged fails no send, so silence counts too.
const SILENCE_MS: u32 = 5000;

pub(crate) struct Sender {
    pub(crate) connection: OwnedConnection,
    pub(crate) events: Arc<Events>,
    pub(crate) requests: u64,
}

enum Next {
    Send(u64, Payload),
    Reconnect,
    Finish,
}

/// Writes the request of that number, and returns its CRC.
fn compose(number: u64, payload: &mut Payload) -> Result<u32> {
    let (Some(header), Some(body)) = (&mut payload.header, &mut payload.body) else {
        return Err(EINVAL);
    };
    header.clear();
    header.append(&number.to_le_bytes())?;
    let len = 1 + number as usize % MAX_PAYLOAD;
    body.set_len(len)?;
    for (value, byte) in (number..).zip(body.slices_mut(0..len).flatten()) {
        *byte = value as u8;
    }
    let segments = [&*header, &*body].map(|buffer| buffer.slices(0..buffer.len()));
    Ok(crc32(segments.into_iter().flatten()))
}

impl Sender {
    fn wait_for_next(&self) -> Result<Next> {
        let Events { window, changed } = &*self.events;
        let mut window = window.lock();
        loop {
            window.outcome.transpose()?;
            if window.checked == self.requests {
                return Ok(Next::Finish);
            }
            if self.connection.flow().state != State::Connected {
                return Ok(Next::Reconnect);
            }
            let ready = (window.slots.iter_mut())
                .filter(|slot| slot.number < self.requests && slot.expected.is_none())
                .find_map(|slot| Some(Next::Send(slot.number, slot.payload.take()?)));
            if let Some(send) = ready {
                return Ok(send);
            }
            match changed.wait_interruptible_timeout(&mut window, msecs_to_jiffies(SILENCE_MS)) {
                CondVarTimeoutResult::Woken { .. } => {}
                CondVarTimeoutResult::Timeout => return Ok(Next::Reconnect),
                CondVarTimeoutResult::Signal { .. } => return Err(EINTR),
            }
        }
    }

    fn send(&self, number: u64, mut payload: Payload) -> Result {
        let crc = compose(number, &mut payload)?;
        let mut window = self.events.window.lock();
        window.slot_of(number)?.expected = Some(crc);
        window.most_in_flight = window.most_in_flight.max(window.in_flight());
        drop(window);

        // The backlog has room for every slot, so a refusal means that the connection has ended.
        if let Err(refused) = self.connection.send(number, payload) {
            self.events.window.lock().slot_of(number)?.payload = Some(refused.payload);
        }
        Ok(())
    }

    fn reconnect(&self) -> Result {
        self.connection.reconnect().inspect_err(|failure| {
            let (step, errno) = (failure.step.name(), failure.error.errno);
            pr_info!("reconnecting ended at step '{step}': {errno:?}\n");
        })?;
        // All that the old queue pair did has been handed over, so no late answer can come.
        let mut window = self.events.window.lock();
        window.reconnects += 1;
        window.resent += window.in_flight();
        for slot in &mut window.slots {
            slot.expected = None;
        }
        Ok(())
    }

    fn send_all(&self) -> Result {
        loop {
            match self.wait_for_next()? {
                Next::Send(number, payload) => self.send(number, payload)?,
                Next::Reconnect => self.reconnect()?,
                Next::Finish => return Ok(()),
            }
        }
    }
}

impl Job for Sender {
    fn run(&self) {
        let outcome = self.send_all();
        self.events.window.lock().outcome.get_or_insert(outcome);
    }
}
