// SPDX-License-Identifier: GPL-2.0

//! The end of a client, and of the adapter.

use super::bench::Bench;
use crate::Fpga;
use ferry::Step;
use kernel::prelude::*;

#[kunit_tests(ferry_mlx5_removal)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_client_destroys_its_queue_pairs() -> Result {
        let mut bench = Bench::new()?;
        let link = bench.connect()?;
        bench.replace_client()?;
        // With no wait, since the client's module may be unloaded now, and then this one.
        let view = bench.fake.look();
        assert_eq!((view.qps, view.module_users), (0, 0));
        assert_eq!(view.outlived_host, 0);
        assert_eq!(link.qp.query(), Err(ENOTCONN));
        assert!(bench.is_clean());
        Ok(())
    }

    #[test]
    fn removing_the_adapter_destroys_its_queue_pairs() -> Result {
        // A card of its own, since it does not come back.
        let bench = Bench::on(1, b"innova1")?;
        let link = bench.connect()?;
        link.exchange(10)?;
        bench.fake.unplug();
        let view = bench.fake.look();
        assert_eq!((view.qps, view.outlived_host), (0, 0));
        assert!(Fpga::of(bench.fpga.device()).is_none());
        assert_eq!(link.qp.query(), Err(ENODEV));
        assert_eq!(link.exchange(10), Err(ENODEV));
        assert_eq!(bench.refusal(), Some((Step::Host, ENODEV)));
        drop(link);
        assert!(bench.is_clean());
        Ok(())
    }
}
