// SPDX-License-Identifier: GPL-2.0

//! The call fuzzer: unprivileged threads that share files, under signals, forks and removals.

use std::fs::File;
use std::os::fd::FromRawFd;
use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use rustix::io::{retry_on_intr, Result};
use rustix::process::{kill_process, waitpid, Pid, Signal, WaitOptions};

use super::checked::{Kind, Pair};
use super::ledger::STREAMS;
use super::site::Site;
use super::tally::{called, CALLS};
use super::wild::{Arena, Held, HARMFUL, HARMLESS};
use super::*;
use crate::fixture::*;

/// The files of one site that all threads share.
struct Table {
    site: &'static Site,
    pairs: [Mutex<Option<Arc<Pair>>>; 2],
    wild: [Mutex<Arc<Held>>; 4],
}

struct Caller {
    rng: Rng,
    stream: usize,
    /// How many times rarer the slow steps are than on the stock kernel.
    thrift: u32,
    arena: Arena,
    /// Shorter than any checked message.
    torn: Memory,
}

fn open_at(site: &'static Site) -> Arc<Held> {
    let file = Ferry::open();
    file.set_nonblocking(true);
    Arc::new(Held::new(file, site))
}

/// Puts both ends of a session next to each other, since wild calls seldom make one by themselves.
fn add_wild_session(table: &Table) -> Result<()> {
    let config = ferry_config {
        window: 1,
        outage_ms: 2000,
        ..SMALL
    };
    let listener = Ferry::open();
    listener.set_nonblocking(true);
    listener.listen(short_listen(&table.site.wild_ip, config, FERRY_SESSION))?;
    let port = listener.addresses().local.port;
    table.site.wild_port.store(port, SeqCst);
    let ends = [
        listener.caller(session_dial(&listener, config))?,
        listener.accept()?,
    ];
    for (place, file) in table.wild.iter().zip(ends) {
        file.set_nonblocking(true);
        let new = Arc::new(Held::new(file, table.site));
        let old = std::mem::replace(&mut *place.lock().unwrap(), new);
        drop(old);
    }
    tally::RESULTS.add("sessions", "made", 1);
    Ok(())
}

impl Caller {
    /// Making and ending connections costs a thousand times what a refusal does, so it is rare.
    fn step(&mut self, table: &Table) {
        type Step = fn(&mut Caller, &Table);
        let steps: [(u32, Step); 6] = [
            (4000 * self.thrift, Self::use_pair),
            (6000 * self.thrift, Self::use_wild),
            (20, |this, table| {
                this.replace_wild(table, open_at(table.site))
            }),
            (8, |_, table| _ = add_wild_session(table)),
            (4, Self::replace_pair),
            (2, Self::fork),
        ];
        pick(&mut self.rng, &steps)(self, table);
    }

    /// Now and then lets the file wait, for other threads too. Only a signal may end that.
    fn perhaps_blocking(&mut self, file: &Ferry, call: impl FnOnce(&mut Self)) {
        if !one_in(&mut self.rng, 300 * self.thrift) {
            return call(self);
        }
        file.set_nonblocking(false);
        call(self);
        file.set_nonblocking(true);
    }

    /// The last thread to let go of a pair settles it.
    fn release(&mut self, pair: Option<Arc<Pair>>) {
        if let Some(pair) = pair.and_then(Arc::into_inner) {
            pair.settle(&mut self.rng);
        }
    }

    fn new_pair(&mut self, site: &'static Site) -> Option<Arc<Pair>> {
        let stay = site.stay()?;
        let kind = Kind::any(&mut self.rng, stay);
        Pair::new(&mut self.rng, stay, kind).map(Arc::new)
    }

    fn replace_pair(&mut self, table: &Table) {
        let old = self
            .rng
            .choice(&table.pairs)
            .unwrap()
            .lock()
            .unwrap()
            .take();
        self.release(old);
    }

    fn use_pair(&mut self, table: &Table) {
        let Ok(mut place) = self.rng.choice(&table.pairs).unwrap().try_lock() else {
            return;
        };
        if place.is_none() {
            *place = self.new_pair(table.site);
        }
        let Some(pair) = place.clone() else { return };
        place.take_if(|pair| pair.stay.is_over() && one_in(&mut self.rng, 100));
        drop(place);

        let (end, peer) = pair.any_end(&mut self.rng);
        let file = &end.held.file;
        self.perhaps_blocking(
            file,
            |Self {
                 rng,
                 stream,
                 arena,
                 torn,
                 ..
             }| match rng.u32(..1000) {
                0..35 => end.write(rng, *stream, peer),
                35..47 => end.submit(rng, *stream, peer),
                47..230 => end.read(rng),
                230..380 => end.reap(rng),
                380..420 => end.fault(rng, torn),
                420..422 => _ = end.allow(called("fsync", file.fsync()), &[]),
                422..550 => _ = called("poll", file.try_events()),
                _ => {
                    let (name, command) = pick(rng, &HARMLESS);
                    _ = called(name, arena.ioctl(rng, command, &end.held, &peer.held));
                }
            },
        );
        self.release(Some(pair));
    }

    /// A file, and the one next to it.
    fn any_wild(&mut self, table: &Table) -> [Arc<Held>; 2] {
        let index = self.rng.usize(..table.wild.len());
        [index, index ^ 1].map(|index| table.wild[index].lock().unwrap().clone())
    }

    fn replace_wild(&mut self, table: &Table, new: Arc<Held>) {
        let place = self.rng.choice(&table.wild).unwrap();
        let old = std::mem::replace(&mut *place.lock().unwrap(), new);
        drop(old);
        CALLS.add("close", "ok", 1);
    }

    fn wild_call(&mut self, held: &Held, partner: &Held) -> (&'static str, Result<usize>) {
        let (rng, file) = (&mut self.rng, &held.file);
        let (name, command) = match rng.u32(..1000) {
            0..150 => return self.arena.transfer(rng, held),
            150..220 => return ("poll", file.try_events().map(|_| 0)),
            220..224 => return ("fsync", file.fsync().map(|()| 0)),
            224..450 => pick(rng, &HARMFUL),
            450..510 => return self.arena.stream_call(rng, held),
            510..513 => return ("io_uring", self.arena.through_a_ring(rng, held)),
            _ => pick(rng, &HARMLESS),
        };
        (name, self.arena.ioctl(rng, command, held, partner))
    }

    fn use_wild(&mut self, table: &Table) {
        let [held, partner] = self.any_wild(table);
        self.perhaps_blocking(&held.file, |this| {
            let (name, result) = this.wild_call(&held, &partner);
            if let ("accept", Ok(descriptor)) = (name, called(name, result)) {
                // SAFETY: The descriptor is new.
                let file = Ferry::from(unsafe { File::from_raw_fd(descriptor as i32) });
                file.set_nonblocking(true);
                this.replace_wild(table, Arc::new(Held::new(file, table.site)));
            }
        });
    }

    /// A child inherits every file, makes calls that are not counted, and is killed in their midst.
    fn fork(&mut self, table: &Table) {
        let [held, partner] = self.any_wild(table);
        // SAFETY: The child waits for no lock but the allocator's, which the C library hands over.
        let Some(child) = Pid::from_raw(checked(unsafe { libc::fork() }.into()).unwrap() as i32)
        else {
            // Not for ever: siw discards the signals of a task that has to wait for it.
            (0..10_000).for_each(|_| _ = self.wild_call(&held, &partner));
            // SAFETY: It only ends the process.
            unsafe { libc::_exit(0) }
        };
        sleep_ms(self.rng.u64(..40));
        kill_process(child, Signal::KILL).unwrap();
        let (_, status) = retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()))
            .unwrap()
            .unwrap();
        let killed = status.terminating_signal() == Some(libc::SIGKILL);
        assert!(killed || status.exit_status() == Some(0), "{status:?}");
        tally::RESULTS.add("processes", "forked", 1);
    }
}

/// Signals the threads until they have ended, and fails if one stops taking steps.
fn pester(mut rng: Rng, threads: Vec<thread::JoinHandle<()>>, steps: &[AtomicU64]) {
    const STUCK: Duration = Duration::from_secs(100);
    let mut seen = vec![(0, Instant::now()); threads.len()];
    while !threads.iter().all(thread::JoinHandle::is_finished) {
        let index = rng.usize(..threads.len());
        let count = steps[index].load(SeqCst);
        if count != seen[index].0 || threads[index].is_finished() {
            seen[index] = (count, Instant::now());
        } else if seen[index].1.elapsed() > STUCK {
            show_blocked_tasks();
            panic!("a call does not return");
        }
        let signal = pick(&mut rng, &[(3, libc::SIGUSR1), (1, libc::SIGUSR2)]);
        // SAFETY: The thread has not been joined.
        unsafe { libc::pthread_kill(threads[index].as_pthread_t(), signal) };
        sleep_ms(15);
    }
}

/// A call that has not yet succeeded, of those without which the rest would only be refused.
pub fn always_refused() -> Option<&'static str> {
    let mut vital = "create connect listen write read register submit reap".split(' ');
    vital.find(|kind| CALLS.count(kind, "ok") == 0)
}

/// Timing decides which call finds a new file, so a short run can miss one by chance.
fn is_enough(calls: u64) -> bool {
    const BEYOND_CHANCE: u64 = 150_000;
    let made = CALLS.total();
    made >= calls && (made >= BEYOND_CHANCE || always_refused().is_none())
}

/// Makes at least `calls` calls, and removes a device `removals` times among them.
pub fn fuzz(mut rng: Rng, calls: u64, removals: u64) {
    let_everybody_open();
    catch_signal(libc::SIGUSR1, 0);
    catch_signal(libc::SIGUSR2, libc::SA_RESTART);
    let sites = Site::all();
    let table = |site| Table {
        site,
        pairs: Default::default(),
        wild: [(); 4].map(|()| Mutex::new(open_at(site))),
    };
    let tables = Arc::new(as_user(NOBODY, || Vec::from_iter(sites.iter().map(table))));
    as_user(NOBODY, || tables.iter().try_for_each(add_wild_session)).expect("a first session");
    let steps = shared([(); STREAMS].map(|()| AtomicU64::new(0)));
    let threads = Vec::from_iter((0..STREAMS).map(|stream| {
        let tables = tables.clone();
        let mut caller = Caller {
            rng: rng.fork(),
            stream,
            thrift: by_kernel(1, 3),
            arena: Arena::new(),
            torn: Memory::cut_short(&[0; 4096], HEADER / 2),
        };
        thread::spawn(move || {
            switch_thread_to(NOBODY);
            while steps[stream].fetch_add(1, SeqCst) % 64 != 0 || !is_enough(calls) {
                let table = caller.rng.choice(&*tables).unwrap();
                caller.step(table);
            }
            for place in tables.iter().flat_map(|table| &table.pairs) {
                let pair = place.lock().unwrap().take();
                caller.release(pair);
            }
        })
    }));
    let pest = thread::spawn(|| pester(rng, threads, steps));

    for (round, site) in (1..=removals).zip(sites.iter().cycle()) {
        while CALLS.total() < calls * round / (removals + 1) {
            sleep_ms(50);
        }
        site.unplug();
        site.plug();
    }
    pest.join().unwrap();
    drop(tables);
    // A mutated time may keep a closed connection lingering for minutes.
    sites.iter().for_each(Site::unplug);
    // A session outlives that.
    abort_draining(&Ferry::open());
}
