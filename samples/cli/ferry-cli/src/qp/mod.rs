// SPDX-License-Identifier: GPL-2.0

//! `ferry qp`: a fixed connection, joined to standard input and output.

mod args;
mod exchange;
mod peer_text;
mod record;

use std::fs::File;

use anyhow::Result;
use ferry::{Connection, Mode};
use serde::Serialize;

pub use self::args::{Args, AttributeArgs, PeerArgs};
use self::record::LocalRecord;
use crate::link::Link;
use crate::{output, relay, stdio};

#[derive(Serialize)]
struct Introduction<T> {
    #[serde(flatten)]
    record: LocalRecord,
    #[serde(flatten)]
    extra: T,
}

pub fn run(args: &Args) -> Result<()> {
    let input = stdio::input()?;
    let mut mode = Mode::empty();
    mode.set(Mode::UNRELIABLE, args.uc);
    let connection =
        Connection::create_fixed_with(&args.source.to_source(), &args.sizes.to_config(), mode)?;
    meet_peer(&connection, &args.peer, &args.attributes, &input, ())?;
    relay::run(Link::fixed(connection)?.into(), input, args.relay)
}

/// Prints our record with the fields of `extra` added, learns the peer's, and connects.
pub fn meet_peer(
    connection: &Connection,
    peer: &PeerArgs,
    attributes: &AttributeArgs,
    input: &File,
    extra: impl Serialize,
) -> Result<()> {
    let endpoint = connection.endpoint()?;
    let mut options = attributes.to_options();
    let record = LocalRecord::new(&endpoint, &options);
    let local = serde_json::to_string(&Introduction { record, extra })?;
    output::line(&local);

    let peer = match (peer.to_peer(), &peer.setup) {
        (Some(peer), _) => peer,
        (None, Some(command)) => {
            exchange::with_script(command, &local)?.apply(endpoint.mtu, &mut options)?
        }
        (None, None) => exchange::from_start_of(input)?.apply(endpoint.mtu, &mut options)?,
    };
    Ok(connection.connect_fixed(&peer, &options)?)
}
