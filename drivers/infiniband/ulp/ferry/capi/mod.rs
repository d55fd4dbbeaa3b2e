// SPDX-License-Identifier: GPL-2.0

//! The functions of `include/rdma/ferry.h`, on top of the API that the crate exports.
//!
//! The header is the safety contract of each: a handle is one that Ferry gave out and that has not
//! been given up, and any other pointer is valid for the call, or null where the header says so.

#![allow(
    clippy::missing_safety_doc,
    reason = "the header states what a caller owes"
)]

/// bindgen's view of the header. A prototype that no `check_prototypes!` names is dead code.
#[allow(
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    improper_ctypes,
    non_camel_case_types,
    unreachable_pub
)]
mod c {
    pub(super) use crate::uapi::*;
    pub(super) use kernel::bindings::{
        __kernel_sockaddr_storage,
        device,
        module,
        net,
        sockaddr, //
    };
    use kernel::{
        bindings::{
            bio,
            bool_,
            list_head,
            page,
            scatterlist,
            u16_,
            u32_,
            u64_,
            u8_, //
        },
        ffi, //
    };

    include!(concat!(env!("FERRY_OBJ"), "/capi/header_generated.rs"));
}

/// Fails to compile unless each function has the type of its prototype, as both branches of an
/// `if` must have one type.
macro_rules! check_prototypes {
    ($($name:ident),+ $(,)?) => {
        $(#[allow(dead_code, reason = "this counts as the use of the prototype")]
        const _: () = {
            let _ = if true { $crate::capi::c::$name } else { $name };
        };)+
    };
}

mod address;
mod buffer;
mod callbacks;
mod caller;
mod client;
mod conn;
mod connection;
mod convert;
mod fixed;
mod grant;
mod handle;
mod io;
mod memory;
mod message;
mod pages;
mod server;
