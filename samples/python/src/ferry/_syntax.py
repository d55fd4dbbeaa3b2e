# SPDX-License-Identifier: GPL-2.0
"""Lines, quotes, comments, braces and pairs.

One loose syntax covers JSON, Python's dicts, shell variables and the `NAME VALUE` of verbs
programs, since a record is flat in each.
"""

import codecs
import json
import re
from collections.abc import Collection, Iterator

Fields = list[tuple[str, str | None]]

# What perftest prints beside the fields.
PERFTEST_EXTRAS = ("out", "srqn")

_COLOUR = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\].*?(\a|\x1b\\)|[ -/]*[0-~])|[\x01-\x08\x0e-\x1f]")
_PLAIN = str.maketrans("\u201c\u201d\u2018\u2019\xa0", "\"\"'' ", "\ufeff\u200b")
_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
# An apostrophe inside a word starts no string, and a path or a URL no comment.
_QUOTED = rf"(?<![^\W_])(?<!\\)(?:{_STRING})"
_COMMENT = re.compile(rf"""{_QUOTED}|(?<![^\s,;{{}}"'])(#|//|/\*)""")
_BRACE = re.compile(rf"{_QUOTED}|([{{}}])")
_WORD = re.compile(rf"(?:{_STRING}|[^\s,;]*)[\s,;]*")
# In `GID ::1`, the colon is the address's.
_NAME = re.compile(
    rf"({_STRING}|[^\W\d_][\w-]*)(?:\s+(?=::(?!:))|\s*([:=])\s*|\s+(?=[^\s,;]*(?:\d|:[^\s,;])))"
)


def lines(record: str | bytes) -> Iterator[tuple[int, str]]:
    """Numbered. What cannot be decoded does no harm in a comment, and is refused in a value."""
    if not isinstance(record, str):
        is_utf16 = record.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        record = record.decode("utf-16" if is_utf16 else "utf-8", "replace")
    for number, line in enumerate(re.split("[\n\0]", record), 1):
        for part in _COLOUR.sub("", line.translate(_PLAIN)).split("\r"):
            if not part.lstrip().startswith(";"):
                yield number, part


def plain_name(name: str) -> str:
    """`Send PSN` and `send-psn` are `send_psn`."""
    return re.sub("[ -]", "_", name.strip().lower())


class Syntax:
    """`labels` are the names that need no `:` or `=` before their value."""

    def __init__(self, labels: Collection[str]) -> None:
        self._labels = {*labels, *PERFTEST_EXTRAS}
        self._is_in_comment = False

    def without_comments(self, line: str) -> str:
        """Takes the lines in their order, since a /* comment may span several."""
        kept = ""
        while True:
            if self._is_in_comment:
                _, end, line = line.partition("*/")
                self._is_in_comment = not end
            mark = next((match for match in _COMMENT.finditer(line) if match[1]), None)
            kept += line[: mark.start() if mark else None] + " "
            if not mark or mark[1] != "/*":
                return kept
            line, self._is_in_comment = line[mark.end() :], True

    def object_start(self, line: str) -> int | None:
        """The place of the first `{` that a name follows, or the end of the line."""
        for brace in re.finditer(r"\{\s*", line):
            at = brace.end()
            if line[at : at + 1] in ("", '"', "'") or self._name_at(line, at):
                return brace.start()
        return None

    @staticmethod
    def object_end(line: str, depth: int) -> tuple[int, int]:
        """Where the depth comes down to 0 or the line ends, and the depth there."""
        for match in _BRACE.finditer(line):
            depth += {"{": 1, "}": -1}.get(match[1], 0)
            if not depth:
                return match.start(), 0
        return len(line), depth

    def pairs(self, text: str) -> tuple[str, Fields]:
        """The text before the first name, and the pairs. A value runs up to the next name."""
        found, at = [], 0
        while at < len(text):
            if name := self._name_at(text, at):
                found.append(name)
                at = name.end()
            word = _WORD.match(text, at)
            at = word.end() if word else len(text)
        starts = [name.start() for name in found] + [len(text)]
        return _trim(text[: starts[0]]), [
            (plain_name(_unquote(name[1])), _value(_trim(text[name.end() : end])))
            for name, end in zip(found, starts[1:], strict=True)
        ]

    def _name_at(self, text: str, at: int) -> re.Match[str] | None:
        name = _NAME.match(text, at)
        return name if name and (name[2] or plain_name(_unquote(name[1])) in self._labels) else None


def _trim(text: str) -> str:
    return re.sub(r"\s", " ", text).strip(" ,;")


def _value(text: str) -> str | None:
    # A spreadsheet's 17.0 becomes 17, for as long as that is exact.
    if re.fullmatch(r"[0-9]+\.[0-9]*([eE][-+]?[0-9]+)?", text) and float(text) < 2**53:
        return str(float(text)).removesuffix(".0")
    return None if text in ("null", "None") else _unquote(text)


def _unquote(text: str) -> str:
    if not re.fullmatch(_STRING, text):
        return text
    try:
        return str(json.loads(text))
    except ValueError:
        return text[1:-1]
