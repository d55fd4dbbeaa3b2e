// SPDX-License-Identifier: GPL-2.0

//! Reaches the peer, by address or as a fixed queue pair.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result};
use ferry::{Connection, DialOptions, GidChoice, Mode, Source};

use super::args::RouteArgs;
use crate::qp::{self, Offer};
use crate::silence::PATIENCE;
use crate::values::Host;

impl RouteArgs {
    /// Whether the peer will give a record.
    pub fn has_record(&self) -> bool {
        self.listener.is_none() && self.peer.to_peer().is_none()
    }

    pub fn has_record_in_input(&self) -> bool {
        self.has_record() && self.peer.setup.is_none()
    }

    /// Connects by address, or makes the queue pair for [`meet`](Self::meet).
    pub fn open(&self) -> Result<Connection> {
        let mut config = self.sizes.to_config();
        config.peer_timeout_ms = self.peer_timeout_ms.unwrap_or(0);
        // A peer with no receive posted holds an immediate value up for ever.
        config.idle_timeout_ms = self
            .sizes
            .idle_timeout_ms
            .unwrap_or(PATIENCE.as_millis() as u32);
        let source = self.source.to_source();
        let Some(listener) = &self.listener else {
            let mut mode = Mode::empty();
            mode.set(Mode::UNRELIABLE, self.uc);
            return Ok(Connection::create_fixed_with(&source, &config, mode)?);
        };
        let mut options = DialOptions::new();
        options
            .config(config)
            .raw(self.raw)
            .traffic_class(self.attributes.traffic_class);
        if let Some(ms) = self.timeout_ms {
            options.timeout(Duration::from_millis(ms.into()));
        }
        if let Some(local) = local_address(&source)? {
            options.local_addr(local.to_socket_addr());
        }
        Ok(options.connect(listener)?)
    }

    pub fn meet(&self, connection: &Connection, input: &File) -> Result<Offer> {
        let (meeting, offer) =
            qp::learn_peer(connection, &self.peer, &self.attributes, self.uc, input, ())?;
        meeting.connect(connection)?;
        Ok(offer)
    }
}

/// What `--local` has named. An address on a named interface has become an entry of the GID table.
fn local_address(source: &Source) -> Result<Option<Host>> {
    let (ip, interface) = match source.gid {
        GidChoice::LinkLocal => return Ok(None),
        GidChoice::Ip(ip) => (ip, None),
        GidChoice::Index(index) => {
            let place = (source.device.clone(), source.port, index);
            let entry = (ferry::gids()?.into_iter())
                .find(|gid| (Some(gid.device.clone()), Some(gid.port), gid.index) == place)
                .context("the address of --local has gone")?;
            (entry.gid.to_ip(), entry.ifindex)
        }
    };
    Ok(Some(Host {
        ip,
        interface,
        port: None,
    }))
}
