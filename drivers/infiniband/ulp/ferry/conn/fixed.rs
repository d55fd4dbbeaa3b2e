// SPDX-License-Identifier: GPL-2.0

//! Fixed connections, whose ends learn of each other with no connection manager.

use super::{
    connection::Control,
    error::from_provider,
    peer::{
        mac_in_gid,
        Local,
        MAX_24_BITS, //
    },
    source::DeviceName,
    Client,
    Config,
    Connection,
    Domain,
    Failure,
    Field,
    Handler,
    OwnedConnection,
    Peer,
    SetupError,
    Source,
    State,
    RESOLVE_TIMEOUT_MS, //
};
use crate::{
    os,
    verbs::{
        resolve_mac,
        Claim,
        Finished,
        Gid,
        GidEntry,
        GidType,
        HeldGid,
        Mtu,
        Path,
        QueuePair, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// What the peer of a fixed connection must know.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Endpoint {
    /// The name of our device, padded with NULs.
    pub device: DeviceName,
    /// Our port, GID and Ethernet address.
    pub source: GidEntry,
    /// Our queue pair number, which a reset does not change.
    pub qpn: u32,
    /// The first packet sequence number that we send, unless [`Peer::send_psn`] says otherwise.
    pub send_psn: u32,
    /// The path MTU once connected; before that, the port's.
    pub mtu: Mtu,
    /// Our InfiniBand local identifier, or 0.
    pub lid: u32,
}

/// Our end of a fixed connection.
pub(super) struct Addressing {
    source: Source,
    qpn: u32,
    send_psn: u32,
    path_mtu: Option<Mtu>,
}

impl Control {
    /// Fails with `EBADFD` for a connection by address.
    fn addressing(&mut self) -> Result<&mut Addressing> {
        match self {
            Self::Fixed(addressing) => Ok(addressing),
            Self::Managed(_) => Err(EBADFD),
        }
    }
}

/// Random, so that packets of an earlier connection are not taken for this one's.
fn fresh_psn() -> u32 {
    os::random_u32() & MAX_24_BITS
}

impl Client {
    /// Creates an idle connection, for [`Connection::connect`]. With no `domain` it gets its own.
    pub fn fixed(
        &self,
        source: Source,
        config: &Config,
        domain: Option<&Domain>,
        handler: Arc<dyn Handler>,
    ) -> Result<OwnedConnection, SetupError> {
        let (device, port) = (source.device.clone(), source.entry.port);
        let (net, gid) = (source.net.id(), source.entry.gid);
        let addressing = Addressing {
            source,
            qpn: 0,
            send_psn: fresh_psn(),
            path_mtu: None,
        };
        let config = Config {
            raw: true,
            shared: false,
            ..*config
        };
        let this = Connection::create(
            self,
            net,
            config.resolve(&device)?,
            Control::Fixed(addressing),
            handler,
        )?;

        this.place.lock().local = Some((gid, 0).into());

        let mut control = this.control.lock();
        let addressing = control.addressing()?;
        this.equip(Domain::choose(domain, &device)?, |pd, capacity, events| {
            let pair = QueuePair::new(pd, port, capacity, events)?;
            addressing.qpn = pair.number();
            Ok(pair)
        })?;
        drop(control);
        Ok(this)
    }
}

impl Connection {
    pub(super) fn claim(&self) -> Result<Claim> {
        self.attachment()?.device.claim()
    }

    /// What the peer must know. Sleeps.
    pub fn endpoint(&self) -> Result<Endpoint> {
        let mut control = self.control.lock();
        let addressing = control.addressing()?;
        let claim = self.claim()?;
        let port = claim.port(addressing.source.entry.port)?;
        Ok(Endpoint {
            device: claim.name(),
            source: addressing.source.entry,
            qpn: addressing.qpn,
            send_psn: addressing.send_psn,
            mtu: addressing.path_mtu.unwrap_or(port.mtu),
            lid: port.lid,
        })
    }

    /// Connects an idle connection to `peer`. On failure it is still idle. Sleeps.
    pub fn connect(self: &Arc<Self>, peer: &Peer) -> Result<(), SetupError> {
        let (source, mut path, pkey_index) = self.plan(peer)?;
        // This can take seconds, so it holds neither the device nor a lock.
        if let (None, Some(gid)) = (peer.mac, peer.gid) {
            path.peer_mac = next_hop(&source, gid)?;
        }

        let mut control = self.control.lock();
        let addressing = control.addressing()?;
        let claim = self.claim()?;
        let (entry, gid) = (claim.gids(&source.net)?)
            .find(|(entry, _)| entry.is_same_source(&source.entry))
            .ok_or(Field::Source.error(EADDRNOTAVAIL))?;
        // A reset may have come since the plan was made.
        path.send_psn = peer.send_psn.unwrap_or(addressing.send_psn);

        self.link.lock().life.begin_connect()?;
        let result =
            self.with_pair(|pair| self.bring_up(pair, entry.port, pkey_index, &gid, &path));
        let undone = result.or_else(|_| self.with_pair(|pair| self.roll_back(pair)));
        if result.is_ok() {
            addressing.source.entry = entry;
            addressing.send_psn = path.send_psn;
            addressing.path_mtu = Some(path.mtu);
            self.note_peer(&path);
        }
        self.with_link(|link| {
            if let Err(error) = undone {
                link.life.fail(Failure::Verb(error));
            } else if result.is_ok() {
                link.may_read = path.reads_out > 0;
                link.connected();
            } else {
                link.life.end_connect(false);
                link.state_changed = true;
            }
            if result.is_ok() && !claim.features().reset {
                link.life.use_up();
            }
        });
        self.tasklet.schedule();
        // It sets the timer, and sees whether the GID has gone meanwhile.
        self.wake_worker();
        Ok(result.map_err(from_provider)?)
    }

    fn note_peer(&self, path: &Path) {
        let mut place = self.place.lock();
        place.peer = path.peer_gid.map(|gid| (gid, 0).into());
        (place.peer_qpn, place.peer_lid) = (path.peer_qpn, path.peer_lid);
    }

    /// Checks `peer` against the port. Returns our end, the path and the partition key's index.
    pub(super) fn plan(&self, peer: &Peer) -> Result<(Source, Path, u16), SetupError> {
        let mut control = self.control.lock();
        let addressing = control.addressing()?;
        self.link.lock().life.check_idle()?;
        let claim = self.claim()?;
        let port = claim.port(addressing.source.entry.port)?;
        let path = peer.path(&Local {
            source: &addressing.source.entry,
            limits: claim.limits(),
            port_mtu: port.mtu,
            needs_global_route: claim.needs_global_route(port.number)?,
            send_psn: addressing.send_psn,
        })?;
        let pkey_index = peer
            .pkey
            .map_or(Ok(0), |pkey| claim.pkey_index(port.number, pkey));
        let pkey_index = pkey_index.map_err(|_| Field::Pkey.error(EINVAL))?;
        if !port.active {
            return Err(ENETDOWN.into());
        }
        Ok((addressing.source.clone(), path, pkey_index))
    }

    fn bring_up(
        &self,
        pair: &mut QueuePair,
        port: u32,
        pkey_index: u16,
        source: &HeldGid<'_>,
        path: &Path,
    ) -> Result {
        pair.initialize(port, pkey_index)?;
        // Before RTR, because a peer that is already sending may have no patience.
        self.fill_receive_queue(pair)?;
        pair.start_receiving(source, path)?;
        if self.config.receive_only {
            return Ok(());
        }
        pair.start_sending(path)
    }

    fn roll_back(&self, pair: &mut QueuePair) -> Result {
        pair.reset(|finished| match finished {
            Finished::Receive { buffer, status, .. } if !status.is_success() => {
                self.link.lock().keep_spare(buffer);
            }
            arrived => self.link.lock().record(arrived),
        })
    }

    /// Makes the connection idle again, with the same queue pair number. Sleeps.
    ///
    /// Sends that have not ended fail with `ECANCELED`. Messages that have arrived are handed over.
    /// A signal ends the wait, and not the reset. Fails with `EOPNOTSUPP` where the device cannot
    /// connect a queue pair twice.
    pub fn reset(self: &Arc<Self>) -> Result {
        let mut control = self.control.lock();
        let addressing = control.addressing()?;
        let changed = self.with_link(|link| -> Result<bool> {
            let changed = link.life.reset()?;
            link.state_changed |= changed;
            link.counters.resets += u64::from(changed);
            Ok(changed)
        })?;
        if changed {
            addressing.send_psn = fresh_psn();
            addressing.path_mtu = None;
            self.note_peer(&Path::default());
            self.tasklet.schedule();
        }
        drop(control);

        let mut link = self.link.lock();
        self.wait_until(&mut link, None, |link| link.life.state() != State::Draining)?;
        match link.life.state() {
            State::Failed(failure) if !link.life.has_future() => Err(failure.errno()),
            _ => Ok(()),
        }
    }
}

fn next_hop(source: &Source, peer: Gid) -> Result<[u8; 6], SetupError> {
    match (source.entry.gid_type, mac_in_gid(peer)) {
        (GidType::InfiniBand, _) => return Ok([0; 6]),
        // A device with a link-local GID need not answer neighbour discovery.
        (_, Some(mac)) => return Ok(mac),
        _ => {}
    }
    resolve_mac(&source.net, &source.entry, peer, RESOLVE_TIMEOUT_MS).map_err(|error| match error {
        _ if source.device.is_removed() => ENODEV.into(),
        ERESTARTSYS => error.into(),
        ENOMEM | ENOBUFS => ENOMEM.into(),
        ETIMEDOUT => Field::PeerGid.error(EHOSTUNREACH),
        _ => Field::PeerGid.error(ENETUNREACH),
    })
}
