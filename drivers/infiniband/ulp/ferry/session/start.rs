// SPDX-License-Identifier: GPL-2.0

//! What all sessions share, from the module's start to its end.

use super::{
    keeper::{
        ACCEPTORS,
        DIALLERS, //
    },
    listener::{
        Seats,
        SEATS, //
    },
    session::SESSIONS,
    Session, //
};
use crate::os::{
    Publication,
    Table,
    WorkQueueOwner, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Lets sessions be made. They must have ended when it is dropped.
pub(crate) struct Sessions {
    _queues: [WorkQueueOwner; 2],
    _seats: Publication<Arc<Seats>>,
    _table: Publication<Arc<Table<Session>>>,
}

impl Sessions {
    pub(crate) fn start() -> Result<Self> {
        Ok(Self {
            _seats: SEATS.publish(Seats::new()?)?,
            _table: SESSIONS.publish(Table::new()?)?,
            _queues: [
                DIALLERS.start(c"ferry-diallers", true)?,
                ACCEPTORS.start(c"ferry-acceptors", false)?,
            ],
        })
    }
}
