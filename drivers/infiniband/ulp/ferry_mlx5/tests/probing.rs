// SPDX-License-Identifier: GPL-2.0

//! Which devices are taken for an Innova adapter.

use super::fake::Parent;
use crate::Fpga;
use kernel::prelude::*;

const INNOVA: Parent = Parent {
    pci: true,
    driver: Some(c"mlx5_core"),
    has_data: true,
    has_fpga: true,
    fpga_id: 1,
    max_qps: 0x1234,
};

#[kunit_tests(ferry_mlx5_probing)]
mod tests {
    use super::*;

    #[test]
    fn an_innova_is_found_with_its_capabilities() -> Result {
        let found = INNOVA.probe()?.ok_or(ENODEV)?;
        assert_eq!((found.max_qps, found.image_version), (0x1234, 0x01020304));
        assert_eq!((found.vendor, found.product), (0x050607, 0x0809));
        assert_eq!(found.product_version, 0x0a0b);
        Ok(())
    }

    #[test]
    fn every_other_parent_is_passed_over() -> Result {
        let changes: [fn(&mut Parent); 7] = [
            |parent| parent.pci = false,
            |parent| parent.driver = None,
            |parent| parent.driver = Some(c"mlx5_vfio_pci"),
            |parent| parent.has_data = false,
            |parent| parent.has_fpga = false,
            |parent| parent.fpga_id = 2,
            |parent| parent.max_qps = 0,
        ];
        for change in changes {
            let mut parent = INNOVA;
            change(&mut parent);
            assert_eq!(parent.probe()?, None);
        }
        assert!(Fpga::all()?.is_empty());
        Ok(())
    }
}
