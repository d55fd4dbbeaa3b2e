// SPDX-License-Identifier: GPL-2.0

//! Two ends on one port that are connected to each other.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Instant;

use anyhow::{bail, ensure, Result};
use ferry::{
    Config, ConnectOptions, Connection, Detail, DialOptions, Errno, Field, GidChoice, Kind,
    ListenOptions, Listener, Mode, Port, Source, Transport, Wire,
};
use rustix::event::{PollFd, PollFlags};

use super::outcome::Skip;
use super::route::{Route, Way};
use super::traffic::Direction;
use super::trial::Trial;

/// `IB_PORT_CM_SUP`, in a port's `cap_mask`.
const HAS_MANAGER: u32 = 1 << 16;

/// The most connections that a check has at once.
pub const CROWD: usize = 4;

pub struct Pair<'t> {
    trial: &'t Trial,
    /// The end that dialled.
    pub near: Connection,
    pub far: Connection,
}

impl<'t> Pair<'t> {
    pub fn new(trial: &'t Trial) -> Result<Self> {
        Self::with(trial, trial.config())
    }

    pub fn with(trial: &'t Trial, config: Config) -> Result<Self> {
        Ok(Self::several(trial, config, 1)?.remove(0))
    }

    /// By address, they come from one listener.
    pub fn several(trial: &'t Trial, config: Config, count: usize) -> Result<Vec<Self>> {
        if trial.way.is_fixed() {
            let fixed = |_| Self::fixed(trial, config, Mode::empty());
            return (0..count).map(fixed).collect();
        }
        let listener = listen(trial, config)?;
        let dialled = |_| Self::dialled(trial, config, &listener);
        (0..count).map(dialled).collect()
    }

    /// Only the far end has `far_mode`.
    pub fn fixed(trial: &'t Trial, config: Config, far_mode: Mode) -> Result<Self> {
        let Route::GidIndex(index) = trial.route else {
            bail!("a fixed connection needs a GID");
        };
        let source = Source {
            device: Some(trial.port.device.clone()),
            port: Some(trial.port.port),
            gid: GidChoice::Index(index),
        };
        let mut mode = Mode::empty();
        mode.set(Mode::UNRELIABLE, trial.way == Way::Uc);
        let pair = Self {
            trial,
            near: Connection::create_fixed_with(&source, &config, mode)?,
            far: Connection::create_fixed_with(&source, &config, mode | far_mode)?,
        };
        pair.join()?;
        Ok(pair)
    }

    /// Connects fixed ends that are new or reset.
    pub fn join(&self) -> Result<()> {
        let (near, far) = (self.near.endpoint()?, self.far.endpoint()?);
        let options = ConnectOptions::default();
        self.near.connect_fixed(&far.as_peer(), &options)?;
        Ok(self.far.connect_fixed(&near.as_peer(), &options)?)
    }

    fn dialled(trial: &'t Trial, config: Config, listener: &Listener) -> Result<Self> {
        // The network can reach the listener too, and only our own request has this.
        let token = RandomState::new().hash_one(0).to_le_bytes();
        let near = DialOptions::new()
            .config(config)
            .raw(trial.way == Way::Raw)
            .local_addr(address(trial)?)
            .private_data(&token)
            .timeout(trial.deadline.duration_since(Instant::now()))
            .nonblocking(true)
            .connect(listener.local_addr()?)?;
        let request = loop {
            let mut files = [
                PollFd::new(listener, PollFlags::IN),
                PollFd::new(&near, PollFlags::OUT),
            ];
            trial.wait(&mut files, "the request to connect")?;
            if !files[1].revents().is_empty() {
                near.finish_connect()?;
                bail!("the dial succeeded before it was accepted");
            }
            match listener.peek_request()? {
                ours if ours.private_data.starts_with(&token) => break ours,
                other if other.peer_addr.ip() == other.local_addr.ip() => {
                    bail!("the request has the wrong private data")
                }
                other => listener.reject_request(other.number, &[])?,
            }
        };
        let answer = token.map(|byte| !byte);
        let far = listener.accept_request(request.number, &answer)?;
        let wire = match trial.way.is_paced() {
            true => Wire::Paced,
            false => Wire::Raw,
        };
        for end in [&near, &far] {
            trial.wait(&mut [PollFd::new(end, PollFlags::OUT)], "the connection")?;
            end.finish_connect()?;
            let agreed = end.status()?.wire;
            ensure!(agreed == wire, "the wire is {agreed}, not {wire}");
        }
        ensure!(
            near.peer_private_data()?.starts_with(&answer),
            "the acceptance has the wrong private data"
        );
        Ok(Self { trial, near, far })
    }

    /// From the near end to the far one.
    pub fn out(&self) -> Direction<'_> {
        Direction {
            trial: self.trial,
            from: &self.near,
            to: &self.far,
        }
    }

    pub fn back(&self) -> Direction<'_> {
        Direction {
            trial: self.trial,
            from: &self.far,
            to: &self.near,
        }
    }
}

/// The limit that `field` was past, if that is why a call was refused.
pub fn limit_in(error: &anyhow::Error, field: Field) -> Option<u64> {
    let error = error.downcast_ref::<ferry::Error>()?;
    let status = error.status().filter(|_| error.errno() == Errno::RANGE)?;
    (status.refused_field == Some(field) && status.limit > 0).then_some(status.limit)
}

fn address(trial: &Trial) -> Result<SocketAddr> {
    match trial.route {
        Route::Address(address) => Ok(address),
        Route::GidIndex(_) => bail!("a connection by address needs an address"),
    }
}

fn listen(trial: &Trial, config: Config) -> Result<Listener> {
    let mut options = ListenOptions::new();
    options.config(config).raw(trial.way == Way::Raw);
    if trial.way == Way::Shared {
        options.shared(true).shared_connections(CROWD as u32);
        options.shared_buffers(config.recv_depth);
    }
    let listener = match options.nonblocking(true).bind(address(trial)?) {
        Ok(listener) => listener,
        Err(error) if matches!(error.errno(), Errno::ACCESS | Errno::XDEV) => {
            bail!(Skip(error.explanation()))
        }
        Err(error) if error.errno() == Errno::ADDRNOTAVAIL && lacks_manager(&trial.port) => {
            bail!(Skip("the port has no connection manager".into()))
        }
        Err(error) => return Err(error.into()),
    };

    // Where two devices have one interface, rdma_cm chooses.
    let local = listener.local_addr()?;
    let mut entries = ferry::survey(Detail::FromFerry)?.into_iter();
    let entry = entries.find(|entry| entry.kind == Kind::Listener && entry.local == Some(local));
    match entry.and_then(|entry| entry.device) {
        Some(other) if other != trial.port.device => {
            bail!(Skip(format!("{} leads to {other}", local.ip())))
        }
        _ => Ok(listener),
    }
}

/// ib_cm gives each port that it serves its counters. Another network namespace does not see
/// those, so the port's own word counts too.
fn lacks_manager(port: &Port) -> bool {
    let directory = format!("/sys/class/infiniband/{}/ports/{}", port.device, port.port);
    let mask = fs::read_to_string(format!("{directory}/cap_mask")).unwrap_or_default();
    let mask = u32::from_str_radix(mask.trim().trim_start_matches("0x"), 16);
    port.transport != Transport::Iwarp
        && mask.is_ok_and(|mask| mask & HAS_MANAGER == 0)
        && !Path::new(&directory).join("cm_tx_msgs").exists()
}
