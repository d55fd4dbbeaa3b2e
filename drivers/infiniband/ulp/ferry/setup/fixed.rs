// SPDX-License-Identifier: GPL-2.0

//! Fixed connections, whose ends learn of each other without rdma_cm.

use super::{
    devices::RESOLVE_TIMEOUT_MS,
    Source, //
};
use crate::{
    conn::{
        mac_in_gid,
        wait_for_link,
        Connections,
        Control,
        Creator,
        Endpoint,
        Handler,
        Local,
        OwnedConnection,
        Peer,
        Resources,
        Setup,
        MAX_24_BITS, //
    },
    error::{
        from_provider,
        Field,
        SetupError, //
    },
    mem::Domain,
    os::random_u32,
    queue::{
        Channel,
        Config,
        Failure,
        State, //
    },
    verbs::{
        resolve_mac,
        Gid,
        GidType,
        HeldGid,
        Mtu,
        Partition,
        Path,
        Ports,
        QueuePair, //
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

/// Our end. It changes only under the control lock.
#[derive(Clone)]
struct Addressing {
    source: Source,
    send_psn: u32,
    path_mtu: Option<Mtu>,
}

/// Random, so that packets of an earlier connection are not taken for this one's.
fn fresh_psn() -> u32 {
    random_u32() & MAX_24_BITS
}

#[pin_data]
pub(super) struct Fixed {
    pub(super) resources: Arc<Resources>,
    #[pin]
    addressing: Mutex<Addressing>,
}

impl Fixed {
    /// Creates an idle connection. `wrap` may put another way of connecting around this one.
    pub(super) fn create<S: Setup + 'static>(
        creator: &Creator,
        (source, config, domain): (Source, &Config, Option<&Domain>),
        handler: Arc<dyn Handler>,
        wrap: impl FnOnce(Arc<Self>) -> Result<Arc<S>>,
    ) -> Result<(OwnedConnection, Arc<S>), SetupError> {
        let (device, entry, net) = (source.device.clone(), source.entry, source.net.id());
        let config = Config {
            raw: true,
            shared: false,
            ..*config
        }
        .resolve(&device)?;
        let addressing = Addressing {
            source,
            send_psn: fresh_psn(),
            path_mtu: None,
        };
        let (connection, setup) = Connections::create(
            (creator, net),
            (config, true),
            handler,
            |resources| {
                let this = pin_init!(Self { resources, addressing <- new_mutex!(addressing, "Fixed::addressing") });
                wrap(Arc::pin_init(this, GFP_KERNEL_ACCOUNT)?)
            },
        )?;
        connection.resources.binding.lock().place.local = Some((entry.gid, 0).into());
        let domain = Domain::choose(domain, &device)?;
        let make_qp =
            |pd, capacity, events: Arc<Channel>| QueuePair::new(pd, entry.port, capacity, events);
        Control::lock(&connection.resources).equip(domain, None, make_qp)?;
        Ok((connection, setup))
    }

    fn note_peer(&self, path: &Path) {
        let place = &mut self.resources.binding.lock().place;
        place.peer = path.peer_gid.map(|gid| (gid, 0).into());
        (place.peer_qpn, place.peer_lid) = (path.peer_qpn, path.peer_lid);
    }

    /// Checks `peer` against the port. Returns our end, the path and the partition.
    pub(super) fn plan(&self, peer: &Peer) -> Result<(Source, Path, Partition), SetupError> {
        let _control = Control::lock(&self.resources);
        self.resources
            .channel
            .link
            .read(|link| link.life.check_idle())?;
        let (addressing, claim) = (self.addressing.lock().clone(), self.resources.claim()?);
        let port = Ports(&claim).get(addressing.source.entry.port)?;
        let path = peer.path(&Local {
            source: &addressing.source.entry,
            limits: claim.limits(),
            port_mtu: port.mtu,
            needs_global_route: Ports(&claim).needs_global_route(port.number)?,
            send_psn: addressing.send_psn,
        })?;
        let partition = Partition::find(Ports(&claim), port.number, peer.pkey)
            .map_err(|_| Field::Pkey.error(EINVAL))?;
        if !port.active {
            return Err(ENETDOWN.into());
        }
        Ok((addressing.source, path, partition))
    }

    fn bring_up(
        &self,
        control: &mut Control<'_>,
        partition: Partition,
        source: &HeldGid<'_>,
        path: &Path,
    ) -> Result {
        control.with_qp(|qp| qp.initialize(partition))?;
        // Before RTR, because a peer that is already sending may have no patience.
        control.fill_receive_queue()?;
        let may_send = !self.resources.channel.config().receive_only;
        control.with_qp(|qp| {
            qp.start_receiving(source, path)?;
            may_send.then(|| qp.start_sending(path)).unwrap_or(Ok(()))
        })
    }
}

impl Setup for Fixed {
    fn endpoint(&self) -> Result<Endpoint> {
        let _control = Control::lock(&self.resources);
        let (addressing, claim) = (self.addressing.lock().clone(), self.resources.claim()?);
        let port = Ports(&claim).get(addressing.source.entry.port)?;
        Ok(Endpoint {
            device: claim.name(),
            source: addressing.source.entry,
            qpn: self.resources.binding.lock().place.qpn,
            send_psn: addressing.send_psn,
            mtu: addressing.path_mtu.unwrap_or(port.mtu),
            lid: port.lid,
        })
    }

    fn connect(&self, peer: &Peer) -> Result<(), SetupError> {
        let Channel {
            link,
            sender,
            receiver,
            ..
        } = &*self.resources.channel;
        let (source, mut path, partition) = self.plan(peer)?;
        // This can take seconds, so it holds neither the device nor a lock.
        let config = self.resources.channel.config();
        let is_mute = config.unreliable && config.receive_only;
        let mac = peer
            .gid
            .map(|gid| next_hop(&source, gid, peer.mac, is_mute));

        let (mut control, claim) = (Control::lock(&self.resources), self.resources.claim()?);
        let (entry, gid) = (HeldGid::usable(&claim, &source.net)?)
            .find(|(entry, _)| entry.is_same_source(&source.entry))
            .ok_or(Field::Source.error(EADDRNOTAVAIL))?;
        // Only now, because a source that has gone has no route either.
        path.peer_mac = mac.unwrap_or(Ok(path.peer_mac))?;
        // A reset may have come since the plan was made.
        path.send_psn = peer.send_psn.unwrap_or(self.addressing.lock().send_psn);
        link.update(|link| link.life.begin_connect())?;
        receiver.lock().arrivals.discarding = false;
        let result = self.bring_up(&mut control, partition, &gid, &path);
        let can_reset = claim.features().reset;
        let undone = match result {
            Err(_) if can_reset => control.reset_qp(true),
            _ => result,
        };
        if result.is_ok() {
            let mut addressing = self.addressing.lock();
            addressing.source.entry = entry;
            addressing.send_psn = path.send_psn;
            addressing.path_mtu = Some(path.mtu);
            drop(addressing);
            self.note_peer(&path);
            sender.lock().restart();
        }
        link.update(|link| {
            if let Err(error) = undone {
                link.life.fail(Failure::Verb(error));
            } else if result.is_ok() {
                link.terms.may_read = path.reads_out > 0;
                link.connected();
            } else {
                link.life.end_connect(false);
                link.changed = true;
            }
            if !can_reset {
                link.life.mark_spent();
            }
        });
        link.events.schedule();
        // It sets the timer, and sees whether the GID or the partition key has gone meanwhile.
        link.events.worker.wake();
        Ok(result.map_err(from_provider)?)
    }

    fn reset(&self) -> Result {
        let (control, channel) = (Control::lock(&self.resources), &self.resources.channel);
        let changed = channel.link.update(|link| -> Result<bool> {
            let changed = link.life.reset()?;
            link.changed |= changed;
            link.resets += u64::from(changed);
            Ok(changed)
        })?;
        if changed {
            let mut addressing = self.addressing.lock();
            (addressing.send_psn, addressing.path_mtu) = (fresh_psn(), None);
            drop(addressing);
            self.note_peer(&Path::default());
            channel.link.events.schedule();
        }
        drop(control);
        wait_for_link(channel, |link| match link.life.state() {
            State::Draining => None,
            State::Failed(failure) if !link.life.is_reusable() => Some(Err(failure.errno())),
            _ => Some(Ok(())),
        })
    }
}

/// A connection that `is_mute` sends not even an ACK.
fn next_hop(
    source: &Source,
    peer: Gid,
    given: Option<[u8; 6]>,
    is_mute: bool,
) -> Result<[u8; 6], SetupError> {
    if source.entry.gid_type == GidType::InfiniBand {
        return Ok([0; 6]);
    }
    // A device with a link-local GID need not answer neighbour discovery.
    let known = given.or(mac_in_gid(peer));
    // Through the IP stack, a frame leaves only for the address that the neighbour table has.
    let is_obeyed =
        |mac: &_| !source.device.limits().provider.uses_ip_stack || *mac == source.entry.mac;
    if let Some(mac) = known.filter(|mac| is_mute || is_obeyed(mac)) {
        return Ok(mac);
    }
    let unanswered = given.map_or(Field::PeerGid, |_| Field::PeerMac);
    match resolve_mac(&source.net, &source.entry, peer, RESOLVE_TIMEOUT_MS) {
        Ok(mac) if given.is_none_or(|given| given == mac) => Ok(mac),
        _ if source.device.is_removed() => Err(ENODEV.into()),
        Err(ERESTARTSYS) => Err(ERESTARTSYS.into()),
        Err(ENOMEM | ENOBUFS) => Err(ENOMEM.into()),
        Ok(_) | Err(ETIMEDOUT) => Err(unanswered.error(EHOSTUNREACH)),
        Err(_) => Err(Field::PeerGid.error(ENETUNREACH)),
    }
}
