// SPDX-License-Identifier: GPL-2.0

//! What the connection manager tells a connection. These calls only take note, and wake the worker.

use super::{
    lifecycle::Phase,
    managed::Resolved,
    paced::Hello,
    Connection,
    Failure,
    Violation, //
};
use crate::verbs::{
    CmEvent,
    CmEvents,
    Offer,
    PrivateData, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// A connection's ear for the manager.
pub(super) struct Events {
    connection: Arc<Connection>,
    connector: bool,
}

impl Events {
    pub(super) fn of(connection: &Arc<Connection>, connector: bool) -> Self {
        Self {
            connection: connection.clone(),
            connector,
        }
    }

    fn note_private_data(&self, data: &[u8]) {
        if let Some(addresses) = &mut *self.connection.addresses.lock() {
            addresses.private_data = PrivateData::new(&[data]).unwrap_or_default();
        }
    }

    /// Reads the listener's answer, and returns its hello.
    fn answered(&self, answer: &Offer) -> Result<Option<Hello>, Violation> {
        let offered = self.connection.link.lock().raw_rules;
        let (hello, user) = match Hello::decode(&answer.data) {
            decoded if !self.connection.config.raw => decoded?,
            Ok((Some(hello), user)) if offered && hello.raw_rules => (Some(hello), user),
            _ => (None, &*answer.data),
        };
        if let Some(addresses) = &mut *self.connection.addresses.lock() {
            addresses.local = answer.local;
        }
        self.note_private_data(user);
        Ok(hello)
    }

    fn established(&self, answer: &Offer) -> Result<(), Violation> {
        let hello = self.connector.then(|| self.answered(answer)).transpose()?;
        let mut link = self.connection.link.lock();
        if link.life.phase() == Phase::Connecting {
            if let Some(hello) = hello {
                self.connection
                    .agree(&mut link, hello, answer.reads_out, true);
            }
            link.connected();
        }
        Ok(())
    }
}

impl CmEvents for Events {
    fn event(&self, event: CmEvent<'_>) {
        let connection = &self.connection;
        match event {
            CmEvent::AddressResolved => connection.link.lock().resolved = Some(Resolved::Address),
            CmEvent::RouteResolved => connection.link.lock().resolved = Some(Resolved::Route),
            CmEvent::Established(answer) => {
                if let Err(violation) = self.established(answer) {
                    connection.fail(Failure::Protocol(violation));
                }
                connection.tasklet.schedule();
            }
            CmEvent::Disconnected => return connection.fail(Failure::Disconnected),
            CmEvent::DeviceRemoved => return connection.fail(Failure::DeviceRemoved),
            CmEvent::Failed(failure, reason) if self.connector => {
                self.note_private_data(reason);
                return connection.fail(Failure::Manager(failure));
            }
            CmEvent::Failed(..) => return connection.fail(Failure::Abandoned),
        }
        connection.wake_worker();
    }
}
