# SPDX-License-Identifier: GPL-2.0
"""Messages, on a connection of either kind."""

import ctypes
import errno
import mmap
import os
import select
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import IO, Any, NamedTuple

from . import _abi
from ._errors import Error, new
from ._file import PATH, sized
from ._memory import Buffer, DmaBufRegion, Region, RemoteMemory, address_of, copying, writable_view
from ._values import number

_BATCH_BYTES = 4 << 20


class IoMode(IntEnum):
    """How a connection gives and takes its data. Each end chooses for itself."""

    MESSAGES = _abi.FERRY_IO_MESSAGES
    STREAM = _abi.FERRY_IO_STREAM
    ZERO_COPY = _abi.FERRY_IO_ZERO_COPY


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
    io_mode: IoMode = IoMode.MESSAGES
    window: int | str = 0
    """For a session: the bytes that are kept until the peer confirms them. Default 1 MiB."""
    outage_ms: int = 0
    """For a session: raise TimeoutError when no path has been up this long. Default 10 minutes."""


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


def check_most(most: int) -> None:
    if not 1 <= most <= _abi.FERRY_MAX_BATCH:
        raise ValueError(f"most: expected 1 to {_abi.FERRY_MAX_BATCH}")


def immediate_of(event: _abi.ferry_event) -> int | None:
    return event.value if event.flags & _abi.FERRY_WITH_IMMEDIATE else None


class Overrun(OSError):
    """The peer has written over some of these `messages` in their region, before they were read."""

    def __init__(self, messages: list[Message]) -> None:
        problem = "the peer has written over frames that were not yet read; use ferry.Capture"
        super().__init__(errno.ENOBUFS, problem)
        self.messages = messages


class Connection(RemoteMemory):
    """Carries whole messages. Threads may share it."""

    def __init__(self, fd: int | None = None) -> None:
        super().__init__(fd)
        self._batch_lock = threading.Lock()
        # Arrivals with no bytes, which `_check_room` has had to look at.
        self._ahead: list[Message] = []
        self._has_inbox = False

    def send(self, message: Buffer, *, immediate: int | str | None = None) -> None:
        """Queues one message, and waits while the backlog is full.

        An empty one is sent only if it has an `immediate` value. A byte stream takes any length,
        and once it has taken a part this waits to queue the rest, also without blocking.
        """
        if immediate is None:
            rest = self._send_some(message)
            while rest:
                self._poll(select.POLLOUT)
                with suppress(BlockingIOError):
                    rest = self._send_some(rest)
        else:
            data = memoryview(message).tobytes()
            op = copying(_abi.FERRY_OP_SEND, data, immediate)
            self._submit(op, wait=os.get_blocking(self.fileno()))

    def _send_some(self, message: Buffer) -> memoryview | None:
        """Returns what a byte stream has left."""
        with self._explaining("send"):
            taken = os.write(self.fileno(), message)
        view = memoryview(message)
        return view.cast("B")[taken:] if taken < view.nbytes else None

    def makefile(self, mode: str = "r", **options: Any) -> IO[Any]:
        """A byte stream as a file to read or to write, with the arguments of `open`.

        It keeps the connection open. Closing it is no end: flush it, and then call `shutdown`.
        """
        if self._status().config.io_mode != IoMode.STREAM:
            raise ValueError("the connection is no byte stream; set io_mode in its Config")
        return open(PATH, mode, opener=lambda *_: os.dup(self.fileno()), **options)

    def send_from(
        self,
        region: Region | DmaBufRegion,
        length: int | str,
        *,
        offset: int | str = 0,
        immediate: int | str | None = None,
    ) -> None:
        """As `send`, with no copy. The bytes must stay as they are until `flush` has returned."""
        op = copying(_abi.FERRY_OP_SEND, b"", immediate)
        op.local = _abi.ferry_segment(
            region=region.handle,
            length=number("length", length, is_size=True),
            offset=number("offset", offset, 64, is_size=True),
        )
        self._submit(op, wait=os.get_blocking(self.fileno()))

    def recv(self) -> bytes:
        """Waits for one message. Returns b"" at the end of the input.

        A message with no bytes, or a WRITE with an immediate value, raises OSError with ENOMSG and
        stays for `recv_message` or `recv_batch`.
        """
        self._check_order()
        with self._explaining("receive"):
            return os.read(self.fileno(), self._buffer_size)

    def recv_into(self, buffer: Buffer) -> int:
        """As `recv`, but returns the length. One that does not fit raises EMSGSIZE, and stays."""
        view = writable_view(buffer)
        if not view:
            raise ValueError("buffer: it is empty")
        self._check_order()
        with self._explaining("receive"):
            return os.readv(self.fileno(), [view])

    def __iter__(self) -> Iterator[bytes]:
        """Gives what `recv` does, until the end."""
        return iter(self.recv, b"")

    def recv_message(self) -> Message | None:
        """As `recv_batch`, for one message with its immediate value. Returns None at the end."""
        return next(iter(self.recv_batch(1)), None)

    def recv_batch(self, most: int = 256) -> list[Message]:
        """Waits for one message, and returns up to `most`. The list is empty at the end.

        It raises Overrun if the WRITEs that wait are more than the regions hold.
        """
        check_most(most)
        self._check_mode()
        with self._batch_lock:
            messages = self._ahead[:most] or self._reap(most, len(self._batch_data))
            del self._ahead[:most]
            self._check_room(messages)
            return messages

    def _reap_events(self, most: int, data: int, room: int, flags: int) -> list[_abi.ferry_event]:
        events = (_abi.ferry_event * most)()
        reap = sized(
            _abi.ferry_reap,
            flags=flags,
            events=ctypes.addressof(events),
            event_size=ctypes.sizeof(_abi.ferry_event),
            capacity=most,
            data=data,
            data_size=room,
        )
        count = self._ioctl("receive", _abi.FERRY_CMD_REAP, reap)
        # The events of failed operations come first, and alone would look like the end.
        while events[count - 1].kind == _abi.FERRY_EVENT_DONE:
            count = self._ioctl("receive", _abi.FERRY_CMD_REAP, reap)
        return events[:count]

    def _reap(self, most: int, room: int, flags: int = 0) -> list[Message]:
        messages, data = [], self._batch_data
        for event in self._reap_events(most, address_of(data), room, flags):
            immediate = immediate_of(event)
            if event.kind == _abi.FERRY_EVENT_MESSAGE:
                payload = data[event.offset : event.offset + event.length]
                messages.append(Message(payload, immediate, None))
            elif event.kind == _abi.FERRY_EVENT_WRITTEN:
                messages.append(Message(b"", immediate, event.length))
        return messages

    def _check_room(self, messages: list[Message]) -> None:
        def room() -> int:
            return self._writable_bytes - sum(each.written or 0 for each in messages + self._ahead)

        lengths = [message.written for message in messages if message.written]
        if not lengths or not self._writable_bytes:
            return
        status = self._status()
        unread = 0 if status.next_message_size else status.unread_messages
        # Only its event tells a WRITE's length, or a WRITE from an empty SEND.
        while 0 <= room() < unread * min(lengths):
            most = min(unread, _abi.FERRY_MAX_BATCH)
            unread -= most
            # A message with bytes stays, and so does an error.
            with suppress(Error, BlockingIOError):
                self._ahead += self._reap(most, 0, _abi.FERRY_DONT_WAIT)
        if room() < 0:
            raise Overrun(messages)

    def _check_mode(self) -> None:
        if self._is_zero_copy:
            problem = "with IoMode.ZERO_COPY, messages come only through an Inbox"
            raise new(errno.EOPNOTSUPP, f"cannot receive: {problem}")

    def _check_order(self) -> None:
        self._check_mode()
        if self._ahead:
            raise self._error("receive", errno.ENOMSG)

    def flush(self) -> None:
        """Waits until every earlier send has completed, and raises if one has failed."""
        self._sync("deliver the messages")

    @cached_property
    def _buffer_size(self) -> int:
        return int(self._status().config.max_message)

    @cached_property
    def _is_zero_copy(self) -> bool:
        return bool(self._status().config.io_mode == IoMode.ZERO_COPY)

    @cached_property
    def _batch_data(self) -> mmap.mmap:
        return mmap.mmap(-1, max(_BATCH_BYTES, self._buffer_size), mmap.MAP_PRIVATE)
