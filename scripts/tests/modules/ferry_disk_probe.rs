// SPDX-License-Identifier: GPL-2.0

//! Asks the sample disk's server for what no block layer would. Loading fails at a wrong answer.

use core::net::Ipv4Addr;
use ferry::{
    Direction::*,
    *, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

module! {
    type: Probe,
    name: "ferry_disk_probe",
    authors: ["The Ferry developers"],
    description: "Tests the checks of the sample disk's server",
    license: "GPL",
    params: {
        address: u32 {
            default: 0,
            description: "IPv4 address of the server, such as 0xc0000201",
        },
        size: u64 {
            default: 0,
            description: "Of its disk, whose blocks have 512 bytes",
        },
    },
}

const DESCRIBE: u8 = 0;
const READ: u8 = 1;
const WRITE: u8 = 2;
const FLUSH: u8 = 4;

struct Probe;

impl kernel::Module for Probe {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let (client, net) = (Registration::new(module)?, NetNamespace::initial());
        let ip = Ipv4Addr::from_bits(module_parameters::address.value());
        let (dial, config) = (Dial::to((ip, 7480).into()), CallConfig::default());
        let caller = Caller::connect(&client, &net, &dial, &config, Arc::new((), GFP_KERNEL)?)?;

        let size = module_parameters::size.value();
        // The operation, the offset, how many bytes of those two, the bulk data, and the answer.
        let cases = [
            (READ, 0, 0, None, Err(EINVAL)),
            (READ, 0, 8, Some((FromServer, 512)), Err(EINVAL)),
            (WRITE, 0, 10, Some((ToServer, 512)), Err(EINVAL)),
            (5, 0, 9, None, Err(EOPNOTSUPP)),
            (WRITE, 0, 9, None, Err(EINVAL)),
            (WRITE, 0, 9, Some((FromServer, 512)), Err(EINVAL)),
            (READ, 0, 9, Some((ToServer, 512)), Err(EINVAL)),
            (FLUSH, 0, 9, Some((ToServer, 512)), Err(EINVAL)),
            (DESCRIBE, 0, 9, Some((FromServer, 512)), Err(EINVAL)),
            (WRITE, 1, 9, Some((ToServer, 511)), Err(EINVAL)),
            (WRITE, 0, 9, Some((ToServer, 513)), Err(EINVAL)),
            (WRITE, size, 9, Some((ToServer, 512)), Err(ERANGE)),
            (WRITE, size - 512, 9, Some((ToServer, 65536)), Err(ERANGE)),
            (WRITE, u64::MAX - 511, 9, Some((ToServer, 512)), Err(ERANGE)),
            (READ, size, 9, Some((FromServer, 512)), Err(ERANGE)),
            (READ, size - 512, 9, Some((FromServer, 512)), Ok(())),
        ];
        for (index, (op, offset, len, bulk, expected)) in cases.into_iter().enumerate() {
            let mut request = [op; 10];
            request[1..9].copy_from_slice(&u64::to_le_bytes(offset));
            let mut call = Call::new(&request[..len]);
            if let Some((direction, len)) = bulk {
                call.bulk = Some((direction, PageList::zeroed(0..len, GFP_KERNEL)?));
            }
            let mut reply = [0; 16];
            let ended = caller.call(call, &mut reply);
            if ended.result.map(drop) != expected || ended.ran != Ran::Yes {
                pr_err!("case {index} ended with {:?}\n", ended.result);
                return Err(EBADF);
            }
        }
        Ok(Self)
    }
}
