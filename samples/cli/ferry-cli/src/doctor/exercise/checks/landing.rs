// SPDX-License-Identifier: GPL-2.0

//! Receives into a region.

use anyhow::{bail, ensure, Result};
use ferry::{Config, Errno, Event, Events, Field, IoMode, Op, Reap, Rights, Segment};
use rustix::event::{PollFd, PollFlags};

use crate::doctor::exercise::area::{noise, Area};
use crate::doctor::exercise::outcome::Skip;
use crate::doctor::exercise::pair::Pair;
use crate::doctor::exercise::trial::{Trial, DEPTH};

/// Each receive starts at another offset in its page. The paced wire's own frames use some of them up,
/// and must change no byte.
pub fn of_each_size(trial: &Trial) -> Result<()> {
    let config = Config {
        io_mode: IoMode::ZeroCopy,
        ..trial.config()
    };
    let pair = match Pair::with(trial, config) {
        Err(error) if lacks_a_segment(&error) => bail!(Skip("a receive has one segment".into())),
        pair => pair?,
    };
    let (room, stride) = (trial.longest(), trial.longest() + 7);
    let mut area = Area::new(&pair.far, DEPTH * stride, Rights::LOCAL_WRITE)?;
    let places = (0..DEPTH).map(|place| place * stride);
    let ops = Vec::from_iter(places.map(|at| Op::receive(area.segment(at, room)).tag(at as u64)));
    ensure!(pair.far.try_submit(&ops)? == DEPTH, "a receive was refused");

    let mut events = Events::new(1, 0);
    for message in trial.sizes().into_iter().map(noise) {
        pair.near
            .submit(&[Op::send(Segment::copied(&message)).quiet()])?;
        let name = format!("a message of {} bytes", message.len());
        trial.wait(&mut [PollFd::new(&pair.far, PollFlags::IN)], &name)?;
        pair.far.reap_with(&mut events, Reap::DONT_WAIT)?;
        match events.iter().next() {
            Some(Event::Received { tag, result, .. }) if result == Ok(message.len() as u32) => {
                area.expect(tag as usize, &message)
            }
            other => bail!("{other:?} came, not {name}"),
        }
    }
    area.verify()
}

fn lacks_a_segment(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ferry::Error>().is_some_and(|error| {
        let field = error.status().and_then(|status| status.refused_field);
        (error.errno(), field) == (Errno::OPNOTSUPP, Some(Field::IoMode))
    })
}
