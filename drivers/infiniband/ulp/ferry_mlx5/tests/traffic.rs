// SPDX-License-Identifier: GPL-2.0

//! Connections to an FPGA whose firmware works.

use super::bench::{
    narrow,
    Bench, //
};
use crate::{
    Fpga,
    QpCounters,
    QpState, //
};
use ferry::{
    Config,
    Field,
    Gid,
    RemoteKind,
    Step, //
};
use kernel::prelude::*;

/// Those that `scripts/guest/kunit` gives the FPGA's end.
const FPGA_MAC: [u8; 6] = [2, 0x11, 0x22, 0x33, 0x44, 0x02];
const FPGA_GID: Gid = Gid::new(0xfe80, 0, 0, 0, 0x0011, 0x22ff, 0xfe33, 0x4402);

#[kunit_tests(ferry_mlx5_traffic)]
mod tests {
    use super::*;

    #[test]
    fn the_shell_and_the_sandbox_answer_over_vlan_0() -> Result {
        let bench = Bench::new()?;
        let shell = bench.connect_with(RemoteKind::Shell, &narrow())?;
        let sandbox = bench.connect_with(RemoteKind::Sandbox, &narrow())?;
        let before = bench.fake.look();
        assert_eq!((before.active_qps, before.module_users), (2, 2));
        // Twice the depth of the queues, in 11 packets each way.
        for len in [1, 64, 1023, 1024, 1025, 2047, 2048, 3] {
            shell.exchange(len)?;
            sandbox.exchange(len)?;
        }
        assert!(bench.fake.look().tagged_frames >= before.tagged_frames + 22);

        let ours = sandbox.connection.endpoint()?;
        assert_eq!((ours.source.vlan, ours.mtu.bytes()), (Some(0), 1024));
        assert_eq!((ours.qpn, ours.send_psn), (before.host_qpn, 1));
        drop((shell, sandbox));
        assert!(bench.is_clean());
        let view = bench.fake.look();
        assert_eq!((view.destroyed_active, view.outlived_host), (0, 0));
        Ok(())
    }

    #[test]
    fn the_far_queue_pair_can_be_queried() -> Result {
        let bench = Bench::new()?;
        assert_eq!(Fpga::all()?.len(), 1);
        let link = bench.connect()?;
        let status = link.qp.query()?;
        assert_eq!(status.state, QpState::Active);
        assert_eq!((status.next_send_psn, status.next_recv_psn), (0, 1));
        assert_eq!((status.mac, status.gid), (FPGA_MAC, FPGA_GID));

        link.exchange(2048)?;
        link.exchange(5)?;
        let expected = QpCounters {
            rx_send_packets: 3,
            rx_ack_packets: (1 << 32) + 3,
            tx_ack_packets: (2 << 32) + 3,
            tx_send_packets: (3 << 32) + 3,
            rx_total_drop: (4 << 32) + 3,
        };
        assert_eq!(link.qp.counters()?, expected);
        assert_eq!(link.qp.take_counters()?, expected);
        assert_eq!(link.qp.counters()?.rx_send_packets, 0);

        let qp = link.qp.clone();
        drop(link);
        assert!(bench.is_clean());
        assert_eq!(qp.query(), Err(ENOTCONN));
        assert_eq!(qp.counters(), Err(ENOTCONN));
        Ok(())
    }

    #[test]
    fn reconnecting_makes_a_new_far_queue_pair() -> Result {
        let bench = Bench::new()?;
        let link = bench.connect()?;
        link.exchange(100)?;
        let first = link.qp.query()?.qpn;
        link.connection.reconnect()?;
        link.exchange(200)?;
        assert!(link.qp.query()?.qpn != first);
        let view = bench.fake.look();
        assert_eq!((view.qps, view.outlived_host), (1, 0));
        drop(link);
        assert!(bench.is_clean());
        Ok(())
    }

    #[test]
    fn a_failure_ends_the_far_queue_pair_before_the_hosts() -> Result {
        let bench = Bench::new()?;
        let link = bench.connect()?;
        link.exchange(100)?;
        bench.fake.set_vlan(false)?;
        assert!(bench.settles(|view| view.qps == 0));
        assert_eq!(bench.fake.look().outlived_host, 0);
        drop(link);
        assert!(bench.is_clean());
        Ok(())
    }

    #[test]
    fn a_port_needs_a_vlan_0_interface() -> Result {
        let bench = Bench::new()?;
        // The port's own interface keeps the same address.
        bench.fake.set_vlan(false)?;
        assert_eq!(bench.refusal(), Some((Step::Host, EADDRNOTAVAIL)));
        assert!(bench.is_clean());
        bench.fake.set_vlan(true)?;
        bench.connect()?.exchange(1)?;
        assert!(bench.is_clean());
        drop(bench);

        // Another device's will not do.
        let bench = Bench::on(0, b"fpga0")?;
        assert_eq!(bench.refusal(), Some((Step::Host, EADDRNOTAVAIL)));
        Ok(())
    }

    #[test]
    fn a_configuration_must_suit_the_fpga() -> Result {
        let bench = Bench::new()?;
        let refusal = |change: fn(&mut Config)| {
            let mut config = narrow();
            change(&mut config);
            let failure = bench.connect_with(RemoteKind::Shell, &config).err()?;
            Some((failure.step, failure.error.errno, failure.error.field))
        };
        assert_eq!(
            refusal(|config| config.max_message = 2047),
            Some((Step::Host, EINVAL, Some(Field::MaxMessage)))
        );
        assert_eq!(
            refusal(|config| config.unreliable = true),
            Some((Step::Host, EOPNOTSUPP, None))
        );
        assert_eq!(
            refusal(|config| config.send_depth = u32::MAX),
            Some((Step::Host, ERANGE, Some(Field::SendDepth)))
        );
        assert!(bench.is_clean());
        Ok(())
    }
}
