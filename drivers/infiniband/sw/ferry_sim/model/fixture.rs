// SPDX-License-Identifier: GPL-2.0

//! A model with two connected queue pairs and no host, for the KUnit suite.

use super::*;
use core::{
    iter,
    net::{
        Ipv4Addr,
        SocketAddr, //
    }, //
};
use kernel::{
    page::PAGE_SIZE,
    rbtree::{
        RBTreeNode,
        RBTreeNodeReservation, //
    }, //
};

pub(super) const DOMAIN: usize = 1;
pub(super) const DEPTH: u32 = 3;
pub(super) const LOCAL: u32 = sys::IB_ACCESS_LOCAL_WRITE;
pub(super) const WRITABLE: u32 = LOCAL | sys::IB_ACCESS_REMOTE_WRITE;
pub(super) const OPEN: u32 = WRITABLE | sys::IB_ACCESS_REMOTE_READ;
/// Where a region starts, and how long it is.
pub(super) const BASE: u64 = 1 << 20;
pub(super) const LEN: u64 = 100;

/// Memory is at every DMA address and keeps nothing, and no address is the CPU's.
struct Void;

impl Bus for Void {
    fn read(&self, _from: u64, _out: &mut [u8]) -> Option<()> {
        Some(())
    }

    fn write(&self, _to: u64, _bytes: &[u8]) -> Option<()> {
        Some(())
    }

    fn copy(&self, _to: u64, _from: u64, _len: usize) -> Option<()> {
        Some(())
    }

    fn read_virtual(&self, _from: u64, _out: &mut [u8]) -> Option<()> {
        None
    }
}

impl CmId for Void {
    fn addresses(&self) -> [Option<SocketAddr>; 2] {
        [Some((Ipv4Addr::LOCALHOST, 1).into()); 2]
    }

    fn raise(&self, _event: CmEvent<'_>) -> Result {
        Ok(())
    }
}

pub(super) fn add_region(model: &mut Model, mut region: Region) -> Result<u32> {
    let key = model.admit_region("", &mut region)?;
    model.add_region(key, region, RBTreeNodeReservation::new(GFP_KERNEL)?);
    Ok(key)
}

/// Both queue pairs complete on `queue`. `theirs` may take its receives from a shared queue.
pub(super) struct Fixture {
    pub(super) model: Model,
    pub(super) queue: u32,
    pub(super) ours: u32,
    pub(super) theirs: u32,
    /// 8 bytes under the domain's DMA key.
    pub(super) buffer: [Segment; 1],
}

impl Fixture {
    pub(super) fn new(profile: &'static Profile) -> Result<KBox<Self>> {
        Self::with(profile, 4 * DEPTH, false)
    }

    pub(super) fn with(
        profile: &'static Profile,
        entries: u32,
        shared: bool,
    ) -> Result<KBox<Self>> {
        let mut model = Model::new(profile, KBox::new(Void, GFP_KERNEL)?)?;
        let queue = model.admit_queue("")?;
        model.add_completion_queue(RBTreeNode::new(
            queue,
            CompletionQueue::new(entries)?,
            GFP_KERNEL,
        )?);
        let srq = model.admit_queue("")?;
        model.add_shared_queue(RBTreeNode::new(
            srq,
            SharedQueue::new(profile, DOMAIN, DEPTH, 1)?,
            GFP_KERNEL,
        )?);
        let mut add_qp = |shared_queue| -> Result<u32> {
            let attached = Attachments {
                domain: DOMAIN,
                send_completions: queue,
                recv_completions: queue,
                shared_queue,
                ..Default::default()
            };
            let sizes = sys::ib_qp_cap {
                max_send_wr: DEPTH,
                max_recv_wr: DEPTH,
                max_send_sge: 2,
                max_recv_sge: 1,
                max_inline_data: 8,
                max_rdma_ctxs: 0,
            };
            let number = model.admit_queue("")?;
            model.add_qp(RBTreeNode::new(
                number,
                QueuePair::new(profile, attached, &sizes)?,
                GFP_KERNEL,
            )?);
            Ok(number)
        };
        let (ours, theirs) = (add_qp(None)?, add_qp(shared.then_some(srq))?);
        let lkey = add_region(&mut model, Region::whole_bus(DOMAIN, LOCAL))?;
        let buffer = [Segment {
            addr: 64,
            length: 8,
            lkey,
        }];
        let mut fixture = KBox::new(
            Self {
                model,
                queue,
                ours,
                theirs,
                buffer,
            },
            GFP_KERNEL,
        )?;
        fixture.connect()?;
        Ok(fixture)
    }

    fn connect(&mut self) -> Result {
        let (ours, theirs) = (self.ours, self.theirs);
        for (number, peer) in [(ours, theirs), (theirs, ours)] {
            let mut attr = sys::ib_qp_attr {
                qp_state: sys::IB_QPS_INIT,
                qp_access_flags: OPEN as c_int,
                dest_qp_num: peer,
                max_rd_atomic: 1,
                max_dest_rd_atomic: 1,
                ..Default::default()
            };
            self.modify(number, &attr, sys::IB_QP_ACCESS_FLAGS, [0; 6])?;
            if !self.model.profile.iwarp {
                attr.qp_state = sys::IB_QPS_RTS;
                let reads = sys::IB_QP_MAX_QP_RD_ATOMIC | sys::IB_QP_MAX_DEST_RD_ATOMIC;
                self.modify(
                    number,
                    &attr,
                    sys::IB_QP_AV | sys::IB_QP_DEST_QPN | reads,
                    [2; 6],
                )?;
            }
        }
        if self.model.profile.iwarp {
            let (handle, param) = (
                || KBox::new(Void, GFP_KERNEL),
                ConnParam {
                    private_data: &[],
                    reads_out: 1,
                    reads_in: 1,
                },
            );
            self.model
                .listen(handle()?, RBTreeNodeReservation::new(GFP_KERNEL)?)?;
            self.model.connect(ours, handle()?, param)?;
            self.model.accept(ours, theirs, handle()?, param)?;
        }
        Ok(())
    }

    /// Every step between two states is allowed.
    pub(super) fn modify(
        &mut self,
        number: u32,
        attr: &sys::ib_qp_attr,
        mask: u32,
        peer_mac: [u8; 6],
    ) -> Result {
        let change = Change {
            attr,
            mask: mask | sys::IB_QP_STATE,
            peer_mac,
            routed: true,
        };
        self.model.modify(number, &change, |_, _| true)
    }

    /// Returns the key of a valid region.
    pub(super) fn region(&mut self, domain: usize, rights: u32) -> Result<u32> {
        let key = add_region(&mut self.model, Region::of_pages(domain, 1)?)?;
        let region = key >> 8;
        self.model.map_page(region, PAGE_SIZE as u64)?;
        let attr = Registration {
            region,
            key,
            rights,
            base: BASE,
            len: LEN,
        };
        self.model.register(domain, attr).map_err(|_| EINVAL)?;
        Ok(key)
    }

    /// Posts on `ours`.
    pub(super) fn post(&mut self, id: u64, work: Work, signalled: bool) -> Result {
        let request = Request {
            id,
            work,
            signalled,
            ..Default::default()
        };
        self.model.post_send(self.ours, request, &self.buffer)?;
        self.model.ring_doorbell(self.ours, Queue::Send);
        Ok(())
    }

    /// Checks that polling yields exactly those requests, with those statuses.
    pub(super) fn yields(&mut self, expected: &[(u64, sys::ib_wc_status)]) -> bool {
        let polled = iter::from_fn(|| self.model.poll(self.queue));
        polled
            .map(|entry| (entry.id, entry.status))
            .eq(expected.iter().copied())
    }

    /// Checks that exactly those events are due, all for `number`.
    pub(super) fn raises(&mut self, number: u32, expected: &[sys::ib_event_type]) -> bool {
        let expected = expected
            .iter()
            .map(|&event| (number, Notice::QpEvent(event)));
        iter::from_fn(|| self.model.next_notice()).eq(expected)
    }
}
