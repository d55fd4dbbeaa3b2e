// SPDX-License-Identifier: GPL-2.0

//! Keeps pages in the memory of `ferry_memory_server`, through one connection for each CPU.
//!
//! `lane.rs` is the part to copy, and `worker.rs` the load that checks and times it.

#![deny(unsafe_code)]

#[path = "../glue.rs"]
mod glue;
mod lane;
#[path = "../report.rs"]
mod report;
mod worker;

use core::net::Ipv4Addr;
use ferry::Registration;
use glue::Thread;
use kernel::{
    debugfs::{
        Dir,
        File,
        Writer, //
    },
    fmt,
    prelude::*,
    sync::Arc, //
};
use lane::{
    Lane,
    MAX_BATCH, //
};
use worker::Worker;

module! {
    type: PageStore,
    name: "ferry_page_store",
    authors: ["The Ferry developers"],
    description: "Ferry sample: keeps pages in remote memory",
    license: "GPL",
    params: {
        address: u32 {
            default: 0,
            description: "IPv4 address of the memory server, such as 0xc0000201",
        },
        port: u16 {
            default: 7480,
            description: "Its port",
        },
        pages: u64 {
            default: 100_000,
            description: "Pages that each CPU writes and reads back",
        },
        batch: usize {
            default: 256,
            description: "Pages that a CPU has under way at once, from 1 to 256",
        },
        cpus: usize {
            default: 8192,
            description: "The most CPUs to use",
        },
    },
}

struct Workers(KVec<Arc<Worker>>);

impl Writer for Workers {
    fn write(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|worker| worker.report(f))
    }
}

// Fields are dropped in this order. Closing the connections is what stops the threads.
struct PageStore {
    _registration: Registration,
    threads: KVec<Thread<Worker>>,
    report: Pin<KBox<File<Workers>>>,
}

impl kernel::Module for PageStore {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let ip = Ipv4Addr::from_bits(module_parameters::address.value());
        let server = (ip, module_parameters::port.value()).into();
        let batch = module_parameters::batch.value();
        if !(1..=MAX_BATCH as usize).contains(&batch) {
            return Err(ERANGE);
        }
        let registration = Registration::new(module)?;

        let (mut cpus, mut workers, mut domain) = (KVec::new(), KVec::new(), None);
        for cpu in glue::online_cpus().take(module_parameters::cpus.value()) {
            // The route to the server decides the device, so the first lane makes the domain.
            let lane = Lane::connect(&registration, server, cpu, domain.as_ref())?;
            domain = Some(lane.connection.domain()?);
            let worker = Worker::new(lane, module_parameters::pages.value(), batch);
            workers.push(Arc::pin_init(worker, GFP_KERNEL)?, GFP_KERNEL)?;
            cpus.push(cpu, GFP_KERNEL)?;
        }

        let directory = Dir::new(c"ferry_page_store");
        let report = directory.read_only_file(c"report", Workers(workers));
        let mut this = Self {
            report: KBox::pin_init(report, GFP_KERNEL)?,
            threads: KVec::with_capacity(cpus.len(), GFP_KERNEL)?,
            _registration: registration,
        };
        for (worker, cpu) in this.report.0.iter().zip(cpus) {
            let thread = Thread::spawn(c"ferry-store", Some(cpu), worker.clone())?;
            this.threads.push_within_capacity(thread)?;
        }
        Ok(this)
    }
}
