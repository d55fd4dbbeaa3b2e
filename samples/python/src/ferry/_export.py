# SPDX-License-Identifier: GPL-2.0
"""Writes a run's events to an HDF5 file."""

from __future__ import annotations

import itertools
import json
import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ._capture import CaptureWarning, Path
from ._events import Event, Run
from ._records import Frame

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

# Events are written this many at a time, or as many as have this many bytes.
_BATCH_EVENTS = 4096
_BATCH_BYTES = 16 << 20


class Exported(NamedTuple):
    """What `export` wrote."""

    events: int
    incomplete: int
    """The events that lack a module's frame."""
    problems: list[str]
    """Empty only if nothing of the run is missing."""


def export(
    paths: Path | Sequence[Path],
    destination: Path,
    *,
    dtype: DTypeLike = "u1",
    shape: int | tuple[int, ...] | None = None,
    offset: int = 0,
    force: bool = False,
) -> Exported:
    """Writes the events of these capture files, with each frame as `Frame.array` gives it.

    With no `shape`, the files are read twice, and frames of several lengths make rows of several.
    An existing `destination` is refused without `force`. Needs the extra `hdf5`.
    """
    import h5py  # type: ignore[import-untyped]

    run = Run([paths])
    for name in run.descriptions:
        if "/" in name or name.startswith("."):
            raise ValueError(f"the name {name!r} does not suit an HDF5 group")
    if not force and os.path.lexists(destination):
        raise FileExistsError(f"{os.fspath(destination)!r} exists; give force=True to replace it")
    # Under another name until it is whole, so that a failure leaves the older file alone.
    draft = f"{os.fspath(destination)}.{os.getpid()}.part"
    file = h5py.File(draft, "w-")
    try:
        with file:
            exported = _Exporter(file, run, dtype, shape, offset).write()
        os.replace(draft, destination)
    except BaseException:
        os.remove(draft)
        raise
    for problem in exported.problems:
        warnings.warn(problem, CaptureWarning, stacklevel=2)
    return exported


class _Exporter:
    def __init__(
        self,
        file: Any,
        run: Run,
        dtype: DTypeLike,
        shape: int | tuple[int, ...] | None,
        offset: int,
    ) -> None:
        self._file, self._run = file, run
        self._dtype, self._offset = dtype, offset
        self._shape = -1 if shape is None else shape
        shapes: dict[str, set[tuple[int, ...]]] = {name: set() for name in run.descriptions}
        for event in run:
            for name, frame in event.frames.items():
                shapes[name].add(self._array(name, frame).shape)
            if shape is not None and all(shapes.values()):
                break
        # None for rows of several lengths.
        self._shapes = {
            name: seen.pop() if len(seen) == 1 else None for name, seen in shapes.items()
        }

    def write(self) -> Exported:
        events, total, incomplete = iter(self._run), 0, 0
        while True:
            batch, size = [], 0
            for event in itertools.islice(events, _BATCH_EVENTS):
                batch.append(event)
                size += max(len(frame.payload) for frame in event.frames.values())
                if size * len(self._shapes) >= _BATCH_BYTES:
                    break
            self._write_batch(batch)
            if not batch:
                break
            total += len(batch)
            incomplete += sum(bool(event.missing) for event in batch)

        problems = self._run.problems + ([str(self._run.cut)] if self._run.cut else [])
        if incomplete:
            problems.append(f"{incomplete} of {total} events lack a module's frame")
        self._file.attrs["problems"] = json.dumps(problems)
        for name, description in self._run.descriptions.items():
            self._file["modules"][name].attrs["description"] = json.dumps(description)
            self._file.require_group("meta").attrs.update(description.get("meta", {}))
        return Exported(total, incomplete, problems)

    def _write_batch(self, events: list[Event]) -> None:
        import h5py
        import numpy

        self._append("number", numpy.array([event.number for event in events], "i8"))
        self._append("epoch", numpy.array([event.epoch for event in events], "u8"))
        self._append("complete", numpy.array([not event.missing for event in events], bool))
        for name, shape in self._shapes.items():
            frames = [event.frames.get(name) for event in events]
            times = [frame.time_ns if frame else 0 for frame in frames]
            values = [frame.immediate if frame else None for frame in frames]
            if shape is None:
                data = numpy.empty(len(frames), h5py.vlen_dtype(numpy.dtype(self._dtype)))
                data.fill(numpy.empty(0, self._dtype))
            else:
                data = numpy.zeros((len(frames), *shape), self._dtype)
            for row, frame in enumerate(frames):
                if frame:
                    data[row] = self._array(name, frame, shape)
            group = f"modules/{name}"
            self._append(f"{group}/data", data)
            self._append(f"{group}/present", numpy.array([bool(each) for each in frames], bool))
            self._append(f"{group}/time_ns", numpy.array(times, "u8"))
            immediates = [-1 if value is None else value for value in values]
            self._append(f"{group}/immediate", numpy.array(immediates, "i8"))

    def _array(self, name: str, frame: Frame, shape: tuple[int, ...] | None = None) -> NDArray[Any]:
        try:
            return frame.array(self._dtype, shape or self._shape, self._offset)
        except ValueError as error:
            place = f"{name}: frame {frame.number} has {len(frame.payload)} bytes"
            raise ValueError(
                f"{place}, which do not fit dtype, shape and offset: {error}"
            ) from None

    def _append(self, path: str, rows: NDArray[Any]) -> None:
        if path not in self._file:
            row = rows.shape[1:]
            self._file.create_dataset(path, (0, *row), rows.dtype, maxshape=(None, *row))
        dataset = self._file[path]
        start = len(dataset)
        dataset.resize(start + len(rows), axis=0)
        if rows.dtype.hasobject:
            for index, values in enumerate(rows, start):
                dataset[index] = values
        elif rows.size:
            dataset[start:] = rows
