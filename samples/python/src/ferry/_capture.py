# SPDX-License-Identifier: GPL-2.0
"""Reads the files of `ferry capture`, as Documentation/capture-format.rst specifies them."""

import os
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_MAGIC = b"FERRYCAP"
_VERSION = 1
_FILE_HEADER = struct.Struct("<8sIHH")
_RECORD_HEADER = struct.Struct("<IIQQII")
_MAX_PAYLOAD = 1 << 30
_HAS_IMMEDIATE = 1
_CHUNK = 1 << 20


class Frame(NamedTuple):
    """One record of a capture."""

    number: int
    """Its place in the device's stream, from 0. A jump shows frames that were not saved."""
    time_ns: int
    """When it was reaped, since 1970 UTC."""
    immediate: int | None
    payload: bytes


class CaptureError(ValueError):
    """The file cannot be read any further. It is whole up to the byte `offset`."""

    def __init__(self, problem: str, offset: int = 0) -> None:
        super().__init__(problem)
        self.offset = offset


class CaptureCutShort(CaptureError):
    """The file ends inside a record, as after a full disk or a killed capture."""


def read_capture(source: str | os.PathLike[str] | BinaryIO) -> Iterator[Frame]:
    """Yields each whole frame of a path or a binary file, and then raises for a bad rest."""
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            yield from _frames(file, repr(os.fspath(source)))
    else:
        yield from _frames(source, "the input")


def _frames(file: BinaryIO, name: str) -> Iterator[Frame]:
    offset = 0

    def whole(data: bytes, length: int) -> bytes:
        if len(data) < length:
            raise CaptureCutShort(f"{name} is cut short, and whole up to byte {offset}", offset)
        return data

    def damaged() -> CaptureError:
        return CaptureError(f"{name} is damaged, and whole up to byte {offset}", offset)

    header = _read_up_to(file, _FILE_HEADER.size)
    if not _MAGIC.startswith(header[: len(_MAGIC)]):
        raise CaptureError(f"{name} is not a capture file")
    _, version, size, record_size = _FILE_HEADER.unpack(whole(header, _FILE_HEADER.size))
    if version != _VERSION:
        raise CaptureError(f"{name} has version {version}, and only {_VERSION} is known here")
    if size < _FILE_HEADER.size or record_size < _RECORD_HEADER.size:
        raise damaged()
    whole(header + _read_up_to(file, size - len(header)), size)
    offset = size

    while header := _read_up_to(file, record_size):
        fields = _RECORD_HEADER.unpack_from(whole(header, record_size))
        crc, length, number, time_ns, immediate, flags = fields
        if length > _MAX_PAYLOAD:
            raise damaged()
        payload = whole(_read_up_to(file, length), length)
        if zlib.crc32(payload, zlib.crc32(header[4:])) != crc:
            raise damaged()
        yield Frame(number, time_ns, immediate if flags & _HAS_IMMEDIATE else None, payload)
        offset += record_size + length


def _read_up_to(file: BinaryIO, length: int) -> bytes:
    """A pipe may give less at a time, and memory grows only with what is really there."""
    chunks = []
    while length and (chunk := file.read(min(length, _CHUNK))):
        chunks.append(chunk)
        length -= len(chunk)
    return b"".join(chunks)
