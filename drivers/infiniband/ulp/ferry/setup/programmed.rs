// SPDX-License-Identifier: GPL-2.0

//! Connections whose far queue pair the host makes, through a side channel.

use super::{
    fixed::Fixed,
    Source, //
};
use crate::{
    conn::{
        Creator,
        Endpoint,
        Handler,
        OwnedConnection,
        Peer,
        ProgramError,
        Setup,
        Step, //
    },
    error::SetupError,
    mem::Domain,
    os::Code,
    queue::{
        Config,
        State, //
    },
    verbs::{
        Claim,
        Gid,
        Mtu, //
    }, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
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

    /// Undoes a `create` that succeeded. Ferry stops a connected host's queue pair only after this.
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

/// A far queue pair, and how far it has got.
struct FarEnd {
    qp: KBox<dyn RemoteQp>,
    program: Program,
    /// Keeps the host's device from a `create` to its `destroy`.
    created: Option<Claim>,
    active: bool,
}

impl FarEnd {
    fn withdraw(&mut self) {
        if core::mem::take(&mut self.active) {
            self.qp.deactivate();
        }
        if let Some(_claim) = self.created.take() {
            self.qp.destroy();
        }
    }
}

impl Drop for FarEnd {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// A fixed connection, and the far end that is made for it.
#[pin_data]
pub(super) struct Programmed {
    fixed: Arc<Fixed>,
    code: Code,
    /// Held while the [`RemoteQp`] is called, and so taken before the control lock.
    #[pin]
    remote: Mutex<Option<FarEnd>>,
}

impl Setup for Programmed {
    fn endpoint(&self) -> Result<Endpoint> {
        self.fixed.endpoint()
    }

    fn connect(&self, peer: &Peer) -> Result<(), SetupError> {
        self.fixed.connect(peer)
    }

    fn reset(&self) -> Result {
        self.fixed.reset()
    }

    fn reconnect(&self) -> Result<(), ProgramError> {
        // With no lock held, since the worker takes part.
        self.reset().map_err(Step::Host.failed())?;
        let mut remote = self.remote.lock();
        self.program(
            Option::as_mut(&mut remote)
                .ok_or(ECANCELED)
                .map_err(Step::Host.failed())?,
        )
    }

    /// Removes a far end that is of no more use.
    fn clean_up(&self, over: bool) {
        let mut remote = self.remote.lock();
        // Programming holds the lock until it has connected.
        if self.fixed.resources.channel.flow().state != State::Connected {
            remote.iter_mut().for_each(FarEnd::withdraw);
        }
        let ended = remote.take_if(|_| over);
        drop(remote);
        drop(ended);
    }

    fn code(&self) -> Option<Code> {
        Some(self.code)
    }
}

impl Programmed {
    pub(super) fn create(
        creator: &Creator,
        local: (Source, &Config, Option<&Domain>),
        handler: Arc<dyn Handler>,
        qp: KBox<dyn RemoteQp>,
        program: &Program,
    ) -> Result<OwnedConnection, ProgramError> {
        let code = Code::of(&*qp);
        let wrap = |fixed| {
            let this =
                pin_init!(Self { fixed, code, remote <- new_mutex!(None, "Programmed::remote") });
            Arc::pin_init(this, GFP_KERNEL_ACCOUNT)
        };
        let (connection, this) =
            Fixed::create(creator, local, handler, wrap).map_err(Step::Host.failed())?;
        let mut remote = this.remote.lock();
        let result = this.program(remote.insert(FarEnd {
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

    fn program(&self, remote: &mut FarEnd) -> Result<(), ProgramError> {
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
        let (_, path, partition) = self.fixed.plan(&Peer {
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
            pkey: partition.key,
            host_send_psn: path.send_psn,
            remote_send_psn: path.recv_psn,
            mtu: path.mtu,
            retry_count: path.retry_count,
            rnr_retry: path.rnr_retry,
            traffic_class: path.traffic_class,
            kind: program.kind,
        })
    }

    fn take_steps(&self, remote: &mut FarEnd, context: &RemoteContext) -> Result<(), ProgramError> {
        let claim = self.fixed.resources.claim().map_err(Step::Host.failed())?;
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
        self.fixed.plan(&peer).map_err(Step::Address.failed())?;
        remote.qp.activate().map_err(Step::Activate.failed())?;
        remote.active = true;
        self.connect(&peer).map_err(Step::Connect.failed())
    }
}
