// SPDX-License-Identifier: GPL-2.0

//! The file that `ferry capture` writes. `Documentation/capture-format.rst` has the layout.
//!
//! ```no_run
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let file = std::io::BufReader::new(std::fs::File::open("run7.cap")?);
//! for frame in ferry::capture::Reader::new(file)? {
//!     println!("{} bytes", frame?.payload.len());
//! }
//! # Ok(())
//! # }
//! ```

mod format;
mod reader;

pub use self::format::{file_header, Frame};
pub use self::reader::{ReadError, Reader};
