// SPDX-License-Identifier: GPL-2.0

//! The tutorial in `Documentation/kernel-api.rst`. `scripts/check/tutorial` has done its first half.

use crate::fixture::*;

tests![its_module_runs on Stock];

fn its_module_runs() {
    unload_module();
    let mut commands = command("bash -eux tutorial-run");
    commands.current_dir("/job/tutorial/hello");
    commands.env("FERRY", "/job/tutorial/ferry");
    let output = Ended::of(commands.spawn().unwrap()).succeeded().output;
    let expected = std::fs::read_to_string("/job/tutorial/hello/tutorial-output").unwrap();
    assert_eq!(output.trim(), expected.trim());
}
