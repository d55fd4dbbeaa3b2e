# SPDX-License-Identifier: GPL-2.0
"""Capture files that are whole, cut short, damaged or of a later make."""

import io
import itertools
import struct
import unittest
import zlib

from ferry import CaptureCutShort, CaptureError, Frame, read_capture

HEADER = b"FERRYCAP\x01\0\0\0\x10\0\x20\0"
FRAMES = [
    Frame(0, 2**64 - 1, 0, b"first"),
    Frame(1, 5, None, b""),
    Frame(2**40, 6, 0xFEED0001, bytes(range(70))),
]


def record(frame, more=b"", flags=0):
    number, time_ns, immediate, payload = frame
    flags |= immediate is not None
    rest = struct.pack("<IQQII", len(payload), number, time_ns, immediate or 0, flags)
    rest += more + payload
    return struct.pack("<I", zlib.crc32(rest)) + rest


PARTS = [HEADER, *map(record, FRAMES)]
FILE = b"".join(PARTS)
ENDS = list(itertools.accumulate(map(len, PARTS)))


def read(data, kind=io.BytesIO):
    frames = []
    try:
        for frame in read_capture(kind(data)):
            frames.append(frame)
    except CaptureError as error:
        return frames, error
    return frames, None


class Trickle(io.BytesIO):
    def read(self, size):
        return super().read(min(size, 3))


class Capture(unittest.TestCase):
    def test_a_pipe_may_give_a_few_bytes_at_a_time(self):
        self.assertEqual(read(FILE, Trickle), (FRAMES, None))

    def test_every_cut_leaves_the_whole_records_readable(self):
        for cut in range(len(FILE) + 1):
            with self.subTest(cut=cut):
                frames, error = read(FILE[:cut])
                whole = [end for end in ENDS if end <= cut]
                self.assertEqual(frames, FRAMES[: len(whole[1:])])
                if cut in ENDS:
                    self.assertIsNone(error)
                else:
                    self.assertIsInstance(error, CaptureCutShort)
                    self.assertEqual(error.offset, max(whole, default=0))

    def test_no_changed_byte_yields_a_wrong_frame(self):
        for index in range(len(FILE)):
            with self.subTest(index=index):
                data = bytearray(FILE)
                data[index] ^= 0x41
                frames, error = read(data)
                self.assertIsNotNone(error)
                self.assertEqual(frames, FRAMES[: sum(end <= index for end in ENDS[1:])])

    def test_a_tail_of_zeros_is_damage(self):
        frames, error = read(FILE + bytes(64))
        self.assertEqual((frames, type(error), error.offset), (FRAMES, CaptureError, len(FILE)))

    def test_longer_headers_and_unknown_flags_are_passed_over(self):
        header = b"FERRYCAP\x01\0\0\0\x14\0\x23\0more"
        data = header + b"".join(record(frame, b"new", 2) for frame in FRAMES)
        self.assertEqual(read(data), (FRAMES, None))

    def test_other_files_are_named(self):
        self.assertIn("not a capture", str(read(b"GIF")[1]))
        self.assertIn("version 2", str(read(FILE.replace(b"P\x01", b"P\x02", 1))[1]))
