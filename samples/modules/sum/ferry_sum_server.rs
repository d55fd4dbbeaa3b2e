// SPDX-License-Identifier: GPL-2.0
//! A service on port 7481 that adds up the bytes of a caller's pages.
#![forbid(unsafe_code)]

use ferry::*;
use kernel::{prelude::*, sync::Arc};

module! {
    type: SumServer,
    name: "ferry_sum_server",
    description: "Ferry sample: a service",
    license: "GPL",
}

fn sum(_request: &[u8], call: &mut Incoming<'_>) -> Result {
    let (_, len) = call.bulk().ok_or(EINVAL)?;
    let mut bytes = KVVec::from_elem(0, len, GFP_KERNEL)?;
    call.fetch_bytes(&mut bytes)?;
    let sum: u64 = bytes.into_iter().map(u64::from).sum();
    call.reply(&sum.to_le_bytes())
}

struct SumServer(#[expect(dead_code)] (CallServer, Registration));

impl kernel::Module for SumServer {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let (client, net) = (Registration::new(module)?, NetNamespace::initial());
        let (at, service) = (
            Listen::at(([0; 4], 7481).into()),
            Arc::new(sum, GFP_KERNEL)?,
        );
        let server = CallServer::new(&client, &net, &at, &CallConfig::default(), service)?;
        Ok(Self((server, client)))
    }
}
