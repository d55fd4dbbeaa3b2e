// SPDX-License-Identifier: GPL-2.0

//! Messages from a caller's pages. On iWARP they take the paced wire, and elsewhere the raw.

use super::{
    grants::patterned,
    memory::{
        pattern,
        SMALL, //
    },
    testbed::Adapter, //
};
use crate::*;
use kernel::page::PAGE_SIZE;

#[kunit_tests(ferry_page_sends)]
mod tests {
    use super::*;

    #[test]
    fn pages_follow_their_header() -> Result {
        for adapter in Adapter::all_and_siw() {
            // More than go to any device as segments, where a region can stand for them.
            let most = match adapter.pages_per_region {
                17.. if adapter.invalidates => 17,
                _ => 3,
            };
            let (ours, theirs) = adapter.pair(Config {
                max_message: (most * PAGE_SIZE + 16) as u32,
                max_pages: most as u32,
                send_depth: 1,
                recv_depth: 2,
                ..SMALL
            })?;
            for (header, range) in [
                (0, 100..200),
                (16, 0..PAGE_SIZE),
                (16, 0..most * PAGE_SIZE),
                (0, 0..most * PAGE_SIZE),
            ] {
                let payload = Payload {
                    header: (header > 0).then(|| ours.buffer(0, header)).transpose()?,
                    ..patterned(range.clone())?.into()
                };
                ours.run(Action::Send, payload)?;
                let message = theirs.receive()?;
                assert!(message[..header].iter().all(|&byte| byte == 0));
                assert!(message[header..] == *pattern(range.len())?);
            }
            let too_long = Payload {
                header: Some(ours.buffer(0, 17)?),
                ..patterned(0..most * PAGE_SIZE)?.into()
            };
            assert_eq!(ours.run(Action::Send, too_long), Err(EMSGSIZE));
        }
        Ok(())
    }
}
