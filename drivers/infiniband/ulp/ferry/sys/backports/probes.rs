// SPDX-License-Identifier: GPL-2.0

//! What Ferry uses and some kernels lack. The build compiles each item alone, and sets `lacks_NAME`
//! for those that fail.

#[cfg(interrupt_guards)]
use kernel::{
    interrupt::local_interrupt_disable,
    sync::SpinLockIrq, //
};

#[cfg(network_errnos)]
use kernel::error::code::ECONNRESET;

#[cfg(parameters_by_value)]
fn value(parameter: &kernel::module_param::ModuleParamAccess<u32>) -> u32 {
    parameter.value()
}

#[cfg(poll_condvar_box)]
use kernel::sync::poll::PollCondVarBox;

#[cfg(synchronize_rcu)]
use kernel::sync::rcu::synchronize_rcu;

#[cfg(this_module)]
use kernel::module::this_module;

#[cfg(vec_zeroed)]
fn zeroed() {
    let _ = kernel::alloc::KVec::<u8>::zeroed;
}
