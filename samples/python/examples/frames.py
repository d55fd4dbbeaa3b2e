# SPDX-License-Identifier: GPL-2.0
"""Usage: frames.py FILE

Prints the number, the length and the CRC-32 of each frame that `ferry capture` saved.
"""

import sys
import zlib

import ferry


def main(path: str) -> None:
    for frame in ferry.read_capture(path):
        print(frame.number, len(frame.payload), zlib.crc32(frame.payload))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        main(sys.argv[1])
    except (OSError, ferry.CaptureError) as error:
        sys.exit(f"error: {error}")
