// SPDX-License-Identifier: GPL-2.0

//! `ferry abort`.

use anyhow::Result;

use crate::values::number;

#[derive(clap::Args)]
pub struct Args {
    /// Its number in `ferry stat`
    #[arg(value_parser = number::<u64>)]
    id: u64,
}

pub fn run(args: &Args) -> Result<()> {
    Ok(ferry::abort(args.id)?)
}
