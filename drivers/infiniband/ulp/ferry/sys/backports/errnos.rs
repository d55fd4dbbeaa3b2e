// SPDX-License-Identifier: GPL-2.0

//! The errnos of networking that Ferry gives or meets.

use kernel::{
    bindings,
    error::Error, //
};

macro_rules! errnos {
    ($($name:ident)*) => {$(
        #[doc = concat!("C's `", stringify!($name), "`.")]
        // SAFETY: An `Error` is a nonzero `i32` and nothing else, and holds a negated errno. Its
        // constant constructors are private.
        pub const $name: Error = unsafe { core::mem::transmute(-(bindings::$name as i32)) };
    )*};
}

errnos! {
    EADDRINUSE EADDRNOTAVAIL EALREADY EBADFD EBADMSG ECANCELED ECONNABORTED ECONNREFUSED ECONNRESET
    EDQUOT EHOSTUNREACH EINPROGRESS EISCONN EKEYREJECTED ENETDOWN ENETUNREACH ENOBUFS ENOLINK
    ENOMSG ENOPROTOOPT ENOTCONN EOPNOTSUPP EPROTO EPROTONOSUPPORT EREMOTEIO ESHUTDOWN ESTALE ETIME
}
