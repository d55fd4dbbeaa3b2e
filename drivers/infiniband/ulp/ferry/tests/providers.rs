// SPDX-License-Identifier: GPL-2.0

//! Kernel pages on every provider, where they differ. It is short, since there are many.

use super::{
    memory::{
        page_list,
        pattern,
        too_long,
        EVERYTHING,
        SMALL, //
    },
    testbed::{
        Adapter,
        End, //
    }, //
};
use crate::*;
use core::ops::Range;
use kernel::{
    page::PAGE_SIZE,
    sync::Arc, //
};

/// Within the four pages that erdma can register where DMA bounces, and aligned for hns.
const SHORT: Range<usize> = 128..3 * PAGE_SIZE;
/// More pages than go to any device as segments.
const LONG_LIST: usize = 17;

fn register(end: &End, pages: &Arc<Pages>, range: Range<usize>) -> Result<Region, SetupError> {
    let grant = Grant {
        rights: EVERYTHING,
        base: None,
    };
    end.connection.register_pages(pages, range, &grant)
}

fn region(end: &End, range: Range<usize>) -> Result<(Arc<Pages>, Region)> {
    let pages = Pages::new(end.connection.domain()?.device(), range.end)?;
    let region = register(end, &pages, range)?;
    Ok((pages, region))
}

fn holds_pattern(pages: &Pages, range: Range<usize>) -> Result<bool> {
    let mut bytes = KVVec::from_elem(0, range.len(), GFP_KERNEL)?;
    pages.read(range.start, &mut bytes)?;
    Ok(bytes == pattern(range.len())?)
}

fn with_regions() -> impl Iterator<Item = Adapter> {
    Adapter::all().filter(|adapter| adapter.pages_per_region > 0)
}

#[kunit_tests(ferry_providers)]
mod tests {
    use super::*;

    #[test]
    fn a_region_is_the_pages_that_were_named() -> Result {
        for adapter in with_regions() {
            let (ours, theirs) = adapter.pair(SMALL)?;
            let ((source, from), (copy, into)) = (region(&ours, SHORT)?, region(&ours, SHORT)?);
            let (target, granted) = region(&theirs, SHORT)?;
            source.write(SHORT.start, &pattern(SHORT.len())?)?;
            ours.run(Action::Write(granted.remote()), from.range(0, SHORT.len())?)?;
            ours.run(Action::Read(granted.remote()), into.range(0, SHORT.len())?)?;
            assert!(holds_pattern(&target, SHORT)? && holds_pattern(&copy, SHORT)?);
        }
        Ok(())
    }

    #[test]
    fn a_region_that_would_map_wrongly_is_refused() -> Result {
        for adapter in Adapter::all() {
            let (ours, _theirs) = adapter.pair(SMALL)?;
            ours.run(Action::Send, ours.buffer(1, 1)?)?;
            let (len, expected) = match adapter.pages_per_region {
                0 => (1, EOPNOTSUPP.into()),
                _ => too_long(adapter, 0),
            };
            // The limit is checked first, so the pages need not be there.
            let pages = Pages::new(ours.connection.domain()?.device(), 1)?;
            assert_eq!(register(&ours, &pages, 0..len).err(), Some(expected));
        }
        Ok(())
    }

    #[test]
    fn a_page_list_goes_there_and_back_or_is_refused_at_the_start() -> Result {
        for adapter in with_regions() {
            let pair = |pages: usize| {
                let max_pages = pages as u32;
                adapter.pair(Config {
                    max_pages,
                    send_depth: 1,
                    ..SMALL
                })
            };
            let mut count = LONG_LIST;
            if !adapter.invalidates || adapter.pages_per_region < count {
                assert_eq!(pair(count).err(), Some(ERANGE));
                count = 3;
            }
            let ((ours, theirs), all) = (pair(count)?, 0..count * PAGE_SIZE);
            let (target, granted) = region(&theirs, all.clone())?;
            let (mut from, bytes) = (page_list(all.clone())?, pattern(all.len())?);
            from.write_at(0, &bytes)?;
            ours.run_on(Action::Write(granted.remote()), from)?;
            assert!(holds_pattern(&target, all.clone())?);
            // The second finds the region as the first has left it.
            for _ in 0..2 {
                let into = ours.run_on(Action::Read(granted.remote()), page_list(all.clone())?)?;
                let mut back = KVVec::from_elem(0, all.len(), GFP_KERNEL)?;
                into.read_at(0, &mut back)?;
                assert!(back == bytes);
            }
        }
        Ok(())
    }

    #[test]
    fn an_invalidation_waits_for_those_that_use_the_region() -> Result {
        for adapter in with_regions() {
            let (ours, theirs) = adapter.pair(SMALL)?;
            let ((source, from), (target, granted)) =
                (region(&ours, SHORT)?, region(&theirs, SHORT)?);
            source.write(SHORT.start, &pattern(SHORT.len())?)?;
            let (range, write) = (from.range(0, SHORT.len())?, Action::Write(granted.remote()));
            // Both are queued before either is posted.
            let queued = [write, Action::Invalidate].map(|action| {
                let queued = ours
                    .connection
                    .queue(0, action.into(), range.clone().into());
                queued.map_err(|refused| refused.error)
            });
            let offered = adapter.invalidates.then_some(()).ok_or(EOPNOTSUPP);
            assert_eq!(queued, [Ok(()), offered]);
            ours.connection.flush()?;
            assert!(holds_pattern(&target, SHORT)?);
        }
        Ok(())
    }
}
