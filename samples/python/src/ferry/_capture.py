# SPDX-License-Identifier: GPL-2.0
"""Reads the files of `ferry capture`."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import IO

from ._records import CaptureCutShort, Frame, Note, Parser, Partial, Record

Path = str | os.PathLike[str]
Source = Path | IO[bytes]


class CaptureWarning(UserWarning):
    """The files are sound, but frames of the run are not in them."""


def read_records(*sources: Source | Sequence[Source]) -> Iterator[Record]:
    """Yields every record of these paths or binary files in turn, and then raises for a bad rest.

    A file that is cut short raises only after the files that follow it have been read.
    """
    cut = None
    for source in flatten(sources):
        with ExitStack() as stack:
            if isinstance(source, str | os.PathLike):
                parser = Parser(stack.enter_context(open(source, "rb")), repr(os.fspath(source)))
            else:
                parser = Parser(source, "the input")
            try:
                yield from parser
            except CaptureCutShort as error:
                cut = cut or error
    if cut:
        raise cut


def read_capture(source: Source | Sequence[Source], *more: Source) -> Iterator[Frame]:
    """As `read_records`, for the whole frames alone. A CaptureWarning tells if any is missing."""
    audit, is_told = Audit(), False
    for record in read_records(source, *more):
        audit.follow(record)
        if audit.problem and not is_told:
            warnings.warn(audit.problem, CaptureWarning, stacklevel=2)
            is_told = True
        if isinstance(record, Frame):
            yield record
    if not is_told and (problem := audit.conclude()):
        warnings.warn(problem, CaptureWarning, stacklevel=2)


def flatten(sources: Sequence[Source | Sequence[Source]]) -> list[Source]:
    flat: list[Source] = []
    for each in sources:
        flat += each if isinstance(each, Sequence) and not isinstance(each, str) else [each]
    if not flat:
        raise ValueError("no capture file is given")
    return flat


def flaw_of(record: Record) -> str | None:
    """What a record says is missing."""
    if isinstance(record, Partial):
        return f"frame {record.frame.number} is partial"
    if not isinstance(record, Note):
        return None
    details = record.details
    if record.kind == "gap":
        counts = ", ".join(f"{count} {why}" for why, count in details.items() if count)
        return f"frames are missing from {record.number} on: {counts}"
    if record.kind == "break":
        return f"frames may be missing before {record.number}: {details.get('words')!r}"
    if record.kind == "trailer" and details.get("complete") is False:
        return f"the run is not complete: {details.get('problem') or 'see its totals'!r}"
    return None


class Audit:
    """Finds the first sign that a module's records are not all of its run."""

    def __init__(self) -> None:
        self.problem: str | None = None
        # The run and the part that should come next.
        self._awaited: tuple[object, object] | None = None
        self._next_number = 0

    def follow(self, record: Record) -> None:
        self.problem = self.problem or flaw_of(record)
        if isinstance(record, Frame):
            # A jump is all that version 1 shows of a gap.
            if record.number > self._next_number:
                self.problem = self.problem or f"frames are missing from {self._next_number} on"
            self._next_number = record.number + 1
        elif isinstance(record, Note) and record.kind == "description":
            run, part = record.details.get("run"), record.details.get("part", 0)
            if (run, part) != (self._awaited or (run, 0)):
                self.problem = self.problem or f"a file is missing before part {part}"
            self._awaited = run, part + 1
        elif isinstance(record, Note) and record.kind == "trailer":
            self._awaited = self._awaited if record.details.get("last") is False else None

    def conclude(self) -> str | None:
        return self.problem or ("the run goes on in a further file" if self._awaited else None)
