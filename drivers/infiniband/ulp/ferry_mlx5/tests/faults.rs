// SPDX-License-Identifier: GPL-2.0

//! Firmware errors, time-outs and impossible replies at each step.

use super::{
    bench::Bench,
    fake::Fault::{
        self,
        *, //
    }, //
};
use crate::{
    sys::{
        MLX5_CMD_OP_FPGA_CREATE_QP as CREATE,
        MLX5_CMD_OP_FPGA_DESTROY_QP as DESTROY,
        MLX5_CMD_OP_FPGA_MODIFY_QP as MODIFY,
        MLX5_CMD_OP_FPGA_QUERY_QP as QUERY,
        MLX5_CMD_OP_FPGA_QUERY_QP_COUNTERS as COUNTERS, //
    },
    Fpga, //
};
use ferry::Step;
use kernel::prelude::*;

/// What any command can meet, and the errno that it comes to.
const COMMON: [(Fault, Error); 4] = [
    (FAULT_REFUSED, EIO),
    (FAULT_LOST, ETIMEDOUT),
    (FAULT_REPLY_LOST, ETIMEDOUT),
    (FAULT_CONTRADICTORY, EPROTO),
];

/// Fails unless each of `faults` makes connecting fail at `step`, and leaves nothing.
fn connecting_fails(opcode: u32, step: Step, faults: &[(Fault, Error)]) -> Result {
    for &(fault, errno) in faults {
        let bench = Bench::new()?;
        bench.fake.inject(opcode, fault, 1);
        let refusal = bench.refusal();
        if refusal != Some((step, errno)) || !bench.is_clean() {
            let refusal = refusal.map(|(step, errno)| (step.name(), errno));
            pr_err!(
                "fault {} of command {:#x} ended in {:?}\n",
                fault as u32,
                opcode,
                refusal
            );
            return Err(EINVAL);
        }
    }
    Ok(())
}

#[kunit_tests(ferry_mlx5_faults)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_create_leaves_nothing() -> Result {
        connecting_fails(CREATE, Step::Create, &COMMON)?;
        let impossible = [FAULT_IGNORED, FAULT_GARBAGE, FAULT_WRONG_PSN];
        connecting_fails(CREATE, Step::Create, &impossible.map(|f| (f, EPROTO)))
    }

    #[test]
    fn an_impossible_address_leaves_nothing() -> Result {
        let faults = [(FAULT_MULTICAST_MAC, EINVAL), (FAULT_NO_GID, EINVAL)];
        connecting_fails(CREATE, Step::Address, &faults)
    }

    #[test]
    fn a_failed_activation_leaves_nothing() -> Result {
        connecting_fails(MODIFY, Step::Activate, &COMMON)?;
        connecting_fails(MODIFY, Step::Activate, &[(FAULT_IGNORED, EPROTO)])?;
        connecting_fails(QUERY, Step::Activate, &COMMON)?;
        let impossible = [(FAULT_IGNORED, EPROTO), (FAULT_GARBAGE, EPROTO)];
        connecting_fails(QUERY, Step::Activate, &impossible)
    }

    #[test]
    fn a_failure_of_the_hosts_end_leaves_nothing() -> Result {
        let faults = [(FAULT_HOST_LOSES_GID, EADDRNOTAVAIL)];
        connecting_fails(MODIFY, Step::Connect, &faults)
    }

    #[test]
    fn a_failure_spares_the_other_connections() -> Result {
        let bench = Bench::new()?;
        let other = bench.connect()?;
        for (fault, errno) in [(FAULT_TAKEN_NUMBER, EPROTO), (FAULT_REPLY_LOST, ETIMEDOUT)] {
            bench.fake.inject(CREATE, fault, 1);
            assert_eq!(bench.refusal(), Some((Step::Create, errno)));
            assert!(bench.settles(|view| (view.qps, view.active_qps) == (1, 1)));
            other.exchange(10)?;
        }
        drop(other);
        assert!(bench.is_clean());
        Ok(())
    }

    #[test]
    fn a_full_fpga_refuses_until_there_is_room() -> Result {
        let bench = Bench::new()?;
        let others = [bench.connect()?, bench.connect()?, bench.connect()?];
        let last = bench.connect()?;
        assert_eq!(bench.refusal(), Some((Step::Create, ENOMEM)));
        last.connection.close_and_wait();
        bench.connect()?.exchange(10)?;
        drop((others, last));
        assert!(bench.is_clean());
        Ok(())
    }

    #[test]
    fn a_create_that_runs_after_its_time_out_is_undone_later() -> Result {
        let bench = Bench::new()?;
        let leave_one = || {
            bench.fake.inject(CREATE, FAULT_LATE, 1);
            let refusal = bench.refusal();
            bench.fake.catch_up();
            refusal == Some((Step::Create, ETIMEDOUT)) && bench.fake.look().qps == 1
        };
        assert!(leave_one());
        bench.connect()?.exchange(10)?;
        assert!(bench.is_clean());

        assert!(leave_one());
        Fpga::detach(bench.fpga.device());
        assert!(bench.is_clean());
        Ok(())
    }

    #[test]
    fn a_failed_teardown_leaves_nothing() -> Result {
        let bench = Bench::new()?;
        for opcode in [MODIFY, DESTROY] {
            for (fault, _) in COMMON {
                let link = bench.connect()?;
                bench.fake.inject(opcode, fault, 1);
                drop(link);
                assert!(bench.is_clean());
            }
        }
        Ok(())
    }

    #[test]
    fn a_firmware_that_was_silent_is_tidied_when_it_answers() -> Result {
        let bench = Bench::new()?;
        let link = bench.connect()?;
        for opcode in [MODIFY, DESTROY, QUERY] {
            bench.fake.inject(opcode, FAULT_LOST, 1);
        }
        drop(link);
        assert!(bench.settles(|view| (view.host_objects, view.active_qps) == (0, 1)));
        bench.connect()?.exchange(10)?;
        assert!(bench.is_clean());
        Ok(())
    }

    #[test]
    fn a_failed_query_leaves_the_connection_alone() -> Result {
        let bench = Bench::new()?;
        let link = bench.connect()?;
        for (fault, errno) in COMMON {
            bench.fake.inject(QUERY, fault, 1);
            bench.fake.inject(COUNTERS, fault, 1);
            assert_eq!(link.qp.query(), Err(errno));
            assert_eq!(link.qp.counters(), Err(errno));
        }
        link.exchange(10)?;
        drop(link);
        assert!(bench.is_clean());
        Ok(())
    }

    #[test]
    fn a_failed_reconnection_can_be_tried_again() -> Result {
        let bench = Bench::new()?;
        let link = bench.connect()?;
        for (opcode, step) in [(CREATE, Step::Create), (QUERY, Step::Activate)] {
            bench.fake.inject(opcode, FAULT_REPLY_LOST, 1);
            let failure = link.connection.reconnect().err().ok_or(EINVAL)?;
            assert_eq!((failure.step, failure.error.errno), (step, ETIMEDOUT));
            assert!(bench.settles(|view| view.qps == 0));
        }
        link.connection.reconnect()?;
        link.exchange(10)?;
        drop(link);
        assert!(bench.is_clean());
        Ok(())
    }
}
