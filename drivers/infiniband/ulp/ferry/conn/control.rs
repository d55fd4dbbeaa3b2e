// SPDX-License-Identifier: GPL-2.0

//! The verbs that sleep, under a connection's control lock: making its queue pair, and ending it.

use super::Resources;
use crate::{
    error::{
        from_provider,
        SetupError, //
    },
    mem::{
        Domain,
        Need,
        PoolShare, //
    },
    queue::{
        Backlog,
        Channel,
        Receiver,
        Rules,
        Supply, //
    },
    verbs::{
        Buffer,
        Capacity,
        CmId,
        FastRegs,
        ProtectionDomain,
        QueuePair,
        BATCH, //
    },
    wire::FRAME_OVERHEAD, //
};
use core::mem;
use kernel::{
    dma::DataDirection,
    prelude::*,
    sync::{
        Arc,
        MutexGuard, //
    }, //
};

/// Whoever makes a connection holds this until that is done, so the worker cannot tear it down halfway.
pub(crate) struct Control<'a> {
    resources: &'a Resources,
    qp: MutexGuard<'a, Option<KBox<QueuePair>>>,
}

impl<'a> Control<'a> {
    pub(crate) fn lock(resources: &'a Resources) -> Self {
        Self {
            resources,
            qp: resources.qp.lock(),
        }
    }

    pub(super) fn try_lock(resources: &'a Resources) -> Option<Self> {
        let qp = resources.qp.try_lock()?;
        Some(Self { resources, qp })
    }

    pub(super) fn channel(&self) -> &'a Channel {
        &self.resources.channel
    }

    pub(super) fn qp(&self) -> Option<&QueuePair> {
        self.qp.as_deref()
    }

    pub(super) fn cm_id(&mut self) -> Option<&mut CmId> {
        self.qp.as_deref_mut()?.cm_id()
    }

    /// Joins `domain`, makes the queue pair with `make_qp`, and allocates the rings and the buffers.
    pub(crate) fn equip(
        &mut self,
        domain: Domain,
        share: Option<PoolShare>,
        make_qp: impl FnOnce(Arc<ProtectionDomain>, Capacity, Arc<Channel>) -> Result<KBox<QueuePair>>,
    ) -> Result<(), SetupError> {
        let (resources, channel) = (self.resources, self.channel());
        // Only the end of its registration can have come so soon.
        if channel.link.read(|link| link.life.is_over()) {
            return Err(ESHUTDOWN.into());
        }
        let (device, pd) = (domain.device().clone(), domain.pd()?);
        let config = channel.config().layout_on(&device)?;
        let (capacity, regions) = (config.capacity(device.limits()), pd.registry().clone());
        let mut binding = resources.binding.lock();
        // Removal sets this before it looks at the binding, so one of us sees the other.
        if device.is_removed() {
            return Err(ENODEV.into());
        }
        (binding.place.device, binding.domain) = (Some(device.clone()), Some(domain));
        drop(binding);
        channel.sender.lock().rules = Some(Rules {
            device,
            config,
            capacity,
            regions,
        });

        let qp = make_qp(pd, capacity, resources.channel.clone());
        let qp = self.qp.insert(qp.map_err(|error| {
            if error == ECONNRESET {
                error
            } else {
                from_provider(error)
            }
        })?);
        let probe = qp.probe()?;
        let mut binding = resources.binding.lock();
        (binding.place.port, binding.place.qpn, binding.place.probe) =
            (qp.port(), qp.number(), probe);
        drop(binding);

        let present = channel.config().first_credits();
        let own = Supply::Own {
            present,
            missing: config.recv_depth - present,
            wanted: false,
        };
        let mut receiver = Receiver::new(qp, &config, share.map_or(own, Supply::Shared))?;
        let mut backlog =
            Backlog::new(qp, &config, resources.for_program).map_err(from_provider)?;
        for index in 0..present + config.control_buffers() {
            // Raw rules on iWARP take control buffers that the first charge could not foresee.
            let unforeseen = index >= present + channel.config().control_buffers();
            receiver
                .arrivals
                .keep(resources.alloc_receive_buffer(unforeseen.then_some(Need::Correctness))?);
        }
        if let Some(landings) = &mut receiver.landings {
            let claim = resources.claim()?;
            for _ in 0..config.heads() {
                let head = Buffer::new(
                    &claim,
                    FRAME_OVERHEAD as usize,
                    1,
                    DataDirection::FromDevice,
                );
                landings.heads.push(head?, GFP_KERNEL_ACCOUNT)?;
            }
        }
        // What they replace holds nothing.
        mem::swap(&mut channel.sender.lock().backlog, &mut backlog);
        let mut placed = channel.receiver.lock();
        (placed.queue, placed.arrivals) = (receiver.queue, receiver.arrivals);
        placed.landings = receiver.landings;
        drop(placed);
        self.attach(true);
        Ok(())
    }

    fn attach(&self, attached: bool) {
        let qp = self.qp().filter(|_| attached);
        self.channel().sender.lock().queue().attach(qp);
        self.channel().receiver.lock().queue.attach(qp);
    }

    /// Runs `verb`, while nothing is posted or polled.
    pub(crate) fn with_qp<R>(
        &mut self,
        verb: impl FnOnce(&mut QueuePair) -> Result<R>,
    ) -> Result<R> {
        self.attach(false);
        let result = self.qp.as_deref_mut().ok_or(ENODEV).and_then(verb);
        self.attach(true);
        // The tasklet may have come and found nothing to poll.
        self.channel().link.events.tasklet.schedule();
        result
    }

    /// Posts every receive buffer, before the queue pair is connected.
    pub(crate) fn fill_receive_queue(&self) -> Result {
        while self.channel().receiver.lock().fill(&self.channel().link)? {}
        Ok(())
    }

    /// Takes every completion that the device has. Interrupts are on between the batches.
    pub(super) fn empty_completion_queues(&self) {
        let Channel {
            link,
            sender,
            receiver,
            ..
        } = self.channel();
        while sender.lock().collect(link, BATCH) > 0 {}
        while receiver.lock().collect(link, link.summary(), BATCH) > 0 {}
    }

    /// Takes back, as flushed, the requests that a queue pair still had when it stopped. With
    /// `quietly` the receives are no failure.
    fn reclaim(&self, qp: &QueuePair, quietly: bool) {
        let Channel {
            link,
            sender,
            receiver,
            ..
        } = self.channel();
        let mut locked = sender.lock();
        let (first, end) = (locked.queue().retired(), locked.queue().issued());
        drop(locked);
        for start in (first..=end).step_by(BATCH) {
            sender
                .lock()
                .reclaim(link, qp, start..end.min(start + BATCH as u64));
        }
        while receiver.lock().reclaim(link, qp, quietly) {}
        self.channel().revoke_grants(qp);
    }

    /// Moves the queue pair to RESET, and takes back its requests. `quietly` is for one that was never
    /// connected.
    pub(crate) fn reset_qp(&mut self, quietly: bool) -> Result {
        self.empty_completion_queues();
        self.with_qp(QueuePair::reset)?;
        self.empty_completion_queues();
        let (qp, sender) = (self.qp().ok_or(ENODEV)?, &self.channel().sender);
        self.reclaim(qp, quietly);
        // The old ones go first, in case the device has no more to spare.
        let mut regs = FastRegs::none(qp);
        sender.lock().queue().swap_fast_regs(&mut regs);
        drop(regs);
        let mut regs = FastRegs::new(qp)?;
        sender.lock().queue().swap_fast_regs(&mut regs);
        self.channel().renew_grants(qp)
    }

    /// Destroys the queue pair, and takes back its requests. Returns the rdma_cm ID if that lives on.
    pub(super) fn destroy_qp(&mut self) -> Option<CmId> {
        // Some providers look at the queue pair when they poll, so this cannot come later.
        self.empty_completion_queues();
        self.attach(false);
        let mut qp = self.qp.take()?;
        let cm_id = qp.destroy();
        self.reclaim(&qp, false);
        cm_id
    }

    /// Lets go of the device. What a program has yet to read or reap stays, but nothing else that
    /// would keep the last reference from being dropped in any context.
    pub(super) fn free(mut self) {
        self.destroy_qp();
        let (resources, channel) = (self.resources, self.channel());
        drop(self);
        let has_reader = resources.for_program && !channel.is_in_session();
        let mut sender = channel.sender.lock();
        let outcomes = (!has_reader).then(|| mem::take(&mut sender.backlog.outcomes));
        let sending = (sender.dismantle(), outcomes);
        drop(sender);
        let mut receiver = channel.receiver.lock();
        let queue = (mem::take(&mut receiver.queue), receiver.landings.take());
        let (mut spare, supply, parcels) = receiver.arrivals.dismantle(has_reader);
        drop(receiver);
        if let Supply::Shared(share) = supply {
            share.leave(&mut spare);
        }
        let domain = resources.binding.lock().domain.take();
        drop((spare, parcels, queue, domain, sending));
    }
}
