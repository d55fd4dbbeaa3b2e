// SPDX-License-Identifier: GPL-2.0

//! Checking operations. All that a device would refuse, at the cost of the connection, is refused
//! here first.

use super::{
    Config,
    Summary, //
};
use crate::{
    uapi,
    verbs::{
        Action,
        Buffer,
        Capacity,
        Device,
        Limits,
        Operation,
        PageList,
        Payload,
        RegionRange,
        Regions,
        Rights,
        Shape,
        Use, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

const ATOMIC_SIZE: usize = size_of::<u64>();

/// Whether this kind of connection on this device can do that.
fn is_supported(action: Action, config: &Config, limits: &Limits, may_read: bool) -> bool {
    let (can, reliable) = (&limits.features, !config.unreliable);
    !config.receive_only
        && match action {
            Action::Send | Action::Write(_) => true,
            Action::SendImmediate(_) | Action::WriteImmediate(..) => can.immediate,
            Action::SendInvalidate(_) | Action::Register => can.invalidate && reliable,
            Action::Invalidate => can.local_invalidate && reliable,
            Action::Read(_) => reliable && may_read,
            Action::FetchAdd(..) | Action::CompareSwap(..) => can.atomic && reliable && may_read,
        }
}

/// Checks what depends only on the operation and on its length.
fn check_shape(operation: &Operation, len: usize) -> Result {
    let action = operation.action;
    let remote = action.remote().map_or(0, |remote| remote.address);
    if len > uapi::FERRY_MAX_REGION as usize || remote.checked_add(len as u64).is_none() {
        return Err(ERANGE);
    }
    let bad_atomic = action.is_atomic() && (len != ATOMIC_SIZE || remote % ATOMIC_SIZE as u64 != 0);
    if bad_atomic || (operation.solicited && !action.needs_receive()) {
        return Err(EINVAL);
    }
    Ok(())
}

/// What one connection on one device can do.
pub(crate) struct Rules {
    pub(crate) device: Arc<Device>,
    /// With the device's defaults filled in.
    pub(crate) config: Config,
    pub(crate) capacity: Capacity,
    pub(crate) regions: Arc<Regions>,
}

impl Rules {
    /// For a plain SEND of a buffer that is one segment.
    #[inline(always)]
    pub(super) fn check_body(&self, link: Summary, body: &Buffer) -> Result {
        self.check_message(link, body.len())?;
        body.check_for(&self.device)
    }

    #[inline(always)]
    pub(super) fn check_message(&self, link: Summary, len: usize) -> Result {
        (!self.config.receive_only)
            .then_some(())
            .ok_or(EOPNOTSUPP)?;
        (len <= link.max_message()).then_some(()).ok_or(EMSGSIZE)
    }

    /// Returns the payload's length.
    pub(super) fn check(
        &self,
        link: Summary,
        operation: &Operation,
        payload: &Payload,
    ) -> Result<usize> {
        let (action, plain) = (operation.action, payload.plain());
        let len = plain.map_or_else(|| payload.len(), Buffer::len);
        if !is_supported(
            action,
            &self.config,
            self.device.limits(),
            link.is(Summary::MAY_READ),
        ) {
            return Err(EOPNOTSUPP);
        }
        check_shape(operation, len)?;
        if action.is_send() {
            self.check_message(link, len)?;
        }
        if let Some(body) = plain.filter(|_| action.takes_payload()) {
            return body.check_for(&self.device).map(|()| len);
        }
        let segments =
            payload.segment_count() + usize::from(action.is_send() && link.is(Summary::PACED));
        if let Some(pages) = &payload.pages {
            return self
                .check_pages(action, payload, pages, segments)
                .map(|()| len);
        }
        self.check_memory(action, payload)?;
        let fits = segments <= self.most_segments(action) as usize
            && payload.ranges.len() <= self.config.max_segments as usize;
        fits.then_some(len)
            .ok_or(if action.is_atomic() { EINVAL } else { ERANGE })
    }

    fn most_segments(&self, action: Action) -> u32 {
        match action {
            Action::Read(_) => self
                .capacity
                .send_segments
                .min(self.device.limits().read_segments),
            _ if action.is_atomic() => 1,
            _ => self.capacity.send_segments,
        }
    }

    fn check_pages(
        &self,
        action: Action,
        payload: &Payload,
        pages: &PageList,
        segments_before: usize,
    ) -> Result {
        let (fills, has_buffers) = (action.fills_payload(), payload.buffers().next().is_some());
        let moves_bytes = !action.is_local() && !action.is_atomic();
        if !moves_bytes || (fills && has_buffers) || !payload.ranges.is_empty() || pages.is_empty()
        {
            return Err(EINVAL);
        }
        self.check_memory(action, payload)?;
        pages.check_use(Use::of(fills))?;
        let shape = pages.shape();
        let room = (self.most_segments(action) as usize).saturating_sub(segments_before);
        let gathered = shape.entries as usize <= room && !(fills && self.device.limits().iwarp);
        let covered = self.joins(shape) && self.capacity.fast_reg_pages > 0 && room > 0;
        let fits = self.can_map(shape) && (gathered || covered);
        fits.then_some(()).ok_or(ERANGE)
    }

    #[inline]
    fn can_map(&self, shape: Shape) -> bool {
        shape.pages <= self.config.max_pages as usize
            && shape.longest <= self.device.limits().max_mapping
    }

    /// Whether one region can cover such a list.
    #[inline]
    fn joins(&self, shape: Shape) -> bool {
        // A bounce buffer does not keep the offset of a part of a page.
        shape.gapless && (shape.entries == 1 || shape.whole || !self.device.limits().bounces)
    }

    #[inline]
    pub(super) fn check_grant(&self, pages: &PageList, rights: Rights) -> Result {
        if self.capacity.grants == 0 || rights.remote_atomic {
            return Err(EOPNOTSUPP);
        }
        let is_own_use = rights.local_write && !rights.remote_write;
        if pages.is_empty() || !rights.is_remote() || is_own_use {
            return Err(EINVAL);
        }
        let shape = pages.shape();
        let fits = self.can_map(shape) && self.joins(shape);
        fits.then_some(()).ok_or(ERANGE)
    }

    fn check_memory(&self, action: Action, payload: &Payload) -> Result {
        for buffer in payload.buffers() {
            buffer.check_for(&self.device)?;
            if action.is_local() {
                return Err(EINVAL);
            }
            // The answer to an iWARP READ can land only in a region.
            if action.fills_payload() && self.device.limits().iwarp {
                return Err(EOPNOTSUPP);
            }
        }
        if action.is_local() && payload.ranges.len() != 1 {
            return Err(EINVAL);
        }
        if !RegionRange::can_gather(&payload.ranges) {
            return Err(EOPNOTSUPP);
        }
        payload.ranges.iter().try_for_each(|range| match action {
            _ if !self.regions.holds(range) => Err(EINVAL),
            Action::Register => range.is_new().then_some(()).ok_or(EINVAL),
            _ if !range.is_valid() => Err(ENOENT),
            Action::Invalidate if !range.is_of_kernel_pages() => Err(EOPNOTSUPP),
            _ if action.fills_payload() && !range.is_writable() => Err(EACCES),
            _ if action.is_atomic() && range.address() % ATOMIC_SIZE as u64 != 0 => Err(EINVAL),
            _ => Ok(()),
        })
    }
}

#[kunit_tests(ferry_post)]
mod tests {
    use super::*;
    use crate::verbs::Remote;

    const fn at(address: u64) -> Remote {
        Remote { address, rkey: 1 }
    }

    #[test]
    fn lengths_and_alignment_are_checked() {
        let check = |action: Action, len| check_shape(&action.into(), len);
        assert_eq!(check(Action::Write(at(u64::MAX - 8)), 8), Ok(()));
        assert_eq!(check(Action::Write(at(u64::MAX - 8)), 9), Err(ERANGE));
        assert_eq!(check(Action::Read(at(0)), (1 << 30) + 1), Err(ERANGE));
        assert_eq!(check(Action::FetchAdd(at(16), 1), 8), Ok(()));
        assert_eq!(check(Action::FetchAdd(at(12), 1), 8), Err(EINVAL));
        assert_eq!(check(Action::CompareSwap(at(16), 1, 2), 4), Err(EINVAL));
    }

    #[test]
    fn the_device_and_the_kind_of_connection_both_decide() {
        let (mut config, mut limits) = (Config::default(), Limits::default());
        let atomic = Action::FetchAdd(at(0), 1);
        assert!(!is_supported(atomic, &config, &limits, true));
        limits.features.atomic = true;
        assert!(is_supported(atomic, &config, &limits, true));
        assert!(!is_supported(Action::Read(at(0)), &config, &limits, false));
        config.unreliable = true;
        assert!(!is_supported(atomic, &config, &limits, true));
        assert!(is_supported(Action::Write(at(0)), &config, &limits, true));
        config.receive_only = true;
        assert!(!is_supported(Action::Send, &config, &limits, true));
    }
}
