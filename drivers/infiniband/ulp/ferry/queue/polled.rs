// SPDX-License-Identifier: GPL-2.0

//! What the two halves have in common when they are polled.

use super::{
    Failure,
    Link,
    Summary, //
};
use kernel::prelude::*;

/// What a poller's turn on one half has found.
pub(crate) struct Polled {
    pub(crate) completions: usize,
    /// There may be more to do, for which no event will come.
    pub(crate) unfinished: bool,
    /// A reader has something new to take.
    pub(crate) has_news: bool,
    /// Nothing is left to hand over.
    pub(crate) is_empty: bool,
}

/// Sees to the result of arming a CQ. Returns whether that has to be polled all the same.
pub(super) fn note_arming(link: &Link, missed: Result<bool>, armed: &mut bool) -> bool {
    *armed = missed.inspect_err(|&error| link.fail(Failure::Verb(error))) != Ok(true);
    // siw counts a completion with no barrier before it looks whether the queue is armed, so both
    // sides can miss it. One more poll sees it.
    !*armed || link.summary().is(Summary::IWARP)
}
