// SPDX-License-Identifier: GPL-2.0

//! What the data path needs of a connection or a session, so that both follow the same rules.

use crate::{
    os::chardev::Wait,
    queue::{
        IoMode,
        Outcome, //
    },
    verbs::Extra, //
};
use kernel::{
    iov::{
        IovIterDest,
        IovIterSource, //
    },
    prelude::*, //
};

/// A message that waits to be read.
pub(super) trait Arrival {
    fn len(&self) -> usize;
    fn extra(&self) -> Extra;
    fn try_for_each_part(&self, take: impl FnMut(&[u8]) -> Result) -> Result;

    #[inline(always)]
    fn copy_to(&self, to: &mut IovIterDest<'_>) -> Result {
        self.try_for_each_part(|part| {
            (to.copy_to_iter(part) == part.len())
                .then_some(())
                .ok_or(EFAULT)
        })
    }
}

/// The sole right to take messages. What is not consumed stays.
pub(super) trait Intake {
    /// The oldest that has not been consumed.
    fn message(&mut self) -> Option<impl Arrival>;
    fn consume_message(&mut self);
    /// Leaves the rest of the message, which must not be empty, as a shorter one.
    fn consume_bytes(&mut self, count: usize);
}

/// The sole right to take the ends of submitted operations.
pub(super) trait Outcomes {
    /// Copies the oldest to `room`, and returns those.
    fn oldest<'a>(&self, room: &'a mut [Outcome]) -> &'a [Outcome];
    fn consume(&mut self, count: usize);
}

pub(super) trait Carrier {
    type Intake<'a>: Intake
    where
        Self: 'a;

    fn io_mode(&self) -> IoMode;
    fn max_message(&self) -> usize;
    /// Accepts all of `from` as one message, or nothing.
    fn write_message(&self, from: &mut IovIterSource<'_>, wait: Wait) -> Result<usize>;
    /// Waits for a message. The result has none if the input is at its end.
    fn begin_reading(&self, wait: Wait) -> Result<Self::Intake<'_>>;
    /// Whether this is the first such call for the intake's message.
    fn tell_of(&self, intake: &mut Self::Intake<'_>) -> bool;
    fn acknowledge_end(&self);

    #[inline(always)]
    fn is_stream(&self) -> bool {
        self.io_mode() == IoMode::Stream
    }
}
