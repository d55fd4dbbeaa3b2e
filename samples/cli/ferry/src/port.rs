// SPDX-License-Identifier: GPL-2.0

//! Finds the port of a connection, which no one call tells.

use crate::operation::Operation;
use crate::{ports, survey, Connection, Detail, Errno, Error, Port, Result};

impl Connection {
    /// The port that it is on.
    pub fn port(&self) -> Result<Port> {
        let place = match self.endpoint() {
            Ok(endpoint) => Some((endpoint.source.device, endpoint.source.port)),
            Err(_) => {
                let local = Some(self.local_addr()?);
                let mut entries = survey(Detail::FromFerry)?.into_iter();
                let ours = entries.rfind(|entry| entry.local == local);
                ours.and_then(|entry| entry.device.zip(entry.port))
            }
        };
        let is_it = |port: &Port| place == Some((port.device.clone(), port.port));
        let port = ports()?.into_iter().find(is_it);
        port.ok_or_else(|| Error::new(Operation::Query, Errno::NODEV))
    }
}
