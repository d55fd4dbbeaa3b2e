# SPDX-License-Identifier: GPL-2.0
"""Connections by address, through rdma_cm, on RoCE, InfiniBand or iWARP."""

import socket
from collections.abc import Callable
from ipaddress import IPv6Address
from typing import TypeVar

from . import _abi, _values
from ._connection import Config, Connection, raw_config
from ._file import File, sized
from ._values import number

Address = tuple[str, int]
"""A host name or an IP address, and a port."""

_File = TypeVar("_File", bound=File)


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

    def shutdown(self, *, until_read: bool = False) -> None:
        """Ends our direction, and waits until the peer's kernel has it all, or has it read.

        A Ferry peer takes a close with no shutdown for a cut transfer. The raw wire has none.
        """
        until = _abi.FERRY_UNTIL_READ if until_read else _abi.FERRY_UNTIL_ARRIVED
        self._ioctl("shut down", _abi.FERRY_CMD_SHUTDOWN, sized(_abi.ferry_shutdown, until=until))


class Listener(_Addressed):
    """From `listen`."""

    def accept(self) -> AddressedConnection:
        """Waits for the oldest request."""
        answer = sized(_abi.ferry_answer)
        return AddressedConnection(self._ioctl("accept", _abi.FERRY_CMD_ACCEPT, answer))


def connect(
    address: Address, config: Config | None = None, *, raw: bool = False, timeout_ms: int = 0
) -> AddressedConnection:
    """Connects, on the paced wire if the peer is Ferry too and neither side asks for `raw`."""
    dial = sized(
        _abi.ferry_dial,
        flags=raw * _abi.FERRY_RAW,
        config=raw_config(config),
        timeout_ms=number("timeout_ms", timeout_ms),
    )

    def attempt(connection: File, peer: _abi.ferry_address) -> None:
        dial.peer = peer
        connection._ioctl(f"connect to {address!r}", _abi.FERRY_CMD_DIAL, dial)

    return _first_that_works(address, AddressedConnection, attempt)


def listen(
    address: Address, config: Config | None = None, *, raw: bool = False, queue_length: int = 0
) -> Listener:
    """Listens on one address, or on "0.0.0.0" or "::". Port 0 takes any free port."""
    request = sized(
        _abi.ferry_listen,
        flags=raw * _abi.FERRY_RAW,
        config=raw_config(config),
        queue_length=number("queue_length", queue_length),
    )

    def attempt(listener: File, local: _abi.ferry_address) -> None:
        request.local = local
        listener._ioctl(f"listen on {address!r}", _abi.FERRY_CMD_LISTEN, request)

    return _first_that_works(address, Listener, attempt)


def _first_that_works(
    address: Address, kind: type[_File], attempt: Callable[[File, _abi.ferry_address], None]
) -> _File:
    host, port = address[0], number("port", address[1], 16)
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        raise socket.gaierror(error.errno, f"cannot resolve {host!r}: {error.strerror}") from None
    errors = []
    for *_, (ip, _, *flow_and_scope) in found:
        raw = _abi.ferry_address(ip=tuple(_values.gid("host", ip).packed), port=port)
        raw.scope_id = flow_and_scope[1] if flow_and_scope else 0
        file = kind()
        try:
            with file._closing_on_error():
                attempt(file, raw)
        except OSError as error:
            errors.append(error)
        else:
            return file
    raise errors[-1]


def _from_raw(raw: _abi.ferry_address) -> Address:
    ip = _values.ip_of(IPv6Address(bytes(raw.ip)))
    return f"{ip}%{raw.scope_id}" if raw.scope_id else str(ip), raw.port
