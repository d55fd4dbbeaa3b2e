# SPDX-License-Identifier: GPL-2.0
"""Each kind of bad packet, with the field that `ferry doctor --packets` must name."""

import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

from device import (
    ACK,
    DEVICE_MAC,
    DEVICE_QPN,
    FETCH_ADD,
    HOST_PSN,
    READ,
    SEND_FIRST,
    SEND_LAST,
    SEND_MIDDLE,
    SEND_ONLY,
    UC,
    WRITE_FIRST,
    WRITE_LAST,
    WRITE_ONLY,
    Device,
)
from scapy.contrib.roce import BTH
from scapy.layers.inet6 import ICMPv6ND_NA, ICMPv6ND_NS, IPv6
from scapy.layers.l2 import ARP
from scapy.packet import Raw

MTU, REGION = 1024, 4096
FULL = bytes(MTU)
# The host sends each packet three times, and then gives up.
IMPATIENT = {"ack_timeout": 12, "retry_count": 2}


@dataclass
class Case:
    """`words` are in the message or the cure. With no `field`, there must be no problem."""

    field: str | None
    words: str
    act: Callable[[Device], object]
    count: int = 1
    version: int = 4
    unreliable: bool = False
    attributes: dict = field(default_factory=dict)


def repeat(times, act):
    return lambda d: [act(d) for _ in range(times)]


def with_icrc(change):
    """Sends a good packet whose ICRC is `change(all before it, the right one)`."""

    def act(d):
        whole = bytes(d.packet())
        d.put(Raw(whole[:-4] + change(whole[:-4], whole[-4:])), type=ether_type(d))

    return act


def ether_type(d):
    return 0x0800 if d.version == 4 else 0x86DD


def crc(covered, masked, prefix=b"\xff" * 8):
    ones = bytes(0xFF if at in masked else byte for at, byte in enumerate(covered))
    return struct.pack("<I", zlib.crc32(prefix + ones))


# DSCP and ECN, the TTL, both checksums and byte 4 of the BTH.
VARIANT = {1, 8, 10, 11, 26, 27, 32}


def roce_v1(d):
    transport = bytes(d.packet()[BTH].self_build()) + b"data"
    covered = bytes(d.route_header(len(transport) + 4)) + transport
    icrc = crc(b"\x6f" + covered[1:], {1, 2, 3, 7, 44})
    d.put(Raw(covered + icrc), type=0x8915)


def ask_for_nobody(d):
    who_has = ARP(hwsrc=DEVICE_MAC, psrc="203.0.113.2", pdst="203.0.113.9")
    # The host asks nobody, so the device's address is known from the connection alone.
    d.put(who_has, mac="ff:ff:ff:ff:ff:ff")


def solicit(target):
    return IPv6(src="2001:db8::2", dst="ff02::1:ff00:9", hlim=255) / ICMPv6ND_NS(tgt=target)


def an_answered_solicitation(d):
    for _ in range(2):
        d.put(solicit("2001:db8::9"), mac="33:33:ff:00:00:09")
    d.put(IPv6(src="2001:db8::9", dst="2001:db8::2") / ICMPv6ND_NA(tgt="2001:db8::9"))
    d.ask()


def never_resent(d):
    d.ask()
    assert d.ask(step=2).syndrome == 0x60
    d.send(step=3)
    d.send(step=4)


def lost_and_resent(d):
    d.ask()
    assert d.ask(step=2).syndrome == 0x60
    d.ask(step=1)
    d.ask(step=2)


def restarted(d):
    for step in range(3):
        d.ask(body=b"old!", step=step)
    d.ask(body=b"new!")


def catches_up(d):
    for step in range(-2, 2):
        d.ask(step=step)


def overruns_the_receives(d):
    step = 0
    while d.ask(step=step).syndrome & 0x60 == 0:
        step += 1


def answers(syndrome, **fields):
    def act(d):
        d.host.send(b"ping")
        d.take()
        d.answer(syndrome, **fields)

    return act


def hears_three(answer=lambda d: None):
    def act(d):
        d.host.send(b"ping")
        for _ in range(3):
            d.take()
            answer(d)

    return act


def waits_and_takes(d):
    answers(0x20 | 12)(d)
    d.take()
    d.answer(ACK)


def all_that_is_right(d):
    d.ask(body=b"odd")
    d.send(SEND_FIRST, FULL, 1, ackreq=0)
    d.send(SEND_MIDDLE, FULL, 2, ackreq=0, fecn=1)
    d.ask(SEND_LAST, b"x", 3, pkey=0x7FFF)
    # As if the ACK had been lost.
    d.ask(SEND_LAST, b"x", 3)
    d.send(WRITE_FIRST, d.reth(MTU + 5, REGION - MTU - 5) + FULL, 4, ackreq=0)
    d.ask(WRITE_LAST, b"12345", 5, udp={"chksum": None})
    d.ask(WRITE_ONLY, d.reth(0, rkey=0), 6)
    # With a priority, and the FCS.
    d.put(d.packet(step=7), vlan=0, trailer=b"\x01\x02\x03\x04")
    d.take()
    answers(ACK)(d)


def uc_that_is_right(d):
    d.send(UC | SEND_ONLY, step=77)
    d.send(UC | WRITE_ONLY, d.reth(4) + b"data", 78)


def other_traffic(d):
    d.ask()
    d.put(d.packet(body=b"no RoCE", udp={"dport": 9}, dqpn=0, icrc=1))
    d.put(d.packet(0x64, bytes(264), dqpn=1))


CASES = [
    Case(None, "", all_that_is_right),
    Case(None, "", all_that_is_right, version=6),
    Case(None, "", uc_that_is_right, unreliable=True),
    Case(None, "", other_traffic),
    Case(None, "", an_answered_solicitation, version=6),
    Case(None, "wait 0.64 ms", waits_and_takes),
    Case(None, "congestion", lambda d: d.send(0x81, bytes(16), becn=1)),
    Case("ARP", "203.0.113.9", repeat(2, ask_for_nobody), count=2),
    Case(
        "neighbour solicitation",
        "2001:db8::9",
        repeat(2, lambda d: d.put(solicit("2001:db8::9"), mac="33:33:ff:00:00:09")),
        count=2,
        version=6,
    ),
    Case("dest MAC", "is 02:00:00:00:00:01", lambda d: d.put(d.packet(), mac="02:00:00:00:00:07")),
    Case("VLAN", "is 7; the connection's is none", lambda d: d.put(d.packet(), vlan=7)),
    Case("source IP", "is 203.0.113.2", lambda d: d.send(ip={"src": "203.0.113.3"})),
    Case("source IP", "is 2001:db8::2", lambda d: d.send(ip={"src": "2001:db8::3"}), version=6),
    Case("dest IP", "is 203.0.113.1", lambda d: d.send(ip={"dst": "203.0.113.4"})),
    Case("dest IP", "reverse order", lambda d: d.send(ip={"dst": "1.113.0.203"})),
    Case("IPv4 checksum", "is 0x0;", lambda d: d.send(ip={"chksum": 0})),
    Case("IPv4 length", "is 44; it should be 48", lambda d: d.send(ip={"len": 44})),
    Case("IPv4 length", "is 62; it should be 48", lambda d: d.send(ip={"len": 62})),
    Case("IPv4 length", "UDP length too", lambda d: d.send(ip={"len": 44}, udp={"len": 24})),
    Case("IPv6 length", "is 68; it should be 28", lambda d: d.send(ip={"plen": 68}), version=6),
    Case("UDP length", "is 20; it should be 28", lambda d: d.send(udp={"len": 20})),
    Case("UDP checksum", "is 0x1234", lambda d: d.send(udp={"chksum": 0x1234})),
    Case("UDP port", "is 4790; it should be 4791", lambda d: d.send(udp={"dport": 4790})),
    Case("UDP port", "reverse order", lambda d: d.send(udp={"dport": 0xB712})),
    Case("RoCE version", "is v1; the connection's is v2", roce_v1),
    Case("BTH version", "is 1", lambda d: d.send(version=1)),
    Case("P_Key", "is 0x0; the connection's is 0xffff", lambda d: d.send(pkey=0)),
    Case("dest QP", "is 0x7777", repeat(3, lambda d: d.send(dqpn=0x7777)), count=3),
    Case("dest QP", "sender's own", lambda d: d.send(dqpn=DEVICE_QPN)),
    Case("dest QP", "is 0x7777", lambda d: d.send(UC | SEND_ONLY, dqpn=0x7777), unreliable=True),
    Case(
        "dest QP",
        "is 0x7777",
        hears_three(lambda d: d.answer(ACK, dqpn=0x7777)),
        count=3,
        attributes=IMPATIENT,
    ),
    Case("transport", "is UC; the connection's is RC", lambda d: d.send(UC | SEND_ONLY)),
    Case("transport", "is RC; the connection's is UC", lambda d: d.send(), unreliable=True),
    Case("opcode", "SEND MIDDLE", lambda d: d.ask(SEND_MIDDLE, FULL)),
    Case("opcode", "FIRST or ONLY", lambda d: [d.ask(), d.ask(SEND_LAST, step=1)]),
    Case("opcode", "MIDDLE or LAST", lambda d: [d.ask(SEND_FIRST, FULL), d.ask(step=1)]),
    Case("opcode", "one that UC has", lambda d: d.send(UC | READ, d.reth(4)), unreliable=True),
    Case("PSN", "is 0xff; the receiver expects 0x100 (behind)", lambda d: d.ask(step=-1)),
    Case("PSN", "is 0xfe; the receiver expects 0x100 (behind)", catches_up),
    Case("PSN", "is 0x105; the receiver expects 0x100 (ahead)", lambda d: d.ask(step=5)),
    Case("PSN", "is 0x102; the receiver expects 0x101 (never resent)", never_resent),
    Case("PSN", "is 0x100; the receiver expects 0x103 (restarted)", restarted),
    Case(
        "PSN",
        "(ahead)",
        lambda d: [d.send(UC | SEND_ONLY, step=step) for step in (0, 2)],
        unreliable=True,
    ),
    Case("PSN", "is 0x5000; the receiver expects 0x5008 (behind)", answers(ACK, psn=HOST_PSN + 7)),
    Case("PSN", "is 0x5000; the receiver expects 0x1 (ahead)", answers(0x60, psn=1)),
    Case("payload length", "is 512; the path MTU is 1024", lambda d: d.ask(SEND_FIRST, FULL[:512])),
    Case("payload length", "is 1028; the path MTU is 1024", lambda d: d.ask(body=FULL + b"more")),
    Case("packet length", "at least 32", lambda d: d.send(WRITE_ONLY)),
    Case("pad count", "needs 1 more", lambda d: d.send(body=b"odd", padcount=0)),
    Case(
        "pad count",
        "is 0; it should be 1",
        lambda d: d.ask(WRITE_ONLY, d.reth(3) + b"odd\0", padcount=0),
    ),
    Case("DMA length", "is 16; it should be 4", lambda d: d.ask(WRITE_ONLY, d.reth(16) + b"data")),
    Case("rkey", "is 0x99", lambda d: d.ask(WRITE_ONLY, d.reth(4, rkey=0x99) + b"data")),
    Case(
        "rkey",
        "is 0x99",
        lambda d: d.send(UC | WRITE_ONLY, d.reth(4, rkey=0x99) + b"data"),
        unreliable=True,
    ),
    Case(
        "address",
        "is 0x10ffd to 0x11000; the region's is 0x10000 to 0x10fff",
        lambda d: d.ask(WRITE_ONLY, d.reth(4, REGION - 3) + b"data"),
    ),
    Case("address", "is 0xffff to", lambda d: d.ask(WRITE_ONLY, d.reth(4, -1) + b"data")),
    Case("access", "is READ; the region allows WRITE", lambda d: d.ask(READ, d.reth(4))),
    Case("access", "is atomic", lambda d: d.ask(FETCH_ADD, d.reth(0) + bytes(12))),
    Case("NAK", "PSN sequence error", lost_and_resent),
    Case("NAK", "receiver not ready, wait 0.64 ms", overruns_the_receives),
    Case("NAK", "invalid request", answers(0x61)),
    Case("NAK", "remote access error", answers(0x62)),
    Case("NAK", "remote operational error", answers(0x63)),
    Case("NAK", "invalid RD request", answers(0x64)),
    Case("NAK", "reserved syndrome 0x7f", answers(0x7F)),
    Case("ACK", "0x5000 is never acknowledged", hears_three(), attributes=IMPATIENT),
    Case("ACK", "although it is acknowledged", repeat(3, lambda d: d.ask())),
    Case("AckReq", "is 0", repeat(2, lambda d: d.send(ackreq=0))),
    Case("ICRC", "it is zero", with_icrc(lambda _, right: bytes(4))),
    Case("ICRC", "bytes are in reverse", with_icrc(lambda _, right: right[::-1])),
    Case("ICRC", "bytes are in reverse", with_icrc(lambda _, right: right[::-1]), version=6),
    Case("ICRC", "not inverted", with_icrc(lambda _, right: bytes(b ^ 0xFF for b in right))),
    Case(
        "ICRC",
        "take DSCP and ECN, the TTL, the IPv4 checksum, the UDP checksum, byte 4 of the BTH as",
        with_icrc(lambda covered, _: crc(covered, set())),
    ),
    Case("ICRC", "take the TTL as", with_icrc(lambda covered, _: crc(covered, VARIANT - {8}))),
    Case(
        "ICRC", "not start with 8 bytes", with_icrc(lambda covered, _: crc(covered, VARIANT, b""))
    ),
    Case("ICRC", "end the packet with", with_icrc(lambda _, right: b"junk")),
]
