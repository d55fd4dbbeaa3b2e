# SPDX-License-Identifier: GPL-2.0
"""Merges the frames of several modules into events."""

import heapq
import itertools
import os
import pathlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ._capture import Audit, CaptureWarning, Path, flatten, read_records
from ._records import CaptureCutShort, Frame, Note

# Modules that restart within this time are taken to have been restarted together.
_TOGETHER_NS = 2_000_000_000


class Event(NamedTuple):
    """The frames that have the same value of their devices' counters."""

    number: int
    """That value, counted on through each wrap. With no counter, the frames' number."""
    epoch: int
    """0, or after a restart of the counters the `time_ns` of that."""
    frames: dict[str, Frame]
    """By the module's name."""
    missing: tuple[str, ...]
    """The modules that have no whole frame for it."""


def read_events(*paths: Path | Sequence[Path]) -> Iterator[Event]:
    """Yields the events of a run's files, which may be given in any order.

    It warns and raises as `read_capture` does.
    """
    run = Run(paths)
    yield from run
    for problem in run.problems:
        warnings.warn(problem, CaptureWarning, stacklevel=2)
    if run.cut:
        raise run.cut


class Run:
    """The files of a run by module. Iterating gives its events, and finds its `problems`."""

    def __init__(self, paths: Sequence[Path | Sequence[Path]]) -> None:
        self.descriptions: dict[str, dict[str, Any]] = {}
        self.problems: list[str] = []
        self.cut: CaptureCutShort | None = None
        self._files: dict[str, dict[int, str]] = {}
        # For each epoch, the first value of a counter that was seen in it.
        self._epochs: dict[int, int] = {}
        for path in flatten(paths):
            if not isinstance(path, str | os.PathLike):
                raise TypeError("events are read from paths, not from open files")
            self._add(os.fspath(path))

    def _add(self, path: str) -> None:
        try:
            first = next(read_records(path), None)
        except CaptureCutShort as cut:
            self.cut = self.cut or cut
            return
        description = first.details if isinstance(first, Note) else {}
        run, part = description.get("run"), description.get("part", 0)
        alike = (name for name, known in self.descriptions.items() if known.get("run") == run)
        name = description.get("name") or (run and next(alike, None)) or pathlib.Path(path).stem
        if self.descriptions.setdefault(name, description).get("run") != run:
            raise ValueError(f"{path!r} is of another run than the other files of {name!r}")
        if part in self._files.setdefault(name, {}):
            raise ValueError(f"{path!r} and {self._files[name][part]!r} are one part of {name!r}")
        self._files[name][part] = path

    def __iter__(self) -> Iterator[Event]:
        # Modules that were recorded together name each other.
        joint = [each for each in self.descriptions.values() if each.get("modules")]
        names = sorted({*self._files, *(name for each in joint for name in each["modules"])})
        self.problems = [f"{name}: no file is given" for name in names if name not in self._files]
        if len({each.get("run") for each in joint if len(each["modules"]) > 1}) > 1:
            self.problems.append("the modules' files are of different runs")
        self._epochs = {}
        merged = heapq.merge(*map(self._frames, sorted(self._files)), key=lambda entry: entry[0])
        for (epoch, number), entries in itertools.groupby(merged, key=lambda entry: entry[0]):
            frames = {name: frame for _, name, frame in entries}
            yield Event(number, epoch, frames, tuple(name for name in names if name not in frames))

    def _frames(self, name: str) -> Iterator[tuple[tuple[int, int], str, Frame]]:
        """One module's frames, each with its epoch and its event's number."""
        modulus = (self.descriptions[name].get("sequence_max") or 0) + 1
        audit, epoch, shift, origin = Audit(), 0, 0, None
        try:
            for record in read_records([path for _, path in sorted(self._files[name].items())]):
                audit.follow(record)
                if isinstance(record, Frame):
                    yield (epoch, record.number + shift), name, record
                elif isinstance(record, Note) and record.kind == "break" and modulus == 1:
                    # With no counter, nothing tells which frames belong together from here on.
                    epoch = max(record.time_ns, epoch + 1)
                elif isinstance(record, Note) and record.kind == "origin" and record != origin:
                    origin, sequence = record, record.details["sequence"]
                    if record.details["restarts"]:
                        epoch = self._epoch_after(epoch, record.time_ns)
                    # The modules may have begun on either side of a wrap.
                    first, half = self._epochs.setdefault(epoch, sequence), modulus // 2
                    shift = first + (sequence - first + half) % modulus - half - record.number
        except CaptureCutShort as cut:
            self.cut = self.cut or cut
            problem = audit.problem
        else:
            problem = audit.conclude()
        if problem:
            self.problems.append(f"{name}: {problem}")

    def _epoch_after(self, last: int, time_ns: int) -> int:
        near = (epoch for epoch in self._epochs if abs(epoch - time_ns) < _TOGETHER_NS)
        return next((epoch for epoch in near if epoch > last), max(time_ns, last + 1))
