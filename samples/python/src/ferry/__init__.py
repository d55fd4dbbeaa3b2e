# SPDX-License-Identifier: GPL-2.0
"""RDMA connections through /dev/ferry, and the files of `ferry capture`.

    with ferry.connect(("192.0.2.1", 7471)) as connection:
        connection.send(b"hello")
        print(connection.recv())

What the kernel refuses is an OSError, and a value that cannot be understood a ValueError.
"""

from ._abi import VERSION
from ._by_address import AddressedConnection, Listener, connect, listen
from ._capture import CaptureCutShort, CaptureError, Frame, read_capture
from ._connection import Config, Connection, Message, Region
from ._endpoint import Endpoint, Peer
from ._fixed import FixedConnection, fixed

__version__ = VERSION

__all__ = [
    "AddressedConnection",
    "CaptureCutShort",
    "CaptureError",
    "Config",
    "Connection",
    "Endpoint",
    "FixedConnection",
    "Frame",
    "Listener",
    "Message",
    "Peer",
    "Region",
    "connect",
    "fixed",
    "listen",
    "read_capture",
]
