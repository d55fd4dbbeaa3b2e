// SPDX-License-Identifier: GPL-2.0

//! The form of the samples' reports in debugfs.

use kernel::{
    fmt,
    prelude::*, //
};

/// Writes `name=value` for each figure, and then the state.
pub(crate) fn line(
    f: &mut fmt::Formatter<'_>,
    figures: &[(&str, u64)],
    outcome: Option<Result>,
) -> fmt::Result {
    for (name, value) in figures {
        write!(f, "{name}={value} ")?;
    }
    match outcome {
        None => writeln!(f, "state=running"),
        Some(Ok(())) => writeln!(f, "state=done"),
        Some(Err(error)) => writeln!(f, "state=failed errno={}", -error.to_errno()),
    }
}
