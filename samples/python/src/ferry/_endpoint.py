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
from ._peer_text import Scanner
from ._syntax import plain_name

_RIGHTS = ("read", "write", "atomic")
_SHORT_RIGHTS = {"r": ["read"], "w": ["write"], "rw": ["read", "write"], "none": []}
# The bit of a P_Key that tells a partition's full members from its limited ones.
_FULL_MEMBER = 0x8000


def _vlan(name: str, value: object) -> int:
    if (vlan := _values.number(name, value, 16)) > 4094:
        raise ValueError(f"{name}: expected 0 to 4094, or null")
    return vlan


def _transport(name: str, value: object) -> str:
    if (transport := str(value).strip().lower()) not in ("rc", "uc"):
        raise ValueError(f"{name}: expected rc or uc")
    return transport


def _access(name: str, value: object) -> str:
    text = str(value).lower()
    words = re.findall(r"[^\W_]+", text)
    # The rest of a list may be on the next lines, which would pass for prose.
    if (not words and text not in ("[]", "()")) or ("[" in text) != ("]" in text):
        raise ValueError(f"{name}: expected none, or some of read, write and atomic, on one line")
    rights = {right for word in words for right in _SHORT_RIGHTS.get(word, [word])}
    if not rights <= set(_RIGHTS):
        raise ValueError(f"{name}: expected some of read, write and atomic")
    return ",".join(right for right in _RIGHTS if right in rights)


_size = partial(_values.number, is_size=True)
_PARSERS: dict[str, Callable[[str, object], Any]] = {
    "gid": _values.gid,
    "ip": _values.gid,
    "mac": _values.mac,
    "vlan": _vlan,
    "lid": partial(_values.number, bits=16),
    "qpn": _values.number,
    "send_psn": _values.number,
    "expected_psn": _values.number,
    "mtu": _size,
    "max_mtu": _size,
    "next_hop_mac": _values.mac,
    "pkey": partial(_values.number, bits=16),
    "transport": _transport,
    "rkey": _values.number,
    "base": partial(_size, bits=64),
    "length": partial(_size, bits=64),
    "access": _access,
    "slots": _size,
    "stride": _size,
    "size": _size,
    "name": lambda _, value: value,
}
_ALIASES = {"addr": "base", "vaddr": "base"}
# The peer's own MAC and VLAN are not ours to use when there is a router between us.
_UNUSED = ("mac", "vlan", "name")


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
    transport: str | None = None
    """`uc` for a UC queue pair."""

    def to_json(self) -> str:
        """The line that `ferry qp` would print."""
        fields = {name: it for name, it in vars(self).items() if it or name != "transport"}
        return json.dumps(fields, default=str)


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
    pkey: int | None = None
    transport: str | None = None
    """rc or uc, if it says."""
    rkey: int | None = None
    """The key of the region that it offers."""
    base: int | None = None
    length: int | None = None
    access: str | None = None
    """Our rights there: some of read, write and atomic, with commas between."""

    @classmethod
    def parse(cls, record: Endpoint | Mapping[str, object] | str | bytes) -> Peer:
        """Takes the fields as a mapping, or a text in any form that `ferry qp` takes."""
        if isinstance(record, Endpoint):
            record = vars(record)
        if isinstance(record, Mapping):
            return cls(**_checked(record.items()))
        peers: dict[Peer, int] = {}
        for found in Scanner([*_PARSERS, *_ALIASES, "psn"]).scan(record):
            peers.setdefault(cls(**_checked(found.fields), usual_mtu=found.usual_mtu), found.line)
        if len(peers) > 1:
            first, second, *_ = peers.values()
            raise ValueError(f"lines {first} and {second} have different records; leave only one")
        return next(iter(peers))

    def check_transport(self, unreliable: bool) -> None:
        """Refuses a peer that states another transport than ours."""
        ours = "uc" if unreliable else "rc"
        if self.transport and self.transport != ours:
            theirs = self.transport.upper()
            raise ValueError(f"the peer's transport is {theirs}, but ours is {ours.upper()}")

    def agree_pkey(self, pkey: int | None) -> int | None:
        """Ours, or else the peer's. They may differ in the membership bit."""
        if pkey is None:
            return self.pkey
        if self.pkey is not None and pkey | _FULL_MEMBER != self.pkey | _FULL_MEMBER:
            raise ValueError(f"pkey is {pkey:#06x}, but the peer's pkey is {self.pkey:#06x}")
        return pkey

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


def _checked(fields: Iterable[tuple[str, object]]) -> dict[str, Any]:
    values, seen = {}, set()
    for written, value in fields:
        name = _ALIASES.get(plain_name(written), plain_name(written))
        if name == "psn":
            raise ValueError("psn: it may mean send_psn or expected_psn; write which")
        # A misspelt PSN or MTU would give a silent link.
        if name not in _PARSERS:
            shown, known = name.encode("unicode_escape").decode(), ", ".join(_PARSERS)
            raise ValueError(f"{shown}: there is no such field; expected {known}")
        if name in seen:
            raise ValueError(f"{name}: it is given twice")
        seen.add(name)
        if value is not None:
            values[name] = _PARSERS[name](name, value)

    for name in _UNUSED:
        values.pop(name, None)
    # `ferry capture` describes its region as a ring.
    slots, stride = values.pop("slots", None), values.pop("stride", values.pop("size", None))
    if (slots is None) != (stride is None):
        raise ValueError("a ring has slots, and a stride or size; a plain region has a length")
    if slots is not None:
        values = {"length": slots * stride, "access": "write"} | values

    ip = values.pop("ip", values.get("gid", IPv6Address(0)))
    if values.setdefault("gid", ip) != ip:
        raise ValueError("the peer's gid and ip differ")
    if not int(ip) and not values.get("lid"):
        raise ValueError("the peer has no gid, ip or lid other than 0")
    for name in ("qpn", "send_psn"):
        if name not in values:
            raise ValueError(f"the peer has no {name}")
    return values
