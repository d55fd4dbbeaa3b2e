// SPDX-License-Identifier: GPL-2.0

//! The structures of `include/uapi/rdma/ferry.h`, and how they cross to and from userspace.

#[allow(
    dead_code,
    non_camel_case_types,
    unreachable_pub,
    clippy::undocumented_unsafe_blocks
)]
mod generated {
    use kernel::ffi;
    use zerocopy_derive::{
        FromBytes,
        Immutable,
        IntoBytes, //
    };

    include!(concat!(env!("FERRY_OBJ"), "/uapi/uapi_generated.rs"));
}
mod growable;

pub(crate) use generated::*;
pub(crate) use growable::{
    check_flags,
    check_zero,
    read,
    user_slice,
    write,
    Array, //
};
