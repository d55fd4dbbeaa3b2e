// SPDX-License-Identifier: GPL-2.0

//! Queue pairs and requests, on simulated adapters that have each provider's rules.

use crate::fixture::{Adapter::*, *};

tests![
    small_messages_arrive_whole on Stock,
    a_small_write_before_a_send_of_16_bytes on Stock,
    empty_operations_move_nothing on Stock,
    reset_is_offered_where_it_works on Stock,
    a_failed_connect_leaves_no_broken_queue_pair_in_use on Stock,
    every_depth_that_is_accepted_can_be_created on Stock,
    a_bond_is_up_while_its_port_is on Stock,
    unusable_providers_are_not_offered on Stock,
    a_gid_index_above_255_is_refused on Stock,
];

const RESETTABLE: [Adapter; 5] = [Mlx5, Mlx4, Hns, Pvrdma, Mthca];
const SPENT_BY_RESET: [Adapter; 7] = [Qedr, BnxtRe, Irdma, ErdmaRoce, Ionic, Ocrdma, Unknown];

/// Two ends with nothing of Ferry's own on the wire. On iWARP the first has dialled.
fn raw_pair(adapter: Adapter) -> (Ferry, Ferry) {
    if !adapter.is_iwarp() {
        return adapter.pair();
    }
    strangers(&raw_listener(adapter.ip(), SMALL), Ferry::open(), SMALL)
}

/// The errno, field, owner and limit with which creating is refused.
fn refusal(request: ferry_create) -> Option<(Errno, ferry_field, ferry_limit_owner, u64)> {
    let file = Ferry::open();
    let errno = file.create(request).err()?;
    let status = file.status();
    Some((
        errno,
        status.refused_field,
        status.limit_owner,
        status.limit,
    ))
}

fn small_messages_arrive_whole() {
    on_adapters(&Adapter::USABLE, |adapter| {
        let (a, b) = adapter.pair();
        // Around each limit on inline data.
        for size in [1, 32, 33, 64, 65, 96, 97, 128, 129] {
            let message = pattern(size as u64, size);
            a.write(&message).unwrap();
            assert_eq!(b.read(), Ok(message), "{adapter:?}");
        }
    });
}

fn a_small_write_before_a_send_of_16_bytes() {
    on_adapters(&[Cxgb4], |adapter| {
        let (a, b) = raw_pair(adapter);
        exchange(&a, &b);
        let (buffer, region) = b.offer(8, READ_WRITE);
        let (data, message) = (pattern(1, 8), pattern(2, 16));
        let doorbells = a.status().doorbells;
        a.perform(&[write_op(copied(&data), &region), send_op(copied(&message))]);
        assert_eq!(a.status().doorbells, doorbells + 1, "they were not chained");
        assert_eq!((b.read(), buffer.bytes()), (Ok(message), data));
    });
}

fn empty_operations_move_nothing() {
    on_adapters(&Adapter::USABLE, |adapter| {
        let (a, b) = raw_pair(adapter);
        // The peer has no region, so a single byte would end the connection.
        let (nothing, nowhere) = (ferry_segment::default(), ferry_region::default());
        for op in [write_op(nothing, &nowhere), read_op(nothing, &nowhere)] {
            // Too long to go inline, so that its segment is left behind in the request.
            let message = pattern(1, 1000);
            a.write(&message).unwrap();
            assert_eq!(b.read(), Ok(message), "{adapter:?}");
            a.perform(&[op]);
        }
        a.perform(&[send_op(nothing)]);
        assert_eq!(b.arrival(), Arrival::Message(vec![], None), "{adapter:?}");
    });
}

/// Resets both, and checks that they then work, or else that this is refused.
fn reset_if_it_works(adapter: Adapter, a: &Ferry, b: &Ferry) {
    if !RESETTABLE.contains(&adapter) {
        return assert_eq!(a.reset(), Err(Errno::OPNOTSUPP), "{adapter:?}");
    }
    assert_eq!([a.reset(), b.reset()], [Ok(()); 2], "{adapter:?}");
    join(a, b);
    exchange(a, b);
}

fn reset_is_offered_where_it_works() {
    on_adapters(&[&RESETTABLE[..], &SPENT_BY_RESET].concat(), |adapter| {
        let (a, b) = adapter.pair();
        reset_if_it_works(adapter, &a, &b);
        assert_eq!(adapter.can(FERRY_CAN_RESET), RESETTABLE.contains(&adapter));
    });
}

fn a_failed_connect_leaves_no_broken_queue_pair_in_use() {
    on_adapters(&[&[Mlx5][..], &SPENT_BY_RESET].concat(), |adapter| {
        let [a, b] = [(); 2].map(|()| Ferry::created(from_ip(adapter.ip(), SMALL)));
        // The step to RTR, by when the receives are posted.
        adapter.set("fail_modify", 2);
        assert!(a.connect(towards(&b)).is_err());
        if !RESETTABLE.contains(&adapter) {
            a.status_when(|status| status.state == FERRY_STATE_FAILED);
        }
        reset_if_it_works(adapter, &a, &b);
    });
}

fn every_depth_that_is_accepted_can_be_created() {
    on_adapters(&[Mlx5], |adapter| {
        let offered = Ferry::open().port(&adapter.device()).max_depth;
        let request = |max_segments, send_depth| {
            let config = ferry_config {
                max_message: 64,
                max_segments,
                send_depth,
                ..SMALL
            };
            from_ip(adapter.ip(), config)
        };
        assert_eq!(refusal(request(7, offered)), None);
        for segments in [8, 16, 30] {
            let refused = refusal(request(segments, offered));
            let Some((Errno::RANGE, FERRY_FIELD_SEND_DEPTH, FERRY_LIMIT_DEVICE, most)) = refused
            else {
                panic!("with {segments} segments: {refused:?}");
            };
            assert!(most > u64::from(offered) / 3, "{most} is needlessly few");
            assert_eq!(refusal(request(segments, most as u32)), None);
            assert_eq!(refusal(request(segments, most as u32 + 1)), refused);
        }
    });
}

fn a_bond_is_up_while_its_port_is() {
    on_adapters(&[Mlx5], |adapter| {
        let is_active = || Ferry::open().port(&adapter.device()).flags & FERRY_PORT_ACTIVE != 0;
        adapter.set("port", "bonded");
        let (a, b) = adapter.pair();
        exchange(&a, &b);
        assert!(is_active());
        adapter.set_port(false);
        assert!(!is_active());
    });
}

fn unusable_providers_are_not_offered() {
    on_adapters(&[Mana, Hfi1], |adapter| {
        let (file, name) = (Ferry::open(), device_name(&adapter.device()));
        let refused = file.create(from_ip(adapter.ip(), SMALL));
        assert_eq!(refused, Err(Errno::ADDRNOTAVAIL), "{adapter:?}");
        assert!(file.ports().iter().all(|port| port.device != name));
    });
}

fn a_gid_index_above_255_is_refused() {
    on_adapters(&[ManyGids], |adapter| {
        // Each takes two entries, one for either version of RoCE.
        let addresses = Vec::from_iter((1..=128).map(|host| format!("198.19.0.{host}")));
        let add = |address| format!("address add {address}/32 dev {}\n", adapter.device());
        ip(&String::from_iter(addresses.iter().map(add)));
        let last = addresses.last().unwrap();
        wait_until("the table is filled", || adapter.gid_index(last).is_some());
        let high = adapter.gid_index(last).unwrap();

        let at = |gid_index| ferry_create {
            config: SMALL,
            device: device_name(&adapter.device()),
            source: FERRY_SOURCE_INDEX,
            gid_index,
            ..Plain::sized()
        };
        let expected = Some((Errno::RANGE, FERRY_FIELD_SOURCE, FERRY_LIMIT_PROTOCOL, 255));
        for request in [at(256), at(high), from_ip(last, SMALL)] {
            assert_eq!(refusal(request), expected);
        }
        let (a, b) = pair_from(at(255));
        exchange(&a, &b);
    });
}
