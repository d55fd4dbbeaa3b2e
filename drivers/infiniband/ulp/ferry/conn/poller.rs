// SPDX-License-Identifier: GPL-2.0

//! The tasklet, which takes completions from the device and hands them to the owner.

use super::{
    Completions,
    Handler,
    Parcels, //
};
use crate::{
    mem::Ring,
    os::{
        without_softirqs,
        TaskletTarget, //
    },
    queue::{
        Channel,
        Parcel,
        Sent,
        Summary, //
    },
    verbs::BATCH,
    wire::Purpose, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    }, //
};

/// For telling of a change of state, for arming and for the look after that.
const SPARE_TURNS: usize = 3;

/// What whoever polls has to itself.
struct Delivery {
    handler: Arc<dyn Handler>,
    /// A program takes its messages from the receive ring, unless they turn out to be a session's.
    for_program: bool,
    parcels: Ring<Parcel>,
    sent: KVec<Sent>,
}

/// One run of the tasklet, or one call of [`Poller::poll`].
struct Run {
    budget: usize,
    turns: usize,
    calls: usize,
}

#[pin_data]
pub(super) struct Poller {
    pub(super) channel: Arc<Channel>,
    /// Whoever polls takes it out. `None` for good once the connection is freed.
    #[pin]
    delivery: SpinLockIrq<Option<KBox<Delivery>>>,
    /// How many times the owner has had news.
    pub(super) batches: Atomic<u64>,
}

impl TaskletTarget for Poller {
    fn run(&self) {
        self.work();
    }
}

impl Poller {
    pub(super) fn new(
        channel: Arc<Channel>,
        handler: Arc<dyn Handler>,
        for_program: bool,
    ) -> Result<Arc<Self>> {
        let config = channel.config();
        let may_hand_over = usize::from(!for_program || config.purpose != Purpose::Plain);
        let sends = config.send_capacity().min(BATCH);
        let delivery = Delivery {
            handler,
            for_program,
            parcels: Ring::with_capacity(config.receive_buffers() * may_hand_over)?,
            sent: KVec::with_capacity(sends * may_hand_over, GFP_KERNEL_ACCOUNT)?,
        };
        let delivery = KBox::new(delivery, GFP_KERNEL_ACCOUNT)?;
        let poller = pin_init!(Self {
            channel,
            delivery <- new_spinlock_irq!(Some(delivery), "Poller::delivery"),
            batches: Atomic::new(0),
        });
        Arc::pin_init(poller, GFP_KERNEL_ACCOUNT)
    }

    /// Does the tasklet's work here and now, and returns how many calls of the handler that made.
    pub(super) fn poll(&self) -> usize {
        // A poller that lost its CPU would hold up every other.
        without_softirqs(|| self.work())
    }

    /// Ends all polling, and drops the handler. Sleeps.
    pub(super) fn stop(&self) {
        let events = &self.channel.link.events;
        events.tasklet.stop();
        events
            .progress
            .wait_uninterruptible(None, || events.stop_polling());
        let delivery = self.delivery.lock().take();
        drop(delivery);
    }

    fn work(&self) -> usize {
        let (channel, events) = (&*self.channel, &self.channel.link.events);
        if !events.begin_polling() {
            return 0;
        }
        channel.poll_runs.add(1, Relaxed);
        let budget = channel.config().poll_budget as usize;
        let mut run = Run {
            budget,
            turns: budget + SPARE_TURNS,
            calls: 0,
        };
        loop {
            let mut delivery = self.delivery.lock().take();
            let finished = delivery
                .as_mut()
                .is_none_or(|delivery| self.take_turns(delivery, &mut run));
            *self.delivery.lock() = delivery;
            if !finished {
                channel.budget_reached.add(1, Relaxed);
                events.defer_polling();
                break;
            } else if events.end_polling() {
                break;
            }
        }
        events.progress.wake_all();
        run.calls
    }

    /// Returns false if the budget has ended it.
    fn take_turns(&self, delivery: &mut Delivery, run: &mut Run) -> bool {
        loop {
            // Turns that cost nothing must not go on for ever either.
            run.turns = run.turns.saturating_sub(1);
            let most = if run.turns == 0 {
                0
            } else {
                run.budget.min(BATCH)
            };
            let unfinished = self.take_turn(delivery, most, run);
            if most == 0 || !unfinished {
                return most > 0;
            }
        }
    }

    /// Handles up to `most` completions of each queue, so that neither can starve the other. With
    /// none it still posts. Returns whether another turn must follow.
    fn take_turn(&self, delivery: &mut Delivery, most: usize, run: &mut Run) -> bool {
        let (channel, link) = (&*self.channel, &self.channel.link);
        let Delivery {
            handler,
            for_program,
            parcels,
            sent,
        } = delivery;
        let ((sends_notified, receives_notified), seen) =
            (link.events.take_pending(), link.summary());
        let mut parcels = (!*for_program || seen.is(Summary::IN_SESSION)).then_some(parcels);

        let mut receiver = channel.receiver.lock();
        let mut receives =
            receiver.begin_turn(link, receives_notified, most, parcels.as_deref_mut());
        let received = parcels.as_deref().map_or(0, Ring::len).min(most);
        if let Some(parcels) = parcels.as_deref_mut().filter(|_| received > 0) {
            drop(receiver);
            if channel.config().max_grants > 0 {
                let extras = parcels.iter_mut().map(|parcel| parcel.extra());
                channel.note_arrivals(extras.take(received), !receives.unfinished);
            }
            let later = parcels.len() - received;
            handler.received_batch(channel, Parcels::new(channel, parcels, received));
            receiver = channel.receiver.lock();
            (later..parcels.len())
                .map_while(|_| parcels.pop_front())
                .filter(|parcel| parcel.connection == link.id)
                .for_each(|parcel| receiver.arrivals.recycle(parcel));
        }
        receiver.end_turn(link, &mut receives);
        let deaf = receiver.is_deaf();
        drop(receiver);

        let mut sender = channel.sender.lock();
        let sends = sender.poll(link, (sends_notified, deaf), most, sent);
        let has_room = sender.room_wanted && sender.has_room();
        sender.room_wanted &= !has_room;
        let has_sends = !sender.backlog.is_empty();
        drop(sender);
        if channel.is_closed() {
            let mut receiver = channel.receiver.lock();
            receiver.lingers = has_sends;
            channel.repost(receiver);
        }
        let returned = sent.len();
        let goes_on = returned > 0 && {
            handler.sent_batch(channel, Completions(sent.drain_all()));
            channel.sender.lock().end_delivery(link)
        };

        if has_room {
            handler.has_room(channel);
        }
        // The owner must have everything before it can see the end, so that takes a turn of its own.
        let changed =
            seen.has_news() && most > 0 && receives.is_empty && link.settle(seen, sends.is_empty);
        if changed {
            handler.state_changed(channel);
        }
        let calls = received + returned + usize::from(has_room) + usize::from(changed);
        let has_news = receives.has_news || sends.has_news;
        if has_news || (calls > 0 && parcels.is_some()) {
            handler.batch_ended(channel);
        }
        if has_news || calls > 0 {
            self.batches.add(1, Relaxed);
            link.events.readers.wake_all();
        }
        run.calls += calls;
        run.budget -= receives
            .completions
            .max(received)
            .max(sends.completions)
            .max(returned)
            .min(most);
        receives.unfinished || sends.unfinished || goes_on || link.summary().has_news()
    }
}
