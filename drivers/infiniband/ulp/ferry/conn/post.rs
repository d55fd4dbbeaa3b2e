// SPDX-License-Identifier: GPL-2.0

//! Accepting operations. All that a device would refuse, at the cost of the connection, is refused
//! here first.

use super::{
    connection::Attachment,
    link::{
        Link,
        Outgoing,
        Sender, //
    },
    paced::Pacer,
    Action,
    Bundle,
    Config,
    Connection,
    Operation, //
};
use crate::{
    uapi,
    verbs::{
        Limits,
        PageList,
        Payload, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

const ATOMIC_SIZE: usize = size_of::<u64>();

/// An operation that was not accepted.
pub struct Refused {
    /// `ERANGE` for a [`PageList`] of more than [`Config::max_pages`], or one with gaps and more entries
    /// than the device can gather. On UC any such list counts as having gaps, and with bounce buffers
    /// one with parts of pages does. Else `EAGAIN` if the backlog is full, `ENOTCONN`, `EPIPE` after a
    /// shutdown or while a closed peer sends what it has left, `ECANCELED` after closing, the errno of
    /// the connection's failure, or one that `Documentation/abi.rst` gives for a bad operation. Memory
    /// of another device or domain is `EINVAL`.
    pub error: Error,
    /// The caller's memory.
    pub payload: Payload,
}

/// Drops the payload.
impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        refused.error
    }
}

/// Whether this kind of connection on this device can do that.
fn is_supported(action: Action, config: &Config, limits: &Limits, may_read: bool) -> bool {
    let (can, reliable) = (&limits.features, !config.unreliable);
    !config.receive_only
        && match action {
            Action::Send | Action::Write(_) => true,
            Action::SendImmediate(_) | Action::WriteImmediate(..) => can.immediate,
            Action::SendInvalidate(_) | Action::Invalidate | Action::Register => {
                can.invalidate && reliable
            }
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

impl Attachment {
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
}

impl Connection {
    /// Sends one message. Its memory comes back through [`super::Handler::sent`], with `tag`.
    ///
    /// It is posted at once if the device has room and nothing waits, and else joins the backlog.
    pub fn send(self: &Arc<Self>, tag: u64, payload: Payload) -> Result<(), Refused> {
        self.post(tag, Action::Send.into(), payload)
    }

    /// As [`Connection::send`], for any operation. All share one backlog, and keep their order.
    pub fn post(
        self: &Arc<Self>,
        tag: u64,
        operation: Operation,
        payload: Payload,
    ) -> Result<(), Refused> {
        self.with_link(|link| {
            let accepted = self.accept_into(link, Sender::Handler(tag), operation, payload, 0);
            link.post_backlog();
            accepted
        })
    }

    /// As [`Connection::post`], but it may wait in the backlog until [`Connection::post_queued`], so
    /// that many go behind one doorbell.
    pub fn queue(
        self: &Arc<Self>,
        tag: u64,
        operation: Operation,
        payload: Payload,
    ) -> Result<(), Refused> {
        let accepted = self.accept_into(
            &mut self.link.lock(),
            Sender::Handler(tag),
            operation,
            payload,
            0,
        );
        // A caller that now waits for room must not wait for what it has queued.
        accepted.inspect_err(|_| self.post_queued())
    }

    /// As [`Connection::queue`], for all messages of `bundle`. They come back as one operation.
    ///
    /// Refused with `EOPNOTSUPP` on the raw wire, and with `EINVAL` if there is no message.
    pub fn queue_bundle(self: &Arc<Self>, tag: u64, bundle: Bundle) -> Result<(), Refused> {
        let (sender, payload) = (Sender::Handler(tag), bundle.buffer.into());
        let mut link = self.link.lock();
        let error = match bundle.messages {
            0 => Some(EINVAL),
            _ if link.is_connected() && link.pacer().is_none() => Some(EOPNOTSUPP),
            _ => None,
        };
        let accepted = match error {
            Some(error) => Err(Refused { error, payload }),
            None => self.accept_into(
                &mut link,
                sender,
                Operation::default(),
                payload,
                bundle.messages,
            ),
        };
        drop(link);
        accepted.inspect_err(|_| self.post_queued())
    }

    /// Posts what [`Connection::queue`] and its kin have left waiting.
    ///
    /// So do the calls that wait for room or for earlier sends.
    pub fn post_queued(self: &Arc<Self>) {
        self.with_link(Link::post_backlog);
    }

    /// `bundled` is as in [`Outgoing`].
    pub(super) fn accept_into(
        &self,
        link: &mut Link,
        sender: Sender,
        operation: Operation,
        payload: Payload,
        bundled: u16,
    ) -> Result<(), Refused> {
        if let Err(error) = self.check(link, &operation, &payload) {
            return Err(Refused { error, payload });
        }
        // Nothing borrows it, so it is put together in its place and not copied there.
        let outgoing = Outgoing {
            sender,
            operation,
            payload,
            bundled,
        };
        if let Err(Outgoing { payload, .. }) = link.backlog.accept(outgoing) {
            link.room_wanted = true;
            return Err(Refused {
                error: EAGAIN,
                payload,
            });
        }
        if !operation.quiet {
            link.awaited = link.backlog.accepted();
        }
        Ok(())
    }

    fn check(&self, link: &Link, operation: &Operation, payload: &Payload) -> Result {
        link.life.check_sendable()?;
        let is_unread = |pacer: &Pacer| pacer.peer_has_closed() && operation.action.needs_receive();
        if link
            .pacer()
            .is_some_and(|pacer| pacer.has_ended() || is_unread(pacer))
        {
            return Err(EPIPE);
        }
        let on = self.attachment().map_err(|_| link.life.why_down())?;
        let (action, limits, len) = (operation.action, on.device.limits(), payload.len());
        if !is_supported(action, &self.config, limits, link.may_read) {
            return Err(EOPNOTSUPP);
        }
        check_shape(operation, len)?;
        if action.is_send() && len > link.max_message as usize {
            return Err(EMSGSIZE);
        }
        if let Some(pages) = &payload.pages {
            return self.check_pages(action, payload, pages);
        }
        self.check_memory(action, payload)?;

        let segments =
            payload.segment_count() + usize::from(action.is_send() && link.pacer().is_some());
        let fits = segments <= on.most_segments(action) as usize
            && payload.ranges.len() <= on.max_segments as usize;
        fits.then_some(())
            .ok_or(if action.is_atomic() { EINVAL } else { ERANGE })
    }

    fn check_pages(&self, action: Action, payload: &Payload, pages: &PageList) -> Result {
        let moves_bytes = matches!(
            action,
            Action::Read(_) | Action::Write(_) | Action::WriteImmediate(..)
        );
        if !moves_bytes || payload.holds_more_than_pages() || pages.is_empty() {
            return Err(EINVAL);
        }
        let (on, shape) = (self.attachment()?, pages.shape());
        let gathered = shape.entries <= on.most_segments(action)
            && !(action.fills_payload() && on.device.limits().iwarp);
        // A bounce buffer does not keep the offset of a part of a page.
        let joins =
            shape.gapless && (shape.entries == 1 || shape.whole || !on.device.limits().bounces);
        let covered = joins && on.capacity.window_pages > 0;
        let fits = shape.pages <= self.config.max_pages as usize && (gathered || covered);
        fits.then_some(()).ok_or(ERANGE)
    }

    fn check_memory(&self, action: Action, payload: &Payload) -> Result {
        let on = self.attachment()?;
        for buffer in payload.buffers() {
            if !buffer.is_for(&on.device) || action.is_local() {
                return Err(EINVAL);
            }
            // The answer to an iWARP READ can land only in a region.
            if action.fills_payload() && on.device.limits().iwarp {
                return Err(EOPNOTSUPP);
            }
        }
        if action.is_local() && payload.ranges.len() != 1 {
            return Err(EINVAL);
        }
        payload.ranges.iter().try_for_each(|range| match action {
            _ if !on.regions.holds(range) => Err(EINVAL),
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
