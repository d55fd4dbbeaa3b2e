// SPDX-License-Identifier: GPL-2.0

//! Values that `FERRY_CREATE` and `FERRY_CONNECT` refuse. Each case spoils one thing in a valid
//! request; the file must name the reason, stay as it was, and then accept the valid request.

use rustix::io::Result;

use crate::fixture::*;

tests![
    each_thread_reads_its_own,
    create_with_unknown_or_unused_bytes,
    create_past_a_limit,
    create_from_a_bad_source,
    connect_with_unknown_or_unused_bytes,
    connect_past_a_limit,
    connect_with_nonsense,
    // Its many buffers slow the debug kernel down for the tests that follow.
    the_limits_themselves_are_accepted on Stock long on Debug,
];

/// An errno, and the field, owner and limit that the status must then name.
pub struct Refusal(pub Errno, pub Option<(ferry_field, ferry_limit_owner, u64)>);

pub const UNKNOWN: Refusal = Refusal(Errno::OPNOTSUPP, None);
pub const NOT_ZERO: Refusal = Refusal(Errno::TOOBIG, None);

pub fn invalid(field: ferry_field) -> Refusal {
    Refusal(Errno::INVAL, Some((field, FERRY_LIMIT_NONE, 0)))
}

pub fn past(field: ferry_field, owner: ferry_limit_owner, limit: u32) -> Refusal {
    Refusal(Errno::RANGE, Some((field, owner, limit.into())))
}

pub struct Subject<T> {
    pub file: Ferry,
    pub valid: T,
    pub call: fn(&Ferry, T) -> Result<()>,
}

fn creating() -> Subject<ferry_create> {
    Subject {
        file: Ferry::open(),
        valid: on_rxe(),
        call: Ferry::create,
    }
}

fn connecting() -> Subject<ferry_connect> {
    let file = Ferry::created(on_rxe());
    Subject {
        valid: towards(&file),
        file,
        call: Ferry::connect,
    }
}

impl<T: Copy> Subject<T> {
    #[track_caller]
    pub fn refuses(&self, Refusal(errno, reason): Refusal, spoil: impl FnOnce(&mut T)) {
        let before = self.unchanging();
        let mut request = self.valid;
        spoil(&mut request);
        assert_eq!((self.call)(&self.file, request), Err(errno));
        if let Some(reason) = reason {
            let status = self.file.status();
            assert_eq!(
                (status.refused_field, status.limit_owner, status.limit),
                reason
            );
        }
        assert_eq!(self.unchanging(), before);
    }

    fn unchanging(&self) -> (ferry_status, Result<ferry_endpoint>) {
        let mut status = self.file.status();
        (status.refused_field, status.limit_owner, status.limit) = (0, 0, 0);
        status.idle_ms = 0;
        (status, self.file.try_endpoint())
    }

    #[track_caller]
    pub fn accepts_the_valid_request(self) -> Ferry {
        assert_eq!((self.call)(&self.file, self.valid), Ok(()));
        assert_eq!(self.file.status().refused_field, FERRY_FIELD_NONE);
        self.file
    }
}

fn create_with_unknown_or_unused_bytes() {
    let create = creating();
    create.refuses(UNKNOWN, |r| r.flags = 1 << 31);
    create.refuses(UNKNOWN, |r| (r.source, r.ip) = (0, [0; 16]));
    create.refuses(UNKNOWN, |r| (r.source, r.ip) = (99, [0; 16]));
    create.refuses(NOT_ZERO, |r| r.reserved = 1);
    for at in 0..SMALL.reserved.len() {
        create.refuses(NOT_ZERO, |r| r.config.reserved[at] = 1);
    }
    create.refuses(NOT_ZERO, |r| r.gid_index = 1);
    create.refuses(NOT_ZERO, |r| r.source = FERRY_SOURCE_LINK_LOCAL);
    create.refuses(NOT_ZERO, |r| r.source = FERRY_SOURCE_INDEX);
    create.refuses(NOT_ZERO, |r| r.device = device_name("rxe0\0x"));
    create.accepts_the_valid_request();
}

fn create_past_a_limit() {
    let create = creating();
    type Field = fn(&mut ferry_config) -> &mut u32;
    let max_depth = create.file.port("rxe0").max_depth;
    #[rustfmt::skip]
    let limits: [(ferry_field, Field, u32); 6] = [
        (FERRY_FIELD_MAX_MESSAGE, |c| &mut c.max_message, FERRY_MAX_MESSAGE),
        (FERRY_FIELD_SEND_DEPTH, |c| &mut c.send_depth, max_depth),
        (FERRY_FIELD_RECV_DEPTH, |c| &mut c.recv_depth, max_depth),
        (FERRY_FIELD_BACKLOG, |c| &mut c.backlog, FERRY_MAX_BACKLOG),
        (FERRY_FIELD_POLL_BUDGET, |c| &mut c.poll_budget, FERRY_MAX_POLL_BUDGET),
        (FERRY_FIELD_LINGER, |c| &mut c.linger_ms, FERRY_MAX_LINGER_MS),
    ];
    for (name, field, limit) in limits {
        let is_depth = matches!(name, FERRY_FIELD_SEND_DEPTH | FERRY_FIELD_RECV_DEPTH);
        let owner = match is_depth && limit < FERRY_MAX_DEPTH {
            true => FERRY_LIMIT_DEVICE,
            false => FERRY_LIMIT_FERRY,
        };
        create.refuses(past(name, owner, limit), |r| {
            *field(&mut r.config) = limit + 1
        });
        create.refuses(Refusal(Errno::RANGE, None), |r| {
            *field(&mut r.config) = u32::MAX
        });
    }
    create.accepts_the_valid_request();
}

fn create_from_a_bad_source() {
    let create = creating();
    let just = |errno| Refusal(errno, None);
    create.refuses(invalid(FERRY_FIELD_DEVICE), |r| r.device.fill(b'x'));
    create.refuses(just(Errno::NXIO), |r| r.device = device_name("rxe"));
    create.refuses(just(Errno::NXIO), |r| {
        (r.device, r.port) = (device_name("rxe0"), 2)
    });
    for address in ["192.0.2.99", "127.0.0.1", "2001:db8::1"] {
        create.refuses(just(Errno::ADDRNOTAVAIL), |r| r.ip = gid(address));
    }
    for index in [99, u32::MAX] {
        create.refuses(just(Errno::ADDRNOTAVAIL), |r| {
            (r.source, r.ip, r.gid_index) = (FERRY_SOURCE_INDEX, [0; 16], index);
            r.device = device_name("rxe0");
        });
    }
    create.refuses(just(Errno::PROTONOSUPPORT), |r| r.ip = gid(SIW_ADDRESS));
    create.refuses(just(Errno::PROTONOSUPPORT), |r| {
        (r.source, r.ip) = (FERRY_SOURCE_LINK_LOCAL, [0; 16]);
        r.device = device_name("siw0");
    });
    create.accepts_the_valid_request();
}

fn connect_with_unknown_or_unused_bytes() {
    let connect = connecting();
    connect.refuses(UNKNOWN, |r| r.flags = 1 << 31);
    for at in 0..connect.valid.reserved.len() {
        connect.refuses(NOT_ZERO, |r| r.reserved[at] = 1);
    }
    connect.refuses(NOT_ZERO, |r| r.send_psn = 1);
    connect.refuses(NOT_ZERO, |r| r.path_mtu = 1024);
    connect.refuses(NOT_ZERO, |r| r.peer_mac = FAR_MAC);
    connect.refuses(NOT_ZERO, |r| r.pkey = 0xffff);
    connect.refuses(NOT_ZERO, |r| r.ack_timeout = 1);
    connect.refuses(NOT_ZERO, |r| r.retry_count = 1);
    connect.refuses(NOT_ZERO, |r| r.rnr_retry = 1);
    connect.refuses(NOT_ZERO, |r| r.rnr_timer = 1);
    connect.refuses(NOT_ZERO, |r| r.reads_out = 1);
    connect.refuses(NOT_ZERO, |r| r.reads_in = 1);
    connect.refuses(NOT_ZERO, |r| r.hop_limit = 1);
    let file = connect.accepts_the_valid_request();
    exchange(&file, &file);
}

const MAX_24_BITS: u32 = 0xff_ffff;

type ByteField = fn(&mut ferry_connect) -> &mut u8;

#[rustfmt::skip]
const BYTE_LIMITS: [(ferry_field, ferry_connect_flags, ByteField, ferry_limit_owner, u8); 7] = [
    (FERRY_FIELD_ACK_TIMEOUT, FERRY_SET_ACK_TIMEOUT, |r| &mut r.ack_timeout, FERRY_LIMIT_PROTOCOL, 31),
    (FERRY_FIELD_RETRY_COUNT, FERRY_SET_RETRY_COUNT, |r| &mut r.retry_count, FERRY_LIMIT_PROTOCOL, 7),
    (FERRY_FIELD_RNR_RETRY, FERRY_SET_RNR_RETRY, |r| &mut r.rnr_retry, FERRY_LIMIT_PROTOCOL, 7),
    (FERRY_FIELD_RNR_TIMER, FERRY_SET_RNR_TIMER, |r| &mut r.rnr_timer, FERRY_LIMIT_PROTOCOL, 31),
    (FERRY_FIELD_SERVICE_LEVEL, 0, |r| &mut r.service_level, FERRY_LIMIT_PROTOCOL, 15),
    (FERRY_FIELD_READS_OUT, FERRY_SET_READS_OUT, |r| &mut r.reads_out, FERRY_LIMIT_DEVICE, 128),
    (FERRY_FIELD_READS_IN, FERRY_SET_READS_IN, |r| &mut r.reads_in, FERRY_LIMIT_DEVICE, 128),
];

fn connect_past_a_limit() {
    let connect = connecting();
    let too_wide = |field| past(field, FERRY_LIMIT_PROTOCOL, MAX_24_BITS);
    connect.refuses(too_wide(FERRY_FIELD_PEER_QPN), |r| r.peer_qpn = 1 << 24);
    connect.refuses(too_wide(FERRY_FIELD_RECV_PSN), |r| r.recv_psn = 1 << 24);
    connect.refuses(too_wide(FERRY_FIELD_SEND_PSN), |r| {
        (r.flags, r.send_psn) = (FERRY_SET_SEND_PSN, 1 << 24)
    });
    for (name, flag, field, owner, limit) in BYTE_LIMITS {
        connect.refuses(past(name, owner, limit.into()), |r| {
            (r.flags, *field(r)) = (flag, limit + 1)
        });
    }
    let file = connect.accepts_the_valid_request();
    exchange(&file, &file);
}

fn connect_with_nonsense() {
    let connect = connecting();
    for mtu in [0, 128, 1000, 1025] {
        connect.refuses(invalid(FERRY_FIELD_PATH_MTU), |r| {
            (r.flags, r.path_mtu) = (FERRY_SET_PATH_MTU, mtu)
        });
    }
    for address in ["::", "224.0.0.1", "2001:db8::1"] {
        connect.refuses(invalid(FERRY_FIELD_PEER_GID), |r| r.peer_gid = gid(address));
    }
    for mac in [[0; 6], [0xff; 6]] {
        connect.refuses(invalid(FERRY_FIELD_PEER_MAC), |r| {
            (r.flags, r.peer_mac) = (FERRY_SET_PEER_MAC, mac)
        });
    }
    connect.refuses(invalid(FERRY_FIELD_PKEY), |r| {
        (r.flags, r.pkey) = (FERRY_SET_PKEY, 0x8123)
    });
    connect.refuses(invalid(FERRY_FIELD_HOP_LIMIT), |r| {
        r.flags = FERRY_SET_HOP_LIMIT
    });
    let file = connect.accepts_the_valid_request();
    exchange(&file, &file);
}

fn the_limits_themselves_are_accepted() {
    let max_depth = Ferry::open().port("rxe0").max_depth;
    let config = ferry_config {
        max_message: 64,
        send_depth: max_depth,
        recv_depth: max_depth,
        backlog: FERRY_MAX_BACKLOG,
        poll_budget: FERRY_MAX_POLL_BUDGET,
        idle_timeout_ms: u32::MAX,
        linger_ms: FERRY_MAX_LINGER_MS,
        peer_timeout_ms: u32::MAX,
        max_segments: 1,
        busy_poll_us: FERRY_MAX_BUSY_POLL_US,
        ..SMALL
    };
    let file = Ferry::created(from_ip(RXE_ADDRESS, config));
    assert_eq!(file.status().config, config);

    let mut request = ferry_connect {
        flags: FERRY_SET_SEND_PSN,
        send_psn: MAX_24_BITS,
        recv_psn: MAX_24_BITS,
        ..towards(&file)
    };
    for (_, flag, field, _, limit) in BYTE_LIMITS {
        request.flags |= flag;
        *field(&mut request) = limit;
    }
    assert_eq!(file.connect(request), Ok(()));
    assert_eq!(file.status().receives_posted, max_depth);
    exchange(&file, &file);
}

fn each_thread_reads_its_own() {
    let file = Ferry::open();
    let refused = |config| {
        assert_eq!(file.create(from_ip(RXE_ADDRESS, config)), Err(Errno::RANGE));
    };
    refused(ferry_config {
        backlog: u32::MAX,
        ..SMALL
    });
    thread::scope(|scope| {
        scope.spawn(|| {
            assert_eq!(file.status().refused_field, FERRY_FIELD_NONE);
            refused(ferry_config {
                send_depth: u32::MAX,
                ..SMALL
            });
            assert_eq!(file.status().refused_field, FERRY_FIELD_SEND_DEPTH);
            file.create(on_rxe()).unwrap();
        });
    });
    let status = file.status();
    assert_eq!(
        (status.refused_field, status.limit),
        (FERRY_FIELD_BACKLOG, FERRY_MAX_BACKLOG.into())
    );
}
