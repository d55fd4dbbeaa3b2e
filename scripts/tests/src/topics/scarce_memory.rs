// SPDX-License-Identifier: GPL-2.0

//! Setting up on a host whose memory is fragmented.

use crate::fixture::*;

tests![
    default_connections_need_no_large_piece on Debug,
    a_modules_buffer_is_never_split_for_it on Debug,
    a_dial_may_start_io_if_its_caller_may on Stock,
];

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

fn a_modules_buffer_is_never_split_for_it() {
    fragment_memory();
    run_kunit_suite("ferry_module_buffers");
}

/// Without I/O the page allocator does not compact memory.
fn a_dial_may_start_io_if_its_caller_may() {
    const PR_SET_IO_FLUSHER: i32 = 57;
    let listener = Ferry::listening(listen_on(RXE_ADDRESS));
    let request = ferry_dial {
        config: Default::default(),
        ..dial_to(&listener)
    };
    for forbidden in [false, true] {
        let trace = Trace::of("kmem/mm_page_alloc", "order == 4");
        // SAFETY: The call takes plain numbers, and sets a flag of this thread.
        let set = unsafe { libc::prctl(PR_SET_IO_FLUSHER, u64::from(forbidden), 0u64, 0u64, 0u64) };
        assert_eq!(set, 0);
        let _caller = listener.caller(request).unwrap();
        listener.reject(answer(0, b"")).unwrap();

        let text = trace.text();
        let pieces = Vec::from_iter(text.lines().filter(|line| line.contains("ACCOUNT")));
        let is_right = |line: &&str| line.contains("GFP_KERNEL") != forbidden;
        assert!(!pieces.is_empty() && pieces.iter().all(is_right), "{text}");
    }
}
