// SPDX-License-Identifier: GPL-2.0

//! Grants, messages of pages and the peer's doings in any order, against a list of what is out.

use super::{
    grants::{
        contents,
        granting,
        tell,
        GRANTING,
        READ_WRITE, //
    },
    memory::page_list,
    testbed::{
        Adapter,
        End, //
    }, //
};
use crate::{
    os::property::{
        agree,
        Rng, //
    },
    *, //
};

/// More than fit in one chain.
const GRANTS: usize = 20;
const LEN: usize = 8;

struct Out {
    grant: IoGrant,
    tag: u64,
    /// What its pages should hold.
    byte: u8,
    /// Whether the peer has had a message since, and has not invalidated it.
    is_usable: bool,
    is_told: bool,
}

struct Model {
    ours: End,
    theirs: End,
    out: KVec<Out>,
    ended: KVec<IoGrant>,
}

impl Model {
    fn grant(&mut self, tag: u64) -> Result {
        let granted = self
            .ours
            .connection
            .grant(tag, page_list(0..LEN)?, READ_WRITE);
        let full = (self.out.len() == GRANTS).then_some(EAGAIN);
        agree(granted.as_ref().err().map(|refused| refused.error), full)?;
        let Ok(grant) = granted else { return Ok(()) };
        let out = Out {
            grant,
            tag,
            byte: 0,
            is_usable: false,
            is_told: false,
        };
        Ok(self.out.push(out, GFP_KERNEL)?)
    }

    fn command(&mut self, byte: u8) -> Result {
        let mut pages = page_list(0..LEN)?;
        pages.write_at(0, &[byte; LEN])?;
        self.ours.run_on(Action::Send, pages)?;
        for out in self.out.iter_mut().filter(|out| !out.is_told) {
            (out.is_told, out.is_usable) = (true, true);
        }
        agree(&*self.theirs.receive()?, &[byte; LEN])
    }

    fn write(&mut self, index: usize, byte: u8, invalidates: bool) -> Result {
        let Some(out) = self.out.get_mut(index).filter(|out| out.is_usable) else {
            return Ok(());
        };
        let (remote, theirs) = (out.grant.remote(), &self.theirs);
        theirs.run(Action::Write(remote), theirs.buffer(byte, LEN)?)?;
        (out.byte, out.is_usable) = (byte, !invalidates);
        let reply = match invalidates {
            true => Action::SendInvalidate(remote.rkey),
            false => Action::Send,
        };
        tell(theirs, &self.ours, reply)
    }

    /// Takes back those from `first` on, in any order.
    fn expect_back(&mut self, first: usize, outcome: Result) -> Result {
        while self.out.len() > first {
            let (tag, result, pages) = self.ours.next_with_pages()?;
            let index = self.out.iter().position(|out| out.tag == tag);
            let out = self
                .out
                .remove(index.filter(|&at| at >= first).ok_or(EEXIST)?)?;
            agree((result, &*contents(&pages)?), (outcome, &[out.byte; LEN]))?;
            self.ended.push(out.grant, GFP_KERNEL)?;
        }
        Ok(())
    }

    fn step(&mut self, rng: &mut Rng, step: u64) -> Result {
        let (index, byte) = (rng.below(self.out.len().max(1) as u64) as usize, step as u8);
        match rng.below(8) {
            0 | 1 => (0..=rng.below(GRANTS as u64)).try_for_each(|n| self.grant(step * 100 + n)),
            2 | 3 => self.command(byte),
            4 | 5 => self.write(index, byte, rng.below(2) == 0),
            6 => {
                let ending = self.out.iter().skip(index);
                ending.for_each(|out| self.ours.connection.end_grant(out.grant));
                self.expect_back(index, Ok(()))
            }
            _ => {
                let stale = self.ended.iter();
                stale.for_each(|&grant| self.ours.connection.end_grant(grant));
                agree(self.ours.has_no_outcome(), true)
            }
        }
    }
}

fn follows_the_model(adapter: Adapter, rng: &mut Rng) -> Result {
    let (ours, theirs) = adapter.pair(Config {
        max_grants: GRANTS as u32,
        send_depth: 1 + rng.below(4) as u32,
        ..GRANTING
    })?;
    let mut model = Model {
        ours,
        theirs,
        out: KVec::new(),
        ended: KVec::new(),
    };
    (1..=40).try_for_each(|step| model.step(rng, step))?;
    model.ours.connection.close();
    model.expect_back(0, Err(ECANCELED))
}

#[kunit_tests(ferry_grant_sequences)]
mod tests {
    use super::*;

    #[test]
    fn any_sequence_of_calls_follows_the_model() -> Result {
        granting().try_for_each(|adapter| Rng::check(3, |rng| follows_the_model(adapter, rng)))
    }
}
