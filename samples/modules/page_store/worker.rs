// SPDX-License-Identifier: GPL-2.0

//! One CPU's load: it stores pages, fetches them again, and compares their checksums.

use crate::{
    glue::{
        crc32,
        Job, //
    },
    lane::Lane, //
};
use ferry::{
    Action,
    PageList,
    Remote, //
};
use kernel::{
    cpu::CpuId,
    fmt,
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::Mutex,
    time::{
        Instant,
        Monotonic, //
    }, //
};

/// One round in this many polls for its completions. The others leave them to the tasklet.
const POLL_EVERY: u64 = 8;

/// Pages that went one way, and the time from the first post to the last completion of each batch.
#[derive(Default)]
struct Meter {
    pages: u64,
    nanoseconds: u64,
}

impl Meter {
    fn per_second(&self) -> u64 {
        let scaled = self.pages.saturating_mul(1_000_000);
        scaled.checked_div(self.nanoseconds / 1000).unwrap_or(0)
    }
}

#[derive(Default)]
struct Tally {
    /// Where the latest batch was posted.
    cpu: u32,
    writes: Meter,
    reads: Meter,
    verified: u64,
    interrupts_off: u64,
    polled: u64,
    outcome: Option<Result>,
}

#[pin_data]
pub(crate) struct Worker {
    lane: Lane,
    pages: u64,
    batch: usize,
    #[pin]
    tally: Mutex<Tally>,
}

/// Fills `bytes` with the next output of an xorshift generator.
fn fill(bytes: &mut [u8], state: &mut u64) {
    for word in bytes.chunks_exact_mut(size_of::<u64>()) {
        *state ^= *state << 7;
        *state ^= *state >> 9;
        word.copy_from_slice(&state.to_le_bytes());
    }
}

impl Worker {
    pub(crate) fn new(lane: Lane, pages: u64, batch: usize) -> impl PinInit<Self> {
        pin_init!(Self {
            batch: batch.min(lane.capacity()),
            lane,
            pages,
            tally <- new_mutex!(Tally::default()),
        })
    }

    fn exercise(&self) -> Result {
        let mut batch = KVec::with_capacity(self.batch, GFP_KERNEL)?;
        for _ in 0..self.batch {
            let page = PageList::zeroed(0..PAGE_SIZE, GFP_KERNEL)?;
            batch.push_within_capacity(page)?;
        }
        let mut checksums = KVec::from_elem(0, batch.len(), GFP_KERNEL)?;
        let mut bytes = KVec::from_elem(0, PAGE_SIZE, GFP_KERNEL)?;
        let mut generator = !u64::from(CpuId::current().as_u32());

        for (round, done) in (0..).zip((0..self.pages).step_by(batch.len())) {
            let poll = round % POLL_EVERY == 0;
            batch.truncate((self.pages - done) as usize);
            for (page, checksum) in batch.iter_mut().zip(&mut checksums) {
                fill(&mut bytes, &mut generator);
                *checksum = crc32([&bytes[..]]);
                page.write_at(0, &bytes)?;
            }
            self.transfer(Action::Write, &mut batch, poll, |tally| &mut tally.writes)?;

            // From here on, only the server has the data.
            bytes.fill(0);
            for page in &mut batch {
                page.write_at(0, &bytes)?;
            }
            self.transfer(Action::Read, &mut batch, poll, |tally| &mut tally.reads)?;
            for (page, &checksum) in batch.iter().zip(&checksums) {
                page.read_at(0, &mut bytes)?;
                if crc32([&bytes[..]]) != checksum {
                    return Err(EBADMSG);
                }
                self.tally.lock().verified += 1;
            }
        }
        Ok(())
    }

    fn transfer(
        &self,
        action: fn(Remote) -> Action,
        batch: &mut KVec<PageList>,
        poll: bool,
        meter: fn(&mut Tally) -> &mut Meter,
    ) -> Result {
        let start = Instant::<Monotonic>::now();
        let ways = self.lane.transfer(action, batch, poll)?;
        let elapsed = start.elapsed();

        let mut tally = self.tally.lock();
        tally.cpu = CpuId::current().into();
        tally.interrupts_off += ways.interrupts_off;
        tally.polled += ways.polled;
        meter(&mut tally).pages += batch.len() as u64;
        meter(&mut tally).nanoseconds += elapsed.as_nanos().unsigned_abs();
        Ok(())
    }

    /// Writes its line of the report.
    pub(crate) fn report(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tally = self.tally.lock();
        let figures = [
            ("cpu", tally.cpu.into()),
            ("written", tally.writes.pages),
            ("verified", tally.verified),
            ("interrupts_off", tally.interrupts_off),
            ("polled", tally.polled),
            ("writes_per_s", tally.writes.per_second()),
            ("reads_per_s", tally.reads.per_second()),
        ];
        crate::report::line(f, &figures, tally.outcome)
    }
}

impl Job for Worker {
    fn run(&self) {
        let outcome = self.exercise();
        self.tally.lock().outcome = Some(outcome);
    }
}
