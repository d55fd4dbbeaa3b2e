// SPDX-License-Identifier: GPL-2.0

//! On whose behalf a connection or a listener is made.

use crate::os::{
    ModuleName,
    Process, //
};
use kernel::{
    sync::{
        atomic::Atomic,
        Arc, //
    },
    task::Kuid, //
};

/// One [`crate::Registration`].
pub(crate) struct ClientId {
    pub(crate) module: ModuleName,
    /// Set before the registration walks the tables, which check it as they insert.
    pub(crate) closed: Atomic<bool>,
}

/// What decides who may see a connection or a listener, and when it has to go.
pub(crate) struct Owner {
    pub(crate) client: Arc<ClientId>,
    /// `None` for the module itself.
    pub(crate) program: Option<(Kuid, Process)>,
    /// A [`NetNamespace::id`].
    pub(crate) net: u64,
    /// The number of the attachment that it was made within, or 0.
    pub(crate) parent: u64,
}
