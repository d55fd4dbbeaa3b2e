// SPDX-License-Identifier: GPL-2.0

//! `ferry qp`: a fixed connection, joined to standard input and output.

mod args;
mod dmabuf;
mod exchange;
mod expose;
mod meeting;
mod peer_text;
mod record;
mod serve;

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result};
use ferry::{Connection, Mode, Rights};
use serde::Serialize;

pub use self::args::{Args, AttributeArgs, PeerArgs};
pub use self::dmabuf::{DmaBufArgs, Window};
use self::expose::{ExposeArgs, Exposed};
pub use self::meeting::Meeting;
pub use self::peer_text::parse as parse_record;
pub use self::record::{LocalRecord, PeerRecord};
use crate::link::Link;
use crate::signals::Signals;
use crate::{output, relay, stdio};

#[derive(Serialize)]
struct Introduction<T> {
    #[serde(flatten)]
    record: LocalRecord,
    #[serde(flatten)]
    extra: T,
}

/// What the peer's record says of a region.
#[derive(Clone, Copy, Default)]
pub struct Offer {
    pub rkey: Option<u32>,
    pub base: Option<u64>,
    pub length: Option<u64>,
    pub access: Option<Rights>,
}

#[derive(clap::Args)]
pub struct CommandArgs {
    #[command(flatten)]
    args: Args,
    #[command(flatten)]
    expose: ExposeArgs,
}

pub fn run(CommandArgs { args, expose }: &CommandArgs) -> Result<()> {
    let input = stdio::input()?;
    let mut mode = Mode::empty();
    mode.set(Mode::UNRELIABLE, args.uc);
    let connection =
        Connection::create_fixed_with(&args.source.to_source(), &args.sizes.to_config(), mode)?;
    let link = Arc::new(Link::fixed(connection)?);
    let exposed = Exposed::new(&link.connection, expose, args.uc)?;
    let (meeting, _) = learn_peer(
        &link.connection,
        &args.peer,
        &args.attributes,
        args.uc,
        &input,
        exposed.as_ref().map(Exposed::grant),
    )?;
    let Some(exposed) = exposed else {
        meeting.connect(&link.connection)?;
        return link.explaining(args.uc, || relay::run(Arc::clone(&link), input, args.relay));
    };

    // Before the first byte can land.
    let signals = Signals::catch().context("cannot catch signals")?;
    meeting.connect(&link.connection)?;
    link.watch_packets(meeting.peer.send_psn);
    output::line("exposing");
    let served = link.explaining(args.uc, || serve::run(&link, input, args.relay, signals));
    let saved = exposed.save();
    match (&served, &saved) {
        (Err(error), Err(_)) => output::note(format_args!("{error:#}")),
        (Ok(()), Ok(())) if args.uc => output::note("on UC, a WRITE that was lost leaves no trace"),
        _ => {}
    }
    saved.and(served)
}

/// Prints our record with the fields of `extra` added, and learns the peer's.
pub fn learn_peer(
    connection: &Connection,
    peer: &PeerArgs,
    attributes: &AttributeArgs,
    uc: bool,
    input: &File,
    extra: impl Serialize,
) -> Result<(Meeting, Offer)> {
    let endpoint = connection.endpoint()?;
    peer.check_zone(&endpoint.source)?;
    let mut options = attributes.to_options();
    let record = LocalRecord::new(&endpoint, &options, uc);
    let local = serde_json::to_string(&Introduction { record, extra })?;
    output::line(&local);

    let theirs = match (peer.to_peer(), &peer.setup) {
        (Some(peer), _) => return Ok((Meeting { peer, options }, Offer::default())),
        (None, Some(command)) => exchange::with_script(command, &local)?,
        (None, None) => exchange::from_start_of(input, &local)?,
    };
    theirs.check_transport(uc)?;
    let offer = Offer {
        rkey: theirs.rkey,
        base: theirs.base,
        length: theirs.length,
        access: theirs.access,
    };
    let peer = theirs.apply(endpoint.mtu, &mut options)?;
    Ok((Meeting { peer, options }, offer))
}
