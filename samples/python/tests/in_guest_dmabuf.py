# SPDX-License-Identifier: GPL-2.0
"""Regions from a dma-buf. The topic python_dmabuf runs these tests."""

import asyncio
import errno
import fcntl
import mmap
import os
import struct
import unittest

from guest import RXE, SIW, SMALL, GuestTest

import ferry
import ferry.aio

SIZE = 40 * mmap.PAGESIZE
UDMABUF_CREATE = 0x40187542


class DmaBuf(GuestTest):
    def exported(self, data=bytes(SIZE)):
        """A dma-buf as a file, and its bytes."""
        memfd = self.enterContext(open(os.memfd_create("test", os.MFD_ALLOW_SEALING), "r+b", 0))
        memfd.write(data)
        fcntl.fcntl(memfd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        request = bytearray(struct.pack("IIQQ", memfd.fileno(), 1, 0, SIZE))
        with open("/dev/udmabuf", "r+b", 0) as device:
            dmabuf = self.enterContext(open(fcntl.ioctl(device, UDMABUF_CREATE, request), "rb", 0))
        return dmabuf, self.enterContext(mmap.mmap(memfd.fileno(), SIZE))

    def test_it_serves_at_both_ends(self):
        a, b = self.fixed_pair()
        data = os.urandom(SIZE)
        (source, _), (target, landed), (copy, back) = self.exported(data), *self.two()
        theirs = b.register_dmabuf(target.fileno(), offset="4k", base="1M", read=True, write=True)
        self.assertEqual((theirs.length, theirs.base), (SIZE - 4096, 1 << 20))
        ours = a.register_dmabuf(source, 140001, offset=3)
        source.close()
        a.write(theirs.base, ours, rkey=theirs.rkey, immediate=7)
        self.assertEqual(landed[4095:144098], b"\0" + data[3:140004] + b"\0")
        self.assertEqual([each.immediate for each in b.recv_batch()], [7])
        a.read_into(theirs.base + 1, a.register_dmabuf(copy, 140000), rkey=theirs.rkey)
        self.assertEqual(back[:140001], data[4:140004] + b"\0")
        a.revoke(ours)
        with self.fails(errno.ENOENT, "cannot write"):
            a.write(theirs.base, ours, rkey=theirs.rkey)

    def test_asyncio_takes_it_too(self):
        (target, landed), (copy, back) = self.two()

        async def move():
            async with await ferry.aio.fixed(RXE, SMALL) as a:
                b = self.enterContext(ferry.fixed(RXE, SMALL))
                b.connect(a.endpoint())
                await a.connect(b.endpoint())
                theirs = b.register_dmabuf(target, read=True)
                await a.read_into(theirs.base, await a.register_dmabuf(copy), rkey=theirs.rkey)

        landed[:] = os.urandom(SIZE)
        asyncio.run(move())
        self.assertEqual(back[:], landed[:])

    def test_refusals_are_in_words(self):
        (a, _), (dmabuf, _) = self.fixed_pair(), self.exported()
        with self.fails(errno.EINVAL, "not that of a dma-buf"):
            a.register_dmabuf(a)
        with self.fails(errno.ERANGE, "passes its end"):
            a.register_dmabuf(dmabuf, offset=SIZE)
        with self.fails(errno.EOPNOTSUPP, "siw"):
            self.pair_by_address(SIW)[0].register_dmabuf(dmabuf)

    def two(self):
        return self.exported(), self.exported()


if __name__ == "__main__":
    unittest.main()
