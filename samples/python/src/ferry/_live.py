# SPDX-License-Identifier: GPL-2.0
"""A device's frames as they come, from a `ferry capture` that runs beside the program."""

from __future__ import annotations

import dataclasses
import json
import logging
import os
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import IO, Any, cast

from ._capture import flaw_of
from ._endpoint import Endpoint, Peer
from ._records import CaptureCutShort, CaptureError, Frame, Parser, Record

_LOG = logging.getLogger("ferry")
_LAST_LINE = b"\0end\n"


class FramesMissing(CaptureError):
    """Frames were lost, overrun or partial here, as `record` says. Iterating may go on."""

    def __init__(self, problem: str, record: Record) -> None:
        super().__init__(problem)
        self.record = record


class Capture:
    """Yields the whole frames of a device that SENDs them, or WRITEs them into a ring.

    The options are those of `ferry capture`, such as `slot_bits="7:0"` or `uc=True`. A frame is the
    program's to keep, and an RC device waits while the program is slow. Unless an option names the
    peer, tell the device of `endpoint`, and call `connect`.
    """

    endpoint: dict[str, Any]
    """Our end, and for a ring `rkey` and `base`."""
    summary: dict[str, Any] | None = None
    """What became of the frames, once they have ended."""

    def __init__(self, **options: object) -> None:
        for name in options.keys() & {"output", "payload_only", "config"}:
            raise TypeError(f"{name} is only for the command")
        words = ["ferry", "capture", "--json"]
        for name, value in options.items():
            option = f"--{name.replace('_', '-')}"
            if value is not None and value is not False:
                words.append(option if value is True else f"{option}={value}")
        pipe = subprocess.PIPE
        errors, their_end = map(open, os.pipe(), ("rb", "wb"))
        self._process = subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=their_end)
        threading.Thread(target=self._end_lines, args=(their_end,), daemon=True).start()
        streams = self._process.stdin, self._process.stdout
        self._input, self._output = cast(tuple[IO[bytes], ...], streams)
        self._lines = _read_lines(errors)
        self._records = iter(Parser(self._output, "the capture"))
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._complaint = ""
        self._has_told = False
        self.endpoint = json.loads(self._await_line("{"))
        if any(options.get(name) is not None for name in ("setup", "peer_qpn")):
            self._await_start()

    def connect(self, peer: Peer | Endpoint | Mapping[str, object] | str | bytes) -> None:
        """Takes the device's end, as `FixedConnection.connect` does. The device may then start."""
        fields = dataclasses.asdict(peer if isinstance(peer, Peer) else Peer.parse(peer))
        usual_mtu = fields.pop("usual_mtu")
        fields["mtu"] = fields["mtu"] or self.endpoint["mtu"] or usual_mtu
        if fields["access"] == "":
            fields["access"] = "none"
        self._input.write(json.dumps(fields, default=str).encode() + b"\n")
        self._input.flush()
        self._await_start()

    def stop(self) -> None:
        """Ends the frames after those that have arrived. Any thread may call it."""
        self._process.terminate()

    def close(self) -> None:
        """Stops the device, and discards the frames that were not taken."""
        with self._process:
            self.stop()
            while not self._output.closed and self._output.read(1 << 20):
                pass
            if self._listener.ident is None:
                self._listener.start()
            self._listener.join()

    def __iter__(self) -> Capture:
        return self

    def __next__(self) -> Frame:
        """At the end it raises CaptureError if the run failed in a way that was not yet raised."""
        if self._listener.ident is None:
            raise ValueError("connect it first")
        with suppress(CaptureCutShort):
            for record in self._records:
                if isinstance(record, Frame):
                    return record
                if problem := flaw_of(record):
                    self._has_told = True
                    raise FramesMissing(problem, record)
        self._listener.join()
        if self._process.wait() and not self._has_told:
            self._has_told = True
            raise CaptureError(self._complaint or "the capture was killed")
        raise StopIteration

    def __enter__(self) -> Capture:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _end_lines(self, pipe: IO[bytes]) -> None:
        """A command that the capture has started may hold the pipe open for longer."""
        self._process.wait()
        with pipe:
            pipe.write(b"\n" + _LAST_LINE)

    def _await_start(self) -> None:
        self._await_line("capturing")
        self._listener.start()

    def _await_line(self, start: str) -> str:
        said: list[str] = []
        for line in self._lines:
            if line.startswith(start):
                for earlier in said:
                    _LOG.warning("%s", earlier)
                return line
            said.append(line)
        self.close()
        raise CaptureError("\n".join(said))

    def _listen(self) -> None:
        for line in self._lines:
            if line.startswith("{") and '"lost_at_least"' in line:
                self.summary = json.loads(line)
            elif self.summary is None:
                _LOG.warning("%s", line)
            else:
                self._complaint = line


def _read_lines(pipe: IO[bytes]) -> Iterator[str]:
    with pipe:
        for raw in iter(pipe.readline, _LAST_LINE):
            if line := raw.decode(errors="replace").rstrip():
                yield line
