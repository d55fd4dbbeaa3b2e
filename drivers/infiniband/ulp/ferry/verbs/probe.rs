// SPDX-License-Identifier: GPL-2.0

//! Asking the device about a queue pair that somebody else owns.

use super::{
    Mtu,
    Regions, //
};
use crate::{
    os::without_io,
    sys, //
};
use core::ptr;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

/// Where a connected queue pair stands, by its device's account.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub(crate) peer_qpn: u32,
    pub(crate) expected_psn: u32,
    pub(crate) send_psn: u32,
    pub(crate) mtu: Mtu,
}

/// A view of a queue pair that neither stops its traffic nor keeps it in being.
///
/// # Invariants
///
/// `raw` is null, or a valid queue pair.
#[pin_data]
pub(crate) struct Probe {
    #[pin]
    raw: Mutex<Target>,
    /// Those of its protection domain.
    pub(crate) regions: Arc<Regions>,
    tells_position: bool,
}

struct Target(*mut sys::ib_qp);

// SAFETY: Any thread may query a queue pair.
unsafe impl Send for Target {}

impl Probe {
    /// # Safety
    ///
    /// `raw` must be a queue pair, and stay valid until [`Probe::detach`] has returned.
    pub(super) unsafe fn new(
        raw: *mut sys::ib_qp,
        regions: Arc<Regions>,
        tells_position: bool,
    ) -> Result<Arc<Self>> {
        // INVARIANT: The caller promises that.
        let probe = pin_init!(Self {
            raw <- new_mutex!(Target(raw), "Probe::raw"),
            regions,
            tells_position,
        });
        Arc::pin_init(probe, GFP_KERNEL_ACCOUNT)
    }

    /// Waits for a query that is under way.
    pub(super) fn detach(&self) {
        self.raw.lock().0 = ptr::null_mut();
    }

    /// Returns `None` if the queue pair is gone or not connected, or its provider does not tell. Sleeps.
    pub(crate) fn position(&self) -> Option<Position> {
        let target = self.raw.lock();
        if target.0.is_null() || !self.tells_position {
            return None;
        }
        let (mut attr, mut init) = (sys::ib_qp_attr::default(), Default::default());
        let mask = sys::IB_QP_STATE
            | sys::IB_QP_DEST_QPN
            | sys::IB_QP_RQ_PSN
            | sys::IB_QP_SQ_PSN
            | sys::IB_QP_PATH_MTU;
        // Teardown waits for the lock, and reclaim may be waiting for that.
        let answer = without_io(|| {
            // SAFETY: The lock keeps the queue pair valid. Providers allow a query beside any other
            // verb, since the core makes one for netlink at any time.
            unsafe { sys::ib_query_qp(target.0, &mut attr, mask as c_int, &mut init) }
        });
        to_result(answer).ok()?;
        // A provider that keeps no account of the path leaves all of it 0, which is no MTU.
        let told = matches!(attr.qp_state, sys::IB_QPS_RTR | sys::IB_QPS_RTS) && attr.path_mtu != 0;
        told.then(|| Position {
            peer_qpn: attr.dest_qp_num,
            expected_psn: attr.rq_psn,
            send_psn: attr.sq_psn,
            mtu: Mtu::from_raw(attr.path_mtu),
        })
    }
}
