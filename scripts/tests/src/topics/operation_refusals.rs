// SPDX-License-Identifier: GPL-2.0

//! Operations that `FERRY_SUBMIT` refuses. Nothing may be posted, and the connection lives on.

use crate::fixture::*;

tests![
    handles_ranges_and_rights,
    atomics_that_are_misaligned,
    flags_and_fields_that_do_not_fit,
    a_connection_that_is_not_up,
];

const SIZE: usize = 2 * PAGE;

struct Subject {
    a: Ferry,
    b: Ferry,
    local: ferry_region,
    theirs: Buffer,
    remote: ferry_region,
}

impl Subject {
    fn new(way: Way) -> Self {
        let (a, b) = way.pair();
        let local = a.register(Buffer::with(&[1; SIZE]), FERRY_LOCAL_WRITE);
        let atomic = FERRY_REMOTE_ATOMIC * u32::from(!way.is_iwarp());
        let (theirs, remote) = b.offer(SIZE, READ_WRITE | atomic);
        Self {
            a,
            b,
            local,
            theirs,
            remote,
        }
    }

    fn eight_bytes(&self, opcode: ferry_opcode) -> ferry_op {
        let local = segment(&self.local, 0, 8);
        match opcode {
            FERRY_OP_SEND => send_op(local),
            _ => remote_op(opcode, local, &self.remote),
        }
    }

    #[track_caller]
    fn refuses(&self, errno: Errno, op: ferry_op) {
        assert_eq!(self.a.submit(&[op]), Err(errno), "{op:?}");
    }

    #[track_caller]
    fn check_unharmed(self) {
        exchange(&self.a, &self.b);
        self.theirs.check_untouched();
        let status = self.a.status();
        let ended = (status.remote_operations, status.failed_sends);
        assert_eq!((ended, status.unreaped), ((0, 0), 0));
        self.a.perform(&[self.eight_bytes(FERRY_OP_WRITE)]);
    }
}

fn handles_ranges_and_rights() {
    for it in [Way::Fixed, Way::SiwPaced].map(Subject::new) {
        let (_, revoked) = it.a.offer(8, FERRY_LOCAL_WRITE);
        it.a.revoke(revoked.handle).unwrap();
        for op in [FERRY_OP_SEND, FERRY_OP_WRITE, FERRY_OP_READ].map(|code| it.eight_bytes(code)) {
            for handle in [revoked.handle, u32::MAX] {
                it.refuses(Errno::NOENT, op.but(|op| op.local.region = handle));
            }
            for offset in [SIZE as u64 - 7, 1 << 32, u64::MAX - 3] {
                it.refuses(Errno::RANGE, op.but(|op| op.local.offset = offset));
            }
            let overflowing = segment(&it.local, 8, u32::MAX as usize);
            it.refuses(Errno::RANGE, op.but(|op| op.local = overflowing));
        }
        let [send, write, read] = [1, 2, 3].map(|opcode| it.eight_bytes(opcode));
        for op in [write, read] {
            it.refuses(Errno::RANGE, op.but(|op| op.remote_address = u64::MAX - 3));
        }
        it.refuses(Errno::NOENT, write.with_more(&[whole(&revoked)]));
        it.refuses(
            Errno::RANGE,
            write.with_more(&[segment(&it.local, SIZE, 1)]),
        );
        let with_more = write.with_more(&[write.local]);
        it.refuses(Errno::RANGE, with_more.but(|op| op.more_count = u32::MAX));
        it.refuses(Errno::FAULT, with_more.but(|op| op.more = 8));

        let source_only = whole(&it.a.offer(8, FERRY_REMOTE_READ).1);
        it.refuses(Errno::ACCESS, read.but(|op| op.local = source_only));

        let too_long = SMALL.max_message as usize + 1;
        it.refuses(Errno::MSGSIZE, send_op(segment(&it.local, 0, too_long)));
        for op in [send, write] {
            let plain = op.but(|op| op.local = copied(&vec![0; too_long]));
            it.refuses(Errno::MSGSIZE, plain);
            let plain = op.but(|op| op.local = copied(b"x"));
            it.refuses(Errno::FAULT, plain.but(|op| op.local.offset = 8));
            it.refuses(Errno::INVAL, plain.with_more(&[op.local]));
            it.refuses(Errno::INVAL, op.with_more(&[plain.local]));
        }
        it.refuses(Errno::INVAL, read.but(|op| op.local = copied(b"x")));
        it.check_unharmed();
    }
}

fn atomics_that_are_misaligned() {
    let it = Subject::new(Way::Fixed);
    let odd = it.a.register(Buffer::at_offset(4, 16), FERRY_LOCAL_WRITE);
    let source_only = whole(&it.a.offer(8, 0).1);
    for op in [FERRY_OP_FETCH_ADD, FERRY_OP_COMPARE_SWAP].map(|opcode| it.eight_bytes(opcode)) {
        it.refuses(Errno::INVAL, op.at(4));
        it.refuses(Errno::INVAL, op.but(|op| op.local.offset = 1));
        it.refuses(Errno::INVAL, op.but(|op| op.local = segment(&odd, 0, 8)));
        for length in [0, 4, 16] {
            it.refuses(Errno::INVAL, op.but(|op| op.local.length = length));
        }
        it.refuses(Errno::ACCESS, op.but(|op| op.local = source_only));
    }
    it.check_unharmed();
}

fn flags_and_fields_that_do_not_fit() {
    let it = Subject::new(Way::Fixed);
    let [send, write, read, add] = [1, 2, 3, 4].map(|opcode| it.eight_bytes(opcode));
    for unknown in [it.eight_bytes(0), it.eight_bytes(7), send.flagged(1 << 31)] {
        it.refuses(Errno::OPNOTSUPP, unknown);
    }
    for clash in [
        read.with_immediate(1),
        add.with_immediate(1),
        write.flagged(FERRY_WITH_INVALIDATE),
        send.with_immediate(1).flagged(FERRY_WITH_INVALIDATE),
        write.flagged(FERRY_SOLICITED),
        read.flagged(FERRY_SOLICITED),
    ] {
        it.refuses(Errno::INVAL, clash);
    }
    for unused in [
        send.but(|op| op.rkey = 1),
        send.at(8),
        write.but(|op| op.immediate = 1),
        write.but(|op| op.operand = 1),
        add.but(|op| op.swap = 1),
        read.but(|op| op.reserved = 1),
    ] {
        it.refuses(Errno::TOOBIG, unused);
    }
    it.check_unharmed();
}

fn a_connection_that_is_not_up() {
    let op = send_op(copied(b"early"));
    for (file, errno) in [
        (Ferry::open(), Errno::BADFD),
        (Ferry::created(on_rxe()), Errno::NOTCONN),
    ] {
        assert_eq!(file.submit(&[op]), Err(errno));
        assert_eq!(file.reap(0, 1, 0), Err(errno));
    }
}
