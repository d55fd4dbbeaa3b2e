// SPDX-License-Identifier: GPL-2.0

//! Ferry on an RDMA core that was built out of tree.

tests![];
