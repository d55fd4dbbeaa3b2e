# SPDX-License-Identifier: GPL-2.0
"""Receive buffers that the adapter fills and the program then reads in place."""

import ctypes
import errno
import mmap
import weakref
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from . import _abi, _errors
from ._connection import Connection, check_most, immediate_of
from ._file import sized
from ._values import number

# No two buffers share a cache line.
_ALIGNMENT = 128
_ENDED = (_abi.FERRY_STATE_DRAINING, _abi.FERRY_STATE_FAILED)


class Delivery(NamedTuple):
    """As `Message`, with the bytes where the adapter has put them."""

    data: memoryview
    """Its buffer is used again only once this, and each view or array made of it, is gone."""
    immediate: int | None
    written: int | None


class _Buffer(NamedTuple):
    memory: mmap.mmap
    handle: int
    offset: int


class Inbox:
    """Keeps the receives of a connection with `IoMode.ZERO_COPY` posted, and lends the filled ones.

    It pins `recv_depth` buffers of `max_message` bytes until the connection is closed. On a fixed
    connection, make it before connecting.
    """

    def __init__(self, connection: Connection) -> None:
        config = connection._status().config
        if config.io_mode != _abi.FERRY_IO_ZERO_COPY:
            raise ValueError("connection: an Inbox needs Config(io_mode=IoMode.ZERO_COPY)")
        self._connection = connection
        self._size, self._depth = int(config.max_message), int(config.recv_depth)
        # A buffer's tag is its place here.
        self._buffers: list[_Buffer] = []
        self._idle: deque[int] = deque()
        self._posted: set[int] = set()
        self._was_cancelled = False
        with connection._batch_lock:
            if connection._has_inbox:
                raise ValueError("connection: it has an Inbox already")
            self._grow(self._depth)
            connection._has_inbox = True
            self._post()

    def grow(self, count: int | str) -> None:
        """Pins `count` more buffers, to stand in for those that you hold."""
        with self._connection._batch_lock:
            self._grow(number("count", count))

    def post(self) -> None:
        """Posts the buffers that have come back, as a receive does. Call it before you `poll`."""
        with self._connection._batch_lock:
            self._post()

    def __iter__(self) -> Iterator[Delivery]:
        """Gives what `recv_message` does, until the end."""
        return iter(self.recv_message, None)

    def recv_message(self) -> Delivery | None:
        """As `recv_batch`, for one. Returns None at the end."""
        return next(iter(self.recv_batch(1)), None)

    def recv_batch(self, most: int = 256) -> list[Delivery]:
        """Waits for one message, and returns up to `most`. The list is empty at the end.

        If none can come because you hold the buffers, it raises EDEADLK. After a reset, receive
        until that fails, so that the cancelled receives are posted again before you connect.
        """
        check_most(most)
        with self._connection._batch_lock:
            while True:
                events = self._reap(most)
                deliveries = [each for each in map(self._deliver, events) if each]
                if deliveries or events[-1].kind == _abi.FERRY_EVENT_END:
                    return deliveries

    def _reap(self, most: int) -> list[_abi.ferry_event]:
        self._post()
        is_starved = self._is_starved()
        try:
            return self._connection._reap_events(most, 0, 0, is_starved * _abi.FERRY_DONT_WAIT)
        except BlockingIOError:
            if not is_starved:
                raise
        problem = "the program holds the buffers; let go of some views, or grow the Inbox"
        raise _errors.new(errno.EDEADLK, f"cannot receive: {problem}")

    def _deliver(self, event: _abi.ferry_event) -> Delivery | None:
        if event.kind not in (_abi.FERRY_EVENT_RECEIVED, _abi.FERRY_EVENT_WRITTEN):
            return None
        self._posted.remove(event.tag)
        if event.error or event.kind == _abi.FERRY_EVENT_WRITTEN:
            self._idle.append(event.tag)
            self._was_cancelled |= bool(event.error)
            written = Delivery(memoryview(b""), immediate_of(event), event.length)
            return None if event.error else written
        memory, _, offset = self._buffers[event.tag]
        # Every view of the message keeps this alive.
        loan = (ctypes.c_ubyte * self._size).from_buffer(memory, offset)
        weakref.finalize(loan, self._idle.append, event.tag)
        return Delivery(memoryview(loan).cast("B")[: event.length], immediate_of(event), None)

    def _grow(self, count: int) -> None:
        stride = -(-self._size // _ALIGNMENT) * _ALIGNMENT
        if not 1 <= count <= _abi.FERRY_MAX_REGION // stride:
            most = _abi.FERRY_MAX_REGION // stride
            raise ValueError(f"expected 1 to {most} buffers of {self._size} bytes at a time")
        region = self._connection._register(count * stride, _abi.FERRY_LOCAL_WRITE, 0)
        first = len(self._buffers)
        self._buffers += (_Buffer(region.memory, region.handle, at * stride) for at in range(count))
        self._idle.extend(range(first, first + count))

    def _post(self) -> None:
        # A connection that drains would cancel them again, and keep `recv_batch` spinning.
        self._was_cancelled = self._was_cancelled and self._has_ended()
        if self._was_cancelled:
            return
        while count := min(len(self._idle), self._depth - len(self._posted), _abi.FERRY_MAX_BATCH):
            # Booked first, so that an interruption cannot have a buffer posted twice.
            tags = [self._idle.popleft() for _ in range(count)]
            self._posted.update(tags)
            try:
                taken = self._submit(tags)
            except (_errors.Error, BlockingIOError):
                self._take_back(tags)
                # The reaps tell of an end, after the messages that came before it.
                if self._has_ended():
                    return
                raise
            self._take_back(tags[taken:])

    def _has_ended(self) -> bool:
        return self._connection._status().state in _ENDED

    def _take_back(self, tags: list[int]) -> None:
        self._posted.difference_update(tags)
        self._idle.extend(tags)

    def _submit(self, tags: list[int]) -> int:
        ops = (_abi.ferry_op * len(tags))()
        for op, tag in zip(ops, tags, strict=True):
            _, handle, offset = self._buffers[tag]
            op.opcode, op.tag = _abi.FERRY_OP_RECEIVE, tag
            op.local = _abi.ferry_segment(region=handle, length=self._size, offset=offset)
        size, at = ctypes.sizeof(_abi.ferry_op), ctypes.addressof(ops)
        request = sized(_abi.ferry_submit, ops=at, op_size=size, count=len(ops))
        return self._connection._ioctl("post receives", _abi.FERRY_CMD_SUBMIT, request)

    def _is_starved(self) -> bool:
        """Whether too few receives are posted for the peer to send."""
        if len(self._posted) > _abi.FERRY_SPARE_RECEIVES or len(self._posted) == self._depth:
            return False
        status = self._connection._status()
        is_too_few = not self._posted or status.wire == _abi.FERRY_WIRE_PACED
        return is_too_few and status.state not in _ENDED
