// SPDX-License-Identifier: GPL-2.0

//! Fixed connections and programmed endpoints.

use super::{
    c,
    callbacks,
    client::client,
    conn::connection,
    convert::{
        address,
        config,
        err_ptr,
        errno,
        explained,
        namespace,
        or_default,
        Context, //
    }, //
};
use crate::{
    abi::{
        decode,
        encode, //
    },
    error::{
        Field,
        SetupError, //
    },
    queue::Config,
    setup::{
        Program,
        RemoteAddress,
        RemoteContext,
        RemoteKind,
        RemoteQp,
        Selector,
        Source, //
    }, //
};
use kernel::{
    error::to_result,
    prelude::*,
    str::CStrExt, //
};

/// Finds the local end, and resolves `attr` for its device.
///
/// # Safety
///
/// `attr` and the pointers in `raw` must be valid or null.
unsafe fn local_end(
    raw: &c::ferry_source_attr,
    attr: *const c::ferry_conn_attr,
) -> Result<(Source, Config), SetupError> {
    // SAFETY: The caller promises that, and a name ends with a NUL.
    let (net, name, ip, config) = unsafe {
        let name = (!raw.device.is_null()).then(|| CStr::from_char_ptr(raw.device).to_bytes());
        (namespace(raw.net), name, address(raw.ip), config(attr))
    };
    let selector = match (ip, raw.ip.is_null(), raw.use_gid_index) {
        (Some(address), _, false) => Selector::Ip(address.ip()),
        (_, true, true) => Selector::Index(raw.gid_index),
        (_, true, false) => Selector::LinkLocal,
        _ => return Err(Field::Source.error(EINVAL)),
    };
    let source = Source::find(&net, name, (raw.port != 0).then_some(raw.port), selector)?;
    let config = Config {
        raw: true,
        ..config
    }
    .resolve(source.device())?;
    Ok((source, config))
}

#[no_mangle]
unsafe extern "C" fn ferry_create_fixed(
    handle: *mut c::ferry_client,
    source: *const c::ferry_source_attr,
    attr: *const c::ferry_conn_attr,
    owner: *const c::ferry_owner,
    why: *mut c::ferry_refusal,
) -> *mut c::ferry_conn {
    // SAFETY: The arguments, and the pointers in them, are valid or null.
    err_ptr(unsafe {
        explained(why, || {
            let client = client(handle)?;
            let (source, config) = local_end(&or_default(source), attr)?;
            callbacks::create(owner, &config, |domain, handler, cell| {
                client.filling(cell).fixed(source, &config, domain, handler)
            })
        })
    })
}

#[no_mangle]
unsafe extern "C" fn ferry_get_endpoint(
    conn: *mut c::ferry_conn,
    endpoint: *mut c::ferry_endpoint,
) -> c_int {
    // SAFETY: The handle is valid.
    let ours = unsafe { connection(conn) }.endpoint();
    let ours = ours.map(|ours| c::ferry_endpoint {
        size: size_of::<c::ferry_endpoint>() as u32,
        ..encode::endpoint(&ours)
    });
    // SAFETY: `endpoint` is valid for writing.
    errno(ours.map(|ours| unsafe { endpoint.write(ours) }))
}

#[no_mangle]
unsafe extern "C" fn ferry_connect(
    conn: *mut c::ferry_conn,
    peer: *const c::ferry_connect,
    why: *mut c::ferry_refusal,
) -> c_int {
    // SAFETY: The handle is valid, and the other arguments are valid or null.
    errno(unsafe {
        explained(why, || {
            Ok(connection(conn).connect(&decode::peer(&or_default(peer))?)?)
        })
    })
}

#[no_mangle]
unsafe extern "C" fn ferry_reset(conn: *mut c::ferry_conn) -> c_int {
    // SAFETY: The handle is valid.
    errno(unsafe { connection(conn) }.reset())
}

/// The engine makes its last call of this before it drops the connection's handler, so the module
/// and the context are still there.
struct RemoteOps {
    ops: c::ferry_remote_ops,
    context: Context,
}

impl RemoteOps {
    fn undo(&self, step: Option<unsafe extern "C" fn(*mut c_void)>) {
        if let Some(step) = step {
            // SAFETY: The module and the context outlast every call of `self`.
            unsafe { step(self.context.0) };
        }
    }
}

impl RemoteQp for RemoteOps {
    fn create(&mut self, context: &RemoteContext) -> Result<RemoteAddress> {
        let qp = c::ferry_remote_qp {
            host_qpn: context.host_qpn,
            host_gid: context.host_gid.octets(),
            host_mac: context.host_mac,
            vlan: context.vlan.unwrap_or(c::FERRY_NO_VLAN as u16),
            pkey: context.pkey,
            host_send_psn: context.host_send_psn,
            remote_send_psn: context.remote_send_psn,
            mtu: context.mtu.bytes(),
            retry_count: context.retry_count,
            rnr_retry: context.rnr_retry,
            traffic_class: context.traffic_class,
            shell: context.kind == RemoteKind::Shell,
        };
        let create = self.ops.create.ok_or(EINVAL)?;
        let mut found = c::ferry_remote_addr::default();
        // SAFETY: The module and the context outlast every call of `self`.
        to_result(unsafe { create(&qp, &mut found, self.context.0) })?;
        Ok(RemoteAddress {
            qpn: found.qpn,
            gid: found.gid.into(),
            mac: found.mac,
        })
    }

    fn activate(&mut self) -> Result {
        let Some(activate) = self.ops.activate else {
            return Ok(());
        };
        // SAFETY: The module and the context outlast every call of `self`.
        to_result(unsafe { activate(self.context.0) })
    }

    fn deactivate(&mut self) {
        self.undo(self.ops.deactivate);
    }

    fn destroy(&mut self) {
        self.undo(self.ops.destroy);
    }
}

#[no_mangle]
unsafe extern "C" fn ferry_create_programmed(
    handle: *mut c::ferry_client,
    program: *const c::ferry_program,
    attr: *const c::ferry_conn_attr,
    owner: *const c::ferry_owner,
    why: *mut c::ferry_refusal,
) -> *mut c::ferry_conn {
    // SAFETY: The arguments, and the pointers in them, are valid or null.
    err_ptr(unsafe {
        explained(why, || {
            let (client, raw) = (client(handle)?, or_default(program));
            let remote = RemoteOps {
                ops: or_default(raw.ops),
                context: Context(or_default(owner).ctx),
            };
            remote.ops.create.ok_or(EINVAL)?;
            let remote = KBox::new(remote, GFP_KERNEL_ACCOUNT).map_err(Error::from)?;
            let program = Program {
                kind: if raw.shell {
                    RemoteKind::Shell
                } else {
                    RemoteKind::Sandbox
                },
                path: decode::peer(&raw.path)?,
            };
            let (source, config) = local_end(&raw.source, attr)?;
            callbacks::create(owner, &config, |domain, handler, cell| {
                client
                    .filling(cell)
                    .programmed(source, &config, domain, handler, remote, &program)
            })
        })
    })
}

#[no_mangle]
unsafe extern "C" fn ferry_reconnect(
    conn: *mut c::ferry_conn,
    why: *mut c::ferry_refusal,
) -> c_int {
    // SAFETY: The handle is valid, and `why` is valid or null.
    errno(unsafe { explained(why, || Ok(connection(conn).reconnect()?)) })
}

check_prototypes!(
    ferry_create_fixed,
    ferry_get_endpoint,
    ferry_connect,
    ferry_reset,
    ferry_create_programmed,
    ferry_reconnect,
);
