// SPDX-License-Identifier: GPL-2.0

//! Connects to the sandbox of each Innova FPGA as it loads, and logs the far queue pair.

use ferry::{
    Client,
    Config,
    Inbox,
    NetNamespace,
    Registration,
    RemoteKind, //
};
use ferry_mlx5::Fpga;
use kernel::{
    prelude::*,
    sync::Arc, //
};

module! {
    type: InnovaStatus,
    name: "ferry_innova_status",
    authors: ["The Ferry developers"],
    description: "Logs a connection to each Innova FPGA",
    license: "GPL",
}

struct InnovaStatus;

fn report(client: &Client, fpga: &Arc<Fpga>) -> Result {
    let config = fpga.resolve(&Config::default())?;
    let inbox = Inbox::new(&config)?;
    let net = NetNamespace::initial();
    let (connection, far) = fpga
        .connect(client, &net, RemoteKind::Sandbox, &config, None, inbox)
        .inspect_err(|failure| pr_err!("failed in {}\n", failure.step.name()))?;

    pr_info!(
        "sandbox {:#x}: our QP {} is connected to its QP {}, which has dropped {} packets\n",
        fpga.capabilities().product,
        connection.endpoint()?.qpn,
        far.query()?.qpn,
        far.counters()?.rx_total_drop
    );
    Ok(())
}

impl kernel::Module for InnovaStatus {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let client = Registration::new(module)?;
        let fpgas = Fpga::all()?;
        pr_info!("{} FPGAs\n", fpgas.len());
        fpgas.iter().try_for_each(|fpga| report(&client, fpga))?;
        Ok(Self)
    }
}
