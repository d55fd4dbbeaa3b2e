// SPDX-License-Identifier: GPL-2.0

//! What a session does at each tick. With several paths it does not wait for a connection's own time-out.

use super::exchange::Exchange;
use core::mem;

/// A path is dropped after so many heartbeats in which it gave no sign of life and another did.
const SILENT_BEATS: u32 = 3;
/// There only the peer's frames are a sign, and those wait behind its READs and WRITEs.
const SILENT_BEATS_ON_IWARP: u32 = 20;

/// Asks for confirmations and sends heartbeats. Returns a route whose path has gone silent.
#[inline(never)]
pub(super) fn beat(exchange: &mut Exchange) -> Option<usize> {
    exchange.wire.outgoing.ask();
    let (acked, sent) = (exchange.wire.outgoing.acked, exchange.wire.outgoing.sent);
    // A path that carries a small frame and dies of the first large one is no return.
    let is_stuck = !exchange.wire.peer_has_closed()
        && acked < sent
        && exchange.outage.is_some_and(|outage| outage.acked == acked);
    // A pause of the whole peer counts against no path.
    let has_lively = (exchange.routes.iter()).any(|route| route.info.is_up && route.heard);
    let mut silent = None;
    for index in 0..exchange.routes.len() {
        let Some(route) = exchange
            .routes
            .get_mut(index)
            .filter(|route| route.info.is_up)
        else {
            continue;
        };
        route.silent_beats = route.silent_beats.saturating_add(has_lively.into());
        if mem::take(&mut route.heard) {
            route.silent_beats = 0;
            route.failures *= u32::from(is_stuck);
        }
        let patience = match &route.path {
            Some(path) if path.is_iwarp() => SILENT_BEATS_ON_IWARP,
            _ => SILENT_BEATS,
        };
        silent = silent.or((route.silent_beats >= patience).then_some(index));
        if exchange.routes.len() > 1 {
            // With no buffer, it has enough on its way.
            let _ = exchange.send_on(index, 0, true);
        }
    }
    exchange.outage.take_if(|_| has_lively && !is_stuck);
    silent.filter(|_| has_lively)
}
