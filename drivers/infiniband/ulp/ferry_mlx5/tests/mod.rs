// SPDX-License-Identifier: GPL-2.0

//! KUnit suites, against the fake firmware of `fake.h`.

mod bench;
#[expect(unsafe_code)]
mod fake;
mod faults;
mod probing;
mod removal;
mod traffic;
