// SPDX-License-Identifier: GPL-2.0

//! What a session does at each tick. With several paths it does not wait for a connection's own time-out.

use super::exchange::Exchange;
use core::mem;

/// A path is dropped after so many heartbeats in which it gave no sign of life and another did. That
/// cuts its one-sided operations, and so comes long after messages have begun to avoid it.
const SILENT_BEATS: u32 = 20;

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
    let (mut silent, mut has_new_suspect) = (None, false);
    for route in exchange.routes.iter_mut().filter(|route| route.info.is_up) {
        let was_suspect = route.is_suspect();
        route.silent_beats = route.silent_beats.saturating_add(has_lively.into());
        if mem::take(&mut route.heard) {
            route.silent_beats = 0;
            route.failures *= u32::from(is_stuck);
        }
        has_new_suspect |= route.is_suspect() && !was_suspect;
        silent = silent.or((route.silent_beats >= SILENT_BEATS).then_some(route.info.index));
    }
    if has_new_suspect {
        exchange.wire.lose_path();
    }
    let routes = exchange.routes.len();
    for index in (0..routes).filter(|_| routes > 1) {
        // With no buffer it is down, or has enough on its way.
        let _ = exchange.send_on(index, 0, true);
    }
    exchange.outage.take_if(|_| has_lively && !is_stuck);
    silent.filter(|_| has_lively)
}
