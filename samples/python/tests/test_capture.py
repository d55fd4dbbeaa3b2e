# SPDX-License-Identifier: GPL-2.0
"""Capture files that are whole, joined, cut short, damaged or of another make."""

import io
import itertools
import unittest
import warnings
from pathlib import Path

import numpy
from files import BREAK, GAP, HEADER, PARTIAL, TRAILER, file, note, record

from ferry import CaptureCutShort, CaptureError, CaptureWarning, Frame, read_capture, read_records

# The first release's `ferry capture` wrote it.
VERSION_1 = Path(__file__).with_name("version-1.cap")
FRAMES = [
    Frame(0, 2**64 - 1, 0, b"first"),
    Frame(1, 5, None, b""),
    Frame(2, 2**40, 0xFEED0001, bytes(range(70))),
]
PARTS = [HEADER, *map(record, FRAMES), note(TRAILER)]
FILE = b"".join(PARTS)
ENDS = list(itertools.accumulate(map(len, PARTS)))


def read(*files, kind=io.BytesIO):
    frames = []
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            for frame in read_capture(*map(kind, files)):
                frames.append(frame)
    except (CaptureError, CaptureWarning) as error:
        return frames, error
    return frames, None


class Trickle(io.BytesIO):
    def read(self, size):
        return super().read(min(size, 3))


class Capture(unittest.TestCase):
    def test_a_file_of_the_first_release_opens_whole(self):
        with self.assertWarnsRegex(CaptureWarning, "missing from 4 on"):
            found = [(number, value, data) for number, _, value, data in read_capture(VERSION_1)]
        self.assertEqual(found, [(n, n, bytes([n]) * 64) for n in range(10) if n != 4])
        old = VERSION_1.read_bytes()[: 16 + 4 * (32 + 64)]
        self.assertEqual(len(read(old + FILE + old)[0]), 11)
        self.assertIsInstance(read(old[:-1])[1], CaptureCutShort)
        self.assertIn("damaged", str(read(old[:-1] + b"?")[1]))

    def test_a_pipe_may_give_a_few_bytes_at_a_time(self):
        self.assertEqual(read(FILE, kind=Trickle), (FRAMES, None))

    def test_every_cut_is_raised_after_the_whole_records(self):
        for cut in range(len(FILE)):
            with self.subTest(cut=cut):
                frames, error = read(FILE[:cut])
                whole = [end for end in ENDS if end <= cut]
                self.assertEqual(frames, FRAMES[: len(whole[1:])])
                self.assertIsInstance(error, CaptureCutShort)
                self.assertEqual(error.offset, max(whole, default=0))

    def test_the_file_after_a_cut_one_is_still_read(self):
        for files in ([FILE[: ENDS[1] + 3], FILE], [FILE[: ENDS[1]] + FILE]):
            frames, error = read(*files)
            self.assertEqual((frames, type(error)), (FRAMES[:1] + FRAMES, CaptureCutShort))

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

    def test_longer_headers_and_unknown_flags_and_kinds_are_passed_over(self):
        header = b"FERRYCAP\x02\0\0\0\x14\0\x2b\0more"
        records = [record(frame, kind, b"new", 2) for frame in FRAMES for kind in (0, 99)]
        trailer = record((0, 0, None, b"{}"), TRAILER, b"new")
        self.assertEqual(read(b"".join([header, *records, trailer])), (FRAMES, None))

    def test_parts_may_be_apart_or_joined_and_a_missing_one_is_told(self):
        parts = [file([record(FRAMES[n])], last=n == 2, part=n) for n in range(3)]
        self.assertEqual(read(*parts), (FRAMES, None))
        self.assertEqual(read(b"".join(parts)), (FRAMES, None))
        for left_out, words in enumerate(["before part 1", "before part 2", "a further file"]):
            self.assertIn(words, str(read(*parts[:left_out], *parts[left_out + 1 :])[1]))

    def test_what_is_missing_is_a_warning_and_never_a_frame(self):
        for flaw in (note(GAP, lost=1), note(BREAK), record(FRAMES[0], PARTIAL)):
            with self.assertWarns(CaptureWarning):
                self.assertEqual(list(read_capture(io.BytesIO(file([flaw])))), [])
            self.assertEqual(len(list(read_records(io.BytesIO(file([flaw]))))), 3)

    def test_an_array_shares_the_frames_memory(self):
        array = FRAMES[2].array(">u2", (2, 16), offset=6)
        self.assertEqual(array[0, 0], 0x0607)
        self.assertTrue(numpy.shares_memory(array, numpy.frombuffer(FRAMES[2].payload, "u1")))

    def test_other_files_are_named(self):
        self.assertIn("not a capture", str(read(b"GIF")[1]))
        self.assertIn("version 3", str(read(FILE.replace(b"P\x02", b"P\x03", 1))[1]))
