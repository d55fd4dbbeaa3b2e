# SPDX-License-Identifier: GPL-2.0
"""The records of a capture file, as Documentation/capture-format.rst specifies them."""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

_MAGIC = b"FERRYCAP"
_FILE_HEADER = struct.Struct("<8sIHH")
_MARKER = b"\xf7REC"
# By version: the bytes of a record's header before its fields.
_PREFIX_SIZES = {1: 0, 2: 8}
_FIELDS = struct.Struct("<IIQQIHH")
_KINDS = ("frame", "partial", "description", "origin", "gap", "break", "trailer")
_MAX_PAYLOAD = 1 << 30
_HAS_IMMEDIATE = 1
_CHUNK = 16 << 20


class Frame(NamedTuple):
    """What a device sent in one go."""

    number: int
    """Its place in the device's stream, from 0. A jump shows frames that were not saved whole."""
    time_ns: int
    """When it was reaped, since 1970 UTC."""
    immediate: int | None
    payload: bytes

    def array(
        self, dtype: DTypeLike = "u1", shape: int | tuple[int, ...] = -1, offset: int = 0
    ) -> NDArray[Any]:
        """The payload from `offset` on as a read-only numpy array, which shares its memory."""
        import numpy

        return numpy.frombuffer(self.payload, dtype, offset=offset).reshape(shape)


class Partial(NamedTuple):
    """A frame with zeros for the bytes that did not come, and perhaps without its end."""

    frame: Frame


class Note(NamedTuple):
    """What the recorder has to say, between two frames."""

    kind: str
    """description, origin, gap, break or trailer."""
    number: int
    """The first frame that it concerns."""
    time_ns: int
    details: dict[str, Any]


Record = Frame | Partial | Note


class CaptureError(ValueError):
    """The file cannot be read any further. It is whole up to the byte `offset`."""

    def __init__(self, problem: str, offset: int = 0) -> None:
        super().__init__(problem)
        self.offset = offset


class CaptureCutShort(CaptureError):
    """The file has no trailer, or ends inside a record, as after a full disk or a kill."""


class Parser:
    """Yields the records of one file, or of several that are joined."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name = file, name
        self._offset = self._prefix_size = self._header_size = 0

    def __iter__(self) -> Iterator[Record]:
        cut, awaits_trailer = None, False
        while (start := self._read(len(_MAGIC))) or not self._offset:
            if start == _MAGIC or not self._offset:
                cut = cut or (self._cut() if awaits_trailer else None)
                self._read_file_header(start)
                awaits_trailer = self._prefix_size > 0
            elif (record := self._read_record(start)) is not None:
                awaits_trailer &= not (isinstance(record, Note) and record.kind == "trailer")
                yield record
        if cut or awaits_trailer:
            raise cut or self._cut()

    def _read_file_header(self, start: bytes) -> None:
        if not _MAGIC.startswith(start):
            raise CaptureError(f"{self._name} is not a capture file")
        header = self._complete(start, _FILE_HEADER.size)
        _, version, size, self._header_size = _FILE_HEADER.unpack(header)
        if version not in _PREFIX_SIZES:
            problem = f"{self._name} has version {version}, and only 1 to 2 are known here"
            raise CaptureError(problem, self._offset)
        self._prefix_size = _PREFIX_SIZES[version]
        if size < _FILE_HEADER.size or self._header_size < self._prefix_size + _FIELDS.size:
            raise self._damaged()
        self._offset += len(self._complete(header, size))

    def _read_record(self, start: bytes) -> Record | None:
        """None for a kind that is unknown here."""
        header = self._complete(start, self._header_size)
        prefix, fields = header[: self._prefix_size], header[self._prefix_size :]
        crc, length, number, time_ns, immediate, flags, code = _FIELDS.unpack_from(fields)
        expected = _MARKER + struct.pack("<I", zlib.crc32(fields)) if prefix else b""
        if prefix != expected or length > _MAX_PAYLOAD:
            raise self._damaged()
        payload = self._complete(b"", length)
        if zlib.crc32(payload, 0 if prefix else zlib.crc32(fields[4:])) != crc:
            raise self._damaged()

        frame = Frame(number, time_ns, immediate if flags & _HAS_IMMEDIATE else None, payload)
        record: Record | None = None
        if not prefix or code == _KINDS.index("frame"):
            record = frame
        elif code == _KINDS.index("partial"):
            record = Partial(frame)
        elif code < len(_KINDS):
            record = Note(_KINDS[code], number, time_ns, self._details(payload))
        self._offset += len(header) + length
        return record

    def _details(self, payload: bytes) -> dict[str, Any]:
        try:
            details = json.loads(payload)
        except (ValueError, RecursionError):
            details = None
        if not isinstance(details, dict):
            raise self._damaged()
        return details

    def _complete(self, start: bytes, length: int) -> bytes:
        rest = self._read(length - len(start))
        if len(start) + len(rest) < length:
            raise self._cut()
        return start + rest

    def _read(self, length: int) -> bytes:
        """A pipe may give less at a time, and memory grows only with what is really there."""
        chunks = []
        while length and (chunk := self._file.read(min(length, _CHUNK))):
            chunks.append(chunk)
            length -= len(chunk)
        return b"".join(chunks)

    def _cut(self) -> CaptureCutShort:
        at = self._offset
        return CaptureCutShort(f"{self._name} is cut short, and whole up to byte {at}", at)

    def _damaged(self) -> CaptureError:
        at = self._offset
        return CaptureError(f"{self._name} is damaged, and whole up to byte {at}", at)
