// SPDX-License-Identifier: GPL-2.0

//! `/dev/ferry`. `Documentation/abi.rst` specifies it.

#![forbid(unsafe_code)]

mod address;
mod carrier;
mod connection;
mod file;
mod fops;
mod input;
mod ioctl;
mod listener;
mod output;
mod plain;
mod refusals;
mod regions;
mod session;
mod status;
mod stream;
mod submit;
mod survey;

use crate::{
    mem::{Quotas, Usage},
    os::{chardev, Publication},
    Client,
};
use kernel::{prelude::*, sync::Arc};

/// Keeps the device node in being.
pub(crate) struct Registration {
    // Fields are dropped in this order.
    _node: Pin<KBox<chardev::Registration>>,
    _client: Publication<Client>,
    _registration: crate::Registration,
    _quotas: Publication<Arc<Quotas>>,
}

impl Registration {
    /// `quota` is what each user may hold.
    pub(crate) fn new(module: &ThisModule, quota: Usage) -> Result<Self> {
        let quotas = Quotas::open(quota)?;
        let registration = crate::Registration::new(module)?;
        let client = file::CLIENT.publish(Client::clone(&registration))?;
        let node = chardev::Registration::new::<file::FerryFile>(c"ferry");
        Ok(Self {
            _node: KBox::pin_init(node, GFP_KERNEL)?,
            _client: client,
            _registration: registration,
            _quotas: quotas,
        })
    }
}
