// SPDX-License-Identifier: GPL-2.0

//! The `ferry` command.

mod abort;
mod acceptor;
mod bench;
mod by_address;
mod capture;
mod claim;
mod connect;
mod counters;
mod devices;
mod doctor;
mod dump;
mod exec;
mod generate;
mod iproute;
mod link;
mod listen;
mod outages;
mod output;
mod pingpong;
mod progress;
mod pulse;
mod qp;
mod relay;
mod remote;
mod rping;
mod session;
mod signals;
mod silence;
mod sizes;
mod source;
mod stat;
mod stdio;
mod tally;
mod values;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Move messages over RDMA through /dev/ferry.
///
/// Data goes to standard output, and everything else to standard error.
#[derive(Parser)]
#[command(name = "ferry", version)]
enum Command {
    /// List RDMA ports, their limits and features, and their source addresses
    Devices(devices::Args),
    /// List connections, sessions and listeners, with their queues, counters and last errors
    ///
    /// Shows your own in this network namespace, or with CAP_NET_ADMIN everybody's.
    Stat(stat::Args),
    /// End a closed connection or session that is still draining, and give up its unsent messages
    Abort(abort::Args),
    /// Check the usual causes of a silent link, and print the cure for each
    ///
    /// With --packets, names the wrong field of the packets on a wire or in a file. With --exercise,
    /// runs every operation on a port against itself. Sends nothing to another host unless a PEER is
    /// given. Exits 1 if it finds a problem.
    Doctor(Box<doctor::Args>),
    /// Wait for a connection by address, and join it to standard input and output
    ///
    /// With `ferry connect` it makes a session, which outlives the loss of its link.
    Listen(listen::Args),
    /// Connect by address, and join the connection to standard input and output
    ///
    /// With `ferry listen` it makes a session, which outlives the loss of its link. On the raw wire,
    /// --quit-after is 2 unless --count or --recv-only is given.
    Connect(connect::Args),
    /// In a command of --exec: end its output, so that it can go on to read the peer's answer
    Shutdown,
    /// Join a fixed queue pair, such as an FPGA's, to standard input and output
    ///
    /// Prints this end as one line of JSON on standard error. The peer's end comes from --setup,
    /// from the --peer-* options, or else as a record at the start of standard input.
    Qp(Box<qp::CommandArgs>),
    /// READ a peer's memory: show words in hexadecimal, or save bytes
    ///
    /// Meets its peer as `ferry qp` does, or connects to ADDR:PORT.
    Read(Box<remote::ReadArgs>),
    /// WRITE a peer's memory: set words, load a file, run an atomic or a script
    ///
    /// Meets its peer as `ferry qp` does, or connects to ADDR:PORT. With no operation given, it
    /// writes standard input. Exits 0 only if the peer has confirmed everything; on UC, if
    /// everything has left.
    Write(Box<remote::WriteArgs>),
    /// Time round trips with ibv_rc_pingpong, ibv_uc_pingpong or another `ferry pingpong`
    Pingpong(pingpong::Args),
    /// Measure latency, message rate and bandwidth against another `ferry bench`, or perftest
    Bench(bench::Args),
    /// Test READ and WRITE with rping or another `ferry rping`
    Rping(rping::Args),
    /// Save the frames that a device SENDs, or WRITEs into a ring
    ///
    /// Meets its peer as `ferry qp` does, and prints "capturing" when the device may start. Exits 0
    /// only if frames came and none is missing.
    Capture(Box<capture::Args>),
    /// List the frames of capture files: number, time, immediate value and length
    Dump(dump::Args),
    /// Write the man pages and the shell completions
    #[command(hide = true)]
    Generate(generate::Args),
}

const USAGE_ERROR: u8 = 2;

fn main() -> ExitCode {
    let result = match Command::try_parse() {
        Ok(Command::Devices(args)) => devices::run(&args),
        Ok(Command::Stat(args)) => stat::run(&args),
        Ok(Command::Abort(args)) => abort::run(&args),
        Ok(Command::Doctor(args)) => doctor::run(&args),
        Ok(Command::Listen(args)) => listen::run(&args),
        Ok(Command::Connect(args)) => connect::run(&args),
        Ok(Command::Shutdown) => exec::shutdown(),
        Ok(Command::Qp(args)) => qp::run(&args),
        Ok(Command::Read(args)) => remote::read(&args),
        Ok(Command::Write(args)) => remote::write(&args),
        Ok(Command::Pingpong(args)) => pingpong::run(&args),
        Ok(Command::Bench(args)) => bench::run(&args),
        Ok(Command::Rping(args)) => rping::run(&args),
        Ok(Command::Capture(args)) => capture::run(*args),
        Ok(Command::Dump(args)) => dump::run(&args),
        Ok(Command::Generate(args)) => generate::run(&args, &Command::command()),
        Err(help) if !help.use_stderr() => output::print(&help.to_string()),
        // Not clap's own exit, which would echo the arguments unescaped.
        Err(error) => {
            error.to_string().lines().for_each(output::line);
            return ExitCode::from(USAGE_ERROR);
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(line: &str) -> bool {
        Command::try_parse_from(line.split(' ')).is_ok()
    }

    #[test]
    fn a_listener_that_takes_no_input_refuses_the_options_for_it() {
        assert!(accepts("ferry listen [::]:0 --keep --echo --count 1"));
        assert!(accepts("ferry listen [::]:0 --fill --peer-first"));
        assert!(!accepts("ferry listen [::]:0 --keep --fill"));
        assert!(!accepts("ferry listen [::]:0 --echo --recv-only"));
    }

    #[test]
    fn the_options_of_a_session_go_with_nothing_that_rules_one_out() {
        for command in ["connect", "listen"] {
            let with = |rest: &str| accepts(&format!("ferry {command} 192.0.2.1:7 {rest}"));
            for option in ["--path 192.0.2.2", "--outage 1h", "--window 4M"] {
                assert!(with(&format!("{option} --peer-timeout 2")), "{option}");
                for plain in ["--raw", "--no-session", "--shared"] {
                    assert!(!with(&format!("{option} {plain}")), "{option} {plain}");
                }
            }
            assert!(with("--raw --no-session"));
            assert!(with("--path 192.0.2.2:8,[2001:db8::2]:9 --path 192.0.2.3"));
            assert!(!with("--outage 0"));
        }
    }

    #[test]
    fn a_path_leads_to_one_host_from_an_address_of_its_family() {
        let path = |text: &str| accepts(&format!("ferry connect 192.0.2.1:7 --path {text}"));
        assert!(path("192.0.2.2:8@192.0.2.3"));
        for bad in [
            "0.0.0.0",
            "192.0.2.2:0",
            "192.0.2.2@",
            "192.0.2.2@2001:db8::1",
        ] {
            assert!(!path(bad), "{bad}");
        }
    }

    #[test]
    fn rping_has_one_role_and_only_a_server_keeps_going() {
        assert!(accepts("ferry rping --listen [::]:7174 --keep"));
        assert!(!accepts("ferry rping --connect node7:7174 --keep"));
        assert!(!accepts("ferry rping --listen --connect node7:7174"));
        assert!(!accepts("ferry rping node7:7174"));
    }

    #[test]
    fn a_ring_is_described_whole() {
        let capture = |ring: &str| accepts(&format!("ferry capture --link-local {ring}"));
        assert!(capture("--sequence-bits 0-31"));
        assert!(capture("--slots 8 --size 64 --slot-bits 0-2"));
        assert!(capture("--slots 8 --size 64 --sequence-bits 31:0"));
        assert!(!capture("--slots 8 --size 64"));
        assert!(!capture("--slots 8 --slot-bits 0-2"));
        assert!(!capture("--stride 64"));
    }

    #[test]
    fn a_write_has_one_way_to_its_peer_and_one_operation() {
        let write = |rest: &str| accepts(&format!("ferry write {rest}"));
        assert!(write("node7:7471 --local 192.0.2.1 --raw --value 1 2"));
        assert!(write("--link-local --uc --mtu 1024 --fetch-add -1"));
        assert!(!write("--value 1"));
        assert!(!write("--local 192.0.2.1 --raw"));
        assert!(!write("--local 192.0.2.1 --setup true --timeout 1"));
        for fixed in ["--uc", "--setup true", "--mtu 1024", "--link-local"] {
            assert!(!write(&format!("node7:7471 {fixed}")), "{fixed}");
        }
        for clash in [
            "--value 1 --input file",
            "--fetch-add 1 --bits 32",
            "--input file --endian big",
            "--script file --immediate 1",
            "--compare-swap 1",
            "--compare-swap 1 2 --compare-swap 3 4",
        ] {
            assert!(!write(&format!("node7:7471 {clash}")), "{clash}");
        }
    }

    #[test]
    fn there_is_exactly_one_source() {
        assert!(accepts("ferry qp --local 192.0.2.1"));
        assert!(accepts(
            "ferry pingpong --device rxe0 --gid-index 1 192.0.2.2"
        ));
        assert!(!accepts("ferry qp --device rxe0"));
        assert!(!accepts("ferry qp --local 192.0.2.1 --link-local"));
    }

    #[test]
    fn the_peer_is_given_whole_and_in_one_way() {
        let qp = |peer: &str| accepts(&format!("ferry qp --link-local {peer}"));
        assert!(qp("--peer-gid 192.0.2.7 --peer-qpn 0 --peer-send-psn 0"));
        assert!(qp("--peer-lid 3 --peer-qpn 0x11 --peer-send-psn 0"));
        assert!(!qp("--peer-gid 192.0.2.7 --peer-qpn 0"));
        assert!(!qp("--peer-gid 192.0.2.7"));
        assert!(!qp("--peer-qpn 0 --peer-send-psn 0"));
        assert!(!qp(
            "--peer-lid 3 --peer-qpn 0 --peer-send-psn 0 --setup true"
        ));
    }
}
