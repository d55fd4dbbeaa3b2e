// SPDX-License-Identifier: GPL-2.0

//! RDMA connections as file descriptors, through `/dev/ferry`.
//!
//! Connecting by address works as with [`std::net`], except that messages stay whole:
//!
//! ```no_run
//! use ferry::{Connection, Until};
//!
//! let connection = Connection::connect("192.0.2.1:7471")?;
//! connection.send(b"hello")?;
//! connection.shutdown(Until::Read)?;
//! # Ok::<(), ferry::Error>(())
//! ```
//!
//! [`Listener`] is the other end. `examples/tokio_echo.rs` shows both in an event loop.
//!
//! A *session* has the same methods, and outlives the loss of its link. Both ends ask for it:
//!
//! ```no_run
//! let session = ferry::DialOptions::new().session(true).connect("192.0.2.1:7471")?;
//! session.add_path(([198, 51, 100, 1], 7471).into(), None)?;
//! session.send(b"once, and in order")?;
//! # Ok::<(), ferry::Error>(())
//! ```
//!
//! A *fixed* connection talks to a queue pair whose number is exchanged by other means:
//!
//! ```no_run
//! use ferry::{Config, ConnectOptions, Connection, Peer, Source};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let source = Source::ip("192.0.2.1".parse()?);
//! let connection = Connection::create_fixed(&source, &Config::default())?;
//! println!("program the device with {:?}", connection.endpoint()?);
//!
//! let peer = Peer { gid: "192.0.2.7".parse()?, lid: 0, qpn: 0x11, send_psn: 0 };
//! connection.connect_fixed(&peer, &ConnectOptions::default())?;
//! connection.send(b"hello")?;
//! connection.flush()?;
//! # Ok(())
//! # }
//! ```
//!
//! The peer's memory is read and written with plain bytes:
//!
//! ```no_run
//! # fn ring(connection: &ferry::Connection) -> ferry::Result<()> {
//! let registers = ferry::Remote { address: 0x1000, rkey: 0x42 };
//! let mut version = [0; 4];
//! connection.read(registers, &mut version)?;
//! connection.write(registers.at(4), &1u32.to_le_bytes())?;
//! let ticket = connection.fetch_add(registers.at(8), 1)?;
//! # Ok(())
//! # }
//! ```
//!
//! To do so with no copy, or without waiting, use a [`Region`] and batches of [`Op`]:
//!
//! ```no_run
//! use ferry::{Connection, Event, Events, Op, Reap, Remote, Rights};
//!
//! # fn fetch(connection: &Connection, granted_by_peer: Remote) -> ferry::Result<()> {
//! let region = connection.allocate(4096, Rights::LOCAL_WRITE)?;
//! connection.submit(&[Op::read(region.whole(), granted_by_peer).tag(7)])?;
//!
//! let mut events = Events::new(1, 0);
//! connection.reap_with(&mut events, Reap::NO_MESSAGES)?;
//! if let Some(Event::Done { tag: 7, result: Ok(_) }) = events.iter().next() {
//!     let mut page = [0; 4096];
//!     region.read(0, &mut page);
//! }
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

/// Declares the Rust view of an enumeration that the kernel returns, and may add to.
macro_rules! kernel_enum {
    ($(#[$meta:meta])* $name:ident { $($variant:ident = $value:ident => $words:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = concat!("Shown as \"", $words, "\".")] $variant,)*
            /// A value from a newer kernel.
            Unknown(u32),
        }

        impl From<u32> for $name {
            fn from(value: u32) -> Self {
                match value {
                    $(crate::sys::$value => Self::$variant,)*
                    _ => Self::Unknown(value),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self {
                    $(Self::$variant => f.pad($words),)*
                    Self::Unknown(value) => f.pad(&format!("unknown ({value})")),
                }
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(
                &self,
                serializer: S,
            ) -> std::result::Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    };
}

mod address;
mod batch;
pub mod capture;
mod config;
mod connection;
mod device;
mod dial;
#[expect(unsafe_code)]
pub mod dmabuf;
mod endpoint;
mod error;
mod events;
mod explain;
#[expect(unsafe_code)]
mod inbox;
#[expect(unsafe_code)]
mod ioctl;
#[expect(unsafe_code)]
mod landing;
mod listener;
#[expect(unsafe_code)]
mod memory;
mod op;
mod operation;
mod path;
mod plain;
mod plain_state;
mod port;
mod private_data;
mod query;
mod region;
mod socket_address;
mod status;
mod stream;
mod survey;

/// The ABI as the C header declares it.
#[expect(missing_docs, non_camel_case_types, unsafe_code)]
#[expect(clippy::undocumented_unsafe_blocks)]
pub mod sys;

pub use address::{Gid, Mac, ParseAddressError};
pub use batch::Reap;
pub use config::{Config, GidChoice, IoMode, Mode, Source};
pub use connection::{Connection, Until};
pub use device::{gids, ports, Features, GidEntry, GidType, Port, Transport};
pub use dial::DialOptions;
pub use endpoint::{ConnectOptions, Endpoint, Peer};
pub use error::{Error, LastError, Result};
pub use events::{Event, Events};
pub use inbox::{Delivery, Inbox, Message};
pub use listener::{ListenOptions, Listener, Request};
pub use memory::Memory;
pub use op::{Op, Remote, Segment};
pub use path::Path;
pub use region::{Region, Rights};
pub use rustix::io::Errno;
pub use status::{Cause, Field, LimitOwner, State, Status, Violation, Wire};
pub use stream::Stream;
pub use survey::{
    abort, grants, survey, Detail, Entry, Grant, Kind, Owner, Position, SessionEntry,
};

/// The release of Ferry that this crate belongs to.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The character device.
pub const DEVICE_PATH: &str = "/dev/ferry";
