# SPDX-License-Identifier: GPL-2.0
"""Numbers and addresses as people and other tools write them, by the `ferry` command's rules.

Each function takes the name of the field, for its error.
"""

import operator
import re
import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_interface
from typing import SupportsIndex

IpAddress = IPv4Address | IPv6Address

_NUMBER = re.compile(r"0x([0-9a-f]+)|([0-9]+)(?:\s*([kmg])(|b|i|ib))?")
_ADDRESS = re.compile(r"\[(.*)\](?::(.*))?|([^:]*|.*[%/].*):([^:]*)")
_ROCE_PORT = 4791
_MAC = re.compile(r"\w{12}|\w{4}([-:.]\w{4}){2}|\w\w([-:.]\w\w){5}")


def number(name: str, value: object, bits: int = 32, *, is_size: bool = False) -> int:
    """An integer, or its text in decimal or after 0x. In a size, 64k is 65536."""
    if isinstance(value, float) and value.is_integer():
        result = int(value)
    elif isinstance(value, SupportsIndex) and not isinstance(value, bool):
        result = operator.index(value)
    else:
        result = _parse_number(name, value if isinstance(value, str) else "", is_size)
    if result < 0:
        raise ValueError(f"{name}: expected a number that is not negative")
    # ctypes would drop the high bits without a word.
    if result >> bits:
        raise ValueError(f"{name}: it does not fit in {bits} bits")
    return result


def _parse_number(name: str, text: str, is_size: bool) -> int:
    text = text.strip().lower().replace("_", "")
    match = _NUMBER.fullmatch(text)
    if not match:
        if re.fullmatch("[0-9a-f]+", text):
            raise ValueError(f"{name}: if it is hexadecimal, write 0x{text}")
        raise ValueError(f"{name}: expected a whole number, such as 17, 0x11 or 64Ki")
    hexadecimal, decimal, prefix, ending = match.groups()
    value = int(hexadecimal, 16) if hexadecimal else int(decimal)
    if decimal and decimal[0] == "0" and value > 9:
        raise ValueError(
            f"{name}: with leading zeros its base is unclear; write {value} or 0x{value}"
        )
    power = "kmg".index(prefix) + 1 if prefix else 0
    binary = value << 10 * power
    if ending == "b" or (ending == "" and not is_size):
        raise ValueError(f"{name}: it may mean {value * 1000**power} or {binary}; write which")
    return binary


def gid(name: str, value: object) -> IPv6Address:
    """An IP address, a GID as any tool shows it, or the name of a host that has one address.

    A prefix length and a zone are dropped.
    """
    text = str(value).strip()
    if match := _ADDRESS.fullmatch(text):
        text, port = match.group(1, 2) if match[3] is None else match.group(3, 4)
        if port is not None and number(f"{name}: the port", port, 16) != _ROCE_PORT:
            raise ValueError(f"{name}: a fixed connection has no port; leave out :{port}")
    address = host(name, "" if isinstance(value, int) else text)
    return _resolve(name, address) if isinstance(address, str) else address


def host(name: str, value: object) -> IPv6Address | str:
    """The address without its prefix length and zone, or else a name that is fit to resolve."""
    text = re.sub(r"^\[(.*)\]$", r"\1", str(value).strip().lower())
    start, has_prefix, prefix = text.partition("/")
    address = _literal(name, start.partition("%")[0])
    if address is not None:
        if has_prefix:
            _check_prefix(name, ip_of(address), prefix)
        return address
    # The resolver would read 192.0.2, 192.0.2.010 and 0xc0000207 as other addresses than meant.
    last = text.rstrip(".").rpartition(".")[2]
    if not re.fullmatch(r"[\w.-]+", text) or re.fullmatch(r"\d*|0x.*", last):
        raise ValueError(
            f"{name}: expected an IP address, a GID or a name, such as 192.0.2.7 or node7"
        )
    return text


def zone(name: str, value: object) -> int:
    """The index of the interface that follows a %, or 0."""
    match = re.search(r"%([^/:\]]*)", str(value).strip())
    if not match:
        return 0
    with suppress(OSError):
        return socket.if_nametoindex(match[1])
    if not match[1].isdecimal():
        raise ValueError(f"{name}: there is no interface {match[1]!r}; `ip link` lists them")
    return number(name, match[1])


def decimal_gid(text: str) -> IPv6Address:
    """A GID as perftest prints it: 16 decimal bytes between colons."""
    if not re.fullmatch("[0-9:]+", text):
        raise ValueError("expected 16 decimal bytes")
    return IPv6Address(bytes(map(int, text.split(":"))))


def _literal(name: str, text: str) -> IPv6Address | None:
    readings = []
    with suppress(ValueError):
        readings.append(decimal_gid(text))
    if re.fullmatch("(0x)?[0-9a-f]{32}|[0-9a-f]{2}(:[0-9a-f]{2}){15}", text):
        readings.append(IPv6Address(int(text.replace(":", ""), 16)))
    with suppress(ValueError):
        readings.append(_mapped(ip_address(text)))
    if len(set(readings)) > 1:
        raise ValueError(
            f"{name}: these 16 bytes are {readings[0]} in decimal and {readings[1]} in "
            "hexadecimal; write which"
        )
    return readings[0] if readings else None


def _mapped(address: IpAddress) -> IPv6Address:
    return IPv6Address(f"::ffff:{address}" if address.version == 4 else address.packed)


def _check_prefix(name: str, address: IpAddress, prefix: str) -> None:
    try:
        network = ip_interface(f"{address}/{prefix}").network
    except ValueError:
        width = address.max_prefixlen
        raise ValueError(f"{name}: expected a prefix length of up to {width} after /") from None
    if network.num_addresses > 2 and address == network.network_address:
        raise ValueError(f"{name}: that is a network; give the address of one host in it")


def _resolve(name: str, host: str) -> IPv6Address:
    try:
        found = {ip_address(entry[4][0]) for entry in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError) as error:
        raise ValueError(f"{name}: cannot resolve {host}: {error}") from None
    found = {address for address in found if not address.is_loopback} or found
    if len(found) > 1:
        choices = " and ".join(sorted(map(str, found)))
        raise ValueError(f"{name}: {host} has the addresses {choices}; write which")
    return _mapped(found.pop())


def ip_of(gid: IPv6Address) -> IpAddress:
    """The IP address that a GID stands for on RoCE v2."""
    return gid.ipv4_mapped or gid


def mac(name: str, value: object) -> str:
    """An Ethernet address with any usual separator. The result has colons."""
    text = value.strip().lower().removeprefix("0x") if isinstance(value, str) else ""
    digits = re.sub("[-:.]", "", text)
    if not (_MAC.fullmatch(text) and re.fullmatch("[0-9a-f]+", digits)):
        raise ValueError(f"{name}: expected an Ethernet address such as 02:00:5e:10:00:01")
    return bytes.fromhex(digits).hex(":")
