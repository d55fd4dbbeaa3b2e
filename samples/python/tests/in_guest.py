# SPDX-License-Identifier: GPL-2.0
"""The tests that need /dev/ferry. The topic python_sample runs them, all in one process."""

import errno
import json
import os
import pickle
import select
import signal
import struct
import subprocess
import time
import unittest
from pathlib import Path

from guest import PIPES, RXE, SIW, SMALL, GuestTest, open_files

import ferry


def wait_for_messages(connection, count):
    while connection.status()["unread_messages"] < count:
        select.select([], [], [], 0.01)


def arrivals_at(qpn):
    rows = json.loads(subprocess.check_output(["ferry", "stat", "--json"]))["connections"]
    return next(row["received_messages"] for row in rows if row["qpn"] == qpn)


def gid_index():
    gids = Path("/sys/class/infiniband/rxe0/ports/1/gids")
    return next(n for n in range(8) if "ffff:c000:0201" in (gids / str(n)).read_text())


def detector_frame(number):
    return struct.pack("=16I", *((number + word * 0x9E3779B1) % 2**32 for word in range(16)))


class InGuest(GuestTest):
    def test_the_version_is_the_modules(self):
        self.assertEqual(ferry.__version__, Path("/sys/module/ferry/version").read_text().strip())

    def test_a_message_with_no_bytes_stays_for_the_batch_call(self):
        a, b = self.fixed_pair()
        a.send(b"", immediate=7)
        with self.fails(errno.ENOMSG, "use recv_batch"):
            b.recv()
        self.assertEqual(b.recv_batch(), [ferry.Message(b"", 7, None)])

    def test_a_message_that_does_not_fit_a_buffer_stays(self):
        a, b = self.fixed_pair()
        a.send(b"12345")
        buffer = bytearray(b"......")
        with self.fails(errno.EMSGSIZE, "needs a buffer of 5 bytes"):
            b.recv_into(memoryview(buffer)[:4])
        self.assertRaisesRegex(ValueError, "empty", b.recv_into, bytearray())
        self.assertEqual((b.recv_into(buffer), buffer), (5, b"12345."))

    def start_connect(self, listener, **options):
        return self.enterContext(
            ferry.connect(listener.local_address, SMALL, blocking=False, **options)
        )

    def test_a_connect_without_blocking_is_accepted_or_told_why_not(self):
        for ip, code in ((RXE, 28), (SIW, None)):
            listener = self.enterContext(ferry.listen((ip, 0), SMALL))
            client = self.start_connect(listener, private_data=b"hi")
            request = listener.peek_request()
            self.assertEqual((request.private_data, request.local_address[0]), (b"hi", ip))
            self.assertRaises(BlockingIOError, client.finish_connect)
            self.enterContext(listener.accept(request, private_data=b"welcome"))
            select.select([], [client], [])
            client.finish_connect()
            self.assertEqual(client.peer_private_data, b"welcome")

            for raw in (False, True):
                client = self.start_connect(listener, raw=raw)
                listener.reject(reason=b"full\x1b")
                select.select([], [client], [])
                with self.fails(errno.EPERM, r"request: 'full\\x1b'", PermissionError) as raised:
                    client.finish_connect()
                error = pickle.loads(pickle.dumps(raised.exception))
                self.assertIs(type(error), type(raised.exception))
                self.assertEqual((error.reject_reason, error.reject_code), (b"full\x1b", code))
                self.assertEqual((error.completion_status, error.status["error"]), (None, 1))

    def test_a_shared_listener_holds_to_its_pool(self):
        listener = ferry.listen((RXE, 0), SMALL, shared=True, shared_connections=1)
        self.enterContext(listener)
        for _ in range(2):
            self.start_connect(listener)
        self.enterContext(listener.accept())
        with self.fails(errno.ERANGE, "shared_connections is past the limit of 1"):
            listener.accept()

    def test_it_is_the_installed_module(self):
        package = Path(ferry.__file__).parent
        self.assertTrue((package / "py.typed").exists())
        self.assertTrue(list(package.parent.glob("ferry_rdma-*.dist-info")))

    def test_a_fixed_pair_carries_batches_and_survives_a_reset(self):
        a, b = self.fixed_pair()
        self.assertEqual((a.endpoint().mtu, str(a.endpoint().ip)), (1024, RXE))
        sent = [os.urandom(size) for size in (1, 4096, 7, 1025, 9)]
        for message in sent:
            a.send(message)
        a.flush()
        wait_for_messages(b, len(sent))
        self.assertEqual(b.recv(), sent[0])
        self.assertEqual(b.recv_batch(3), [(data, None, None) for data in sent[1:4]])
        self.assertEqual(b.recv_batch(), [(sent[4], None, None)])

        a.reset()
        b.reset()
        a.connect(b.endpoint(), local_send_psn=0)
        b.connect({"ip": RXE, "qpn": hex(a.endpoint().qpn), "send_psn": 0})
        a.send(memoryview(b"again"))
        self.assertEqual(b.recv(), b"again")

    def test_ferry_qp_and_the_module_read_each_others_record(self):
        command = ["ferry", "qp", "--local", RXE, "--size", "64", "--count", "1"]
        with ferry.fixed(RXE, SMALL) as link, subprocess.Popen(command, **PIPES) as qp:
            ours, theirs = link.endpoint().to_json(), qp.stderr.readline()
            differ = {"gid": None, "qpn": None, "send_psn": None}
            self.assertEqual(json.loads(ours) | differ, json.loads(theirs) | differ)
            link.connect(theirs)
            qp.stdin.write(f"{ours}\nping".encode())
            qp.stdin.close()
            self.assertEqual(link.recv(), b"ping")
            link.send(b"pong")
            self.assertEqual((qp.stdout.read(), qp.wait()), (b"pong", 0))

    def test_a_device_writes_into_a_region(self):
        index = gid_index()
        # Frames of 8 bytes, in 4 slots that are 64 bytes apart.
        command = f"detector rxe0 {index} rc 1024 8 4 64 2 1".split()
        link = ferry.fixed(None, SMALL, device="rxe0", gid_index=index, receive_only=True)
        self.enterContext(link)
        region = link.register("4k", base="0x10000", write=True)
        with subprocess.Popen(command, text=True, **PIPES) as device:
            link.connect({"ip": RXE, "qpn": device.stdout.readline(), "send_psn": 0, "mtu": 1024})
            orders = f"{RXE} {link.endpoint().qpn} {region.rkey} {region.base}\n0 3\n"
            self.assertEqual(device.communicate(orders), ("sent\n", ""))
        wait_for_messages(link, 3)
        self.assertEqual(link.recv_batch(), [(b"", n << 2 | n, 8) for n in range(3)])
        self.assertEqual(link.status()["regions"], 1)
        link.revoke(region)
        self.assertEqual((link.status()["regions"], region.base), (0, 0x10000))
        self.assertEqual(region.memory[0:192:64], bytes([0, 1, 2]))

    def start_detector(self, link, ours, transport, count):
        """It WRITEs frames of 64 bytes to 8 slots."""
        command = f"detector rxe0 {gid_index()} {transport} 1024 64 8 64 3 1".split()
        device = self.enterContext(subprocess.Popen(command, text=True, **PIPES))
        # It waits for ever if the capture ends before rxe has acknowledged the last frame.
        self.addCleanup(device.kill)
        link.connect({"ip": RXE, "qpn": device.stdout.readline(), "send_psn": 0, "mtu": 1024})
        device.stdin.write(f"{RXE} {ours['qpn']} {ours['rkey']} {ours['base']}\n0 {count}\n")
        device.stdin.flush()
        return device

    def ring(self, **options):
        layout = {"slots": 8, "size": 64, "slot_bits": "2:0", "sequence_bits": "31:3"}
        return self.enterContext(ferry.Capture(local=RXE, **layout, **options))

    def test_a_slow_program_gets_each_frame_of_a_ring_to_keep(self):
        # More than the pipe and the buffer hold, so that the device must wait.
        capture, frames = self.ring(count=1000, buffer="4k"), []
        self.start_detector(capture, capture.endpoint, "rc", 1000)
        for frame in capture:
            frames.append(frame)
            time.sleep(0.002)
        self.assertEqual([each.payload for each in frames], [*map(detector_frame, range(1000))])
        self.assertEqual((capture.summary["frames"], capture.summary["lost"]), (1000, 0))

    def test_an_overrun_raises_and_the_frames_go_on(self):
        capture = self.ring(count=100, uc=True)
        device = self.start_detector(capture, capture.endpoint, "uc", 0)
        device.stdout.readline()
        os.kill(capture._process.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, capture._process.pid, os.WSTOPPED)
        device.communicate("0 100\n")
        while arrivals_at(capture.endpoint["qpn"]) < 100:
            time.sleep(0.01)
        with self.assertLogs("ferry", "WARNING"):
            os.kill(capture._process.pid, signal.SIGCONT)
            self.assertRaisesRegex(ferry.FramesMissing, "from 0 on: 93 overruns", next, capture)
            frames = [next(capture).payload for _ in range(7)]
            self.assertRaisesRegex(ferry.FramesMissing, "not complete", next, capture)
            self.assertEqual(list(capture), [])
        self.assertEqual(frames, [*map(detector_frame, range(93, 100))])

    def test_a_bare_region_that_is_overwritten_raises(self):
        link = self.enterContext(ferry.fixed(RXE, receive_only=True))
        ours = vars(link.register(8 * 64, write=True)) | vars(link.endpoint())
        self.start_detector(link, ours, "rc", 20)
        wait_for_messages(link, 20)
        with self.assertRaises(ferry.Overrun) as raised:
            link.recv_batch(2)
        self.assertEqual([message.immediate for message in raised.exception.messages], [0, 9])

    def test_only_writes_count_towards_an_overrun(self):
        a, b = self.fixed_pair()
        region = b.register(4096, write=True)
        a.write(region.base, bytes(4095), rkey=region.rkey, immediate=1)
        a.send(b"", immediate=2)
        a.write(region.base + 4095, b"x", rkey=region.rkey, immediate=3)
        a.send(b"last")
        wait_for_messages(b, 4)
        self.assertEqual(b.recv_message(), (b"", 1, 4095))
        with self.fails(errno.ENOMSG, "use recv_batch"):
            b.recv()
        self.assertEqual([b.recv_message(), b.recv_message()], [(b"", 2, None), (b"", 3, 1)])
        self.assertEqual(b.recv(), b"last")

    def test_the_zone_of_a_local_address_is_checked(self):
        name = Path("/sys/class/infiniband/rxe0/ports/1/gid_attrs/ndevs", str(gid_index()))
        local = f"{RXE}%{name.read_text().strip()}/24"
        self.assertEqual(str(self.enterContext(ferry.fixed(local, SMALL)).endpoint().ip), RXE)
        self.assertEqual(self.enterContext(ferry.listen((local, 0), SMALL)).local_address[0], RXE)
        self.assertRaisesRegex(ValueError, "device=.*gid_index=", ferry.fixed, f"{RXE}%lo", SMALL)

    def test_a_start_command_may_outlive_its_capture(self):
        capture = self.ring(count=3, start="sleep 600 & echo $! >/tmp/helper")
        self.start_detector(capture, capture.endpoint, "rc", 3)
        self.assertEqual((len(list(capture)), capture.summary["frames"]), (3, 3))
        os.kill(int(Path("/tmp/helper").read_text()), signal.SIGKILL)

    def test_a_capture_that_cannot_start_says_why(self):
        with self.assertRaisesRegex(ferry.CaptureError, "--slot-bits"):
            ferry.Capture(local=RXE, slots=8, size=64, slot_bits="1:0")

    def test_a_shutdown_is_an_end_and_a_close_is_a_cut(self):
        for ip in (RXE, SIW):
            with self.subTest(ip):
                client, server = self.pair_by_address(ip)
                client.send(b"last")
                client.shutdown()
                self.assertEqual(server.recv_batch(), [(b"last", None, None)])
                self.assertEqual((server.recv_batch(), server.recv()), ([], b""))
                client.shutdown(until_read=True)
                server.send(b"cut")
                server.flush()
                server.close()
                self.assertEqual(next(iter(client)), b"cut")
                with self.fails(errno.ECONNRESET, "was cut", ConnectionResetError):
                    client.recv()

    def test_the_raw_wire_has_no_shutdown(self):
        client, server = self.pair_by_address(RXE, raw=True)
        client.send(b"raw")
        self.assertEqual(server.recv(), b"raw")
        with self.fails(errno.ENOPROTOOPT, "raw wire"):
            client.shutdown()

    def test_a_wait_outlasts_a_signal_and_may_be_refused(self):
        a, b = self.fixed_pair()
        signal.signal(signal.SIGALRM, lambda *_: a.send(b"woken"))
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        self.assertEqual(b.recv_batch()[0].data, b"woken")
        b.setblocking(False)
        self.assertRaises(BlockingIOError, b.recv)
        self.assertRaises(BlockingIOError, b.recv_batch)
        a.send(b"ready")
        self.assertEqual(select.select([b], [], [])[0], [b])

    def test_errors_say_what_is_wrong_and_leave_no_file_open(self):
        files = open_files()
        with self.fails(errno.EADDRNOTAVAIL, "no RDMA device"):
            ferry.fixed("192.0.2.99")
        with self.fails(errno.ERANGE, "max_message is past the limit of 1048576"):
            ferry.fixed(RXE, ferry.Config(max_message="2M"))
        with self.fails(errno.ECONNREFUSED, "nobody is listening", ConnectionRefusedError):
            ferry.connect((RXE, 9), SMALL)
        with self.assertRaisesRegex(ValueError, "port: it does not fit"):
            ferry.listen((RXE, 65536))
        with self.fails(errno.ERANGE, "private_data is past the limit of 32"):
            ferry.connect((RXE, 9), SMALL, private_data=bytes(300))
        self.assertEqual(open_files(), files)

        with ferry.fixed(RXE, ferry.Config(max_message=64, idle_timeout_ms=1)) as link:
            with self.fails(errno.ENOTCONN, "connect it first"):
                link.send(b"early")
            with self.fails(errno.EINVAL, "path_mtu is not valid; use 256"):
                link.connect(link.endpoint(), mtu=3)
            with self.assertRaisesRegex(ValueError, "retry_count: it does not fit"):
                link.connect(link.endpoint(), retry_count=256)
            link.connect(link.endpoint())
            with self.fails(errno.EMSGSIZE, "max_message, 64 bytes"):
                link.send(bytes(65))
            with self.fails(errno.ETIME, "128 receives posted", TimeoutError):
                link.recv()
        self.assertRaisesRegex(ValueError, "closed", link.recv)


if __name__ == "__main__":
    unittest.main()
