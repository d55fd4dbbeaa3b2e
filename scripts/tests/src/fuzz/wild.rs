// SPDX-License-Identifier: GPL-2.0

//! Calls that start from a valid one and may then be anything. Nothing is known of their results.

use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::Mutex;

use io_uring::{opcode, types::Fd, IoUring};
use rustix::io::{ioctl_fionread, Result};
use rustix::pipe::{pipe_with, splice, PipeFlags, SpliceFlags};

use super::site::Site;
use super::*;
use crate::fixture::*;

/// A file in any state, whose addresses are those of one site.
pub struct Held {
    pub file: Ferry,
    pub site: &'static Site,
    latest_region: Mutex<ferry_region>,
}

impl Held {
    pub fn new(file: Ferry, site: &'static Site) -> Self {
        Self {
            file,
            site,
            latest_region: Mutex::default(),
        }
    }

    /// It does not wait, because after a fork the lock's holder may not exist.
    fn region(&self) -> ferry_region {
        self.latest_region
            .try_lock()
            .map_or_else(|_| Default::default(), |region| *region)
    }
}

pub type Command = (&'static str, ferry_command);

/// However these are mutated, they must leave a connected file as it is.
pub const HARMLESS: [(u32, Command); 13] = [
    (2, ("list", FERRY_CMD_LIST)),
    (30, ("create", FERRY_CMD_CREATE)),
    (20, ("get_endpoint", FERRY_CMD_GET_ENDPOINT)),
    (30, ("connect", FERRY_CMD_CONNECT)),
    (60, ("get_status", FERRY_CMD_GET_STATUS)),
    (30, ("dial", FERRY_CMD_DIAL)),
    (15, ("listen", FERRY_CMD_LISTEN)),
    (15, ("get_request", FERRY_CMD_GET_REQUEST)),
    (40, ("accept", FERRY_CMD_ACCEPT)),
    (10, ("reject", FERRY_CMD_REJECT)),
    (20, ("get_addresses", FERRY_CMD_GET_ADDRESSES)),
    (2, ("survey", FERRY_CMD_SURVEY)),
    (2, ("unknown ioctl", FERRY_CMD_LIST - 1)),
];

pub const HARMFUL: [(u32, Command); 7] = [
    (2, ("reset", FERRY_CMD_RESET)),
    (2, ("shutdown", FERRY_CMD_SHUTDOWN)),
    (4, ("add_path", FERRY_CMD_ADD_PATH)),
    (10, ("register", FERRY_CMD_REGISTER)),
    (10, ("revoke", FERRY_CMD_REVOKE)),
    (60, ("submit", FERRY_CMD_SUBMIT)),
    (80, ("reap", FERRY_CMD_REAP)),
];

/// An ioctl's argument, and the bytes of it that say where packets go. Those are never mutated.
struct Argument(Vec<u8>, Range<usize>);

impl Argument {
    fn of(value: impl Plain) -> Self {
        Self::keeping(value, 0, 0)
    }

    fn keeping(value: impl Plain, start: usize, size: usize) -> Self {
        Self(value.bytes().to_vec(), start..start + size)
    }

    fn mutated(self, rng: &mut Rng) -> Vec<u8> {
        let Self(original, kept) = self;
        let mut bytes = original.clone();
        for _ in 0..pick(rng, &[(5, 0), (4, 1), (1, 3)]) {
            // The long structures end in private data, and start with what matters more.
            let front = bytes.len().min(pick(rng, &[(3, 128), (1, usize::MAX)]));
            mutate(rng, &mut bytes[..front]);
        }
        bytes[kept.clone()].copy_from_slice(&original[kept]);
        bytes
    }
}

/// All that a mutated pointer or length can reach: it is below 4 GiB, where the program keeps
/// nothing, and an inaccessible page follows it.
pub struct Arena {
    bytes: Buffer,
    dmabuf: Exported,
    /// Both ends, which never wait.
    pipe: (OwnedFd, OwnedFd),
}

impl Arena {
    const SIZE: usize = 4 * PAGE;

    pub fn new() -> Self {
        let address = Memory::with(&[0; Self::SIZE]).address() as u64;
        Self {
            bytes: Buffer {
                address,
                size: Self::SIZE,
            },
            dmabuf: Exported::zeroed(Self::SIZE),
            pipe: pipe_with(PipeFlags::NONBLOCK).unwrap(),
        }
    }

    /// Mostly a part of the arena, and now and then one that reaches past its end.
    fn any(&self, rng: &mut Rng) -> Buffer {
        let size = pick(rng, &[(1, 0), (8, 200), (6, PAGE), (1, PAGE + 1)]);
        let start = pick(rng, &[(12, 0), (3, PAGE - 3), (1, Self::SIZE - 8)]);
        let address = self.bytes.address + start as u64;
        Buffer { address, size }
    }

    pub fn transfer(&self, rng: &mut Rng, held: &Held) -> (&'static str, Result<usize>) {
        let (fd, Buffer { address, size }) = (held.file.as_fd().as_raw_fd(), self.any(rng));
        if one_in(rng, 3) {
            // SAFETY: The kernel only reads.
            let returned = unsafe { libc::write(fd, address as _, size) };
            ("write", checked(returned as i64))
        } else {
            // SAFETY: No reference points into the arena.
            let returned = unsafe { libc::read(fd, address as _, size) };
            ("read", checked(returned as i64))
        }
    }

    /// What only a byte stream answers in full.
    pub fn stream_call(&self, rng: &mut Rng, held: &Held) -> (&'static str, Result<usize>) {
        let (file, size, (output, input)) = (&held.file, self.any(rng).size, &self.pipe);
        let flags = SpliceFlags::NONBLOCK;
        match rng.u32(..3) {
            0 => ("fionread", ioctl_fionread(file).map(|_| 0)),
            1 => ("splice", splice(file, None, input, None, size, flags)),
            _ => {
                // It may be full.
                _ = rustix::io::write(input, &pattern(0, size));
                ("splice", splice(output, None, file, None, size, flags))
            }
        }
    }

    /// Reads and writes in a ring of their own, whose end cancels those that wait.
    pub fn through_a_ring(&self, rng: &mut Rng, held: &Held) -> Result<usize> {
        let errno = |error| Errno::from_io_error(&error).unwrap();
        let (mut ring, fd) = (
            IoUring::new(4).map_err(errno)?,
            held.file.as_fd().as_raw_fd(),
        );
        for _ in 0..4 {
            let Buffer { address, size } = self.any(rng);
            let entry = match rng.bool() {
                true => opcode::Read::new(Fd(fd), address as _, size as u32).build(),
                false => opcode::Write::new(Fd(fd), address as _, size as u32).build(),
            };
            // SAFETY: The arena is mapped for ever, and no reference points into it.
            unsafe { ring.submission().push(&entry) }.unwrap();
        }
        ring.submit().map_err(errno)
    }

    /// `partner` is the file to connect to, and to reach into.
    pub fn ioctl(
        &self,
        rng: &mut Rng,
        command: ferry_command,
        held: &Held,
        partner: &Held,
    ) -> Result<usize> {
        let mut bytes = self.argument(rng, command, held, partner).mutated(rng);
        if command == FERRY_CMD_REGISTER && held.site.is_iwarp() {
            // No region, since siw may unpin pages in a softirq if one goes in mid-operation.
            bytes[offset_of!(ferry_region, address)..][..8].fill(0xff);
        }
        bytes.resize(FERRY_MAX_STRUCT_SIZE as usize, 0);
        let end = self.bytes.address + Self::SIZE as u64;
        let pointers = [
            (60, bytes.as_mut_ptr() as u64),
            (1, 0),
            (1, end - 2),
            (1, !0 << 47),
        ];
        let (fd, number) = (held.file.as_fd().as_raw_fd(), ioctl_number(command).into());
        // SAFETY: The argument is as large as any can be, and its pointers start from the arena.
        let result = checked(unsafe { libc::ioctl(fd, number, pick(rng, &pointers)) }.into())?;
        match (command, held.latest_region.try_lock()) {
            (FERRY_CMD_REGISTER, Ok(mut region)) => *region = Plain::from_bytes(&bytes),
            (FERRY_CMD_LISTEN, _) => {
                let port = held.file.addresses().local.port;
                held.site.wild_port.store(port, SeqCst);
            }
            _ => {}
        }
        Ok(result)
    }

    fn argument(
        &self,
        rng: &mut Rng,
        command: ferry_command,
        held: &Held,
        partner: &Held,
    ) -> Argument {
        const ADDRESS: usize = size_of::<ferry_address>();
        let ip = &held.site.wild_ip;
        let config = ferry_config {
            idle_timeout_ms: rng.u32(..3),
            linger_ms: rng.u32(1..200),
            peer_timeout_ms: pick(rng, &[(1, FERRY_MIN_PEER_TIMEOUT_MS), (7, 0)]),
            io_mode: rng.u32(..4).saturating_sub(1),
            ..SMALL
        };
        let of_session = ferry_config {
            window: 1,
            outage_ms: rng.u32(1..2000),
            ..config
        };
        let (plain, session) = (|flags| (flags, config), (FERRY_SESSION, of_session));
        let wild_listener = address(ip, held.site.wild_port.load(SeqCst));
        match command {
            FERRY_CMD_LIST => Argument::of(ferry_list {
                kind: rng.u32(1..=2),
                entries: self.any(rng).address,
                entry_size: 128,
                capacity: rng.u32(..8),
                ..Plain::sized()
            }),
            FERRY_CMD_SURVEY => Argument::of(ferry_survey {
                flags: pick(
                    rng,
                    &[
                        (1, 0),
                        (1, FERRY_ASK_DEVICE),
                        (1, FERRY_ASK_GRANTS),
                        (1, FERRY_ASK_PATHS),
                    ],
                ),
                start: pick(rng, &[(3, 0), (1, u64::MAX)]),
                entries: self.any(rng).address,
                entry_size: size_of::<ferry_survey_entry>() as u32,
                capacity: rng.u32(..4),
                ..Plain::sized()
            }),
            FERRY_CMD_CREATE => {
                let request = ferry_create {
                    flags: pick(
                        rng,
                        &[(6, 0), (1, FERRY_UNRELIABLE), (1, FERRY_RECEIVE_ONLY)],
                    ),
                    ..from_ip(ip, config)
                };
                Argument::keeping(request, offset_of!(ferry_create, ip), 16)
            }
            FERRY_CMD_CONNECT => {
                let endpoint = partner
                    .file
                    .try_endpoint()
                    .or_else(|_| held.file.try_endpoint());
                let request = impatient(ferry_connect {
                    flags: FERRY_SET_SEND_PSN | FERRY_SET_RNR_TIMER | FERRY_SET_RNR_RETRY,
                    rnr_timer: 24,
                    rnr_retry: 6,
                    peer_gid: gid(ip),
                    peer_qpn: endpoint.map_or(0, |endpoint| endpoint.qpn),
                    ..Plain::sized()
                });
                Argument::keeping(request, offset_of!(ferry_connect, peer_gid), 16)
            }
            FERRY_CMD_DIAL => {
                let (flags, config) =
                    pick(rng, &[(3, plain(0)), (1, plain(FERRY_RAW)), (3, session)]);
                let request = ferry_dial {
                    flags,
                    config,
                    timeout_ms: pick(rng, &[(3, 0), (1, 30)]),
                    private_data: private(&pattern(0, rng.usize(..36))),
                    ..dial_at(wild_listener)
                };
                Argument::keeping(request, offset_of!(ferry_dial, local), 2 * ADDRESS)
            }
            FERRY_CMD_LISTEN => {
                let kinds = [
                    (2, plain(0)),
                    (1, plain(FERRY_RAW)),
                    (1, plain(FERRY_SHARED)),
                    (3, session),
                ];
                let (flags, config) = pick(rng, &kinds);
                let request = short_listen(ip, config, flags);
                Argument::keeping(request, offset_of!(ferry_listen, local), ADDRESS)
            }
            FERRY_CMD_ADD_PATH => {
                let none = Default::default();
                let (local, peer) = pick(
                    rng,
                    &[(3, (none, wild_listener)), (1, (wild_listener, none))],
                );
                Argument::keeping(
                    path_request(local, peer),
                    offset_of!(ferry_path, local),
                    2 * ADDRESS,
                )
            }
            FERRY_CMD_ACCEPT | FERRY_CMD_REJECT => {
                let request = pick(rng, &[(3, 0), (1, 1)]);
                Argument::of(answer(request, &pattern(0, rng.usize(..200))))
            }
            FERRY_CMD_SHUTDOWN => Argument::of(ferry_shutdown {
                until: rng.u32(..3),
                ..Plain::sized()
            }),
            FERRY_CMD_REGISTER if one_in(rng, 3) => {
                let Buffer { address, size } = self.any(rng);
                let start = (address - self.bytes.address) as usize;
                let range = start..start + size;
                Argument::of(dmabuf_request(&self.dmabuf.fd, range, rng.u32(..16)))
            }
            FERRY_CMD_REGISTER => Argument::of(region_request(self.any(rng), rng.u32(..16))),
            FERRY_CMD_REVOKE => Argument::of(ferry_revoke {
                handle: rng.u32(..=held.region().handle),
                ..Plain::sized()
            }),
            FERRY_CMD_SUBMIT => Argument::of(self.batch(rng, &held.region(), &partner.region())),
            FERRY_CMD_REAP => Argument::of(ferry_reap {
                flags: rng.u32(..4),
                ..reap_request(self.any(rng), self.any(rng))
            }),
            FERRY_CMD_GET_ENDPOINT => Argument::of(ferry_endpoint::sized()),
            FERRY_CMD_GET_STATUS => Argument::of(ferry_status::sized()),
            FERRY_CMD_GET_REQUEST | FERRY_CMD_GET_ADDRESSES => {
                Argument::of(ferry_addresses::sized())
            }
            _ => Argument::of(ferry_reset::sized()),
        }
    }

    fn batch(&self, rng: &mut Rng, ours: &ferry_region, theirs: &ferry_region) -> ferry_submit {
        let (count, op_size) = (rng.usize(1..=3), size_of::<ferry_op>());
        let array = self.bytes.part(3 * PAGE, count * op_size);
        let more = self
            .bytes
            .part(3 * PAGE + array.size, size_of::<ferry_segment>());
        more.put(segment(ours, 8, 8).bytes());
        let op = |_| {
            let Buffer { address, size } = self.any(rng);
            let plain = ferry_segment {
                region: 0,
                length: size as u32,
                offset: address,
            };
            let word = segment(ours, 0, 8);
            let local = pick(rng, &[(2, plain), (1, word), (1, whole(ours))]);
            let op = match rng.u32(..15) {
                0 => write_op(local, theirs),
                1 => write_op(local, theirs).with_immediate(1),
                2 => read_op(word, theirs),
                3 => remote_op(
                    rng.u32(FERRY_OP_FETCH_ADD..=FERRY_OP_COMPARE_SWAP),
                    word,
                    theirs,
                ),
                4 => send_op(word).but(|op| (op.more, op.more_count) = (more.address, 1)),
                5 => send_op(local).flagged(1 << rng.u32(..5)),
                6 | 7 => receive_op(whole(ours)),
                8 => receive_op(word).but(|op| (op.more, op.more_count) = (more.address, 1)),
                _ => send_op(local),
            };
            Argument::of(op).mutated(rng)
        };
        array.put(&Vec::from_iter((0..count).flat_map(op)));
        ferry_submit {
            ops: array.address,
            op_size: op_size as u32,
            count: count as u32,
            ..Plain::sized()
        }
    }
}
