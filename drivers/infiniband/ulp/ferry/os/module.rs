// SPDX-License-Identifier: GPL-2.0

//! Keeping a module loaded, and hearing that one goes.

use crate::sys;
use kernel::{
    error::to_result,
    prelude::*,
    types::Opaque, //
};

/// Makes `rmmod` refuse for as long as it exists.
///
/// # Invariants
///
/// Owns one count of the module's reference counter.
pub struct ModuleRef(&'static ThisModule);

impl ModuleRef {
    /// Returns `None` if the module is already being unloaded.
    pub fn try_new(module: &'static ThisModule) -> Option<Self> {
        // SAFETY: A `ThisModule` holds a valid module or, when built in, null. Both are accepted.
        let counted = unsafe { sys::ferry_shim_try_module_get(module.as_ptr()) };
        // INVARIANT: The count was just taken.
        counted.then(|| Self(module))
    }
}

impl Drop for ModuleRef {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, this gives back a count that we own.
        unsafe { sys::ferry_shim_module_put(self.0.as_ptr()) };
    }
}

/// Tells modules apart. It does not keep one loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ModuleId(usize);

impl ModuleId {
    pub(crate) fn of(module: &ThisModule) -> Self {
        Self(module.as_ptr().addr())
    }
}

/// Where the methods of a trait object are. It does not keep them there.
///
/// The module that made the object has its vtable, and has or depends on all that this points to.
/// That holds for closures and for other modules' types too, which `#[vtable]` cannot speak for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Code([usize; 2]);

impl Code {
    pub(crate) fn of<T: ?Sized>(object: &T) -> Self {
        build_assert!(size_of::<&T>() == size_of::<Self>());
        // SAFETY: The sizes are equal, and a reference has no padding. Both words are kept, since
        // their order is not specified.
        Self(unsafe { core::mem::transmute_copy(&object) })
    }
}

/// A module that is being unloaded.
///
/// # Invariants
///
/// The module is valid.
pub(crate) struct Going(*mut sys::module);

impl Going {
    pub(crate) fn is(&self, module: ModuleId) -> bool {
        module == ModuleId(self.0.addr())
    }

    pub(crate) fn has(&self, code: Code) -> bool {
        // SAFETY: By the type invariant the module is valid, and the address is only compared.
        let within = |&address| unsafe { sys::ferry_shim_within_module(address, self.0) };
        code.0.iter().any(within)
    }
}

/// Padded with NULs.
pub(crate) type ModuleName = [u8; 64];

/// All that is built in has the name `kernel`.
pub(crate) fn module_name(module: &ThisModule) -> ModuleName {
    let mut name = [0; 64];
    // SAFETY: A `ThisModule` holds a valid module or null, and `name` has room for that many bytes.
    unsafe { sys::ferry_shim_module_name(module.as_ptr(), name.as_mut_ptr(), name.len()) };
    name
}

/// Hears of each module that is unloaded, or whose init has failed.
pub(crate) trait ModuleWatcher {
    /// The module's exit function has run, and its code is there until this returns. May sleep.
    fn going(module: &Going);
}

/// Calls a [`ModuleWatcher`] until it is dropped.
///
/// # Invariants
///
/// The block is registered as a module notifier.
pub(crate) struct ModuleWatch(Pin<KBox<Opaque<sys::notifier_block>>>);

// SAFETY: Any thread may unregister the block.
unsafe impl Send for ModuleWatch {}
// SAFETY: Shared access does nothing.
unsafe impl Sync for ModuleWatch {}

impl ModuleWatch {
    pub(crate) fn new<W: ModuleWatcher>() -> Result<Self> {
        let block = Opaque::new(sys::notifier_block {
            notifier_call: Some(notify::<W>),
            // First, so that tracing and the like still know the module during its last callbacks.
            priority: c_int::MAX,
            ..Default::default()
        });
        let block = KBox::pin(block, GFP_KERNEL)?;
        // SAFETY: The block stays in place until it is unregistered.
        to_result(unsafe { sys::ferry_shim_register_module_notifier(block.get()) })?;
        // INVARIANT: Registered just above.
        Ok(Self(block))
    }
}

impl Drop for ModuleWatch {
    fn drop(&mut self) {
        // SAFETY: The block is registered. The chain's lock makes this wait for a running call.
        unsafe { sys::ferry_shim_unregister_module_notifier(self.0.get()) };
    }
}

extern "C" fn notify<W: ModuleWatcher>(
    _block: *mut sys::notifier_block,
    state: c_ulong,
    module: *mut c_void,
) -> c_int {
    if state == sys::module_state_MODULE_STATE_GOING as c_ulong {
        // INVARIANT: The module is freed only after its notifiers have returned.
        W::going(&Going(module.cast()));
    }
    sys::NOTIFY_DONE as c_int
}
