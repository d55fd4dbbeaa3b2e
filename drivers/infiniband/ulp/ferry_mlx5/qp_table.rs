// SPDX-License-Identifier: GPL-2.0

//! The queue pairs that one FPGA holds for us, and those that a failed command may have left.

use crate::{
    command::{
        Failure,
        Firmware,
        QpCounters, //
    },
    context::{
        Context,
        HostEnd,
        QpState,
        QpStatus, //
    }, //
};
use kernel::prelude::*;

/// Stands for one connection, whose queue pair has another number after each reconnection.
pub(crate) type Owner = u64;

struct Owned {
    owner: Owner,
    qpn: u32,
    context: Context,
}

/// A queue pair that may exist, and that nobody wants.
#[derive(Clone, Copy)]
enum Stray {
    /// Destroying it failed.
    Undestroyed { host: HostEnd, qpn: u32 },
    /// Creating it had no answer, or one that `claimed_qpn` is from and that cannot be believed.
    Unnumbered {
        host: HostEnd,
        claimed_qpn: Option<u32>,
    },
}

/// Dropping it destroys what is left.
///
/// `strays` has room for each of `owned`, so that giving one up cannot fail.
pub(crate) struct QpTable {
    firmware: Firmware,
    max_qps: u32,
    owned: KVec<Owned>,
    strays: KVec<Stray>,
}

impl QpTable {
    pub(crate) fn new(firmware: Firmware, max_qps: u32) -> Self {
        Self {
            firmware,
            max_qps,
            owned: KVec::new(),
            strays: KVec::new(),
        }
    }

    pub(crate) fn port_mac(&self) -> Result<[u8; 6]> {
        self.firmware.0.port_mac()
    }

    fn find(&self, owner: Owner) -> Result<&Owned> {
        let found = self.owned.iter().find(|qp| qp.owner == owner);
        found.ok_or(ENOTCONN)
    }

    fn is_owned(&self, qpn: u32) -> bool {
        self.owned.iter().any(|qp| qp.qpn == qpn)
    }

    pub(crate) fn create(&mut self, owner: Owner, asked: &Context) -> Result<QpStatus> {
        // First, because a stray may hold the FPGA's last place.
        self.destroy_strays();
        self.owned.reserve(1, GFP_KERNEL)?;
        self.strays.reserve(self.owned.len() + 1, GFP_KERNEL)?;

        let (error, claimed_qpn) = match self.firmware.create(asked) {
            Ok((qpn, context)) if context.answers(asked) && !self.is_owned(qpn) => {
                let status = context.status(qpn);
                let qp = Owned {
                    owner,
                    qpn,
                    context,
                };
                self.owned.push_within_capacity(qp)?;
                return status;
            }
            Ok((qpn, _)) => (EPROTO, Some(qpn)),
            Err(Failure::Unclear(error)) => (error, None),
            Err(Failure::Refused(error)) => return Err(error),
        };
        let host = asked.host();
        self.strays
            .push_within_capacity(Stray::Unnumbered { host, claimed_qpn })?;
        self.destroy_strays();
        Err(error)
    }

    pub(crate) fn set_state(&mut self, owner: Owner, state: QpState) -> Result {
        let found = self.owned.iter_mut().find(|qp| qp.owner == owner);
        let qp = found.ok_or(ENOTCONN)?;
        qp.context.set_state(state);
        Ok(self.firmware.modify(qp.qpn, &qp.context)?)
    }

    pub(crate) fn query(&self, owner: Owner) -> Result<QpStatus> {
        let qp = self.find(owner)?;
        let context = self.firmware.query(qp.qpn)?;
        if context.host() != qp.context.host() {
            return Err(EPROTO);
        }
        context.status(qp.qpn)
    }

    pub(crate) fn counters(&self, owner: Owner, clear: bool) -> Result<QpCounters> {
        Ok(self.firmware.counters(self.find(owner)?.qpn, clear)?)
    }

    pub(crate) fn destroy(&mut self, owner: Owner) {
        let place = self.owned.iter().position(|qp| qp.owner == owner);
        if let Some(qp) = place.and_then(|place| self.owned.remove(place).ok()) {
            self.give_up(&qp);
            self.destroy_strays();
        }
    }

    fn give_up(&mut self, qp: &Owned) {
        if self.firmware.destroy(qp.qpn).is_err() {
            // There is room, as the type's description says.
            let _ = self.strays.push_within_capacity(Stray::Undestroyed {
                host: qp.context.host(),
                qpn: qp.qpn,
            });
        }
    }

    /// Stops at the first command with no clear answer, since each may take a minute to time out.
    fn destroy_strays(&mut self) {
        let mut place = 0;
        while let Some(&stray) = self.strays.get(place) {
            match self.destroy_stray(stray) {
                Ok(true) => drop(self.strays.remove(place)),
                Ok(false) | Err(Failure::Refused(_)) => place += 1,
                Err(Failure::Unclear(_)) => return,
            }
        }
    }

    /// Returns whether it is certainly gone. A number may have passed to somebody else's queue
    /// pair, so only one that is addressed to the stray's host end is destroyed.
    fn destroy_stray(&self, stray: Stray) -> Result<bool, Failure> {
        match stray {
            Stray::Undestroyed { host, qpn } => {
                self.destroy_if(qpn, |context| context.host() == host)?;
                Ok(true)
            }
            Stray::Unnumbered { host, claimed_qpn } => {
                let fits = |context: &Context| {
                    context.host() == host && context.state() != Ok(QpState::Active)
                };
                // No command lists the queue pairs.
                for qpn in Iterator::chain(claimed_qpn.into_iter(), 0..=self.max_qps) {
                    if self.destroy_if(qpn, fits)? {
                        return Ok(true);
                    }
                }
                // The firmware may still get round to creating it.
                Ok(false)
            }
        }
    }

    fn destroy_if(&self, qpn: u32, fits: impl Fn(&Context) -> bool) -> Result<bool, Failure> {
        if self.is_owned(qpn) {
            return Ok(false);
        }
        match self.firmware.query(qpn) {
            Ok(context) if fits(&context) => self.firmware.destroy(qpn).map(|()| true),
            Ok(_) | Err(Failure::NO_SUCH_QP) => Ok(false),
            Err(failure) => Err(failure),
        }
    }
}

impl Drop for QpTable {
    fn drop(&mut self) {
        while let Some(qp) = self.owned.pop() {
            self.give_up(&qp);
        }
        self.destroy_strays();
        if !self.strays.is_empty() {
            let count = self.strays.len();
            pr_warn!("failed commands may have left {count} queue pairs on an FPGA\n");
        }
    }
}
