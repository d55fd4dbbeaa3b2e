// SPDX-License-Identifier: GPL-2.0

//! What stands behind a `struct ferry_conn`.

use super::{
    c,
    handle::Counted, //
};
use crate::{
    conn::{
        Connection,
        ConnectionCell,
        Inbox, //
    },
    queue::Parcel, //
};
use core::ops::Deref;
use kernel::{
    prelude::*,
    sync::{
        new_spinlock_irq,
        Arc,
        Completion,
        SpinLockIrq, //
    }, //
};

#[pin_data]
pub(super) struct Conn {
    /// Filled before C sees the handle.
    pub(super) connection: ConnectionCell,
    /// For an owner with no callback for messages.
    pub(super) inbox: Option<Arc<Inbox>>,
    #[pin]
    pub(super) slots: Slots,
    /// Done once the owner's last callback has returned.
    #[pin]
    pub(super) released: Completion,
}

impl Counted for c::ferry_conn {
    type Value = Conn;
}

/// # Safety
///
/// `conn` must be a handle that C has seen, and stay valid for `'a`.
pub(super) unsafe fn connection<'a>(conn: *mut c::ferry_conn) -> &'a Connection {
    // SAFETY: The handle is a count of a `Conn`, whose cell was filled before C saw it.
    unsafe {
        (*conn.cast::<Conn>())
            .connection
            .deref()
            .as_ref()
            .unwrap_unchecked()
    }
}

/// What a `struct ferry_msg` is the start of.
#[repr(C)]
pub(super) struct MessageSlot {
    pub(super) msg: c::ferry_msg,
    /// While C has the message.
    pub(super) held: Option<(Parcel, Arc<Conn>)>,
}

// SAFETY: The only pointers are those of the list head, which Rust never follows.
unsafe impl Send for MessageSlot {}

/// A free slot for each receive buffer that C does not hold, so that receiving allocates nothing.
#[pin_data]
pub(super) struct Slots {
    #[pin]
    pub(super) free: SpinLockIrq<KVec<KBox<MessageSlot>>>,
}

impl Slots {
    pub(super) fn new(count: usize) -> impl PinInit<Self, Error> {
        let allocate = move || -> Result<_> {
            let mut free = KVec::with_capacity(count, GFP_KERNEL_ACCOUNT)?;
            for _ in 0..count {
                let slot = MessageSlot {
                    msg: Default::default(),
                    held: None,
                };
                free.push(KBox::new(slot, GFP_KERNEL_ACCOUNT)?, GFP_KERNEL_ACCOUNT)?;
            }
            Ok(free)
        };
        try_pin_init!(Self {
            free <- new_spinlock_irq!(allocate()?, "Slots::free"),
        })
    }
}
