# SPDX-License-Identifier: GPL-2.0
"""A device at the far end of the spare link, whose frames and ICRCs are scapy's."""

import socket
import struct
import time

from scapy.contrib.roce import BTH, GRH
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Dot1Q, Ether
from scapy.packet import Raw

HOST_MAC, DEVICE_MAC = "02:00:00:00:00:01", "02:00:00:00:00:02"
ADDRESSES = {4: ("203.0.113.1", "203.0.113.2"), 6: ("2001:db8::1", "2001:db8::2")}
DEVICE_QPN, DEVICE_PSN, HOST_PSN = 0x2A, 0x100, 0x5000

SEND_FIRST, SEND_MIDDLE, SEND_LAST, SEND_ONLY = 0, 1, 2, 4
WRITE_FIRST, WRITE_LAST, WRITE_ONLY, READ, ACKNOWLEDGE, FETCH_ADD = 6, 8, 10, 12, 17, 20
UC = 0x20
ACK = 0x1F
ALL_PROTOCOLS = 3


class Device:
    """`frames` are those of both directions, as a switch's mirror port would give them."""

    def __init__(self, host, region, version):
        self.host, self.region, self.version = host, region, version
        self.qpn = host.endpoint().qpn
        self.frames = []
        self.socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self.socket.bind(("far", ALL_PROTOCOLS))
        self.socket.settimeout(60)
        # It has a frame only after the doctor's socket, which is opened later, has had it.
        self.witness = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self.witness.bind(("near", ALL_PROTOCOLS))
        self.witness.settimeout(60)

    def close(self):
        self.socket.close()
        self.witness.close()

    def network(self, **fields):
        host, device = ADDRESSES[self.version]
        if self.version == 6:
            return IPv6(**{"src": device, "dst": host, "tc": 2, "fl": 7, **fields})
        return IP(**{"src": device, "dst": host, "tos": 2, "flags": "DF", **fields})

    def packet(self, opcode=SEND_ONLY, body=b"data", step=0, *, ip=(), udp=(), **bth):
        """`step` counts from the device's first PSN. The body is padded, unless told otherwise."""
        if "padcount" not in bth:
            bth["padcount"] = -len(body) % 4
            body += bytes(bth["padcount"])
        fields = {"dqpn": self.qpn, "ackreq": 1, "psn": DEVICE_PSN + step, **bth}
        ports = {"sport": 49152, "dport": 4791, "chksum": 0, **dict(udp)}
        return self.network(**dict(ip)) / UDP(**ports) / BTH(opcode=opcode, **fields) / Raw(body)

    def route_header(self, length):
        """What RoCE v1 has in place of IP and UDP."""
        host, device = (0xFFFF << 32 | int.from_bytes(socket.inet_aton(a)) for a in ADDRESSES[4])
        return GRH(paylen=length, nexthdr=0x1B, sgid=device, dgid=host)

    def reth(self, length, offset=0, rkey=None):
        rkey = self.region.rkey if rkey is None else rkey
        return struct.pack("!QII", self.region.base + offset, rkey, length)

    def put(self, packet, *, mac=HOST_MAC, vlan=None, trailer=b"", **ethernet):
        frame = Ether(src=DEVICE_MAC, dst=mac, **ethernet)
        if vlan is not None:
            frame /= Dot1Q(vlan=vlan, prio=3)
        frame = bytes(frame / packet) + trailer
        self.frames.append((time.time(), frame))
        self.socket.send(frame)
        while self.witness.recv(2048)[6:12] != frame[6:12]:
            pass

    def send(self, *arguments, **fields):
        self.put(self.packet(*arguments, **fields))

    def take(self):
        """Waits for the host's next RoCE packet."""
        while True:
            frame = self.socket.recv(2048)
            self.frames.append((time.time(), frame))
            parsed = Ether(frame)
            if BTH in parsed:
                return parsed[BTH]

    def ask(self, *arguments, **fields):
        """Sends a request, and waits for the answer."""
        self.send(*arguments, **fields)
        return self.take()

    def answer(self, syndrome, psn=HOST_PSN, **fields):
        self.send(ACKNOWLEDGE, bytes([syndrome, 0, 0, 1]), psn=psn, ackreq=0, **fields)
