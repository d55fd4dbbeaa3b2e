// SPDX-License-Identifier: GPL-2.0

// Made by scripts/gen-abi from include/uapi/rdma/ferry.h. Do not edit.

pub const FERRY_IOCTL_TYPE: u32 = 27;
pub const FERRY_NAME_SIZE: u32 = 64;
pub const FERRY_MAX_STRUCT_SIZE: u32 = 4096;
pub const FERRY_MAX_MESSAGE: u32 = 1048576;
pub const FERRY_MAX_DEPTH: u32 = 16384;
pub const FERRY_MAX_BACKLOG: u32 = 65536;
pub const FERRY_MAX_POLL_BUDGET: u32 = 1024;
pub const FERRY_MAX_LINGER_MS: u32 = 600000;
pub const FERRY_MAX_BUSY_POLL_US: u32 = 10000;
pub const FERRY_MIN_PEER_TIMEOUT_MS: u32 = 100;
pub const FERRY_MAX_QUEUE_LENGTH: u32 = 4096;
pub const FERRY_MAX_SEGMENTS: u32 = 32;
pub const FERRY_MAX_REGION: u32 = 1073741824;
pub const FERRY_MAX_BATCH: u32 = 4096;
pub const FERRY_SPARE_RECEIVES: u32 = 3;
pub const FERRY_NO_VLAN: u32 = 65535;
pub const FERRY_MAX_PATHS: u32 = 8;
pub const FERRY_MAX_WINDOW: u32 = 67108864;
pub const FERRY_MIN_SESSION_MESSAGE: u32 = 256;
pub const FERRY_PRIVATE_SIZE: u32 = 256;
pub const FERRY_MAX_DIAL_DATA: u32 = 56;
pub const FERRY_MAX_ACCEPT_DATA: u32 = 196;
pub const FERRY_MAX_REJECT_DATA: u32 = 148;
pub const FERRY_HELLO_SIZE: u32 = 24;
pub const FERRY_TOKEN_SIZE: u32 = 16;
pub type __u8 = ::core::ffi::c_uchar;
pub type __u16 = ::core::ffi::c_ushort;
pub type __u32 = ::core::ffi::c_uint;
pub type __u64 = ::core::ffi::c_ulonglong;
pub const FERRY_CMD_LIST: ferry_command = 128;
pub const FERRY_CMD_CREATE: ferry_command = 129;
pub const FERRY_CMD_GET_ENDPOINT: ferry_command = 130;
pub const FERRY_CMD_CONNECT: ferry_command = 131;
pub const FERRY_CMD_RESET: ferry_command = 132;
pub const FERRY_CMD_GET_STATUS: ferry_command = 133;
pub const FERRY_CMD_DIAL: ferry_command = 134;
pub const FERRY_CMD_LISTEN: ferry_command = 135;
pub const FERRY_CMD_GET_REQUEST: ferry_command = 136;
pub const FERRY_CMD_ACCEPT: ferry_command = 137;
pub const FERRY_CMD_REJECT: ferry_command = 138;
pub const FERRY_CMD_GET_ADDRESSES: ferry_command = 139;
pub const FERRY_CMD_SHUTDOWN: ferry_command = 140;
pub const FERRY_CMD_REGISTER: ferry_command = 141;
pub const FERRY_CMD_REVOKE: ferry_command = 142;
pub const FERRY_CMD_SUBMIT: ferry_command = 143;
pub const FERRY_CMD_REAP: ferry_command = 144;
pub const FERRY_CMD_SURVEY: ferry_command = 145;
pub const FERRY_CMD_ABORT: ferry_command = 146;
pub const FERRY_CMD_ADD_PATH: ferry_command = 147;
pub type ferry_command = ::core::ffi::c_uint;
pub const FERRY_TRANSPORT_INFINIBAND: ferry_transport = 1;
pub const FERRY_TRANSPORT_ROCE: ferry_transport = 2;
pub const FERRY_TRANSPORT_IWARP: ferry_transport = 3;
pub type ferry_transport = ::core::ffi::c_uint;
pub const FERRY_PORT_ACTIVE: ferry_port_flags = 1;
pub type ferry_port_flags = ::core::ffi::c_uint;
pub const FERRY_CAN_IMMEDIATE: ferry_features = 1;
pub const FERRY_CAN_INVALIDATE: ferry_features = 2;
pub const FERRY_CAN_ATOMIC: ferry_features = 4;
pub const FERRY_CAN_SERVE_ATOMIC: ferry_features = 8;
pub const FERRY_CAN_CHOOSE_BASE: ferry_features = 16;
pub const FERRY_CAN_UNRELIABLE: ferry_features = 32;
pub const FERRY_CAN_SHARE_RECEIVES: ferry_features = 64;
pub const FERRY_CAN_RESET: ferry_features = 128;
pub const FERRY_CAN_REGISTER: ferry_features = 256;
pub const FERRY_CAN_LOCAL_INVALIDATE: ferry_features = 512;
pub const FERRY_CAN_DMABUF: ferry_features = 1024;
pub type ferry_features = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone, PartialEq, Eq)]
pub struct ferry_port {
    pub device: [__u8; 64usize],
    pub port: __u32,
    pub transport: __u32,
    pub flags: __u32,
    pub mtu: __u32,
    pub lid: __u32,
    pub max_message: __u32,
    pub max_depth: __u32,
    pub max_read_depth: __u32,
    pub features: __u32,
    pub max_segments: __u32,
    pub max_read_segments: __u32,
    pub region_alignment: __u32,
    pub leaked_objects: __u64,
    pub leaked_bytes: __u64,
    pub provider: [__u8; 16usize],
    pub max_region: __u64,
    pub max_region_pages: __u32,
    pub max_inline: __u32,
}
impl Default for ferry_port {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const FERRY_GID_INFINIBAND: ferry_gid_type = 1;
pub const FERRY_GID_ROCE_V1: ferry_gid_type = 2;
pub const FERRY_GID_ROCE_V2: ferry_gid_type = 3;
pub const FERRY_GID_IWARP: ferry_gid_type = 4;
pub type ferry_gid_type = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone, PartialEq, Eq)]
pub struct ferry_gid {
    pub device: [__u8; 64usize],
    pub port: __u32,
    pub index: __u32,
    pub gid_type: __u32,
    pub ifindex: __u32,
    pub gid: [__u8; 16usize],
    pub mac: [__u8; 6usize],
    pub vlan: __u16,
}
impl Default for ferry_gid {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const FERRY_LIST_PORTS: ferry_list_kind = 1;
pub const FERRY_LIST_GIDS: ferry_list_kind = 2;
pub type ferry_list_kind = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_list {
    pub size: __u32,
    pub kind: __u32,
    pub entries: __u64,
    pub entry_size: __u32,
    pub capacity: __u32,
}
pub const FERRY_IO_MESSAGES: ferry_io_mode = 0;
pub const FERRY_IO_STREAM: ferry_io_mode = 1;
pub const FERRY_IO_ZERO_COPY: ferry_io_mode = 2;
pub type ferry_io_mode = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_config {
    pub max_message: __u32,
    pub send_depth: __u32,
    pub recv_depth: __u32,
    pub backlog: __u32,
    pub poll_budget: __u32,
    pub idle_timeout_ms: __u32,
    pub linger_ms: __u32,
    pub peer_timeout_ms: __u32,
    pub max_segments: __u32,
    pub busy_poll_us: __u32,
    pub io_mode: __u32,
    pub window: __u32,
    pub outage_ms: __u32,
    pub reserved: [__u32; 3usize],
}
pub const FERRY_SOURCE_IP: ferry_source = 1;
pub const FERRY_SOURCE_LINK_LOCAL: ferry_source = 2;
pub const FERRY_SOURCE_INDEX: ferry_source = 3;
pub type ferry_source = ::core::ffi::c_uint;
pub const FERRY_UNRELIABLE: ferry_create_flags = 1;
pub const FERRY_RECEIVE_ONLY: ferry_create_flags = 2;
pub type ferry_create_flags = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone, PartialEq, Eq)]
pub struct ferry_create {
    pub size: __u32,
    pub flags: __u32,
    pub config: ferry_config,
    pub device: [__u8; 64usize],
    pub port: __u32,
    pub source: __u32,
    pub ip: [__u8; 16usize],
    pub gid_index: __u32,
    pub reserved: __u32,
}
impl Default for ferry_create {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone, PartialEq, Eq)]
pub struct ferry_endpoint {
    pub size: __u32,
    pub qpn: __u32,
    pub send_psn: __u32,
    pub mtu: __u32,
    pub lid: __u32,
    pub reserved: __u32,
    pub source: ferry_gid,
}
impl Default for ferry_endpoint {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const FERRY_SET_SEND_PSN: ferry_connect_flags = 1;
pub const FERRY_SET_PATH_MTU: ferry_connect_flags = 2;
pub const FERRY_SET_PEER_MAC: ferry_connect_flags = 4;
pub const FERRY_SET_PKEY: ferry_connect_flags = 8;
pub const FERRY_SET_ACK_TIMEOUT: ferry_connect_flags = 16;
pub const FERRY_SET_RETRY_COUNT: ferry_connect_flags = 32;
pub const FERRY_SET_RNR_RETRY: ferry_connect_flags = 64;
pub const FERRY_SET_RNR_TIMER: ferry_connect_flags = 128;
pub const FERRY_SET_READS_OUT: ferry_connect_flags = 256;
pub const FERRY_SET_READS_IN: ferry_connect_flags = 512;
pub const FERRY_SET_HOP_LIMIT: ferry_connect_flags = 1024;
pub type ferry_connect_flags = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_connect {
    pub size: __u32,
    pub flags: __u32,
    pub peer_gid: [__u8; 16usize],
    pub peer_qpn: __u32,
    pub recv_psn: __u32,
    pub send_psn: __u32,
    pub path_mtu: __u32,
    pub peer_mac: [__u8; 6usize],
    pub peer_lid: __u16,
    pub pkey: __u16,
    pub ack_timeout: __u8,
    pub retry_count: __u8,
    pub rnr_retry: __u8,
    pub rnr_timer: __u8,
    pub reads_out: __u8,
    pub reads_in: __u8,
    pub hop_limit: __u8,
    pub service_level: __u8,
    pub traffic_class: __u8,
    pub reserved: [__u8; 5usize],
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_reset {
    pub size: __u32,
    pub flags: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_address {
    pub ip: [__u8; 16usize],
    pub port: __u16,
    pub reserved: __u16,
    pub scope_id: __u32,
}
#[repr(C)]
#[derive(Debug, Copy, Clone, PartialEq, Eq)]
pub struct ferry_private {
    pub length: __u32,
    pub reserved: __u32,
    pub data: [__u8; 256usize],
}
impl Default for ferry_private {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const FERRY_RAW: ferry_wire_flags = 1;
pub const FERRY_SHARED: ferry_wire_flags = 2;
pub const FERRY_SESSION: ferry_wire_flags = 4;
pub const FERRY_SET_TRAFFIC_CLASS: ferry_wire_flags = 65536;
pub type ferry_wire_flags = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone, PartialEq, Eq)]
pub struct ferry_dial {
    pub size: __u32,
    pub flags: __u32,
    pub config: ferry_config,
    pub local: ferry_address,
    pub peer: ferry_address,
    pub timeout_ms: __u32,
    pub traffic_class: __u8,
    pub reserved: [__u8; 3usize],
    pub private_data: ferry_private,
}
impl Default for ferry_dial {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_listen {
    pub size: __u32,
    pub flags: __u32,
    pub config: ferry_config,
    pub local: ferry_address,
    pub queue_length: __u32,
    pub traffic_class: __u8,
    pub reserved: [__u8; 3usize],
    pub shared_connections: __u32,
    pub shared_buffers: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_path {
    pub size: __u32,
    pub flags: __u32,
    pub local: ferry_address,
    pub peer: ferry_address,
}
pub const FERRY_WIRE_UNDECIDED: ferry_wire = 0;
pub const FERRY_WIRE_RAW: ferry_wire = 1;
pub const FERRY_WIRE_PACED: ferry_wire = 2;
pub const FERRY_WIRE_SESSION: ferry_wire = 3;
pub type ferry_wire = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone, PartialEq, Eq)]
pub struct ferry_addresses {
    pub size: __u32,
    pub wire: __u32,
    pub request: __u64,
    pub local: ferry_address,
    pub peer: ferry_address,
    pub private_data: ferry_private,
}
impl Default for ferry_addresses {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const FERRY_ACCEPT_NONBLOCK: ferry_accept_flags = 1;
pub type ferry_accept_flags = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone, PartialEq, Eq)]
pub struct ferry_answer {
    pub size: __u32,
    pub flags: __u32,
    pub request: __u64,
    pub private_data: ferry_private,
}
impl Default for ferry_answer {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const FERRY_UNTIL_ARRIVED: ferry_shutdown_wait = 0;
pub const FERRY_UNTIL_READ: ferry_shutdown_wait = 1;
pub const FERRY_UNTIL_QUEUED: ferry_shutdown_wait = 2;
pub type ferry_shutdown_wait = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_shutdown {
    pub size: __u32,
    pub until: __u32,
}
pub const FERRY_LOCAL_WRITE: ferry_region_flags = 1;
pub const FERRY_REMOTE_READ: ferry_region_flags = 2;
pub const FERRY_REMOTE_WRITE: ferry_region_flags = 4;
pub const FERRY_REMOTE_ATOMIC: ferry_region_flags = 8;
pub const FERRY_SET_BASE: ferry_region_flags = 16;
pub const FERRY_FROM_DMABUF: ferry_region_flags = 32;
pub type ferry_region_flags = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_region {
    pub size: __u32,
    pub flags: __u32,
    pub address: __u64,
    pub length: __u64,
    pub base: __u64,
    pub handle: __u32,
    pub rkey: __u32,
    pub dmabuf: __u32,
    pub reserved: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_revoke {
    pub size: __u32,
    pub handle: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_segment {
    pub region: __u32,
    pub length: __u32,
    pub offset: __u64,
}
pub const FERRY_OP_SEND: ferry_opcode = 1;
pub const FERRY_OP_WRITE: ferry_opcode = 2;
pub const FERRY_OP_READ: ferry_opcode = 3;
pub const FERRY_OP_FETCH_ADD: ferry_opcode = 4;
pub const FERRY_OP_COMPARE_SWAP: ferry_opcode = 5;
pub const FERRY_OP_RECEIVE: ferry_opcode = 6;
pub type ferry_opcode = ::core::ffi::c_uint;
pub const FERRY_WITH_IMMEDIATE: ferry_op_flags = 1;
pub const FERRY_WITH_INVALIDATE: ferry_op_flags = 2;
pub const FERRY_FENCE: ferry_op_flags = 4;
pub const FERRY_SOLICITED: ferry_op_flags = 8;
pub const FERRY_QUIET: ferry_op_flags = 16;
pub type ferry_op_flags = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_op {
    pub opcode: __u32,
    pub flags: __u32,
    pub tag: __u64,
    pub local: ferry_segment,
    pub more: __u64,
    pub more_count: __u32,
    pub rkey: __u32,
    pub remote_address: __u64,
    pub operand: __u64,
    pub swap: __u64,
    pub immediate: __u32,
    pub reserved: __u32,
}
pub const FERRY_DONT_WAIT: ferry_batch_flags = 1;
pub const FERRY_NO_MESSAGES: ferry_batch_flags = 2;
pub type ferry_batch_flags = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_submit {
    pub size: __u32,
    pub flags: __u32,
    pub ops: __u64,
    pub op_size: __u32,
    pub count: __u32,
}
pub const FERRY_EVENT_DONE: ferry_event_kind = 1;
pub const FERRY_EVENT_MESSAGE: ferry_event_kind = 2;
pub const FERRY_EVENT_WRITTEN: ferry_event_kind = 3;
pub const FERRY_EVENT_END: ferry_event_kind = 4;
pub const FERRY_EVENT_RECEIVED: ferry_event_kind = 5;
pub type ferry_event_kind = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_event {
    pub kind: __u32,
    pub flags: __u32,
    pub tag: __u64,
    pub error: __u32,
    pub length: __u32,
    pub value: __u32,
    pub offset: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_reap {
    pub size: __u32,
    pub flags: __u32,
    pub events: __u64,
    pub event_size: __u32,
    pub capacity: __u32,
    pub data: __u64,
    pub data_size: __u32,
    pub reserved: __u32,
}
pub const FERRY_STATE_EMPTY: ferry_state = 0;
pub const FERRY_STATE_IDLE: ferry_state = 1;
pub const FERRY_STATE_CONNECTING: ferry_state = 2;
pub const FERRY_STATE_CONNECTED: ferry_state = 3;
pub const FERRY_STATE_DRAINING: ferry_state = 4;
pub const FERRY_STATE_FAILED: ferry_state = 5;
pub const FERRY_STATE_LISTENING: ferry_state = 6;
pub const FERRY_STATE_RECONNECTING: ferry_state = 7;
pub type ferry_state = ::core::ffi::c_uint;
pub const FERRY_CAUSE_NONE: ferry_cause = 0;
pub const FERRY_CAUSE_SEND: ferry_cause = 1;
pub const FERRY_CAUSE_RECEIVE: ferry_cause = 2;
pub const FERRY_CAUSE_EVENT: ferry_cause = 3;
pub const FERRY_CAUSE_VERB: ferry_cause = 4;
pub const FERRY_CAUSE_DEVICE_REMOVED: ferry_cause = 5;
pub const FERRY_CAUSE_LOCAL: ferry_cause = 6;
pub const FERRY_CAUSE_MANAGER: ferry_cause = 7;
pub const FERRY_CAUSE_DISCONNECTED: ferry_cause = 8;
pub const FERRY_CAUSE_TIMEOUT: ferry_cause = 9;
pub const FERRY_CAUSE_SILENCE: ferry_cause = 10;
pub const FERRY_CAUSE_PROTOCOL: ferry_cause = 11;
pub const FERRY_CAUSE_REFUSED: ferry_cause = 12;
pub const FERRY_CAUSE_OVERRUN: ferry_cause = 13;
pub const FERRY_CAUSE_SOURCE_GONE: ferry_cause = 14;
pub const FERRY_CAUSE_OUTAGE: ferry_cause = 15;
pub const FERRY_CAUSE_FORGOTTEN: ferry_cause = 16;
pub const FERRY_CAUSE_NO_SESSIONS: ferry_cause = 17;
pub type ferry_cause = ::core::ffi::c_uint;
pub const FERRY_VIOLATION_HELLO: ferry_violation = 1;
pub const FERRY_VIOLATION_VERSION: ferry_violation = 2;
pub const FERRY_VIOLATION_HEADER: ferry_violation = 3;
pub const FERRY_VIOLATION_RECORD: ferry_violation = 4;
pub const FERRY_VIOLATION_CREDITS: ferry_violation = 5;
pub const FERRY_VIOLATION_OVERRUN: ferry_violation = 6;
pub const FERRY_VIOLATION_ORDER: ferry_violation = 7;
pub const FERRY_VIOLATION_SESSION: ferry_violation = 8;
pub type ferry_violation = ::core::ffi::c_uint;
pub const FERRY_OUTPUT_ENDED: ferry_end_flags = 1;
pub const FERRY_OUTPUT_READ: ferry_end_flags = 2;
pub const FERRY_INPUT_ENDED: ferry_end_flags = 4;
pub const FERRY_OUTPUT_IN_DOUBT: ferry_end_flags = 8;
pub type ferry_end_flags = ::core::ffi::c_uint;
pub const FERRY_FIELD_NONE: ferry_field = 0;
pub const FERRY_FIELD_MAX_MESSAGE: ferry_field = 1;
pub const FERRY_FIELD_SEND_DEPTH: ferry_field = 2;
pub const FERRY_FIELD_RECV_DEPTH: ferry_field = 3;
pub const FERRY_FIELD_BACKLOG: ferry_field = 4;
pub const FERRY_FIELD_POLL_BUDGET: ferry_field = 5;
pub const FERRY_FIELD_LINGER: ferry_field = 6;
pub const FERRY_FIELD_CONNECTIONS: ferry_field = 7;
pub const FERRY_FIELD_BUFFER_BYTES: ferry_field = 8;
pub const FERRY_FIELD_DEVICE: ferry_field = 9;
pub const FERRY_FIELD_SOURCE: ferry_field = 10;
pub const FERRY_FIELD_PEER_GID: ferry_field = 11;
pub const FERRY_FIELD_PEER_QPN: ferry_field = 12;
pub const FERRY_FIELD_RECV_PSN: ferry_field = 13;
pub const FERRY_FIELD_SEND_PSN: ferry_field = 14;
pub const FERRY_FIELD_PATH_MTU: ferry_field = 15;
pub const FERRY_FIELD_PEER_MAC: ferry_field = 16;
pub const FERRY_FIELD_PEER_LID: ferry_field = 17;
pub const FERRY_FIELD_PKEY: ferry_field = 18;
pub const FERRY_FIELD_ACK_TIMEOUT: ferry_field = 19;
pub const FERRY_FIELD_RETRY_COUNT: ferry_field = 20;
pub const FERRY_FIELD_RNR_RETRY: ferry_field = 21;
pub const FERRY_FIELD_RNR_TIMER: ferry_field = 22;
pub const FERRY_FIELD_READS_OUT: ferry_field = 23;
pub const FERRY_FIELD_READS_IN: ferry_field = 24;
pub const FERRY_FIELD_HOP_LIMIT: ferry_field = 25;
pub const FERRY_FIELD_SERVICE_LEVEL: ferry_field = 26;
pub const FERRY_FIELD_PEER_TIMEOUT: ferry_field = 27;
pub const FERRY_FIELD_LOCAL_ADDRESS: ferry_field = 28;
pub const FERRY_FIELD_PEER_ADDRESS: ferry_field = 29;
pub const FERRY_FIELD_PRIVATE_DATA: ferry_field = 30;
pub const FERRY_FIELD_QUEUE_LENGTH: ferry_field = 31;
pub const FERRY_FIELD_SEGMENTS: ferry_field = 32;
pub const FERRY_FIELD_SHARED_CONNECTIONS: ferry_field = 33;
pub const FERRY_FIELD_SHARED_BUFFERS: ferry_field = 34;
pub const FERRY_FIELD_REGIONS: ferry_field = 35;
pub const FERRY_FIELD_PINNED_BYTES: ferry_field = 36;
pub const FERRY_FIELD_MEMLOCK: ferry_field = 37;
pub const FERRY_FIELD_LENGTH: ferry_field = 38;
pub const FERRY_FIELD_BASE: ferry_field = 39;
pub const FERRY_FIELD_BUSY_POLL: ferry_field = 40;
pub const FERRY_FIELD_PAGES: ferry_field = 41;
pub const FERRY_FIELD_TRAFFIC_CLASS: ferry_field = 42;
pub const FERRY_FIELD_IO_MODE: ferry_field = 43;
pub const FERRY_FIELD_DMABUF: ferry_field = 44;
pub const FERRY_FIELD_GRANTS: ferry_field = 45;
pub const FERRY_FIELD_WINDOW: ferry_field = 46;
pub const FERRY_FIELD_PATHS: ferry_field = 47;
pub type ferry_field = ::core::ffi::c_uint;
pub const FERRY_LIMIT_NONE: ferry_limit_owner = 0;
pub const FERRY_LIMIT_FERRY: ferry_limit_owner = 1;
pub const FERRY_LIMIT_DEVICE: ferry_limit_owner = 2;
pub const FERRY_LIMIT_PROTOCOL: ferry_limit_owner = 3;
pub const FERRY_LIMIT_USER: ferry_limit_owner = 4;
pub type ferry_limit_owner = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_status {
    pub size: __u32,
    pub state: __u32,
    pub error: __u32,
    pub cause: __u32,
    pub cause_code: __u32,
    pub vendor_error: __u32,
    pub refused_field: __u32,
    pub limit_owner: __u32,
    pub limit: __u64,
    pub config: ferry_config,
    pub sends_in_flight: __u32,
    pub backlog: __u32,
    pub backlog_peak: __u32,
    pub receives_posted: __u32,
    pub unread_messages: __u32,
    pub next_message_size: __u32,
    pub idle_ms: __u64,
    pub sent_messages: __u64,
    pub sent_bytes: __u64,
    pub failed_sends: __u64,
    pub received_messages: __u64,
    pub received_bytes: __u64,
    pub inline_sends: __u64,
    pub doorbells: __u64,
    pub poll_runs: __u64,
    pub budget_reached: __u64,
    pub resets: __u64,
    pub wire: __u32,
    pub ends: __u32,
    pub credits: __u32,
    pub queued_requests: __u32,
    pub data_frames: __u64,
    pub control_frames: __u64,
    pub turned_away: __u64,
    pub remote_operations: __u64,
    pub remote_bytes: __u64,
    pub pinned_bytes: __u64,
    pub regions: __u32,
    pub unreaped: __u32,
    pub confirmed_messages: __u64,
    pub confirmed_bytes: __u64,
    pub unconfirmed_messages: __u64,
    pub unconfirmed_bytes: __u64,
    pub resent_bytes: __u64,
    pub paths_lost: __u64,
    pub down_ms: __u64,
    pub paths: __u32,
    pub paths_up: __u32,
}
pub const FERRY_ENTRY_KERNEL: ferry_entry_flags = 1;
pub const FERRY_ENTRY_FIXED: ferry_entry_flags = 2;
pub const FERRY_ENTRY_ACCEPTED: ferry_entry_flags = 4;
pub const FERRY_ENTRY_CLOSED: ferry_entry_flags = 8;
pub const FERRY_ENTRY_UNRELIABLE: ferry_entry_flags = 16;
pub const FERRY_ENTRY_ASKED: ferry_entry_flags = 32;
pub const FERRY_ENTRY_LISTENER: ferry_entry_flags = 64;
pub const FERRY_ENTRY_SESSION: ferry_entry_flags = 128;
pub const FERRY_ENTRY_PATH: ferry_entry_flags = 256;
pub type ferry_entry_flags = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone, PartialEq, Eq)]
pub struct ferry_survey_entry {
    pub id: __u64,
    pub flags: __u32,
    pub state: __u32,
    pub wire: __u32,
    pub uid: __u32,
    pub pid: __u32,
    pub port: __u32,
    pub owner: [__u8; 64usize],
    pub device: [__u8; 64usize],
    pub local: ferry_address,
    pub peer: ferry_address,
    pub qpn: __u32,
    pub peer_qpn: __u32,
    pub peer_lid: __u32,
    pub expected_psn: __u32,
    pub send_psn: __u32,
    pub path_mtu: __u32,
    pub error: __u32,
    pub cause: __u32,
    pub cause_code: __u32,
    pub vendor_error: __u32,
    pub refused_field: __u32,
    pub limit_owner: __u32,
    pub limit: __u64,
    pub max_message: __u32,
    pub send_depth: __u32,
    pub recv_depth: __u32,
    pub max_backlog: __u32,
    pub sends_in_flight: __u32,
    pub backlog: __u32,
    pub backlog_peak: __u32,
    pub receives_posted: __u32,
    pub credits: __u32,
    pub queued_requests: __u32,
    pub queue_length: __u32,
    pub peer_timeout_ms: __u32,
    pub idle_ms: __u64,
    pub sent_messages: __u64,
    pub sent_bytes: __u64,
    pub failed_sends: __u64,
    pub received_messages: __u64,
    pub received_bytes: __u64,
    pub remote_operations: __u64,
    pub remote_bytes: __u64,
    pub resets: __u64,
    pub turned_away: __u64,
    pub session: __u64,
    pub path_index: __u32,
    pub paths: __u32,
    pub paths_up: __u32,
    pub window: __u32,
    pub paths_lost: __u64,
    pub down_ms: __u64,
    pub unconfirmed_messages: __u64,
    pub unconfirmed_bytes: __u64,
    pub resent_bytes: __u64,
}
impl Default for ferry_survey_entry {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const FERRY_ASK_DEVICE: ferry_survey_flags = 1;
pub const FERRY_ASK_GRANTS: ferry_survey_flags = 2;
pub const FERRY_ASK_PATHS: ferry_survey_flags = 4;
pub type ferry_survey_flags = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_path_entry {
    pub connection: __u64,
    pub joins: __u64,
    pub index: __u32,
    pub state: __u32,
    pub local: ferry_address,
    pub peer: ferry_address,
    pub error: __u32,
    pub cause: __u32,
    pub cause_code: __u32,
    pub vendor_error: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_grant {
    pub base: __u64,
    pub length: __u64,
    pub rkey: __u32,
    pub rights: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_survey {
    pub size: __u32,
    pub flags: __u32,
    pub start: __u64,
    pub entries: __u64,
    pub entry_size: __u32,
    pub capacity: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct ferry_abort {
    pub size: __u32,
    pub flags: __u32,
    pub id: __u64,
}
