// SPDX-License-Identifier: GPL-2.0

//! What a connection holds of its device: the queue pair, the domain and the buffers.

use super::Place;
use crate::{
    error::SetupError,
    mem::{
        Account,
        Domain,
        Need, //
    },
    queue::{
        Channel,
        Rules,
        SINKS, //
    },
    verbs::{
        Buffer,
        Claim,
        QueuePair, //
    }, //
};
use kernel::{
    dma::DataDirection,
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

#[derive(Default)]
pub(crate) struct Binding {
    pub(crate) place: Place,
    /// From when it has a device until it is freed.
    pub(super) domain: Option<Domain>,
}

/// Every method sleeps.
#[pin_data]
pub(crate) struct Resources {
    pub(crate) channel: Arc<Channel>,
    pub(crate) account: Arc<Account>,
    pub(super) for_program: bool,
    /// The control lock, which serializes the verbs that sleep.
    #[pin]
    pub(super) qp: Mutex<Option<KBox<QueuePair>>>,
    /// For those who do not wait for that. Nothing is called or dropped while this is held.
    #[pin]
    pub(crate) binding: Mutex<Binding>,
}

impl Resources {
    pub(super) fn new(
        channel: Arc<Channel>,
        account: Option<Arc<Account>>,
        for_program: bool,
    ) -> Result<Arc<Self>> {
        let own_account = || Arc::new(Account::new(None, None), GFP_KERNEL_ACCOUNT);
        let account = account.map_or_else(own_account, Ok)?;
        let resources = pin_init!(Self {
            channel,
            account,
            for_program,
            qp <- new_mutex!(None, "Resources::qp"),
            binding <- new_mutex!(Binding::default(), "Resources::binding"),
        });
        Arc::pin_init(resources, GFP_KERNEL_ACCOUNT)
    }

    /// Why the connection has no device, or has none any more.
    fn why_down(&self) -> Error {
        self.channel.link.read(|link| link.life.why_down())
    }

    pub(super) fn domain(&self) -> Result<Domain> {
        let domain = self.binding.lock().domain.clone();
        domain.ok_or_else(|| self.why_down())
    }

    pub(crate) fn claim(&self) -> Result<Claim> {
        let device = self.binding.lock().place.device.clone();
        device.ok_or(ENOTCONN)?.claim()
    }

    /// The device, the size of the largest buffer, and the most chunks in one.
    pub(super) fn buffer_shape(&self) -> Result<(Claim, usize, usize)> {
        let shape = |rules: &Rules| {
            let segments = rules.config.chunks(rules.device.limits()) as usize;
            (rules.device.clone(), rules.config.receive_size(), segments)
        };
        let shape = self.channel.sender.lock().rules.as_ref().map(shape);
        let (device, largest, segments) = shape.ok_or_else(|| self.why_down())?;
        Ok((device.claim()?, largest, segments))
    }

    pub(crate) fn alloc_buffer(&self, size: usize, direction: DataDirection) -> Result<Buffer> {
        let (claim, largest, segments) = self.buffer_shape()?;
        Buffer::among(&claim, (size, largest), segments, direction)
    }

    /// Allocates a receive buffer, and charges for it with a `need`.
    pub(super) fn alloc_receive_buffer(&self, need: Option<Need>) -> Result<Buffer, SetupError> {
        let size = self
            .channel
            .sender
            .lock()
            .rules
            .as_ref()
            .map_or(0, |rules| rules.config.receive_size());
        let allocate = || self.alloc_buffer(size, DataDirection::FromDevice);
        need.map_or_else(
            || Ok(allocate()?),
            |need| self.account.grow(size, need, allocate),
        )
    }

    /// Gives a closed zero-copy connection its sinks, which were charged for when it was made.
    pub(super) fn add_sinks(&self) -> Result {
        let channel = &self.channel;
        if (channel.receiver.lock().landings.as_ref()).is_none_or(|landings| landings.has_sinks) {
            return Ok(());
        }
        let mut sinks = KVec::with_capacity(SINKS, GFP_KERNEL_ACCOUNT)?;
        for _ in 0..SINKS {
            sinks.push_within_capacity(self.alloc_receive_buffer(None)?)?;
        }
        let mut receiver = channel.cancel_waiting_receives();
        if let Some(landings) = &mut receiver.landings {
            landings.add_sinks(sinks.drain_all());
        }
        drop(receiver);
        channel.post_queued();
        Ok(())
    }

    /// Adds the receive buffers that the peer has shown a use for, or with `all` every one that the
    /// depth allows. The raw wire has no credits to show that.
    pub(crate) fn add_receive_buffers(&self, all: bool, need: Need) -> Result<(), SetupError> {
        let count = self
            .channel
            .receiver
            .lock()
            .arrivals
            .supply
            .take_wanted(all);
        let added = (0..count).try_for_each(|_| {
            let buffer = self.alloc_receive_buffer(Some(need))?;
            self.channel.receiver.lock().arrivals.add(buffer);
            Ok(())
        });
        if count > 0 {
            self.channel.repost(self.channel.receiver.lock());
        }
        added
    }
}
