// SPDX-License-Identifier: GPL-2.0

//! Sessions, through the API that modules have.

use super::testbed::{
    register,
    Adapter, //
};
use crate::{
    os::{
        now_ms,
        property::{
            agree,
            Rng, //
        },
        without_softirqs, //
    },
    *, //
};
use kernel::{
    sync::Arc,
    time::{
        delay::fsleep,
        Delta, //
    }, //
};

const PATIENCE_MS: u64 = 60_000;
const MAX_MESSAGE: usize = 20_000;

/// With the smallest window there can be.
fn config() -> SessionConfig {
    let mut config = SessionConfig::default();
    (config.path.max_message, config.window) = (MAX_MESSAGE as u32, 1);
    config
}

/// Ends a session with no goodbye, as a crash would.
fn crash(session: &Session) -> Result {
    let path = session.path(0).ok_or(ENOTCONN)?;
    without_softirqs(|| {
        path.abort();
        session.abort();
    });
    Ok(())
}

fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> Result<T> {
    let deadline = now_ms() + PATIENCE_MS;
    while now_ms() < deadline {
        match look() {
            Some(found) => return Ok(found),
            None => fsleep(Delta::from_millis(1)),
        }
    }
    Err(ETIME)
}

struct Deaf;

impl ListenHandler for Deaf {
    fn changed(&self) {}
}

// Fields are dropped in this order.
struct Pair {
    dialler: OwnedSession,
    acceptor: OwnedSession,
    listener: Option<SessionListener>,
    registrations: [Registration; 2],
}

impl Pair {
    /// With a path on each of `adapters`.
    #[inline(never)]
    fn on(adapters: &[Adapter], config: &SessionConfig) -> Result<Self> {
        let (net, registrations) = (NetNamespace::current()?, [register()?, register()?]);
        let (deaf, handler) = (Arc::new(Deaf, GFP_KERNEL)?, Arc::new((), GFP_KERNEL)?);
        let (first, others) = adapters.split_first().ok_or(EINVAL)?;
        let at = Listen::at((first.address, 0).into());
        let listener = SessionListener::new(&registrations[1], &net, &at, config, deaf)?;
        let dial = Dial::to(listener.local_address());
        let dialler = OwnedSession::dial(&registrations[0], &net, &dial, config, handler.clone())?;
        let request = listener.take(eventually(|| Some(listener.peek(0, false).ok()?.id))?)?;
        let acceptor = listener
            .acceptor()
            .accept(request, b"own", handler.clone())?;
        for other in others {
            listener.add_address((other.address, 0).into())?;
            dialler.add_route((other.address, 0).into(), None)?;
        }
        let pair = Self {
            dialler,
            acceptor,
            listener: Some(listener),
            registrations,
        };
        pair.wait_for_paths().map(|()| pair)
    }

    /// After this, each end has heard the other.
    fn exchange_one(&self) -> Result {
        self.dialler.send(&[])?;
        self.dialler.flush()?;
        self.acceptor.read(0).map(|mut messages| messages.consume())
    }

    fn wait_for_paths(&self) -> Result {
        let routes = self.dialler.snapshot().routes;
        let has_all = |end: &Session| end.snapshot().paths_up == routes;
        eventually(|| (has_all(&self.dialler) && has_all(&self.acceptor)).then_some(()))
    }
}

fn len_of(number: u64) -> usize {
    [0, 1, 64, 4099, MAX_MESSAGE][number as usize % 5]
}

/// Messages that tell their number in every byte, and every second one in its immediate too.
#[derive(Default)]
struct Traffic {
    written: u64,
    read: u64,
}

impl Traffic {
    fn write(&mut self, from: &Session, last: u64) -> Result {
        while self.written < last {
            let number = self.written + 1;
            let mut draft =
                match from.try_write(len_of(number), (number % 2 == 0).then_some(number as u32)) {
                    Err(EAGAIN) => break,
                    draft => draft?,
                };
            draft
                .parts_mut()
                .into_iter()
                .for_each(|part| part.fill(number as u8));
            self.written = draft.send()?;
            agree(self.written, number)?;
        }
        Ok(())
    }

    fn read(&mut self, to: &Session) -> Result {
        let mut messages = match to.try_read() {
            Err(EAGAIN) => return Ok(()),
            messages => messages?,
        };
        while let Some(message) = messages.peek() {
            let number = self.read + 1;
            agree((message.number(), message.len()), (number, len_of(number)))?;
            agree(
                message.immediate(),
                (number % 2 == 0).then_some(number as u32),
            )?;
            agree(
                message
                    .parts()
                    .iter()
                    .all(|part| part.iter().all(|&byte| byte == number as u8)),
                true,
            )?;
            messages.consume();
            self.read = number;
        }
        Ok(())
    }
}

/// Sends both ways, and with each batch under way aborts a path at one end or the other.
fn survives_cuts(adapters: &[Adapter], rng: &mut Rng) -> Result {
    const BATCH: u64 = 20;
    let pair = Pair::on(adapters, &config())?;
    let ends: [&Session; 2] = [&pair.dialler, &pair.acceptor];
    let mut traffic = [Traffic::default(), Traffic::default()];
    for round in 1..=6 {
        let mut victim = ends[round % 2].path(rng.below(adapters.len() as u64) as usize);
        let last = BATCH * round as u64;
        let mut step = || -> Result<bool> {
            for (way, traffic) in traffic.iter_mut().enumerate() {
                traffic.write(ends[way], last)?;
                traffic.read(ends[1 - way])?;
            }
            victim.take().inspect(|path| path.abort());
            Ok(traffic.iter().all(|traffic| traffic.read == last))
        };
        eventually(|| Some(step()).filter(|done| *done != Ok(false)))??;
        eventually(|| {
            ends.iter()
                .all(|end| end.snapshot().paths_lost >= round as u64)
                .then_some(())
        })?;
        pair.wait_for_paths()?;
    }
    agree(ends.iter().any(|end| end.snapshot().resent_bytes > 0), true)?;
    ends.iter().try_for_each(|end| end.flush())?;
    agree(ends.map(Session::confirmed), [6 * BATCH; 2])
}

#[kunit_tests(ferry_sessions)]
mod suite {
    use super::*;

    #[test]
    fn messages_arrive_once_and_in_order_when_paths_are_cut() -> Result {
        let (rxe, siw) = (Adapter::RXE, Adapter::SIW);
        [&[rxe][..], &[siw], &[rxe, siw]]
            .into_iter()
            .try_for_each(|adapters| Rng::check(1, |rng| survives_cuts(adapters, rng)))
    }

    #[test]
    fn the_token_is_not_shown_as_private_data() -> Result {
        let pair = Pair::on(&[Adapter::RXE], &config())?;
        assert_eq!(*pair.dialler.addresses().private_data, *b"own");
        Ok(())
    }

    #[test]
    fn a_reader_that_stalls_pushes_back_within_the_windows() -> Result {
        let (pair, mut traffic) = (Pair::on(&[Adapter::RXE], &config())?, Traffic::default());
        let window = u64::from(pair.dialler.config().window);
        let is_full = |end: &Session| end.snapshot().unread_bytes > window - 2 * MAX_MESSAGE as u64;
        eventually(|| {
            let written = traffic.write(&pair.dialler, u64::MAX);
            is_full(&pair.acceptor).then_some(written)
        })??;
        traffic.write(&pair.dialler, u64::MAX)?;
        assert!(pair.dialler.snapshot().unconfirmed_bytes <= window);
        assert!(pair.acceptor.snapshot().unread_bytes <= window);

        pair.dialler.end_output()?;
        pair.dialler.close();
        while pair.acceptor.read(PATIENCE_MS as u32)?.peek().is_some() {
            traffic.read(&pair.acceptor)?;
        }
        assert_eq!(traffic.read, traffic.written);
        Ok(())
    }

    #[test]
    fn a_later_listener_on_the_port_takes_the_joins() -> Result {
        let mut pair = Pair::on(&[Adapter::RXE], &config())?;
        pair.exchange_one()?;
        let first = pair.listener.take().ok_or(EINVAL)?;
        let at = Listen::at(first.local_address());
        let listen = || {
            let (net, deaf) = (NetNamespace::current()?, Arc::new(Deaf, GFP_KERNEL)?);
            SessionListener::new(&pair.registrations[1], &net, &at, &config(), deaf)
        };
        assert_eq!(listen().err().map(Error::from), Some(EADDRINUSE));
        drop(first);
        // The second time the old listener has to take the port back.
        for later in [Some(listen()?), None] {
            pair.dialler.path(0).ok_or(ENOTCONN)?.abort();
            pair.exchange_one()?;
            drop(later);
        }
        Ok(())
    }

    #[test]
    fn a_shutdown_does_not_wait_for_a_peer_that_has_closed() -> Result {
        let (pair, mut traffic) = (Pair::on(&[Adapter::RXE], &config())?, Traffic::default());
        let window = u64::from(pair.dialler.config().window);
        // It then has more than we have room for, and so cannot finish.
        eventually(|| {
            let (written, now) = (
                traffic.write(&pair.dialler, u64::MAX),
                pair.dialler.snapshot(),
            );
            (now.confirmed_bytes + now.unconfirmed_bytes > window).then_some(written)
        })??;
        pair.dialler.close();
        assert_eq!(pair.acceptor.shutdown(Until::Read), Err(EPIPE));
        Ok(())
    }

    #[test]
    fn a_whole_window_of_empty_messages_is_counted() -> Result {
        let pair = Pair::on(&[Adapter::RXE], &config())?;
        let count = u64::from(pair.dialler.config().window) / 8;
        (0..count).try_for_each(|_| pair.dialler.try_write(0, None)?.queue().map(drop))?;
        pair.dialler.flush()?;
        assert_eq!(pair.acceptor.snapshot().unread_messages, count);
        Ok(())
    }

    #[test]
    fn a_peer_that_has_lost_the_session_is_named() -> Result {
        let pair = Pair::on(&[Adapter::RXE], &config())?;
        pair.dialler.send(&[b"confirmed"])?;
        pair.dialler.flush()?;
        let unconfirmed = pair.dialler.try_write(0, None)?;
        without_softirqs(|| crash(&pair.acceptor).and_then(|()| unconfirmed.send()))?;
        assert_eq!(pair.dialler.flush(), Err(ESTALE));
        assert_eq!(pair.dialler.confirmed(), 1);
        Ok(())
    }

    #[test]
    fn an_outage_past_the_limit_is_named() -> Result {
        let config = SessionConfig {
            outage_ms: 300,
            ..config()
        };
        let pair = Pair::on(&[Adapter::RXE], &config)?;
        pair.exchange_one()?;
        crash(&pair.dialler)?;
        assert_eq!(
            pair.acceptor.read(PATIENCE_MS as u32).err(),
            Some(ETIMEDOUT)
        );
        Ok(())
    }
}
