// SPDX-License-Identifier: GPL-2.0

//! Ferry's end-to-end tests. `make test` starts this as root in a guest, which it is free to
//! rearrange; `list` is safe anywhere.

/// Lists a topic's tests as `function [per Provider] [on KERNELS]`. The default is `Debug`.
/// A function that is left out is dead code, which the linter refuses.
macro_rules! tests {
    ($($name:ident $(per $each:ident)? $(on $kernels:ident)?),* $(,)?) => {
        pub const TESTS: &[crate::runner::Test] = &[$(crate::runner::Test {
            topic: module_path!(),
            name: stringify!($name),
            kernels: tests!(@kernels $($kernels)?),
            body: tests!(@body $name $($each)?),
        }),*];
    };
    (@body $name:ident) => { crate::runner::Body::Once($name) };
    (@body $name:ident Provider) => { crate::runner::Body::PerProvider($name) };
    (@kernels) => { crate::runner::Kernels::Debug };
    (@kernels $kernels:ident) => { crate::runner::Kernels::$kernels };
}

mod fixture;
mod fuzz;
mod runner;
mod topics;

use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        ["list", guest] if runner::GUESTS.contains(&guest) => {
            runner::tests_for(guest).for_each(|(name, _)| println!("{name}"))
        }
        ["run", guest, results, ref names @ ..] if runner::GUESTS.contains(&guest) => {
            runner::run(guest, results, names)
        }
        _ => {
            eprintln!("usage: ferry-tests list GUEST");
            eprintln!("       ferry-tests run GUEST RESULTS NAME...");
            eprintln!("GUEST is one of {}", runner::GUESTS.join(", "));
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
