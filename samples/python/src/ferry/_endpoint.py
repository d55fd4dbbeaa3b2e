# SPDX-License-Identifier: GPL-2.0
"""The two ends of a fixed connection, in the records that `ferry qp` prints and reads."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from ipaddress import IPv6Address
from typing import Any

from . import _values

_PINGPONG_MTU = 1024
_PINGPONG_FIELDS = ("lid", "qpn", "send_psn", "gid")
_PINGPONG_RECORD = re.compile(r"([^:]{4}):([^:]{6}):([^:]{6}):([^:]{32})")
_PINGPONG_LINE = re.compile(r"(?:local address: ?)?lid (\S+) qpn (\S+) psn (\S+) gid (\S+)")

_PARSERS: dict[str, Callable[[str, object], Any]] = {
    "gid": _values.gid,
    "ip": _values.gid,
    "lid": partial(_values.number, bits=16),
    "qpn": _values.number,
    "send_psn": _values.number,
    "expected_psn": _values.number,
    "mtu": partial(_values.number, is_size=True),
    "max_mtu": partial(_values.number, is_size=True),
    "next_hop_mac": _values.mac,
}
# The peer's own MAC and VLAN are not ours to use when there is a router between us.
_IGNORED = ("mac", "vlan")


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """Our end: what the peer must know. `ip` and `mac` are None on InfiniBand."""

    gid: IPv6Address
    ip: _values.IpAddress | None
    mac: str | None
    vlan: int | None
    lid: int
    qpn: int
    send_psn: int
    mtu: int | None
    """The path MTU, once connected."""
    max_mtu: int

    def to_json(self) -> str:
        """The line that `ferry qp` would print."""
        return json.dumps(vars(self), default=str)


@dataclass(frozen=True, kw_only=True)
class Peer:
    """The far end. Make one with `Peer.parse`, which checks the values."""

    gid: IPv6Address
    lid: int = 0
    qpn: int
    send_psn: int
    """The first PSN that the peer sends."""
    expected_psn: int | None = None
    """The first PSN that it expects, if it cannot be told ours."""
    mtu: int | None = None
    """The path MTU that it insists on."""
    max_mtu: int | None = None
    usual_mtu: int | None = None
    """What a peer whose record has no place for the MTU uses by default."""
    next_hop_mac: str | None = None

    @classmethod
    def parse(cls, record: Endpoint | Mapping[str, object] | str | bytes) -> Peer:
        """Takes the fields as a mapping or JSON, or what ibv_rc_pingpong sends or prints."""
        if isinstance(record, Endpoint):
            record = vars(record)
        if isinstance(record, Mapping):
            return cls(**_checked(record.items()))
        try:
            text = record if isinstance(record, str) else record.decode()
        except UnicodeDecodeError:
            raise ValueError("the peer's record is not UTF-8 text") from None
        text = text.lstrip("\ufeff").strip(" \t\r\n\0")
        if not text:
            raise ValueError("the peer's record is empty")
        if text.startswith("{"):
            return cls(**_checked(_json_fields(text)))
        fields = zip(_PINGPONG_FIELDS, _pingpong_values(text.lower()), strict=True)
        return cls(**_checked(fields), usual_mtu=_PINGPONG_MTU)

    def agree(
        self, port_mtu: int, mtu: int | None, local_send_psn: int | None, next_hop_mac: str | None
    ) -> tuple[int | None, int | None, str | None]:
        """Our last three arguments, with the peer's choices added. None is the default."""
        mtu = _agreed("mtu", mtu, "mtu", self.mtu)
        if mtu is None:
            mtu = self.usual_mtu
        if self.max_mtu is not None:
            mtu = min(self.max_mtu, port_mtu) if mtu is None else mtu
            if mtu > self.max_mtu:
                raise ValueError(f"the MTU is {mtu}, but the peer's max_mtu is {self.max_mtu}")
        return (
            mtu,
            _agreed("local_send_psn", local_send_psn, "expected_psn", self.expected_psn),
            _agreed("next_hop_mac", next_hop_mac, "next_hop_mac", self.next_hop_mac),
        )


def _agreed(argument: str, ours: Any, field: str, theirs: Any) -> Any:
    if None not in (ours, theirs) and ours != theirs:
        raise ValueError(f"{argument} is {ours}, but the peer's {field} is {theirs}")
    return theirs if ours is None else ours


def _json_fields(text: str) -> list[tuple[str, object]]:
    try:
        # Unlike a dict, a list keeps a name that comes twice.
        return list(json.loads(text, object_pairs_hook=list))
    except json.JSONDecodeError as error:
        names = re.findall(r'"(\w+)"\s*:', text[: error.pos].lower()) or ["the start"]
        raise ValueError(
            f"the peer's JSON is wrong after {names[-1]} "
            f"(addresses and hexadecimal numbers need quotes): {error}"
        ) from None


def _pingpong_values(text: str) -> Iterable[str]:
    lines = [line for line in text.splitlines() if line.strip() and "remote address" not in line]
    if not lines:
        raise ValueError("`remote address` is the other end; give the `local address` line")
    if len(lines) > 1:
        raise ValueError("the peer's record has several lines, and is not a JSON object")
    line = " ".join(lines[0].replace(",", " ").split())
    if match := _PINGPONG_RECORD.fullmatch(line):
        return [f"0x{digits}" for digits in match.groups()]
    if match := _PINGPONG_LINE.fullmatch(line):
        return match.groups()
    raise ValueError(
        "the peer's record is not a JSON object, `LID:QPN:PSN:GID` "
        "or `LID N, QPN N, PSN N, GID ADDRESS`"
    )


def _checked(fields: Iterable[tuple[str, object]]) -> dict[str, Any]:
    values, seen = {}, set()
    for written, value in fields:
        name = written.lower()
        if name == "psn":
            raise ValueError("psn: it may mean send_psn or expected_psn; write which")
        # A misspelt PSN or MTU would give a silent link.
        if name not in _PARSERS and name not in _IGNORED:
            shown, known = name.encode("unicode_escape").decode(), ", ".join([*_PARSERS, *_IGNORED])
            raise ValueError(f"{shown}: there is no such field; expected {known}")
        if name in seen:
            raise ValueError(f"{name}: it is given twice")
        seen.add(name)
        if name in _PARSERS and value is not None:
            values[name] = _PARSERS[name](name, value)

    ip = values.pop("ip", values.get("gid", IPv6Address(0)))
    if values.setdefault("gid", ip) != ip:
        raise ValueError("the peer's gid and ip differ")
    if not int(ip) and not values.get("lid"):
        raise ValueError("the peer has no gid, ip or lid other than 0")
    for name in ("qpn", "send_psn"):
        if name not in values:
            raise ValueError(f"the peer has no {name}")
    return values
