# SPDX-License-Identifier: GPL-2.0
"""Finds the peer's record in a text, by the rules of the command's qp/peer_text."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from . import _values
from ._syntax import PERFTEST_EXTRAS, Fields, Syntax, lines, plain_name

_PINGPONG_MTU = 1024
_PINGPONG_RECORD = re.compile(r"([^:]{4}):([^:]{6}):([^:]{6}):([^:]{32})")
_SETTING = re.compile(r"mtu\s*:\s*(?P<mtu>\S+)\[b\]|connection type\s*:\s*(?P<transport>\S+)")
# Titles have these words too. Without such a field a record is refused, or connects the same.
_COMMON = {"ip", "gid", "lid", "mac", "vlan", "slots", "stride", "size", "name"}
_NO_FIELDS = {"psn", "addr", "vaddr"}
# The values that have no digit.
_KEYWORDS = {"rc", "uc", "read", "write", "atomic", "r", "w", "rw", "none"}


@dataclass
class Found:
    """What may be the record. All of them must agree."""

    line: int
    fields: Fields
    usual_mtu: int | None = None


class Scanner:
    """`names` are those by which a record means something."""

    def __init__(self, names: Collection[str]) -> None:
        self._names, self._syntax = names, Syntax(names)
        self._line = self._object_line = self._depth = 0
        self._object = ""
        self._banner: dict[str, str] = {}
        self._lacks_gid = self._has_remote = self._has_text = self._has_begun = False
        # With a QPN and a PSN; other objects; and the `name=value` lines.
        self._records: list[Found] = []
        self._partials: list[Fields] = []
        self._loose: Fields = []

    def scan(self, record: str | bytes) -> list[Found]:
        """Returns at least one."""
        for number, text in lines(record):
            self._line = number
            rest = self._syntax.without_comments(text).strip()
            while rest:
                rest = self._take(rest)
        if self._records:
            return self._records
        if self._depth:
            raise ValueError(f"the {{ on line {self._object_line} is never closed")
        if others := self._partials + [self._loose] * (self._known(self._loose) > 0):
            return [Found(0, max(others, key=self._known))]
        if self._has_remote:
            raise ValueError("`remote address` is the other end; give the `local address` line")
        if not self._has_text:
            raise ValueError("the peer's record is empty, or all comments")
        raise ValueError(
            "the peer's record has no JSON object, `name=value` lines, `LID:QPN:PSN:GID` "
            "or `local address` line"
        )

    def _known(self, fields: Fields) -> int:
        return sum(name in self._names for name, _ in fields)

    def _take(self, text: str) -> str:
        """Returns what follows an object."""
        self._has_text = True
        if not self._depth:
            start = self._syntax.object_start(text)
            if start is None:
                self._take_plain(text)
                return ""
            self._object, self._object_line, self._depth = "", self._line, 1
            text = text[start + 1 :]
        end, self._depth = self._syntax.object_end(text, self._depth)
        self._object += " " + text[:end]
        if not self._depth:
            before, fields = self._syntax.pairs(self._object)
            if before:
                fields.insert(0, (before, None))
            if {"qpn", "send_psn"} <= dict(fields).keys():
                self._records.append(Found(self._object_line, fields))
            else:
                self._partials.append(fields)
        return text[end + 1 :].lstrip(" \t,;]'\"`")

    def _take_plain(self, text: str) -> None:
        line = text.lower()
        lacked_gid, self._lacks_gid = self._lacks_gid, False
        self._has_remote |= "remote address: lid" in line
        if lacked_gid and (match := re.match(r"gid:\s*(\S+)", line)):
            # perftest's line, whose base is known.
            gid = match[1]
            with suppress(ValueError):
                gid = str(_values.decimal_gid(gid))
            self._records[-1].fields.append(("gid", gid))
        elif fields := self._address(line):
            # Only the pingpong programs have the GID on the same line.
            self._lacks_gid = "gid" not in dict(fields)
            is_usual = not self._lacks_gid and "mtu" not in dict(fields)
            if self._lacks_gid:
                fields += self._banner.items()
            self._records.append(Found(self._line, fields, _PINGPONG_MTU if is_usual else None))
        elif not self._has_remote:
            if match := _SETTING.match(line):
                self._banner |= {name: value for name, value in match.groupdict().items() if value}
            fields = self._loose_fields(text)
            self._has_begun |= any(name in self._names and name != "name" for name, _ in fields)
            self._loose += fields

    def _address(self, line: str) -> Fields:
        if match := _PINGPONG_RECORD.fullmatch(line):
            values = (f"0x{digits}" for digits in match.groups())
            return list(zip(("lid", "qpn", "send_psn", "gid"), values, strict=True))
        before, fields = self._syntax.pairs(line.split("local address:", 1)[-1])
        if before or [name for name, _ in fields[:3]] != ["lid", "qpn", "psn"]:
            return []
        fields[2] = ("send_psn", fields[2][1])
        return [field for field in fields if field[0] not in PERFTEST_EXTRAS]

    def _loose_fields(self, line: str) -> Fields:
        """Nothing for prose. A misspelt name must not pass for prose."""
        line = line.removeprefix("export ")
        before, fields = self._syntax.pairs(line)
        if not _words(before) and fields and fields[0][0] in self._names:
            return fields
        if match := re.fullmatch("([^:=]*)([:=])(.*)", line.lower()):
            head, is_assignment, value = match[1], match[2] == "=", match[3]
        elif fields:
            head, is_assignment, value = line, False, line
        else:
            return []
        name, bare = plain_name(head), re.sub(r"^[\W_]+|[\W_]+$", "", head)
        is_one_word = re.fullmatch(r"[^\W\d]\S*", bare)
        is_value = re.search("[0-9]", value) or set() < _words(value) <= _KEYWORDS

        telling = set(self._names) - (set() if self._has_begun else _COMMON)
        is_mentioned = telling & {*_words(name), *dict(fields)}
        is_misspelt = any(_is_one_slip(plain_name(bare), known) for known in telling - _NO_FIELDS)
        is_pair = (
            (is_one_word and is_assignment and self._has_begun)
            or (is_value and ((is_one_word and (is_assignment or self._has_begun)) or is_mentioned))
            or (len(value.split()) <= 3 and is_misspelt)
        )
        # Such as `Send PSN`.
        if fields and name in self._names:
            return [(name, fields[0][1]), *fields[1:]] if is_pair else []
        return [(name, value), *fields] if is_pair else []


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text))


def _is_one_slip(one: str, other: str) -> bool:
    """Whether at most one letter is added, dropped, changed, or swapped with the next."""
    while one and one[0] == other[:1]:
        one, other = one[1:], other[1:]
    return one[1:] in (other, other[1:]) or one in (other[1:], other[1::-1] + other[2:])
