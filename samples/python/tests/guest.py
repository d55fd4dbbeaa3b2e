# SPDX-License-Identifier: GPL-2.0
"""What the tests that need /dev/ferry share."""

import os
import struct
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import ferry

RXE, SIW = "192.0.2.1", "198.51.100.1"
SMALL = ferry.Config(max_message="4k", send_depth=8, recv_depth=8, backlog=8, linger_ms=1)
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
RPING_BUFFER = struct.Struct(">QII")
"""Its address, key and length."""


def join(a, b):
    b.connect(a.endpoint(), mtu="1k", rnr_timer="0x0c")
    a.connect(b.endpoint().to_json())


def unsent(connection):
    status = connection.status()
    return status["backlog"] + status["sends_in_flight"]


def open_files():
    return os.listdir("/proc/self/fd")


class GuestTest(unittest.TestCase):
    @contextmanager
    def fails(self, code, words, kind=ferry.Error):
        with self.assertRaisesRegex(kind, words) as raised:
            yield raised
        self.assertEqual(raised.exception.errno, code)

    def fixed_pair(self):
        a, b = (self.enterContext(ferry.fixed(RXE, SMALL)) for _ in range(2))
        join(a, b)
        return a, b

    def pair_by_address(self, ip, raw=False):
        with ferry.listen((ip, 0), SMALL) as listener, ThreadPoolExecutor() as threads:
            accepted = threads.submit(listener.accept)
            client = self.enterContext(ferry.connect(listener.local_address, SMALL, raw=raw))
            self.assertEqual(client.peer_address, listener.local_address)
            return client, self.enterContext(accepted.result())

    def start_rping(self, listener):
        """It offers a text to READ and a buffer to WRITE it to, and compares them."""
        ip, port = listener.local_address
        command = f"rping -c -a {ip} -p {port} -S 65535 -C 1 -v -V".split()
        rping = self.enterContext(subprocess.Popen(command, **PIPES))
        self.addCleanup(rping.kill)
        return rping

    def check_rping(self, rping, text):
        output, _ = rping.communicate()
        self.assertEqual((rping.returncode, output), (0, b"ping data: " + text[:-1] + b"\n"))
