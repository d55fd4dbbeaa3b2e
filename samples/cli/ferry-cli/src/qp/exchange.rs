// SPDX-License-Identifier: GPL-2.0

//! The ways in which the peer's record reaches us.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read, Write};
use std::process::{Command, Stdio};

use anyhow::{ensure, Context, Result};

use super::peer_text::{is_unfinished, parse};
use super::record::PeerRecord;
use crate::output;

/// Bounds what is read when data comes where a record should.
const MAX_RECORD: u64 = 16 * 1024;

/// Runs the user's set-up script with `local` on its input.
pub fn with_script(command: &str, local: &str) -> Result<PeerRecord> {
    let mut script = Command::new("/bin/sh")
        .args(["-c", command])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start the --setup command")?;
    if let Some(mut input) = script.stdin.take() {
        // This fails only if the script does not read it, which is the script's choice.
        let _ = input.write_all(format!("{local}\n").as_bytes());
    }
    let mut text = Vec::new();
    if let Some(output) = script.stdout.take() {
        output
            .take(MAX_RECORD)
            .read_to_end(&mut text)
            .context("cannot read the --setup command's output")?;
    }
    let status = script
        .wait()
        .context("cannot wait for the --setup command")?;
    ensure!(status.success(), "the --setup command failed ({status})");
    parse(&text).context("the --setup command did not print the peer's endpoint")
}

/// Reads the record from `input` up to the end of its last line, and not a byte more.
pub fn from_start_of(input: &File, _local: &str) -> Result<PeerRecord> {
    if input.is_terminal() {
        output::note("enter the peer's endpoint");
    }
    parse(&take_record(input).context("cannot read standard input")?)
        .context("without --setup or --peer-qpn, the input must start with the peer's endpoint")
}

fn take_record(input: impl Read) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    for byte in BufReader::with_capacity(1, input.take(MAX_RECORD)).bytes() {
        text.push(byte?);
        // ibv_rc_pingpong ends its record with a NUL.
        if matches!(text.last(), Some(b'\n' | 0)) && !is_unfinished(&text) {
            break;
        }
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_reads_our_record_and_prints_the_peers() {
        let record = with_script("sed s/17/18/", r#"{"lid": 3, "qpn": 17, "send_psn": 0}"#);
        let peer = record
            .unwrap()
            .apply(1024, &mut Default::default())
            .unwrap();
        assert_eq!(peer.qpn, 18);
    }

    #[test]
    fn the_data_after_a_record_stays_in_the_input() {
        for record in [
            "{\"qpn\": 17}\n",
            "\u{feff}\r\n{\r\n  \"qpn\": 17\r\n}\r\n",
            "0003:000011:00abcd:00000000000000000000ffffc0000207\0",
            "LID 3, QPN 17, PSN 0, GID ::\n",
            "{ wrong\n",
        ] {
            let input = format!("{record}\n{{data}}\n");
            let mut rest = input.as_bytes();
            assert_eq!(take_record(&mut rest).unwrap(), record.as_bytes());
            assert_eq!(rest, b"\n{data}\n");
        }
    }

    #[test]
    fn a_script_that_fails_or_never_stops_printing_is_an_error() {
        let local = r#"{"lid": 3, "qpn": 17, "send_psn": 0}"#;
        for (command, words) in [
            ("cat; exit 3", "status: 3"),
            ("true", "empty"),
            ("yes", "--setup"),
        ] {
            let message = format!("{:#}", with_script(command, local).unwrap_err());
            assert!(message.contains(words), "{message}");
        }
    }
}
