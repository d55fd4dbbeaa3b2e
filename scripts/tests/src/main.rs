// SPDX-License-Identifier: GPL-2.0

//! Ferry's end-to-end tests. `make test` starts this as root in a guest, which it is free to
//! rearrange; `--list` is safe anywhere.

/// Lists a topic's tests as `function [per Provider] [on GUESTS] [long on GUESTS]`. The last are
/// where only `make test LONG=1` runs it. With neither, it is `on Debug`.
/// A function that is left out is dead code, which the linter refuses.
macro_rules! tests {
    ($($name:ident $(per $each:ident)? $(on $always:ident)? $(long on $long:ident)?),* $(,)?) => {
        pub const TESTS: &[crate::runner::Test] = &[$(crate::runner::Test {
            topic: module_path!(),
            name: stringify!($name),
            always: &[$(crate::runner::Guests::$always)?],
            long: &[$(crate::runner::Guests::$long)?],
            body: tests!(@body $name $($each)?),
        }),*];
    };
    (@body $name:ident) => { crate::runner::Body::Once($name) };
    (@body $name:ident Provider) => { crate::runner::Body::PerProvider($name) };
}

mod fixture;
mod fuzz;
mod runner;
mod topics;

use std::fs;

use libtest_mimic::Arguments;

/// In a guest of `make test`, the names of the tests that are its share.
const SHARE: &str = "/job/expected";

fn main() {
    let mut arguments = Arguments::from_args();
    // Each test has the guest to itself, and is forked from the only thread.
    arguments.test_threads = Some(1);
    let mut trials = runner::trials();
    if let Ok(share) = fs::read_to_string(SHARE) {
        trials.retain(|trial| share.lines().any(|name| name == trial.name()));
    }
    libtest_mimic::run(&arguments, trials).exit();
}
