// SPDX-License-Identifier: GPL-2.0

//! The calls to the owner of a connection.

use super::{
    c,
    conn::{
        Conn,
        Slots, //
    },
    convert::{
        or_default,
        Context,
        Refusal, //
    },
    handle,
    io,
    message, //
};
use crate::{
    conn::{
        ConnectionCell,
        Handler,
        Inbox,
        OwnedConnection, //
    },
    mem::Domain,
    queue::{
        Channel,
        Config,
        Parcel,
        Sent, //
    }, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        rcu,
        Arc,
        Completion,
        SetOnce,
        UniqueArc, //
    }, //
};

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
    fn call(&self, call: impl FnOnce(*mut c::ferry_conn)) {
        let _reading = rcu::read_lock();
        if !self.disowned.load(Relaxed) {
            call(handle::lend(&self.conn));
        }
    }

    fn notify(&self, callback: Option<unsafe extern "C" fn(*mut c::ferry_conn, *mut c_void)>) {
        if let Some(callback) = callback {
            // SAFETY: The module and the context last as long as `self`.
            self.call(|conn| unsafe { callback(conn, self.context.0) });
        }
    }
}

impl Handler for Callbacks {
    fn received(&self, connection: &Channel, parcel: Parcel) {
        if let Some(inbox) = &self.conn.inbox {
            return inbox.received(connection, parcel);
        }
        let Some(received) = self.ops.received else {
            return;
        };
        self.call(|conn| {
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

    fn sent(&self, _connection: &Channel, sent: Sent) {
        // SAFETY: Only `ferry_post` and `ferry_grant` give tags here, and each comes back once.
        self.call(|conn| unsafe { io::complete(conn, sent) });
    }

    fn state_changed(&self, connection: &Channel) {
        if let Some(inbox) = &self.conn.inbox {
            inbox.state_changed(connection);
        }
        self.notify(self.ops.state_changed);
    }

    fn has_room(&self, _connection: &Channel) {
        self.notify(self.ops.has_room);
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

/// Has `make` create a connection with `config`, which is resolved, put in the cell, and returns its handle.
///
/// # Safety
///
/// `owner` must be null, or be valid and hold valid pointers.
pub(super) unsafe fn create<E: Into<Refusal>>(
    owner: *const c::ferry_owner,
    config: &Config,
    make: impl FnOnce(Option<&Domain>, Arc<dyn Handler>, ConnectionCell) -> Result<OwnedConnection, E>,
) -> Result<*mut c::ferry_conn, Refusal> {
    // SAFETY: The caller promises that.
    let (ops, context, domain) = unsafe {
        let owner = or_default(owner);
        let domain = (!owner.domain.is_null()).then(|| handle::get(owner.domain));
        (or_default(owner.ops), Context(owner.ctx), domain)
    };
    let callbacks = new_callbacks(ops, context, config)?;
    match make(domain, callbacks.clone(), callbacks.conn.connection.clone()) {
        Ok(connection) => {
            connection.detach();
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
        connection: Arc::new(SetOnce::new(), GFP_KERNEL_ACCOUNT)?,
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
