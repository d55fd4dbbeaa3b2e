// SPDX-License-Identifier: GPL-2.0

//! The end that chooses the tests and starts their traffic.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use ferry::{Connection, DialOptions, Until, Wire};
use rustix::event::PollFlags;

use super::control::{wait, wait_until_connected, Control, GREETING};
use super::plan::{Plan, Test};
use super::report::{Counters, Report, Tally};
use super::{latency, remote, stream};

const GREETING_TIME: Duration = Duration::from_secs(10);
/// Connections that a stream sets up at once, so that none waits long for the server.
const DIALS_AT_ONCE: usize = 50;

pub struct Client {
    control: Control,
    /// The server's end of each connection follows it.
    traffic_class: Option<u8>,
}

impl Client {
    pub fn connect(address: &str, traffic_class: Option<u8>) -> Result<Self> {
        let connection = DialOptions::new()
            .traffic_class(traffic_class)
            .connect(address)?;
        let control = Control::new(connection)?;
        wait(&control.0, PollFlags::IN, Some(GREETING_TIME))?;
        control.0.set_nonblocking(true)?;
        let greeting = control.receive::<String>();
        ensure!(
            greeting.is_ok_and(|greeting| greeting == GREETING),
            "{address} is not `ferry bench --listen` of this version"
        );
        control.0.set_nonblocking(false)?;
        Ok(Self {
            control,
            traffic_class,
        })
    }

    pub fn run(&self, plan: &Plan) -> Result<Report> {
        self.try_run(plan)
            .map_err(|error| self.control.fail(error))
            .with_context(|| format!("the {} test", plan.test))
    }

    pub fn leave(self) -> Result<()> {
        Ok(self.control.0.shutdown(Until::Arrived)?)
    }

    fn try_run(&self, plan: &Plan) -> Result<Report> {
        let control = &self.control;
        control.send(plan)?;
        let mut server = control.0.peer_addr()?;
        server.set_port(control.receive()?);

        let start = Instant::now();
        let connections = dial(plan, server, self.traffic_class)?;
        // The server has them all.
        control.receive::<()>()?;
        let mut times = None;
        let mut tally = match plan.test {
            Test::Latency => {
                let (tally, percentiles) = latency::measure(&connections[0], plan)?;
                times = Some(percentiles);
                tally
            }
            Test::Rate | Test::Bandwidth => stream::send(control, &connections, plan)?,
            Test::Write | Test::Read => remote::operate(control, &connections[0], plan)?,
            Test::Connect => Tally::default(),
        };
        let ours = Counters::of(&connections)?;
        control.send(&())?;
        let theirs = control.receive()?;
        drop(connections);
        if plan.test == Test::Connect {
            tally = Tally::since(start, plan.connections.into());
        }
        Ok(Report::new(plan, tally, times, ours, theirs))
    }
}

fn dial(plan: &Plan, server: SocketAddr, traffic_class: Option<u8>) -> Result<Vec<Connection>> {
    let mut options = DialOptions::new();
    options
        .config(plan.config())
        .raw(plan.raw)
        .session(plan.session)
        .traffic_class(traffic_class)
        .nonblocking(true);
    let wanted = plan.connections as usize;
    let at_once = match plan.test {
        Test::Connect => wanted,
        _ => DIALS_AT_ONCE,
    };
    let mut connections = Vec::with_capacity(wanted);
    while connections.len() < wanted {
        let first = connections.len();
        for _ in first..wanted.min(first + at_once) {
            connections.push(options.connect(server)?);
        }
        wait_until_connected(&connections[first..])?;
    }
    if plan.session {
        let wire = connections[0].status()?.wire;
        ensure!(wire == Wire::Session, "the server took no session");
    }
    Ok(connections)
}
