// SPDX-License-Identifier: GPL-2.0

//! Requests to connect, between their arrival and their answer.

use super::{
    managed::{
        check_private_data,
        terms,
        Handshake, //
    },
    manager_events::Events,
    paced::Hello,
    shared::Seat,
    Addresses,
    Client,
    Config,
    Connection,
    Domain,
    Failure,
    Field,
    Handler,
    Limit,
    OwnedConnection,
    SetupError, //
};
use crate::{
    os::ModuleRef,
    uapi,
    verbs::{
        CmId,
        Device,
        PrivateData,
        QueuePair, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// What a request asks for.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct RequestInfo {
    /// Names the request to its listener. Never 0.
    pub id: u64,
    /// Who asks whom, and with what private data.
    pub addresses: Addresses,
    /// What the connection would have. [`Config::raw`] tells its wire.
    pub config: Config,
}

impl RequestInfo {
    /// Checks that `private_data` fits in an acceptance.
    pub fn check_acceptance(&self, private_data: &[u8]) -> Result<(), SetupError> {
        check_private_data(&self.config, private_data, uapi::FERRY_MAX_ACCEPT_DATA)
    }
}

/// A request that was taken from its listener, for [`Request::accept`].
///
/// Dropping it rejects it, and sleeps. The device's removal waits for it, so answer it promptly.
pub struct Request {
    pub(super) client: Client,
    /// The id of its listener's namespace.
    pub(super) net: u64,
    pub(super) info: RequestInfo,
    pub(super) manager: CmId,
    pub(super) device: Arc<Device>,
    pub(super) hello: Option<Hello>,
    /// The most READs in flight that the peer allows us, and that it wants.
    pub(super) reads: (u8, u8),
    /// Its share of the listener's receive buffers.
    pub(super) seat: Option<Seat>,
    /// Once it is taken. The manager would call into Ferry for one that is forgotten.
    pub(super) module: Option<ModuleRef>,
}

impl Request {
    /// What it asks for.
    pub fn info(&self) -> &RequestInfo {
        &self.info
    }

    /// The device that it came through.
    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }

    /// Sets [`Config::completion_vector`] for this one connection.
    pub fn set_completion_vector(&mut self, vector: u32) {
        self.info.config.completion_vector = Some(vector);
    }

    /// Accepts it. Sleeps, but does not wait for the peer.
    ///
    /// `private_data` may have up to 172 bytes on the paced wire, and 196 on the raw. If the peer
    /// has gone meanwhile, the result is a connection that fails with `ECONNRESET`, and if the device
    /// has, with `ENODEV`.
    ///
    /// With no `domain` it gets its own. One on another device is `EINVAL`.
    pub fn accept(
        self,
        private_data: &[u8],
        domain: Option<&Domain>,
        handler: Arc<dyn Handler>,
    ) -> Result<OwnedConnection, SetupError> {
        let Self {
            client,
            net,
            info,
            mut manager,
            device,
            hello,
            reads: (reads_out, reads_in),
            seat,
            module: _module,
        } = self;
        info.check_acceptance(private_data)?;
        // A raw owner that answers with a hello does the pacing itself.
        let hello = hello.filter(|_| !(info.config.raw && Hello::starts(private_data)));
        let data = match hello {
            Some(Hello { close_notice, .. }) => Hello {
                close_notice,
                ..info.config.hello()
            }
            .encode(private_data),
            None => PrivateData::new(&[private_data]),
        };
        let mut terms = terms(&device, &info.config, data?);
        terms.reads_out = terms.reads_out.min(reads_out);
        terms.reads_in = terms.reads_in.min(reads_in);
        let control = Handshake::control(None, info.config.peer_timeout_ms)?;
        let this = Connection::create(&client, net, info.config, control, handler)?;
        *this.addresses.lock() = Some(info.addresses);

        let control = this.control.lock();
        let mut ended = false;
        let equip = || {
            manager.redirect(Events::of(&this, false))?;
            ended = manager.has_ended();
            this.link.lock().seat = seat;
            this.equip_managed(Domain::choose(domain, &device)?, manager)
        };
        // Closing alone would leave the peer waiting, as if the acceptance were on its way.
        let give_up = |error: SetupError| {
            this.fail(Failure::Refused(error));
            error
        };
        if let Err(error) = equip() {
            // What befalls one request must not look like a fault of its listener.
            this.fail(match error.errno {
                _ if device.is_removed() => Failure::DeviceRemoved,
                ECONNRESET => Failure::Abandoned,
                _ => return Err(give_up(error)),
            });
            drop(control);
            return Ok(this);
        }
        this.agree(&mut this.link.lock(), hello, terms.reads_out, false);
        let accept = |pair: &mut QueuePair| pair.manager().ok_or(EINVAL)?.accept(terms);
        match (!ended).then(|| this.with_pair(accept)) {
            Some(Ok(())) => {}
            Some(Err(ENOMEM)) => return Err(give_up(ENOMEM.into())),
            Some(Err(_)) | None => this.fail(Failure::Abandoned),
        }
        drop(control);
        // It sets the timer.
        this.wake_worker();
        Ok(this)
    }

    /// Checks that `reason` fits in a rejection, which holds 148 bytes.
    pub fn check_rejection(reason: &[u8]) -> Result<(), SetupError> {
        let limit = Limit::Protocol(uapi::FERRY_MAX_REJECT_DATA.into());
        limit
            .check(Field::PrivateData, reason.len() as u64)
            .map(drop)
    }

    /// Rejects it, with as much of `reason` as fits. Sleeps.
    pub fn reject(self, reason: &[u8]) {
        let fitting = reason.get(..uapi::FERRY_MAX_REJECT_DATA as usize);
        self.manager.reject(fitting.unwrap_or(reason));
    }

    /// Whether the peer has given up, or the device is going.
    pub(super) fn is_stale(&self) -> bool {
        self.manager.has_ended() || self.device.is_removed()
    }
}
