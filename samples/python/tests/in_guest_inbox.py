# SPDX-License-Identifier: GPL-2.0
"""Sends and receives with no copy. The topic zero_copy_users runs these tests."""

import asyncio
import dataclasses
import errno
import unittest
from concurrent.futures import ThreadPoolExecutor

from guest import RXE, SIW, SMALL, GuestTest, join

import ferry
from ferry import aio

IN_PLACE = dataclasses.replace(SMALL, io_mode=ferry.IoMode.ZERO_COPY)


def nth(number):
    return bytes([number]) * (1 + 97 * number % 4096)


class InboxTest(GuestTest):
    def fixed_ends(self):
        sender, receiver = (self.enterContext(ferry.fixed(RXE, it)) for it in (SMALL, IN_PLACE))
        inbox = ferry.Inbox(receiver)
        join(sender, receiver)
        return sender, receiver, inbox

    def test_a_slice_keeps_its_buffer_while_others_come(self):
        def send_all(address):
            with ferry.connect(address, SMALL) as link:
                for number in range(1, 60):
                    link.send(nth(number))
                link.shutdown(until_read=True)

        for ip in (RXE, SIW):
            with ferry.listen((ip, 0), IN_PLACE) as listener, ThreadPoolExecutor() as threads:
                sent = threads.submit(send_all, listener.local_address)
                inbox = ferry.Inbox(self.enterContext(listener.accept()))
                kept = inbox.recv_message().data[5:]
                rest = [bytes(message.data) for message in inbox]
                self.assertEqual(rest, [nth(number) for number in range(2, 60)])
                self.assertEqual(kept, nth(1)[5:])
                sent.result()

    def test_holding_every_buffer_is_an_error_until_one_is_free(self):
        sender, _, inbox = self.fixed_ends()
        for number in range(10):
            sender.send(nth(number))
        held = [inbox.recv_message().data for _ in range(8)]
        with self.fails(errno.EDEADLK, "holds the buffers"):
            inbox.recv_batch()
        held.pop().release()
        held.append(inbox.recv_message().data)
        inbox.grow(1)
        held.append(inbox.recv_message().data)
        self.assertEqual(held, [nth(number) for number in (*range(7), 8, 9)])

    def test_values_writes_and_a_reset(self):
        sender, receiver, inbox = self.fixed_ends()
        target, source = receiver.register(8, write=True), sender.register(100)
        for number in range(10):
            sender.write(target.base, b"abc", rkey=target.rkey, immediate=number)
            self.assertEqual(inbox.recv_batch(), [(b"", number, 3)])
        source.memory[10:15] = b"hello"
        sender.send_from(source, 5, offset=10, immediate=7)
        sender.flush()
        receiver.send(b"back", immediate=1)
        receiver.flush()
        sender.reset()
        receiver.reset()
        self.assertEqual(inbox.recv_batch(), [(b"hello", 7, None)])
        with self.fails(errno.ENOTCONN, "idle"):
            inbox.recv_batch()
        join(sender, receiver)
        self.assertEqual(receiver.status()["receives_posted"], 8)
        with self.fails(errno.ERANGE, "send"):
            sender.send_from(source, 91, offset=10)

    def test_each_mode_refuses_the_others_calls(self):
        sender, receiver, inbox = self.fixed_ends()
        sender.send(b"stays")
        for call in (receiver.recv, receiver.recv_batch, lambda: receiver.recv_into(bytearray(9))):
            with self.fails(errno.EOPNOTSUPP, "Inbox"):
                call()
        self.assertRaisesRegex(ValueError, "ZERO_COPY", ferry.Inbox, sender)
        self.assertRaisesRegex(ValueError, "already", ferry.Inbox, receiver)
        self.assertRaisesRegex(ValueError, "buffers", inbox.grow, 0)
        self.assertEqual(inbox.recv_message().data, b"stays")

    def test_asyncio(self):
        async def send_all(address):
            async with await aio.connect(address, SMALL) as link:
                region = await link.register(256)
                region.memory[:] = bytes(range(256))
                for number in range(40):
                    await link.send_from(region, 3, offset=number)
                await link.shutdown(until_read=True)

        async def main():
            async with await aio.listen((RXE, 0), IN_PLACE) as listener:
                sent = asyncio.create_task(send_all(listener.local_address))
                async with await listener.accept() as link:
                    got = [list(message.data) async for message in await link.inbox()]
                    await sent
                    return got

        self.assertEqual(asyncio.run(main()), [[at, at + 1, at + 2] for at in range(40)])


if __name__ == "__main__":
    unittest.main()
