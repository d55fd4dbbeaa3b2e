// SPDX-License-Identifier: GPL-2.0

//! What `--keep` does: a thread for each client.

use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use ferry::{Connection, Errno, Listener, Wire};
use rustix::process::{getrlimit, setrlimit, Resource};

use crate::output;

/// How often to try again to accept while files, memory, quota or a device are lacking.
const SHORTAGE_INTERVAL: Duration = Duration::from_millis(50);

/// Returns only when the listener has failed. A client's failure is reported, and ends it alone.
pub fn serve_each(
    listener: &Listener,
    serve: impl FnOnce(Connection) -> Result<()> + Clone + Send + 'static,
) -> Result<()> {
    allow_most_files();
    let takes_sessions = listener.status()?.wire == Wire::Session;
    let (mut short, mut is_down) = (false, false);
    loop {
        let request = match listener.peek_request() {
            // The sessions outlive the device, and the listener goes on when that is back.
            Err(error) if takes_sessions && error.errno() == Errno::NODEV => {
                if !std::mem::replace(&mut is_down, true) {
                    output::note("warning: the listener's device has gone; waiting for it");
                }
                thread::sleep(SHORTAGE_INTERVAL);
                continue;
            }
            request => request?,
        };
        is_down = false;
        let peer = request.peer_addr;
        let error = match listener.accept_request(request.number, &[]) {
            Ok(connection) => {
                short = false;
                let serve = serve.clone();
                start(peer, move || serve(connection));
                continue;
            }
            Err(error) => error,
        };
        if is_shortage(&error) {
            // The request stays in the queue, and a client that leaves makes room for it.
            if !std::mem::replace(&mut short, true) {
                output::note(format_args!("warning: clients must wait: {error}"));
            }
            thread::sleep(SHORTAGE_INTERVAL);
        } else {
            output::note(format_args!("{peer}: {error}"));
            // It must not block the queue. This fails if it has gone already.
            let _ = listener.reject_request(request.number, b"the listener cannot accept it");
        }
    }
}

fn is_shortage(error: &ferry::Error) -> bool {
    match error.errno() {
        Errno::DQUOT | Errno::MFILE | Errno::NFILE | Errno::NOMEM => true,
        Errno::RANGE => {
            error.status().and_then(|status| status.refused_field)
                == Some(ferry::Field::SharedConnections)
        }
        _ => false,
    }
}

pub fn allow_most_files() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // With the lower limit, clients only wait longer.
    let _ = setrlimit(Resource::Nofile, limit);
}

fn start(peer: SocketAddr, work: impl FnOnce() -> Result<()> + Send + 'static) {
    let started = thread::Builder::new().spawn(move || {
        if let Err(error) = work() {
            output::note(format_args!("{peer}: {error:#}"));
        }
    });
    if let Err(error) = started {
        output::note(format_args!("{peer}: cannot start a thread: {error}"));
    }
}
