// SPDX-License-Identifier: GPL-2.0

//! A fake adapter and a client of it.

use super::fake::{
    Fake,
    View, //
};
use crate::{
    Capabilities,
    Fpga,
    FpgaQp,
    RECEIVE_SIZE, //
};
use ferry::{
    Config,
    Inbox,
    NetNamespace,
    OwnedConnection,
    ProgramError,
    Registration,
    RemoteKind,
    Selector,
    Source,
    Step, //
};
use kernel::{
    module::this_module,
    prelude::*,
    sync::Arc,
    time::{
        delay::fsleep,
        Delta, //
    }, //
};

const PATIENCE_MS: u32 = 20_000;

pub(super) fn narrow() -> Config {
    Config {
        send_depth: 4,
        recv_depth: 4,
        linger_ms: 100,
        ..Config::default()
    }
}

/// rxe numbers its queue pairs upwards from 17 and the suites make fewer than this, so the numbers
/// lie where the module assumes that an FPGA's do.
const CAPABILITIES: Capabilities = Capabilities {
    vendor: 0,
    product: 0,
    product_version: 0,
    image_version: 0,
    max_qps: 255,
};

pub(super) struct Bench {
    pub(super) fake: Arc<Fake>,
    pub(super) fpga: Arc<Fpga>,
    client: Registration,
}

pub(super) struct Link {
    pub(super) connection: OwnedConnection,
    pub(super) qp: FpgaQp,
    inbox: Arc<Inbox>,
    kind: RemoteKind,
}

impl Bench {
    pub(super) fn new() -> Result<Self> {
        Self::on(0, b"innova0")
    }

    /// One with the fake `card`, whose FPGA is said to be behind the RDMA device `name`.
    pub(super) fn on(card: u32, name: &[u8]) -> Result<Self> {
        let fake = Arc::new(Fake::new(card)?, GFP_KERNEL)?;
        let source = Source::find(
            &NetNamespace::initial(),
            Some(name),
            None,
            Selector::LinkLocal,
        )?;
        let client = Registration::new(this_module::<crate::LocalModule>())?;
        // A test that failed may have left its own.
        Fpga::detach(source.device());
        let channel = KBox::new(fake.clone(), GFP_KERNEL)?;
        Fpga::attach(source.device(), CAPABILITIES, channel)?;
        let fpga = Fpga::of(source.device()).ok_or(ENODEV)?;
        Ok(Self { fake, fpga, client })
    }

    pub(super) fn connect(&self) -> Result<Link, ProgramError> {
        self.connect_with(RemoteKind::Sandbox, &narrow())
    }

    pub(super) fn connect_with(
        &self,
        kind: RemoteKind,
        config: &Config,
    ) -> Result<Link, ProgramError> {
        let inbox = Inbox::new(&narrow()).map_err(|error| ProgramError {
            step: Step::Host,
            error: error.into(),
        })?;
        let net = NetNamespace::initial();
        let (connection, qp) =
            self.fpga
                .connect(&self.client, &net, kind, config, None, inbox.clone())?;
        Ok(Link {
            connection,
            qp,
            inbox,
            kind,
        })
    }

    pub(super) fn replace_client(&mut self) -> Result {
        self.client = Registration::new(this_module::<crate::LocalModule>())?;
        Ok(())
    }

    /// The step at which connecting fails, and its errno.
    pub(super) fn refusal(&self) -> Option<(Step, Error)> {
        let failure = self.connect().err()?;
        Some((failure.step, failure.error.errno))
    }

    /// Waits for `done`, since a worker frees connections. Every injected fault must have struck.
    pub(super) fn settles(&self, done: impl Fn(&View) -> bool) -> bool {
        let settled = (0..PATIENCE_MS / 10).any(|_| {
            let view = self.fake.look();
            let done = done(&view) && view.faults_waiting == 0;
            if !done {
                fsleep(Delta::from_millis(10));
            }
            done
        });
        let view = self.fake.look();
        if !settled || view.malformed != 0 {
            let left = (
                view.qps,
                view.fpga_objects,
                view.host_objects,
                view.module_users,
            );
            let odd = (view.malformed, view.faults_waiting);
            pr_err!("left: {:?}; malformed and unmet: {:?}\n", left, odd);
        }
        settled && view.malformed == 0
    }

    /// Whether nothing is left on either side.
    pub(super) fn is_clean(&self) -> bool {
        self.settles(|view| {
            (
                view.qps,
                view.fpga_objects,
                view.host_objects,
                view.module_users,
            ) == (0, 0, 0, 0)
        })
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        Fpga::detach(self.fpga.device());
    }
}

impl Link {
    /// Sends `len` bytes, and fails with `EBADMSG` unless the right answer comes.
    pub(super) fn exchange(&self, len: usize) -> Result {
        let byte_at = |place: usize| (place * 7 + len) as u8;
        let mut buffer = self.connection.alloc_buffer(RECEIVE_SIZE as usize)?;
        buffer.set_len(len)?;
        let bytes = buffer.slices_mut(0..len).flatten().enumerate();
        bytes.for_each(|(place, byte)| *byte = byte_at(place));
        let sent = self.connection.send(0, buffer.into());
        sent.map_err(|refused| refused.error)?;

        let answer = self.inbox.receive(&self.connection, PATIENCE_MS)?;
        let answer = answer.ok_or(EPIPE)?;
        let flip = match self.kind {
            RemoteKind::Shell => 0,
            RemoteKind::Sandbox => 0xff,
        };
        let expected = (0..len).map(|place| byte_at(place) ^ flip);
        let right = answer.slices().flatten().copied().eq(expected);
        self.connection.recycle(answer);
        right.then_some(()).ok_or(EBADMSG)
    }
}
