// SPDX-License-Identifier: GPL-2.0

//! A file that holds a session.

mod handler;
mod held;
mod ledger;
mod offer;
mod reap;
mod submit;

pub(super) use handler::SessionEvents;
pub(super) use held::FileSession;
pub(super) use offer::{
    Choice,
    Offer, //
};
pub(super) use reap::reap;
pub(super) use submit::submit;
