// SPDX-License-Identifier: GPL-2.0

//! The KUnit suites that need a device.

mod buffers;
mod call_rig;
mod call_violations;
mod calls;
mod grant_sequences;
mod grants;
mod loopback;
mod memory;
mod page_sends;
mod programmed;
mod providers;
mod sessions;
mod testbed;
