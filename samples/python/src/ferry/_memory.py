# SPDX-License-Identifier: GPL-2.0
"""Regions that the peer reaches, and our own READs, WRITEs and atomics.

Operations are submitted with FERRY_QUIET and awaited with fsync. So they take nothing from the
receive side, and leave no event that a later call could mistake for its own.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import select
import sys
import time
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _abi
from ._errors import REGISTER_DMABUF, Error
from ._file import File, sized
from ._values import number

if TYPE_CHECKING:
    from _typeshed import FileDescriptorLike as FileDescriptorLike
    from typing_extensions import Buffer as Buffer
else:
    Buffer = FileDescriptorLike = Any

Steps = Generator[tuple[_abi.ferry_op, bool], None, None]
"""The operations of one call, and for each whether it must end before the next step."""

ACTIONS = {
    _abi.FERRY_OP_SEND: "send",
    _abi.FERRY_OP_WRITE: "write the peer's memory",
    _abi.FERRY_OP_READ: "read the peer's memory",
    _abi.FERRY_OP_FETCH_ADD: "add to the peer's word",
    _abi.FERRY_OP_COMPARE_SWAP: "swap the peer's word",
}
_BOUNCE_BYTES = 64 << 10


@dataclass(frozen=True)
class Region:
    """Memory that the peer reaches at the addresses from `base` on, with the key `rkey`."""

    memory: mmap.mmap
    base: int
    rkey: int
    handle: int


@dataclass(frozen=True)
class DmaBufRegion:
    """`length` bytes of a dma-buf, which the peer reaches as it does a `Region`."""

    length: int
    base: int
    rkey: int
    handle: int


Local: TypeAlias = "Buffer | DmaBufRegion"
"""Our side of a READ or a WRITE."""


class RemoteMemory(File):
    """The one-sided half of a connection.

    Its operations wait for their end, also without blocking. One that is interrupted may still take
    effect, in whole or in part, and does so before any later one.
    """

    def __init__(self, fd: int | None = None) -> None:
        super().__init__(fd)
        self._writable_bytes = 0
        # By process, since a forked child shares the pages.
        # Each has the count of lost paths from before it was made.
        self._idle_bounces: dict[int, list[tuple[Region, int]]] = {}

    def register(
        self,
        length: int | str,
        *,
        base: int | str | None = None,
        read: bool = False,
        write: bool = False,
        atomic: bool = False,
    ) -> Region:
        """Makes `length` zeroed bytes that the peer may `read`, `write` or use an `atomic` on.

        A chosen `base` must be a multiple of the page size.
        """
        length = _region_length(length)
        region = self._register(length, *_grant(base, read, write, atomic))
        self._writable_bytes += write * length
        return region

    def register_dmabuf(
        self,
        fd: FileDescriptorLike,
        length: int | str | None = None,
        *,
        offset: int | str = 0,
        base: int | str | None = None,
        read: bool = False,
        write: bool = False,
        atomic: bool = False,
    ) -> DmaBufRegion:
        """As `register`, for `length` bytes of a dma-buf from `offset`, or all up to its end.

        `fd` may be closed afterwards. `read_into` and `write` take the result, and then copy
        nothing. A chosen `base` must be as far into a page as `offset` is.
        """
        fd = number("fd", fd if isinstance(fd, int) else fd.fileno(), 31)
        offset = number("offset", offset, 64, is_size=True)
        # With nothing there, the kernel's refusal says why.
        length = _region_length(max(os.fstat(fd).st_size - offset, 1) if length is None else length)
        flags, base = _grant(base, read, write, atomic)
        if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDWR:
            flags |= _abi.FERRY_LOCAL_WRITE
        region = sized(_abi.ferry_region, dmabuf=fd, address=offset, length=length, base=base)
        region.flags = flags | _abi.FERRY_FROM_DMABUF
        self._ioctl(REGISTER_DMABUF, _abi.FERRY_CMD_REGISTER, region)
        self._writable_bytes += write * length
        return DmaBufRegion(length, region.base, region.rkey, region.handle)

    def revoke(self, region: Region | DmaBufRegion) -> None:
        """Ends the peer's access, as closing does. The memory stays readable."""
        revoke = sized(_abi.ferry_revoke, handle=region.handle)
        self._ioctl("revoke the region", _abi.FERRY_CMD_REVOKE, revoke)

    def read(self, address: int | str, length: int | str, *, rkey: int | str) -> bytes:
        """Returns up to 1 GiB of the peer's memory."""
        buffer = read_buffer(length)
        self.read_into(address, buffer, rkey=rkey)
        return bytes(buffer)

    def read_into(self, address: int | str, buffer: Local, *, rkey: int | str) -> None:
        """Fills `buffer` from the peer's memory, with one READ for each 64 KiB."""
        self._run(self._reading(address, buffer, rkey))

    def write(
        self,
        address: int | str,
        data: Local,
        *,
        rkey: int | str,
        immediate: int | str | None = None,
    ) -> None:
        """Stores `data` in the peer's memory, with one WRITE for each max_message bytes.

        An `immediate` value goes with the last of them, and tells the peer's program.
        """
        self._run(self._writing(address, data, rkey, immediate))

    def fetch_add(self, address: int | str, addend: int | str, *, rkey: int | str) -> int:
        """Adds to the peer's 64-bit word, modulo 2**64, and returns its earlier value."""
        earlier = bytearray(8)
        self._run(self._atomic(address, rkey, earlier, addition(addend)))
        return int.from_bytes(earlier, sys.byteorder)

    def compare_swap(
        self, address: int | str, expected: int | str, new: int | str, *, rkey: int | str
    ) -> int:
        """Stores `new` in the peer's word if that is `expected`, and returns its earlier value."""
        earlier = bytearray(8)
        self._run(self._atomic(address, rkey, earlier, swap(expected, new)))
        return int.from_bytes(earlier, sys.byteorder)

    def _reading(self, address: int | str, buffer: Local, rkey: int | str) -> Steps:
        if isinstance(buffer, DmaBufRegion):
            yield from _direct(_abi.FERRY_OP_READ, address, buffer, rkey, _BOUNCE_BYTES, None)
            return
        view = writable_view(buffer)
        address, rkey = _place(address, len(view), rkey)
        for start in range(0, len(view), _BOUNCE_BYTES):
            op = _abi.ferry_op(opcode=_abi.FERRY_OP_READ, remote_address=address + start, rkey=rkey)
            yield from self._fetching(op, view[start : start + _BOUNCE_BYTES])

    def _writing(
        self, address: int | str, data: Local, rkey: int | str, immediate: int | str | None
    ) -> Steps:
        most = self._status().config.max_message
        immediate = None if immediate is None else number("immediate", immediate)
        if isinstance(data, DmaBufRegion):
            yield from _direct(_abi.FERRY_OP_WRITE, address, data, rkey, most, immediate)
            return
        view = memoryview(data).cast("B")
        address, rkey = _place(address, len(view), rkey)
        for start in range(0, len(view) or 1, most):
            is_last = start + most >= len(view)
            piece = bytes(view[start : start + most])
            op = copying(_abi.FERRY_OP_WRITE, piece, immediate if is_last else None)
            op.remote_address, op.rkey = address + start, rkey
            # Behind an interrupted READ, which must not see these bytes.
            op.flags |= (start == 0) * _abi.FERRY_FENCE
            yield op, is_last

    def _atomic(
        self, address: int | str, rkey: int | str, earlier: bytearray, op: _abi.ferry_op
    ) -> Steps:
        op.remote_address, op.rkey = _place(address, len(earlier), rkey)
        if op.remote_address % 8:
            raise ValueError("address: an atomic needs a multiple of 8")
        yield from self._fetching(op, memoryview(earlier))

    def _fetching(self, op: _abi.ferry_op, destination: memoryview) -> Steps:
        """A device writes only registered memory, so the result comes by way of a bounce buffer."""
        idle = self._idle_bounces.setdefault(os.getpid(), [])
        paths_lost, bounce = self._status().paths_lost, None
        with suppress(IndexError):
            bounce, lost_then = idle.pop()
            # A session outlives the device that the region is on.
            if lost_then != paths_lost:
                self.revoke(bounce)
                bounce = None
        if bounce is None:
            bounce = self._register(_BOUNCE_BYTES, _abi.FERRY_LOCAL_WRITE, 0)
        try:
            # An interrupted call's result may still be on its way there.
            op.flags = _abi.FERRY_QUIET | _abi.FERRY_FENCE
            op.local = _abi.ferry_segment(region=bounce.handle, length=len(destination))
            yield op, True
            destination[:] = bounce.memory[: len(destination)]
        finally:
            idle.append((bounce, paths_lost))

    def _run(self, steps: Steps) -> None:
        before = self._status()
        if before.state == _abi.FERRY_STATE_CONNECTING:
            self._poll(select.POLLOUT)
        try:
            with closing(steps):
                for op, is_awaited in steps:
                    self._submit(op, wait=True)
                    if is_awaited:
                        self._finish(ACTIONS[op.opcode], before)
        except Error as error:
            if error.errno == errno.ENOLINK:
                self._outwait_cut()
            raise

    def _outwait_cut(self) -> None:
        """Until all the operations of a lost path have ended, or they would fail the next call."""
        while True:
            try:
                return self._sync("recover")
            except Error as error:
                if error.errno != errno.ENOLINK:
                    return
            time.sleep(0.001)

    def _finish(self, action: str, before: _abi.ferry_status) -> None:
        self._sync(action)
        # fsync forgets a failure once another thread has reconnected, or in a session reaped it.
        now = self._status()
        if now.resets != before.resets:
            raise self._error(action, errno.ECANCELED)
        if now.wire == _abi.FERRY_WIRE_SESSION and now.failed_sends != before.failed_sends:
            raise self._error(action, errno.ENOLINK)

    def _error(self, action: str, code: int) -> Error:
        if code == errno.ENOLINK:
            # A session takes nothing more until the operations that were cut are reaped.
            self._discard_failures()
        return super()._error(action, code)

    def _submit(self, op: _abi.ferry_op, *, wait: bool) -> None:
        size, at = ctypes.sizeof(op), ctypes.addressof(op)
        request = sized(_abi.ferry_submit, ops=at, op_size=size, count=1)
        while True:
            try:
                self._ioctl(ACTIONS[op.opcode], _abi.FERRY_CMD_SUBMIT, request)
                return
            except BlockingIOError:
                if not wait:
                    raise
            self._poll(select.POLLOUT)

    def _sync(self, action: str) -> None:
        with self._explaining(action):
            os.fsync(self)

    def _discard_failures(self) -> None:
        """Each failed operation has left an event, which holds a place in the backlog."""
        events = (_abi.ferry_event * 64)()
        reap = sized(
            _abi.ferry_reap,
            flags=_abi.FERRY_DONT_WAIT | _abi.FERRY_NO_MESSAGES,
            events=ctypes.addressof(events),
            event_size=ctypes.sizeof(_abi.ferry_event),
            capacity=len(events),
        )
        while self._status().unreaped:
            # Another thread is reading, or has taken them.
            with suppress(Error, BlockingIOError):
                self._ioctl("reap", _abi.FERRY_CMD_REAP, reap)

    def _register(self, length: int, flags: int, base: int) -> Region:
        # Shared, so that after a fork both processes still see the pages that are pinned.
        memory = mmap.mmap(-1, length, mmap.MAP_SHARED)
        region = sized(
            _abi.ferry_region, flags=flags, address=address_of(memory), length=length, base=base
        )
        self._ioctl("register memory", _abi.FERRY_CMD_REGISTER, region)
        return Region(memory, region.base, region.rkey, region.handle)


def _region_length(length: int | str) -> int:
    length = number("length", length, 64, is_size=True)
    if not 1 <= length <= _abi.FERRY_MAX_REGION:
        raise ValueError(f"length: expected 1 to {_abi.FERRY_MAX_REGION} bytes")
    return length


def _grant(base: int | str | None, read: bool, write: bool, atomic: bool) -> tuple[int, int]:
    """A region's flags and its base."""
    flags = read * _abi.FERRY_REMOTE_READ | write * _abi.FERRY_REMOTE_WRITE
    flags |= atomic * _abi.FERRY_REMOTE_ATOMIC | (base is not None) * _abi.FERRY_SET_BASE
    return flags, 0 if base is None else number("base", base, 64, is_size=True)


def _direct(
    opcode: int,
    address: int | str,
    region: DmaBufRegion,
    rkey: int | str,
    piece: int,
    immediate: int | None,
) -> Steps:
    address, rkey = _place(address, region.length, rkey)
    for start in range(0, region.length, piece):
        length = min(piece, region.length - start)
        is_last = start + length == region.length
        op = _abi.ferry_op(opcode=opcode, remote_address=address + start, rkey=rkey)
        op.local = _abi.ferry_segment(region=region.handle, offset=start, length=length)
        # Behind an interrupted READ, which may still be using either end.
        op.flags = _abi.FERRY_QUIET | (start == 0) * _abi.FERRY_FENCE
        if is_last and immediate is not None:
            op.flags |= _abi.FERRY_WITH_IMMEDIATE
            op.immediate = immediate
        yield op, is_last


def copying(opcode: int, data: bytes, immediate: int | str | None) -> _abi.ferry_op:
    """A SEND or a WRITE of `data`, which the caller keeps until it is submitted."""
    op = _abi.ferry_op(opcode=opcode, flags=_abi.FERRY_QUIET)
    op.local.length = number("length", len(data))
    op.local.offset = ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value
    if immediate is not None:
        op.flags |= _abi.FERRY_WITH_IMMEDIATE
        op.immediate = number("immediate", immediate)
    return op


def addition(addend: int | str) -> _abi.ferry_op:
    if isinstance(addend, int) and -(1 << 63) <= addend < 0:
        addend += 1 << 64
    return _abi.ferry_op(opcode=_abi.FERRY_OP_FETCH_ADD, operand=number("addend", addend, 64))


def swap(expected: int | str, new: int | str) -> _abi.ferry_op:
    expected, new = number("expected", expected, 64), number("new", new, 64)
    return _abi.ferry_op(opcode=_abi.FERRY_OP_COMPARE_SWAP, operand=expected, swap=new)


def read_buffer(length: int | str) -> bytearray:
    length = number("length", length, 64, is_size=True)
    if length > _abi.FERRY_MAX_REGION:
        raise ValueError(f"length: expected up to {_abi.FERRY_MAX_REGION} bytes; use read_into")
    return bytearray(length)


def writable_view(buffer: Buffer) -> memoryview:
    view = memoryview(buffer).cast("B")
    if view.readonly:
        raise TypeError("buffer: it is read-only")
    return view


def address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def _place(address: int | str, length: int, rkey: int | str) -> tuple[int, int]:
    address = number("address", address, 64, is_size=True)
    if address + length > 1 << 64:
        raise ValueError(f"address: {length} bytes from there pass the end of the address space")
    return address, number("rkey", rkey)
