// SPDX-License-Identifier: GPL-2.0

//! Setting up on a host whose memory is fragmented.

use crate::fixture::*;

tests![default_connections_need_no_large_piece on Debug];

const DEFAULT_MESSAGE: usize = 64 << 10;

fn default_connections_need_no_large_piece() {
    // The raw wire would allocate all of its default receive buffers, which is slow here.
    let config = ferry_config {
        recv_depth: DEPTH,
        ..Default::default()
    };
    fragment_memory();
    for (a, b) in [
        pair_with(config),
        pair_at(RXE_ADDRESS, 0, config),
        pair_at(SIW_ADDRESS, 0, config),
    ] {
        for size in [DEFAULT_MESSAGE, DEFAULT_MESSAGE / 2 + 1, 100] {
            let message = pattern(size as u64, size);
            a.write(&message).unwrap();
            assert!(b.read().unwrap() == message, "{size} bytes");
        }
    }
}
