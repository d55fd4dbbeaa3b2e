// SPDX-License-Identifier: GPL-2.0

//! Puts an errno and the status behind it into words.

use crate::operation::Operation;
use crate::{Cause, Errno, Field, IoMode, LimitOwner, Status, Wire};

/// How the file was set up, which decides what an errno means and what may help.
#[derive(Clone, Copy)]
pub(crate) enum Setup<'a> {
    Fixed,
    ByAddress {
        rejection: &'a [u8],
    },
    /// A path of a session, which is dialled again with no help.
    Path,
}

pub(crate) fn in_words(
    operation: &Operation,
    errno: Errno,
    status: Option<&Status>,
    setup: Setup,
) -> String {
    if let Operation::Resolve(complaint) = operation {
        return format!(
            "{complaint}; expected HOST:PORT, such as 192.0.2.1:7471 or [2001:db8::1]:7471"
        );
    }
    let words = status
        .filter(|_| matches!(setup, Setup::Path))
        .and_then(about_path)
        .or_else(|| about_dmabuf(operation, errno, status?))
        .or_else(|| with_figures(operation, errno, status?))
        .or_else(|| about_memory(operation, errno).map(String::from))
        .or_else(|| match setup {
            Setup::ByAddress { rejection } => by_address(operation, errno, rejection),
            Setup::Path => by_address(operation, errno, &[]),
            Setup::Fixed => None,
        })
        .or_else(|| meaning(operation, errno).map(String::from))
        .unwrap_or_else(|| errno.to_string());
    let ending = status.filter(|status| status.error == Some(errno));
    let cause = ending.and_then(cause).map(|cause| format!(" ({cause})"));
    let missing = ending.and_then(unconfirmed);
    words + &cause.unwrap_or_default() + &missing.unwrap_or_default()
}

/// What a session that has failed may not have delivered.
fn unconfirmed(status: &Status) -> Option<String> {
    let (confirmed, rest) = (status.confirmed_messages, status.unconfirmed_messages);
    (status.wire == Wire::Session && confirmed + rest > 0).then(|| {
        format!(
            "; of what we sent, the first {confirmed} messages ({} bytes) were confirmed, and {rest} \
             messages ({} bytes) were not",
            status.confirmed_bytes, status.unconfirmed_bytes
        )
    })
}

/// The advice for a connection does not suit a path that has failed in these ways.
fn about_path(status: &Status) -> Option<String> {
    use Cause::{DeviceRemoved, Disconnected, Silence, SourceGone};
    let cause = status.cause?;
    matches!(cause, DeviceRemoved | Disconnected | Silence | SourceGone).then(|| cause.to_string())
}

fn about_dmabuf(operation: &Operation, errno: Errno, status: &Status) -> Option<String> {
    matches!(operation, Operation::RegisterDmaBuf(_)).then_some(())?;
    let words = match (errno, status.refused_field) {
        (Errno::OPNOTSUPP, Some(Field::Device)) => {
            "it takes none; `ferry devices` lists the ports that do"
        }
        (Errno::OPNOTSUPP, Some(Field::Dmabuf)) => {
            "the exporter does not pin it where the device can reach it; rxe takes only those of \
             /dev/udmabuf"
        }
        (Errno::INVAL, Some(Field::Dmabuf)) => "the descriptor is not that of a dma-buf",
        (Errno::ACCESS, Some(Field::Dmabuf)) => {
            "it is not open for that; export it for reading, and for writing if the region is to \
             be written"
        }
        (Errno::RANGE, Some(Field::Length)) if status.limit_owner == Some(LimitOwner::Device) => {
            return Some(format!(
                "the device's limit for it is {} bytes, as it lies in memory; register it in \
                 parts, or export contiguous memory and give the offset as the base",
                status.limit
            ));
        }
        (Errno::DQUOT, Some(Field::PinnedBytes)) => {
            return Some(refusal(status)? + "; each region counts for all of its dma-buf");
        }
        _ => {
            let other = with_figures(&Operation::Register, errno, status);
            return other.or_else(|| about_memory(&Operation::Register, errno).map(String::from));
        }
    };
    Some(words.into())
}

/// Regions and operations give some errnos a meaning of their own.
fn about_memory(operation: &Operation, errno: Errno) -> Option<&'static str> {
    Some(match (operation, errno) {
        (Operation::Map(_), Errno::INVAL) => "the length must be at least 1",
        (Operation::Map(_), Errno::NOMEM) => "the process may have no more; see `ulimit -v`",
        (Operation::Register, Errno::RANGE) => "the range lies outside its memory",
        (Operation::Register, Errno::FAULT) => {
            "the memory is not mapped, not writable, or of a kind that cannot be pinned"
        }
        (Operation::Register, Errno::OPNOTSUPP) => {
            "the device has no regions, or none with that base or those rights; see `ferry devices`"
        }
        (Operation::Revoke | Operation::Submit, Errno::NOENT) => {
            "the region is revoked, or belongs to another connection"
        }
        (Operation::Submit, Errno::RANGE) => {
            "a segment lies outside its region, or the segments are too many or too long"
        }
        (Operation::Read | Operation::Write | Operation::Atomic, Errno::RANGE) => {
            "the range passes the end of the address space"
        }
        (Operation::Post, Errno::OPNOTSUPP) => "an Inbox needs a connection with IoMode::ZeroCopy",
        (Operation::Receive, Errno::DEADLK) => {
            "no message can come while the program holds the buffers; drop some, or grow the Inbox"
        }
        (Operation::Submit, Errno::ACCESS) => {
            "a READ, a receive or an atomic must land in a region that has the right LOCAL_WRITE"
        }
        (Operation::Submit, Errno::INVAL) => {
            "its flags or segments do not suit it; an atomic needs 8 bytes, aligned to 8 at both \
             ends"
        }
        (Operation::Submit | Operation::Send, Errno::OPNOTSUPP) => {
            "the device or this kind of connection cannot do that; see `ferry devices`"
        }
        _ => return None,
    })
}

fn by_address(operation: &Operation, errno: Errno, rejection: &[u8]) -> Option<String> {
    let words = match (operation, errno) {
        (_, Errno::PERM) if rejection.is_empty() => {
            "the listener rejected the request, and gave no reason"
        }
        (_, Errno::PERM) => {
            let reason = rejection.escape_ascii();
            return Some(format!("the listener rejected the request: \"{reason}\""));
        }
        (_, Errno::CONNREFUSED) => {
            "nobody is listening there; check the port, and that the listener is running"
        }
        (Operation::AddPath(_), Errno::OPNOTSUPP | Errno::NOPROTOOPT) => {
            "only the end that dialled a session can have more"
        }
        (Operation::Listen(_), Errno::NOPROTOOPT) => "only a listener for sessions has more addresses",
        (_, Errno::NOTCONN) => "the session's first path, which regions belong to, is down",
        (Operation::ListPaths, Errno::NOENT) => "it is no session",
        (_, Errno::STALE) => {
            "the peer has forgotten the session: it has restarted, or has given up waiting for us"
        }
        (_, Errno::NOLINK) => {
            "the path was lost during the operation, as it is after a wrong rkey too; the outcome is \
             unknown, and it is not repeated"
        }
        (Operation::Dial(_), Errno::ADDRNOTAVAIL) => {
            "no RDMA device has the local address or is on the route there; loopback addresses \
             have none, and `ferry devices` lists the usable ones"
        }
        (_, Errno::ADDRINUSE) => {
            "the port is in use; choose another, or 0 for any. `rdma resource show cm_id` lists \
             the users, and on iWARP TCP's count too"
        }
        (_, Errno::ACCESS) => {
            "a port below 1024 needs CAP_NET_BIND_SERVICE; choose a higher one, or run as root"
        }
        (_, Errno::XDEV) => {
            "the device is iWARP, which works only in the initial network namespace; run there, \
             or use RoCE or InfiniBand"
        }
        (_, Errno::HOSTUNREACH) => {
            "the peer does not answer ARP or neighbour discovery; check its address and the link"
        }
        (Operation::Dial(_), Errno::TIMEDOUT) => {
            "timed out; check that the peer is up, has an RDMA device of the same kind and \
             accepts its requests, or allow more time"
        }
        (_, Errno::TIMEDOUT) => "the peer has stopped answering; check its host and the link",
        (Operation::Dial(_), Errno::CONNRESET) => {
            "the peer went away while connecting; see its own messages"
        }
        (_, Errno::CONNRESET) => {
            "the transfer was cut: the peer closed or died before the end; see its own messages"
        }
        (Operation::Shutdown, Errno::PIPE) => {
            "the transfer was cut: the peer disconnected before it had read to the end; see its \
             own messages"
        }
        (_, Errno::PIPE) => "the peer has closed, and takes nothing more",
        (_, Errno::NOPROTOOPT) => {
            "the raw wire has no half-close; flush, then close the connection"
        }
        (_, Errno::NOENT) => "that request was already answered, or the peer withdrew it",
        (_, Errno::NOBUFS) => {
            "the peer had no receive posted and allows no retry; send no more than it expects"
        }
        (_, Errno::REMOTEIO) => "the peer refused a message; check that it fits the peer's buffers",
        _ => return None,
    };
    Some(words.into())
}

fn meaning(operation: &Operation, errno: Errno) -> Option<&'static str> {
    if let Operation::Open = operation {
        return match errno {
            Errno::NOENT | Errno::NODEV | Errno::NXIO => {
                Some("the ferry module is not loaded; run `modprobe ferry` as root")
            }
            Errno::ACCESS | Errno::PERM => {
                Some("no permission; run as root, or have your group given access to that file")
            }
            _ => None,
        };
    }
    if let Operation::Abort(_) = operation {
        return match errno {
            Errno::NOENT => Some("it has ended, or is not yours; `ferry stat` lists yours"),
            Errno::BUSY => Some("its owner still has it open; end that process instead"),
            _ => None,
        };
    }
    Some(match errno {
        Errno::NOMSG => "the next message has no bytes, which would look like the end; reap it",
        Errno::OPNOTSUPP => {
            "the device cannot do that, or the ferry module is too old; `ferry devices` lists \
             what each port can do"
        }
        Errno::NOTTY | Errno::TOOBIG => {
            "the ferry module does not know this request; load a newer one"
        }
        Errno::NOMEM => "the kernel or the device is out of memory; use smaller sizes or depths",
        Errno::BADFD => "the file holds nothing yet, or the wrong kind of thing for this call",
        Errno::NOPROTOOPT => "a fixed connection has no half-close; flush it instead",
        Errno::MFILE => "the process has too many open files; raise `ulimit -n`",
        Errno::NOTCONN => "the connection is idle; connect it first",
        Errno::ISCONN => "the connection is not idle; reset it first",
        Errno::NXIO => "there is no such RDMA device or port; `ferry devices` lists them",
        Errno::ADDRNOTAVAIL => {
            "no RDMA device has that address; `ferry devices` lists the usable ones, and \
             `rdma link add NAME type rxe netdev INTERFACE` adds a software device"
        }
        Errno::PROTONOSUPPORT => {
            "the device is iWARP, which cannot make fixed connections; use RoCE or InfiniBand"
        }
        Errno::NETDOWN => "the local port is down; check the cable and `ip link`",
        Errno::NETUNREACH => "there is no route to the peer; check its address and `ip route`",
        Errno::HOSTUNREACH => {
            "the peer does not answer ARP or neighbour discovery; check its address, or give \
             the next hop's MAC"
        }
        Errno::CANCELED => "a reset cancelled sends",
        Errno::TIMEDOUT => {
            "the peer does not answer; check that it is running, and its GID, QPN and PSN"
        }
        Errno::NOBUFS => "the peer had no receive posted; raise the RNR retry count",
        Errno::REMOTEIO => {
            "the peer refused a message; check that it fits the peer's buffers, and that the MTU \
             is alike at both ends"
        }
        Errno::KEYREJECTED => {
            "one side reached for memory that the other had not granted; check the rkey, the \
             address, the length and the rights"
        }
        Errno::CONNABORTED => "the device stopped the queue pair; check the link",
        Errno::IO => "the device reported a fault; see the kernel log",
        Errno::NODEV => "the RDMA device was removed; make a new connection when it is back",
        _ => return None,
    })
}

fn with_figures(operation: &Operation, errno: Errno, status: &Status) -> Option<String> {
    let max_message = status.config.max_message;
    Some(match (operation, errno) {
        (
            Operation::Create(_)
            | Operation::Connect(_)
            | Operation::Dial(_)
            | Operation::Listen(_)
            | Operation::AddPath(_)
            | Operation::Accept
            | Operation::Reject
            | Operation::Register,
            Errno::INVAL | Errno::RANGE | Errno::DQUOT,
        ) => refusal(status)?,
        (Operation::Connect(peer), Errno::HOSTUNREACH)
            if status.refused_field == Some(Field::PeerMac) =>
        {
            format!(
                "rxe takes the next hop's MAC from the neighbour table alone; as root, run \
                 `ip neighbour replace {} lladdr MAC dev INTERFACE`, or that for the router",
                peer.to_ip()
            )
        }
        (Operation::Listen(_), Errno::ACCESS) if status.refused_field == Some(Field::Device) => {
            "the device is siw, where any TCP connection to a listener can crash the kernel; on a \
             network that you trust, load ferry with listen_on_siw=1"
                .into()
        }
        (_, Errno::OPNOTSUPP) if status.refused_field == Some(Field::TrafficClass) => {
            "the device would ignore the traffic class; leave it out. It works on RoCE, on the \
             iWARP of cxgb4 and irdma, and on InfiniBand for a dial over IPv4"
                .into()
        }
        (_, Errno::OPNOTSUPP) if status.refused_field == Some(Field::IoMode) => {
            "zero copy needs Ferry at both ends on iWARP, and there and on the paced wire a device \
             that receives into two segments"
                .into()
        }
        (_, Errno::NOBUFS) if status.cause == Some(Cause::Overrun) => {
            "overrun: the peer sent more messages than we had receives posted, and raw iWARP \
             cannot hold it back; raise the receive depth"
                .into()
        }
        (_, Errno::PIPE) if status.output_in_doubt => {
            "the peer disconnected before it had confirmed our messages, as an overrun of its \
             receives makes it do on raw iWARP; send no more than it expects"
                .into()
        }
        (_, Errno::ADDRNOTAVAIL) if status.cause == Some(Cause::SourceGone) => {
            "the local address was removed or changed; connect again once it is back".into()
        }
        (_, Errno::PROTO) => format!(
            "the peer broke the paced wire's protocol with {}; update it, or use the raw wire",
            status.violation()?
        ),
        (_, Errno::TIMEDOUT) if status.cause == Some(Cause::Silence) => format!(
            "the link went silent, with no answer within {} s; check the peer's host and the \
             link, or raise the peer timeout",
            f64::from(status.config.peer_timeout_ms) / 1000.0
        ),
        (_, Errno::TIMEDOUT) if status.cause == Some(Cause::Outage) => {
            let limit = match status.config.outage_ms {
                // A survey does not tell.
                0 => String::new(),
                ms => format!(" of {} s", f64::from(ms) / 1000.0),
            };
            format!(
                "the link did not come back within the outage limit{limit}; check the peer's host \
                 and the link, or raise that limit"
            )
        }
        (Operation::Send, Errno::PIPE) if status.output_ended => {
            "our direction has been shut down".into()
        }
        (Operation::Receive, Errno::OPNOTSUPP) if status.config.io_mode == IoMode::ZeroCopy => {
            "with IoMode::ZeroCopy, messages come only through an Inbox or Op::receive".into()
        }
        (Operation::Submit, Errno::MSGSIZE) if status.config.io_mode == IoMode::ZeroCopy => {
            format!("a message may have up to {max_message} bytes, and a receive needs that room")
        }
        (Operation::Receive, Errno::MSGSIZE) => {
            format!(
                "the next message needs a buffer of {} bytes",
                status.next_message_size
            )
        }
        (_, Errno::MSGSIZE) => {
            format!("the message is larger than this connection's limit of {max_message} bytes")
        }
        (_, Errno::OVERFLOW) => format!(
            "the peer's MTU is not ours, or it sent a message of more than {max_message} bytes; \
             give both ends one MTU, or raise the message size"
        ),
        (_, Errno::TIME) => format!(
            "no message for {:.1} s, with {} receives posted; if the peer is sending, check the \
             GID, QPN, PSN and MTU at both ends",
            status.idle.as_secs_f64(),
            status.receives_posted
        ),
        _ => return None,
    })
}

fn refusal(status: &Status) -> Option<String> {
    let field = status.refused_field?;
    let problem = match status.limit_owner {
        Some(owner) => format!(
            "the {field} is past the limit of {} for {owner}",
            status.limit
        ),
        None => format!("the {field} is not valid"),
    };
    let advice = match field {
        Field::Connections => "; close some, or raise the module parameter max_user_connections",
        Field::BufferBytes => {
            "; use smaller sizes or depths, or raise the module parameter max_user_buffer_mib"
        }
        Field::Source if status.limit_owner.is_some() => {
            "; that is its index in the GID table, so remove addresses that come before it"
        }
        Field::PathMtu => "; use 256, 512, 1024, 2048 or 4096, up to the MTU in `ferry devices`",
        Field::PeerGid => "; it must be a unicast address of the same family as the local one",
        Field::PeerTimeout => "; it must be at least 100, and UC or receive-only can have none",
        Field::IoMode => {
            "; a byte stream cannot be on UC, and zero copy cannot share buffers or be in a session"
        }
        Field::MaxMessage if status.limit_owner.is_none() => "; a session needs at least 256",
        Field::PeerAddress => "; it must be one host's address, with a port other than 0",
        Field::LocalAddress => {
            "; it must be of the peer's family, with a scope if it is link-local"
        }
        Field::Memlock => "; raise `ulimit -l` (RLIMIT_MEMLOCK), or register less",
        Field::PinnedBytes => "; revoke some, or raise the module parameter max_user_pinned_mib",
        Field::Regions => "; revoke some, or raise the module parameter max_user_regions",
        Field::Length => "; a region has from 1 byte to 1 GiB",
        Field::Base => {
            "; it must have the same offset in its page as the memory, and leave room for the \
             region below 2^64; on hns the memory must start at a multiple of 128 bytes"
        }
        Field::Pkey => "; it must be in the port's table",
        _ => "",
    };
    Some(problem + advice)
}

fn cause(status: &Status) -> Option<String> {
    let (cause, code) = (status.cause?, status.cause_code);
    let detail = match cause {
        Cause::Send | Cause::Receive => format!("status {code}, {}", completion_status(code)),
        Cause::Event => format!("type {code}, {}", event_type(code)),
        Cause::Verb => std::io::Error::from_raw_os_error(code as i32).to_string(),
        Cause::Manager => {
            let event_status = status.vendor_error as i32;
            return Some(format!("rdma_cm event {code}, status {event_status}"));
        }
        _ => return None,
    };
    Some(match status.vendor_error {
        0 => format!("{cause}: {detail}"),
        vendor => format!("{cause}: {detail}, vendor error {vendor:#x}"),
    })
}

/// The `enum ibv_wc_status` values that an RC queue pair can give.
fn completion_status(code: u32) -> &'static str {
    match code {
        1 => "local length error",
        2 => "local queue pair error",
        4 => "local protection error",
        5 => "flushed",
        7 => "bad response",
        8 => "local access error",
        9 => "invalid request at the peer",
        10 => "access error at the peer",
        11 => "operation error at the peer",
        12 => "retries used up",
        13 => "RNR retries used up",
        19 => "fatal error",
        20 => "response timeout",
        21 => "general error",
        _ => "see ibv_poll_cq(3)",
    }
}

/// The `enum ibv_event_type` values that end a connection.
fn event_type(code: u32) -> &'static str {
    match code {
        0 => "completion queue error",
        1 => "fatal queue pair error",
        2 => "invalid request from the peer",
        3 => "access violation by the peer",
        8 => "fatal device error",
        10 => "port down",
        _ => "see ibv_get_async_event(3)",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{sys, Source};

    #[test]
    fn a_refusal_names_the_field_the_limit_and_its_owner() {
        let status = Status::from(sys::ferry_status {
            refused_field: sys::FERRY_FIELD_SEND_DEPTH,
            limit_owner: sys::FERRY_LIMIT_DEVICE,
            limit: 8191,
            ..Default::default()
        });
        let create = Operation::Create(Source::ip([192, 0, 2, 1].into()));
        assert_eq!(
            in_words(&create, Errno::RANGE, Some(&status), Setup::Fixed),
            "the send depth is past the limit of 8191 for the device"
        );
    }

    #[test]
    fn the_cause_is_given_only_with_the_error_that_it_caused() {
        let status = Status::from(sys::ferry_status {
            error: Errno::TIMEDOUT.raw_os_error() as u32,
            cause: sys::FERRY_CAUSE_SEND,
            cause_code: 12,
            ..Default::default()
        });
        let words = |errno| in_words(&Operation::Send, errno, Some(&status), Setup::Fixed);
        assert!(words(Errno::TIMEDOUT).ends_with("(a send failed: status 12, retries used up)"));
        assert!(!words(Errno::MSGSIZE).contains("retries"));
    }

    #[test]
    fn a_rejection_shows_its_reason_escaped() {
        let dial = Operation::Dial(([192, 0, 2, 1], 7471).into());
        let setup = Setup::ByAddress {
            rejection: b"full\x1b[2J\xff",
        };
        assert_eq!(
            in_words(&dial, Errno::PERM, None, setup),
            r#"the listener rejected the request: "full\x1b[2J\xff""#
        );
    }

    #[test]
    fn a_violation_is_named() {
        let status = Status::from(sys::ferry_status {
            cause: sys::FERRY_CAUSE_PROTOCOL,
            cause_code: sys::FERRY_VIOLATION_CREDITS,
            ..Default::default()
        });
        let setup = Setup::ByAddress { rejection: b"" };
        let words = in_words(&Operation::Receive, Errno::PROTO, Some(&status), setup);
        assert!(words.contains("impossible credits"), "{words}");
    }

    #[test]
    fn a_failed_session_tells_what_was_not_confirmed() {
        let status = Status::from(sys::ferry_status {
            wire: sys::FERRY_WIRE_SESSION,
            error: Errno::STALE.raw_os_error() as u32,
            cause: sys::FERRY_CAUSE_FORGOTTEN,
            confirmed_messages: 7,
            confirmed_bytes: 700,
            unconfirmed_messages: 2,
            unconfirmed_bytes: 31,
            ..Default::default()
        });
        let setup = Setup::ByAddress { rejection: b"" };
        let words = |errno| in_words(&Operation::Send, errno, Some(&status), setup);
        assert!(words(Errno::STALE).starts_with("the peer has forgotten the session"));
        assert!(words(Errno::STALE).ends_with(
            "the first 7 messages (700 bytes) were confirmed, and 2 messages (31 bytes) were not"
        ));
        assert!(!words(Errno::MSGSIZE).contains("confirmed"));
    }

    #[test]
    fn enodev_means_another_thing_when_opening() {
        assert!(in_words(&Operation::Open, Errno::NODEV, None, Setup::Fixed).contains("not loaded"));
        assert!(in_words(&Operation::Send, Errno::NODEV, None, Setup::Fixed).contains("removed"));
    }
}
