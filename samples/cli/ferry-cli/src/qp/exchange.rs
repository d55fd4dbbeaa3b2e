// SPDX-License-Identifier: GPL-2.0

//! The ways in which the peer's record reaches us.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{bail, ensure, Context, Result};
use rustix::event::{poll, PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;
use rustix::pipe::{pipe_with, tee, PipeFlags, SpliceFlags};

use super::peer_text::Scanner;
use super::record::PeerRecord;
use crate::output;

/// A vendor's programming tool can be talkative.
const MAX_SCRIPT_OUTPUT: usize = 1 << 20;
/// Data where a record should be looks like a title at first. These bound the benefit of the doubt.
const MAX_INPUT: usize = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(3);
/// Enough of a line to tell what it is.
const PEEK: usize = 512;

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
            .take(MAX_SCRIPT_OUTPUT as u64 + 1)
            .read_to_end(&mut text)
            .context("cannot read the --setup command's output")?;
    }
    let status = script
        .wait()
        .context("cannot wait for the --setup command")?;
    ensure!(
        text.len() <= MAX_SCRIPT_OUTPUT,
        "the --setup command printed more than 1 MiB; send its other output to standard error"
    );
    ensure!(status.success(), "the --setup command failed ({status})");
    let record = Scanner::new(local).parse(&text);
    record.context("the --setup command did not print the peer's endpoint")
}

/// Reads the record from `input` up to the end of its last line, and not a byte more.
pub fn from_start_of(input: &File, local: &str) -> Result<PeerRecord> {
    if input.is_terminal() {
        output::note("enter the peer's endpoint");
    }
    take_record(input, Scanner::new(local))
        .context("without --setup or --peer-qpn, the input must start with the peer's endpoint")
}

fn take_record(input: &File, mut scanner: Scanner) -> Result<PeerRecord> {
    let has_ended = scan(input, &mut scanner).context("cannot read standard input")?;
    let record = match has_ended {
        true => scanner.record()?,
        false => (scanner.record())
            .context("no record ended within 16 KiB, or within 3 s of other text")?,
    };
    // One that lacks a field is refused for that later, which says more.
    let is_whole = record.qpn.is_some() && record.send_psn.is_some();
    if !is_whole || has_ended && !scanner.has_tail() {
        return Ok(record);
    }
    bail!(
        "it is unclear where the record ends and the data starts; put the fields between \
         {{ and }}, with the data on the next line, or give --setup 'cat FILE'"
    )
}

/// Returns whether the record or the input ended within the limits.
fn scan(input: &File, scanner: &mut Scanner) -> io::Result<bool> {
    let mut deadline = None;
    for _ in 0..MAX_INPUT {
        if !deadline.map_or(Ok(true), |deadline| is_readable_by(input, deadline))? {
            break;
        }
        let mut byte = [0];
        if retry_on_intr(|| rustix::io::read(input, &mut byte))? == 0 {
            scanner.end_line();
            return Ok(true);
        }
        if !scanner.push(byte[0]) {
            continue;
        }
        if scanner.has_ended() && !scanner.goes_on_with(&peek(input).unwrap_or_default()) {
            return Ok(true);
        }
        if scanner.has_other_text() {
            deadline.get_or_insert(Instant::now() + PATIENCE);
        }
    }
    Ok(false)
}

/// What has already come is readable even after the deadline.
fn is_readable_by(input: &File, deadline: Instant) -> io::Result<bool> {
    let ready = retry_on_intr(|| {
        let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now()));
        poll(&mut [PollFd::new(input, PollFlags::IN)], left.ok().as_ref())
    });
    Ok(ready? > 0)
}

/// What a file or a pipe holds next, which stays there.
fn peek(mut input: &File) -> io::Result<Vec<u8>> {
    let mut ahead = vec![0; PEEK];
    let length = match input.stream_position() {
        Ok(position) => input.read_at(&mut ahead, position)?,
        Err(_) => {
            let (copy, into_copy) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
            tee(input, &into_copy, PEEK, SpliceFlags::NONBLOCK)?;
            rustix::io::read(copy, &mut ahead[..])?
        }
    };
    ahead.truncate(length);
    Ok(ahead)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCAL: &str = r#"{"lid": 3, "qpn": 17, "send_psn": 0}"#;
    const PEER: &str = r#"{"lid": 3, "qpn": 18, "send_psn": 0}"#;
    const PERFTEST: &str = " local address: LID 0000 QPN 0x0012 PSN 0xabcd\n \
        GID: 00:00:00:00:00:00:00:00:00:00:255:255:192:00:02:07\n";

    /// Its reading and its writing end.
    fn pipe_of(bytes: &[u8]) -> [File; 2] {
        let ends = <[_; 2]>::from(pipe_with(PipeFlags::CLOEXEC).unwrap()).map(File::from);
        (&ends[1]).write_all(bytes).unwrap();
        ends
    }

    fn file_of(bytes: &[u8]) -> File {
        let file = rustix::fs::memfd_create("input", rustix::fs::MemfdFlags::CLOEXEC);
        let file = File::from(file.unwrap());
        file.write_all_at(bytes, 0).unwrap();
        file
    }

    fn refusal(input: &File) -> String {
        format!("{:#}", from_start_of(input, LOCAL).unwrap_err())
    }

    #[test]
    fn the_script_reads_our_record_and_prints_the_peers() {
        for (command, qpn) in [
            ("sed s/17/18/", 18),
            ("sed 'p; s/17/18/'", 18),
            ("sed 'h; s/17/18/p; g; s/^/the host was /'", 18),
            ("seq 20000; cat; echo qpn=18; echo send_psn=0", 18),
            ("sed 'p; s/3/4/'", 17),
            ("cat", 17),
        ] {
            let record = with_script(command, LOCAL).expect(command);
            assert_eq!(record.qpn, Some(qpn), "{command}");
        }
    }

    #[test]
    fn a_script_that_fails_or_never_stops_printing_is_an_error() {
        for (command, words) in [
            ("cat; exit 3", "status: 3"),
            ("true", "empty"),
            ("yes", "more than 1 MiB"),
            ("cat; echo no board found", "only our own"),
            ("cat; echo '{\"qpn\": 18'", "line 2 is never closed"),
        ] {
            let message = format!("{:#}", with_script(command, LOCAL).unwrap_err());
            assert!(message.contains(words), "{message}");
        }
    }

    #[test]
    fn the_data_after_a_record_stays_in_the_input() {
        let remote = PERFTEST.replace("local", "remote");
        let results = "-----\n #bytes #iterations\n 64 5 1.0 1.0 0.1\n-----\n";
        let pingpong = "local address: LID 3, QPN 18, PSN 0, GID ::\n";
        let texts = [
            format!("{PEER}\n"),
            format!("\u{feff}\r\n{}\r\n", PEER.replace(' ', "\r\n")),
            format!("Board 7\n# a note\ngot {LOCAL}\n{PEER} /* one\nmore */\n"),
            format!("```json\n{PEER}\n```\n"),
            format!("[\n{PEER}\n]\n"),
            "0003:000012:00abcd:00000000000000000000ffffc0000207\0".into(),
            "lid=3 qpn=18 send_psn=0\n".into(),
            " local address: LID 0x03 QPN 0x0012 PSN 0xabcd\n".into(),
            pingpong.into(),
            format!("{pingpong}remote address: LID 4\n"),
            format!(
                "{pingpong}remote address: LID 4\n8 bytes in 1 seconds\n1 iters in 1 seconds\n"
            ),
            PERFTEST.into(),
            format!("-----\n Mtu : 1024[B]\n-----\n{PERFTEST}{remote}{results}"),
        ];
        for text in texts {
            let utf16 = format!("\u{feff}{text}");
            let utf16 = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
            for record in [text.as_bytes().to_vec(), utf16] {
                for data in [
                    "",
                    "\n{data}\n",
                    "# data\n",
                    "mtu=256\n",
                    "1 2 3 4 5\n",
                    "-----\n",
                    "GID: 7\n",
                    "my local address: here\n",
                    PEER,
                ] {
                    let bytes = [&record, data.as_bytes()].concat();
                    let [pipe, writer] = pipe_of(&bytes);
                    let inputs = [pipe, file_of(&bytes)];
                    for input in &inputs {
                        let record = from_start_of(input, LOCAL).expect(&text);
                        assert_eq!(record.qpn, Some(18), "{text}");
                    }
                    drop(writer);
                    for input in inputs {
                        assert_eq!(io::read_to_string(input).unwrap(), data, "{text}");
                    }
                }
            }
        }
    }

    #[test]
    fn lines_with_no_end_mark_must_be_the_whole_input() {
        let lines = "Board 7\nlid=3\nqpn=18\nsend_psn=0\n\nmtu=256\n";
        let record = from_start_of(&file_of(lines.as_bytes()), LOCAL).unwrap();
        assert_eq!(record.mtu, Some(256));
        for text in [
            format!("{lines}data"),
            format!("{PEER} data\n"),
            format!("{PEER}\rmtu=256\n"),
        ] {
            let message = refusal(&file_of(text.as_bytes()));
            assert!(message.contains("where the record ends"), "{message}");
        }
    }

    #[test]
    fn data_is_refused_though_the_input_goes_on() {
        for data in [&b"hello\n"[..], &[0; MAX_INPUT], &[b'x'; MAX_INPUT]] {
            let [input, _writer] = pipe_of(data);
            let message = refusal(&input);
            assert!(message.contains("no record ended"), "{message}");
        }
    }
}
