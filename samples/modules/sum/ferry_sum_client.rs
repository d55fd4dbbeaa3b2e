// SPDX-License-Identifier: GPL-2.0
//! Has `ferry_sum_server` add up 100,000 bytes, and logs the sum.
#![forbid(unsafe_code)]

use ferry::*;
use kernel::{prelude::*, sync::Arc};

module! {
    type: SumClient,
    name: "ferry_sum_client",
    description: "Ferry sample: a caller",
    license: "GPL",
    params: {
        address: u32 { default: 0, description: "The server's IPv4 address, such as 0xc0000201", },
    },
}

struct SumClient;

impl kernel::Module for SumClient {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let (client, net) = (Registration::new(module)?, NetNamespace::initial());
        let dial = Dial::to((module_parameters::address.value().to_be_bytes(), 7481).into());
        let (config, handler) = (CallConfig::default(), Arc::new((), GFP_KERNEL)?);
        let caller = Caller::connect(&client, &net, &dial, &config, handler)?;

        let mut pages = PageList::zeroed(0..100_000, GFP_KERNEL)?;
        pages.write_at(99_997, &[1, 2, 3])?;
        let call = Call {
            bulk: Some((Direction::ToServer, pages)),
            timeout_ms: 30_000,
            ..Call::new(b"sum")
        };
        let mut sum = [0; 8];
        caller.call(call, &mut sum).result?;
        pr_info!("the sum is {}\n", u64::from_le_bytes(sum));
        Ok(Self)
    }
}
