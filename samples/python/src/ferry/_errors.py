# SPDX-License-Identifier: GPL-2.0
"""The exception for an errno: the status behind it, and both in words."""

import errno
import os
from enum import IntEnum
from typing import Any

from . import _abi

_MEANINGS = {
    errno.EADDRNOTAVAIL: "no RDMA device has that local address or is on the route to the peer; "
    "`ferry devices` lists the usable addresses",
    errno.ECANCELED: "a reset has cancelled it",
    errno.ECONNABORTED: "the device stopped the queue pair; check the link",
    errno.ECONNREFUSED: "nobody is listening there",
    errno.ECONNRESET: "the transfer was cut: the peer closed or died without a shutdown",
    errno.EHOSTUNREACH: "the peer does not answer ARP or neighbour discovery",
    errno.EISCONN: "the connection is not idle; reset it first",
    errno.EKEYREJECTED: "one side reached for memory that the other had not granted; "
    "check the rkey, the address, the length and the rights",
    errno.ENETDOWN: "the local port is down",
    errno.ENOBUFS: "the peer had no receive posted",
    errno.ENODEV: "the RDMA device was removed",
    errno.ENOLINK: "the path was lost during an operation, as it is after a wrong rkey too; "
    "the outcome is unknown",
    errno.ENOMSG: "the next message has no bytes, which would look like the end; use recv_batch",
    errno.ENOPROTOOPT: "the raw wire has no shutdown; flush, then close",
    errno.ENOTCONN: "the connection is idle; connect it first",
    errno.ENXIO: "there is no such RDMA device or port; `ferry devices` lists them",
    errno.EOPNOTSUPP: "the device or this kind of connection cannot do that",
    errno.EOVERFLOW: "the peer's MTU is not ours, or it sent a message larger than max_message",
    errno.EPERM: "the listener rejected the request",
    errno.EPIPE: "our direction has been shut down, or the peer has disconnected",
    errno.EPROTO: "the peer broke a rule of the paced wire",
    errno.EPROTONOSUPPORT: "the device is iWARP, which cannot make fixed connections",
    errno.EREMOTEIO: "the peer refused a message; check its buffers' size, and the MTU",
    errno.ETIMEDOUT: "the peer does not answer; check the link, and on a fixed connection "
    "its GID, QPN and PSN",
    errno.EXDEV: "the device is iWARP, which works only in the initial network namespace",
}
_CAUSES = {
    _abi.FERRY_CAUSE_OVERRUN: "overrun: the peer sent more messages than we had receives posted, "
    "and raw iWARP cannot hold it back; raise recv_depth",
    _abi.FERRY_CAUSE_SOURCE_GONE: "the local address was removed or changed; "
    "connect again once it is back",
    _abi.FERRY_CAUSE_OUTAGE: "the link did not come back within outage_ms",
    _abi.FERRY_CAUSE_FORGOTTEN: "the peer has forgotten the session: it has restarted, "
    "or has given up waiting for us",
}
_FIELDS = {
    value: name.removeprefix("FERRY_FIELD_").lower()
    for name, value in vars(_abi).items()
    if name.startswith("FERRY_FIELD_") and value != _abi.FERRY_FIELD_NONE
}
_ADVICE = {
    "path_mtu": "; use 256, 512, 1024, 2048 or 4096, up to the port's",
    "memlock": "; raise `ulimit -l`",
    "pinned_bytes": "; revoke some regions, or raise the module parameter max_user_pinned_mib",
}
_CM_EVENT_REJECTED = 8

ADD_PATH = "add a path to"
REGISTER_DMABUF = "register a dma-buf"
_ABOUT_DMABUF = {
    (errno.EOPNOTSUPP, _abi.FERRY_FIELD_DEVICE): "the device takes none, as neither siw nor any "
    "other on iWARP does; `ferry devices` lists the ports that do",
    (errno.EOPNOTSUPP, _abi.FERRY_FIELD_DMABUF): "the exporter does not pin it where the device "
    "can reach it; rxe takes only those of /dev/udmabuf",
    (errno.EINVAL, _abi.FERRY_FIELD_DMABUF): "the descriptor is not that of a dma-buf",
    (errno.ERANGE, _abi.FERRY_FIELD_DMABUF): "the range passes its end",
    (errno.EACCES, _abi.FERRY_FIELD_DMABUF): "it is not open for that; export it for reading, "
    "and for writing if the region is to be written",
}


class CompletionStatus(IntEnum):
    """The values of `enum ibv_wc_status` that an RC or a UC queue pair can fail with."""

    LOC_LEN_ERR = 1
    LOC_QP_OP_ERR = 2
    LOC_PROT_ERR = 4
    WR_FLUSH_ERR = 5
    BAD_RESP_ERR = 7
    LOC_ACCESS_ERR = 8
    REM_INV_REQ_ERR = 9
    REM_ACCESS_ERR = 10
    REM_OP_ERR = 11
    RETRY_EXC_ERR = 12
    RNR_RETRY_EXC_ERR = 13
    FATAL_ERR = 19
    RESP_TIMEOUT_ERR = 20
    GENERAL_ERR = 21


class Error(OSError):
    """What the kernel refused. It is also of the errno's usual class, such as TimeoutError."""

    status: dict[str, int] | None = None
    """What `status()` gave just after the call."""
    completion_status: int | None = None
    """Of the completion that ended the connection: a `CompletionStatus`, if that has the value."""
    reject_reason: bytes | None = None
    """What the listener sent with its rejection, without the zeros that may pad it."""
    reject_code: int | None = None
    """The number in a REJ of InfiniBand or RoCE: 8 for no listener, 28 for the listener's own."""

    _action = ""

    def __reduce__(self) -> tuple[Any, ...]:
        # pickle cannot find the classes that `new` makes by name.
        return new, (self.errno, self.strerror, self.filename), vars(self)


_KINDS: dict[type[OSError], type[Error]] = {OSError: Error}


def new(code: int, words: str, path: str | None = None) -> Error:
    usual = TimeoutError if code == errno.ETIME else type(OSError(code, words))
    if usual not in _KINDS:
        _KINDS.setdefault(usual, type(usual.__name__, (Error, usual), {"__module__": "ferry"}))
    kind = _KINDS[usual]
    return kind(code, words) if path is None else kind(code, words, path)


def fields_of(status: _abi.ferry_status) -> dict[str, int]:
    names = (field[0] for field in status._fields_)
    return {name: getattr(status, name) for name in names if name not in ("size", "config")}


def of_opening(code: int, path: str) -> Error:
    if code in (errno.ENOENT, errno.ENODEV, errno.ENXIO):
        return new(code, "the ferry module is not loaded; run `modprobe ferry` as root", path)
    if code in (errno.EACCES, errno.EPERM):
        return new(code, "no permission; have your group given access to the file", path)
    return new(code, os.strerror(code), path)


def is_early(code: int | None, state: int) -> bool:
    """A send can fail a moment before the status has the cause."""
    return state == _abi.FERRY_STATE_DRAINING and code not in (errno.EMSGSIZE, errno.ENOMSG)


def of_call(action: str, code: int, status: _abi.ferry_status, private_data: bytes) -> Error:
    words, completion, reason = _in_words(action, code, status), None, None
    cause = status.cause if code == status.error else None
    if cause in (_abi.FERRY_CAUSE_SEND, _abi.FERRY_CAUSE_RECEIVE):
        known = {each.value: each for each in CompletionStatus}
        completion = known.get(status.cause_code, status.cause_code)
        words += (
            f" (completion status {status.cause_code}, {getattr(completion, 'name', 'unknown')})"
        )
    if cause and status.confirmed_messages + status.unconfirmed_messages:
        words += (
            f"; of what we sent, the first {status.confirmed_messages} messages were confirmed, "
            f"and {status.unconfirmed_messages} were not"
        )
    if cause and code == errno.EPERM:
        reason = private_data.rstrip(b"\0")
        words += f": {repr(reason)[1:]}" if reason else ", and gave no reason"
    error = new(code, f"cannot {action}: {words}")
    error._action = action
    error.status, error.completion_status, error.reject_reason = (
        fields_of(status),
        completion,
        reason,
    )
    is_rejected = (cause, status.cause_code) == (_abi.FERRY_CAUSE_MANAGER, _CM_EVENT_REJECTED)
    # iWARP has a negative errno there.
    if is_rejected and 0 < status.vendor_error < 1 << 31:
        error.reject_code = status.vendor_error
    return error


def _in_words(action: str, code: int, status: _abi.ferry_status) -> str:
    words = _MEANINGS.get(code) or os.strerror(code)
    if action == REGISTER_DMABUF and (code, status.refused_field) in _ABOUT_DMABUF:
        words = _ABOUT_DMABUF[code, status.refused_field]
    elif code in (errno.EINVAL, errno.ERANGE, errno.EDQUOT) and status.refused_field:
        field = _FIELDS.get(status.refused_field, f"field {status.refused_field}")
        problem = f"is past the limit of {status.limit}" if status.limit_owner else "is not valid"
        words = f"{field} {problem}{_ADVICE.get(field, '')}"
    elif code == errno.EACCES and status.refused_field == _abi.FERRY_FIELD_DEVICE:
        words = (
            "the device is siw, where any TCP connection to a listener can crash the kernel; "
            "on a network that you trust, load ferry with listen_on_siw=1"
        )
    elif code == errno.EOPNOTSUPP and status.refused_field == _abi.FERRY_FIELD_TRAFFIC_CLASS:
        words = (
            "the device would ignore traffic_class; leave it out. It works on RoCE, "
            "on the iWARP of cxgb4 and irdma, and on InfiniBand for a dial over IPv4"
        )
    elif code == errno.EOPNOTSUPP and status.refused_field == _abi.FERRY_FIELD_IO_MODE:
        words = (
            "zero copy needs Ferry at both ends on iWARP, and there and on the paced wire a device "
            "that receives into two segments"
        )
    elif code == errno.EHOSTUNREACH and status.refused_field == _abi.FERRY_FIELD_PEER_MAC:
        words = (
            "rxe takes the next hop's MAC from the neighbour table alone; "
            "as root, run `ip neighbour replace IP lladdr MAC dev INTERFACE`"
        )
    elif code == errno.EPIPE and status.ends & _abi.FERRY_OUTPUT_IN_DOUBT:
        words = (
            "the peer disconnected before it had confirmed our messages, "
            "as an overrun of its receives makes it do on raw iWARP"
        )
    elif code == errno.ENOTCONN and status.wire == _abi.FERRY_WIRE_SESSION:
        words = "the session's first path, which regions belong to, is down"
    elif action.startswith((ADD_PATH, "listen on")) and code == errno.ENOPROTOOPT:
        words = "that needs session=True at both ends"
    elif code == status.error and status.cause in _CAUSES:
        words = _CAUSES[status.cause]
    elif code == errno.EMSGSIZE and action == "receive":
        words = f"the next message needs a buffer of {status.next_message_size} bytes"
    elif code == errno.EMSGSIZE:
        words = f"the message is larger than max_message, {status.config.max_message} bytes"
    elif code == errno.ETIME:
        words = f"no message for {status.idle_ms} ms, with {status.receives_posted} receives posted"
    return words
