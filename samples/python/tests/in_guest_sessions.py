# SPDX-License-Identifier: GPL-2.0
"""Sessions. It needs /dev/ferry, and the rxe device spare0 on the interface near."""

import asyncio
import dataclasses
import errno
import subprocess
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

from guest import RXE, SIW, SMALL, GuestTest

import ferry
import ferry.aio

SPARE = "203.0.113.1"
SESSION = dataclasses.replace(SMALL, window="64k")


def rdma_link(words):
    subprocess.run(["rdma", "link", *words.split()], check=True)


def remove_device():
    rdma_link("delete spare0")


def restore_device():
    rdma_link("add spare0 type rxe netdev near")
    # The GID table follows with a delay.
    wait_until(lambda: SPARE.encode() in subprocess.check_output(["ferry", "devices"]))


def wait_until(condition):
    deadline = time.monotonic() + 40
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


class Sessions(GuestTest):
    def pair(self, ip, config=SESSION, listens=True, dials=True):
        self.listener = self.enterContext(ferry.listen((ip, 0), config, session=listens))
        with ThreadPoolExecutor() as threads:
            accepted = threads.submit(self.listener.accept)
            client = ferry.connect(self.listener.local_address, config, session=dials)
            return self.enterContext(client), self.enterContext(accepted.result())

    def test_both_ends_must_ask(self):
        for listens, dials in (True, True), (True, False), (False, True):
            client, server = self.pair(RXE, SMALL, listens, dials)
            client.send(b"hello")
            self.assertEqual(server.recv(), b"hello")
            for end in client, server:
                self.assertEqual((end.is_session, len(end.paths())), (listens and dials,) * 2)

    def test_what_does_not_go_together(self):
        with self.assertRaisesRegex(ValueError, "need session=True"):
            ferry.connect((RXE, 7), SESSION)
        with self.assertRaisesRegex(ValueError, "raw=True"):
            ferry.connect((RXE, 7), session=True, raw=True)
        with self.assertRaisesRegex(ValueError, "shared=True"):
            ferry.listen((RXE, 0), session=True, shared=True)
        with self.fails(errno.ERANGE, "window is past the limit of 67108864"):
            ferry.listen((RXE, 0), ferry.Config(window="1G"), session=True)

    def test_a_second_path_takes_over(self):
        client, server = self.pair(SPARE)
        second = (SIW, self.listener.local_address[1])
        self.listener.add_address((SIW, 0))
        client.add_path(second, local=(SIW, 0))
        wait_until(lambda: [path.is_up for path in client.paths()] == [True, True])
        self.assertEqual(client.paths()[1].peer_address, second)

        remove_device()
        self.addCleanup(restore_device)
        client.send(b"still here")
        client.flush()
        self.assertEqual(server.recv(), b"still here")
        self.assertEqual([path.is_up for path in client.paths()], [False, True])
        self.assertIsNotNone(client.paths()[0].errno)
        self.assertEqual(client.status()["confirmed_messages"], 1)

    def test_the_limit_tells_what_was_not_confirmed(self):
        client, _ = self.pair(SPARE, dataclasses.replace(SESSION, outage_ms=3000))
        client.send(b"one")
        client.flush()
        with ThreadPoolExecutor() as threads:
            threads.submit(remove_device)
            self.addCleanup(restore_device)
            wait_until(lambda: not client.status()["paths_up"])
            client.send(b"two")
        words = "outage_ms; .* first 1 messages were confirmed, and 1 were not"
        with self.fails(errno.ETIMEDOUT, words, TimeoutError) as raised:
            client.flush()
        self.assertEqual(raised.exception.status["unconfirmed_bytes"], 3)

    def test_one_sided_calls_go_on_after_a_cut_and_on_a_new_device(self):
        client, server = self.pair(SPARE)

        def both_ways(text):
            wait_until(lambda: client.paths()[0].is_up and server.paths()[0].is_up)
            region = server.register(4096, read=True, write=True)
            client.write(region.base, text, rkey=region.rkey)
            self.assertEqual(client.read(region.base, len(text), rkey=region.rkey), text)

        both_ways(b"first")
        with self.fails(errno.ENOLINK, "outcome is unknown"):
            client.write(0, bytes(20_000), rkey=0xDEAD00)
        client.send(b"message")
        self.assertEqual(server.recv(), b"message")
        both_ways(b"after the cut")
        remove_device()
        restore_device()
        both_ways(b"on the new device")

    def test_asyncio_waits_out_an_outage_in_no_thread(self):
        async def transfer():
            async with await ferry.aio.listen((SPARE, 0), SESSION, session=True) as listener:
                dial = ferry.aio.connect(listener.local_address, SESSION, session=True)
                client, server = await asyncio.gather(dial, listener.accept())
            async with client, server:
                self.assertTrue(client.is_session)
                await client.send(b"before")
                remove_device()
                await client.send(b"during")
                with self.assertRaises(asyncio.TimeoutError):
                    await asyncio.wait_for(client.flush(), 0.3)
                # A flush that had gone into a thread would hold this up.
                await client.send(b"later")
                restore_device()
                await client.shutdown()
                return [message async for message in server]

        self.assertEqual(asyncio.run(transfer()), [b"before", b"during", b"later"])


if __name__ == "__main__":
    unittest.main()
