// SPDX-License-Identifier: GPL-2.0

//! The end that follows its client's plans.

use anyhow::Result;
use ferry::{Connection, ListenOptions};

use super::control::{wait_until_connected, Control, GREETING};
use super::plan::{Plan, Test};
use super::report::Counters;
use super::{latency, remote, stream};

pub fn serve(connection: Connection) -> Result<()> {
    let control = Control::new(connection)?;
    follow_plans(&control).map_err(|error| control.fail(error))
}

fn follow_plans(control: &Control) -> Result<()> {
    control.send(&GREETING)?;
    while let Some(plan) = control.receive_or_end::<Plan>()? {
        plan.check()?;
        let connections = accept(control, &plan)?;
        control.send(&())?;
        match plan.test {
            Test::Latency => latency::echo(&connections[0], &plan)?,
            Test::Rate | Test::Bandwidth => stream::receive(control, &connections, &plan)?,
            Test::Write | Test::Read => remote::grant(control, &connections[0], &plan)?,
            Test::Connect => {}
        }
        // Neither end closes before both have finished.
        control.receive::<()>()?;
        control.send(&Counters::of(&connections)?)?;
    }
    Ok(())
}

/// A listener fixes the sizes of its connections, so each test has its own, on a free port.
fn accept(control: &Control, plan: &Plan) -> Result<Vec<Connection>> {
    let mut address = control.0.local_addr()?;
    address.set_port(0);
    let listener = ListenOptions::new()
        .config(plan.server_config())
        .raw(plan.raw)
        .session(plan.session)
        .queue_length(plan.connections)
        .bind(address)?;
    control.send(&listener.local_addr()?.port())?;
    let connections = (0..plan.connections).map(|_| {
        control.wait_for(&listener)?;
        Ok(listener.accept_request(0, &[])?)
    });
    let connections = connections.collect::<Result<Vec<_>>>()?;
    wait_until_connected(&connections)?;
    Ok(connections)
}
