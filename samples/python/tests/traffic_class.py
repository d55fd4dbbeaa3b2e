# SPDX-License-Identifier: GPL-2.0
"""Sends with a traffic class in each way, for a test that watches the packets."""

import asyncio
import errno
import sys

from guest import SIW, SMALL, GuestTest

import ferry
import ferry.aio

near, far, port, diallers, listeners = sys.argv[1:]


async def send():
    listening = ferry.aio.listen((near, port), SMALL, traffic_class=listeners)
    async with await listening as listener:
        with ferry.connect((far, port), SMALL, traffic_class=diallers) as connection:
            connection.send(b"dialled")
            connection.flush()
        dialling = ferry.aio.connect((far, port), SMALL, traffic_class=diallers)
        for opening, message in ((dialling, b"dialled"), (listener.accept(), b"accepted")):
            async with await opening as connection:
                await connection.send(message)
                await connection.flush()


asyncio.run(send())

test = GuestTest()
for call in (ferry.connect, ferry.listen):
    with test.fails(errno.EOPNOTSUPP, "would ignore traffic_class"):
        call((SIW, port), traffic_class=0)
    with test.assertRaisesRegex(ValueError, "traffic_class: it does not fit in 8 bits"):
        call((near, port), traffic_class=256)
