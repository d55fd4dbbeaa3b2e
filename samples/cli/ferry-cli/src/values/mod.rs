// SPDX-License-Identifier: GPL-2.0

//! Parsers for values as people and other tools write them, one for each kind. What has two
//! readings is refused, and the caller names the option or the field.

mod addresses;
mod devices;
mod hosts;
mod interfaces;
mod numbers;

pub use self::addresses::{decimal_gid, mac};
pub use self::devices::{device, Device};
pub use self::hosts::*;
pub use self::interfaces::{interface_index, interface_name, is_link_local};
pub use self::numbers::*;
