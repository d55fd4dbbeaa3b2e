// SPDX-License-Identifier: GPL-2.0

//! A module's connection to its device, and what the files say of both ends.

use std::ops::Range;

use anyhow::{anyhow, Result};
use ferry::{Connection, Endpoint, Errno};
use serde::Serialize;
use serde_json::{json, Value};

use super::feed::{Feed, Grant};
use super::port::Port;
use super::watch::Watch;
use super::Args;
use crate::counters::Counters;
use crate::qp::{self, LocalRecord, Meeting};
use crate::{output, stdio};

pub struct Link<'a> {
    args: &'a Args,
    pub connection: &'a Connection,
    pub feed: Feed<'a>,
    pub watch: Watch<'a>,
    meeting: Option<Meeting>,
    mtu: u32,
    counters: Counters,
    /// The packets before the device's last pause, and whether that was inside a frame.
    pause: Option<(u64, bool)>,
    /// Ours and the device's, as of the last connect.
    pub ends: [Value; 2],
}

/// What the set-up script learns besides our endpoint.
#[derive(Serialize)]
struct Extra<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(flatten)]
    grant: Option<Grant>,
}

impl<'a> Link<'a> {
    /// `run` has the endpoints of all modules.
    pub fn new(
        args: &'a Args,
        connection: &'a Connection,
        feed: Feed<'a>,
        run: &[Endpoint],
    ) -> Result<Self> {
        let endpoint = connection.endpoint()?;
        let port = Port::open(&endpoint, run);
        if !args.frames.uc && !port.counts_rc_faults() {
            output::note(format_args!(
                "warning: {} has no counters that would show a device's restart or stall",
                endpoint.source.device
            ));
        }
        Ok(Self {
            args,
            connection,
            feed,
            watch: Watch::new(connection, port, !args.frames.uc),
            meeting: None,
            mtu: endpoint.mtu,
            counters: Counters::of(&endpoint),
            pause: None,
            ends: Default::default(),
        })
    }

    /// Connects for the first time, or after a reset.
    pub fn connect(&mut self) -> Result<()> {
        let Self {
            args, connection, ..
        } = *self;
        let meeting = match self.meeting.filter(|_| args.peer.setup.is_none()) {
            Some(known) => known,
            None => {
                let extra = Extra {
                    name: args.name.as_deref(),
                    grant: self.feed.grant(),
                };
                let (meeting, _) = qp::learn_peer(
                    connection,
                    &args.peer,
                    &args.attributes,
                    args.frames.uc,
                    &stdio::input()?,
                    extra,
                )?;
                meeting
            }
        };
        meeting.connect(connection)?;
        let (Meeting { peer, options }, endpoint) = (meeting, connection.endpoint()?);
        (self.meeting, self.mtu, self.pause) = (Some(meeting), endpoint.mtu, None);
        self.feed.connected(endpoint.mtu);
        self.watch
            .connected(peer.send_psn, connection.status()?.received_messages);

        let mut ours = json!(LocalRecord::new(&endpoint, &options, args.frames.uc));
        ours["mtu"] = endpoint.mtu.into();
        ours["device"] = endpoint.source.device.into();
        ours["port"] = endpoint.source.port.into();
        let theirs = json!({"gid": peer.gid, "ip": peer.gid.to_ip(), "lid": peer.lid, "qpn": peer.qpn, "send_psn": peer.send_psn});
        self.ends = [ours, theirs];
        Ok(())
    }

    /// Looks for a restart, if it is time to. `has_arrivals` says that frames wait to be recorded.
    pub fn look(&mut self, has_arrivals: bool) -> Result<Option<Range<u64>>> {
        if !self.watch.is_due(has_arrivals) {
            return Ok(None);
        }
        let mut restart = self.watch.look(false)?;
        let was_in_frame = self.pause.is_some_and(|(_, is_in_frame)| is_in_frame);
        if was_in_frame && restart.is_none() && self.watch.standstill().is_none() {
            // Stale counts could hide that it is the device's next life that goes on with the frame.
            restart = self.watch.look(true)?;
        }
        // A slot is dear to search, and stays empty while the device stands still.
        self.pause = self.watch.standstill().map(|sent| {
            let is_known = self.pause == Some((sent, false));
            (sent, !is_known && self.feed.has_unfinished_frame(sent))
        });
        Ok(restart)
    }

    /// A packet of the wrong length fails the connection in many guises.
    pub fn explain(&self, error: ferry::Error) -> anyhow::Error {
        let signs = self.counters.settled().explain();
        match error.errno() {
            Errno::OVERFLOW | Errno::CONNABORTED | Errno::IO | Errno::REMOTEIO => anyhow!(
                "{error} (the MTU here is {}, and the device's must be the same); {signs}",
                self.mtu
            ),
            _ => anyhow!("{error}; {signs}"),
        }
    }

    /// Why no frame may have come.
    pub fn hint(&self) -> String {
        let guess = match (self.watch.accepted(), &self.feed) {
            (0, _) => format!(
                "check that the device is started, and its address, QPN, first PSN, transport and \
                 MTU, which is {} here",
                self.mtu
            ),
            (packets, Feed::Written(..)) => format!(
                "{packets} packets came, but no WRITE with an immediate value, which must announce \
                 each frame"
            ),
            (packets, Feed::Sent(_)) => format!(
                "{packets} packets came, but no whole SEND; check the MTU, which is {} here",
                self.mtu
            ),
        };
        format!("{guess}; {}", self.counters.explain())
    }
}
