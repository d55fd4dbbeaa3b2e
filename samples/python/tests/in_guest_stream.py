# SPDX-License-Identifier: GPL-2.0
"""Byte streams. It needs /dev/ferry."""

import asyncio
import dataclasses
import io
import random
import tarfile
import unittest
from concurrent.futures import ThreadPoolExecutor

from guest import RXE, SMALL, GuestTest

import ferry
import ferry.aio

STREAM = dataclasses.replace(SMALL, io_mode=ferry.IoMode.STREAM, linger_ms=0)
DATA = random.Random(1).randbytes(300_000)
"""More than both ends hold, so no one write takes it all without waiting."""


class Streams(GuestTest):
    def setUp(self):
        self.threads = self.enterContext(ThreadPoolExecutor())
        with ferry.listen((RXE, 0), STREAM) as listener:
            accepted = self.threads.submit(listener.accept)
            self.client = self.enterContext(ferry.connect(listener.local_address, STREAM))
            self.server = self.enterContext(accepted.result())

    def test_an_archive_goes_through_files(self):
        def unpack():
            with self.server.makefile("rb") as file, tarfile.open(fileobj=file, mode="r|") as tar:
                return tar.extractfile(tar.next()).read()

        unpacked = self.threads.submit(unpack)
        member = tarfile.TarInfo("data")
        member.size = len(DATA)
        with self.client.makefile("wb") as file, tarfile.open(fileobj=file, mode="w|") as tar:
            tar.addfile(member, io.BytesIO(DATA))
        self.assertEqual(unpacked.result(), DATA)

    def test_text_comes_by_lines_and_a_close_is_no_end(self):
        with self.client.makefile("w", encoding="utf-8") as file:
            file.write("µ one\ntwo\n")
        self.client.close()
        with self.server.makefile(encoding="utf-8") as file:
            self.assertEqual([file.readline(), file.readline()], ["µ one\n", "two\n"])
            self.assertRaises(ConnectionResetError, file.readline)

    def test_a_send_that_has_begun_goes_on_without_blocking_mode(self):
        received = self.threads.submit(b"".join, self.server)
        self.client.setblocking(False)
        self.client.send(memoryview(DATA).cast("I"))
        self.client.shutdown()
        self.assertEqual(received.result(), DATA)

    def test_asyncio_sends_all_while_its_loop_goes_on(self):
        async def transfer():
            client, server = map(ferry.aio.AddressedConnection, (self.client, self.server))

            async def send():
                await client.send(DATA)
                await client.shutdown()

            sending = asyncio.create_task(send())
            received = [part async for part in server]
            await sending
            return b"".join(received)

        self.assertEqual(asyncio.run(transfer()), DATA)

    def test_messages_make_no_file(self):
        with self.assertRaisesRegex(ValueError, "io_mode"):
            self.fixed_pair()[0].makefile()


if __name__ == "__main__":
    unittest.main()
