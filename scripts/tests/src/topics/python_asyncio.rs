// SPDX-License-Identifier: GPL-2.0

//! The module `ferry.aio`, as pip has installed it.

use super::python_sample::pass_unittest;

tests![the_modules_own_tests_pass on Stock];

fn the_modules_own_tests_pass() {
    pass_unittest("in_guest_asyncio.py");
}
