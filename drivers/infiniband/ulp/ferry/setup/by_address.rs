// SPDX-License-Identifier: GPL-2.0

//! Connections by address, which rdma_cm sets up.
//!
//! Its events only note what has happened. The worker takes the steps that call it.

use super::{
    cm_events::{
        ConnectionEvents,
        Resolved, //
    },
    cm_params::{
        bind,
        check_private_data,
        conn_params, //
    },
    devices::{
        Devices,
        RESOLVE_TIMEOUT_MS, //
    },
    Dial, //
};
use crate::{
    conn::{
        Addresses,
        Connections,
        Control,
        Creator,
        Handler,
        OwnedConnection,
        Resources,
        Setup, //
    },
    error::{
        from_provider,
        Field,
        SetupError, //
    },
    mem::{
        Domain,
        Need,
        PoolShare, //
    },
    os::{
        now_ms,
        NetNamespace, //
    },
    queue::{
        Config,
        Failure,
        Phase, //
    },
    uapi,
    verbs::{
        Claim,
        CmId,
        PrivateData,
        QueuePair, //
    },
    wire::Hello, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

const DEFAULT_TIMEOUT_MS: u32 = 10_000;

/// What a connection that dials needs until its request is sent.
struct Dialing {
    /// Until there is a queue pair to own it.
    cm_id: Option<CmId>,
    /// Keeps a removal from rdma_cm during the route query, and so is dropped after the ID. rdma_cm
    /// would cancel the query after its event, and crash if we had destroyed the ID.
    claim: Option<Claim>,
    private_data: PrivateData,
    may_use_iwarp: bool,
    traffic_class: Option<u8>,
    over_ipv4: bool,
    domain: Option<Domain>,
}

#[pin_data]
pub(super) struct ByAddress {
    resources: Arc<Resources>,
    pub(super) events: Arc<ConnectionEvents>,
    deadline_ms: u64,
    /// The holder of the control lock takes it out to use it.
    #[pin]
    dialing: Mutex<Option<KBox<Dialing>>>,
}

impl ByAddress {
    /// Makes a connection that has `timeout_ms` to come up.
    pub(super) fn create(
        owner: (&Creator, u64),
        config: Config,
        (connector, addresses, timeout_ms): (bool, Addresses, u32),
        handler: Arc<dyn Handler>,
    ) -> Result<(OwnedConnection, Arc<Self>)> {
        Connections::create(owner, (config, false), handler, |resources| {
            let events = ConnectionEvents::new(resources.channel.clone(), connector, addresses)?;
            let this = pin_init!(Self {
                resources,
                events,
                deadline_ms: now_ms() + u64::from(timeout_ms),
                dialing <- new_mutex!(None, "ByAddress::dialing"),
            });
            Arc::pin_init(this, GFP_KERNEL_ACCOUNT)
        })
    }

    pub(super) fn dial(
        creator: &Creator,
        (net, dial, traffic_class): (&NetNamespace, &Dial<'_>, Option<u8>),
        config: &Config,
        domain: Option<&Domain>,
        handler: Arc<dyn Handler>,
    ) -> Result<OwnedConnection, SetupError> {
        let config = Config {
            shared: false,
            ..*config
        }
        .resolve_for_any_device()?;
        dial.check()?;
        check_private_data(&config, dial.private_data, uapi::FERRY_MAX_DIAL_DATA)?;
        let timeout_ms = if dial.timeout_ms == 0 {
            DEFAULT_TIMEOUT_MS
        } else {
            dial.timeout_ms
        };
        let dialing = Dialing {
            cm_id: None,
            claim: None,
            private_data: PrivateData::new(&[dial.private_data])?,
            // The socket is opened by a kernel thread.
            may_use_iwarp: net.is_initial(),
            traffic_class,
            over_ipv4: dial.peer.is_ipv4(),
            domain: domain.cloned(),
        };
        let mut dialing = KBox::new(dialing, GFP_KERNEL_ACCOUNT)?;
        let addresses = Addresses {
            peer: Some(dial.peer),
            ..Addresses::default()
        };
        let (connection, this) = Self::create(
            (&creator.charged_for(&config)?, net.id()),
            config,
            (true, addresses, timeout_ms),
            handler,
        )?;

        let control = Control::lock(&this.resources);
        // Only the end of its registration can have come so soon, and the worker may have freed it.
        (!connection.is_closed()).then_some(()).ok_or(ESHUTDOWN)?;
        let started = this
            .resolve(net, dial)
            .map(|cm_id| dialing.cm_id = Some(cm_id));
        match started {
            Ok(()) => *this.dialing.lock() = Some(dialing),
            Err(_) => connection.link.fail(Failure::Local),
        }
        drop(control);
        // It sets the timer.
        connection.link.events.worker.wake();
        started.map(|()| connection)
    }

    fn resolve(&self, net: &NetNamespace, dial: &Dial<'_>) -> Result<CmId, SetupError> {
        let mut cm_id = CmId::new(net, self.events.clone())?;
        if let Some(local) = dial.local {
            bind(&mut cm_id, local)?;
        }
        cm_id
            .resolve_address(dial.peer, RESOLVE_TIMEOUT_MS)
            .map_err(|error| match error {
                ENOMEM | ENOBUFS => ENOMEM.into(),
                EINVAL => Field::PeerAddress.error(EINVAL),
                ENODEV | EADDRNOTAVAIL => Field::PeerAddress.error(EADDRNOTAVAIL),
                _ => Field::PeerAddress.error(ENETUNREACH),
            })?;
        Ok(cm_id)
    }

    /// Makes the queue pair.
    pub(super) fn equip(
        &self,
        control: &mut Control<'_>,
        domain: Domain,
        cm_id: CmId,
        share: Option<PoolShare>,
    ) -> Result<(), SetupError> {
        let iwarp = cm_id.is_iwarp();
        self.resources
            .channel
            .link
            .update(|link| link.terms.iwarp = iwarp);
        control.equip(domain, share, |pd, capacity, events| {
            QueuePair::with_cm_id(pd, cm_id, capacity, events)
        })
    }

    /// iWARP has no RNR, so there even a raw connection offers credits. An owner whose private data
    /// starts with a hello sees to them itself.
    fn request_data(&self, user: &[u8], iwarp: bool) -> Result<PrivateData> {
        let (channel, config) = (&self.resources.channel, self.resources.channel.config());
        let raw_rules = config.raw && iwarp && !Hello::starts(user);
        channel.link.update(|link| link.terms.raw_rules = raw_rules);
        match (config.raw, raw_rules) {
            (false, _) => config.hello().encode(user),
            (true, true) => config.hello().encode_trailing(user),
            (true, false) => PrivateData::new(&[user]),
        }
    }

    fn dial_on(
        &self,
        control: &mut Control<'_>,
        dialing: &mut Dialing,
        step: Resolved,
    ) -> Result<(), SetupError> {
        let mut cm_id = dialing.cm_id.take().ok_or(EINVAL)?;
        let iwarp = cm_id.is_iwarp();
        if iwarp && !dialing.may_use_iwarp {
            return Err(Field::PeerAddress.error(EXDEV));
        }
        if let Resolved::Address = step {
            let device = Devices::get()?.find(|device| cm_id.is_on(device))?;
            dialing.claim = Some(device.ok_or(ENODEV)?.claim()?);
            if let Some(class) = dialing.traffic_class {
                // On InfiniBand, rdma_cm puts it in the path query only for IPv4.
                if !(cm_id.can_mark_packets() || (!iwarp && dialing.over_ipv4)) {
                    return Err(Field::TrafficClass.error(EOPNOTSUPP));
                }
                cm_id.set_traffic_class(class);
            }
            cm_id.resolve_route(RESOLVE_TIMEOUT_MS).map_err(|error| {
                if error == ENOMEM {
                    error
                } else {
                    ENETUNREACH
                }
            })?;
            dialing.cm_id = Some(cm_id);
            return Ok(());
        }
        let claim = dialing.claim.take().ok_or(EINVAL)?;
        self.resources.account.cgroup.charge(|| {
            self.equip(
                control,
                Domain::choose(dialing.domain.take().as_ref(), claim.device())?,
                cm_id,
                None,
            )
        })?;
        if iwarp {
            // The peer may turn out not to be Ferry, and then a missing buffer ends the connection.
            self.resources
                .add_receive_buffers(true, Need::Correctness)?;
        }
        control.fill_receive_queue().map_err(from_provider)?;
        let data = self.request_data(&dialing.private_data, iwarp)?;
        let params = conn_params(claim.device(), self.resources.channel.config(), data);
        Ok(control
            .with_qp(|qp| qp.cm_id().ok_or(EINVAL)?.connect(params))
            .map_err(from_provider)?)
    }
}

impl Setup for ByAddress {
    fn addresses(&self) -> Option<Addresses> {
        Some(self.events.heard.lock().addresses)
    }

    fn advance(&self, control: &mut Control<'_>, may_equip: bool) -> Option<u64> {
        let link = &self.resources.channel.link;
        let (connecting, closed) = link.read(|link| {
            (
                link.life.phase() == Phase::Connecting,
                link.life.is_closed(),
            )
        });
        connecting.then_some(())?;
        let mut dialing = self.dialing.lock().take();
        let is_due = |step: &mut Resolved| may_equip || matches!(step, Resolved::Address);
        let resolved = self.events.heard.lock().resolved.take_if(is_due);
        let failure = match (&mut dialing, resolved) {
            // One that has accepted goes on, so that its peer sees a connection and not an error.
            (Some(_), _) if closed => Some(Failure::Local),
            _ if now_ms() >= self.deadline_ms => Some(Failure::Timeout),
            (Some(dialing), Some(step)) => self
                .dial_on(control, dialing, step)
                .err()
                .map(Failure::Refused),
            _ => None,
        };
        *self.dialing.lock() = dialing;
        failure
            .inspect(|&failure| link.fail(failure))
            .is_none()
            .then_some(self.deadline_ms)
    }

    fn is_ready_to_equip(&self) -> bool {
        matches!(self.events.heard.lock().resolved, Some(Resolved::Route))
    }

    fn clean_up(&self, over: bool) {
        let dialing = self.dialing.lock().take_if(|_| over);
        drop(dialing);
    }
}
