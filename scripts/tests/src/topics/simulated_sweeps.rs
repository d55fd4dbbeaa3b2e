// SPDX-License-Identifier: GPL-2.0

//! Each verb of a connection's life fails in turn, and nothing may be left behind.

use std::collections::BTreeSet;

use rustix::io::Result;

use crate::fixture::*;

tests![
    from_creating_to_closing long on Debug,
    through_registering long on Debug,
];

/// The fewest verbs that still have every step.
const NARROW: ferry_config = ferry_config {
    recv_depth: 2,
    ..SMALL
};

const EVERYWHERE: &str =
    "alloc_pd get_dma_mr create_cq create_qp modify_qp post_recv post_send poll_cq req_notify_cq";

const PASSES: u32 = 8;

/// Runs `life` with its first verb failing, then its second, and so on until it has no more.
/// `life` says whether all went well, and the verbs that failed must include `expected`.
pub(super) fn sweep(adapter: Adapter, expected: &str, life: impl Fn() -> bool) {
    let mut failed = BTreeSet::new();
    // The number of polls varies from one life to the next, so a pass can step over a verb.
    for _ in 0..PASSES {
        failed.extend(pass(adapter, &life));
        if expected.split(' ').all(|verb| failed.contains(verb)) {
            return;
        }
    }
    panic!("{adapter:?}: of {expected}, only {failed:?} were failed");
}

fn pass(adapter: Adapter, life: impl Fn() -> bool) -> BTreeSet<String> {
    let mut failed = BTreeSet::new();
    for nth in 1.. {
        adapter.set("fail_verb", nth);
        let went_well = life();
        adapter.expect_idle();
        if adapter.count("fail_verb") > 0 {
            assert!(went_well, "{adapter:?} fails by itself");
            println!("        {}: {} verbs", adapter.name(), nth - 1);
            break;
        }
        let verb = adapter.get("failed_verb");
        // So that a kernel report can be traced to its verb.
        std::fs::write("/dev/kmsg", format!("test: that was verb {nth}, {verb}\n")).unwrap();
        failed.insert(verb);
    }
    adapter.set("fail_verb", 0);
    failed
}

fn failure_of(file: &Ferry) -> Result<()> {
    match file.status().error {
        0 => Ok(()),
        errno => Err(Errno::from_raw_os_error(errno as i32)),
    }
}

/// Waits until `file` has something, unless `peer` fails first.
fn wait_for_input(file: &Ferry, peer: &Ferry) -> Result<()> {
    let has_input = || file.events().contains(PollFlags::IN);
    wait_until("something arrives or fails", || {
        has_input() || failure_of(peer).is_err()
    });
    failure_of(peer)
}

fn fixed_pair(adapter: Adapter) -> Result<(Ferry, Ferry)> {
    let (a, b) = (Ferry::open(), Ferry::open());
    for file in [&a, &b] {
        file.create(from_ip(adapter.ip(), NARROW))?;
    }
    for (file, peer) in [(&a, &b), (&b, &a)] {
        file.connect(towards(peer))?;
    }
    Ok((a, b))
}

fn dialled_pair(adapter: Adapter) -> Result<(Ferry, Ferry)> {
    let (listener, client) = (Ferry::open(), Ferry::open());
    listener.listen(ferry_listen {
        config: NARROW,
        ..listen_on(adapter.ip())
    })?;
    client.start_dial(ferry_dial {
        config: NARROW,
        ..dial_to(&listener)
    })?;
    wait_for_input(&listener, &client)?;
    let server = listener.accept()?;
    client.outcome().and(server.outcome())?;
    Ok((client, server))
}

/// The simulator fails a verb with `ENOMEM`. On the data path that ends the connection, and the
/// other end may be the first to tell.
fn errnos_of(verb: &str) -> &'static [Errno] {
    match verb {
        "post_send" | "poll_cq" | "req_notify_cq" => &[Errno::IO, Errno::CONNRESET],
        "post_recv" => &[Errno::NOMEM, Errno::IO, Errno::CONNRESET],
        _ => &[Errno::NOMEM],
    }
}

fn from_creating_to_closing() {
    on_each_adapter(|adapter| {
        let life = || -> Result<()> {
            let (a, b) = if adapter.is_iwarp() {
                dialled_pair(adapter)
            } else {
                fixed_pair(adapter)
            }?;
            let message = numbered(0, 0, UNPACKED);
            a.write(&message)?;
            wait_for_input(&b, &a)?;
            assert!(b.read()? == message);
            Ok(())
        };
        let own = if adapter.is_iwarp() {
            " iw_create_listen iw_connect iw_accept"
        } else {
            ""
        };
        sweep(adapter, &format!("{EVERYWHERE}{own}"), || {
            let Err(errno) = life() else { return true };
            let verb = adapter.get("failed_verb");
            assert!(errnos_of(&verb).contains(&errno), "{verb} gave {errno:?}");
            false
        });
    });
}

/// Only a kernel consumer can register memory with these adapters.
fn through_registering() {
    on_each_adapter(|adapter| {
        sweep(adapter, &format!("{EVERYWHERE} alloc_mr map_mr_sg"), || {
            let before = adapter.count("registrations");
            run_kunit_suite("ferry_recovery");
            // A second try would make another.
            adapter.count("registrations") == before + 1
        });
    });
}
