// SPDX-License-Identifier: GPL-2.0

//! Runs each test in a process of its own, with a deadline, and tidies the guest after it.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::{kill_process_group, setpgid, Signal};

use crate::fixture::guest::{self, Baseline};
use crate::fixture::provider::Provider;
use crate::fixture::task::Forked;
use crate::topics;

/// Only catches hangs: the slowest test takes a fraction of it.
const DEADLINE: Duration = Duration::from_secs(300);

/// The last two run at the same time, with a link between them.
pub const GUESTS: [&str; 5] = [
    "stock",
    "debug",
    "soak-debug",
    "joined-stock",
    "joined-debug",
];

/// Where a test runs.
#[derive(Clone, Copy)]
pub enum Kernels {
    Debug,
    Stock,
    /// `stock`, and then `debug`.
    Both,
    /// The two joined guests.
    Joined,
    /// As `Both`, and at length in `make soak`.
    Soaked,
    /// As `Stock`, and at length in `make soak`.
    SoakedOnStock,
    All,
}

pub enum Body {
    Once(fn()),
    /// A test of its own for each provider.
    PerProvider(fn(Provider)),
}

pub struct Test {
    pub topic: &'static str,
    pub name: &'static str,
    pub kernels: Kernels,
    pub body: Body,
}

type Case = (String, Box<dyn Fn()>);

impl Test {
    fn runs_in(&self, guest: &str) -> bool {
        match self.kernels {
            Kernels::Debug => guest == "debug",
            Kernels::Stock => guest == "stock",
            Kernels::Both => matches!(guest, "stock" | "debug"),
            Kernels::Soaked => matches!(guest, "stock" | "debug" | "soak-debug"),
            Kernels::SoakedOnStock => matches!(guest, "stock" | "soak-debug"),
            Kernels::Joined => guest.starts_with("joined"),
            Kernels::All => true,
        }
    }

    fn cases(&self, guest: &str) -> Vec<Case> {
        let topic = self.topic.rsplit("::").next().unwrap();
        let name = format!("{guest}/{topic}::{}", self.name);
        match self.body {
            Body::Once(body) => vec![(name, Box::new(body))],
            Body::PerProvider(body) => Vec::from(Provider::ALL.map(|provider| -> Case {
                let name = format!("{name}::{}", provider.name());
                (name, Box::new(move || body(provider)))
            })),
        }
    }
}

/// The tests that run in `guest`, with their full names.
pub fn tests_for(guest: &str) -> impl Iterator<Item = Case> + '_ {
    let tests = topics::ALL.iter().copied().flatten();
    tests
        .filter(move |test| test.runs_in(guest))
        .flat_map(move |test| test.cases(guest))
}

/// Runs the tests of those names, and writes a line for each to the file `results`.
pub fn run(guest: &str, results: &str, names: &[&str]) {
    assert!(
        Path::new("/job/settings").exists(),
        "these tests delete devices and unload modules: use `make test`"
    );
    // A failure must end the test even while its other threads are blocked.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        report(info);
        std::process::exit(1);
    }));

    let mut results = File::create(results).unwrap();
    let baseline = Baseline::take();
    for (name, test) in tests_for(guest).filter(|(name, _)| names.contains(&name.as_str())) {
        baseline.restore();
        // So that a kernel report can be traced to its test.
        fs::write("/dev/kmsg", format!("test: {name}\n")).unwrap();
        let start = Instant::now();
        let outcome = run_one(&test, DEADLINE * crate::fuzz::amount(1, 12) as u32);
        let seconds = start.elapsed().as_secs_f32();
        let line = match outcome {
            Ok(()) => format!("ok      {name} ({seconds:.1} s)\n"),
            Err(why) => format!("FAILED  {name} ({why}, {seconds:.1} s)\n"),
        };
        print!("{line}");
        results.write_all(line.as_bytes()).unwrap();
        // Else a crash loses the latest results, and looks like the fault of an earlier test.
        results.sync_all().unwrap();
    }
}

fn run_one(test: &dyn Fn(), deadline: Duration) -> Result<(), &'static str> {
    let mut child = Forked::run(|| {
        setpgid(None, None).unwrap();
        test();
    });
    let passed = child.wait_for(deadline);
    if passed.is_none() {
        guest::show_blocked_tasks();
    }
    // The group is already empty if the test left no process behind.
    kill_process_group(child.pid(), Signal::KILL).ok();
    guest::unload_clients_of("ferry");
    let released = guest::module_becomes_unused();
    match passed {
        None => Err("hung"),
        Some(false) => Err("see above"),
        Some(true) if !released => Err("the module stays in use"),
        Some(true) => Ok(()),
    }
}
