# SPDX-License-Identifier: GPL-2.0
"""The part of include/uapi/rdma/ferry.h that this module uses, under the header's names.

tests/test_abi.py holds every name here against the header.
"""

from ctypes import Structure, c_uint8, c_uint16, c_uint32, c_uint64
from enum import IntEnum

# Numbers of _IO() as most architectures make them; see _file.py for the others.
FERRY_CREATE = 0x1B81
FERRY_GET_ENDPOINT = 0x1B82
FERRY_CONNECT = 0x1B83
FERRY_RESET = 0x1B84
FERRY_GET_STATUS = 0x1B85
FERRY_DIAL = 0x1B86
FERRY_LISTEN = 0x1B87
FERRY_ACCEPT = 0x1B89
FERRY_GET_ADDRESSES = 0x1B8B
FERRY_SHUTDOWN = 0x1B8C
FERRY_REGISTER = 0x1B8D
FERRY_REVOKE = 0x1B8E
FERRY_REAP = 0x1B90

FERRY_NAME_SIZE = 64
FERRY_MAX_BATCH = 4096
FERRY_MAX_REGION = 1073741824
FERRY_NO_VLAN = 65535

FERRY_SOURCE_IP = 1
FERRY_SOURCE_LINK_LOCAL = 2
FERRY_SOURCE_INDEX = 3
FERRY_UNRELIABLE = 1
FERRY_RECEIVE_ONLY = 2
FERRY_RAW = 1
FERRY_STATE_IDLE = 1
FERRY_UNTIL_ARRIVED = 0
FERRY_UNTIL_READ = 1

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

FERRY_REMOTE_READ = 2
FERRY_REMOTE_WRITE = 4
FERRY_SET_BASE = 16
FERRY_WITH_IMMEDIATE = 1
FERRY_EVENT_MESSAGE = 2
FERRY_EVENT_WRITTEN = 3


class FERRY_FIELD(IntEnum):
    MAX_MESSAGE = 1
    SEND_DEPTH = 2
    RECV_DEPTH = 3
    BACKLOG = 4
    POLL_BUDGET = 5
    LINGER = 6
    CONNECTIONS = 7
    BUFFER_BYTES = 8
    DEVICE = 9
    SOURCE = 10
    PEER_GID = 11
    PEER_QPN = 12
    RECV_PSN = 13
    SEND_PSN = 14
    PATH_MTU = 15
    PEER_MAC = 16
    PEER_LID = 17
    PKEY = 18
    ACK_TIMEOUT = 19
    RETRY_COUNT = 20
    RNR_RETRY = 21
    RNR_TIMER = 22
    READS_OUT = 23
    READS_IN = 24
    HOP_LIMIT = 25
    SERVICE_LEVEL = 26
    PEER_TIMEOUT = 27
    LOCAL_ADDRESS = 28
    PEER_ADDRESS = 29
    PRIVATE_DATA = 30
    QUEUE_LENGTH = 31
    SEGMENTS = 32
    SHARED_CONNECTIONS = 33
    SHARED_BUFFERS = 34
    REGIONS = 35
    PINNED_BYTES = 36
    MEMLOCK = 37
    LENGTH = 38
    BASE = 39
    BUSY_POLL = 40


class ferry_gid(Structure):
    _fields_ = (
        ("device", c_uint8 * FERRY_NAME_SIZE),
        ("port", c_uint32),
        ("index", c_uint32),
        ("gid_type", c_uint32),
        ("ifindex", c_uint32),
        ("gid", c_uint8 * 16),
        ("mac", c_uint8 * 6),
        ("vlan", c_uint16),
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
        ("reserved", c_uint32 * 6),
    )


class ferry_create(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("config", ferry_config),
        ("device", c_uint8 * FERRY_NAME_SIZE),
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
        ("reserved", c_uint32),
        ("private_data", ferry_private),
    )


class ferry_listen(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("config", ferry_config),
        ("local", ferry_address),
        ("queue_length", c_uint32),
        ("reserved", c_uint32),
        ("shared_connections", c_uint32),
        ("shared_buffers", c_uint32),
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
    )


class ferry_revoke(Structure):
    _fields_ = (
        ("size", c_uint32),
        ("handle", c_uint32),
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
    )
