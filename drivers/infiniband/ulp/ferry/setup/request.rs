// SPDX-License-Identifier: GPL-2.0

//! Requests to connect, between their arrival and their answer.

use super::{
    by_address::ByAddress,
    cm_params::{
        check_private_data,
        conn_params, //
    }, //
};
use crate::{
    conn::{
        Addresses,
        Control,
        Creator,
        Handler,
        OwnedConnection, //
    },
    error::{
        from_provider,
        Field,
        Limit,
        SetupError, //
    },
    mem::{
        Domain,
        PoolShare, //
    },
    os::ModuleRef,
    queue::{
        Config,
        Failure, //
    },
    uapi,
    verbs::{
        CmId,
        Device,
        PrivateData, //
    },
    wire::{
        Hello,
        Purpose, //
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
    pub(crate) creator: Creator,
    /// The id of its listener's namespace.
    pub(super) net: u64,
    /// Boxed, since every frame that passes a request on has copies of it, and stacks are small.
    pub(super) info: KBox<RequestInfo>,
    pub(super) cm_id: CmId,
    pub(super) device: Arc<Device>,
    pub(super) hello: Option<Hello>,
    /// The most READs in flight that the peer allows us, and that it wants.
    pub(super) reads: (u8, u8),
    /// Its listener's.
    pub(super) traffic_class: Option<u8>,
    /// Its share of the listener's receive buffers.
    pub(super) share: Option<PoolShare>,
    /// Once it is taken. rdma_cm would call into Ferry for one that is forgotten.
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
        mut self,
        private_data: &[u8],
        domain: Option<&Domain>,
        handler: Arc<dyn Handler>,
    ) -> Result<OwnedConnection, SetupError> {
        self.info.config.purpose = Purpose::Plain;
        self.accept_as_asked(private_data, domain, handler)
    }

    pub(super) fn accept_as_asked(
        self,
        private_data: &[u8],
        domain: Option<&Domain>,
        handler: Arc<dyn Handler>,
    ) -> Result<OwnedConnection, SetupError> {
        let Self {
            creator,
            net,
            info,
            mut cm_id,
            device,
            hello,
            reads: (reads_out, reads_in),
            traffic_class,
            share,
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
        let mut params = conn_params(&device, &info.config, data?);
        params.reads_out = params.reads_out.min(reads_out);
        params.reads_in = params.reads_in.min(reads_in);
        params.reply_class = traffic_class;
        let how = (false, info.addresses, info.config.peer_timeout_ms);
        let (connection, setup) = ByAddress::create((&creator, net), info.config, how, handler)?;
        let (mut control, link) = (Control::lock(&connection.resources), &connection.link);
        cm_id.redirect(setup.events.clone());
        let ended = cm_id.has_ended();
        let equipped = Domain::choose(domain, &device).and_then(|domain| {
            setup.equip(&mut control, domain, cm_id, share)?;
            link.update(|link| setup.events.agree(link, hello, params.reads_out));
            Ok(control.fill_receive_queue().map_err(from_provider)?)
        });
        // What befalls one request must not look like a fault of its listener.
        let accepted = match equipped {
            Err(_) if device.is_removed() => Err(Failure::DeviceRemoved),
            Err(error) if error.errno == ECONNRESET => Err(Failure::Abandoned),
            Err(error) => Err(Failure::Refused(error)),
            Ok(()) => {
                match (!ended)
                    .then(|| control.with_qp(|qp| qp.cm_id().ok_or(EINVAL)?.accept(params)))
                {
                    Some(Ok(())) => Ok(()),
                    Some(Err(ENOMEM)) => Err(Failure::Refused(ENOMEM.into())),
                    Some(Err(_)) | None => Err(Failure::Abandoned),
                }
            }
        };
        // Closing alone would leave the peer waiting, as if the acceptance were on its way.
        accepted.unwrap_or_else(|failure| link.fail(failure));
        drop(control);
        // It sets the timer.
        link.events.worker.wake();
        match accepted {
            Err(Failure::Refused(error)) => Err(error),
            _ => Ok(connection),
        }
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
        self.cm_id.reject(fitting.unwrap_or(reason));
    }

    pub(super) fn is_join(&self) -> bool {
        self.info.config.purpose == Purpose::JoinSession
    }

    /// Whether the peer has given up, or the device is going.
    pub(super) fn is_stale(&self) -> bool {
        self.cm_id.has_ended() || self.device.is_removed()
    }
}
