// SPDX-License-Identifier: GPL-2.0

//! The rules that a correct consumer never meets, and so cannot test.

use super::{
    fixture::*,
    profile::{
        CXGB4,
        MLX5,
        QEDR, //
    },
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

fn terminate_of(fixture: &Fixture) -> Option<[u8; 3]> {
    let sent = fixture.model.monitor.terminate?;
    Some([sent.layer, sent.kind, sent.code])
}

#[kunit_tests(ferry_sim_rules)]
mod rules {
    use super::*;

    #[test]
    fn a_slot_is_freed_by_polling_a_later_completion() -> Result {
        let mut fixture = Fixture::new(&MLX5)?;
        let write = write_to(BASE, fixture.region(DOMAIN, WRITABLE)?);
        (0..3).try_for_each(|id| fixture.post(id, write, id == 1))?;
        assert_eq!(fixture.post(3, write, true), Err(ENOMEM));
        assert!(fixture.yields(&[(1, SUCCESS)]));
        (3..5).try_for_each(|id| fixture.post(id, write, false))?;
        assert!(fixture.yields(&[]));
        assert_eq!(fixture.post(5, write, true), Err(ENOMEM));
        assert_eq!(fixture.model.monitor.violations, 2);
        Ok(())
    }

    #[test]
    fn an_error_flushes_both_queues_in_order() -> Result {
        let mut fixture = Fixture::new(&QEDR)?;
        let (ours, buffer) = (fixture.ours, fixture.buffer);
        (10..12).try_for_each(|id| fixture.model.post_receive(ours, id, &buffer))?;
        fixture.model.stall(Stall::One(ours));
        (0..3).try_for_each(|id| fixture.post(id, SEND, false))?;
        assert!(fixture.yields(&[]));
        fixture.model.stall(Stall::None);
        let first = (0, sys::IB_WC_RNR_RETRY_EXC_ERR);
        assert!(fixture.yields(&[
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
                let mut fixture = Fixture::new(profile)?;
                let (good, bad, theirs) = (
                    fixture.region(DOMAIN, WRITABLE)?,
                    fixture.region(domain, rights)?,
                    fixture.theirs,
                );
                fixture.post(0, write_to(BASE + LEN - 8, good), true)?;
                fixture.post(1, write_to(address, bad + key_offset), true)?;
                fixture.post(2, write_to(BASE, good), true)?;
                fixture.model.tick();
                assert!(fixture.yields(&[(0, SUCCESS), (1, status), (2, FLUSHED)]));
                assert!(fixture.raises(theirs, &[sys::IB_EVENT_QP_ACCESS_ERR]));
                assert_eq!(terminate_of(&fixture), profile.iwarp.then_some(terminate));
            }
        }
        Ok(())
    }

    #[test]
    fn mlx5_refuses_what_it_cannot_do() -> Result {
        let mut fixture = Fixture::new(&MLX5)?;
        let (ours, buffer, key) = (
            fixture.ours,
            fixture.buffer,
            fixture.region(DOMAIN, WRITABLE)?,
        );
        assert_eq!(
            fixture.post(0, Work::FetchAdd(Remote { address: BASE, key }, 1), true),
            Err(EOPNOTSUPP)
        );
        let inline = Request {
            inline: true,
            ..Default::default()
        };
        assert_eq!(fixture.model.post_send(ours, inline, &buffer), Err(EFAULT));
        assert_eq!(
            fixture.modify(ours, &Default::default(), sys::IB_QP_AV, [0; 6]),
            Err(EINVAL)
        );
        assert_eq!(fixture.model.monitor.violations, 3);

        (0..2).try_for_each(|id| fixture.post(id, write_to(BASE, key), id == 0))?;
        fixture.model.die();
        assert_eq!(fixture.post(2, SEND, true), Err(EIO));
        assert!(fixture.yields(&[(0, FLUSHED), (1, FLUSHED)]) && fixture.raises(ours, &[]));
        Ok(())
    }

    #[test]
    fn qedr_never_tells_of_the_last_request() -> Result {
        let last = [sys::IB_EVENT_QP_LAST_WQE_REACHED];
        for (profile, events) in [(&MLX5, &last[..]), (&QEDR, &[][..])] {
            let mut fixture = Fixture::with(profile, 1, true)?;
            let theirs = fixture.theirs;
            fixture.model.fail(theirs);
            assert!(fixture.raises(theirs, events));
        }
        Ok(())
    }

    #[test]
    fn a_completion_queue_has_its_exact_size() -> Result {
        let mut fixture = Fixture::with(&MLX5, 2, false)?;
        let write = write_to(BASE, fixture.region(DOMAIN, WRITABLE)?);
        (0..3).try_for_each(|id| fixture.post(id, write, true))?;
        assert!(fixture.model.next_notice() == Some((fixture.queue, Notice::Overflow)));
        assert!(fixture.yields(&[(0, SUCCESS), (1, SUCCESS)]));
        Ok(())
    }

    #[test]
    fn cxgb4_reads_into_a_region_and_completes_inside_a_post() -> Result {
        let mut fixture = Fixture::new(&CXGB4)?;
        let (ours, queue, unregistered, key) = (
            fixture.ours,
            fixture.queue,
            fixture.buffer,
            fixture.region(DOMAIN, OPEN)?,
        );
        let read = Work::Read(Remote { address: BASE, key });
        let request = Request {
            id: 2,
            work: read,
            ..Default::default()
        };
        assert_eq!(
            fixture
                .model
                .post_send(ours, request, &[unregistered[0]; 2]),
            Err(EINVAL)
        );
        fixture.buffer = [Segment {
            addr: BASE,
            length: 8,
            lkey: key,
        }];
        fixture.post(0, read, true)?;
        fixture.buffer = unregistered;
        fixture.post(1, read, true)?;
        assert!(fixture.yields(&[(0, SUCCESS), (1, sys::IB_WC_LOC_PROT_ERR)]));
        assert_eq!(
            (terminate_of(&fixture), fixture.model.monitor.violations),
            (Some([0, 1, 2]), 2)
        );

        let error = sys::ib_qp_attr {
            qp_state: sys::IB_QPS_ERR,
            ..Default::default()
        };
        assert_eq!(fixture.modify(ours, &error, 0, [0; 6]), Err(EINVAL));
        fixture.model.tick();
        assert_eq!(fixture.model.arm(queue, false), Ok(false));
        fixture.model.post_send(ours, request, &unregistered)?;
        assert_eq!(fixture.model.ring_doorbell(ours, Queue::Send), Some(queue));
        assert!(fixture.yields(&[(2, FLUSHED)]));
        Ok(())
    }
}
