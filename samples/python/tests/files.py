# SPDX-License-Identifier: GPL-2.0
"""Capture files, made from their specification."""

import json
import struct
import zlib

HEADER = b"FERRYCAP\x02\0\0\0\x10\0\x28\0"
FRAME, PARTIAL, DESCRIPTION, ORIGIN, GAP, BREAK, TRAILER = range(7)


def record(frame, kind=FRAME, more=b"", flags=0):
    number, time_ns, immediate, payload = frame
    flags |= immediate is not None
    values = zlib.crc32(payload), len(payload), number, time_ns, immediate or 0, flags, kind
    fields = struct.pack("<IIQQIHH", *values) + more
    return b"\xf7REC" + struct.pack("<I", zlib.crc32(fields)) + fields + payload


def note(kind, number=0, time_ns=0, **details):
    return record((number, time_ns, None, json.dumps(details).encode()), kind)


def file(records, last=True, **description):
    first = note(DESCRIPTION, **{"run": "7", "part": 0} | description)
    return b"".join([HEADER, first, *records, note(TRAILER, last=last)])
