// SPDX-License-Identifier: GPL-2.0

//! dma-bufs in the Python module.

use super::python_sample::pass_unittest;

tests![its_tests_pass on Stock];

fn its_tests_pass() {
    pass_unittest("in_guest_dmabuf.py");
}
