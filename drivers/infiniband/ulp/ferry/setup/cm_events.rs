// SPDX-License-Identifier: GPL-2.0

//! What rdma_cm tells a connection. These calls only take note, and wake the worker.

use crate::{
    conn::Addresses,
    error::Field,
    queue::{
        Channel,
        Failure,
        IoMode,
        LinkState,
        Phase,
        Wire, //
    },
    verbs::{
        CmEvent,
        CmEvents,
        Offer,
        PrivateData, //
    },
    wire::{
        Hello,
        Pacer,
        Purpose,
        Violation, //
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

#[derive(Clone, Copy)]
pub(super) enum Resolved {
    Address,
    Route,
}

/// What the events have brought.
#[derive(Default)]
pub(super) struct Heard {
    pub(super) addresses: Addresses,
    /// For the worker to go on from.
    pub(super) resolved: Option<Resolved>,
}

#[pin_data]
pub(super) struct ConnectionEvents {
    channel: Arc<Channel>,
    connector: bool,
    /// No ID is called or dropped under it.
    #[pin]
    pub(super) heard: Mutex<Heard>,
}

impl ConnectionEvents {
    pub(super) fn new(
        channel: Arc<Channel>,
        connector: bool,
        addresses: Addresses,
    ) -> Result<Arc<Self>> {
        let heard = Heard {
            addresses,
            resolved: None,
        };
        let this = pin_init!(Self { channel, connector, heard <- new_mutex!(heard, "ConnectionEvents::heard") });
        Arc::pin_init(this, GFP_KERNEL_ACCOUNT)
    }

    /// Settles the wire, given the peer's hello.
    pub(super) fn agree(&self, link: &mut LinkState, peer: Option<Hello>, reads_out: u8) {
        let (config, terms) = (self.channel.config(), &mut link.terms);
        (terms.may_read, terms.accepted) = (reads_out > 0, !self.connector);
        terms.awaits_rtu = terms.accepted && !terms.iwarp;
        terms.raw_rules = terms.iwarp && peer.is_some_and(|peer| config.raw || peer.raw_rules);
        link.wire = peer.map_or(Wire::Raw, |peer| {
            terms.max_message = terms.max_message.min(peer.max_message);
            terms.unpacked = peer.unpacked;
            terms.in_session = config.purpose != Purpose::Plain && peer.purpose == config.purpose;
            let mut pacer = Pacer::new(config.hello().credits, peer.credits, self.connector);
            pacer.close_notice = peer.close_notice;
            if terms.iwarp && self.connector {
                pacer.hear_listener_first();
            }
            Wire::Paced(pacer)
        });
        if link.life.is_closed() {
            link.announce_close();
        }
    }

    fn note_private_data(&self, data: &[u8]) {
        self.heard.lock().addresses.private_data = PrivateData::new(&[data]).unwrap_or_default();
    }

    /// Reads the listener's answer, and returns its hello.
    fn answered(&self, answer: &Offer) -> Result<Option<Hello>, Violation> {
        let offered = self.channel.link.read(|link| link.terms.raw_rules);
        let (hello, user) = match Hello::decode(&answer.data) {
            decoded if !self.channel.config().raw => decoded?,
            Ok((Some(hello), user)) if offered && hello.raw_rules => (Some(hello), user),
            _ => (None, &*answer.data),
        };
        self.heard.lock().addresses.local = answer.local;
        self.note_private_data(user);
        Ok(hello)
    }

    fn established(&self, answer: &Offer) -> Result<(), Violation> {
        let hello = self.connector.then(|| self.answered(answer)).transpose()?;
        let zero_copy = self.channel.config().io_mode == IoMode::ZeroCopy;
        self.channel.link.update(|link| {
            link.terms.awaits_rtu = false;
            // With no credits, a message that came before the program's receive would be fatal.
            if zero_copy && link.terms.iwarp && matches!(hello, Some(None)) {
                link.life
                    .fail(Failure::Refused(Field::IoMode.error(EOPNOTSUPP)));
            }
            if link.life.phase() == Phase::Connecting {
                if let Some(hello) = hello {
                    self.agree(link, hello, answer.reads_out);
                }
                link.connected();
            }
        });
        Ok(())
    }

    fn note(&self, event: CmEvent<'_>) {
        let link = &self.channel.link;
        match event {
            CmEvent::AddressResolved => self.heard.lock().resolved = Some(Resolved::Address),
            CmEvent::RouteResolved => self.heard.lock().resolved = Some(Resolved::Route),
            CmEvent::Established(answer) => {
                if let Err(violation) = self.established(answer) {
                    link.fail(Failure::Protocol(violation));
                }
                link.events.schedule();
            }
            CmEvent::Disconnected => return link.fail(Failure::Disconnected),
            CmEvent::DeviceRemoved => return link.fail(Failure::DeviceRemoved),
            // A listener that has not had our RTU yet can only reject.
            CmEvent::Failed(..) if self.connector && link.read(|link| link.connects > 0) => {
                return link.fail(Failure::Disconnected);
            }
            CmEvent::Failed(failure, reason) if self.connector => {
                self.note_private_data(reason);
                return link.fail(Failure::Manager(failure));
            }
            CmEvent::Failed(..) => return link.fail(Failure::Abandoned),
        }
        link.events.worker.wake();
    }
}

impl CmEvents for ConnectionEvents {
    fn event(&self, event: CmEvent<'_>) {
        self.note(event);
        // The worker may be waiting for the handshake's end.
        self.channel.link.events.progress.wake_all();
    }
}
