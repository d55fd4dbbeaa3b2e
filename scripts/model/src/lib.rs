// SPDX-License-Identifier: GPL-2.0

//! Runs the driver's own source of the session protocol on the host, where a million seeded
//! schedules take minutes.

#![cfg(test)]

#[path = "../../tests/src/fixture/session_forger.rs"]
mod session_forger;
// These have parts that only the driver or the guest needs.
#[allow(dead_code)]
#[path = "../../tests/src/fixture/session_rules.rs"]
mod session_rules;
#[allow(dead_code, unused_imports)]
#[path = "../../../drivers/infiniband/ulp/ferry/wire/session/mod.rs"]
mod wire;

mod end;
mod formats;
mod hostile;
mod schedules;
mod seeds;
mod world;
