# SPDX-License-Identifier: GPL-2.0
"""Connections and listeners for asyncio, with the calls and the errors of the module `ferry`.

    async with await ferry.aio.connect(("192.0.2.1", 7471)) as connection:
        await connection.send(b"hello")
        print(await connection.recv())

Tasks of one loop may share a connection, and take turns in each direction. A receive or an accept
that is cancelled has taken nothing, and a send has sent nothing, or on a byte stream perhaps its
start. After `close`, every call raises EBADF, including those that were waiting.
"""

import asyncio
import errno
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from functools import partial
from typing import Any, Generic, TypeVar

from . import _abi, _by_address, _connection, _errors, _fixed, _inbox, _memory
from ._by_address import Address, Path, Request
from ._connection import Config, Message
from ._endpoint import Endpoint, Peer
from ._file import SETTLING_MS, File
from ._inbox import Delivery
from ._memory import Buffer, DmaBufRegion, FileDescriptorLike, Local, Region
from ._values import IpAddress

__all__ = [
    "AddressedConnection",
    "Connection",
    "FixedConnection",
    "Inbox",
    "Listener",
    "connect",
    "fixed",
    "listen",
]

_T = TypeVar("_T")
_F = TypeVar("_F", bound=File)
_C = TypeVar("_C", bound=_connection.Connection)
_Self = TypeVar("_Self", bound="_AsyncFile[Any]")

_LONGEST_PAUSE = 0.02


class _AsyncFile(Generic[_F]):
    def __init__(self, file: _F) -> None:
        """Takes over a connection or a listener of the module `ferry`."""
        file.setblocking(False)
        file._may_settle = False
        self._file = file
        self._is_closed = False
        self._wakers: set[Callable[[], None]] = set()
        self._jobs: set[asyncio.Future[Any]] = set()
        # The loop has room for one reader and one writer of a file.
        self._input, self._output = asyncio.Lock(), asyncio.Lock()

    def status(self) -> dict[str, int]:
        return self._open_file.status()

    def close(self) -> None:
        """Returns at once, and wakes the tasks that wait."""
        self._is_closed = True
        for wake in list(self._wakers):
            wake()
        # A thread must not find another file under the same number.
        if not self._jobs:
            self._file.close()

    async def __aenter__(self: _Self) -> _Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise _errors.new(errno.EBADF, "it has been closed")

    @property
    def _open_file(self) -> _F:
        self._check_open()
        return self._file

    async def _wait(
        self, event: str = "", timeout: float | None = None, job: asyncio.Future[Any] | None = None
    ) -> None:
        """Until the file is "readable" or "writable", the time is up, or the job is done."""
        loop, fd, undo = asyncio.get_running_loop(), self._open_file.fileno(), ExitStack()
        woken = loop.create_future()

        def wake(*_: object) -> None:
            undo.close()
            if not woken.done():
                woken.set_result(None)

        with undo:
            self._wakers.add(wake)
            undo.callback(self._wakers.remove, wake)
            if event == "readable":
                loop.add_reader(fd, wake)
                undo.callback(loop.remove_reader, fd)
            if event == "writable":
                loop.add_writer(fd, wake)
                undo.callback(loop.remove_writer, fd)
            if timeout is not None:
                undo.callback(loop.call_later(timeout, wake).cancel)
            if job is not None:
                job.add_done_callback(wake)
                undo.callback(job.remove_done_callback, wake)
            await woken
        self._check_open()

    async def _when(self, event: str, call: Callable[[_F], _T], timeout_ms: int = 0) -> _T:
        """Nothing is awaited after `call` has succeeded, so cancelling cannot lose its result."""
        now = asyncio.get_running_loop().time
        deadline = now() + timeout_ms / 1000
        # Or a peer that is always ready would starve the other tasks.
        await asyncio.sleep(0)
        while True:
            try:
                with suppress(BlockingIOError):
                    return call(self._open_file)
            except _errors.Error as error:
                raise await self._settled(error) from None
            if timeout_ms and now() >= deadline:
                raise self._file._error("receive", errno.ETIME)
            await self._wait(event, deadline - now() if timeout_ms else None)

    async def _take(self, call: Callable[[_F], _T], timeout_ms: int = 0) -> _T:
        async with self._input:
            return await self._when("readable", call, timeout_ms)

    async def _in_thread(self, call: Callable[[_F], _T]) -> _T:
        """Only for calls that end by themselves, since nothing can stop a thread."""

        def forget(job: asyncio.Future[_T]) -> None:
            self._jobs.remove(job)
            # Or asyncio logs the error of a call that was cancelled.
            job.exception()
            if self._is_closed:
                self.close()

        job = asyncio.get_running_loop().run_in_executor(None, call, self._open_file)
        self._jobs.add(job)
        job.add_done_callback(forget)
        await self._wait(job=job)
        try:
            return job.result()
        except _errors.Error as error:
            raise await self._settled(error) from None

    async def _settled(self, error: _errors.Error) -> _errors.Error:
        """The error with its cause, for which the module `ferry` would block."""
        code, now = error.errno or 0, asyncio.get_running_loop().time
        if not (error.status and _errors.is_early(code, error.status["state"])):
            return error
        deadline = now() + SETTLING_MS / 1000
        await self._until(lambda it: not _errors.is_early(code, it.state) or now() >= deadline)
        return self._file._error(error._action, code)

    async def _until(self, holds: Callable[[_abi.ferry_status], bool]) -> None:
        """For what `poll` does not show. The pauses grow with the wait."""
        now = asyncio.get_running_loop().time
        start = now()
        while not holds(self._open_file._status()):
            waited = now() - start
            await self._wait(timeout=min(waited / 4, _LONGEST_PAUSE) if waited > 0.0005 else 0)


class Connection(_AsyncFile[_C]):
    """As `ferry.Connection`. `async for` gives what `recv` does, until the end."""

    def __init__(self, file: _C) -> None:
        super().__init__(file)
        self._idle_timeout_ms = file._status().config.idle_timeout_ms

    async def send(self, message: Buffer, *, immediate: int | str | None = None) -> None:
        async with self._sending():
            if immediate is not None:
                await self._when("writable", lambda file: file.send(message, immediate=immediate))
                return
            rest: Buffer | None = message
            while rest is not None:
                send = partial(_connection.Connection._send_some, message=rest)
                rest = await self._when("writable", send)

    async def send_from(
        self, region: Region | DmaBufRegion, length: int | str, **options: Any
    ) -> None:
        async with self._sending():
            await self._when("writable", lambda file: file.send_from(region, length, **options))

    async def flush(self) -> None:
        async with self._sending():
            await self._after_sends(lambda file: file.flush())

    async def recv(self) -> bytes:
        return await self._take(lambda file: file.recv(), self._idle_timeout_ms)

    async def recv_into(self, buffer: Buffer) -> int:
        return await self._take(lambda file: file.recv_into(buffer), self._idle_timeout_ms)

    async def recv_message(self) -> Message | None:
        return await self._take(lambda file: file.recv_message(), self._idle_timeout_ms)

    async def recv_batch(self, most: int = 256) -> list[Message]:
        return await self._take(lambda file: file.recv_batch(most), self._idle_timeout_ms)

    def __aiter__(self: _Self) -> _Self:
        return self

    async def __anext__(self) -> bytes:
        if message := await self.recv():
            return message
        raise StopAsyncIteration

    async def inbox(self) -> "Inbox":
        """As `ferry.Inbox(connection)`."""
        return Inbox(self, await self._in_thread(_inbox.Inbox))

    async def register(self, length: int | str, **options: Any) -> Region:
        return await self._in_thread(lambda file: file.register(length, **options))

    async def register_dmabuf(
        self, fd: FileDescriptorLike, length: int | str | None = None, **options: Any
    ) -> DmaBufRegion:
        return await self._in_thread(lambda file: file.register_dmabuf(fd, length, **options))

    async def revoke(self, region: Region | DmaBufRegion) -> None:
        await self._in_thread(lambda file: file.revoke(region))

    async def read(self, address: int | str, length: int | str, *, rkey: int | str) -> bytes:
        buffer = _memory.read_buffer(length)
        await self.read_into(address, buffer, rkey=rkey)
        return bytes(buffer)

    async def read_into(self, address: int | str, buffer: Local, *, rkey: int | str) -> None:
        await self._run(self._file._reading(address, buffer, rkey))

    async def write(
        self,
        address: int | str,
        data: Local,
        *,
        rkey: int | str,
        immediate: int | str | None = None,
    ) -> None:
        await self._run(self._file._writing(address, data, rkey, immediate))

    async def fetch_add(self, address: int | str, addend: int | str, *, rkey: int | str) -> int:
        earlier = bytearray(8)
        await self._run(self._file._atomic(address, rkey, earlier, _memory.addition(addend)))
        return int.from_bytes(earlier, sys.byteorder)

    async def compare_swap(
        self, address: int | str, expected: int | str, new: int | str, *, rkey: int | str
    ) -> int:
        earlier = bytearray(8)
        await self._run(self._file._atomic(address, rkey, earlier, _memory.swap(expected, new)))
        return int.from_bytes(earlier, sys.byteorder)

    async def _run(self, steps: _memory.Steps) -> None:
        async with self._sending():
            await self._until(lambda status: status.state != _abi.FERRY_STATE_CONNECTING)
            before = self._open_file._status()
            try:
                with closing(steps):
                    for op, is_awaited in steps:
                        await self._step(op, is_awaited, before)
            except _errors.Error as error:
                if error.errno == errno.ENOLINK:
                    await self._after_sends(lambda file: file._outwait_cut())
                raise

    async def _step(self, op: _abi.ferry_op, is_awaited: bool, before: _abi.ferry_status) -> None:
        await self._when("writable", lambda file: file._submit(op, wait=False))
        if is_awaited:
            await self._after_sends(lambda file: file._finish(_memory.ACTIONS[op.opcode], before))

    @asynccontextmanager
    async def _sending(self) -> AsyncIterator[None]:
        async with self._output:
            # The fsync of a cancelled call would otherwise wait for what we are about to send.
            while self._jobs:
                await self._wait(job=next(iter(self._jobs)))
            yield

    async def _after_sends(self, call: Callable[[_C], None]) -> None:
        """A peer can hold sends up for ever. After them, `call` has at most a round trip left."""
        await self._until(_has_no_sends)
        await self._in_thread(call)


class Inbox:
    """From `Connection.inbox`. `async for` gives what `recv_message` does, until the end."""

    def __init__(self, connection: Connection[Any], inbox: _inbox.Inbox) -> None:
        self._connection, self._inbox = connection, inbox

    async def grow(self, count: int | str) -> None:
        await self._connection._in_thread(lambda _: self._inbox.grow(count))

    async def recv_message(self) -> Delivery | None:
        return next(iter(await self.recv_batch(1)), None)

    async def recv_batch(self, most: int = 256) -> list[Delivery]:
        timeout_ms = self._connection._idle_timeout_ms
        return await self._connection._take(lambda _: self._inbox.recv_batch(most), timeout_ms)

    def __aiter__(self) -> "Inbox":
        return self

    async def __anext__(self) -> Delivery:
        if delivery := await self.recv_message():
            return delivery
        raise StopAsyncIteration


class AddressedConnection(Connection[_by_address.AddressedConnection]):
    """From `connect` or `Listener.accept`."""

    @property
    def local_address(self) -> Address:
        return self._open_file.local_address

    @property
    def peer_address(self) -> Address:
        return self._open_file.peer_address

    @property
    def peer_private_data(self) -> bytes:
        return self._open_file.peer_private_data

    @property
    def is_session(self) -> bool:
        return self._open_file.is_session

    async def add_path(self, address: Address, *, local: Address | None = None) -> None:
        await self._in_thread(lambda file: file.add_path(address, local=local))

    def paths(self) -> list[Path]:
        return self._open_file.paths()

    async def shutdown(self, *, until_read: bool = False) -> None:
        async with self._sending():
            await self._when("writable", lambda file: file._shutdown(_abi.FERRY_UNTIL_QUEUED))
            await self._after_sends(lambda file: file.shutdown())
        if until_read:
            await self._until(lambda status: status.ends & _abi.FERRY_OUTPUT_READ or status.error)
            await self._when("writable", lambda file: file.shutdown(until_read=True))


class FixedConnection(Connection[_fixed.FixedConnection]):
    """From `fixed`."""

    def endpoint(self) -> Endpoint:
        return self._open_file.endpoint()

    async def connect(
        self, peer: Peer | Endpoint | Mapping[str, object] | str | bytes, **options: Any
    ) -> None:
        # Behind the calls that a reset has cancelled, which must learn of that first.
        async with self._sending():
            await self._in_thread(lambda file: file.connect(peer, **options))

    async def reset(self) -> None:
        await self._in_thread(lambda file: file.reset())


class Listener(_AsyncFile[_by_address.Listener]):
    """From `listen`. `async for` accepts, until it is closed."""

    @property
    def local_address(self) -> Address:
        return self._open_file.local_address

    async def add_address(self, address: Address) -> None:
        await self._in_thread(lambda file: file.add_address(address))

    async def peek_request(self) -> Request:
        return await self._take(lambda file: file.peek_request())

    async def accept(
        self, request: Request | None = None, *, private_data: bytes | str = b""
    ) -> AddressedConnection:
        accept = partial(_by_address.Listener.accept, request=request, private_data=private_data)
        return AddressedConnection(await self._answer(request, accept))

    async def reject(self, request: Request | None = None, *, reason: bytes | str = b"") -> None:
        await self._answer(request, lambda file: file.reject(request, reason=reason))

    def __aiter__(self) -> "Listener":
        return self

    async def __anext__(self) -> AddressedConnection:
        try:
            return await self.accept()
        except OSError:
            if self._is_closed:
                raise StopAsyncIteration from None
            raise

    async def _answer(
        self, request: Request | None, call: Callable[[_by_address.Listener], _T]
    ) -> _T:
        # One that is named needs no wait, and so no turn behind a task that waits for the next.
        return call(self._open_file) if request else await self._take(call)


async def connect(
    address: Address, config: Config | None = None, **options: Any
) -> AddressedConnection:
    """As `ferry.connect`."""
    request, errors = _by_address.dial_request(config, **options), []
    for peer in await asyncio.to_thread(_by_address.resolve, address):
        try:
            file = _by_address.dial(address, peer, request, blocking=False)
            with file._closing_on_error():
                connection = AddressedConnection(file)
                await connection._when("writable", lambda file: file.finish_connect())
                return connection
        except _errors.Error as error:
            errors.append(error)
    raise _by_address.furthest(errors)


async def listen(address: Address, config: Config | None = None, **options: Any) -> Listener:
    """As `ferry.listen`."""
    return Listener(await _opened(partial(_by_address.listen, address, config, **options)))


async def fixed(
    local: IpAddress | str | None = None, config: Config | None = None, **options: Any
) -> FixedConnection:
    """As `ferry.fixed`."""
    return FixedConnection(await _opened(partial(_fixed.fixed, local, config, **options)))


def _has_no_sends(status: _abi.ferry_status) -> bool:
    if status.wire != _abi.FERRY_WIRE_SESSION:
        return not status.backlog + status.sends_in_flight
    is_waiting = status.unconfirmed_messages or status.state == _abi.FERRY_STATE_RECONNECTING
    return bool(status.error or not is_waiting)


async def _opened(make: Callable[[], _F]) -> _F:
    def discard(job: asyncio.Future[_F]) -> None:
        if not job.exception():
            job.result().close()

    job = asyncio.get_running_loop().run_in_executor(None, make)
    try:
        return await asyncio.shield(job)
    except asyncio.CancelledError:
        job.add_done_callback(discard)
        raise
