// SPDX-License-Identifier: GPL-2.0

//! Bringing up an accepted connection whose RTU is lost, once the dialler's packets arrive.
//!
//! `rdma_notify()` marks the ID as established at once, and leaves it to a work item to stop resending
//! the REP. That does nothing if a disconnect has come in between, and destroying the ID then waits
//! for all the resends, which take a minute.

use super::Control;
use crate::{
    os::now_ms,
    queue::Phase, //
};

/// An RTU that is only late needs no help, and the dialler's disconnect may be right behind it.
const PATIENCE_MS: u64 = 500;

/// For the work item, which normally runs at once.
const EVENT_MS: u64 = 5000;

/// Returns when this is next due.
pub(super) fn do_without_rtu(control: &mut Control<'_>) -> Option<u64> {
    let link = &control.channel().link;
    let due = link.read(|link| {
        let waits = link.terms.awaits_rtu && link.life.phase() == Phase::Connecting;
        link.terms.first_packet_ms.filter(|_| waits)
    })? + PATIENCE_MS;
    if now_ms() < due {
        return Some(due);
    }
    link.update(|link| link.terms.first_packet_ms = None);
    let cm_id = control.cm_id()?;
    // The RTU has come after all, or will when the REP is next resent.
    cm_id.establish().ok()?;
    link.update(|link| link.terms.forgoes_rtu = true);
    // The control lock keeps our own disconnect back meanwhile.
    link.events
        .progress
        .wait_uninterruptible(Some(now_ms() + EVENT_MS), || {
            cm_id.has_ended() || !link.read(|link| link.terms.awaits_rtu)
        });
    None
}
