# SPDX-License-Identifier: GPL-2.0
"""Usage: to_hdf5.py OUTPUT.h5 FILE...

Takes the files that `ferry capture --config modules.toml` wrote for four modules to one HDF5 file,
and names the events that are not complete.
"""

import sys

import ferry

# Each module's frame is 16 rows of 32 little-endian pixels.
PIXEL, SHAPE = "<u2", (16, 32)


def main(output: str, files: list[str]) -> int:
    exported = ferry.export(files, output, dtype=PIXEL, shape=SHAPE)
    print(f"{output} has {exported.events} events")
    if exported.incomplete:
        for event in ferry.read_events(files):
            if event.missing:
                print(f"event {event.number} lacks {', '.join(event.missing)}")
    return 1 if exported.problems else 0


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    try:
        sys.exit(main(sys.argv[1], sys.argv[2:]))
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
