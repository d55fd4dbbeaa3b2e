// SPDX-License-Identifier: GPL-2.0

//! `ferry read` and `ferry write`: one-sided operations on a peer's memory.
//!
//! The options or a `script` give a `job` of steps. The `scope` checks each and finds its place,
//! and the `runner` carries it out through a `transfer`.

mod args;
mod files;
mod job;
mod route;
mod runner;
mod scope;
mod script;
mod step;
mod transfer;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure, Result};
use ferry::{Rights, Transport, Until, Wire};

use self::args::CommonArgs;
pub use self::args::{ReadArgs, WriteArgs};
use self::job::Job;
use self::runner::Runner;
use self::scope::Scope;
use self::step::{Action, Place, Step};
use self::transfer::Transfer;
use crate::counters::Counters;
use crate::output;
use crate::progress::Progress;
use crate::qp::{Offer, Window};
use crate::stdio::{self, Output};

pub fn read(args: &ReadArgs) -> Result<()> {
    let common = &args.common;
    if let Some(window) = args.dmabuf.window(args.length, "--length")? {
        let action = Action::ReadDirect(window.length as u64);
        return run(common, action, None, false, Some(window));
    }
    let has_size = common.route.sizes.to_config().max_message != 0;
    ensure!(
        !has_size || args.length.is_some() || args.words.is_some() || common.script.is_some(),
        "--size is that of one READ; say how much to read with --length or --words"
    );
    let action = match (args.length, &args.output) {
        (None, None) => Action::Show(common.word(), args.words.unwrap_or(1)),
        (length, path) => Action::Save(length, path.as_deref().and_then(named)),
    };
    run(common, action, None, false, None)
}

pub fn write(args: &WriteArgs) -> Result<()> {
    let common = &args.common;
    if let Some(window) = args.dmabuf.window(args.length, "--length")? {
        let action = Action::WriteDirect(window.length as u64);
        return run(common, action, args.immediate, true, Some(window));
    }
    let action = match (&args.value[..], args.fetch_add, &args.compare_swap[..]) {
        ([_, ..], ..) => Action::Set(common.word(), args.value.clone()),
        (_, Some(amount), _) => Action::FetchAdd(amount),
        (.., &[old, new]) => Action::CompareSwap(old, new),
        _ => {
            let is_chosen = args.input.is_some() || common.script.is_some();
            let has_word = common.bits.is_some() || common.endian.is_some();
            ensure!(
                is_chosen || !(has_word || io::stdin().is_terminal()),
                "say what to write, with --value WORD, --input FILE or --script FILE"
            );
            Action::Load(args.input.as_deref().and_then(named))
        }
    };
    run(common, action, args.immediate, true, None)
}

/// `-` names standard input or output.
fn named(path: &Path) -> Option<PathBuf> {
    (path != Path::new("-")).then(|| path.into())
}

fn run(
    args: &CommonArgs,
    action: Action,
    immediate: Option<u32>,
    may_change: bool,
    window: Option<Window>,
) -> Result<()> {
    let route = &args.route;
    let moves_file = args.script.is_none()
        && (window.is_some() || matches!(action, Action::Save(..) | Action::Load(_)));
    let step = Step {
        rkey: args.rkey,
        place: Place::Past(0),
        action,
        immediate,
    };
    let mut job = Job::new(args, step, may_change)?;
    let mut scope = Scope {
        start: args.addr.unwrap_or(Place::Past(0)),
        uc: route.uc,
        features: None,
        offer: (!route.has_record()).then(Offer::default),
    };
    // Again whenever more is known, so that no peer is set up or half written in vain.
    job.check(&scope)?;
    let connection = route.open()?;
    let port = connection.port()?;
    scope.features = Some(port.features);
    job.check(&scope)?;
    let mut transfer = Transfer::new(&connection)?;
    if let Some(window) = window {
        let mut rights = Rights::empty();
        rights.set(Rights::LOCAL_WRITE, !job.only_writes());
        transfer.dmabuf = Some(window.register(&connection, rights, None)?);
    } else if !job.only_writes() && !route.uc {
        // WRITEs are copied, and so work on adapters that have no regions for programs.
        transfer.prepare_landing(job.may_save())?;
    }
    let mut counters = None;
    if route.listener.is_none() {
        counters = Some(Counters::of(&connection.endpoint()?));
        scope.offer = Some(route.meet(&connection, &stdio::input()?)?);
        job.read_ahead()?;
        job.check(&scope)?;
    }

    let mut runner = Runner {
        transfer,
        scope: &scope,
        output: Output::open()?,
        force: args.force,
        is_iwarp: port.transport == Transport::Iwarp,
    };
    let progress = moves_file.then(Progress::start);
    let done = job.run(&scope, |step| runner.take(step));
    // A script may wait for its next line, so only a failed link is explained.
    match (done, counters) {
        (Err(error), Some(counters)) if connection.check_alive().is_err() => {
            bail!("{error:#}; {}", counters.settled().explain())
        }
        (done, _) => done?,
    }
    drop(progress);
    runner.output.sync()?;
    if route.uc {
        output::note("all has left; UC does not tell whether it has arrived");
    }
    if connection.status()?.wire == Wire::Paced {
        // Else the peer takes our close for a cut. All is done, so it may have left already.
        let _ = connection.shutdown(Until::Arrived);
    }
    Ok(())
}
