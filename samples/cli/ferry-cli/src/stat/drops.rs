// SPDX-License-Identifier: GPL-2.0

//! A port's counts of the packets that it dropped, refused or had to send again.

use std::collections::BTreeMap;
use std::fs;

use serde::Serialize;

/// By directory in sysfs. Each provider has only some.
const COUNTERS: [(&str, &[&str]); 2] = [
    (
        "counters",
        &[
            "port_rcv_constraint_errors",
            "port_rcv_errors",
            "port_xmit_discards",
        ],
    ),
    (
        "hw_counters",
        &[
            // rxe and mlx5
            "duplicate_request",
            // rxe
            "completer_retry_err",
            "out_of_seq_request",
            "rcvd_rnr_err",
            "rcvd_seq_err",
            "retry_exceeded_err",
            "send_err",
            "send_rnr_err",
            // mlx5
            "implied_nak_seq_err",
            "local_ack_timeout_err",
            "out_of_buffer",
            "out_of_sequence",
            "packet_seq_err",
            "rnr_nak_retry_err",
        ],
    ),
];

#[derive(Serialize)]
pub struct PortDrops {
    pub device: String,
    pub port: u32,
    /// Under the provider's own names.
    pub drops: BTreeMap<&'static str, u64>,
}

impl PortDrops {
    pub fn read((device, port): (String, u32)) -> Self {
        let mut drops = BTreeMap::new();
        for (directory, names) in COUNTERS {
            for &name in names {
                let path =
                    format!("/sys/class/infiniband/{device}/ports/{port}/{directory}/{name}");
                let text = fs::read_to_string(path).unwrap_or_default();
                drops.extend(text.trim().parse::<u64>().ok().map(|count| (name, count)));
            }
        }
        Self {
            device,
            port,
            drops,
        }
    }
}
