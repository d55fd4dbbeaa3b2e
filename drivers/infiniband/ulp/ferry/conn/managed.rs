// SPDX-License-Identifier: GPL-2.0

//! Connections by address, which the connection manager sets up.
//!
//! Its events only note what has happened. The worker takes the steps that call it.

use super::{
    connection::Control,
    error::from_provider,
    lifecycle::Phase,
    link::{
        Link,
        Wire, //
    },
    manager_events::Events,
    paced::{
        Hello,
        Pacer, //
    },
    peer::{
        default_read_depth,
        DEFAULT_RETRIES,
        DEFAULT_RNR_TIMER,
        MAX_RETRIES, //
    },
    Client,
    Config,
    Connection,
    Domain,
    Failure,
    Field,
    Handler,
    Limit,
    OwnedConnection,
    SetupError,
    State,
    RESOLVE_TIMEOUT_MS, //
};
use crate::{
    os::{
        self,
        MemoryAccount,
        NetNamespace, //
    },
    uapi,
    verbs::{
        Claim,
        CmId,
        Device,
        PrivateData,
        QueuePair,
        Terms, //
    }, //
};
use core::net::SocketAddr;
use kernel::{
    prelude::*,
    sync::Arc, //
};

const DEFAULT_TIMEOUT_MS: u32 = 10_000;

/// An ACK time-out is this, shifted left by its code.
const ACK_UNIT_NS: u64 = 4096;
/// The code that rdma_cm chooses on RoCE.
const MANAGERS_ACK_TIMEOUT: u32 = 17;

/// Where and how to connect.
#[derive(Clone, Copy)]
pub struct Dial<'a> {
    /// Where to connect to.
    pub peer: SocketAddr,
    /// Where to connect from. `None` lets the routing table choose.
    pub local: Option<SocketAddr>,
    /// For the whole attempt; 0 means 10 s.
    pub timeout_ms: u32,
    /// For the listener: up to 32 bytes, or 56 with [`Config::raw`].
    pub private_data: &'a [u8],
}

/// The two ends of a connection by address.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Addresses {
    /// Ours, once it is known.
    pub local: Option<SocketAddr>,
    /// The peer's.
    pub peer: Option<SocketAddr>,
    /// The peer's own bytes in its request, its acceptance or its rejection.
    pub private_data: PrivateData,
}

#[derive(Clone, Copy)]
pub(super) enum Resolved {
    Address,
    Route,
}

/// What a connection that dials needs until its request is sent.
pub(super) struct Dialing {
    /// Until there is a queue pair to own it.
    manager: Option<CmId>,
    /// Keeps a removal from rdma_cm during the route query, and so is dropped after the handle.
    /// rdma_cm would cancel the query after its event, and crash if we had destroyed the handle.
    claim: Option<Claim>,
    private_data: PrivateData,
    account: MemoryAccount,
    may_use_iwarp: bool,
    domain: Option<Domain>,
}

/// What the control lock guards for a connection by address.
pub(super) struct Handshake {
    dialing: Option<Dialing>,
    deadline_ms: u64,
    abandoned: bool,
}

impl Handshake {
    pub(super) fn control(dialing: Option<Dialing>, timeout_ms: u32) -> Result<Control> {
        let handshake = Self {
            dialing,
            deadline_ms: os::now_ms() + u64::from(timeout_ms),
            abandoned: false,
        };
        Ok(Control::Managed(KBox::new(handshake, GFP_KERNEL_ACCOUNT)?))
    }

    /// Returns false if that was done before.
    pub(super) fn abandon(&mut self) -> bool {
        self.dialing = None;
        !core::mem::replace(&mut self.abandoned, true)
    }
}

/// Checks that the caller's own private data fits in `room`, beside the hello unless the wire is raw.
pub(super) fn check_private_data(
    config: &Config,
    user: &[u8],
    room: u32,
) -> Result<(), SetupError> {
    let room = room
        - if config.raw {
            0
        } else {
            uapi::FERRY_HELLO_SIZE
        };
    Limit::Protocol(room.into())
        .check(Field::PrivateData, user.len() as u64)
        .map(drop)
}

/// Binds to an address, in the calling task, whose capabilities decide on a low port.
pub(super) fn bind(manager: &mut CmId, address: SocketAddr) -> Result<(), SetupError> {
    // The manager would take it for the wildcard.
    if address.ip().is_loopback() {
        return Err(Field::LocalAddress.error(EADDRNOTAVAIL));
    }
    let mut any_port = address;
    any_port.set_port(0);
    manager.bind(address).map_err(|error| match error {
        ENOMEM => error.into(),
        EACCES | EADDRINUSE | EINVAL => Field::LocalAddress.error(error),
        // The manager also says this if the port is taken and either address is the wildcard.
        EADDRNOTAVAIL if manager.bind(any_port).is_ok() => Field::LocalAddress.error(EADDRINUSE),
        _ => Field::LocalAddress.error(EADDRNOTAVAIL),
    })
}

/// The longest ACK time-out with which all resends fit in the peer time-out, unless the manager's
/// own does.
fn ack_timeout(peer_timeout_ms: u32) -> Option<u8> {
    let tries = u64::from(DEFAULT_RETRIES) + 1;
    let units = u64::from(peer_timeout_ms) * 900_000 / (tries * ACK_UNIT_NS);
    let code = units.checked_ilog2()?;
    (code < MANAGERS_ACK_TIMEOUT).then_some(code as u8)
}

pub(super) fn terms(device: &Device, config: &Config, data: PrivateData) -> Terms {
    Terms {
        data,
        ack_timeout: ack_timeout(config.peer_timeout_ms),
        reads_out: default_read_depth(device.limits().reads_out),
        reads_in: default_read_depth(device.limits().reads_in),
        retry_count: DEFAULT_RETRIES,
        rnr_retry: MAX_RETRIES,
        rnr_timer: DEFAULT_RNR_TIMER,
    }
}

impl Dial<'_> {
    /// To `peer`, with the defaults.
    pub fn to(peer: SocketAddr) -> Self {
        Self {
            peer,
            local: None,
            timeout_ms: 0,
            private_data: &[],
        }
    }
    fn check(&self) -> Result<(), SetupError> {
        let ip = self.peer.ip();
        if ip.is_unspecified() || ip.is_multicast() || self.peer.port() == 0 {
            return Err(Field::PeerAddress.error(EINVAL));
        }
        // The manager would take the first device that it finds.
        if ip.is_loopback() {
            return Err(Field::PeerAddress.error(EADDRNOTAVAIL));
        }
        if self
            .local
            .is_some_and(|local| local.is_ipv4() != ip.is_ipv4())
        {
            return Err(Field::LocalAddress.error(EINVAL));
        }
        Ok(())
    }
}

impl Client {
    /// Starts to connect by address, in `net`, and does not wait for the peer.
    ///
    /// With no `domain` the connection gets its own. It fails with `EINVAL` if the route leads through
    /// another device than the domain's.
    pub fn dial(
        &self,
        net: &NetNamespace,
        dial: &Dial<'_>,
        config: &Config,
        domain: Option<&Domain>,
        handler: Arc<dyn Handler>,
    ) -> Result<OwnedConnection, SetupError> {
        let config = Config {
            shared: false,
            ..*config
        };
        let config = config.resolve_for_any_device()?;
        dial.check()?;
        check_private_data(&config, dial.private_data, uapi::FERRY_MAX_DIAL_DATA)?;
        let timeout_ms = if dial.timeout_ms == 0 {
            DEFAULT_TIMEOUT_MS
        } else {
            dial.timeout_ms
        };
        let dialing = Dialing {
            manager: None,
            claim: None,
            private_data: PrivateData::new(&[dial.private_data])?,
            account: MemoryAccount::current(),
            // The socket is opened by a kernel thread.
            may_use_iwarp: net.is_initial(),
            domain: domain.cloned(),
        };
        let this = Connection::create(
            self,
            net.id(),
            config,
            Handshake::control(Some(dialing), timeout_ms)?,
            handler,
        )?;
        *this.addresses.lock() = Some(Addresses {
            peer: Some(dial.peer),
            ..Addresses::default()
        });

        let mut control = this.control.lock();
        let mut manager = CmId::new(net, Events::of(&this, true))?;
        if let Some(local) = dial.local {
            bind(&mut manager, local)?;
        }
        manager
            .resolve_address(dial.peer, RESOLVE_TIMEOUT_MS)
            .map_err(|error| match error {
                ENOMEM | ENOBUFS => ENOMEM.into(),
                EINVAL => Field::PeerAddress.error(EINVAL),
                ENODEV | EADDRNOTAVAIL => Field::PeerAddress.error(EADDRNOTAVAIL),
                _ => Field::PeerAddress.error(ENETUNREACH),
            })?;
        if let Control::Managed(handshake) = &mut *control {
            if let Some(dialing) = &mut handshake.dialing {
                dialing.manager = Some(manager);
            }
        }
        drop(control);
        // It sets the timer.
        this.wake_worker();
        Ok(this)
    }
}

impl Connection {
    /// Waits until connecting has succeeded or failed. Sleeps, and a signal ends the wait.
    pub fn wait_connected(&self) -> Result {
        let mut link = self.link.lock();
        self.wait_until(&mut link, None, |link| match link.life.state() {
            State::Connecting | State::Draining => false,
            State::Idle | State::Connected | State::Failed(_) => true,
        })?;
        match link.life.state() {
            State::Idle => Err(ENOTCONN),
            State::Failed(failure) if !link.came_up_before(failure) => Err(failure.errno()),
            _ => Ok(()),
        }
    }

    /// Returns `None` for a fixed connection. Sleeps.
    pub fn addresses(&self) -> Option<Addresses> {
        *self.addresses.lock()
    }

    pub(super) fn equip_managed(
        self: &Arc<Self>,
        domain: Domain,
        manager: CmId,
    ) -> Result<(), SetupError> {
        let iwarp = manager.is_iwarp();
        self.link.lock().iwarp = iwarp;
        self.equip(domain, |pd, capacity, events| {
            QueuePair::managed(pd, manager, capacity, events)
        })?;
        Ok(self
            .with_pair(|pair| self.fill_receive_queue(pair))
            .map_err(from_provider)?)
    }

    /// Settles the wire, given the peer's hello.
    pub(super) fn agree(
        &self,
        link: &mut Link,
        peer: Option<Hello>,
        reads_out: u8,
        connector: bool,
    ) {
        link.may_read = reads_out > 0;
        link.accepted = !connector;
        let Some(peer) = peer else {
            (link.wire, link.raw_rules) = (Wire::Raw, false);
            return;
        };
        link.max_message = link.max_message.min(peer.max_message);
        link.max_frame = peer.max_frame as usize;
        link.raw_rules = link.iwarp && (self.config.raw || peer.raw_rules);
        let mut pacer = Pacer::new(self.config.hello().credits, peer.credits, connector);
        pacer.close_notice = peer.close_notice;
        link.wire = Wire::Paced(pacer);
        if link.life.is_closed() {
            link.take_leave();
        }
    }

    /// The worker's part in connecting. Returns when it is next due.
    pub(super) fn manage(self: &Arc<Self>, handshake: &mut Handshake) -> Option<u64> {
        let mut link = self.link.lock();
        let (phase, closed, resolved) = (
            link.life.phase(),
            link.life.is_closed(),
            link.resolved.take(),
        );
        drop(link);
        let failure = match (phase, &mut handshake.dialing, resolved) {
            // One that has accepted goes on, so that its peer sees a connection and not an error.
            (Phase::Connecting, Some(_), _) if closed => Failure::Local,
            (Phase::Connecting, ..) if os::now_ms() >= handshake.deadline_ms => Failure::Timeout,
            (Phase::Connecting, Some(dialing), Some(step)) => match self.dial_on(dialing, step) {
                Ok(()) => return Some(handshake.deadline_ms),
                Err(error) => Failure::Refused(error),
            },
            (Phase::Connecting, ..) => return Some(handshake.deadline_ms),
            _ => return None,
        };
        self.link.lock().life.fail(failure);
        None
    }

    /// iWARP has no RNR, so there even a raw connection offers credits. An owner whose private data
    /// starts with a hello sees to them itself.
    fn request_data(&self, user: &[u8]) -> Result<PrivateData> {
        let mut link = self.link.lock();
        link.raw_rules = self.config.raw && link.iwarp && !Hello::starts(user);
        match (self.config.raw, link.raw_rules) {
            (false, _) => self.config.hello().encode(user),
            (true, true) => self.config.hello().encode_trailing(user),
            (true, false) => PrivateData::new(&[user]),
        }
    }

    fn dial_on(self: &Arc<Self>, dialing: &mut Dialing, step: Resolved) -> Result<(), SetupError> {
        let mut manager = dialing.manager.take().ok_or(EINVAL)?;
        if manager.is_iwarp() && !dialing.may_use_iwarp {
            return Err(Field::PeerAddress.error(EXDEV));
        }
        if let Resolved::Address = step {
            let devices = self.table.devices()?;
            let device = devices.iter().find(|device| manager.is_on(device));
            dialing.claim = Some(device.ok_or(ENODEV)?.claim()?);
            manager.resolve_route(RESOLVE_TIMEOUT_MS).map_err(|error| {
                if error == ENOMEM {
                    error
                } else {
                    ENETUNREACH
                }
            })?;
            dialing.manager = Some(manager);
            return Ok(());
        }
        let claim = dialing.claim.take().ok_or(EINVAL)?;
        let device = claim.device();
        dialing.account.charge(|| {
            self.equip_managed(
                Domain::choose(dialing.domain.take().as_ref(), device)?,
                manager,
            )
        })?;
        let data = self.request_data(&dialing.private_data)?;
        let terms = terms(device, &self.config, data);
        let connect = |pair: &mut QueuePair| pair.manager().ok_or(EINVAL)?.connect(terms);
        Ok(self.with_pair(connect).map_err(from_provider)?)
    }
}
