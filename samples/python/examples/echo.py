# SPDX-License-Identifier: GPL-2.0
"""Usage: echo.py LOCAL_IP PORT

Sends each message back, for any number of Ferry clients on one thread.
"""

import asyncio
import sys
from contextlib import suppress

import ferry.aio


async def echo(connection: ferry.aio.AddressedConnection) -> None:
    async with connection:
        try:
            async for message in connection:
                await connection.send(message)
            await connection.shutdown()
        except ferry.Error as error:
            print(f"{connection.peer_address}: {error}", file=sys.stderr)


async def main(local_ip: str, port: int) -> None:
    tasks = set()  # The loop alone does not keep them alive.
    async with await ferry.aio.listen((local_ip, port), shared=True) as listener:
        print("listening on {}:{}".format(*listener.local_address), file=sys.stderr)
        while True:
            request = await listener.peek_request()
            try:
                connection = await listener.accept(request)
            except ferry.Error as error:  # Such as a limit on files or connections.
                print(f"{request.peer_address}: {error}", file=sys.stderr)
                with suppress(ferry.Error):  # The client may have gone.
                    await listener.reject(request, reason="busy")
                continue
            tasks.add(task := asyncio.create_task(echo(connection)))
            task.add_done_callback(tasks.remove)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        asyncio.run(main(sys.argv[1], int(sys.argv[2])))
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
