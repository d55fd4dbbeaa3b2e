// SPDX-License-Identifier: GPL-2.0

//! What stands behind a `struct ferry_conn`, and the calls to its owner.

use super::{
    c,
    convert::{
        or_default,
        Refusal, //
    },
    handle::{
        self,
        Counted, //
    },
    io,
    message::{
        self,
        Slots, //
    }, //
};
use crate::{
    Config,
    Connection,
    Domain,
    Handler,
    Inbox,
    OwnedConnection,
    Parcel,
    Sent, //
};
use core::{
    mem::ManuallyDrop,
    ptr, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full,
            Relaxed, //
        },
        rcu,
        Arc,
        Completion,
        UniqueArc, //
    }, //
};

/// The caller's pointer, for its callbacks.
#[derive(Clone, Copy)]
pub(super) struct Context(pub(super) *mut c_void);

// SAFETY: It is never dereferenced, and the header says that callbacks come on any thread.
unsafe impl Send for Context {}
// SAFETY: As for `Send`.
unsafe impl Sync for Context {}

/// # Invariants
///
/// `connection` is null or owns a count. It is set once, before C sees the handle.
#[pin_data(PinnedDrop)]
pub(super) struct Conn {
    connection: Atomic<*const Connection>,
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

impl Conn {
    /// The first callback races with the creator for this, and neither can wait for the other.
    fn bind(&self, connection: &Arc<Connection>) {
        if self.connection.load(Acquire).is_null() {
            let count = connection.clone().into_raw();
            if self.connection.cmpxchg(ptr::null(), count, Full).is_err() {
                // SAFETY: The count that was just made is still ours.
                drop(unsafe { Arc::from_raw(count) });
            }
        }
    }
}

#[pinned_drop]
impl PinnedDrop for Conn {
    fn drop(self: Pin<&mut Self>) {
        let count = self.connection.load(Relaxed);
        if !count.is_null() {
            // SAFETY: By the type invariant, the count is ours.
            drop(unsafe { Arc::from_raw(count) });
        }
    }
}

/// # Safety
///
/// `conn` must be a handle that C has seen, and stay valid while the result is used.
pub(super) unsafe fn connection(conn: *mut c::ferry_conn) -> ManuallyDrop<Arc<Connection>> {
    // SAFETY: The handle is valid. By its invariant it holds a count, which is left where it is.
    ManuallyDrop::new(unsafe { Arc::from_raw(handle::arc(conn).connection.load(Acquire)) })
}

/// The engine drops this when it frees the connection. Until then the client's registration keeps
/// the callbacks' module loaded, and the header makes the owner keep the context.
struct Callbacks {
    conn: Arc<Conn>,
    ops: c::ferry_conn_ops,
    context: Context,
    /// Making the connection failed, so the owner expects no call.
    disowned: Atomic<bool>,
}

impl Callbacks {
    fn call(&self, connection: &Arc<Connection>, call: impl FnOnce(*mut c::ferry_conn)) {
        let _reading = rcu::read_lock();
        if !self.disowned.load(Relaxed) {
            self.conn.bind(connection);
            call(handle::lend(&self.conn));
        }
    }

    fn notify(
        &self,
        connection: &Arc<Connection>,
        callback: Option<unsafe extern "C" fn(*mut c::ferry_conn, *mut c_void)>,
    ) {
        if let Some(callback) = callback {
            // SAFETY: The module and the context last as long as `self`.
            self.call(connection, |conn| unsafe { callback(conn, self.context.0) });
        }
    }
}

impl Handler for Callbacks {
    fn received(&self, connection: &Arc<Connection>, parcel: Parcel) {
        if let Some(inbox) = &self.conn.inbox {
            return inbox.received(connection, parcel);
        }
        let Some(received) = self.ops.received else {
            return;
        };
        self.call(connection, |conn| {
            let Ok(mut msg) = message::wrap(&self.conn, parcel) else {
                // Going on would hide that a message is missing.
                return connection.close();
            };
            // SAFETY: The module and the context last as long as `self`. A message that the
            // callback has not kept is ours again.
            unsafe {
                while !msg.is_null() {
                    if connection.is_closed() {
                        msg = message::ferry_msg_finish(msg);
                        continue;
                    }
                    match received(conn, msg, self.context.0) as c::ferry_verdict {
                        c::FERRY_MSG_DONE => msg = message::ferry_msg_finish(msg),
                        c::FERRY_MSG_KEEP => break,
                        // The owner may or may not have kept it, so it can only be left alone.
                        _ => return connection.close(),
                    }
                }
            }
        });
    }

    fn sent(&self, connection: &Arc<Connection>, sent: Sent) {
        // SAFETY: Only `ferry_post` posts on this connection, and each operation ends once.
        self.call(connection, |conn| unsafe { io::complete(conn, sent) });
    }

    fn state_changed(&self, connection: &Arc<Connection>) {
        if let Some(inbox) = &self.conn.inbox {
            inbox.state_changed(connection);
        }
        self.notify(connection, self.ops.state_changed);
    }

    fn has_room(&self, connection: &Arc<Connection>) {
        self.notify(connection, self.ops.has_room);
    }
}

impl Drop for Callbacks {
    fn drop(&mut self) {
        if let Some(release) = self.ops.release.filter(|_| !self.disowned.load(Relaxed)) {
            // SAFETY: The module and the context last until this drop has ended.
            unsafe { release(self.context.0) };
        }
        self.conn.released.complete_all();
    }
}

/// Has `make` create a connection with `config`, which is resolved, and returns its handle.
///
/// # Safety
///
/// `owner` must be null, or be valid and hold valid pointers.
pub(super) unsafe fn create<E: Into<Refusal>>(
    owner: *const c::ferry_owner,
    config: &Config,
    make: impl FnOnce(Option<&Domain>, Arc<dyn Handler>) -> Result<OwnedConnection, E>,
) -> Result<*mut c::ferry_conn, Refusal> {
    // SAFETY: The caller promises that.
    let (ops, context, domain) = unsafe {
        let owner = or_default(owner);
        let domain = (!owner.domain.is_null()).then(|| handle::get(owner.domain));
        (or_default(owner.ops), Context(owner.ctx), domain)
    };
    let callbacks = new_callbacks(ops, context, config)?;
    match make(domain, callbacks.clone()) {
        Ok(connection) => {
            callbacks.conn.bind(&connection.detach());
            Ok(handle::from_arc(callbacks.conn.clone()))
        }
        Err(error) => {
            // A half-made connection is torn down in the background, and may still have news.
            callbacks.disowned.store(true, Relaxed);
            rcu::synchronize_rcu();
            Err(error.into())
        }
    }
}

fn new_callbacks(
    ops: c::ferry_conn_ops,
    context: Context,
    config: &Config,
) -> Result<Arc<Callbacks>> {
    let inbox = ops
        .received
        .is_none()
        .then(|| Inbox::new(config))
        .transpose()?;
    let conn = try_pin_init!(Conn {
        // INVARIANT: It is null.
        connection: Atomic::new(ptr::null()),
        inbox,
        slots <- Slots::new(config.receive_buffers()),
        released <- Completion::new(),
    });
    let conn = Arc::pin_init(conn, GFP_KERNEL_ACCOUNT)?;
    // Allocated first, because dropping a `Callbacks` releases the context.
    let place = UniqueArc::new_uninit(GFP_KERNEL_ACCOUNT)?;
    let callbacks = place.write(Callbacks {
        conn,
        ops,
        context,
        disowned: Atomic::new(false),
    });
    Ok(callbacks.into())
}
