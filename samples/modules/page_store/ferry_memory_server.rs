// SPDX-License-Identifier: GPL-2.0

//! Lends memory to whoever connects, until that connection ends.
//!
//! The only message is the loan: its address (64 bits), key and length in bytes (32 bits each), in
//! little-endian order. The borrower's READs and WRITEs then run no code of this module.

#![forbid(unsafe_code)]

use core::net::Ipv4Addr;
use ferry::{
    Action,
    Channel,
    Config,
    Grant,
    Handler,
    Listen,
    Listener,
    NetNamespace,
    Pages,
    Parcel,
    Region,
    Registration,
    Request,
    Rights,
    Server, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        SetOnce, //
    }, //
};

module! {
    type: MemoryServer,
    name: "ferry_memory_server",
    authors: ["The Ferry developers"],
    description: "Ferry sample: lends memory to page stores",
    license: "GPL",
    params: {
        address: u32 {
            default: 0,
            description: "IPv4 address to listen on, such as 0xc0000201; 0 is all",
        },
        port: u16 {
            default: 7480,
            description: "Port to listen on",
        },
        max_loans: u32 {
            default: 256,
            description: "Connections that may hold memory at once",
        },
    },
}

/// Devices limit the kernel pages in one region. siw's limit is this.
const LOAN_PAGES: usize = 256;
/// The borrower's pages may have another size than ours.
const LOAN_BYTES: u32 = (LOAN_PAGES * PAGE_SIZE) as u32;
const TIMEOUT_MS: u32 = 10_000;

/// One connection's handler. Ferry drops it in process context, which revokes and frees the memory.
struct Loan {
    region: SetOnce<Region>,
    loans: Arc<Atomic<u32>>,
}

impl Handler for Loan {
    fn received(&self, connection: &Channel, parcel: Parcel) {
        connection.recycle(parcel);
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.loans.fetch_sub(1, Relaxed);
    }
}

struct Lender {
    loans: Arc<Atomic<u32>>,
}

impl Server for Lender {
    fn request(&self, request: Request) -> Result {
        let earlier_loans = self.loans.fetch_add(1, Relaxed);
        let loan = Loan {
            region: SetOnce::new(),
            loans: self.loans.clone(),
        };
        if earlier_loans >= module_parameters::max_loans.value() {
            request.reject(b"no memory to spare");
            return Ok(());
        }
        let loan = Arc::new(loan, GFP_KERNEL)?;
        let pages = Pages::new(request.device(), LOAN_BYTES as usize)?;

        // In a domain of its own, so that no other borrower can use the key.
        let connection = request.accept(&[], None, loan.clone())?;
        // iWARP registers kernel pages on a live connection, so the key cannot go in the acceptance.
        connection.wait_connected()?;
        let grant = Grant {
            rights: Rights {
                remote_read: true,
                remote_write: true,
                ..Rights::default()
            },
            base: None,
        };
        let region = connection.register_pages(&pages, 0..pages.size(), &grant)?;
        let remote = region.remote();
        loan.region.populate(region);

        let mut message = connection.alloc_buffer(16)?;
        message.append(&remote.address.to_le_bytes())?;
        message.append(&remote.rkey.to_le_bytes())?;
        message.append(&LOAN_BYTES.to_le_bytes())?;
        let sent = connection.run(Action::Send.into(), message.into(), TIMEOUT_MS);
        sent.result?;
        connection.detach();
        Ok(())
    }
}

struct MemoryServer {
    _listener: Listener,
    _registration: Registration,
}

impl kernel::Module for MemoryServer {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let ip = Ipv4Addr::from_bits(module_parameters::address.value());
        let listen = Listen::at((ip, module_parameters::port.value()).into());
        let config = Config {
            max_message: 16,
            send_depth: 2,
            recv_depth: 2,
            ..Config::default()
        };
        let loans = Arc::new(Atomic::new(0), GFP_KERNEL)?;
        let lender = Arc::new(Lender { loans }, GFP_KERNEL)?;
        let registration = Registration::new(module)?;
        Ok(Self {
            _listener: registration.serve(&NetNamespace::initial(), &listen, &config, lender)?,
            _registration: registration,
        })
    }
}
