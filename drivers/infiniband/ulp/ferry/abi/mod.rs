// SPDX-License-Identifier: GPL-2.0

//! Between the ABI's structures and the API's types, for `/dev/ferry` and the C API alike.

#![forbid(unsafe_code)]

pub(crate) mod decode;
pub(crate) mod encode;
pub(crate) mod status;
