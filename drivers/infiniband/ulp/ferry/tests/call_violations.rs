// SPDX-License-Identifier: GPL-2.0

//! Callers and servers, against a bare session that breaks the rules of calls.

use super::{
    call_rig::{
        order::*,
        *, //
    },
    testbed::{
        register,
        Adapter,
        PATIENCE_MS, //
    }, //
};
use crate::{
    os::property::{
        agree,
        Rng, //
    },
    session::calls::wire::*,
    *, //
};
use kernel::sync::{
    new_mutex,
    Arc,
    Mutex, //
};

/// How many ways [`send_damaged`] knows.
const DAMAGES: u64 = 7;

fn terms() -> Terms {
    let config = config();
    Terms {
        depth: config.depth,
        max_body: config.max_body,
        max_bulk: config.max_bulk,
        max_inline: config.max_inline,
    }
}

fn request(bulk: Bulk) -> Says {
    Says::Request(session::calls::wire::Request { body_len: 2, bulk })
}

fn reply(result: Result<usize>, moved: usize) -> Says {
    Says::Reply(Reply {
        result,
        ran: true,
        moved,
    })
}

fn key(name: Name, attempt: u32) -> Key {
    let (address, rkey) = (0, 0);
    Key {
        name,
        attempt,
        remote: Remote { address, rkey },
    }
}

fn next_header(session: &Session) -> Result<(Name, Says)> {
    let (mut messages, mut header) = (session.read(PATIENCE_MS)?, [0; HEADER_SIZE]);
    messages.peek().ok_or(EPIPE)?.read_at(0, &mut header)?;
    messages.consume();
    Says::decode(header, &terms())
}

fn send_aside(session: &Session, bytes: &[u8]) -> Result {
    wait_for(|| {
        let path = session.next_path()?;
        path.queue_aside(bytes).ok().map(|()| path.post_queued())
    })
}

/// Sends a message that is sound but for one thing. `header` must want a body of two bytes and no more.
fn send_damaged(
    way: u64,
    rng: &mut Rng,
    session: &Session,
    mut header: [u8; HEADER_SIZE],
) -> Result {
    let (mut header_len, mut body_len) = (HEADER_SIZE, 2);
    match way {
        0 => (header_len, body_len) = (rng.below(HEADER_SIZE as u64) as usize, 0),
        1 => body_len = [0, 1, 3, 4][rng.below(4) as usize],
        2 => header[0] = [0, 5, 128, 255][rng.below(4) as usize],
        3 => header[1] |= 4 << rng.below(6),
        // The place, the two lengths and the errno, in their higher bytes.
        _ => header[[3, 5, 7, 18, 19, 20, 23][rng.below(7) as usize]] = 1 + rng.below(255) as u8,
    }
    let parts = [&header[..header_len], &[NOTHING, 255, 0, 0][..body_len]];
    session.send(&parts).map(drop)
}

/// Makes some sound calls, with stray keys among them, and then breaks a rule.
fn misuse_server(way: u64, rng: &mut Rng, session: &Session, probe: &Probe) -> Result {
    let mut name = Name::default();
    for index in 0..=rng.below(4) as u8 {
        name.place = rng.below(terms().depth.into()) as u16;
        name.number += 1 + rng.below(1 << 20);
        let stray = Name {
            place: rng.below(terms().depth.into()) as u16,
            number: rng.below(1 << 22),
        };
        send_aside(session, &key(stray, 1 + rng.below(3) as u32).encode())?;
        let before = probe.runs(index);
        session.send(&[&request(None).encode(name), &[NOTHING, index]])?;
        agree(next_header(session)?, (name, reply(Ok(2), 0)))?;
        agree(probe.runs(index), before + 1)?;
    }
    let next = Name {
        number: name.number + 1,
        ..name
    };
    let send = |says: Says, name, body: &[u8]| session.send(&[&says.encode(name), body]).map(drop);
    match way {
        0 => send(request(None), name, &[NOTHING, 255]),
        1 => {
            // Its place stays taken, since no key comes.
            send(request(BULKS[3]), next, &[NOTHING, 254])?;
            let number = next.number + 1;
            send(request(None), Name { number, ..next }, &[NOTHING, 255])
        }
        2 => send(Says::Cancel, next, &[]),
        3 => send(reply(Ok(0), 0), name, &[]),
        4 => send(request(BULKS[1]), next, &[NOTHING, 255]),
        5 => send_aside(
            session,
            &key(next, 1).encode()[..1 + rng.below(27) as usize],
        ),
        6 => send_aside(session, &key(next, 0).encode()),
        7 => send_aside(session, &key(Name { place: 8, ..next }, 1).encode()),
        _ => send_damaged(way - 8, rng, session, request(None).encode(next)),
    }
}

/// Answers the call that is named, which has `INLINE` bytes for the server to fetch, against the rules.
fn misuse_caller(way: u64, rng: &mut Rng, session: &Session, name: Name) -> Result {
    let send = |says: Says, name, body: &[u8]| session.send(&[&says.encode(name), body]).map(drop);
    let (place, number) = (name.place ^ 1, name.number + 1 + rng.below(1 << 20));
    match way {
        0 => send(reply(Ok(0), 0), Name { number, ..name }, &[]),
        1 => send(reply(Ok(0), 0), Name { place, ..name }, &[]),
        2 => send(reply(Ok(0), INLINE + 1), name, &[]),
        3 => send(Says::Stopped, name, &[]),
        4 => send(request(None), name, &[0, 0]),
        5 => send_aside(session, &key(name, 1).encode()),
        _ => send_damaged(way - 6, rng, session, reply(Ok(2), 0).encode(name)),
    }
}

/// Accepts a caller, and leaves the rest to the test.
#[pin_data]
struct BareServer {
    #[pin]
    session: Mutex<Option<OwnedSession>>,
}

impl SessionServer for BareServer {
    fn request(&self, acceptor: &Acceptor, request: crate::Request) -> Result {
        let session = acceptor.accept(request, &terms().encode(), Arc::new((), GFP_KERNEL)?)?;
        *self.session.lock() = Some(session);
        Ok(())
    }
}

fn with_bare_server(adapter: Adapter, test: impl FnOnce(&Calling, &Session) -> Result) -> Result {
    let server = pin_init!(BareServer { session <- new_mutex!(None) });
    let (server, registration) = (Arc::pin_init(server, GFP_KERNEL)?, register()?);
    let (net, at, sizes) = (
        NetNamespace::current()?,
        listen_on(adapter),
        config().resolve()?,
    );
    let listener =
        SessionListener::serve(&registration, &net, &at, &sizes.session, server.clone())?;
    let calling = Calling::new(&listener, &config())?;
    let session = wait_for(|| server.session.lock().take())?;
    test(&calling, &session)
}

#[kunit_tests(ferry_call_violations)]
mod tests {
    use super::*;

    #[test]
    fn a_server_drops_a_bad_caller_and_serves_the_others() -> Result {
        let pairs = [Serving::pair(Adapter::RXE)?, Serving::pair(Adapter::SIW)?];
        let (net, registration, sizes) =
            (NetNamespace::current()?, register()?, config().resolve()?);
        Rng::check(8 + DAMAGES, |rng| {
            let way = rng.0;
            let (serving, _) = &pairs[way as usize % 2];
            let dial = Dial {
                private_data: &terms().encode(),
                ..dial_to(serving.server.listener())
            };
            let handler = Arc::new((), GFP_KERNEL)?;
            let session = OwnedSession::dial(&registration, &net, &dial, &sizes.session, handler)?;
            session.wait_connected()?;
            misuse_server(way, rng, &session, &serving.probe)?;
            wait_until(|| matches!(session.flow().state, SessionState::Failed(_)))?;
            agree(serving.probe.runs(255), 0)
        })?;
        pairs.iter().try_for_each(|(serving, calling)| {
            calling.call(NOTHING, 100, BULKS[4])?.check(&serving.probe)
        })
    }

    #[test]
    fn a_bad_answer_ends_every_call() -> Result {
        Rng::check(6 + DAMAGES, |rng| {
            let way = rng.0;
            with_bare_server(
                [Adapter::RXE, Adapter::SIW][way as usize % 2],
                |calling, session| {
                    calling.start(NOTHING, 0, BULKS[1])?;
                    let (name, _) = next_header(session)?;
                    calling.start(NOTHING, 1, BULKS[3 + rng.below(2) as usize])?;
                    next_header(session)?;
                    misuse_caller(way, rng, session, name)?;
                    for _ in 0..2 {
                        let outcome = calling.outcomes.next()?;
                        agree(outcome.end, (Err(EPROTO), Ran::Maybe))?;
                        agree(outcome.pages.is_some(), true)?;
                    }
                    agree(calling.start(NOTHING, 2, None).err(), Some(EPROTO))
                },
            )
        })
    }

    #[test]
    fn a_server_that_keeps_a_grant_loses_the_path() -> Result {
        on_both(|adapter| {
            with_bare_server(adapter, |calling, session| {
                let id = calling.start(NOTHING, 0, BULKS[4])?;
                let (name, _) = next_header(session)?;
                calling.caller.cancel(id);
                agree(next_header(session)?, (name, Says::Cancel))?;
                let outcome = calling.outcomes.next()?;
                agree(outcome.end, (Err(ECANCELED), Ran::Maybe))?;
                agree(outcome.pages.is_some(), true)?;
                wait_until(|| calling.paths_lost() > 0)?;

                // The session goes on, and the late reply is nobody's.
                calling.start(NOTHING, 1, None)?;
                session.send(&[&reply(Err(EIO), 0).encode(name)])?;
                let (name, _) = next_header(session)?;
                session.send(&[&reply(Ok(2), 0).encode(name), &[NOTHING, 1]])?;
                agree(calling.outcomes.next()?.end, (Ok(()), Ran::Yes))
            })
        })
    }
}
