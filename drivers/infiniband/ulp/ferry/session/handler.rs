// SPDX-License-Identifier: GPL-2.0

//! What a session tells its owner.

use super::{
    News,
    Path,
    Session, //
};
use crate::Sent;
use kernel::sync::Arc;

/// The owner's side of a session.
///
/// The calls must not sleep, and come with no lock of Ferry's held. Those for different paths and
/// from the worker can run at once. None comes from inside a method of the session that works in any
/// context. The handler is dropped as a [`crate::Handler`] is, when the session has ended and its
/// paths are freed.
pub trait SessionHandler: Send + Sync {
    /// Something may have changed. It also follows each batch of the calls below.
    fn changed(&self, session: &Session, news: News);

    /// What the peer gave to [`Path::queue_aside`] has arrived. The path may not be up here yet.
    fn aside(&self, _session: &Session, _path: &Arc<Path>, _bytes: &[u8]) {}

    /// A one-sided operation or a grant has ended.
    ///
    /// If the loss of its path has cut it, the result is `ENOLINK`: it may have been done wholly, in
    /// part or not at all. `EKEYREJECTED` and `EREMOTEIO` say that a refusal ended the path.
    fn ended(&self, _session: &Session, _path: &Arc<Path>, _sent: Sent) {}
}

/// For an owner that only uses the calls that sleep.
impl SessionHandler for () {
    fn changed(&self, _session: &Session, _news: News) {}
}
