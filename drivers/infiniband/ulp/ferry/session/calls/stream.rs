// SPDX-License-Identifier: GPL-2.0

//! What both ends of calls do with their session's messages.

use super::wire::{
    Name,
    Says,
    Terms,
    HEADER_SIZE, //
};
use crate::{
    Draft,
    Message,
    News,
    Session, //
};
use kernel::prelude::*;

/// Gives each message that `news` is about to `receive`. Fails as that does, or if nothing more
/// will come.
pub(super) fn read(
    session: &Session,
    news: News,
    mut receive: impl FnMut(&Message<'_>) -> Result,
) -> Result {
    let mut may_have_more = news.readable || news.state;
    while may_have_more {
        let mut messages = match session.try_read() {
            Err(EAGAIN) => break,
            messages => messages?,
        };
        // With no message it is the peer's end, after which neither has more to say.
        let mut result = Err(ECONNRESET);
        while let Some(message) = messages.peek() {
            receive(&message)?;
            result = Ok(());
            messages.consume();
        }
        result?;
        // The news of the end may have gone to another reader, who found these taken.
        may_have_more = messages.is_last();
    }
    Ok(())
}

/// Fails with `EPROTO`.
pub(super) fn header_of(message: &Message<'_>, terms: &Terms) -> Result<(Name, Says)> {
    let mut header = [0; HEADER_SIZE];
    message.read_at(0, &mut header).map_err(|_| EPROTO)?;
    Says::decode(header, terms)
}

/// A message with its header and its body, and room for `inline_len` more bytes.
pub(super) fn draft<'a>(
    session: &'a Session,
    (name, says): (Name, Says),
    body: &[u8],
    inline_len: usize,
) -> Result<Draft<'a>> {
    let mut draft = session.try_write(HEADER_SIZE + body.len() + inline_len, None)?;
    draft.write_at(0, &says.encode(name))?;
    draft.write_at(HEADER_SIZE, body)?;
    Ok(draft)
}

/// Queues a message that is only a header. False if it has to wait for room.
pub(super) fn notify(session: &Session, name: Name, says: Says) -> bool {
    // Any other error is the session's end, after which nobody waits for it.
    draft(session, (name, says), &[], 0).and_then(Draft::queue) != Err(EAGAIN)
}
