// SPDX-License-Identifier: GPL-2.0

//! The rules that every ioctl's argument follows: its pointer, its size and how it grows.

use std::arch::asm;
use std::os::fd::{AsFd, AsRawFd};

use crate::fixture::*;

tests![
    unknown_ioctls,
    bad_pointers,
    sizes_out_of_range,
    a_longer_request_must_end_in_zeros,
    a_longer_result_is_filled_with_zeros,
    a_32_bit_caller_uses_the_same_layout on Both,
    a_32_bit_program_makes_every_call on Both,
];

const INPUTS: [ferry_command; 16] = [
    FERRY_CMD_LIST,
    FERRY_CMD_CREATE,
    FERRY_CMD_CONNECT,
    FERRY_CMD_RESET,
    FERRY_CMD_DIAL,
    FERRY_CMD_LISTEN,
    FERRY_CMD_ACCEPT,
    FERRY_CMD_REJECT,
    FERRY_CMD_SHUTDOWN,
    FERRY_CMD_REGISTER,
    FERRY_CMD_REVOKE,
    FERRY_CMD_SUBMIT,
    FERRY_CMD_REAP,
    FERRY_CMD_SURVEY,
    FERRY_CMD_ABORT,
    FERRY_CMD_ADD_PATH,
];
const OUTPUTS: [ferry_command; 4] = [
    FERRY_CMD_GET_ENDPOINT,
    FERRY_CMD_GET_STATUS,
    FERRY_CMD_GET_REQUEST,
    FERRY_CMD_GET_ADDRESSES,
];

/// A file on which `command` with `argument` would succeed.
struct Call {
    file: Ferry,
    command: ferry_command,
    argument: Vec<u8>,
}

impl Call {
    fn valid(command: ferry_command) -> Self {
        let file = match command {
            FERRY_CMD_CREATE | FERRY_CMD_DIAL | FERRY_CMD_LISTEN => Ferry::open(),
            FERRY_CMD_GET_REQUEST | FERRY_CMD_ACCEPT | FERRY_CMD_REJECT => {
                let listener = Provider::Rxe.listener();
                shared(Ferry::dialing(dial_to(&listener)));
                listener.next_request().unwrap();
                listener
            }
            FERRY_CMD_GET_ADDRESSES | FERRY_CMD_SHUTDOWN | FERRY_CMD_SUBMIT | FERRY_CMD_REAP => {
                let (file, peer) = Provider::Rxe.paced_pair();
                shared(peer);
                file
            }
            FERRY_CMD_ADD_PATH => session_listener(RXE_ADDRESS, SESSION),
            _ => Ferry::created(on_rxe()),
        };
        let no_room = Memory::with(&[]);
        let argument = match command {
            FERRY_CMD_LIST => list_request(FERRY_LIST_GIDS, &no_room, 256).bytes().into(),
            FERRY_CMD_CREATE => on_rxe().bytes().into(),
            FERRY_CMD_CONNECT => towards(&file).bytes().into(),
            FERRY_CMD_RESET => {
                file.connect(towards(&file)).unwrap();
                ferry_reset::sized().bytes().into()
            }
            FERRY_CMD_GET_ENDPOINT => ferry_endpoint::sized().bytes().into(),
            FERRY_CMD_GET_STATUS => ferry_status::sized().bytes().into(),
            FERRY_CMD_DIAL => {
                let listener = Provider::Rxe.listener();
                let request = dial_to(&listener);
                thread::spawn(move || shared(listener.accept()));
                request.bytes().into()
            }
            FERRY_CMD_LISTEN => listen_on(RXE_ADDRESS).bytes().into(),
            FERRY_CMD_ACCEPT | FERRY_CMD_REJECT => ferry_answer::sized().bytes().into(),
            FERRY_CMD_SHUTDOWN => ferry_shutdown::sized().bytes().into(),
            FERRY_CMD_GET_REQUEST | FERRY_CMD_GET_ADDRESSES => {
                ferry_addresses::sized().bytes().into()
            }
            FERRY_CMD_REGISTER => region_request(Buffer::zeroed(8), 0).bytes().into(),
            FERRY_CMD_REVOKE => {
                let handle = file.offer(8, 0).1.handle;
                ferry_revoke {
                    handle,
                    ..Plain::sized()
                }
                .bytes()
                .into()
            }
            FERRY_CMD_SUBMIT => submit_request(&[send_op(copied(b"x"))]).bytes().into(),
            FERRY_CMD_REAP => {
                file.submit(&[send_op(copied(b"x"))]).unwrap();
                let request = ferry_reap {
                    events: Buffer::zeroed(size_of::<ferry_event>()).address,
                    event_size: size_of::<ferry_event>() as u32,
                    capacity: 1,
                    ..Plain::sized()
                };
                request.bytes().into()
            }
            FERRY_CMD_SURVEY => {
                let array = Memory::with(&[0; size_of::<ferry_survey_entry>()]);
                survey_request(&array).bytes().into()
            }
            FERRY_CMD_ABORT => {
                let (closed, peer) = pair_with(LINGERING);
                fill(&closed);
                shared(peer);
                ferry_abort {
                    id: closed.id(),
                    ..Plain::sized()
                }
                .bytes()
                .into()
            }
            FERRY_CMD_ADD_PATH => path_request(address(SIW_ADDRESS, 0), Default::default())
                .bytes()
                .into(),
            _ => unreachable!(),
        };
        Self {
            file,
            command,
            argument,
        }
    }

    /// The argument, cut or padded with zeros, with its `size` to match.
    fn resized(&self, size: usize) -> Vec<u8> {
        let mut bytes = self.argument.clone();
        bytes.resize(size.max(4), 0);
        bytes[..4].copy_from_slice(&(size as u32).to_ne_bytes());
        bytes
    }

    #[track_caller]
    fn refuses(&self, argument: &Memory, errno: Errno) {
        let state = self.file.status().state;
        let result = self.file.ioctl_at(ioctl_number(self.command), argument);
        let case = (self.command, argument.size());
        assert_eq!(result, Err(errno), "command and size {case:?}");
        assert_eq!(self.file.status().state, state, "command and size {case:?}");
    }

    #[track_caller]
    fn accepts(&self, argument: &[u8]) -> Vec<u8> {
        let memory = Memory::with(argument);
        let result = self.file.ioctl_at(ioctl_number(self.command), &memory);
        assert!(result.is_ok(), "command {}: {result:?}", self.command);
        memory.bytes()
    }
}

fn unknown_ioctls() {
    let call = Call::valid(FERRY_CMD_GET_STATUS);
    let known = ioctl_number(call.command);
    let other_type = known ^ 0x100;
    let with_size_bits = known | (8 << 16);
    for number in [
        ioctl_number(0),
        ioctl_number(0xff),
        other_type,
        with_size_bits,
    ] {
        let result = call.file.ioctl_at(number, &Memory::with(&call.argument));
        assert_eq!(result, Err(Errno::NOTTY), "{number:#x}");
    }
}

fn bad_pointers() {
    for call in INPUTS.into_iter().chain(OUTPUTS).map(Call::valid) {
        let size = call.argument.len();
        for accessible in [0, 3, size - 1] {
            call.refuses(&Memory::cut_short(&call.argument, accessible), Errno::FAULT);
        }
        let longer = Memory::cut_short(&call.resized(size + 8), size);
        call.refuses(&longer, Errno::FAULT);
        if OUTPUTS.contains(&call.command) {
            call.refuses(&Memory::read_only(&call.argument), Errno::FAULT);
        }
        call.accepts(&call.argument);
    }
}

fn sizes_out_of_range() {
    for call in INPUTS.into_iter().chain(OUTPUTS).map(Call::valid) {
        let first_version = match call.command {
            FERRY_CMD_REGISTER => std::mem::offset_of!(ferry_region, dmabuf),
            FERRY_CMD_GET_STATUS => std::mem::offset_of!(ferry_status, confirmed_messages),
            _ => call.argument.len(),
        };
        for size in [0, 4, first_version - 1, 4097] {
            call.refuses(&Memory::with(&call.resized(size)), Errno::BADMSG);
        }
        call.accepts(&call.resized(first_version));
    }
}

fn a_longer_request_must_end_in_zeros() {
    for call in INPUTS.map(Call::valid) {
        let longer = call.resized(FERRY_MAX_STRUCT_SIZE as usize);
        for at in [call.argument.len(), longer.len() - 1] {
            let mut unknown = longer.clone();
            unknown[at] = 1;
            call.refuses(&Memory::with(&unknown), Errno::TOOBIG);
        }
        call.accepts(&longer);
    }
}

fn a_longer_result_is_filled_with_zeros() {
    for call in OUTPUTS.map(Call::valid) {
        let known = call.argument.len();
        let mut longer = call.resized(known + 40);
        longer[4..].fill(0xaa);
        longer.push(0xbb);
        let result = call.accepts(&longer);
        // The state, the QPN and the wire come right after the size, and none is 0 here.
        assert_eq!(result[4..8], call.accepts(&call.argument)[4..8]);
        assert_ne!(result[4..8], [0; 4]);
        assert_eq!(result[known..], [&[0; 40][..], &[0xbb]].concat());
    }
}

/// Enters the kernel as an i386 program would.
fn ioctl_32(file: &Ferry, command: ferry_command, argument: &Memory) -> i32 {
    const SYS_IOCTL: i32 = 54;
    let result;
    // SAFETY: As for `Ferry::ioctl_at`. rbx is the compiler's own, so it is put back.
    unsafe {
        asm!(
            "xchg {fd}, rbx", "int 0x80", "xchg {fd}, rbx",
            fd = inout(reg) i64::from(file.as_fd().as_raw_fd()) => _,
            inout("eax") SYS_IOCTL => result,
            in("ecx") ioctl_number(command),
            in("edx") argument.address() as u32,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
        );
    }
    result
}

fn a_32_bit_caller_uses_the_same_layout() {
    let file = Ferry::open();
    let request = Memory::with(on_rxe().bytes());
    assert_eq!(ioctl_32(&file, FERRY_CMD_CREATE, &request), 0);
    let endpoint = Memory::with(ferry_endpoint::sized().bytes());
    assert_eq!(ioctl_32(&file, FERRY_CMD_GET_ENDPOINT, &endpoint), 0);
    assert_eq!(endpoint.bytes(), file.endpoint().bytes());
}

fn a_32_bit_program_makes_every_call() {
    macro_rules! sizes {
        ($($name:ident)*) => {
            [$(format!("{} {}\n", stringify!($name), size_of::<$name>())),*].concat()
        };
    }
    let ours = sizes!(
        ferry_port ferry_gid ferry_list ferry_create ferry_endpoint ferry_connect ferry_reset
        ferry_dial ferry_listen ferry_addresses ferry_answer ferry_shutdown ferry_region
        ferry_revoke ferry_op ferry_submit ferry_event ferry_reap ferry_status ferry_survey_entry
        ferry_survey ferry_grant ferry_abort ferry_path ferry_path_entry
    );
    assert_eq!(run(&format!("abi32 {RXE_ADDRESS}")), ours);
}
