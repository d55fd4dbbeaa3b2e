# SPDX-License-Identifier: GPL-2.0
"""Usage: fpga.py LOCAL_IP COUNT

Takes COUNT frames from a device that SENDs them, and prints the immediate value, the length and
the CRC-32 of each.
"""

import sys
import zlib

import ferry


def program_device(ours: ferry.Endpoint) -> str:
    """Stands for writing `ours.ip`, `ours.mac` and `ours.qpn` to the device's registers.

    It returns the device's own end, here from standard input. A dict does as well, such as
    {"ip": "192.0.2.7", "qpn": 2, "send_psn": 0, "expected_psn": 1, "mtu": 1024}.
    """
    print(ours.to_json(), file=sys.stderr)
    return sys.stdin.readline()


def main(local_ip: str, count: int) -> None:
    with ferry.fixed(local_ip, ferry.Config(max_message=9000)) as link:
        link.connect(program_device(link.endpoint()))
        print("connected: the device may start", file=sys.stderr)
        while count > 0:
            for frame in link.recv_batch(min(count, 256)):
                print(frame.immediate, len(frame.data), zlib.crc32(frame.data))
                count -= 1


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        main(sys.argv[1], int(sys.argv[2]))
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
