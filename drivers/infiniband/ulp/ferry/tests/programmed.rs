// SPDX-License-Identifier: GPL-2.0

//! The steps of a programmed connection, as a [`RemoteQp`] that records them sees them.

use self::Call::*;
use crate::*;
use core::net::Ipv4Addr;
use kernel::{
    new_mutex,
    sync::{
        Arc,
        Mutex, //
    },
    time::{
        delay::fsleep,
        Delta, //
    }, //
};

const HOST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
/// Nothing answers there.
const FAR: RemoteAddress = RemoteAddress {
    qpn: 0xfe_dcba,
    gid: Ipv4Addr::new(192, 0, 2, 9).to_ipv6_mapped(),
    mac: [2, 0, 0, 0, 0, 9],
};
const RECEIVES: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Create,
    Activate,
    Deactivate,
    Destroy,
}

/// What the device does wrong.
#[derive(Clone, Copy)]
enum Fault {
    Fails(Call),
    Reports(RemoteAddress),
    /// Closes the connection while activating, which leaves the last step to fail.
    Closes,
}

#[derive(Default)]
struct Record {
    fault: Option<Fault>,
    calls: KVec<Call>,
    context: Option<RemoteContext>,
    /// If a test sets this, each activation notes the host's state and posted receives.
    host: Option<Arc<Connection>>,
    host_at_activation: Option<(State, usize)>,
}

struct Recording(Arc<Mutex<Record>>);

impl Recording {
    fn note(&self, call: Call) -> Result {
        let mut record = self.0.lock();
        record.calls.push(call, GFP_KERNEL)?;
        match record.fault {
            Some(Fault::Fails(failing)) if failing == call => Err(EREMOTEIO),
            _ => Ok(()),
        }
    }
}

impl RemoteQp for Recording {
    fn create(&mut self, context: &RemoteContext) -> Result<RemoteAddress> {
        self.note(Create)?;
        let mut record = self.0.lock();
        record.context = Some(*context);
        match record.fault {
            Some(Fault::Reports(address)) => Ok(address),
            // The only next hop that rxe has on a dummy interface.
            _ => Ok(RemoteAddress {
                mac: context.host_mac,
                ..FAR
            }),
        }
    }

    fn activate(&mut self) -> Result {
        let mut record = self.0.lock();
        if let Some(host) = record.host.take() {
            let now = host.snapshot();
            record.host_at_activation = Some((now.flow.state, now.receives_posted));
            if let Some(Fault::Closes) = record.fault {
                host.close();
            }
        }
        drop(record);
        self.note(Activate)
    }

    fn deactivate(&mut self) {
        let _ = self.note(Deactivate);
    }

    fn destroy(&mut self) {
        let _ = self.note(Destroy);
    }
}

struct Quiet;

impl Handler for Quiet {
    fn received(&self, connection: &Channel, parcel: Parcel) {
        connection.recycle(parcel);
    }
}

struct Fixture {
    client: Registration,
    source: Source,
    handler: Arc<Quiet>,
    record: Arc<Mutex<Record>>,
}

impl Fixture {
    fn new() -> Result<Self> {
        let selector = Selector::Ip(HOST.into());
        Ok(Self {
            client: Registration::new(kernel::module::this_module::<LocalModule>())?,
            source: Source::find(&NetNamespace::initial(), None, None, selector)?,
            handler: Arc::new(Quiet, GFP_KERNEL)?,
            record: Arc::pin_init(new_mutex!(Record::default()), GFP_KERNEL)?,
        })
    }

    fn program(&self, program: Program) -> Result<Result<OwnedConnection, ProgramError>> {
        let config = Config {
            max_message: 64,
            recv_depth: RECEIVES,
            ..Config::default()
        };
        let qp = KBox::new(Recording(self.record.clone()), GFP_KERNEL)?;
        let (source, handler) = (self.source.clone(), self.handler.clone());
        Ok((self.client).programmed(source, &config, None, handler, qp, &program))
    }

    fn connected(&self, program: Program) -> Result<OwnedConnection> {
        let connection = self.program(program)??;
        self.record.lock().calls.clear();
        Ok(connection)
    }

    /// The calls since this was last asked.
    fn calls(&self) -> KVec<Call> {
        core::mem::take(&mut self.record.lock().calls)
    }

    /// As `calls`, once the worker has removed the far end, or has had 20 s for that.
    fn calls_by_removal(&self) -> KVec<Call> {
        for _ in 0..2000 {
            if self.record.lock().calls.contains(&Destroy) {
                break;
            }
            fsleep(Delta::from_millis(10));
        }
        self.calls()
    }

    /// Whether Ferry has dropped both the handler and the `RemoteQp`.
    fn ends_released(self) -> bool {
        let handler = Arc::into_unique_or_drop(self.handler);
        handler.is_some() && Arc::into_unique_or_drop(self.record).is_some()
    }
}

fn failure<T>(result: Result<T, ProgramError>) -> Option<(Step, Error, Option<Field>)> {
    let ProgramError { step, error } = result.err()?;
    Some((step, error.errno, error.field))
}

fn with_path(change: fn(&mut Peer)) -> Program {
    let mut program = Program::default();
    change(&mut program.path);
    program
}

#[kunit_tests(ferry_programmed)]
mod tests {
    use super::*;

    #[test]
    fn the_far_end_is_told_of_the_host_and_the_path() -> Result {
        let fixture = Fixture::new()?;
        let mut program = with_path(|path| {
            (path.send_psn, path.recv_psn, path.traffic_class) = (Some(1), 2, 0x60);
            (path.retry_count, path.rnr_retry) = (Some(3), Some(4));
            path.mtu = Mtu::from_bytes(512);
        });
        program.kind = RemoteKind::Shell;
        let host = fixture.connected(program)?.endpoint()?;
        let told = fixture.record.lock().context.ok_or(ENOENT)?;
        assert_eq!((told.host_qpn, told.host_mac), (host.qpn, host.source.mac));
        assert_eq!((told.host_gid, told.vlan), (HOST.to_ipv6_mapped(), None));
        assert_eq!((told.host_send_psn, told.remote_send_psn), (1, 2));
        assert_eq!((told.retry_count, told.rnr_retry), (3, 4));
        assert_eq!((told.pkey, told.traffic_class), (0xffff, 0x60));
        assert_eq!((told.mtu.bytes(), told.kind), (512, RemoteKind::Shell));
        assert_eq!((host.mtu.bytes(), host.send_psn), (512, 1));
        Ok(())
    }

    #[test]
    fn the_host_connects_last_and_closing_undoes_in_reverse() -> Result {
        let fixture = Fixture::new()?;
        let connection = fixture.program(Program::default())??;
        assert_eq!(fixture.calls(), [Create, Activate]);

        fixture.record.lock().host = Some(connection.clone());
        connection.reconnect()?;
        assert_eq!(fixture.calls(), [Deactivate, Destroy, Create, Activate]);
        assert_eq!(
            fixture.record.lock().host_at_activation,
            Some((State::Idle, 0))
        );
        let now = connection.snapshot();
        assert_eq!(now.flow.state, State::Connected);
        assert_eq!(now.receives_posted, RECEIVES as usize);

        connection.close_and_wait();
        assert_eq!(fixture.calls(), [Deactivate, Destroy]);
        assert!(fixture.ends_released());
        Ok(())
    }

    #[test]
    fn a_bad_path_never_reaches_the_device() -> Result {
        let fixture = Fixture::new()?;
        let refused = failure(fixture.program(with_path(|path| path.recv_psn = 1 << 24))?);
        assert_eq!(refused, Some((Step::Host, ERANGE, Some(Field::RecvPsn))));
        assert!(fixture.calls().is_empty() && fixture.ends_released());
        Ok(())
    }

    #[test]
    fn a_fault_names_its_step_and_undoes_the_earlier_ones() -> Result {
        let fails = |call, step| (Fault::Fails(call), Some((step, EREMOTEIO, None)));
        let reports = |change: fn(&mut RemoteAddress), errno, field| {
            let mut address = FAR;
            change(&mut address);
            let expected = Some((Step::Address, errno, Some(field)));
            ((Fault::Reports(address), expected), &[Create, Destroy][..])
        };
        for ((fault, expected), calls) in [
            (fails(Create, Step::Create), &[Create][..]),
            reports(|far| far.qpn = 1 << 24, ERANGE, Field::PeerQpn),
            reports(|far| far.gid = Gid::UNSPECIFIED, EINVAL, Field::PeerGid),
            reports(|far| far.mac = [0; 6], EINVAL, Field::PeerMac),
            reports(|far| far.mac = [0xff; 6], EINVAL, Field::PeerMac),
            (
                fails(Activate, Step::Activate),
                &[Create, Activate, Destroy],
            ),
        ] {
            let fixture = Fixture::new()?;
            fixture.record.lock().fault = Some(fault);
            assert_eq!(failure(fixture.program(Program::default())?), expected);
            assert_eq!(fixture.calls(), calls);
            assert!(fixture.ends_released());
        }
        Ok(())
    }

    #[test]
    fn a_failure_of_the_last_step_deactivates_too() -> Result {
        let fixture = Fixture::new()?;
        let connection = fixture.connected(Program::default())?;
        fixture.record.lock().host = Some(connection.clone());
        fixture.record.lock().fault = Some(Fault::Closes);
        let step = connection.reconnect().err().map(|failed| failed.step);
        assert_eq!(step, Some(Step::Connect));
        let calls = [Deactivate, Destroy, Create, Activate, Deactivate, Destroy];
        assert_eq!(fixture.calls(), calls);
        Ok(())
    }

    #[test]
    fn a_failed_reconnect_can_be_tried_again() -> Result {
        let fixture = Fixture::new()?;
        let connection = fixture.connected(Program::default())?;
        let qpn = connection.endpoint()?.qpn;
        fixture.record.lock().fault = Some(Fault::Fails(Activate));
        let refused = failure(connection.reconnect());
        assert_eq!(refused, Some((Step::Activate, EREMOTEIO, None)));
        assert_eq!(
            fixture.calls(),
            [Deactivate, Destroy, Create, Activate, Destroy]
        );
        assert_eq!(connection.flow().state, State::Idle);

        fixture.record.lock().fault = None;
        connection.reconnect()?;
        assert_eq!(fixture.calls(), [Create, Activate]);
        assert_eq!(
            fixture.record.lock().context.map(|told| told.host_qpn),
            Some(qpn)
        );
        Ok(())
    }

    #[test]
    fn a_failure_a_reset_and_the_clients_end_each_remove_the_far_end() -> Result {
        let fixture = Fixture::new()?;
        let impatient = with_path(|path| (path.retry_count, path.ack_timeout) = (Some(0), Some(8)));
        let connection = fixture.connected(impatient)?;
        let sent = connection.run(Action::Send.into(), Payload::default(), 20_000);
        assert_eq!(sent.result, Err(ETIMEDOUT));
        assert_eq!(fixture.calls_by_removal(), [Deactivate, Destroy]);

        connection.reconnect()?;
        connection.reset()?;
        let calls = [Create, Activate, Deactivate, Destroy];
        assert_eq!(fixture.calls_by_removal(), calls);

        connection.reconnect()?;
        drop(fixture.client);
        assert_eq!(fixture.record.lock().calls, calls);
        Ok(())
    }
}
