// SPDX-License-Identifier: GPL-2.0

//! The KUnit suites that need a device.

mod buffers;
mod loopback;
mod memory;
mod programmed;
mod providers;
mod testbed;
