// SPDX-License-Identifier: GPL-2.0

//! Runs each test in a process of its own, with a deadline, and tidies the guest after it.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use libtest_mimic::{Failed, Trial};
use rustix::process::{kill_process_group, setpgid, Signal};

use crate::fixture::guest::{self, Baseline};
use crate::fixture::provider::Provider;
use crate::fixture::task::Forked;
use crate::topics;

/// Only catches hangs: the slowest test takes a fraction of it.
const DEADLINE: Duration = Duration::from_secs(300);

/// Where a test runs.
#[derive(Clone, Copy)]
pub enum Guests {
    Debug,
    Stock,
    /// `stock` and `debug`.
    Both,
    /// The two guests that have a link between them.
    Joined,
    /// As `Both`, and at length in `make soak`.
    Soaked,
    /// As `Stock`, and at length in `make soak`.
    SoakedOnStock,
    /// The stock kernel under an out-of-tree RDMA stack.
    Vendor,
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
    pub always: &'static [Guests],
    pub long: &'static [Guests],
    pub body: Body,
}

impl Guests {
    fn names(&self) -> &'static [&'static str] {
        match self {
            Self::Debug => &["debug"],
            Self::Stock => &["stock"],
            Self::Both => &["stock", "debug"],
            Self::Joined => &["joined-stock", "joined-debug"],
            Self::Soaked => &["stock", "debug", "soak-debug"],
            Self::SoakedOnStock => &["stock", "soak-debug"],
            Self::Vendor => &["vendor"],
            Self::All => &[
                "stock",
                "debug",
                "joined-stock",
                "joined-debug",
                "soak-debug",
                "vendor",
            ],
        }
    }
}

impl Test {
    /// Each guest that runs it, and whether only with `LONG=1`.
    fn guests(&self) -> Vec<(&'static str, bool)> {
        let always = match (self.always, self.long) {
            ([], []) => &[Guests::Debug],
            (always, _) => always,
        };
        let names = |guests: &'static [Guests]| guests.iter().flat_map(Guests::names).copied();
        let always = names(always).map(|name| (name, false));
        always
            .chain(names(self.long).map(|name| (name, true)))
            .collect()
    }

    fn trials(&self, guest: &'static str) -> Vec<Trial> {
        let topic = self.topic.rsplit("::").next().unwrap();
        let name = format!("{guest}/{topic}::{}", self.name);
        match self.body {
            Body::Once(body) => vec![trial(guest, name, body)],
            Body::PerProvider(body) => Vec::from(Provider::ALL.map(|provider| {
                let name = format!("{name}::{}", provider.name());
                trial(guest, name, move || body(provider))
            })),
        }
    }
}

/// The tests of every guest. Those for `LONG=1` are marked as ignored.
pub fn trials() -> Vec<Trial> {
    let mut all = Vec::new();
    for test in topics::ALL.iter().copied().flatten() {
        for (guest, is_long) in test.guests() {
            let trials = test.trials(guest).into_iter();
            all.extend(trials.map(|trial| trial.with_ignored_flag(is_long)));
        }
    }
    all
}

fn trial(guest: &'static str, name: String, body: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name.clone(), move || {
        static BASELINE: LazyLock<Baseline> = LazyLock::new(Baseline::take);
        assert!(
            Path::new("/job/settings").exists(),
            "these tests delete devices and unload modules: use `make test`"
        );
        // Checks are chosen by this, so a wrong answer would leave some out.
        assert_eq!(guest::on_debug_kernel(), guest.ends_with("debug"));
        BASELINE.restore();
        // So that a kernel report can be traced to its test.
        fs::write("/dev/kmsg", format!("test: {name}\n"))?;
        run_alone(body)
    })
}

fn run_alone(body: impl FnOnce()) -> Result<(), Failed> {
    let mut child = Forked::run(|| {
        // A failure must end the test even while its other threads are blocked.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            report(info);
            std::process::exit(1);
        }));
        setpgid(None, None).unwrap();
        body();
    });
    let passed = child.wait_for(DEADLINE * crate::fuzz::amount(guest::by_tier(1, 6), 12) as u32);
    if passed.is_none() {
        guest::show_blocked_tasks();
    }
    // The group is already empty if the test left no process behind.
    kill_process_group(child.pid(), Signal::KILL).ok();
    guest::unload_clients_of("ferry");
    let released = guest::module_becomes_unused();
    match passed {
        None => Err("hung".into()),
        Some(false) => Err("see above".into()),
        Some(true) if !released => Err("the module stays in use".into()),
        Some(true) => Ok(()),
    }
}
