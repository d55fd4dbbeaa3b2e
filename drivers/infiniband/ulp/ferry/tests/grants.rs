// SPDX-License-Identifier: GPL-2.0

//! Grants for one I/O, on every provider.

use super::{
    memory::{
        page_list,
        pattern,
        SMALL, //
    },
    testbed::{
        Adapter,
        End,
        MESSAGE_SIZE, //
    }, //
};
use crate::*;
use kernel::page::PAGE_SIZE;

/// Within the four pages that erdma can register where DMA bounces.
pub(super) const GRANTING: Config = Config {
    max_pages: 3,
    max_grants: 2,
    ..SMALL
};

pub(super) const READ_WRITE: Rights = Rights {
    local_write: false,
    remote_read: true,
    remote_write: true,
    remote_atomic: false,
};

pub(super) fn granting() -> impl Iterator<Item = Adapter> {
    Adapter::all_and_siw().filter(Adapter::can_grant)
}

pub(super) fn contents(list: &PageList) -> Result<KVVec<u8>> {
    let mut bytes = KVVec::from_elem(0, list.len(), GFP_KERNEL)?;
    list.read_at(0, &mut bytes).map(|()| bytes)
}

pub(super) fn patterned(range: core::ops::Range<usize>) -> Result<PageList> {
    let mut list = page_list(range)?;
    list.write_at(0, &pattern(list.len())?).map(|()| list)
}

/// Sends a byte, and waits until the other end has it.
pub(super) fn tell(from: &End, to: &End, action: Action) -> Result {
    let sent = from
        .connection
        .run(action.into(), from.buffer(1, 1)?.into(), 20_000);
    sent.result?;
    to.receive().map(drop)
}

fn grant(end: &End, tag: u64) -> Result<IoGrant> {
    Ok(end.connection.grant(tag, page_list(0..64)?, READ_WRITE)?)
}

fn doorbells(end: &End) -> u64 {
    end.connection.snapshot().counters.doorbells
}

/// Has `theirs` write with a key that must be dead, which ends the connection.
fn is_out_of_reach(ours: &End, theirs: &End, remote: Remote, pages: &PageList) -> Result<bool> {
    // iWARP has called a WRITE done by the time that the peer refuses it.
    let _ = theirs.run(Action::Write(remote), theirs.buffer(9, 64)?);
    Ok(ours.failure()? == EKEYREJECTED && contents(pages)?.iter().all(|&byte| byte == 0))
}

/// One I/O, in which the peer reads the pages and then overwrites them.
fn exchange(ours: &End, theirs: &End, pages: PageList, invalidates: bool) -> Result<Remote> {
    let (len, old) = (pages.len(), contents(&pages)?);
    let granted = ours.connection.grant(7, pages, READ_WRITE)?;
    tell(ours, theirs, Action::Send)?;
    let remote = granted.remote();
    let read = theirs.run_on(Action::Read(remote), page_list(0..len)?)?;
    theirs.run_on(Action::Write(remote), page_list(0..len)?)?;
    let reply = match invalidates {
        true => Action::SendInvalidate(remote.rkey),
        false => Action::Send,
    };
    tell(theirs, ours, reply)?;
    let is_kept = ours.has_no_outcome();
    ours.connection.end_grant(granted);
    let (tag, result, pages) = ours.next_with_pages()?;
    result?;
    let is_right = contents(&read)? == old && contents(&pages)?.iter().all(|&byte| byte == 0);
    (is_kept && tag == 7 && is_right)
        .then_some(remote)
        .ok_or(EBADMSG)
}

#[kunit_tests(ferry_grants)]
mod tests {
    use super::*;
    use kernel::time::{
        delay::fsleep,
        Delta, //
    };

    #[test]
    fn the_peer_reaches_the_pages_under_a_new_key_each_time() -> Result {
        for adapter in granting() {
            let (ours, theirs) = adapter.pair(Config {
                max_grants: 1,
                ..GRANTING
            })?;
            let limits = *ours.connection.domain()?.device().limits();
            let (ragged, mut last) = (usize::from(!limits.bounces), 0);
            for (range, invalidates) in [
                (100..200, true),
                (0..3 * PAGE_SIZE, false),
                (ragged..2 * PAGE_SIZE - ragged, true),
            ] {
                let remote = exchange(&ours, &theirs, patterned(range)?, invalidates)?;
                assert!(remote.rkey != last);
                assert!(remote.address < PAGE_SIZE as u64 || limits.provider.name.is_none());
                last = remote.rkey;
            }
        }
        Ok(())
    }

    #[test]
    fn one_doorbell_registers_and_the_peers_invalidation_needs_none() -> Result {
        for adapter in Adapter::fixed().filter(Adapter::can_grant) {
            let (ours, theirs) = adapter.pair(GRANTING)?;
            let (before, granted) = (doorbells(&ours), grant(&ours, 1)?);
            ours.connection.post_queued();
            tell(&ours, &theirs, Action::Send)?;
            let key = granted.remote().rkey;
            tell(&theirs, &ours, Action::SendInvalidate(key))?;
            ours.connection.end_grant(granted);
            assert_eq!(ours.next_sent()?, (1, Ok(())));
            assert_eq!(doorbells(&ours), before + 1);
        }
        Ok(())
    }

    #[test]
    fn a_resend_does_not_repeat_a_registration() -> Result {
        for adapter in Adapter::fixed().filter(Adapter::can_grant) {
            let (ours, theirs) = adapter.pair(Config {
                max_message: MESSAGE_SIZE as u32,
                ..GRANTING
            })?;
            // The last finds no receive, and is sent again and again.
            (0..=GRANTING.recv_depth as u8).try_for_each(|tag| ours.send(tag))?;
            for tag in 0..GRANTING.recv_depth {
                assert_eq!(ours.next_sent()?, (tag.into(), Ok(())));
            }
            let granted = grant(&ours, 9)?;
            ours.send(5)?;
            fsleep(Delta::from_millis(50));
            for _ in 0..2 {
                theirs.receive()?;
            }
            assert_eq!(
                [ours.next_sent()?, ours.next_sent()?],
                [(4, Ok(())), (5, Ok(()))]
            );
            theirs.run(Action::Write(granted.remote()), theirs.buffer(9, 64)?)?;
        }
        Ok(())
    }

    #[test]
    fn another_grants_key_does_not_end_this_one() -> Result {
        for adapter in granting() {
            let (ours, theirs) = adapter.pair(GRANTING)?;
            let (first, second) = (grant(&ours, 1)?, grant(&ours, 2)?);
            tell(&ours, &theirs, Action::Send)?;
            tell(&theirs, &ours, Action::SendInvalidate(second.remote().rkey))?;
            ours.connection.end_grant(first);
            let (tag, result, pages) = ours.next_with_pages()?;
            assert_eq!((tag, result), (1, Ok(())));
            assert!(is_out_of_reach(&ours, &theirs, first.remote(), &pages)?);
            assert_eq!(ours.next_sent()?, (2, Err(EKEYREJECTED)));
        }
        Ok(())
    }

    #[test]
    fn a_refusal_gives_the_pages_back_and_room_is_announced() -> Result {
        for adapter in granting() {
            let (ours, theirs) = adapter.pair(GRANTING)?;
            let refusal = |range: core::ops::Range<usize>, rights| -> Result<_> {
                let refused = ours.connection.grant(0, page_list(range.clone())?, rights);
                let refused = refused.err().ok_or(EEXIST)?;
                (refused.payload.len() == range.len())
                    .then_some(refused.error)
                    .ok_or(ENOENT)
            };
            let atomic = Rights {
                remote_atomic: true,
                ..READ_WRITE
            };
            assert_eq!(refusal(0..1, Rights::default())?, EINVAL);
            assert_eq!(refusal(0..1, atomic)?, EOPNOTSUPP);
            assert_eq!(refusal(0..3 * PAGE_SIZE + 1, READ_WRITE)?, ERANGE);
            let (unused, _kept) = (grant(&ours, 1)?, grant(&ours, 2)?);
            assert_eq!(refusal(0..1, READ_WRITE)?, EAGAIN);

            // It is nothing to the peer's connection, and then it is ended twice.
            let _theirs = grant(&theirs, 3)?;
            for end in [&theirs, &ours, &ours] {
                end.connection.end_grant(unused);
            }
            assert_eq!(ours.next_sent()?, (1, Ok(())));
            ours.wait_for_rooms(1)?;
            let _next = grant(&ours, 4)?;
            ours.connection.end_grant(unused);
            tell(&ours, &theirs, Action::Send)?;
            assert!(ours.has_no_outcome() && theirs.has_no_outcome());
        }
        Ok(())
    }

    #[test]
    fn what_cannot_grant_says_so() -> Result {
        let refusal = |adapter: Adapter, config| adapter.end_in(&config, None).err();
        let unsupported = Some(Field::Grants.error(EOPNOTSUPP));
        for adapter in Adapter::fixed().filter(|adapter| !adapter.can_grant()) {
            assert_eq!(refusal(adapter, GRANTING), unsupported);
        }
        let (mut unreliable, mut pageless, mut many) = (GRANTING, GRANTING, GRANTING);
        (unreliable.unreliable, pageless.max_pages, many.max_grants) = (true, 0, 1 << 20);
        assert_eq!(refusal(Adapter::RXE, unreliable), unsupported);
        let no_pages = Some(Field::Pages.error(EINVAL));
        assert_eq!(refusal(Adapter::RXE, pageless), no_pages);
        let field = refusal(Adapter::RXE, many).and_then(|error| error.limit.and(error.field));
        assert_eq!(field, Some(Field::Grants));

        assert_eq!(
            grant(&Adapter::RXE.end(&GRANTING)?, 0).err(),
            Some(ENOTCONN)
        );
        let (ours, _theirs) = Adapter::RXE.pair(SMALL)?;
        assert_eq!(grant(&ours, 0).err(), Some(EOPNOTSUPP));
        Ok(())
    }

    #[test]
    fn a_reset_ends_them_and_renews_the_pool() -> Result {
        for adapter in Adapter::fixed().filter(Adapter::can_grant) {
            let (ours, theirs) = adapter.pair(GRANTING)?;
            if !ours.connection.domain()?.device().features().reset {
                continue;
            }
            let registered = grant(&ours, 1)?;
            tell(&ours, &theirs, Action::Send)?;
            let _waiting = grant(&ours, 2)?;
            ours.connection.reset()?;
            theirs.connection.reset()?;
            for tag in [1, 2] {
                let (got, result, _) = ours.next_with_pages()?;
                assert_eq!((got, result), (tag, Err(ECANCELED)));
            }
            ours.connect_to(&theirs)?;
            theirs.connect_to(&ours)?;
            ours.connection.end_grant(registered);
            for invalidates in [false, true] {
                exchange(&ours, &theirs, patterned(0..64)?, invalidates)?;
            }
        }
        Ok(())
    }

    #[test]
    fn a_closed_connections_key_is_dead_in_its_domain() -> Result {
        for adapter in Adapter::fixed().filter(Adapter::can_grant) {
            let (ours, theirs) = adapter.pair(GRANTING)?;
            let domain = ours.connection.domain()?;
            let (sibling, other) = (adapter.end_in(&SMALL, Some(&domain))?, adapter.end(&SMALL)?);
            sibling.connect_to(&other)?;
            other.connect_to(&sibling)?;
            let granted = grant(&ours, 1)?;
            tell(&ours, &theirs, Action::Send)?;
            other.run(Action::Write(granted.remote()), other.buffer(0, 64)?)?;
            ours.connection.close();
            let (_, result, pages) = ours.next_with_pages()?;
            assert_eq!(result, Err(ECANCELED));
            assert!(is_out_of_reach(&sibling, &other, granted.remote(), &pages)?);
        }
        Ok(())
    }

    #[test]
    fn an_invalidation_does_not_wait_for_the_backlog() -> Result {
        let (ours, theirs) = Adapter::SIW.pair(GRANTING)?;
        let granted = grant(&ours, 100)?;
        // The peer recycles nothing, so the last of these finds no credit.
        for _ in 0..=GRANTING.recv_depth {
            ours.connection.send(0, patterned(0..8)?.into())?;
        }
        for _ in 0..GRANTING.recv_depth {
            assert_eq!(ours.next_sent()?, (0, Ok(())));
        }
        ours.connection.end_grant(granted);
        assert_eq!(ours.next_sent()?, (100, Ok(())));
        assert_eq!(ours.connection.snapshot().backlog, 1);
        drop(theirs);
        Ok(())
    }
}

/// An end-to-end test runs this suite again and again, and has something else fail each time.
#[kunit_tests(ferry_grant_recovery)]
mod recovery_tests {
    use super::*;

    #[test]
    fn granting_works_at_the_second_try_at_the_latest() -> Result {
        let adapter = Adapter::present().last().ok_or(ENODEV)?;
        let attempt = || -> Result {
            let (ours, theirs) = adapter.pair(Config {
                send_depth: 1,
                recv_depth: 2,
                max_grants: 1,
                ..GRANTING
            })?;
            let granted = ours.connection.grant(1, patterned(0..64)?, READ_WRITE)?;
            let sent = ours
                .connection
                .run(Action::Send.into(), patterned(0..8)?.into(), 20_000);
            ours.connection.end_grant(granted);
            // Whatever fails, a grant that was accepted comes back.
            let back = ours.next_sent();
            drop(theirs);
            back.ok().filter(|back| back.0 == 1).ok_or(EBADMSG)?.1?;
            sent.result
        };
        let first = attempt();
        assert!(first != Err(EBADMSG));
        first.or_else(|_| attempt())
    }
}
