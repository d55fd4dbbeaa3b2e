# SPDX-License-Identifier: GPL-2.0
"""READs from a device that answers them well, and from one whose answer is out of sequence."""

import os
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from device import ACK, ADDRESSES, DEVICE_PSN, DEVICE_QPN, HOST_PSN, READ, Device

import ferry

MTU, BASE, RKEY = 1024, 0x7000, 0x55
FIRST, MIDDLE, LAST, ONLY = 13, 14, 15, 16


@contextmanager
def reading(length):
    """Gives the device, and the future of a READ of that length from it."""
    host_ip, device_ip = ADDRESSES[4]
    peer = {"ip": device_ip, "qpn": DEVICE_QPN, "send_psn": DEVICE_PSN, "mtu": MTU}
    with ThreadPoolExecutor() as pool, ferry.fixed(host_ip) as host:
        host.connect({**peer, "expected_psn": HOST_PSN}, ack_timeout=0)
        try:
            with closing(Device(host, None, 4)) as device:
                yield device, pool.submit(host.read, BASE, length, rkey=RKEY)
        finally:
            host.reset()


def request(device):
    """Returns the sequence number, the offset and the length of the next READ."""
    packet = device.take()
    address, rkey, length = struct.unpack_from("!QII", bytes(packet.payload))
    assert (packet.opcode, rkey) == (READ, RKEY)
    return packet.psn, address - BASE, length


def respond(device, opcode, psn, data):
    header = b"" if opcode == MIDDLE else bytes([ACK, 0, 0, 1])
    device.send(opcode, header + data, psn=psn, ackreq=0)


def answer_well(length):
    """Returns how many requests it took."""
    memory, served, requests = os.urandom(length), 0, 0
    with reading(length) as (device, read):
        while served < length:
            psn, offset, size = request(device)
            assert offset == served
            served, requests = served + size, requests + 1
            starts = range(offset, served, MTU)
            opcodes = [FIRST, *[MIDDLE] * (len(starts) - 2), LAST] if size > MTU else [ONLY]
            for step, (opcode, start) in enumerate(zip(opcodes, starts, strict=True)):
                respond(device, opcode, psn + step, memory[start : min(start + MTU, served)])
        assert read.result(60) == memory
    return requests


def answer_out_of_sequence(opcodes):
    with reading(5 * MTU) as (device, read):
        psn, _, _ = request(device)
        for step, opcode in enumerate(opcodes):
            respond(device, opcode, psn + step, bytes(MTU))
        assert isinstance(read.exception(60), ferry.Error), f"it succeeded after {opcodes}"


def main():
    for opcodes in [MIDDLE], [FIRST, FIRST], [FIRST, MIDDLE, MIDDLE, ONLY]:
        answer_out_of_sequence(opcodes)
    lengths = [1, MTU, MTU + 1, 2 * MTU, 4 * MTU + 5]
    assert [answer_well(length) for length in lengths] == [1, 1, 2, 2, 2]


main()
