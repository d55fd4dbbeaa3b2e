# SPDX-License-Identifier: GPL-2.0
"""Puts an errno, and the status behind it, into words."""

import errno
import os

from . import _abi

_MEANINGS = {
    errno.EADDRNOTAVAIL: "no RDMA device has that local address or is on the route to the peer; "
    "`ferry devices` lists the usable addresses",
    errno.ECONNABORTED: "the device stopped the queue pair; check the link",
    errno.ECONNREFUSED: "nobody is listening there",
    errno.ECONNRESET: "the transfer was cut: the peer closed or died without a shutdown",
    errno.EHOSTUNREACH: "the peer does not answer ARP or neighbour discovery",
    errno.EISCONN: "the connection is not idle; reset it first",
    errno.EKEYREJECTED: "one side reached for memory that the other had not granted; "
    "check the rkey, the address and the length",
    errno.ENETDOWN: "the local port is down",
    errno.ENOBUFS: "the peer had no receive posted",
    errno.ENODEV: "the RDMA device was removed",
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
}
_FIELDS = {
    value: name.removeprefix("FERRY_FIELD_").lower()
    for name, value in vars(_abi).items()
    if name.startswith("FERRY_FIELD_") and value != _abi.FERRY_FIELD_NONE
}
_ADVICE = {
    "path_mtu": "; use 256, 512, 1024, 2048 or 4096, up to the port's",
    "memlock": "; raise `ulimit -l`",
}


def of_opening(code: int, path: str) -> OSError:
    if code in (errno.ENOENT, errno.ENODEV, errno.ENXIO):
        return OSError(code, "the ferry module is not loaded; run `modprobe ferry` as root", path)
    if code in (errno.EACCES, errno.EPERM):
        return OSError(code, "no permission; have your group given access to the file", path)
    return OSError(code, os.strerror(code), path)


def of_call(action: str, code: int, status: _abi.ferry_status) -> OSError:
    """OSError picks its subclass by the errno, as for a socket."""
    words = _MEANINGS.get(code) or os.strerror(code)
    if code in (errno.EINVAL, errno.ERANGE, errno.EDQUOT) and status.refused_field:
        field = _FIELDS.get(status.refused_field, f"field {status.refused_field}")
        problem = f"is past the limit of {status.limit}" if status.limit_owner else "is not valid"
        words = f"{field} {problem}{_ADVICE.get(field, '')}"
    elif code == errno.EACCES and status.refused_field == _abi.FERRY_FIELD_DEVICE:
        words = (
            "the device is siw, where any TCP connection to a listener can crash the kernel; "
            "on a network that you trust, load ferry with listen_on_siw=1"
        )
    elif code == errno.EPIPE and status.ends & _abi.FERRY_OUTPUT_IN_DOUBT:
        words = (
            "the peer disconnected before it had confirmed our messages, "
            "as an overrun of its receives makes it do on raw iWARP"
        )
    elif code == status.error and status.cause in _CAUSES:
        words = _CAUSES[status.cause]
    elif code == errno.EMSGSIZE:
        words = f"the message is larger than max_message, {status.config.max_message} bytes"
    elif code == errno.ETIME:
        words = f"no message for {status.idle_ms} ms, with {status.receives_posted} receives posted"
    kind = TimeoutError if code == errno.ETIME else OSError
    return kind(code, f"cannot {action}: {words}")
