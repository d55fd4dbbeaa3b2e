# SPDX-License-Identifier: GPL-2.0
"""Made by scripts/gen-abi from include/uapi/rdma/ferry.h. Do not edit."""

from ctypes import Structure, c_uint8, c_uint16, c_uint32, c_uint64

VERSION = "0.2.0"
FERRY_IOCTL_TYPE = 27
FERRY_NAME_SIZE = 64
FERRY_MAX_STRUCT_SIZE = 4096
FERRY_MAX_MESSAGE = 1048576
FERRY_MAX_DEPTH = 16384
FERRY_MAX_BACKLOG = 65536
FERRY_MAX_POLL_BUDGET = 1024
FERRY_MAX_LINGER_MS = 600000
FERRY_MAX_BUSY_POLL_US = 10000
FERRY_MIN_PEER_TIMEOUT_MS = 100
FERRY_MAX_QUEUE_LENGTH = 4096
FERRY_MAX_SEGMENTS = 32
FERRY_MAX_REGION = 1073741824
FERRY_MAX_BATCH = 4096
FERRY_SPARE_RECEIVES = 3
FERRY_NO_VLAN = 65535
FERRY_MAX_PATHS = 8
FERRY_MAX_WINDOW = 67108864
FERRY_MIN_SESSION_MESSAGE = 256
FERRY_PRIVATE_SIZE = 256
FERRY_MAX_DIAL_DATA = 56
FERRY_MAX_ACCEPT_DATA = 196
FERRY_MAX_REJECT_DATA = 148
FERRY_HELLO_SIZE = 24
FERRY_TOKEN_SIZE = 16
FERRY_CMD_LIST = 128
FERRY_CMD_CREATE = 129
FERRY_CMD_GET_ENDPOINT = 130
FERRY_CMD_CONNECT = 131
FERRY_CMD_RESET = 132
FERRY_CMD_GET_STATUS = 133
FERRY_CMD_DIAL = 134
FERRY_CMD_LISTEN = 135
FERRY_CMD_GET_REQUEST = 136
FERRY_CMD_ACCEPT = 137
FERRY_CMD_REJECT = 138
FERRY_CMD_GET_ADDRESSES = 139
FERRY_CMD_SHUTDOWN = 140
FERRY_CMD_REGISTER = 141
FERRY_CMD_REVOKE = 142
FERRY_CMD_SUBMIT = 143
FERRY_CMD_REAP = 144
FERRY_CMD_SURVEY = 145
FERRY_CMD_ABORT = 146
FERRY_CMD_ADD_PATH = 147
FERRY_TRANSPORT_INFINIBAND = 1
FERRY_TRANSPORT_ROCE = 2
FERRY_TRANSPORT_IWARP = 3
FERRY_PORT_ACTIVE = 1
FERRY_CAN_IMMEDIATE = 1
FERRY_CAN_INVALIDATE = 2
FERRY_CAN_ATOMIC = 4
FERRY_CAN_SERVE_ATOMIC = 8
FERRY_CAN_CHOOSE_BASE = 16
FERRY_CAN_UNRELIABLE = 32
FERRY_CAN_SHARE_RECEIVES = 64
FERRY_CAN_RESET = 128
FERRY_CAN_REGISTER = 256
FERRY_CAN_LOCAL_INVALIDATE = 512
FERRY_CAN_DMABUF = 1024
FERRY_GID_INFINIBAND = 1
FERRY_GID_ROCE_V1 = 2
FERRY_GID_ROCE_V2 = 3
FERRY_GID_IWARP = 4
FERRY_LIST_PORTS = 1
FERRY_LIST_GIDS = 2
FERRY_IO_MESSAGES = 0
FERRY_IO_STREAM = 1
FERRY_IO_ZERO_COPY = 2
FERRY_SOURCE_IP = 1
FERRY_SOURCE_LINK_LOCAL = 2
FERRY_SOURCE_INDEX = 3
FERRY_UNRELIABLE = 1
FERRY_RECEIVE_ONLY = 2
FERRY_SET_SEND_PSN = 1
FERRY_SET_PATH_MTU = 2
FERRY_SET_PEER_MAC = 4
FERRY_SET_PKEY = 8
FERRY_SET_ACK_TIMEOUT = 16
FERRY_SET_RETRY_COUNT = 32
FERRY_SET_RNR_RETRY = 64
FERRY_SET_RNR_TIMER = 128
FERRY_SET_READS_OUT = 256
FERRY_SET_READS_IN = 512
FERRY_SET_HOP_LIMIT = 1024
FERRY_RAW = 1
FERRY_SHARED = 2
FERRY_SESSION = 4
FERRY_SET_TRAFFIC_CLASS = 65536
FERRY_WIRE_UNDECIDED = 0
FERRY_WIRE_RAW = 1
FERRY_WIRE_PACED = 2
FERRY_WIRE_SESSION = 3
FERRY_ACCEPT_NONBLOCK = 1
FERRY_UNTIL_ARRIVED = 0
FERRY_UNTIL_READ = 1
FERRY_UNTIL_QUEUED = 2
FERRY_LOCAL_WRITE = 1
FERRY_REMOTE_READ = 2
FERRY_REMOTE_WRITE = 4
FERRY_REMOTE_ATOMIC = 8
FERRY_SET_BASE = 16
FERRY_FROM_DMABUF = 32
FERRY_OP_SEND = 1
FERRY_OP_WRITE = 2
FERRY_OP_READ = 3
FERRY_OP_FETCH_ADD = 4
FERRY_OP_COMPARE_SWAP = 5
FERRY_OP_RECEIVE = 6
FERRY_WITH_IMMEDIATE = 1
FERRY_WITH_INVALIDATE = 2
FERRY_FENCE = 4
FERRY_SOLICITED = 8
FERRY_QUIET = 16
FERRY_DONT_WAIT = 1
FERRY_NO_MESSAGES = 2
FERRY_EVENT_DONE = 1
FERRY_EVENT_MESSAGE = 2
FERRY_EVENT_WRITTEN = 3
FERRY_EVENT_END = 4
FERRY_EVENT_RECEIVED = 5
FERRY_STATE_EMPTY = 0
FERRY_STATE_IDLE = 1
FERRY_STATE_CONNECTING = 2
FERRY_STATE_CONNECTED = 3
FERRY_STATE_DRAINING = 4
FERRY_STATE_FAILED = 5
FERRY_STATE_LISTENING = 6
FERRY_STATE_RECONNECTING = 7
FERRY_CAUSE_NONE = 0
FERRY_CAUSE_SEND = 1
FERRY_CAUSE_RECEIVE = 2
FERRY_CAUSE_EVENT = 3
FERRY_CAUSE_VERB = 4
FERRY_CAUSE_DEVICE_REMOVED = 5
FERRY_CAUSE_LOCAL = 6
FERRY_CAUSE_MANAGER = 7
FERRY_CAUSE_DISCONNECTED = 8
FERRY_CAUSE_TIMEOUT = 9
FERRY_CAUSE_SILENCE = 10
FERRY_CAUSE_PROTOCOL = 11
FERRY_CAUSE_REFUSED = 12
FERRY_CAUSE_OVERRUN = 13
FERRY_CAUSE_SOURCE_GONE = 14
FERRY_CAUSE_OUTAGE = 15
FERRY_CAUSE_FORGOTTEN = 16
FERRY_CAUSE_NO_SESSIONS = 17
FERRY_VIOLATION_HELLO = 1
FERRY_VIOLATION_VERSION = 2
FERRY_VIOLATION_HEADER = 3
FERRY_VIOLATION_RECORD = 4
FERRY_VIOLATION_CREDITS = 5
FERRY_VIOLATION_OVERRUN = 6
FERRY_VIOLATION_ORDER = 7
FERRY_VIOLATION_SESSION = 8
FERRY_OUTPUT_ENDED = 1
FERRY_OUTPUT_READ = 2
FERRY_INPUT_ENDED = 4
FERRY_OUTPUT_IN_DOUBT = 8
FERRY_FIELD_NONE = 0
FERRY_FIELD_MAX_MESSAGE = 1
FERRY_FIELD_SEND_DEPTH = 2
FERRY_FIELD_RECV_DEPTH = 3
FERRY_FIELD_BACKLOG = 4
FERRY_FIELD_POLL_BUDGET = 5
FERRY_FIELD_LINGER = 6
FERRY_FIELD_CONNECTIONS = 7
FERRY_FIELD_BUFFER_BYTES = 8
FERRY_FIELD_DEVICE = 9
FERRY_FIELD_SOURCE = 10
FERRY_FIELD_PEER_GID = 11
FERRY_FIELD_PEER_QPN = 12
FERRY_FIELD_RECV_PSN = 13
FERRY_FIELD_SEND_PSN = 14
FERRY_FIELD_PATH_MTU = 15
FERRY_FIELD_PEER_MAC = 16
FERRY_FIELD_PEER_LID = 17
FERRY_FIELD_PKEY = 18
FERRY_FIELD_ACK_TIMEOUT = 19
FERRY_FIELD_RETRY_COUNT = 20
FERRY_FIELD_RNR_RETRY = 21
FERRY_FIELD_RNR_TIMER = 22
FERRY_FIELD_READS_OUT = 23
FERRY_FIELD_READS_IN = 24
FERRY_FIELD_HOP_LIMIT = 25
FERRY_FIELD_SERVICE_LEVEL = 26
FERRY_FIELD_PEER_TIMEOUT = 27
FERRY_FIELD_LOCAL_ADDRESS = 28
FERRY_FIELD_PEER_ADDRESS = 29
FERRY_FIELD_PRIVATE_DATA = 30
FERRY_FIELD_QUEUE_LENGTH = 31
FERRY_FIELD_SEGMENTS = 32
FERRY_FIELD_SHARED_CONNECTIONS = 33
FERRY_FIELD_SHARED_BUFFERS = 34
FERRY_FIELD_REGIONS = 35
FERRY_FIELD_PINNED_BYTES = 36
FERRY_FIELD_MEMLOCK = 37
FERRY_FIELD_LENGTH = 38
FERRY_FIELD_BASE = 39
FERRY_FIELD_BUSY_POLL = 40
FERRY_FIELD_PAGES = 41
FERRY_FIELD_TRAFFIC_CLASS = 42
FERRY_FIELD_IO_MODE = 43
FERRY_FIELD_DMABUF = 44
FERRY_FIELD_GRANTS = 45
FERRY_FIELD_WINDOW = 46
FERRY_FIELD_PATHS = 47
FERRY_LIMIT_NONE = 0
FERRY_LIMIT_FERRY = 1
FERRY_LIMIT_DEVICE = 2
FERRY_LIMIT_PROTOCOL = 3
FERRY_LIMIT_USER = 4
FERRY_ENTRY_KERNEL = 1
FERRY_ENTRY_FIXED = 2
FERRY_ENTRY_ACCEPTED = 4
FERRY_ENTRY_CLOSED = 8
FERRY_ENTRY_UNRELIABLE = 16
FERRY_ENTRY_ASKED = 32
FERRY_ENTRY_LISTENER = 64
FERRY_ENTRY_SESSION = 128
FERRY_ENTRY_PATH = 256
FERRY_ASK_DEVICE = 1
FERRY_ASK_GRANTS = 2
FERRY_ASK_PATHS = 4


class ferry_port(Structure):
    _fields_ = (
        ("device", c_uint8 * 64),
        ("port", c_uint32),
        ("transport", c_uint32),
        ("flags", c_uint32),
        ("mtu", c_uint32),
        ("lid", c_uint32),
        ("max_message", c_uint32),
        ("max_depth", c_uint32),
        ("max_read_depth", c_uint32),
        ("features", c_uint32),
        ("max_segments", c_uint32),
        ("max_read_segments", c_uint32),
        ("region_alignment", c_uint32),
        ("leaked_objects", c_uint64),
        ("leaked_bytes", c_uint64),
        ("provider", c_uint8 * 16),
        ("max_region", c_uint64),
        ("max_region_pages", c_uint32),
        ("max_inline", c_uint32),
    )


class ferry_gid(Structure):
    _fields_ = (
        ("device", c_uint8 * 64),
        ("port", c_uint32),
        ("index", c_uint32),
        ("gid_type", c_uint32),
        ("ifindex", c_uint32),
        ("gid", c_uint8 * 16),
        ("mac", c_uint8 * 6),
        ("vlan", c_uint16),
    )


class ferry_list(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("kind", c_uint32),
        ("entries", c_uint64),
        ("entry_size", c_uint32),
        ("capacity", c_uint32),
    )


class ferry_config(Structure):
    _fields_ = (
        ("max_message", c_uint32),
        ("send_depth", c_uint32),
        ("recv_depth", c_uint32),
        ("backlog", c_uint32),
        ("poll_budget", c_uint32),
        ("idle_timeout_ms", c_uint32),
        ("linger_ms", c_uint32),
        ("peer_timeout_ms", c_uint32),
        ("max_segments", c_uint32),
        ("busy_poll_us", c_uint32),
        ("io_mode", c_uint32),
        ("window", c_uint32),
        ("outage_ms", c_uint32),
        ("reserved", c_uint32 * 3),
    )


class ferry_create(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("config", ferry_config),
        ("device", c_uint8 * 64),
        ("port", c_uint32),
        ("source", c_uint32),
        ("ip", c_uint8 * 16),
        ("gid_index", c_uint32),
        ("reserved", c_uint32),
    )


class ferry_endpoint(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("qpn", c_uint32),
        ("send_psn", c_uint32),
        ("mtu", c_uint32),
        ("lid", c_uint32),
        ("reserved", c_uint32),
        ("source", ferry_gid),
    )


class ferry_connect(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("peer_gid", c_uint8 * 16),
        ("peer_qpn", c_uint32),
        ("recv_psn", c_uint32),
        ("send_psn", c_uint32),
        ("path_mtu", c_uint32),
        ("peer_mac", c_uint8 * 6),
        ("peer_lid", c_uint16),
        ("pkey", c_uint16),
        ("ack_timeout", c_uint8),
        ("retry_count", c_uint8),
        ("rnr_retry", c_uint8),
        ("rnr_timer", c_uint8),
        ("reads_out", c_uint8),
        ("reads_in", c_uint8),
        ("hop_limit", c_uint8),
        ("service_level", c_uint8),
        ("traffic_class", c_uint8),
        ("reserved", c_uint8 * 5),
    )


class ferry_reset(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
    )


class ferry_address(Structure):
    _fields_ = (
        ("ip", c_uint8 * 16),
        ("port", c_uint16),
        ("reserved", c_uint16),
        ("scope_id", c_uint32),
    )


class ferry_private(Structure):
    _fields_ = (
        ("length", c_uint32),
        ("reserved", c_uint32),
        ("data", c_uint8 * 256),
    )


class ferry_dial(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("config", ferry_config),
        ("local", ferry_address),
        ("peer", ferry_address),
        ("timeout_ms", c_uint32),
        ("traffic_class", c_uint8),
        ("reserved", c_uint8 * 3),
        ("private_data", ferry_private),
    )


class ferry_listen(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("config", ferry_config),
        ("local", ferry_address),
        ("queue_length", c_uint32),
        ("traffic_class", c_uint8),
        ("reserved", c_uint8 * 3),
        ("shared_connections", c_uint32),
        ("shared_buffers", c_uint32),
    )


class ferry_path(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("local", ferry_address),
        ("peer", ferry_address),
    )


class ferry_addresses(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("wire", c_uint32),
        ("request", c_uint64),
        ("local", ferry_address),
        ("peer", ferry_address),
        ("private_data", ferry_private),
    )


class ferry_answer(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("request", c_uint64),
        ("private_data", ferry_private),
    )


class ferry_shutdown(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("until", c_uint32),
    )


class ferry_region(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("address", c_uint64),
        ("length", c_uint64),
        ("base", c_uint64),
        ("handle", c_uint32),
        ("rkey", c_uint32),
        ("dmabuf", c_uint32),
        ("reserved", c_uint32),
    )


class ferry_revoke(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("handle", c_uint32),
    )


class ferry_segment(Structure):
    _fields_ = (
        ("region", c_uint32),
        ("length", c_uint32),
        ("offset", c_uint64),
    )


class ferry_op(Structure):
    _fields_ = (
        ("opcode", c_uint32),
        ("flags", c_uint32),
        ("tag", c_uint64),
        ("local", ferry_segment),
        ("more", c_uint64),
        ("more_count", c_uint32),
        ("rkey", c_uint32),
        ("remote_address", c_uint64),
        ("operand", c_uint64),
        ("swap", c_uint64),
        ("immediate", c_uint32),
        ("reserved", c_uint32),
    )


class ferry_submit(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("ops", c_uint64),
        ("op_size", c_uint32),
        ("count", c_uint32),
    )


class ferry_event(Structure):
    _fields_ = (
        ("kind", c_uint32),
        ("flags", c_uint32),
        ("tag", c_uint64),
        ("error", c_uint32),
        ("length", c_uint32),
        ("value", c_uint32),
        ("offset", c_uint32),
    )


class ferry_reap(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("events", c_uint64),
        ("event_size", c_uint32),
        ("capacity", c_uint32),
        ("data", c_uint64),
        ("data_size", c_uint32),
        ("reserved", c_uint32),
    )


class ferry_status(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("state", c_uint32),
        ("error", c_uint32),
        ("cause", c_uint32),
        ("cause_code", c_uint32),
        ("vendor_error", c_uint32),
        ("refused_field", c_uint32),
        ("limit_owner", c_uint32),
        ("limit", c_uint64),
        ("config", ferry_config),
        ("sends_in_flight", c_uint32),
        ("backlog", c_uint32),
        ("backlog_peak", c_uint32),
        ("receives_posted", c_uint32),
        ("unread_messages", c_uint32),
        ("next_message_size", c_uint32),
        ("idle_ms", c_uint64),
        ("sent_messages", c_uint64),
        ("sent_bytes", c_uint64),
        ("failed_sends", c_uint64),
        ("received_messages", c_uint64),
        ("received_bytes", c_uint64),
        ("inline_sends", c_uint64),
        ("doorbells", c_uint64),
        ("poll_runs", c_uint64),
        ("budget_reached", c_uint64),
        ("resets", c_uint64),
        ("wire", c_uint32),
        ("ends", c_uint32),
        ("credits", c_uint32),
        ("queued_requests", c_uint32),
        ("data_frames", c_uint64),
        ("control_frames", c_uint64),
        ("turned_away", c_uint64),
        ("remote_operations", c_uint64),
        ("remote_bytes", c_uint64),
        ("pinned_bytes", c_uint64),
        ("regions", c_uint32),
        ("unreaped", c_uint32),
        ("confirmed_messages", c_uint64),
        ("confirmed_bytes", c_uint64),
        ("unconfirmed_messages", c_uint64),
        ("unconfirmed_bytes", c_uint64),
        ("resent_bytes", c_uint64),
        ("paths_lost", c_uint64),
        ("down_ms", c_uint64),
        ("paths", c_uint32),
        ("paths_up", c_uint32),
    )


class ferry_survey_entry(Structure):
    _fields_ = (
        ("id", c_uint64),
        ("flags", c_uint32),
        ("state", c_uint32),
        ("wire", c_uint32),
        ("uid", c_uint32),
        ("pid", c_uint32),
        ("port", c_uint32),
        ("owner", c_uint8 * 64),
        ("device", c_uint8 * 64),
        ("local", ferry_address),
        ("peer", ferry_address),
        ("qpn", c_uint32),
        ("peer_qpn", c_uint32),
        ("peer_lid", c_uint32),
        ("expected_psn", c_uint32),
        ("send_psn", c_uint32),
        ("path_mtu", c_uint32),
        ("error", c_uint32),
        ("cause", c_uint32),
        ("cause_code", c_uint32),
        ("vendor_error", c_uint32),
        ("refused_field", c_uint32),
        ("limit_owner", c_uint32),
        ("limit", c_uint64),
        ("max_message", c_uint32),
        ("send_depth", c_uint32),
        ("recv_depth", c_uint32),
        ("max_backlog", c_uint32),
        ("sends_in_flight", c_uint32),
        ("backlog", c_uint32),
        ("backlog_peak", c_uint32),
        ("receives_posted", c_uint32),
        ("credits", c_uint32),
        ("queued_requests", c_uint32),
        ("queue_length", c_uint32),
        ("peer_timeout_ms", c_uint32),
        ("idle_ms", c_uint64),
        ("sent_messages", c_uint64),
        ("sent_bytes", c_uint64),
        ("failed_sends", c_uint64),
        ("received_messages", c_uint64),
        ("received_bytes", c_uint64),
        ("remote_operations", c_uint64),
        ("remote_bytes", c_uint64),
        ("resets", c_uint64),
        ("turned_away", c_uint64),
        ("session", c_uint64),
        ("path_index", c_uint32),
        ("paths", c_uint32),
        ("paths_up", c_uint32),
        ("window", c_uint32),
        ("paths_lost", c_uint64),
        ("down_ms", c_uint64),
        ("unconfirmed_messages", c_uint64),
        ("unconfirmed_bytes", c_uint64),
        ("resent_bytes", c_uint64),
    )


class ferry_path_entry(Structure):
    _fields_ = (
        ("connection", c_uint64),
        ("joins", c_uint64),
        ("index", c_uint32),
        ("state", c_uint32),
        ("local", ferry_address),
        ("peer", ferry_address),
        ("error", c_uint32),
        ("cause", c_uint32),
        ("cause_code", c_uint32),
        ("vendor_error", c_uint32),
    )


class ferry_grant(Structure):
    _fields_ = (
        ("base", c_uint64),
        ("length", c_uint64),
        ("rkey", c_uint32),
        ("rights", c_uint32),
    )


class ferry_survey(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("start", c_uint64),
        ("entries", c_uint64),
        ("entry_size", c_uint32),
        ("capacity", c_uint32),
    )


class ferry_abort(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("id", c_uint64),
    )
