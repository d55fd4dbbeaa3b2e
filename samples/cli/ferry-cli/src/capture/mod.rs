// SPDX-License-Identifier: GPL-2.0

//! `ferry capture`: saves the frames that devices SEND, or WRITE into a ring.
//!
//! Each device is a *module*, with a thread of its own. Its frames go from the `feed` through the
//! `recorder` and its `sequencer` to the `journal`, and so to the `writer`.

mod args;
mod counter;
mod feed;
mod files;
mod gauge;
mod hooks;
mod journal;
mod link;
mod module;
mod payload;
mod plan;
mod port;
mod recorder;
mod report;
mod sends;
mod sequencer;
mod summary;
mod supervisor;
mod watch;
mod witness;
mod writer;

use std::collections::BTreeMap;
use std::thread;

use anyhow::{Context, Error, Result};
use ferry::capture::now_ns;
use ferry::{Connection, IoMode};
use indicatif::ProgressStyle;
use serde_json::{json, Value};

pub use self::args::Args;
use self::counter::Counter;
use self::feed::Feed;
use self::files::Claim;
use self::gauge::{Gauge, Orders};
use self::journal::Journal;
use self::link::Link;
use self::module::Module;
use self::plan::Plan;
use self::recorder::Recorder;
use self::supervisor::Supervisor;
use self::writer::Writer;
use crate::output;
use crate::signals::Signals;

pub fn run(args: Args) -> Result<()> {
    let plan = Plan::new(args)?;
    // All that can be refused is, before any device is touched.
    let counters = plan.for_each(|_, args| Counter::from_args(&args.frames))?;
    let record_with = |io_mode, remark| {
        let connections = plan.for_each(|_, args| {
            let (source, config) = (args.source.to_source(), args.frames.config(io_mode)?);
            let mode = args.frames.mode();
            Ok(Connection::create_fixed_with(&source, &config, mode)?)
        })?;
        let feeds = plan.for_each(|index, args| Feed::new(&connections[index], args))?;
        Ok(record(&plan, &counters, &connections, feeds, remark))
    };
    // The driver's own buffers need no regions, and do not count against `ulimit -l`. All modules
    // change to them, so that none pins what a ring needs.
    record_with(IoMode::ZeroCopy, None).or_else(|why: Error| {
        let remark = format!("each frame takes a copy, since its buffer is not pinned: {why:#}");
        record_with(IoMode::Messages, Some(remark))
    })?
}

fn record(
    plan: &Plan,
    counters: &[Option<Counter>],
    connections: &[Connection],
    feeds: Vec<Feed>,
    remark: Option<String>,
) -> Result<()> {
    let endpoints = plan.for_each(|index, _| Ok(connections[index].endpoint()?))?;
    let mut links = Vec::new();
    for ((args, connection), feed) in plan.modules.iter().zip(connections).zip(feeds) {
        links.push(
            Link::new(args, connection, feed, &endpoints).map_err(|error| args.named(error))?,
        );
    }
    let claims = plan.for_each(|_, args| Claim::new(&args.files))?;
    plan.for_each(|index, _| links[index].connect())?;

    let signals = Signals::catch().context("cannot catch signals")?;
    let (orders, start_ns) = (Orders::new(), now_ns());
    let gauges: Vec<_> = links.iter().map(|_| Gauge::new()).collect();
    let mut modules = Vec::new();
    for (index, (link, claim)) in links.into_iter().zip(claims).enumerate() {
        let (args, gauge) = (&plan.modules[index], &gauges[index]);
        let (file, parts) = claim.begin()?;
        let writer = Writer::start(file, parts, args.files.buffer, gauge.saved.clone())?;
        let description = describe(plan, args, &link, counters[index], start_ns);
        let recorder = Recorder::new(
            args,
            counters[index],
            Journal::new(&args.files, writer, description),
        );
        modules.push(Module::new(args, link, recorder, gauge, &orders));
    }

    output::line("capturing");
    if let Some(remark) = remark {
        output::note(remark);
    }
    output::LINE.set_style(ProgressStyle::with_template(report::STYLE)?);
    let mut problems = thread::scope(|scope| {
        let recordings = modules
            .into_iter()
            .map(|module| scope.spawn(|| module.run()));
        Supervisor::new(plan, &gauges, &orders, signals).run(recordings.collect())
    });
    report::show_summary(plan, &gauges)?;
    let last = problems.pop();
    problems
        .iter()
        .for_each(|problem| output::note(format_args!("{problem:#}")));
    last.map_or(Ok(()), Err)
}

impl Plan {
    fn for_each<'a, T>(
        &'a self,
        mut step: impl FnMut(usize, &'a Args) -> Result<T>,
    ) -> Result<Vec<T>> {
        let modules = self.modules.iter().enumerate();
        modules
            .map(|(index, args)| step(index, args).map_err(|error| args.named(error)))
            .collect()
    }
}

impl Args {
    fn named(&self, error: Error) -> Error {
        match &self.name {
            Some(name) => error.context(name.clone()),
            None => error,
        }
    }
}

/// What each of a module's files says of the run.
fn describe(
    plan: &Plan,
    args: &Args,
    link: &Link,
    counter: Option<Counter>,
    start_ns: u64,
) -> Value {
    let mut settings = BTreeMap::new();
    for group in [json!(args.frames), json!(args.files), json!(args.run)] {
        settings.extend(group.as_object().cloned().unwrap_or_default());
    }
    // Commands may hold passwords, and files travel.
    settings.retain(|name, value| !value.is_null() && !["start", "stop"].contains(&name.as_str()));
    let meta: BTreeMap<_, _> = args.files.meta.iter().cloned().collect();
    let names: Vec<_> = plan
        .modules
        .iter()
        .filter_map(|module| module.name.as_ref())
        .collect();
    let [host, device] = &link.ends;
    json!({
        "version": ferry::VERSION,
        "run": format!("{start_ns}-{}", std::process::id()),
        "start_ns": start_ns,
        "name": args.name,
        "modules": names,
        "settings": settings,
        "sequence_max": counter.map(|counter| counter.bits.max()),
        "host": host,
        "device": device,
        "meta": meta,
    })
}
