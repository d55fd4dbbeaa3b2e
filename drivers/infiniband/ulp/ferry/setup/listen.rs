// SPDX-License-Identifier: GPL-2.0

//! What the owner of a listener chooses.

use crate::{
    error::{
        Field,
        Limit,
        SetupError, //
    },
    mem::Sharing,
    queue::Config,
    uapi, //
};
use core::net::SocketAddr;
use kernel::prelude::*;

const DEFAULT_QUEUE_LENGTH: u32 = 128;
/// About what Ferry, rdma_cm and a provider spend on one waiting request.
const REQUEST_FOOTPRINT: u64 = 8 << 10;
/// Where and how to listen.
#[derive(Clone, Copy)]
pub struct Listen {
    /// One address, or the wildcard of one family. Port 0 takes any free port.
    pub address: SocketAddr,
    /// Requests that may wait, up to 4096; more are rejected. 0 means 128.
    pub queue_length: u32,
    /// Lets its paced connections borrow their receive buffers from one pool for each device.
    pub sharing: Option<Sharing>,
}

impl Listen {
    /// On `address`, with the defaults.
    pub fn at(address: SocketAddr) -> Self {
        Self {
            address,
            queue_length: 0,
            sharing: None,
        }
    }
    pub(super) fn checked_queue_length(&self) -> Result<u32, SetupError> {
        let length = if self.queue_length == 0 {
            DEFAULT_QUEUE_LENGTH
        } else {
            self.queue_length
        };
        Limit::Ferry(uapi::FERRY_MAX_QUEUE_LENGTH.into()).check(Field::QueueLength, length)
    }

    /// What its connections get, and the size of their pool.
    pub(super) fn resolve(&self, config: &Config) -> Result<(Config, Option<Sharing>), SetupError> {
        if self.sharing.is_some() && config.raw {
            return Err(EINVAL.into());
        }
        let config = Config {
            shared: self.sharing.is_some(),
            ..*config
        };
        Ok((
            config.resolve_for_any_device()?,
            self.sharing.as_ref().map(Sharing::resolve).transpose()?,
        ))
    }

    /// About how much memory the listener takes with a full queue, and a full pool.
    pub fn footprint(&self, config: &Config) -> Result<u64, SetupError> {
        let (config, sharing) = self.resolve(config)?;
        let shared = sharing.map_or(0, |sharing| config.receive_footprint(sharing.buffers));
        Ok(u64::from(self.checked_queue_length()?) * REQUEST_FOOTPRINT + shared)
    }
}
