// SPDX-License-Identifier: GPL-2.0

//! Keeps many requests in flight to `ferry_accelerator`, and checks each answer, across its resets.

#![deny(unsafe_code)]

#[path = "../glue.rs"]
mod glue;
#[path = "../report.rs"]
mod report;
mod sender;
mod window;

use core::net::Ipv4Addr;
use ferry::{
    Config,
    NetNamespace,
    Payload,
    Program,
    Registration,
    Selector,
    Source, //
};
use ferry_accelerator::{
    Accelerator,
    HEADER_SIZE,
    MAX_REQUEST, //
};
use glue::Thread;
use kernel::{
    debugfs::{
        Dir,
        File,
        Writer, //
    },
    fmt,
    new_condvar,
    new_spinlock_irq,
    prelude::*,
    sync::Arc, //
};
use sender::{
    Sender,
    MAX_PAYLOAD, //
};
use window::{
    Events,
    Slot,
    Window,
    SLOTS, //
};

module! {
    type: AcceleratorClient,
    name: "ferry_accelerator_client",
    authors: ["The Ferry developers"],
    description: "Ferry sample: a client of the software accelerator",
    license: "GPL",
    params: {
        address: u32 {
            default: 0,
            description: "IPv4 address of a local RoCE port, such as 0xc0000201",
        },
        requests: u64 {
            default: 100_000,
            description: "Answers to check",
        },
    },
}

const SEND_DEPTH: u32 = 8;

struct Report(Arc<Sender>);

impl Writer for Report {
    fn write(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let window = self.0.events.window.lock();
        let figures = [
            ("checked", window.checked),
            ("crc_sum", window.crc_sum),
            ("send_depth", self.0.connection.config().send_depth.into()),
            ("most_in_flight", window.most_in_flight),
            ("reconnects", window.reconnects),
            ("resent", window.resent),
        ];
        report::line(f, &figures, window.outcome)
    }
}

// Fields are dropped in this order. Closing the connection is what stops the thread.
struct AcceleratorClient {
    _registration: Registration,
    _thread: Thread<Sender>,
    _report: Pin<KBox<File<Report>>>,
    _accelerator: Accelerator,
}

impl kernel::Module for AcceleratorClient {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let ip = Ipv4Addr::from_bits(module_parameters::address.value()).into();
        let port = Source::find(&NetNamespace::initial(), None, None, Selector::Ip(ip))?;
        let accelerator = Accelerator::new(port.clone())?;

        let window = Window {
            slots: KVec::with_capacity(SLOTS as usize, GFP_KERNEL)?,
            ..Window::default()
        };
        let events = pin_init!(Events {
            window <- new_spinlock_irq!(window),
            changed <- new_condvar!(),
        });
        let events = Arc::pin_init(events, GFP_KERNEL)?;
        let config = Config {
            max_message: MAX_REQUEST,
            send_depth: SEND_DEPTH,
            backlog: SLOTS - SEND_DEPTH,
            recv_depth: SLOTS,
            ..Config::default()
        };
        let registration = Registration::new(module)?;
        let (far_end, program) = (accelerator.queue_pair()?, Program::default());
        let connection =
            registration.programmed(port, &config, None, events.clone(), far_end, &program)?;

        for number in 0..SLOTS.into() {
            let slot = Slot {
                number,
                expected: None,
                payload: Some(Payload {
                    header: Some(connection.alloc_buffer(HEADER_SIZE)?),
                    body: Some(connection.alloc_buffer(MAX_PAYLOAD)?),
                    ..Payload::default()
                }),
            };
            events.window.lock().slots.push_within_capacity(slot)?;
        }
        let sender = Sender {
            connection,
            events,
            requests: module_parameters::requests.value(),
        };
        let sender = Arc::new(sender, GFP_KERNEL)?;
        let directory = Dir::new(c"ferry_accelerator_client");
        let report = directory.read_only_file(c"report", Report(sender.clone()));
        Ok(Self {
            _report: KBox::pin_init(report, GFP_KERNEL)?,
            _thread: Thread::spawn(c"ferry-requests", None, sender)?,
            _registration: registration,
            _accelerator: accelerator,
        })
    }
}
