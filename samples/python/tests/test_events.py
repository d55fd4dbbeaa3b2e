# SPDX-License-Identifier: GPL-2.0
"""Merging modules into events, and writing those to HDF5."""

import json
import shutil
import tempfile
import unittest
from pathlib import Path

import h5py
from files import BREAK, ORIGIN, file, note, record

import ferry

SECOND = 10**9


def life(first, sequence, count, restarts=0, time_ns=0, size=4):
    """Frames from the number `first` on, whose bytes are the counter from `sequence` on."""
    origin = note(ORIGIN, first, time_ns, sequence=sequence, restarts=restarts)
    frames = [(first + n, 9, n, bytes([(sequence + n) % 256] * size)) for n in range(count)]
    return [origin, *map(record, frames)]


class Events(unittest.TestCase):
    def setUp(self):
        self.directory = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.directory)
        self.output = self.directory / "run.h5"

    def save(self, name, records, **details):
        path = self.directory / f"{name}-{details.get('part', 0)}.cap"
        path.write_bytes(file(records, **{"name": name, "sequence_max": 255} | details))
        return path

    def merged(self, *paths):
        events = list(ferry.read_events(paths))
        for event in events:
            self.assertEqual(
                {each.payload[0] for each in event.frames.values()}, {event.number % 256}
            )
        return [(event.number, *event.missing) for event in events]

    def test_modules_are_matched_by_their_counters_through_a_wrap(self):
        paths = self.save("a", life(0, 254, 4)), self.save("b", life(0, 0, 3))
        self.assertEqual(self.merged(*paths), [(254, "b"), (255, "b"), (256,), (257,), (258, "a")])

    def test_parts_may_come_in_any_order_but_not_twice_or_from_two_runs(self):
        origin, *frames = life(0, 5, 2)
        first = self.save("a", [origin, frames[0]], last=False)
        second = self.save("a", [origin, frames[1]], part=1)
        self.assertEqual(self.merged(second, first), [(5,), (6,)])
        self.assertRaisesRegex(ValueError, "one part", self.merged, first, first)
        other = self.save("a", [], part=2, run="8")
        self.assertRaisesRegex(ValueError, "another run", self.merged, first, other)

    def test_a_module_with_no_file_or_from_another_run_is_told(self):
        a = self.save("a", life(0, 0, 1), modules=["a", "b"])
        with self.assertWarnsRegex(ferry.CaptureWarning, "b: no file"):
            self.assertEqual(self.merged(a), [(0, "b")])
        b = self.save("b", life(0, 0, 1), modules=["a", "b"], run="8")
        self.assertWarnsRegex(ferry.CaptureWarning, "different runs", self.merged, a, b)

    def test_only_modules_that_restart_together_are_matched_again(self):
        def restarted(name, time_ns):
            return self.save(name, [*life(0, 0, 1), note(BREAK), *life(1, 0, 1, 1, time_ns)])

        paths = (
            restarted("a", 60 * SECOND),
            restarted("b", 61 * SECOND),
            restarted("c", 90 * SECOND),
        )
        with self.assertWarns(ferry.CaptureWarning):
            self.assertEqual(self.merged(*paths), [(0,), (0, "c"), (0, "a", "b")])

    def test_a_break_with_no_counter_ends_the_matching(self):
        frames = life(0, 0, 2)[1:]
        whole = self.save("a", frames, sequence_max=None)
        broken = self.save("b", [frames[0], note(BREAK, 1, SECOND), frames[1]], sequence_max=None)
        with self.assertWarns(ferry.CaptureWarning):
            self.assertEqual(self.merged(whole, broken), [(0,), (1, "b"), (1, "a")])

    def test_an_export_has_each_frame_and_marks_the_holes(self):
        paths = [
            self.save("a", life(0, 1, 5000), meta={"beam": "7"}),
            self.save("b", life(0, 2, 2)),
        ]
        with self.assertWarnsRegex(ferry.CaptureWarning, "4998 of 5000"):
            exported = ferry.export(paths, self.output, dtype="<u2", shape=(2, 1))
        self.assertEqual(exported[:2], (5000, 4998))
        with h5py.File(self.output) as saved:
            a, b = saved["modules/a"], saved["modules/b"]
            self.assertEqual(list(saved["number"]), list(range(1, 5001)))
            self.assertEqual(list(a["data"][:, 1, 0]), [n % 256 * 257 for n in range(1, 5001)])
            self.assertEqual(list(b["data"][:4, 0, 0]), [0, 2 * 257, 3 * 257, 0])
            self.assertEqual(list(b["immediate"][:4]), [-1, 0, 1, -1])
            for flags in b["present"], saved["complete"]:
                self.assertEqual(list(flags[:4]), [False, True, True, False])
            self.assertEqual(saved["meta"].attrs["beam"], "7")
            self.assertEqual(json.loads(b.attrs["description"])["name"], "b")

    def test_frames_of_several_lengths_need_no_shape_and_fit_none(self):
        path = self.save("a", [*life(0, 1, 1), life(1, 2, 1, size=2)[1]])
        self.assertEqual(ferry.export(path, self.output), (2, 0, []))
        self.assertRaises(FileExistsError, ferry.export, path, self.output)
        with self.assertRaisesRegex(ValueError, "frame 1 has 2 bytes"):
            ferry.export(path, self.output, shape=4, force=True)
        with h5py.File(self.output) as saved:
            self.assertEqual([list(row) for row in saved["modules/a/data"]], [[1] * 4, [2] * 2])
        self.assertEqual(sorted(self.directory.iterdir()), [path, self.output])

    def test_a_cut_file_and_one_of_the_first_release_are_exported(self):
        cut = self.save("a", life(0, 0, 10))
        cut.write_bytes(cut.read_bytes()[:-1])
        with self.assertWarns(ferry.CaptureWarning):
            exported = ferry.export([cut, Path(__file__).with_name("version-1.cap")], self.output)
        self.assertEqual(exported[:2], (10, 1))
        self.assertRegex(str(exported.problems), "version-1: frames are missing.*cut short")
