// SPDX-License-Identifier: GPL-2.0

//! Regions of kernel pages, which only the API can reach, on real devices.

use super::testbed::{
    Adapter,
    End, //
};
use crate::*;
use kernel::{
    page::PAGE_SIZE,
    sizes::{
        SZ_1G,
        SZ_64K, //
    },
    sync::Arc, //
};

pub(super) const SMALL: Config = Config {
    max_message: 64,
    send_depth: 4,
    recv_depth: 4,
    backlog: 4,
    poll_budget: 0,
    linger_ms: 100,
    peer_timeout_ms: 0,
    raw: false,
    max_segments: 0,
    unreliable: false,
    receive_only: false,
    shared: false,
    max_pages: 0,
    max_grants: 0,
    completion_vector: None,
    busy_poll_us: 0,
    io_mode: crate::IoMode::Messages,
    purpose: crate::Purpose::Plain,
};

pub(super) const EVERYTHING: Rights = Rights {
    local_write: true,
    remote_read: true,
    remote_write: true,
    remote_atomic: false,
};

/// Starts in the middle of a page, and crosses from one chunk into the next.
const SPAN: core::ops::Range<usize> = 100..70_000;

fn region(end: &End, rights: Rights) -> Result<(Arc<Pages>, Region)> {
    let pages = Pages::new(end.connection.domain()?.device(), SPAN.end + 1)?;
    let region = end
        .connection
        .register_pages(&pages, SPAN, &Grant { rights, base: None })?;
    Ok((pages, region))
}

/// The first length that is too much for a region `offset` bytes into a page, and its refusal.
pub(super) fn too_long(adapter: Adapter, offset: u64) -> (usize, SetupError) {
    // These two list more than they advertise.
    let is_software = [Adapter::RXE, Adapter::SIW]
        .map(|it| it.name)
        .contains(&adapter.name);
    let limit = match (is_software, offset) {
        (true, 0) => Limit::Ferry(SZ_1G as u64),
        (true, _) => Limit::Device(SZ_1G as u64 - offset),
        (false, _) => Limit::Device((adapter.pages_per_region * PAGE_SIZE) as u64 - offset),
    };
    (limit.value() as usize + 1, limit.refusal(Field::Length))
}

fn byte_at(pages: &Pages, offset: usize) -> Result<u8> {
    let mut byte = [0];
    pages.read(offset, &mut byte).map(|()| byte[0])
}

fn word_at(pages: &Pages, offset: usize) -> Result<u64> {
    let mut word = [0; 8];
    pages
        .read(offset, &mut word)
        .map(|()| u64::from_ne_bytes(word))
}

pub(super) fn page_list(range: core::ops::Range<usize>) -> Result<PageList> {
    PageList::zeroed(range, GFP_KERNEL)
}

pub(super) fn pattern(len: usize) -> Result<KVVec<u8>> {
    let mut pattern = KVVec::from_elem(0, len, GFP_KERNEL)?;
    (0..)
        .zip(pattern.iter_mut())
        .for_each(|(place, byte): (u32, _)| *byte = (place % 251) as u8 + 1);
    Ok(pattern)
}

/// Writes a pattern across, and reads it back into other pages.
fn write_and_read_back(ours: &End, (target, granted): &(Arc<Pages>, Region)) -> Result<bool> {
    let local = Rights {
        local_write: true,
        ..Rights::default()
    };
    let ((source, from), (copy, into)) = (region(ours, Rights::default())?, region(ours, local)?);
    let pattern = pattern(SPAN.len())?;
    source.write(SPAN.start, &pattern)?;

    ours.run(Action::Write(granted.remote()), from.range(0, SPAN.len())?)?;
    ours.run(Action::Read(granted.remote()), into.range(0, SPAN.len())?)?;
    let mut back = KVVec::from_elem(0, SPAN.len(), GFP_KERNEL)?;
    copy.read(SPAN.start, &mut back)?;
    let guards = [byte_at(target, SPAN.start - 1)?, byte_at(target, SPAN.end)?];
    Ok(back == pattern && byte_at(target, SPAN.start)? == 1 && guards == [0, 0])
}

#[kunit_tests(ferry_memory)]
mod tests {
    use super::*;

    #[test]
    fn a_region_is_granted_before_connecting_and_outlives_a_reset() -> Result {
        for adapter in Adapter::fixed() {
            let (ours, theirs) = (adapter.end(&SMALL)?, adapter.end(&SMALL)?);
            let target = region(&theirs, EVERYTHING)?;
            assert_eq!(target.1.remote().address, SPAN.start as u64);
            for _ in 0..2 {
                ours.connect_to(&theirs)?;
                theirs.connect_to(&ours)?;
                assert!(write_and_read_back(&ours, &target)?);
                if !ours.connection.domain()?.device().features().reset {
                    break;
                }
                ours.connection.reset()?;
                theirs.connection.reset()?;
            }
        }
        Ok(())
    }

    #[test]
    fn on_iwarp_the_connection_registers() -> Result {
        for adapter in Iterator::chain(
            [Adapter::SIW].into_iter(),
            Adapter::all().filter(|adapter| adapter.iwarp),
        ) {
            let (ours, theirs) = adapter.pair(SMALL)?;
            assert!(write_and_read_back(&ours, &region(&theirs, EVERYTHING)?)?);
            let domain = ours.connection.domain()?;
            let alone =
                domain.register_pages(&Pages::new(domain.device(), 1)?, 0..1, &Grant::default());
            assert_eq!(alone.err(), Some(EOPNOTSUPP.into()));

            let most = adapter.pages_per_region * PAGE_SIZE;
            let pages = Pages::new(domain.device(), most + 1)?;
            let register = |range| {
                ours.connection
                    .register_pages(&pages, range, &Grant::default())
            };
            assert!(register(0..most).is_ok());
            let (len, refusal) = too_long(adapter, 0);
            assert_eq!(register(0..len).err(), Some(refusal));
        }
        Ok(())
    }

    #[test]
    fn a_region_is_longer_than_rxe_and_siw_advertise() -> Result {
        for adapter in [Adapter::RXE, Adapter::SIW] {
            let (ours, theirs) = adapter.pair(SMALL)?;
            let range = 100..adapter.pages_per_region * PAGE_SIZE + SPAN.len();
            let pages = Pages::new(theirs.connection.domain()?.device(), range.end)?;
            let grant = Grant {
                rights: EVERYTHING,
                base: None,
            };
            let granted = (theirs.connection).register_pages(&pages, range.clone(), &grant)?;
            let mut last = granted.remote();
            last.address += range.len() as u64 - 1;
            let (copy, into) = region(&ours, EVERYTHING)?;
            pages.write(range.end - 1, &[7])?;
            ours.run(Action::Read(last), into.range(0, 1)?)?;
            assert_eq!(byte_at(&copy, SPAN.start)?, 7);
        }
        Ok(())
    }

    #[test]
    fn siw_gathers_only_what_it_gets_right() -> Result {
        const CHUNKS: usize = 16;
        let (ours, theirs) = Adapter::SIW.pair(SMALL)?;
        let (len, (_target, granted)) = (CHUNKS * SZ_64K, region(&theirs, EVERYTHING)?);
        let pages = Pages::new(ours.connection.domain()?.device(), len)?;
        pages.write(0, &pattern(len)?)?;
        let source = (ours.connection).register_pages(&pages, 0..len, &Grant::default())?;
        let (copy, into) = region(&ours, EVERYTHING)?;
        for (first, second) in [
            (100, 0),
            (0, len - 64),
            (len - 200, len - 64),
            (len - 64, 0),
        ] {
            let mut ranges = KVec::new();
            for offset in [first, second] {
                ranges.push(source.range(offset, 64)?, GFP_KERNEL)?;
            }
            let payload = Payload {
                ranges: Ranges::Many(ranges),
                ..Payload::default()
            };
            let written = ours.run(Action::Write(granted.remote()), payload);
            // That one is sound only if all the chunks happen to adjoin.
            if first == len - 64 && written == Err(EOPNOTSUPP) {
                continue;
            }
            written?;
            ours.run(Action::Read(granted.remote()), into.range(0, 128)?)?;
            let seen = [
                word_at(&copy, SPAN.start)?,
                word_at(&copy, SPAN.start + 64)?,
            ];
            assert_eq!(seen, [word_at(&pages, first)?, word_at(&pages, second)?]);
        }
        Ok(())
    }

    #[test]
    fn atomics_work_or_are_refused_before_the_device_sees_them() -> Result {
        for adapter in Adapter::all() {
            let (ours, theirs) = adapter.pair(SMALL)?;
            let features = *ours.connection.domain()?.device().features();
            let rights = Rights {
                remote_atomic: features.serve_atomic,
                ..EVERYTHING
            };
            let ((target, granted), (old, into)) =
                (region(&theirs, rights)?, region(&ours, EVERYTHING)?);
            let (mut word, place) = (granted.remote(), SPAN.start.next_multiple_of(8));
            word.address = place as u64;
            let result = into.range(place - SPAN.start, 8)?;
            let added = ours.run(Action::FetchAdd(word, 5), result.clone());
            if !features.atomic {
                assert_eq!(added, Err(EOPNOTSUPP));
                continue;
            }
            added?;
            ours.run(Action::CompareSwap(word, 5, 9), result)?;
            assert_eq!([word_at(&old, place)?, word_at(&target, place)?], [5, 9]);
        }
        Ok(())
    }

    #[test]
    fn page_lists_go_there_and_back() -> Result {
        for adapter in Adapter::all() {
            let (ours, theirs) = adapter.pair(Config {
                max_pages: 16,
                send_depth: 1,
                ..SMALL
            })?;
            let (_target, granted) = region(&theirs, EVERYTHING)?;
            // Bounce buffers do not keep parts of pages together, so Ferry refuses such a list.
            let ragged = usize::from(!ours.connection.domain()?.device().limits().bounces);
            // The longer ones need the one fast registration, again and again.
            for range in [
                100..200,
                0..2 * PAGE_SIZE,
                ragged..16 * PAGE_SIZE - ragged,
                0..15 * PAGE_SIZE,
            ] {
                let (mut from, mut bytes) = (page_list(range.clone())?, pattern(range.len())?);
                bytes.reverse();
                from.write_at(0, &bytes)?;
                ours.run_on(Action::Write(granted.remote()), from)?;
                let into = ours.run_on(Action::Read(granted.remote()), page_list(range)?)?;
                let mut back = KVVec::from_elem(0, bytes.len(), GFP_KERNEL)?;
                into.read_at(0, &mut back)?;
                assert!(back == bytes);
            }
        }
        Ok(())
    }

    #[test]
    fn each_registration_has_a_new_key_and_its_limits() -> Result {
        for adapter in Adapter::fixed() {
            let end = adapter.end(&SMALL)?;
            let domain = end.connection.domain()?;
            let most = adapter.pages_per_region * PAGE_SIZE;
            // qedr's limit is more than there are bounce buffers for.
            let large = most.min(512 * PAGE_SIZE);
            let pages = Pages::new(domain.device(), large + 1)?;
            let register = |range, base| {
                let rights = EVERYTHING;
                domain.register_pages(&pages, range, &Grant { rights, base })
            };
            let mut last = 0;
            for _ in 0..200 {
                let rkey = register(0..1, Some(0))?.remote().rkey;
                assert!(last == 0 || rkey as u8 != last as u8);
                last = rkey;
            }
            assert_eq!(
                register(1..2, Some(0)).err(),
                Some(Field::Base.error(EINVAL))
            );
            assert!(register(0..large, None).is_ok());
            let (len, refusal) = too_long(adapter, 1);
            assert_eq!(register(1..1 + len, None).err(), Some(refusal));
        }
        Ok(())
    }

    #[test]
    fn the_private_queue_pair_is_rebuilt_after_an_error() -> Result {
        for adapter in Adapter::fixed() {
            let end = adapter.end(&SMALL)?;
            let (domain, _first) = (end.connection.domain()?, region(&end, EVERYTHING)?);
            domain.break_registrar()?;
            assert_eq!(region(&end, EVERYTHING).err(), Some(EIO));
            region(&end, EVERYTHING).map(drop)?;
        }
        Ok(())
    }

    #[test]
    fn a_key_that_is_revoked_or_invalidated_reaches_nothing() -> Result {
        for adapter in Adapter::all() {
            for way in 0..3 {
                let (ours, theirs) = adapter.pair(Config { raw: true, ..SMALL })?;
                let (target, granted) = region(&theirs, EVERYTHING)?;
                let remote = granted.remote();
                let kept = (way != 0).then_some(granted);
                match (way, &kept) {
                    (_, None) => {}
                    (1, Some(kept)) => kept
                        .keys()
                        .try_for_each(|key| theirs.run(Action::Invalidate, key))?,
                    _ => {
                        ours.run(Action::SendInvalidate(remote.rkey), ours.buffer(1, 1)?)?;
                        assert_eq!(theirs.next_extra()?, Extra::Invalidated(remote.rkey));
                    }
                }
                // iWARP has called a WRITE done by the time that the peer refuses it.
                let outcome = if adapter.iwarp {
                    Ok(())
                } else {
                    Err(EKEYREJECTED)
                };
                assert_eq!(ours.run(Action::Write(remote), ours.buffer(9, 1)?), outcome);
                assert_eq!(theirs.failure()?, EKEYREJECTED);
                assert_eq!(byte_at(&target, SPAN.start)?, 0);
            }
        }
        Ok(())
    }

    #[test]
    fn a_bad_range_is_refused_and_the_connection_lives() -> Result {
        for adapter in Adapter::all() {
            let (ours, theirs) = adapter.pair(SMALL)?;
            let (_pages, read_only) = region(&ours, Rights::default())?;
            let (_pages, foreign) = region(&theirs, EVERYTHING)?;
            let (there, range) = (foreign.remote(), read_only.range(0, 8)?);
            assert_eq!(read_only.range(1, SPAN.len()).err(), Some(ERANGE));
            assert_eq!(ours.run(Action::Read(there), range.clone()), Err(EACCES));
            assert_eq!(
                ours.run(Action::Write(there), foreign.range(0, 8)?),
                Err(EINVAL)
            );
            assert_eq!(ours.run(Action::Register, range.clone()), Err(EINVAL));
            let (value, len) = (0x01020304, 8);
            let written = ours.run(Action::WriteImmediate(there, value), range.clone());
            if adapter.iwarp {
                assert_eq!(written, Err(EOPNOTSUPP));
                ours.run(Action::Write(there), range.clone())?;
            } else {
                written?;
                assert_eq!(theirs.next_extra()?, Extra::Written { value, len });
            }
            drop(read_only);
            assert_eq!(ours.run(Action::Write(there), range), Err(ENOENT));
        }
        Ok(())
    }
}

/// An end-to-end test runs this suite again and again, and has a different verb fail each time.
#[kunit_tests(ferry_recovery)]
mod recovery_tests {
    use super::*;

    #[test]
    fn registering_works_at_the_second_try_at_the_latest() -> Result {
        let adapter = Adapter::present().last().ok_or(ENODEV)?;
        let attempt = || -> Result<bool> {
            let (ours, theirs) = adapter.pair(SMALL)?;
            let (target, granted) = region(&theirs, EVERYTHING)?;
            ours.run(Action::Write(granted.remote()), ours.buffer(7, 1)?)?;
            Ok(byte_at(&target, SPAN.start)? == 7)
        };
        let first = attempt();
        // iWARP calls a WRITE done that its peer, which has just failed, does not take.
        assert!(first != Ok(false) || adapter.iwarp);
        assert!(first == Ok(true) || attempt()?);
        Ok(())
    }
}
