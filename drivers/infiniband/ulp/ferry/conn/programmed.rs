// SPDX-License-Identifier: GPL-2.0

//! Connections whose far queue pair the host makes, through a side channel.

use super::{
    Client,
    Config,
    Connection,
    Domain,
    Handler,
    OwnedConnection,
    Peer,
    SetupError,
    Source,
    State, //
};
use crate::{
    os::Code,
    verbs::{
        Claim,
        Gid,
        Mtu, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Which part of the device the far queue pair belongs to.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum RemoteKind {
    /// The device's fixed logic.
    Shell,
    /// The user's own logic.
    #[default]
    Sandbox,
}

/// All that the far queue pair must be told.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct RemoteContext {
    /// The host's queue pair number.
    pub host_qpn: u32,
    /// The host's GID.
    pub host_gid: Gid,
    /// The host's Ethernet address.
    pub host_mac: [u8; 6],
    /// The VLAN of the host's interface.
    pub vlan: Option<u16>,
    /// The partition key.
    pub pkey: u16,
    /// The first packet sequence number that the host sends.
    pub host_send_psn: u32,
    /// The first that the far queue pair must send.
    pub remote_send_psn: u32,
    /// The path MTU.
    pub mtu: Mtu,
    /// Resends before the connection fails.
    pub retry_count: u8,
    /// Resends to a host with no receive posted. 7 means for ever.
    pub rnr_retry: u8,
    /// The IP header's DSCP and ECN byte.
    pub traffic_class: u8,
    /// Where the queue pair goes.
    pub kind: RemoteKind,
}

/// Where the far queue pair is.
#[derive(Clone, Copy)]
pub struct RemoteAddress {
    /// Its number.
    pub qpn: u32,
    /// Its GID.
    pub gid: Gid,
    /// The Ethernet address that the host sends to.
    pub mac: [u8; 6],
}

/// The side channel to one queue pair of a device.
///
/// The calls come one at a time and may sleep. The host's RDMA device stays for the whole of each,
/// and until `destroy` has undone a `create`. They must not reconnect their own connection, or wait
/// for its end. `deactivate` and `destroy` can come from a workqueue that memory reclaim depends on,
/// so they must not wait for any other connection either.
pub trait RemoteQp: Send {
    /// Creates the queue pair, inactive. A failure must leave nothing behind.
    fn create(&mut self, context: &RemoteContext) -> Result<RemoteAddress>;

    /// Lets it send and receive.
    fn activate(&mut self) -> Result;

    /// Undoes an `activate` that succeeded.
    fn deactivate(&mut self);

    /// Undoes a `create` that succeeded.
    fn destroy(&mut self);
}

/// What the owner of a programmed connection chooses.
#[derive(Clone, Copy, Default)]
pub struct Program {
    /// For [`RemoteContext::kind`].
    pub kind: RemoteKind,
    /// The attributes of the path. Its `gid`, `qpn` and `mac` are ignored, and its `recv_psn` is what
    /// the far queue pair sends from.
    pub path: Peer,
}

/// The steps of programming a connection, in their order.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// Creating or resetting the host's queues, and checking the path.
    Host,
    /// [`RemoteQp::create`].
    Create,
    /// Checking what that returned.
    Address,
    /// [`RemoteQp::activate`].
    Activate,
    /// Taking the host's queue pair to RTS.
    Connect,
}

impl Step {
    /// The step in words, for a log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Host => "preparing the host's queue pair",
            Self::Create => "creating the far queue pair",
            Self::Address => "checking the far queue pair's address",
            Self::Activate => "activating the far queue pair",
            Self::Connect => "connecting the host's queue pair",
        }
    }

    fn failed<E: Into<SetupError>>(self) -> impl FnOnce(E) -> ProgramError {
        move |error| ProgramError {
            step: self,
            error: error.into(),
        }
    }
}

/// Why programming a connection failed. The earlier steps have been undone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ProgramError {
    /// Where it failed.
    pub step: Step,
    /// How.
    pub error: SetupError,
}

impl From<ProgramError> for Error {
    fn from(failed: ProgramError) -> Self {
        failed.error.errno
    }
}

/// A far queue pair, and how far it has got.
pub(super) struct Remote {
    qp: KBox<dyn RemoteQp>,
    program: Program,
    /// Keeps the host's device from a `create` to its `destroy`.
    created: Option<Claim>,
    active: bool,
}

impl Remote {
    fn withdraw(&mut self) {
        if core::mem::take(&mut self.active) {
            self.qp.deactivate();
        }
        if let Some(_claim) = self.created.take() {
            self.qp.destroy();
        }
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.withdraw();
    }
}

impl Client {
    /// Creates a fixed connection, has `qp` make its far end, and connects the two.
    ///
    /// The far end is removed when the connection fails, is reset or is closed.
    pub fn programmed(
        &self,
        source: Source,
        config: &Config,
        domain: Option<&Domain>,
        handler: Arc<dyn Handler>,
        qp: KBox<dyn RemoteQp>,
        program: &Program,
    ) -> Result<OwnedConnection, ProgramError> {
        let connection = self
            .fixed(source, config, domain, handler)
            .map_err(Step::Host.failed())?;
        connection.remote_code.populate(Code::of(&*qp));
        let mut remote = connection.remote.lock();
        let result = connection.program(remote.insert(Remote {
            qp,
            program: *program,
            created: None,
            active: false,
        }));
        let failed = remote.take_if(|_| result.is_err());
        drop(remote);
        drop(failed);
        result.inspect_err(|_| connection.close_and_wait())?;
        Ok(connection)
    }
}

impl Connection {
    /// Resets a programmed connection, and makes and connects a new far end. Sleeps.
    ///
    /// After a failure at any step but the first it is idle, and this may be called again. The first
    /// fails as [`Connection::reset`] does, and with `EBADFD` for another kind of connection.
    pub fn reconnect(self: &Arc<Self>) -> Result<(), ProgramError> {
        if self.remote.lock().is_none() && !self.link.lock().life.is_over() {
            return Err(Step::Host.failed()(EBADFD));
        }
        // With no lock held, since the worker takes part.
        self.reset().map_err(Step::Host.failed())?;
        let mut remote = self.remote.lock();
        self.program(
            Option::as_mut(&mut remote)
                .ok_or(ECANCELED)
                .map_err(Step::Host.failed())?,
        )
    }

    fn program(self: &Arc<Self>, remote: &mut Remote) -> Result<(), ProgramError> {
        let context = self
            .remote_context(&remote.program)
            .map_err(Step::Host.failed())?;
        remote.withdraw();
        self.take_steps(remote, &context)
            .inspect_err(|_| remote.withdraw())
    }

    fn remote_context(&self, program: &Program) -> Result<RemoteContext, SetupError> {
        let host = self.endpoint()?;
        // Until the far address is known, our own stands in for it.
        let (_, path, pkey_index) = self.plan(&Peer {
            gid: Some(host.source.gid),
            qpn: host.qpn,
            mac: None,
            ..program.path
        })?;
        Ok(RemoteContext {
            host_qpn: host.qpn,
            host_gid: host.source.gid,
            host_mac: host.source.mac,
            vlan: host.source.vlan,
            pkey: self.claim()?.pkey_at(host.source.port, pkey_index)?,
            host_send_psn: path.send_psn,
            remote_send_psn: path.recv_psn,
            mtu: path.mtu,
            retry_count: path.retry_count,
            rnr_retry: path.rnr_retry,
            traffic_class: path.traffic_class,
            kind: program.kind,
        })
    }

    fn take_steps(
        self: &Arc<Self>,
        remote: &mut Remote,
        context: &RemoteContext,
    ) -> Result<(), ProgramError> {
        let claim = self.claim().map_err(Step::Host.failed())?;
        let address = remote.qp.create(context).map_err(Step::Create.failed())?;
        remote.created = Some(claim);
        let peer = Peer {
            gid: Some(address.gid),
            qpn: address.qpn,
            mac: Some(address.mac),
            send_psn: Some(context.host_send_psn),
            mtu: Some(context.mtu),
            ..remote.program.path
        };
        self.plan(&peer).map_err(Step::Address.failed())?;
        remote.qp.activate().map_err(Step::Activate.failed())?;
        remote.active = true;
        self.connect(&peer).map_err(Step::Connect.failed())
    }

    /// The worker's part: removes a far end that is of no more use.
    pub(super) fn withdraw_remote(&self) {
        if let Some(remote) = &mut *self.remote.lock() {
            // Programming holds the lock until it has connected.
            if self.flow().state != State::Connected {
                remote.withdraw();
            }
        }
    }
}
