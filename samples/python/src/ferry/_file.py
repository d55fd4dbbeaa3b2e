# SPDX-License-Identifier: GPL-2.0
"""An open /dev/ferry."""

import errno
import fcntl
import io
import os
import select
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import Structure, sizeof
from typing import Any, TypeVar

from . import _abi, _errors

PATH = "/dev/ferry"

_Argument = TypeVar("_Argument", bound=Structure)
_File = TypeVar("_File", bound="File")

# Some architectures set a bit in the numbers that _IO() makes.
_IOC_NONE = 1 << 29 if os.uname().machine.startswith(("ppc", "mips", "sparc", "alpha")) else 0
_IO = _IOC_NONE | _abi.FERRY_IOCTL_TYPE << 8
SETTLING_MS = 1000


def sized(kind: type[_Argument], **fields: Any) -> _Argument:
    """The argument of an ioctl, which starts with its own size."""
    return kind(size=sizeof(kind), **fields)


def private_bytes(raw: _abi.ferry_private) -> bytes:
    return bytes(raw.data[: raw.length])


class File:
    """What connections and listeners have in common. `select` and `selectors` take one."""

    _may_settle = True

    def __init__(self, fd: int | None = None) -> None:
        """Opens the device, or takes over `fd`."""
        try:
            self._file = io.FileIO(os.open(PATH, os.O_RDWR) if fd is None else fd, "r+")
        except OSError as error:
            raise _errors.of_opening(error.errno or 0, PATH) from None

    def fileno(self) -> int:
        return self._file.fileno()

    def setblocking(self, blocking: bool) -> None:
        """Without blocking, a call that would wait raises BlockingIOError."""
        os.set_blocking(self.fileno(), blocking)

    def status(self) -> dict[str, int]:
        """The state and the counters, under the names of `struct ferry_status`."""
        return _errors.fields_of(self._status())

    def close(self) -> None:
        """Returns at once. Unsent messages drain in the background."""
        self._file.close()

    def __enter__(self: _File) -> _File:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _status(self) -> _abi.ferry_status:
        status = sized(_abi.ferry_status)
        fcntl.ioctl(self, _IO | _abi.FERRY_CMD_GET_STATUS, status)
        return status

    def _ioctl(self, action: str, command: int, argument: Structure) -> int:
        with self._explaining(action):
            while True:
                # Python has run the signal's handler, and a repeated call goes on waiting.
                with suppress(InterruptedError):
                    return int(fcntl.ioctl(self, _IO | command, argument))

    @contextmanager
    def _explaining(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # With no errno, it comes from a signal's handler.
            if error.errno is None or isinstance(error, BlockingIOError | _errors.Error):
                raise
            raise self._error(action, error.errno) from None

    def _error(self, action: str, code: int) -> _errors.Error:
        status = self._status()
        if self._may_settle and _errors.is_early(code, status.state):
            self._poll(select.POLLHUP, SETTLING_MS)
            status = self._status()
        addresses = sized(_abi.ferry_addresses)
        if code == status.error == errno.EPERM:
            fcntl.ioctl(self, _IO | _abi.FERRY_CMD_GET_ADDRESSES, addresses)
        return _errors.of_call(action, code, status, private_bytes(addresses.private_data))

    def _poll(self, events: int, timeout_ms: int | None = None) -> None:
        poller = select.poll()
        poller.register(self, events)
        poller.poll(timeout_ms)

    @contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise
