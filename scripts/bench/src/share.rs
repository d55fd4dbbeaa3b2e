// SPDX-License-Identifier: GPL-2.0

//! What a stream costs apart from its adapter, which in software copies every byte.

use anyhow::Result;

use crate::contender::{Reading, Run};
use crate::link::IWARP_SIMULATOR_ADDRESS;
use crate::{process, profile, tool};

/// With the kernel's code that runs after them, they are all but the simulator and its calls.
const OURS: [&str; 3] = ["ferry", "ib_core", "user"];

/// Its rate is that of a processor which runs only Ferry's share. `ferry bench` connects by
/// address, which the simulator can do only on iWARP.
pub fn on_simulator(options: &str, run: Run) -> Result<Reading> {
    let address = IWARP_SIMULATOR_ADDRESS;
    process::run("modprobe ferry_sim")?;
    process::run(&format!("ip address replace {address}/24 dev sim_cxgb4"))?;
    process::run("ip link set sim_cxgb4 up")?;
    let (run, mut total) = (Run { address, ..run }, 0);
    let [short, long] = [1.0, 3.0].map(|times| {
        let seconds = run.seconds * times;
        profile::count(run.counts, || {
            tool::with_defaults(options, Run { seconds, ..run }).inspect(|it| total += it.total)
        })
    });
    let instructions = profile::share(&short?, &long?, &OURS)?;
    Ok(Reading::new(1e9 / instructions, total))
}
