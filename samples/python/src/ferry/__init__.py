# SPDX-License-Identifier: GPL-2.0
"""RDMA connections through /dev/ferry, and the files of `ferry capture`.

    with ferry.connect(("192.0.2.1", 7471)) as connection:
        connection.send(b"hello")
        print(connection.recv())

What the kernel refuses is an `Error`, which is an OSError, and a value that cannot be understood a
ValueError. `ferry.aio` has the same calls for asyncio.
"""

from ._abi import VERSION
from ._by_address import AddressedConnection, Listener, Path, Request, connect, listen
from ._capture import CaptureWarning, read_capture, read_records
from ._connection import Config, Connection, IoMode, Message, Overrun
from ._endpoint import Endpoint, Peer
from ._errors import CompletionStatus, Error
from ._events import Event, read_events
from ._export import Exported, export
from ._fixed import FixedConnection, fixed
from ._inbox import Delivery, Inbox
from ._live import Capture, FramesMissing
from ._memory import DmaBufRegion, Region
from ._records import CaptureCutShort, CaptureError, Frame, Note, Partial

__version__ = VERSION

__all__ = [
    "AddressedConnection",
    "Capture",
    "CaptureCutShort",
    "CaptureError",
    "CaptureWarning",
    "CompletionStatus",
    "Config",
    "Connection",
    "Delivery",
    "DmaBufRegion",
    "Endpoint",
    "Error",
    "Event",
    "Exported",
    "FixedConnection",
    "Frame",
    "FramesMissing",
    "Inbox",
    "IoMode",
    "Listener",
    "Message",
    "Note",
    "Overrun",
    "Partial",
    "Path",
    "Peer",
    "Region",
    "Request",
    "connect",
    "export",
    "fixed",
    "listen",
    "read_capture",
    "read_events",
    "read_records",
]
