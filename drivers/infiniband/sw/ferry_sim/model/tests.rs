// SPDX-License-Identifier: GPL-2.0

//! The rules that a correct consumer never meets, and so cannot test.

use super::{
    profile::{
        CXGB4,
        MLX5,
        QEDR, //
    },
    rig::*,
    *, //
};
use crate::sys::{
    self,
    IB_WC_SUCCESS as SUCCESS,
    IB_WC_WR_FLUSH_ERR as FLUSHED, //
};

const SEND: Work = Work::Send(Extra::None);

fn write_to(address: u64, key: u32) -> Work {
    Work::Write(Remote { address, key }, Extra::None)
}

fn terminate_of(rig: &Rig) -> Option<[u8; 3]> {
    let sent = rig.model.ledger.terminate?;
    Some([sent.layer, sent.kind, sent.code])
}

#[kunit_tests(ferry_sim_rules)]
mod rules {
    use super::*;

    #[test]
    fn a_slot_is_freed_by_polling_a_later_completion() -> Result {
        let mut rig = Rig::new(&MLX5)?;
        let write = write_to(BASE, rig.region(DOMAIN, WRITABLE)?);
        (0..3).try_for_each(|id| rig.post(id, write, id == 1))?;
        assert_eq!(rig.post(3, write, true), Err(ENOMEM));
        assert!(rig.yields(&[(1, SUCCESS)]));
        (3..5).try_for_each(|id| rig.post(id, write, false))?;
        assert!(rig.yields(&[]));
        assert_eq!(rig.post(5, write, true), Err(ENOMEM));
        assert_eq!(rig.model.ledger.violations, 2);
        Ok(())
    }

    #[test]
    fn an_error_flushes_both_queues_in_order() -> Result {
        let mut rig = Rig::new(&QEDR)?;
        let (ours, buffer) = (rig.ours, rig.buffer);
        (10..12).try_for_each(|id| rig.model.post_receive(ours, id, &buffer))?;
        rig.model.stall(Stall::One(ours));
        (0..3).try_for_each(|id| rig.post(id, SEND, false))?;
        assert!(rig.yields(&[]));
        rig.model.stall(Stall::None);
        let first = (0, sys::IB_WC_RNR_RETRY_EXC_ERR);
        assert!(rig.yields(&[
            first,
            (1, FLUSHED),
            (2, FLUSHED),
            (10, FLUSHED),
            (11, FLUSHED)
        ]));
        Ok(())
    }

    #[test]
    fn keys_ranges_and_rights_are_checked() -> Result {
        let cases = [
            (DOMAIN, WRITABLE, BASE, 1, [0, 1, 0]),
            (DOMAIN, WRITABLE, BASE - 1, 0, [1, 1, 1]),
            (DOMAIN, WRITABLE, BASE + LEN - 7, 0, [1, 1, 1]),
            (DOMAIN, LOCAL, BASE, 0, [0, 1, 2]),
            (DOMAIN + 1, WRITABLE, BASE, 0, [0, 1, 3]),
            (DOMAIN, WRITABLE, u64::MAX - 3, 0, [0, 1, 4]),
        ];
        for (domain, rights, address, key_offset, terminate) in cases {
            for (profile, status) in [(&QEDR, sys::IB_WC_REM_ACCESS_ERR), (&CXGB4, SUCCESS)] {
                let mut rig = Rig::new(profile)?;
                let (good, bad, theirs) = (
                    rig.region(DOMAIN, WRITABLE)?,
                    rig.region(domain, rights)?,
                    rig.theirs,
                );
                rig.post(0, write_to(BASE + LEN - 8, good), true)?;
                rig.post(1, write_to(address, bad + key_offset), true)?;
                rig.post(2, write_to(BASE, good), true)?;
                rig.model.tick();
                assert!(rig.yields(&[(0, SUCCESS), (1, status), (2, FLUSHED)]));
                assert!(rig.raises(theirs, &[sys::IB_EVENT_QP_ACCESS_ERR]));
                assert_eq!(terminate_of(&rig), profile.iwarp.then_some(terminate));
            }
        }
        Ok(())
    }

    #[test]
    fn mlx5_refuses_what_it_cannot_do() -> Result {
        let mut rig = Rig::new(&MLX5)?;
        let (ours, buffer, key) = (rig.ours, rig.buffer, rig.region(DOMAIN, WRITABLE)?);
        assert_eq!(
            rig.post(0, Work::FetchAdd(Remote { address: BASE, key }, 1), true),
            Err(EOPNOTSUPP)
        );
        let inline = Request {
            inline: true,
            ..Default::default()
        };
        assert_eq!(rig.model.post_send(ours, inline, &buffer), Err(EFAULT));
        assert_eq!(
            rig.modify(ours, &Default::default(), sys::IB_QP_AV, [0; 6]),
            Err(EINVAL)
        );
        assert_eq!(rig.model.ledger.violations, 3);

        (0..2).try_for_each(|id| rig.post(id, write_to(BASE, key), id == 0))?;
        rig.model.die();
        assert_eq!(rig.post(2, SEND, true), Err(EIO));
        assert!(rig.yields(&[(0, FLUSHED), (1, FLUSHED)]) && rig.raises(ours, &[]));
        Ok(())
    }

    #[test]
    fn qedr_never_tells_of_the_last_request() -> Result {
        let last = [sys::IB_EVENT_QP_LAST_WQE_REACHED];
        for (profile, events) in [(&MLX5, &last[..]), (&QEDR, &[][..])] {
            let mut rig = Rig::with(profile, 1, true)?;
            let theirs = rig.theirs;
            rig.model.fail(theirs);
            assert!(rig.raises(theirs, events));
        }
        Ok(())
    }

    #[test]
    fn a_completion_queue_has_its_exact_size() -> Result {
        let mut rig = Rig::with(&MLX5, 2, false)?;
        let write = write_to(BASE, rig.region(DOMAIN, WRITABLE)?);
        (0..3).try_for_each(|id| rig.post(id, write, true))?;
        assert!(rig.model.next_notice() == Some((rig.queue, Notice::Overflow)));
        assert!(rig.yields(&[(0, SUCCESS), (1, SUCCESS)]));
        Ok(())
    }

    #[test]
    fn cxgb4_reads_into_a_region_and_completes_inside_a_post() -> Result {
        let mut rig = Rig::new(&CXGB4)?;
        let (ours, queue, unregistered, key) =
            (rig.ours, rig.queue, rig.buffer, rig.region(DOMAIN, OPEN)?);
        let read = Work::Read(Remote { address: BASE, key });
        let request = Request {
            id: 2,
            work: read,
            ..Default::default()
        };
        assert_eq!(
            rig.model.post_send(ours, request, &[unregistered[0]; 2]),
            Err(EINVAL)
        );
        rig.buffer = [Segment {
            addr: BASE,
            length: 8,
            lkey: key,
        }];
        rig.post(0, read, true)?;
        rig.buffer = unregistered;
        rig.post(1, read, true)?;
        assert!(rig.yields(&[(0, SUCCESS), (1, sys::IB_WC_LOC_PROT_ERR)]));
        assert_eq!(
            (terminate_of(&rig), rig.model.ledger.violations),
            (Some([0, 1, 2]), 2)
        );

        let error = sys::ib_qp_attr {
            qp_state: sys::IB_QPS_ERR,
            ..Default::default()
        };
        assert_eq!(rig.modify(ours, &error, 0, [0; 6]), Err(EINVAL));
        rig.model.tick();
        assert_eq!(rig.model.arm(queue, false), Ok(false));
        rig.model.post_send(ours, request, &unregistered)?;
        assert_eq!(rig.model.ring_doorbell(ours, Queue::Send), Some(queue));
        assert!(rig.yields(&[(2, FLUSHED)]));
        Ok(())
    }
}
