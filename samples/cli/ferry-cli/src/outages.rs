// SPDX-License-Identifier: GPL-2.0

//! Tells when a session's link, or one of its paths, is lost and when it is back.

use std::net::SocketAddr;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use ferry::{Connection, Path, State, Status};

use crate::output;

/// `poll` shows no outage, since a program has nothing to do about one.
const INTERVAL: Duration = Duration::from_millis(500);

/// What the user has been told.
#[derive(Default)]
struct Told {
    link_is_lost: bool,
    /// Of the first path.
    joins: u64,
    /// By index.
    paths: [ToldOfPath; ferry::sys::FERRY_MAX_PATHS as usize],
}

#[derive(Default)]
struct ToldOfPath {
    is_down: bool,
    joins: u64,
}

/// For those who time a peer's silence: one that cannot be heard is not quiet.
#[derive(Default)]
pub struct OutageWatch {
    paths_lost: u64,
    was_down: bool,
}

impl OutageWatch {
    /// Whether a path has been lost, or none has been up, at some time since the last call.
    pub fn has_seen_one(&mut self, status: &Status) -> bool {
        let is_down = status.state == State::Reconnecting;
        let was_down = std::mem::replace(&mut self.was_down, is_down);
        let lost_before = std::mem::replace(&mut self.paths_lost, status.paths_lost);
        is_down || was_down || lost_before != status.paths_lost
    }
}

/// Runs `work` on a session.
pub fn reporting<T>(session: &Connection, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let peer = session.peer_addr()?;
    thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        let watch = move || {
            let (mut told, mut goes_on) = (Told::default(), true);
            while goes_on {
                goes_on = ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout);
                // The status comes second, so that it shows an end that has taken the paths down.
                let (Ok(paths), Ok(status)) = (session.paths(), session.status()) else {
                    continue;
                };
                for news in told.news(&paths, &status) {
                    output::note(format_args!("{peer}: {news}"));
                }
            }
        };
        let started = thread::Builder::new().spawn_scoped(scope, watch);
        started.context("cannot start a thread")?;
        work()
    })
}

impl Told {
    fn news(&mut self, paths: &[Path], status: &Status) -> Vec<String> {
        let is_complete = status.input_ended && status.output_read;
        let mut news = Vec::new();
        if status.error.is_none() && !is_complete && paths.len() > 1 {
            for path in paths {
                if let Some(told) = self.paths.get_mut(path.index as usize) {
                    news.extend(told.news(path));
                }
            }
        }

        let is_down = status.state == State::Reconnecting;
        let is_up = !is_down && (status.error.is_none() || is_complete);
        // It may have come and gone between two looks.
        let was_down = paths.len() == 1 && paths[0].joins > self.joins.max(1);
        self.joins = paths.first().map_or(0, |path| path.joins);
        if (is_down || was_down) && !self.link_is_lost {
            let limit = f64::from(status.config.outage_ms) / 1000.0;
            let why = match paths {
                [path] => why(path),
                _ => String::new(),
            };
            news.push(format!(
                "the link is lost, and has {limit} s to come back{why}"
            ));
            self.link_is_lost = true;
        }
        if is_up && std::mem::take(&mut self.link_is_lost) {
            news.push("the link is back".into());
        }
        news
    }
}

impl ToldOfPath {
    fn news(&mut self, path: &Path) -> Vec<String> {
        let name = name(path.index, path.peer);
        let has_failed = !path.is_up && path.last_error.is_some();
        let has_rejoined = path.joins > self.joins.max(1);
        let mut news = Vec::new();
        if (has_failed || has_rejoined) && !self.is_down {
            let event = if path.joins == 0 {
                "does not come up"
            } else {
                "is lost"
            };
            news.push(format!("{name} {event}, and is tried again{}", why(path)));
            self.is_down = true;
        }
        if path.is_up && std::mem::take(&mut self.is_down) {
            let event = if path.joins == 1 { "is up" } else { "is back" };
            news.push(format!("{name} {event}"));
        }
        self.joins = path.joins;
        news
    }
}

fn name(index: u32, peer: Option<SocketAddr>) -> String {
    match peer {
        Some(peer) => format!("path {index} to {}", peer.ip()),
        None => format!("path {index}"),
    }
}

fn why(path: &Path) -> String {
    let error = path.last_error.as_ref();
    error.map_or(String::new(), |error| format!(": {}", error.explanation))
}
