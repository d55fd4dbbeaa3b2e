// SPDX-License-Identifier: GPL-2.0

//! A server and its caller, which keeps a call in flight on each of some lanes. The calls of a lane are
//! numbered, so the service sees one that comes twice or never.

#![forbid(unsafe_code)]

#[path = "../../../samples/modules/report.rs"]
mod report;

use core::mem;
use ferry::*;
use kernel::{
    debugfs::{
        Dir,
        File,
        Writer, //
    },
    fmt,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    }, //
};

module! {
    type: LanesModule,
    name: "ferry_call_lanes",
    description: "Ferry test: checked calls without end",
    license: "GPL",
    params: {
        address: u32 {
            default: 0,
            description: "IPv4 address of the first path",
        },
        second: u32 {
            default: 0,
            description: "That of another path, unless it is 0",
        },
        forget: u8 {
            default: 0,
            description: "Never drop the caller, the server or the registration",
        },
    },
}

const PORT: u16 = 7482;

/// Pages that travel in the messages, and pages that are granted.
const LANES: [(Direction, usize); 6] = [
    (Direction::ToServer, 4096),
    (Direction::FromServer, 4096),
    (Direction::ToServer, 20_000),
    (Direction::FromServer, 20_000),
    (Direction::ToServer, 40_000),
    (Direction::FromServer, 40_000),
];

struct Lanes {
    served: [Atomic<u64>; LANES.len()],
    ended: [Atomic<u64>; LANES.len()],
    paths_lost: Atomic<u64>,
    paths_up: Atomic<u64>,
    /// The first failure's.
    errno: Atomic<i32>,
}

/// Each thousandth byte of the pages starts the number of their call.
fn marks(pages: &PageList) -> impl Iterator<Item = usize> {
    (0..pages.len() - size_of::<u64>()).step_by(1000)
}

fn mark(pages: &mut PageList, number: u64) -> Result {
    marks(pages).try_for_each(|at| pages.write_at(at, &(number + at as u64).to_le_bytes()))
}

fn check(pages: &PageList, number: u64) -> Result {
    marks(pages).try_for_each(|at| {
        let mut found = [0; 8];
        pages.read_at(at, &mut found)?;
        (u64::from_le_bytes(found) == number + at as u64)
            .then_some(())
            .ok_or(EBADMSG)
    })
}

impl Service for Lanes {
    fn call(&self, request: &[u8], call: &mut Incoming<'_>) -> Result {
        let [lane, number] = <[u64; 2]>::read_from_bytes(request).map_err(|_| EINVAL)?;
        if self.served[lane as usize].fetch_add(1, Relaxed) != number {
            return Err(EALREADY);
        }
        let (direction, len) = call.bulk().ok_or(EINVAL)?;
        let mut pages = PageList::zeroed(0..len, GFP_KERNEL)?;
        if direction == Direction::ToServer {
            call.fetch(&mut pages)?;
            check(&pages, number)?;
        } else {
            mark(&mut pages, number)?;
            call.deliver(&mut pages)?;
        }
        call.reply(request)
    }
}

impl Lanes {
    fn start(&self, caller: &Caller, lane: usize, mut pages: PageList) -> Result {
        let (number, direction) = (self.ended[lane].load(Relaxed), LANES[lane].0);
        if direction == Direction::ToServer {
            mark(&mut pages, number)?;
        }
        caller.start(Call {
            bulk: Some((direction, pages)),
            tag: lane as u64,
            ..Call::new([lane as u64, number].as_bytes())
        })?;
        Ok(())
    }

    fn go_on(&self, caller: &Caller, ended: Ended<'_>) -> Result {
        let (lane, pages) = (ended.tag as usize, ended.pages.ok_or(EBUSY)?);
        let number = self.ended[lane].load(Relaxed);
        if ended.result? != [ended.tag, number].as_bytes() || ended.moved != pages.len() {
            return Err(EBADMSG);
        }
        check(&pages, number)?;
        self.ended[lane].add(1, Relaxed);
        let snapshot = caller.session().snapshot();
        self.paths_lost.store(snapshot.paths_lost, Relaxed);
        self.paths_up.store(snapshot.paths_up as u64, Relaxed);
        self.start(caller, lane, pages)
    }
}

impl CallHandler for Lanes {
    fn ended(&self, caller: &Caller, ended: Ended<'_>) {
        if let Err(error) = self.go_on(caller, ended) {
            let _ = self.errno.cmpxchg(0, error.to_errno(), Relaxed);
        }
    }
}

struct Report(Arc<Lanes>);

impl Writer for Report {
    fn write(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let errno = Some(self.0.errno.load(Relaxed)).filter(|&errno| errno != 0);
        self.0.ended.iter().try_for_each(|ended| {
            let figures = [
                ("ended", ended.load(Relaxed)),
                ("paths_up", self.0.paths_up.load(Relaxed)),
                ("paths_lost", self.0.paths_lost.load(Relaxed)),
            ];
            report::line(
                f,
                &figures,
                errno.map(|errno| Err(Error::from_errno(errno))),
            )
        })
    }
}

struct LanesModule {
    _report: Pin<KBox<File<Report>>>,
    _kept: Option<(OwnedCaller, CallServer, Registration)>,
}

impl kernel::Module for LanesModule {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let lanes = Lanes {
            served: LANES.map(|_| Atomic::new(0)),
            ended: LANES.map(|_| Atomic::new(0)),
            paths_lost: Atomic::new(0),
            paths_up: Atomic::new(0),
            errno: Atomic::new(0),
        };
        let lanes = Arc::new(lanes, GFP_KERNEL)?;
        let (client, net) = (Registration::new(module)?, NetNamespace::initial());
        let at = |ip: u32| (ip.to_be_bytes(), PORT).into();
        let config = CallConfig {
            depth: 8,
            max_bulk: 40_000,
            workers: 4,
            ..CallConfig::default()
        };
        let server = CallServer::new(&client, &net, &Listen::at(at(0)), &config, lanes.clone())?;
        let dial = Dial::to(at(module_parameters::address.value()));
        let caller = Caller::connect(&client, &net, &dial, &config, lanes.clone())?;
        if let second @ 1.. = module_parameters::second.value() {
            caller.session().add_route(at(second), None)?;
        }
        for (lane, (_, len)) in LANES.into_iter().enumerate() {
            lanes.start(&caller, lane, PageList::zeroed(100..100 + len, GFP_KERNEL)?)?;
        }
        let directory = Dir::new(c"ferry_call_lanes");
        let report = directory.read_only_file(c"report", Report(lanes));
        let report = KBox::pin_init(report, GFP_KERNEL)?;
        let mut kept = Some((caller, server, client));
        if module_parameters::forget.value() != 0 {
            mem::forget(kept.take());
        }
        Ok(Self {
            _report: report,
            _kept: kept,
        })
    }
}
