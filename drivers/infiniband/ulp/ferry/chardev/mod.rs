// SPDX-License-Identifier: GPL-2.0

//! `/dev/ferry`. `Documentation/abi.rst` specifies it.

#![forbid(unsafe_code)]

mod address;
mod file;
mod input;
mod ioctl;
mod mailbox;
mod output;
mod quota;
mod refusals;
mod regions;
mod status;
mod submit;
mod survey;

pub(crate) use quota::Usage;

use crate::{
    os::{
        chardev,
        Publication,
        Published, //
    },
    Client, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    task::Kuid, //
};

/// A long batch rings the doorbell after this many requests, so the device need not wait for all.
const DOORBELL_EVERY: usize = 32;

static CLIENT: Published<Client> = Published::new();

fn client(user: Kuid) -> Result<Client> {
    Ok(CLIENT.with(Client::clone).ok_or(ENODEV)?.for_user(user))
}

/// Keeps the device node in being.
pub(crate) struct Registration {
    // Fields are dropped in this order.
    _node: Pin<KBox<chardev::Registration>>,
    _client: Publication<Client>,
    _registration: crate::Registration,
    _ledger: Publication<Arc<quota::Ledger>>,
}

impl Registration {
    /// `quota` is what each user may hold.
    pub(crate) fn new(module: &ThisModule, quota: Usage) -> Result<Self> {
        let ledger = quota::Ledger::open(quota)?;
        let registration = crate::Registration::new(module)?;
        let client = CLIENT.publish(Client::clone(&registration))?;
        let node = chardev::Registration::new::<file::FerryFile>(c"ferry");
        Ok(Self {
            _node: KBox::pin_init(node, GFP_KERNEL)?,
            _client: client,
            _registration: registration,
            _ledger: ledger,
        })
    }
}
