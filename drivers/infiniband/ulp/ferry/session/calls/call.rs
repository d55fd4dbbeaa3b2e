// SPDX-License-Identifier: GPL-2.0

//! What goes into a call, and what comes out.

use crate::PageList;
use kernel::prelude::*;

/// Which way the bytes of a call's pages go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// The service fetches them.
    ToServer,
    /// The service delivers them.
    FromServer,
}

/// A request, for [`crate::Caller::call`] or [`crate::Caller::start`].
#[derive(Default)]
pub struct Call<'a> {
    /// What the service gets. It is copied.
    pub request: &'a [u8],
    /// Pages for the service to read or to fill. They come back in [`Ended::pages`].
    pub bulk: Option<(Direction, PageList)>,
    /// The call is given up after this long, outages included. 0 sets no limit.
    pub timeout_ms: u32,
    /// Comes back in [`Ended::tag`].
    pub tag: u64,
}

impl<'a> Call<'a> {
    /// With no pages and no deadline.
    pub fn new(request: &'a [u8]) -> Self {
        Self {
            request,
            ..Self::default()
        }
    }
}

/// Names a call to [`crate::Caller::cancel`]. A caller never gives out 0, or the same one twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CallId(pub u64);

/// Whether the service has run a call. It never runs one twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ran {
    /// It has not, and never will.
    No,
    /// It may have, may be at it now, or may still begin.
    Maybe,
    /// It has, and has returned.
    Yes,
}

/// How a call has ended.
pub struct Ended<'a> {
    /// [`Call::tag`].
    pub tag: u64,
    /// The reply, the service's error, or one of those in `Documentation/calls.rst`.
    pub result: Result<&'a [u8]>,
    /// Whether the service has run it.
    pub ran: Ran,
    /// Its pages, which the server can no longer reach. With `EBUSY` the device may have kept them.
    pub pages: Option<PageList>,
    /// How many of their bytes, from the first on, the service has fetched or delivered.
    pub moved: usize,
}
