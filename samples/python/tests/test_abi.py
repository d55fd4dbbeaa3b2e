# SPDX-License-Identifier: GPL-2.0
"""Has the C compiler hold the module's view of the ABI against the header."""

import ctypes
import subprocess
import unittest
from pathlib import Path

from ferry import _abi

HEADER = Path(__file__).parents[3] / "include/uapi/rdma/ferry.h"


def c_type(kind):
    if issubclass(kind, ctypes.Array):
        return f"{c_type(kind._type_)}[{kind._length_}]"
    if issubclass(kind, ctypes.Structure):
        return f"struct {kind.__name__}"
    return f"__{'u' if kind(-1).value > 0 else 's'}{8 * ctypes.sizeof(kind)}"


def claims():
    for name, value in vars(_abi).items():
        if name.startswith("ferry_"):
            yield f"sizeof(struct {name}) == {ctypes.sizeof(value)}"
            for field, kind in value._fields_:
                offset = getattr(value, field).offset
                yield f"__builtin_offsetof(struct {name}, {field}) == {offset}"
                member = f"typeof(((struct {name} *)0)->{field})"
                yield f"__builtin_types_compatible_p({member}, {c_type(kind)})"
        elif name.startswith("FERRY_"):
            yield f"{name} == {value}"


def complaints(claims):
    source = "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    command = ["gcc", "-fsyntax-only", "-include", HEADER, "-xc", "-"]
    return subprocess.run(command, input=source, text=True, capture_output=True).stderr


class Abi(unittest.TestCase):
    def test_it_is_the_headers(self):
        self.assertIn("sizeof(struct ferry_event) == 32", claims())
        self.assertEqual(complaints(claims()), "")

    def test_a_wrong_claim_is_noticed(self):
        self.assertIn("assertion failed", complaints(["sizeof(struct ferry_event) == 24"]))
