# SPDX-License-Identifier: GPL-2.0
"""Numbers and addresses as people and other tools write them, by the `ferry` command's rules.

Each function takes the name of the field, for its error.
"""

import operator
import re
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import SupportsIndex

IpAddress = IPv4Address | IPv6Address

_NUMBER = re.compile(r"0x([0-9a-f]+)|([0-9]+)(?:\s*([kmg])(|b|i|ib))?")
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
    """An IP address, which includes a GID as sysfs shows it, or a GID's 32 hexadecimal digits."""
    text = str(value).strip().lower()
    if isinstance(value, str) and re.fullmatch("(0x)?[0-9a-f]{32}", text):
        return IPv6Address(int(text, 16))
    if text.count(":") == 15:
        raise ValueError(
            f"{name}: the base of these 16 bytes is unclear; write them as an IP address"
        )
    try:
        address = ip_address(text)
    except ValueError:
        raise ValueError(f"{name}: expected a GID such as 192.0.2.7 or fe80::2:c903:0:1") from None
    return IPv6Address(f"::ffff:{address}" if address.version == 4 else address.packed)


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
