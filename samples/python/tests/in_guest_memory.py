# SPDX-License-Identifier: GPL-2.0
"""READ, WRITE, atomics and immediate values. The topic python_sample runs these tests."""

import array
import errno
import os
import signal
import unittest
from concurrent.futures import ThreadPoolExecutor

from guest import RPING_BUFFER, RXE, SIW, SMALL, GuestTest, join, unsent

import ferry


class Memory(GuestTest):
    def test_rping_gets_its_text_back(self):
        listener = self.enterContext(ferry.listen((RXE, 0), SMALL))
        rping = self.start_rping(listener)
        link = self.enterContext(listener.accept())
        address, rkey, length = RPING_BUFFER.unpack(link.recv())
        text = link.read(address, length, rkey=rkey)
        link.send(bytes(16))
        address, rkey, _ = RPING_BUFFER.unpack(link.recv())
        link.write(address, text, rkey=rkey)
        link.send(bytes(16))
        self.check_rping(rping, text)

    def test_any_length_arrives_and_messages_stay(self):
        pairs = [self.fixed_pair(), self.pair_by_address(RXE), self.pair_by_address(SIW)]
        for a, b in pairs:
            region = b.register("256k", read=True, write=True)
            for length in (0, 1, 4096, 4097, 65536, 140001):
                b.send(b"%d" % length)
                data, region.memory[:] = os.urandom(length), bytes(256 << 10)
                a.write(region.base + 3, data, rkey=region.rkey)
                self.assertEqual(region.memory[: length + 4], b"\0\0\0" + data + b"\0")
                self.assertEqual(a.read(hex(region.base + 3), length, rkey=region.rkey), data)
            self.assertEqual(b" ".join(a.recv() for _ in range(6)), b"0 1 4096 4097 65536 140001")
            words = array.array("I", [0, 0])
            a.write(region.base, array.array("I", [7, 9]), rkey=region.rkey)
            a.read_into(region.base, words, rkey=region.rkey)
            self.assertEqual(words.tolist(), [7, 9])

    def test_immediate_values_keep_their_place_among_messages(self):
        for a, b in (self.fixed_pair(), self.pair_by_address(RXE)):
            region = b.register("8k", write=True)
            a.send(b"first", immediate="0xffffffff")
            a.write(region.base, bytes(5000), rkey=region.rkey, immediate=0)
            a.send(b"", immediate=3)
            expected = [(b"first", 2**32 - 1, None), (b"", 0, 5000 - 4096), (b"", 3, None)]
            self.assertEqual([b.recv_message() for _ in expected], expected)

    def test_an_unreliable_connection_writes_and_refuses_to_read(self):
        a, b = (self.enterContext(ferry.fixed(RXE, SMALL, unreliable=True)) for _ in range(2))
        a.connect(b.endpoint())
        b.connect(a.endpoint())
        region = b.register(4, write=True)
        a.write(region.base, b"data", rkey=region.rkey, immediate=1)
        self.assertEqual((b.recv_message(), region.memory[:]), ((b"", 1, 4), b"data"))
        with self.fails(errno.EOPNOTSUPP, "cannot read"):
            a.read(region.base, 4, rkey=region.rkey)

    def test_atomics_return_the_earlier_value(self):
        a, b = self.fixed_pair()
        region = b.register(16, atomic=True)
        word, rkey = region.base + 8, region.rkey
        self.assertEqual(a.fetch_add(word, -1, rkey=rkey), 0)
        self.assertEqual(a.compare_swap(word, 0, 5, rkey=rkey), 2**64 - 1)
        self.assertEqual(a.compare_swap(word, 2**64 - 1, 6, rkey=rkey), 2**64 - 1)
        self.assertEqual(array.array("Q", region.memory[:]).tolist(), [0, 6])

    def test_threads_each_get_their_own_result_while_one_receives(self):
        a, b = self.pair_by_address(RXE)
        region = b.register(8, atomic=True)

        def take_ticket(number):
            b.send(b"%d" % number)
            return a.fetch_add(region.base, 1, rkey=region.rkey)

        with ThreadPoolExecutor(5) as threads:
            messages = threads.submit(lambda: list(iter(a.recv_message, None)))
            try:
                tickets = sorted(threads.map(take_ticket, range(100)))
            finally:
                b.shutdown()
        self.assertEqual(tickets, list(range(100)))
        self.assertEqual(sorted(int(message.data) for message in messages.result()), tickets)

    def test_a_forked_child_has_its_own_bounce_buffer(self):
        a, b = self.fixed_pair()
        region = b.register(8, atomic=True)
        a.fetch_add(region.base, 1, rkey=region.rkey)
        if not (child := os.fork()):
            os._exit(a.fetch_add(region.base, 1, rkey=region.rkey))
        self.assertEqual(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), 1)
        self.assertEqual(a.status()["regions"], 2)

    def test_a_late_result_is_not_taken_for_the_next_calls(self):
        a, b = self.fixed_pair()
        region = b.register(16, read=True, atomic=True)
        region.memory[8:] = b"expected"
        # The last finds no receive, and holds up what follows.
        for _ in range(9):
            a.send(b"x")
        while unsent(a) > 1:
            os.sched_yield()

        def interrupt(*_):
            if unsent(a) == 2:
                raise KeyboardInterrupt
            signal.setitimer(signal.ITIMER_REAL, 0.01)

        signal.signal(signal.SIGALRM, interrupt)
        with self.assertRaises(KeyboardInterrupt):
            interrupt()
            a.fetch_add(region.base, 5, rkey=region.rkey)
        with ThreadPoolExecutor() as threads:
            read = threads.submit(a.read, region.base + 8, 8, rkey=region.rkey)
            while unsent(a) < 3:
                os.sched_yield()
            b.recv()
        self.assertEqual(read.result(), b"expected")
        self.assertEqual(a.fetch_add(region.base, 0, rkey=region.rkey), 5)

    def test_a_failure_has_the_completion_status_and_leaves_nothing_behind(self):
        a, b = self.fixed_pair()
        region = b.register("1M", read=True)
        region.memory[:5] = b"again"
        for reap in (True, False):
            b.send(b"before")
            b.flush()
            with self.fails(errno.EKEYREJECTED, "write the peer's.*REM_ACCESS_ERR") as raised:
                a.write(region.base, bytes(1 << 20), rkey=region.rkey)
            self.assertIs(raised.exception.completion_status, ferry.CompletionStatus.REM_ACCESS_ERR)
            self.assertEqual(a.recv(), b"before")
            if reap:
                with self.fails(errno.EKEYREJECTED, "cannot receive"):
                    a.recv_message()
            a.reset()
            b.reset()
            join(a, b)
            self.assertEqual(a.status()["unreaped"], 0)
            self.assertEqual(a.read(region.base, 5, rkey=region.rkey), b"again")

    def test_iwarp_reports_a_wrong_key_and_what_it_lacks(self):
        for call, argument in (("read", 8), ("write", b"x")):
            a, b = self.pair_by_address(SIW)
            region = b.register(8, read=True, write=True)
            with self.fails(errno.EOPNOTSUPP, "cannot do that"):
                a.fetch_add(region.base, 1, rkey=region.rkey)
            with self.assertRaises(ferry.Error):
                getattr(a, call)(region.base, argument, rkey=region.rkey ^ 0x100)

    def test_a_bad_argument_sends_nothing(self):
        a, _ = self.fixed_pair()
        for words, call in {
            "end of the address space": lambda: a.write(2**64 - 5000, bytes(5001), rkey=1),
            "immediate: it does not fit": lambda: a.write(0, bytes(5000), rkey=1, immediate=2**32),
            "rkey: it does not fit": lambda: a.read(0, 1, rkey=2**32),
            "use read_into": lambda: a.read(0, "2G", rkey=1),
            "read-only": lambda: a.read_into(0, b"x", rkey=1),
            "multiple of 8": lambda: a.fetch_add(4, 1, rkey=1),
        }.items():
            self.assertRaisesRegex((ValueError, TypeError), words, call)
        self.assertEqual(a.status()["doorbells"], 0)


if __name__ == "__main__":
    unittest.main()
