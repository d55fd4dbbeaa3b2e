// SPDX-License-Identifier: GPL-2.0

//! The model under its lock, with its interrupt, its timer and the calls to consumers.
//!
//! Lock order: `calling`, `model`, the connection manager's, `consumers`.

use super::hardware::{
    BusMaster,
    Interface, //
};
use crate::{
    model::{
        profile::Profile,
        Model,
        Notice,
        TICK_MS, //
    },
    sys, //
};
use kernel::{
    container_of,
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    str::CString,
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    },
    types::Opaque, //
};

/// The log is not flooded by a consumer that goes on breaking a rule.
const MAX_LOGGED_VIOLATIONS: u64 = 16;

/// An object whose consumer has handlers.
#[derive(Clone, Copy)]
pub(super) enum Consumer {
    Cq(*mut sys::ib_cq),
    Qp(*mut sys::ib_qp),
}

// SAFETY: The handlers may be called on any CPU.
unsafe impl Send for Consumer {}

/// # Invariants
///
/// An object stays valid while it is in `consumers`, and after that until `calling` is free.
#[pin_data(PinnedDrop)]
pub(crate) struct Adapter {
    pub(crate) profile: &'static Profile,
    /// Of the RDMA device, and of the interface.
    pub(super) name: CString,
    #[pin]
    model: SpinLockIrq<Model>,
    #[pin]
    consumers: SpinLockIrq<RBTree<u32, Consumer>>,
    /// Held while a handler runs.
    #[pin]
    calling: SpinLockIrq<()>,
    #[pin]
    interrupt: Opaque<sys::irq_work>,
    #[pin]
    timer: Opaque<sys::timer_list>,
    pub(super) interface: Interface,
    pub(super) bus: Arc<BusMaster>,
}

// SAFETY: The interrupt and the timer may be used and ended from any thread.
unsafe impl Send for Adapter {}
// SAFETY: They do their own locking, and the rest is locked or constant.
unsafe impl Sync for Adapter {}

impl Adapter {
    pub(crate) fn new(profile: &'static Profile) -> Result<Arc<Self>> {
        let name = CString::try_from_fmt(fmt!("sim_{}", profile.name))?;
        let (bus, interface) = (BusMaster::new(&name)?, Interface::new(&name)?);
        let model = Model::new(profile, KBox::new(bus.clone(), GFP_KERNEL)?)?;
        let adapter = pin_init!(Self {
            profile,
            name,
            model <- new_spinlock_irq!(model, "Adapter::model"),
            consumers <- new_spinlock_irq!(RBTree::new(), "Adapter::consumers"),
            calling <- new_spinlock_irq!((), "Adapter::calling"),
            // SAFETY: The place is valid for writing, and pinned.
            interrupt <- Opaque::ffi_init(|place| unsafe {
                sys::ferry_sim_init_irq_work(place, Some(on_interrupt))
            }),
            // SAFETY: As above.
            timer <- Opaque::ffi_init(|place| unsafe {
                sys::ferry_sim_init_timer(place, Some(on_tick))
            }),
            interface,
            bus,
        });
        Arc::pin_init(adapter, GFP_KERNEL)
    }

    /// Runs `step` on the model, and does what that asks for. Works in any context.
    pub(crate) fn with<R>(&self, step: impl FnOnce(&mut Model) -> R) -> R {
        let mut model = self.model.lock();
        let violations = model.monitor.violations;
        let result = step(&mut model);
        if model.monitor.violations != violations && violations < MAX_LOGGED_VIOLATIONS {
            let rule = model.monitor.violation.unwrap_or_default();
            pr_err!("{}: violation: {}\n", self.profile.name, rule);
        }
        let signals = model.take_signals();
        if signals.interrupt {
            // SAFETY: The work is initialized, and dropping the adapter waits for it.
            unsafe { sys::irq_work_queue(self.interrupt.get()) };
        }
        if signals.tick {
            // SAFETY: The timer is initialized, and dropping the adapter shuts it down.
            unsafe { sys::ferry_sim_start_timer(self.timer.get(), TICK_MS) };
        }
        result
    }

    /// # Safety
    ///
    /// The object must stay valid until [`Adapter::forget`] has returned for its number.
    pub(super) unsafe fn remember(&self, consumer: RBTreeNode<u32, Consumer>) {
        // INVARIANT: The caller promises that it lasts.
        self.consumers.lock().insert(consumer);
    }

    /// No handler of that object runs once this has returned.
    pub(super) fn forget(&self, number: u32) {
        self.consumers.lock().remove(&number);
        drop(self.calling.lock());
    }

    pub(super) fn consumer(&self, number: u32) -> Option<Consumer> {
        self.consumers.lock().get(&number).copied()
    }

    /// Calls the handler for the notice that `next` comes up with, if it does.
    pub(super) fn deliver(&self, next: impl FnOnce() -> Option<(u32, Notice)>) -> Option<()> {
        let _calling = self.calling.lock();
        let (number, notice) = next()?;
        if let Some(consumer) = self.consumer(number) {
            // SAFETY: By the type invariant, the object is valid while we hold `calling`.
            unsafe { call(consumer, notice) };
        }
        Some(())
    }
}

#[pinned_drop]
impl PinnedDrop for Adapter {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: Both are initialized. The timer goes first, since it can raise the interrupt.
        unsafe {
            sys::timer_shutdown_sync(self.timer.get());
            sys::irq_work_sync(self.interrupt.get());
            // The work can run on two CPUs at once, and the call above waits for only one.
            sys::synchronize_rcu();
        }
    }
}

/// # Safety
///
/// The object must be valid.
unsafe fn call(consumer: Consumer, notice: Notice) -> Option<()> {
    let mut event = sys::ib_event::default();
    // SAFETY: The object is valid, and its handlers expect it and its own context.
    unsafe {
        match (consumer, notice) {
            (Consumer::Cq(queue), Notice::Completion) => {
                (*queue).comp_handler?(queue, (*queue).cq_context)
            }
            (Consumer::Cq(queue), _) => {
                (event.device, event.event, event.element.cq) =
                    ((*queue).device, sys::IB_EVENT_CQ_ERR, queue);
                (*queue).event_handler?(&mut event, (*queue).cq_context);
            }
            (Consumer::Qp(qp), Notice::QpEvent(kind)) => {
                (event.device, event.event, event.element.qp) = ((*qp).device, kind, qp);
                (*qp).event_handler?(&mut event, (*qp).qp_context);
            }
            (Consumer::Qp(_), _) => {}
        }
    }
    Some(())
}

/// # Safety
///
/// `work` must be the `interrupt` of a live adapter.
unsafe extern "C" fn on_interrupt(work: *mut sys::irq_work) {
    // SAFETY: The caller promises where it lies.
    let adapter = unsafe { &*container_of!(Opaque::cast_from(work), Adapter, interrupt) };
    while adapter
        .deliver(|| adapter.with(Model::next_notice))
        .is_some()
    {}
}

/// # Safety
///
/// `timer` must be the `timer` of a live adapter.
unsafe extern "C" fn on_tick(timer: *mut sys::timer_list) {
    // SAFETY: The caller promises where it lies.
    unsafe { &*container_of!(Opaque::cast_from(timer), Adapter, timer) }.with(Model::tick);
}
