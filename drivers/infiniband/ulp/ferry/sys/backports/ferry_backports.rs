// SPDX-License-Identifier: GPL-2.0

//! The kernel crate as the newest Linux has it. Outside a kernel's tree this crate takes the name
//! `kernel`, so Ferry and its clients are written once. On the newest series it adds nothing.
//!
//! No module links this crate's object, so every function must be generic or `#[inline]`.

pub use kernel::*;

#[cfg(lacks_network_errnos)]
mod errnos;
#[cfg(lacks_interrupt_guards)]
pub mod interrupt;
#[cfg(lacks_poll_condvar_box)]
mod poll_box;
#[cfg(lacks_vec_zeroed)]
pub mod zeroed;

/// The kernel's errors.
#[cfg(lacks_network_errnos)]
pub mod error {
    pub use kernel::error::*;

    /// Their codes.
    pub mod code {
        pub use crate::errnos::*;
        pub use kernel::error::code::*;
    }
}

/// What most files import.
pub mod prelude {
    #[cfg(lacks_network_errnos)]
    pub use crate::errnos::*;
    #[cfg(lacks_vec_zeroed)]
    pub use crate::zeroed::ZeroedVec as _;
    pub use kernel::prelude::*;
}

/// Modules.
#[cfg(lacks_this_module)]
pub mod module {
    use kernel::{
        bindings,
        types::Opaque, //
    };
    pub use kernel::{
        ModuleMetadata,
        ThisModule, //
    };

    #[allow(improper_ctypes)]
    extern "C" {
        static __this_module: Opaque<bindings::module>;
    }

    /// The module that the caller is linked into.
    #[inline]
    pub const fn this_module<M: ModuleMetadata>() -> &'static ThisModule {
        &const {
            // SAFETY: All that is built outside a kernel's tree is a module, and has that symbol
            // for as long as its code is there.
            unsafe { ThisModule::from_ptr(__this_module.get()) }
        }
    }
}

/// Parameters of modules.
#[cfg(lacks_parameters_by_value)]
pub mod module_param {
    pub use kernel::module_param::*;

    /// What `module!` makes of a parameter.
    pub struct ModuleParamAccess<T>(kernel::module_param::ModuleParamAccess<T>);

    impl<T: Copy> ModuleParamAccess<T> {
        #[doc(hidden)]
        pub const fn new(default: T) -> Self {
            Self(kernel::module_param::ModuleParamAccess::new(default))
        }

        #[doc(hidden)]
        pub const fn as_void_ptr(&self) -> *mut kernel::ffi::c_void {
            self.0.as_void_ptr()
        }

        /// A copy of its value.
        pub fn value(&self) -> T {
            *self.0.value()
        }
    }
}

/// Locks and waiting.
pub mod sync {
    #[cfg(lacks_interrupt_guards)]
    pub use crate::{
        interrupt::{
            SpinLockIrq,
            SpinLockIrqGuard, //
        },
        new_spinlock_irq, //
    };
    pub use kernel::sync::*;

    /// Waiting in `poll`.
    #[cfg(lacks_poll_condvar_box)]
    pub mod poll {
        pub use crate::poll_box::PollCondVarBox;
        pub use kernel::sync::poll::*;
    }

    /// Read, copy, update.
    #[cfg(lacks_synchronize_rcu)]
    pub mod rcu {
        pub use kernel::sync::rcu::*;

        /// Sleeps until the readers that have begun are done.
        #[inline]
        pub fn synchronize_rcu() {
            // SAFETY: It takes nothing, and touches none of the caller's memory.
            unsafe { kernel::bindings::synchronize_rcu() }
        }
    }
}
