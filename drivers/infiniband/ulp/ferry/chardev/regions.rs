// SPDX-License-Identifier: GPL-2.0

//! A file's regions, and their handles.

use crate::{
    abi::decode,
    conn::Connection,
    error::{
        Field,
        SetupError, //
    },
    mem::{
        Charge,
        Domain,
        Usage, //
    },
    queue::Failure,
    uapi,
    verbs::{
        DmaBuf,
        Payload,
        Ranges,
        Region,
        RegionRange,
        Rights, //
    }, //
};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{
        new_mutex,
        rcu::synchronize_rcu,
        Mutex, //
    },
    task::Kuid, //
};

/// What the peer reaches the regions through.
pub(super) trait Gate {
    fn domain(&self) -> Result<Domain>;
    /// Whether a queue pair of siw's may be at work on a region.
    fn may_be_on_sockets(&self) -> bool;
    /// Ends the receives that lie in the region of `key`.
    fn stop_receives_into(&self, key: &RegionRange);
    /// Shuts the peer out for good, since a key that the device did not give up may still work.
    fn shut(&self, error: Error);
}

pub(super) fn uses_sockets(domain: Domain) -> bool {
    domain.device().limits().provider.uses_sockets
}

impl Gate for Connection {
    fn domain(&self) -> Result<Domain> {
        Connection::domain(self)
    }

    fn may_be_on_sockets(&self) -> bool {
        self.domain().is_ok_and(uses_sockets)
    }

    fn stop_receives_into(&self, key: &RegionRange) {
        Connection::stop_receives_into(self, key);
    }

    fn shut(&self, error: Error) {
        self.link.fail(Failure::Verb(error));
    }
}

struct Held {
    // Fields are dropped in this order: the quota comes back once the pages are unpinned.
    region: Region,
    /// Neither the peer nor a READ of ours can reach it.
    is_only_a_source: bool,
    pinned_bytes: u64,
    _charge: Charge,
}

impl Held {
    fn new(gate: &dyn Gate, owner: Kuid, request: &uapi::ferry_region) -> Result<Self, SetupError> {
        let grant = decode::grant(&uapi::ferry_region {
            flags: request.flags & !uapi::FERRY_FROM_DMABUF,
            ..*request
        })?;
        uapi::check_zero(&request.reserved)?;
        let start = request.address.try_into().unwrap_or(usize::MAX);
        let len = request.length.try_into().unwrap_or(usize::MAX);
        let charge = |pinned_bytes| {
            let usage = Usage {
                regions: 1,
                pinned_bytes,
                ..Usage::default()
            };
            Charge::new(owner, usage).map(|charge| (pinned_bytes, charge))
        };
        let ((pinned_bytes, charge), region) = if request.flags & uapi::FERRY_FROM_DMABUF == 0 {
            uapi::check_zero(&request.dmabuf)?;
            let (domain, start) = (gate.domain()?, UserPtr::from_addr(start));
            let paid = charge(domain.pinned_size(start, len, grant.rights)?)?;
            (paid, domain.register_user(start, len, &grant)?)
        } else {
            let buffer = DmaBuf::get(request.dmabuf).map_err(|_| Field::Dmabuf.error(EINVAL))?;
            let (domain, range) = (gate.domain()?, start..start.saturating_add(len));
            let paid = charge(domain.dmabuf_size(&buffer, &range, grant.rights)?)?;
            (paid, domain.register_dmabuf(buffer, range, &grant)?)
        };
        Ok(Self {
            region,
            is_only_a_source: grant.rights == Rights::default(),
            pinned_bytes,
            _charge: charge,
        })
    }

    fn revoke(self, gate: &dyn Gate) -> Result {
        self.region.revoke().inspect_err(|&error| gate.shut(error))
    }
}

/// siw gives a key up while it may be copying a packet to that region. It does so with preemption off,
/// and looks at the key again for the next.
fn outwait_copies(gate: &dyn Gate) {
    if gate.may_be_on_sockets() {
        synchronize_rcu();
    }
}

struct Handles {
    entries: RBTree<u32, Held>,
    last_handle: u32,
}

/// Dropping it revokes them all.
#[pin_data]
pub(super) struct RegionTable {
    #[pin]
    handles: Mutex<Handles>,
}

impl RegionTable {
    pub(super) fn new() -> impl PinInit<Self> {
        let handles = Handles {
            entries: RBTree::new(),
            last_handle: 0,
        };
        pin_init!(Self {
            handles <- new_mutex!(handles, "RegionTable::handles"),
        })
    }

    /// Revokes them all, but for those that unsent operations may need and that are safe to keep.
    pub(super) fn close(&self, gate: &dyn Gate, has_unsent: bool) {
        let mut handles = self.handles.lock();
        let has_writable = handles.entries.values().any(|held| !held.is_only_a_source);
        let mut next = handles.entries.cursor_front_mut();
        while let Some(cursor) = next {
            next = if has_unsent && cursor.current().1.is_only_a_source {
                cursor.move_next()
            } else {
                // After the last, `rest` is the one before.
                let (rest, node) = cursor.remove_current();
                let _ = node.to_key_value().1.revoke(gate);
                rest
            };
        }
        if has_writable {
            outwait_copies(gate);
        }
    }

    /// How many there are, and how many bytes they pin.
    pub(super) fn totals(&self) -> (usize, u64) {
        let handles = self.handles.lock();
        let add = |(count, bytes), entry: &Held| (count + 1, bytes + entry.pinned_bytes);
        handles.entries.values().fold((0, 0), add)
    }

    pub(super) fn register(
        &self,
        gate: &dyn Gate,
        owner: Kuid,
        argument: UserPtr,
    ) -> Result<(), SetupError> {
        let request: uapi::ferry_region = uapi::read(argument)?;
        let entry = Held::new(gate, owner, &request)?;

        let remote = entry.region.remote();
        let mut handles = self.handles.lock();
        let handle = handles.last_handle.checked_add(1).ok_or(ENOMEM)?;
        handles
            .entries
            .try_create_and_insert(handle, entry, GFP_KERNEL_ACCOUNT)?;
        handles.last_handle = handle;
        drop(handles);

        let result = uapi::ferry_region {
            base: remote.address,
            rkey: remote.rkey,
            handle,
            ..request
        };
        // A region whose handle the caller never got must not stay.
        Ok(uapi::write(argument, || Ok(result))
            .or_else(|error| self.revoke(gate, handle).and(Err(error)))?)
    }

    pub(super) fn revoke(&self, gate: &dyn Gate, handle: u32) -> Result {
        // Under the lock, so that a second caller's `ENOENT` also means that it is gone.
        let mut handles = self.handles.lock();
        let entry = handles.entries.remove(&handle).ok_or(ENOENT)?;
        let (key, is_writable) = (entry.region.range(0, 0)?, !entry.is_only_a_source);
        gate.stop_receives_into(&key);
        let revoked = entry.revoke(gate);
        // Another thread may have posted one meanwhile. From here on none is.
        gate.stop_receives_into(&key);
        if is_writable {
            outwait_copies(gate);
        }
        revoked
    }

    pub(super) fn payload(&self, segments: &[uapi::ferry_segment]) -> Result<Payload> {
        let handles = self.handles.lock();
        let range = |segment: &uapi::ferry_segment| {
            let missing = if segment.region == 0 { EINVAL } else { ENOENT };
            let entry = handles.entries.get(&segment.region).ok_or(missing)?;
            let offset = segment.offset.try_into().map_err(|_| ERANGE)?;
            entry.region.range(offset, segment.length as usize)
        };
        if let [only] = segments {
            return Ok(range(only)?.into());
        }
        let mut ranges = KVec::with_capacity(segments.len(), GFP_KERNEL_ACCOUNT)?;
        for segment in segments {
            ranges.push_within_capacity(range(segment)?)?;
        }
        Ok(Payload {
            ranges: Ranges::Many(ranges),
            ..Payload::default()
        })
    }
}
