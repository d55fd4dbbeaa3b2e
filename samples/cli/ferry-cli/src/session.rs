// SPDX-License-Identifier: GPL-2.0

//! The options of a session, for `ferry listen` and `ferry connect`.

use std::net::SocketAddr;

use anyhow::{ensure, Result};
use ferry::sys::{FERRY_MAX_PATHS, FERRY_MIN_SESSION_MESSAGE};
use ferry::Config;

use crate::values::{self, positive, positive_seconds_as_ms, Host};

pub const HEADING: &str = "Sessions";
/// The options that rule a session out.
pub const PLAIN: [&str; 2] = ["raw", "no_session"];

#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct SessionArgs {
    /// Fail when the link has been lost for this long [default: 600]
    #[arg(long = "outage", value_name = "SECONDS", conflicts_with_all = PLAIN)]
    #[arg(value_parser = positive_seconds_as_ms)]
    outage_ms: Option<u32>,
    /// What may be on its way, and is kept until the peer confirms it [default: 1M]
    #[arg(long, value_name = "BYTES", conflicts_with_all = PLAIN, value_parser = positive)]
    window: Option<u32>,
    /// Use a plain connection, which ends when its link is lost
    #[arg(long)]
    no_session: bool,
}

/// A `--path` of `ferry connect`.
#[derive(Clone, Copy)]
pub struct Route {
    pub peer: Host,
    pub local: Option<Host>,
}

impl SessionArgs {
    /// The option that makes sense only with a session, if there is one.
    pub fn demand(&self, has_paths: bool) -> Option<&'static str> {
        let options = [
            (has_paths, "--path"),
            (self.outage_ms.is_some(), "--outage"),
            (self.window.is_some(), "--window"),
        ];
        options
            .iter()
            .find(|option| option.0)
            .map(|option| option.1)
    }

    /// Whether a session keeps what the other options promise. A peer timeout promises a failure.
    pub fn suits(&self, config: &Config) -> bool {
        let is_tiny = (1..FERRY_MIN_SESSION_MESSAGE).contains(&config.max_message);
        !self.no_session && !is_tiny && config.peer_timeout_ms == 0
    }

    pub fn apply_to(&self, config: Config) -> Config {
        Config {
            outage_ms: self.outage_ms.unwrap_or(0),
            window: self.window.unwrap_or(0),
            ..config
        }
    }
}

/// Takes `ADDR[:PORT][@LOCAL]`.
pub fn route(text: &str) -> Result<Route, String> {
    let (peer, local) = match text.split_once('@') {
        Some((peer, local)) => (peer, Some(values::local(local)?)),
        None => (text, None),
    };
    let peer = values::host(peer)?;
    if peer.port == Some(0) {
        return Err("the peer's port cannot be 0".into());
    }
    match local {
        Some(local) if local.ip.is_ipv4() != peer.ip.is_ipv4() => Err(format!(
            "{} and {} are not of one family",
            peer.ip, local.ip
        )),
        _ => Ok(Route { peer, local }),
    }
}

/// Before there is a peer, whose transfer a refusal would cut.
pub fn check_count(paths: usize) -> Result<()> {
    let most = FERRY_MAX_PATHS as usize - 1;
    ensure!(
        paths <= most,
        "--path is given {paths} times, and the limit is {most}"
    );
    Ok(())
}

/// A path's address, with the port of the `main` one unless it has its own.
pub fn beside(main: SocketAddr, host: Host) -> SocketAddr {
    let port = host.port.filter(|&port| port != 0).or(Some(main.port()));
    Host { port, ..host }.to_socket_addr()
}
