// SPDX-License-Identifier: GPL-2.0

//! Memory: domains and their regions, pools of buffers, and quotas.

#![forbid(unsafe_code)]

mod domain;
mod pool;
mod quota;
mod registrar;
mod ring;

pub(crate) use domain::{
    close_domains_on,
    list_domains, //
};
pub use domain::{
    Domain,
    Grant, //
};
pub use pool::Sharing;
pub(crate) use pool::{
    Pool,
    PoolShare, //
};
pub(crate) use quota::{
    Account,
    Charge,
    Need,
    Quotas,
    Reserve,
    Usage, //
};
pub use ring::Ring;
