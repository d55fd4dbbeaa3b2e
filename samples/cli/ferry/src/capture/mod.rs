// SPDX-License-Identifier: GPL-2.0

//! The files that `ferry capture` writes, and the [`Ring`] that it takes WRITEs from.
//! `Documentation/capture-format.rst` has the files' layout.
//!
//! ```no_run
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let file = std::io::BufReader::new(std::fs::File::open("run7.cap")?);
//! let mut reader = ferry::capture::Reader::new(file)?;
//! for frame in &mut reader {
//!     println!("{} bytes", frame?.payload.len());
//! }
//! assert!(reader.is_complete(), "frames may be missing");
//! # Ok(())
//! # }
//! ```

mod bits;
mod filler;
mod format;
mod reader;
#[cfg(test)]
mod reader_tests;
mod ring;
mod slots;
mod window;

pub use self::bits::Bits;
pub use self::filler::Content;
pub use self::format::{checksum, file_header, now_ns, Frame, Header, Kind, Note, Record};
pub use self::reader::{ReadError, Reader};
pub use self::ring::{Arrival, Layout, Ring};
