# SPDX-License-Identifier: GPL-2.0
"""The module ferry.aio. The topic python_asyncio runs these tests."""

import asyncio
import dataclasses
import errno
import io
import os
import runpy
import socket
import subprocess
import threading
import unittest
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from unittest import mock

from guest import RPING_BUFFER, RXE, SIW, SMALL, GuestTest, open_files, unsent

import ferry
from ferry import aio


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


async def started(coroutine):
    """A task that has had turns enough to reach its wait."""
    task = asyncio.ensure_future(coroutine)
    for _ in range(10):
        await asyncio.sleep(0)
    return task


class Asyncio(GuestTest, unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        # It logs each step that takes long, as any may on a loaded machine.
        asyncio.get_running_loop().set_debug(False)

    async def own(self, opening):
        return await self.enterAsyncContext(await opening)

    async def pair(self, ip, config=SMALL):
        async with await aio.listen((ip, 0), config) as listener:
            ends = aio.connect(listener.local_address, config), listener.accept()
            return await asyncio.gather(*map(self.own, ends))

    async def join(self, a, b, **options):
        await asyncio.gather(a.connect(b.endpoint(), **options), b.connect(a.endpoint()))

    async def stalled_pair(self, **options):
        """The first end's last message finds no receive, and holds up what follows."""
        a, b = [await self.own(aio.fixed(RXE, SMALL)) for _ in range(2)]
        await self.join(a, b, **options)
        for _ in range(9):
            await a.send(b"x")
        await until(lambda: unsent(a) == 1)
        return a, b

    async def test_rping_gets_its_text_back(self):
        listener = await self.own(aio.listen((RXE, 0), SMALL))
        rping = self.start_rping(listener)
        link = await self.own(listener.accept())
        address, rkey, length = RPING_BUFFER.unpack(await link.recv())
        text = await link.read(address, length, rkey=rkey)
        await link.send(bytes(16))
        address, rkey, _ = RPING_BUFFER.unpack(await link.recv())
        await link.write(address, text, rkey=rkey)
        await link.send(bytes(16))
        self.check_rping(rping, text)

    async def test_the_echo_example_serves_the_command(self):
        example = runpy.run_path(Path(__file__).parent.parent / "examples/echo.py")
        with redirect_stderr(io.StringIO()) as said:
            server = asyncio.create_task(example["main"](RXE, 0))
            await until(lambda: said.getvalue() or server.done())
            command = ["ferry", "connect", said.getvalue().split()[-1]]
            echo = await asyncio.to_thread(subprocess.check_output, command, input=b"hello")
        server.cancel()
        self.assertEqual((echo, said.getvalue().count("\n")), (b"hello", 1))

    async def test_the_echo_example_turns_away_a_client_past_its_limit(self):
        example = runpy.run_path(Path(__file__).parent.parent / "examples/echo.py")
        listen = partial(aio.listen, config=SMALL, shared_connections=1)
        with redirect_stderr(io.StringIO()) as said, mock.patch("ferry.aio.listen", listen):
            server = asyncio.create_task(example["main"](RXE, 0))
            await until(lambda: said.getvalue() or server.done())
            address = RXE, said.getvalue().split(":")[-1]
            first = await self.own(aio.connect(address, SMALL))
            with self.fails(errno.EPERM, "'busy'"):
                await aio.connect(address, SMALL)
            await first.send(b"still served")
            await first.shutdown()
            self.assertEqual([message async for message in first], [b"still served"])
        self.assertTrue(server.cancel())

    async def test_the_loop_runs_while_an_error_waits_for_its_cause(self):
        link = await self.own(aio.fixed(RXE, SMALL))
        idle, draining = link._file._status(), link._file._status()
        draining.state = ferry._abi.FERRY_STATE_DRAINING
        with (
            mock.patch.object(link._file, "_status", side_effect=[draining, draining, idle, idle]),
            mock.patch.object(link._file, "_poll", side_effect=AssertionError("it blocks")),
            self.fails(errno.ENOTCONN, "cannot send") as raised,
        ):
            await link.send(b"early")
        self.assertEqual(raised.exception.status["state"], idle.state)

    async def test_one_thread_is_a_shared_server_and_its_clients(self):
        async def echo(connection):
            async with connection:
                async for message in connection:
                    await connection.send(message)
                await connection.shutdown(until_read=True)

        async def serve(listener):
            await asyncio.gather(*[asyncio.create_task(echo(each)) async for each in listener])

        async def ask(address):
            async def send():
                await asyncio.gather(*map(connection.send, sent))
                await connection.flush()
                await connection.shutdown()

            sent = [os.urandom(4096) for _ in range(40)]
            async with await aio.connect(address, config) as connection:
                sending = asyncio.create_task(send())
                self.assertEqual([message async for message in connection], sent)
                await sending

        # A close must have time to tell the peer that all was read.
        config = dataclasses.replace(SMALL, linger_ms=0)
        for ip in (RXE, SIW):
            async with await aio.listen((ip, 0), config, shared=True) as listener:
                server = asyncio.create_task(serve(listener))
                await asyncio.gather(*(ask(listener.local_address) for _ in range(2)))
            await server

    async def test_tasks_share_one_sided_operations_with_a_receiver(self):
        for ip in (SIW, RXE):
            a, b = await self.pair(ip)
            region = await b.register("256k", read=True, write=True, atomic=ip == RXE)
            base, rkey, buffer = region.base, region.rkey, bytearray(8)
            receiving = await started(a.recv_into(buffer))
            parts = {base + 8 + 70000 * n: os.urandom(70000) for n in range(3)}
            await asyncio.gather(*(a.write(at, data, rkey=rkey) for at, data in parts.items()))
            copies = await asyncio.gather(*(a.read(at, 70000, rkey=rkey) for at in parts))
            self.assertEqual(copies, list(parts.values()))
            await b.send(b"late")
            self.assertEqual(buffer[: await receiving], b"late")
        tickets = await asyncio.gather(*(a.fetch_add(base, 1, rkey=rkey) for _ in range(20)))
        self.assertEqual(tickets, list(range(20)))
        self.assertEqual(await a.compare_swap(base, 20, 0, rkey=rkey), 20)
        await a.write(base, b"bell", rkey=rkey, immediate=1)
        await a.send(b"", immediate=2)
        self.assertEqual(await b.recv_message(), (b"", 1, 4))
        self.assertEqual(await b.recv_batch(), [(b"", 2, None)])
        await b.revoke(region)
        with self.fails(errno.EKEYREJECTED, "read the peer's memory") as raised:
            await a.read(base, 1, rkey=rkey)
        self.assertEqual(raised.exception.completion_status, 10)

    async def test_cancelling_at_any_step_loses_no_message(self):
        a, b = await self.pair(RXE)
        for before in range(4):
            for after in range(5):
                message = bytes([before, after])
                receiving = asyncio.create_task(b.recv())
                for _ in range(before):
                    await asyncio.sleep(0)
                # With no turn of the loop.
                a._file.send(message)
                a._file.flush()
                for _ in range(after):
                    await asyncio.sleep(0)
                receiving.cancel()
                await asyncio.wait([receiving])
                self.assertEqual(await (b.recv() if receiving.cancelled() else receiving), message)

    async def test_a_cancelled_operation_is_not_taken_for_the_next(self):
        a, b = await self.stalled_pair()
        region = await b.register(16, read=True)
        region.memory[:] = b"too lateexpected"
        first = await started(a.read(region.base, 8, rkey=region.rkey))
        second = await started(a.read(region.base + 8, 8, rkey=region.rkey))
        await until(lambda: unsent(a) == 2)
        first.cancel()
        await until(lambda: unsent(a) == 3)
        await b.recv()
        self.assertEqual(await second, b"expected")

    async def test_a_reset_fails_a_flush_even_if_it_reconnects_at_once(self):
        # Or the stalled send could time out between the two resets.
        a, b = await self.stalled_pair(ack_timeout=0)
        flushing = await started(a.flush())
        await b.reset()
        await a.reset()
        await self.join(a, b)
        with self.fails(errno.ECANCELED, "a reset"):
            await flushing

    async def test_close_wakes_every_waiter_and_frees_the_file(self):
        files = open_files()
        a, b = await self.stalled_pair()
        listener = await aio.listen((RXE, 0), SMALL)
        calls = a.flush(), a.read(0, 1, rkey=0), listener.accept(), listener.accept()
        c, d = await self.pair(RXE)
        sending = asyncio.gather(*(b.send(b"x") for _ in range(40)))
        await until(lambda: unsent(b) == 16)
        tasks = [await started(call) for call in (*calls, c.recv(), c.recv(), sending)]
        self.assertEqual([task for task in tasks if task.done()], [])
        for file in (a, b, c, d, listener):
            file.close()
        self.assertEqual(open_files(), files)
        for task in (*tasks, a.recv()):
            with self.fails(errno.EBADF, "closed"):
                await task

    async def test_the_loop_runs_while_a_name_is_resolved_or_a_neighbour_sought(self):
        def held(call):
            """It goes on only once the loop has had a turn."""

            def wrapper(*arguments, **options):
                turn = threading.Event()
                loop.call_soon_threadsafe(turn.set)
                self.assertTrue(turn.wait(60))
                return call(*arguments, **options)

            return wrapper

        loop = asyncio.get_running_loop()
        found = socket.getaddrinfo(RXE, None, type=socket.SOCK_STREAM)
        with mock.patch("socket.getaddrinfo", held(lambda *_, **__: found)):
            listener = await self.own(aio.listen(("board7", 0), SMALL))
            ends = aio.connect(("board7", listener.local_address[1]), SMALL), listener.accept()
            await asyncio.gather(*map(self.own, ends))
        with mock.patch("ferry.FixedConnection.connect", held(ferry.FixedConnection.connect)):
            await self.stalled_pair()

    async def test_a_connect_that_fails_or_is_cancelled_leaves_no_file(self):
        for ip in (RXE, SIW):
            listener = await self.own(aio.listen((ip, 0), SMALL))
            files = open_files()
            dialing = await started(aio.connect(listener.local_address, private_data="hi"))
            request = await listener.peek_request()
            self.assertEqual(request.private_data, b"hi")
            await listener.reject(request, reason="busy")
            with self.fails(errno.EPERM, "'busy'") as raised:
                await dialing
            self.assertEqual((raised.exception.reject_reason, open_files()), (b"busy", files))
        listener = await self.own(aio.listen((RXE, 0), SMALL))
        files = open_files()
        dialing = await started(aio.connect(listener.local_address))
        await listener.peek_request()
        dialing.cancel()
        await asyncio.wait([dialing])
        self.assertEqual(open_files(), files)

    async def test_the_idle_timeout_holds(self):
        a, b = await self.pair(RXE, dataclasses.replace(SMALL, idle_timeout_ms=20))
        with self.fails(errno.ETIME, "no message for", TimeoutError):
            await a.recv()
        await b.send(b"alive")
        await b.flush()
        await until(lambda: a.status()["unread_messages"])
        self.assertEqual(await a.recv(), b"alive")


if __name__ == "__main__":
    unittest.main()
