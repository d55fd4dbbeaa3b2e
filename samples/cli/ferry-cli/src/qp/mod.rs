// SPDX-License-Identifier: GPL-2.0

//! `ferry qp`: a fixed connection, joined to standard input and output.

mod args;
mod exchange;
mod peer_text;
mod record;

use std::fs::File;

use anyhow::Result;
use ferry::{ConnectOptions, Connection, Mode, Peer};
use serde::Serialize;

pub use self::args::{Args, AttributeArgs, PeerArgs};
pub use self::peer_text::parse as parse_record;
pub use self::record::{LocalRecord, PeerRecord};
use crate::link::Link;
use crate::{output, relay, stdio};

#[derive(Serialize)]
struct Introduction<T> {
    #[serde(flatten)]
    record: LocalRecord,
    #[serde(flatten)]
    extra: T,
}

/// What a connection was connected with.
#[derive(Clone, Copy)]
pub struct Meeting {
    pub peer: Peer,
    pub options: ConnectOptions,
}

pub fn run(args: &Args) -> Result<()> {
    let input = stdio::input()?;
    let mut mode = Mode::empty();
    mode.set(Mode::UNRELIABLE, args.uc);
    let connection =
        Connection::create_fixed_with(&args.source.to_source(), &args.sizes.to_config(), mode)?;
    meet_peer(
        &connection,
        &args.peer,
        &args.attributes,
        args.uc,
        &input,
        (),
    )?;
    relay::run(Link::fixed(connection)?.into(), input, args.relay)
}

/// Prints our record with the fields of `extra` added, learns the peer's, and connects.
pub fn meet_peer(
    connection: &Connection,
    peer: &PeerArgs,
    attributes: &AttributeArgs,
    uc: bool,
    input: &File,
    extra: impl Serialize,
) -> Result<Meeting> {
    let endpoint = connection.endpoint()?;
    peer.check_zone(&endpoint.source)?;
    let mut options = attributes.to_options();
    let record = LocalRecord::new(&endpoint, &options, uc);
    let local = serde_json::to_string(&Introduction { record, extra })?;
    output::line(&local);

    let peer = match (peer.to_peer(), &peer.setup) {
        (Some(peer), _) => peer,
        (None, Some(command)) => {
            exchange::with_script(command, &local)?.apply(endpoint.mtu, &mut options)?
        }
        (None, None) => {
            exchange::from_start_of(input, &local)?.apply(endpoint.mtu, &mut options)?
        }
    };
    connection.connect_fixed(&peer, &options)?;
    Ok(Meeting { peer, options })
}
