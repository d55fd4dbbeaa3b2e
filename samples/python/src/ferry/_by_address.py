# SPDX-License-Identifier: GPL-2.0
"""Connections by address, through rdma_cm, on RoCE, InfiniBand or iWARP."""

import ctypes
import errno
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv6Address
from typing import TypeVar

from . import _abi, _values
from ._connection import Config, Connection, raw_config
from ._errors import ADD_PATH, Error
from ._file import File, private_bytes, sized
from ._values import number

Address = tuple[str, int]
"""A host name or an IP address, and a port."""

_File = TypeVar("_File", bound=File)

_OWN_SESSION = 2**64 - 1


@dataclass(frozen=True)
class Request:
    """A peer's wish to connect, from `Listener.peek_request`."""

    number: int
    local_address: Address
    peer_address: Address
    private_data: bytes
    """On the raw wire, InfiniBand and RoCE pad it with zeros."""


@dataclass(frozen=True)
class Path:
    """One way between the ends of a session, from `AddressedConnection.paths`."""

    is_up: bool
    local_address: Address | None
    peer_address: Address | None
    joins: int
    """Times that it has come up."""
    errno: int | None
    """With which it, or a dial for it, last failed."""


class _Addressed(File):
    @property
    def local_address(self) -> Address:
        return _from_raw(self._addresses().local)

    def _addresses(self) -> _abi.ferry_addresses:
        addresses = sized(_abi.ferry_addresses)
        self._ioctl("get the addresses", _abi.FERRY_CMD_GET_ADDRESSES, addresses)
        return addresses


class AddressedConnection(Connection, _Addressed):
    """From `connect` or `Listener.accept`."""

    @property
    def peer_address(self) -> Address:
        return _from_raw(self._addresses().peer)

    @property
    def peer_private_data(self) -> bytes:
        """What the peer sent with its request or its acceptance."""
        return private_bytes(self._addresses().private_data)

    @property
    def is_session(self) -> bool:
        """Whether both ends asked for a session. It is False until the peer has answered."""
        return bool(self._status().wire == _abi.FERRY_WIRE_SESSION)

    def add_path(self, address: Address, *, local: Address | None = None) -> None:
        """Gives a session that this end has dialled another path to the same listener, up to 8.

        It does not wait. The path is dialled until it is up, and again whenever it is lost.
        """
        request = sized(_abi.ferry_path, peer=_resolve_one(address))
        if local is not None:
            request.local = _resolve_one(local)
        self._ioctl(f"{ADD_PATH} {address!r}", _abi.FERRY_CMD_ADD_PATH, request)

    def paths(self) -> list[Path]:
        """Those of a session, up or not. A plain connection has none."""
        if not self.is_session:
            return []
        entries = (_abi.ferry_path_entry * _abi.FERRY_MAX_PATHS)()
        request = sized(
            _abi.ferry_survey,
            flags=_abi.FERRY_ASK_PATHS,
            start=_OWN_SESSION,
            entries=ctypes.addressof(entries),
            entry_size=ctypes.sizeof(_abi.ferry_path_entry),
            capacity=len(entries),
        )
        count = self._ioctl("list the paths", _abi.FERRY_CMD_SURVEY, request)
        return [
            Path(
                entry.state == _abi.FERRY_STATE_CONNECTED,
                _known(entry.local),
                _known(entry.peer),
                entry.joins,
                entry.error or None,
            )
            for entry in entries[:count]
        ]

    def finish_connect(self) -> None:
        """Raises the error of a `connect` without blocking, or BlockingIOError until it ends."""
        status = self._status()
        if status.state in (_abi.FERRY_STATE_CONNECTING, _abi.FERRY_STATE_DRAINING):
            raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))
        # With a wire it was connected, and what has happened since is for the next call to tell.
        if status.error and status.wire == _abi.FERRY_WIRE_UNDECIDED:
            raise self._error(f"connect to {self.peer_address!r}", status.error)

    def shutdown(self, *, until_read: bool = False) -> None:
        """Ends our direction, and waits until the peer's kernel has it all, or has it read.

        A Ferry peer takes a close with no shutdown for a cut transfer. The raw wire has none.
        """
        self._shutdown(_abi.FERRY_UNTIL_READ if until_read else _abi.FERRY_UNTIL_ARRIVED)

    def _shutdown(self, until: int) -> None:
        self._ioctl("shut down", _abi.FERRY_CMD_SHUTDOWN, sized(_abi.ferry_shutdown, until=until))


class Listener(_Addressed):
    """From `listen`."""

    def add_address(self, address: Address) -> None:
        """Listens there too, for the further paths of sessions. Port 0 is the listener's own."""
        request = sized(_abi.ferry_path, local=_resolve_one(address))
        self._ioctl(f"listen on {address!r}", _abi.FERRY_CMD_ADD_PATH, request)

    def peek_request(self) -> Request:
        """Waits for the oldest request, and leaves it in the queue."""
        raw = sized(_abi.ferry_addresses)
        self._ioctl("wait for a request", _abi.FERRY_CMD_GET_REQUEST, raw)
        data = private_bytes(raw.private_data)
        return Request(raw.request, _from_raw(raw.local), _from_raw(raw.peer), data)

    def accept(
        self, request: Request | None = None, *, private_data: bytes | str = b""
    ) -> AddressedConnection:
        """Accepts `request`, or waits for the oldest.

        `private_data` has up to 172 bytes, or 156 for a session.
        """
        answer = _answer(request, private_data)
        return AddressedConnection(self._ioctl("accept", _abi.FERRY_CMD_ACCEPT, answer))

    def reject(self, request: Request | None = None, *, reason: bytes | str = b"") -> None:
        """Rejects `request`, or waits for the oldest. `reason` has up to 148 bytes."""
        self._ioctl("reject", _abi.FERRY_CMD_REJECT, _answer(request, reason))


def connect(
    address: Address,
    config: Config | None = None,
    *,
    raw: bool = False,
    session: bool = False,
    timeout_ms: int = 0,
    private_data: bytes | str = b"",
    traffic_class: int | str | None = None,
    blocking: bool = True,
) -> AddressedConnection:
    """Connects, on the paced wire if the peer is Ferry too and neither side asks for `raw`.

    With `session` at both ends, it outlives the loss of its link and delivers each message once.

    `private_data` has up to 32 bytes, or 56 with `raw`. Without `blocking`, this returns once the
    name is resolved and an attempt is under way: wait until it is writable, then `finish_connect`.

    `traffic_class` is the IP header's DSCP and ECN byte, or on InfiniBand the QoS class. The
    service level follows from it, and None leaves the port's default.
    """
    request = dial_request(
        config,
        raw=raw,
        session=session,
        timeout_ms=timeout_ms,
        private_data=private_data,
        traffic_class=traffic_class,
    )
    return _first_that_works(address, lambda peer: dial(address, peer, request, blocking))


def dial_request(
    config: Config | None,
    *,
    raw: bool = False,
    session: bool = False,
    timeout_ms: int = 0,
    private_data: bytes | str = b"",
    traffic_class: int | str | None = None,
) -> _abi.ferry_dial:
    request = sized(
        _abi.ferry_dial,
        flags=_wire_flags(config, raw, session),
        config=raw_config(config),
        timeout_ms=number("timeout_ms", timeout_ms),
        private_data=_private(private_data),
    )
    _set_traffic_class(request, traffic_class)
    return request


def dial(
    address: Address, peer: _abi.ferry_address, request: _abi.ferry_dial, blocking: bool
) -> AddressedConnection:
    request.peer = peer
    connection = AddressedConnection()
    with connection._closing_on_error(), suppress(BlockingIOError):
        connection.setblocking(blocking)
        connection._ioctl(f"connect to {address!r}", _abi.FERRY_CMD_DIAL, request)
    return connection


def listen(
    address: Address,
    config: Config | None = None,
    *,
    raw: bool = False,
    session: bool = False,
    queue_length: int = 0,
    shared: bool = False,
    shared_connections: int = 0,
    shared_buffers: int = 0,
    traffic_class: int | str | None = None,
) -> Listener:
    """Listens on one address, or on "0.0.0.0" or "::". Port 0 takes any free port.

    With `session`, each client that asks for a session gets one.

    If it is `shared`, up to `shared_connections` paced connections borrow from one pool of
    `shared_buffers` receive buffers, so that idle ones cost little. 0 asks for the default.

    `traffic_class` is the DSCP and ECN byte of what its connections send. None follows each client.
    """
    if (shared_connections or shared_buffers) and not shared:
        raise ValueError("shared_connections and shared_buffers need shared=True")
    if session and shared:
        raise ValueError("session=True does not go with shared=True")
    request = sized(
        _abi.ferry_listen,
        flags=_wire_flags(config, raw, session) | shared * _abi.FERRY_SHARED,
        config=raw_config(config),
        queue_length=number("queue_length", queue_length),
        shared_connections=number("shared_connections", shared_connections),
        shared_buffers=number("shared_buffers", shared_buffers),
    )
    _set_traffic_class(request, traffic_class)

    def attempt(local: _abi.ferry_address) -> Listener:
        request.local = local
        listener = Listener()
        with listener._closing_on_error():
            listener._ioctl(f"listen on {address!r}", _abi.FERRY_CMD_LISTEN, request)
        return listener

    return _first_that_works(address, attempt)


def resolve(address: Address) -> list[_abi.ferry_address]:
    host, port = _values.host("host", address[0]), number("port", address[1], 16)
    if not isinstance(host, str):
        zone = _values.zone("host", address[0]) * host.is_link_local
        return [_abi.ferry_address(ip=tuple(host.packed), port=port, scope_id=zone)]
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        raise socket.gaierror(error.errno, f"cannot resolve {host!r}: {error.strerror}") from None
    return [
        _abi.ferry_address(
            ip=tuple(_values.gid("host", ip).packed),
            port=port,
            scope_id=flow_and_scope[1] if flow_and_scope else 0,
        )
        for *_, (ip, _, *flow_and_scope) in found
    ]


def _resolve_one(address: Address) -> _abi.ferry_address:
    found = {_from_raw(raw)[0]: raw for raw in resolve(address)}
    if len(found) > 1:
        raise ValueError(f"host: {address[0]} has the addresses {' and '.join(found)}; write which")
    return next(iter(found.values()))


def furthest(errors: list[Error]) -> Error:
    """A name often has addresses off the RDMA fabric too, and their errors say the least."""
    return min(errors, key=lambda error: error.errno in (errno.EADDRNOTAVAIL, errno.ENETUNREACH))


def _first_that_works(address: Address, attempt: Callable[[_abi.ferry_address], _File]) -> _File:
    errors = []
    for raw in resolve(address):
        try:
            return attempt(raw)
        except Error as error:
            errors.append(error)
    raise furthest(errors)


def _wire_flags(config: Config | None, raw: bool, session: bool) -> int:
    if session and raw:
        raise ValueError("session=True does not go with raw=True")
    if config and (config.window or config.outage_ms) and not session:
        raise ValueError("window and outage_ms need session=True")
    return raw * _abi.FERRY_RAW | session * _abi.FERRY_SESSION


def _set_traffic_class(
    request: _abi.ferry_dial | _abi.ferry_listen, value: int | str | None
) -> None:
    if value is not None:
        request.flags |= _abi.FERRY_SET_TRAFFIC_CLASS
        request.traffic_class = number("traffic_class", value, 8)


def _answer(request: Request | None, private_data: bytes | str) -> _abi.ferry_answer:
    which = request.number if request else 0
    return sized(_abi.ferry_answer, request=which, private_data=_private(private_data))


def _private(data: bytes | str) -> _abi.ferry_private:
    data = data.encode() if isinstance(data, str) else data
    # The kernel refuses a length past the field, and names the limit.
    return _abi.ferry_private(length=len(data), data=tuple(data[: _abi.FERRY_PRIVATE_SIZE]))


def _known(raw: _abi.ferry_address) -> Address | None:
    return _from_raw(raw) if any(bytes(raw)) else None


def _from_raw(raw: _abi.ferry_address) -> Address:
    ip = _values.ip_of(IPv6Address(bytes(raw.ip)))
    return f"{ip}%{raw.scope_id}" if raw.scope_id else str(ip), raw.port
