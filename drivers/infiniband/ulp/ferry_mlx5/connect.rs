// SPDX-License-Identifier: GPL-2.0

//! Connections to an FPGA, with the addresses and attributes that it expects.

use crate::{
    context::Context,
    qp_table::Owner,
    Fpga,
    QpCounters,
    QpState,
    QpStatus, //
};
use ferry::{
    Client,
    Config,
    Domain,
    Field,
    Gid,
    GidType,
    Handler,
    ModuleRef,
    Mtu,
    NetNamespace,
    OwnedConnection,
    Peer,
    Program,
    ProgramError,
    RemoteAddress,
    RemoteContext,
    RemoteKind,
    RemoteQp,
    Selector,
    SetupError,
    Source,
    Step, //
};
use kernel::{
    module::this_module,
    prelude::*,
    str::BStr,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    }, //
};

/// The largest message that an FPGA sends, and so the smallest [`Config::max_message`].
pub const RECEIVE_SIZE: u32 = 2048;

/// The FPGA takes only tagged frames, and this tag puts them in no VLAN.
const VLAN: Option<u16> = Some(0);

/// What mlx5_core gives its own connections to the FPGA.
fn path() -> Peer {
    Peer {
        recv_psn: 0,
        send_psn: Some(1),
        mtu: Mtu::from_bytes(1024),
        pkey: Some(0xffff),
        retry_count: Some(7),
        rnr_retry: Some(7),
        // 1.07 s.
        ack_timeout: Some(18),
        // 5.12 ms.
        rnr_timer: Some(18),
        ..Peer::default()
    }
}

fn link_local([a, b, c, d, e, f]: [u8; 6]) -> Gid {
    let a = a ^ 2;
    [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a, b, c, 0xff, 0xfe, d, e, f].into()
}

fn refusal(field: Field, errno: Error) -> SetupError {
    SetupError {
        field: Some(field),
        ..errno.into()
    }
}

impl Fpga {
    /// As [`Config::resolve`], except that `max_message` is [`RECEIVE_SIZE`] by default and cannot be
    /// less. The result is what [`Fpga::connect`] uses, and so what a handler should be sized for.
    pub fn resolve(&self, config: &Config) -> Result<Config, SetupError> {
        if config.unreliable {
            return Err(EOPNOTSUPP.into());
        }
        let max_message = match config.max_message {
            0 => RECEIVE_SIZE,
            1..RECEIVE_SIZE => return Err(refusal(Field::MaxMessage, EINVAL)),
            larger => larger,
        };
        let config = Config {
            max_message,
            raw: true,
            ..*config
        };
        config.resolve(self.device())
    }

    /// Connects to the FPGA's shell or sandbox, as [`Client::programmed`] does. Sleeps.
    ///
    /// `net` must have a VLAN 0 interface on the adapter's port, with the link-local address that
    /// is made from the port's Ethernet address. Without one, [`Step::Host`] fails with
    /// `EADDRNOTAVAIL`.
    pub fn connect(
        self: &Arc<Self>,
        client: &Client,
        net: &NetNamespace,
        kind: RemoteKind,
        config: &Config,
        domain: Option<&Domain>,
        handler: Arc<dyn Handler>,
    ) -> Result<(OwnedConnection, FpgaQp), ProgramError> {
        static NEXT_OWNER: Atomic<Owner> = Atomic::new(0);
        let qp = FpgaQp {
            fpga: self.clone(),
            owner: NEXT_OWNER.fetch_add(1, Relaxed),
        };
        let prepare = || -> Result<_, SetupError> {
            let config = self.resolve(config)?;
            let mac = self.with_qps(|qps| qps.port_mac())?;
            let programmer = Programmer {
                qp: qp.clone(),
                mac,
                _code: ModuleRef::try_new(this_module::<crate::LocalModule>()).ok_or(ENODEV)?,
            };
            let programmer = KBox::new(programmer, GFP_KERNEL)?;
            Ok((config, self.source(net, mac)?, programmer))
        };
        let (config, source, programmer) = prepare().map_err(|error| ProgramError {
            step: Step::Host,
            error,
        })?;
        let program = Program { kind, path: path() };
        let connection =
            client.programmed(source, &config, domain, handler, programmer, &program)?;
        Ok((connection, qp))
    }

    /// mlx5_core uses a reserved GID, which is not open to other modules. A VLAN 0 interface puts
    /// one with the same content in the ordinary table.
    fn source(&self, net: &NetNamespace, mac: [u8; 6]) -> Result<Source, SetupError> {
        let padded = self.device().name()?;
        let name = padded.split(|&byte| byte == 0).next().unwrap_or_default();
        let wanted = (GidType::RoceV2, link_local(mac), mac, VLAN);
        let gids = ferry::list_gids(net)?;
        let found = gids.iter().find(|(device, entry)| {
            *device == padded && (entry.gid_type, entry.gid, entry.mac, entry.vlan) == wanted
        });
        let Some((_, entry)) = found else {
            pr_warn!(
                "{}: the FPGA needs a VLAN 0 interface on this port, up and with the address {}\n",
                BStr::from_bytes(name),
                ShowGid(wanted.1)
            );
            return Err(refusal(Field::Source, EADDRNOTAVAIL));
        };
        let index = Selector::Index(entry.index);
        let source = Source::find(net, Some(name), Some(entry.port), index)?;
        // The name may have passed to another device.
        let same = self.is_on(source.device());
        same.then_some(source).ok_or(ENODEV.into())
    }
}

struct ShowGid(Gid);

impl kernel::fmt::Display for ShowGid {
    fn fmt(&self, f: &mut kernel::fmt::Formatter<'_>) -> kernel::fmt::Result {
        core::fmt::Display::fmt(&self.0, f)
    }
}

/// The FPGA's end of one connection. It follows the connection through reconnections.
///
/// Its methods sleep. They fail with `ENOTCONN` while the connection has no queue pair on the FPGA.
#[derive(Clone)]
pub struct FpgaQp {
    fpga: Arc<Fpga>,
    owner: Owner,
}

impl FpgaQp {
    /// Asks the firmware for its state.
    pub fn query(&self) -> Result<QpStatus> {
        self.fpga.with_qps(|qps| qps.query(self.owner))
    }

    /// Reads its counters.
    pub fn counters(&self) -> Result<QpCounters> {
        self.fpga.with_qps(|qps| qps.counters(self.owner, false))
    }

    /// Reads its counters and sets them to zero, in one command.
    pub fn take_counters(&self) -> Result<QpCounters> {
        self.fpga.with_qps(|qps| qps.counters(self.owner, true))
    }

    fn set_state(&self, state: QpState) -> Result {
        self.fpga.with_qps(|qps| qps.set_state(self.owner, state))
    }
}

struct Programmer {
    qp: FpgaQp,
    mac: [u8; 6],
    /// The connection belongs to another module's registration, and calls this module's code.
    _code: ModuleRef,
}

impl RemoteQp for Programmer {
    fn create(&mut self, context: &RemoteContext) -> Result<RemoteAddress> {
        // The GID's place in the table may have passed to another address.
        let source = (context.host_gid, context.host_mac, context.vlan);
        if source != (link_local(self.mac), self.mac, VLAN) {
            return Err(EADDRNOTAVAIL);
        }
        let FpgaQp { fpga, owner } = &self.qp;
        let QpStatus { qpn, gid, mac, .. } =
            fpga.with_qps(|qps| qps.create(*owner, &Context::new(context)))?;
        Ok(RemoteAddress { qpn, gid, mac })
    }

    fn activate(&mut self) -> Result {
        self.qp.set_state(QpState::Active)?;
        // The reply says nothing of the state, and sends to an inactive queue pair would be lost.
        match self.qp.query()?.state {
            QpState::Active => Ok(()),
            QpState::Inactive => Err(EPROTO),
            QpState::Error => Err(EIO),
        }
    }

    fn deactivate(&mut self) {
        // Destroying follows, and the firmware does that to an active queue pair too.
        let _ = self.qp.set_state(QpState::Inactive);
    }

    fn destroy(&mut self) {
        // An FPGA that is gone has had its queue pairs destroyed.
        let _ = self.qp.fpga.with_qps(|qps| {
            qps.destroy(self.qp.owner);
            Ok(())
        });
    }
}
