# SPDX-License-Identifier: GPL-2.0
"""Messages and regions, on a connection of either kind."""

import ctypes
import errno
import mmap
import os
import threading
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from . import _abi
from ._file import File, sized
from ._values import number

_BATCH_BYTES = 4 << 20


@dataclass(frozen=True, kw_only=True)
class Config:
    """Sizes and times, as in `struct ferry_config`. 0 asks for the default."""

    max_message: int | str = 0
    send_depth: int | str = 0
    recv_depth: int | str = 0
    backlog: int | str = 0
    poll_budget: int | str = 0
    idle_timeout_ms: int = 0
    """A receive that has waited this long raises TimeoutError, and the connection lives on."""
    linger_ms: int = 0
    """By default a closed connection delivers for as long as its peer lives."""
    peer_timeout_ms: int = 0
    busy_poll_us: int = 0


def raw_config(config: Config | None) -> _abi.ferry_config:
    fields = vars(config or Config()).items()
    return _abi.ferry_config(
        **{
            name: number(name, value, is_size=not name.endswith(("_ms", "_us")))
            for name, value in fields
        }
    )


class Message(NamedTuple):
    """What `recv_batch` returns for each SEND, and for each WRITE with an immediate value."""

    data: bytes
    """Empty for a WRITE, whose bytes are in the region."""
    immediate: int | None
    written: int | None
    """The length of a WRITE, and None for a SEND."""


class Overrun(OSError):
    """The peer has written over some of these `messages` in their region, before they were read."""

    def __init__(self, messages: list[Message]) -> None:
        problem = "the peer has written over frames that were not yet read; use ferry.Capture"
        super().__init__(errno.ENOBUFS, problem)
        self.messages = messages


@dataclass(frozen=True)
class Region:
    """Memory that the peer reaches at the addresses from `base` on, with the key `rkey`."""

    memory: mmap.mmap
    base: int
    rkey: int
    handle: int


class Connection(File):
    """Carries whole messages. Threads may share it."""

    def __init__(self, fd: int | None = None) -> None:
        super().__init__(fd)
        self._batch_lock = threading.Lock()
        self._writable_bytes = 0

    def send(self, message: bytes | bytearray | memoryview) -> None:
        """Queues one message, and waits while the backlog is full. An empty one is not sent."""
        with self._explaining("send"):
            os.write(self.fileno(), message)

    def recv(self) -> bytes:
        """Waits for one message. Returns b"" at the end of the input.

        A message with no bytes, or a WRITE with an immediate value, raises OSError with ENOMSG and
        stays for `recv_batch`.
        """
        with self._explaining("receive"):
            return os.read(self.fileno(), self._buffer_size)

    def recv_batch(self, most: int = 256) -> list[Message]:
        """Waits for one message, and returns up to `most`. The list is empty at the end.

        It raises Overrun if the WRITEs that wait are more than the regions hold.
        """
        if not 1 <= most <= _abi.FERRY_MAX_BATCH:
            raise ValueError(f"most: expected 1 to {_abi.FERRY_MAX_BATCH}")
        events = (_abi.ferry_event * most)()
        with self._batch_lock:
            data = self._batch_data
            reap = sized(
                _abi.ferry_reap,
                events=ctypes.addressof(events),
                event_size=ctypes.sizeof(_abi.ferry_event),
                capacity=most,
                data=_address_of(data),
                data_size=len(data),
            )
            messages = []
            for event in events[: self._ioctl("receive", _abi.FERRY_CMD_REAP, reap)]:
                immediate = event.value if event.flags & _abi.FERRY_WITH_IMMEDIATE else None
                if event.kind == _abi.FERRY_EVENT_MESSAGE:
                    payload = data[event.offset : event.offset + event.length]
                    messages.append(Message(payload, immediate, None))
                elif event.kind == _abi.FERRY_EVENT_WRITTEN:
                    messages.append(Message(b"", immediate, event.length))
            self._check_room(messages)
            return messages

    def _check_room(self, messages: list[Message]) -> None:
        lengths = [message.written for message in messages if message.written]
        if lengths:
            status = self._status()
            unread = 0 if status.next_message_size else status.unread_messages
            if sum(lengths) + unread * min(lengths) > self._writable_bytes > 0:
                raise Overrun(messages)

    def flush(self) -> None:
        """Waits until every earlier send has completed, and raises if one has failed."""
        with self._explaining("deliver the messages"):
            os.fsync(self)

    def register(
        self,
        length: int | str,
        *,
        base: int | str | None = None,
        read: bool = False,
        write: bool = False,
    ) -> Region:
        """Makes `length` zeroed bytes that the peer may `read` or `write`.

        A chosen `base` must be a multiple of the page size.
        """
        length = number("length", length, 64, is_size=True)
        if not 1 <= length <= _abi.FERRY_MAX_REGION:
            raise ValueError(f"length: expected 1 to {_abi.FERRY_MAX_REGION} bytes")
        # Shared, so that after a fork both processes still see the pages that are pinned.
        memory = mmap.mmap(-1, length, mmap.MAP_SHARED)
        region = sized(_abi.ferry_region, address=_address_of(memory), length=length)
        region.flags = read * _abi.FERRY_REMOTE_READ | write * _abi.FERRY_REMOTE_WRITE
        if base is not None:
            region.flags |= _abi.FERRY_SET_BASE
            region.base = number("base", base, 64, is_size=True)
        self._ioctl("register memory", _abi.FERRY_CMD_REGISTER, region)
        self._writable_bytes += write * length
        return Region(memory, region.base, region.rkey, region.handle)

    def revoke(self, region: Region) -> None:
        """Ends the peer's access, as closing does. The memory stays readable."""
        revoke = sized(_abi.ferry_revoke, handle=region.handle)
        self._ioctl("revoke the region", _abi.FERRY_CMD_REVOKE, revoke)

    @cached_property
    def _buffer_size(self) -> int:
        return int(self._status().config.max_message)

    @cached_property
    def _batch_data(self) -> mmap.mmap:
        return mmap.mmap(-1, max(_BATCH_BYTES, self._buffer_size), mmap.MAP_PRIVATE)


def _address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))
