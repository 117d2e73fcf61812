"""The near end of a capture on another machine. It has a Station's steps, and agent.py carries them out."""

import json
import os
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

from kpipe import units
from kpipe.errors import KpipeError
from kpipe.launchers import tools, transport
from kpipe.launchers.processes import Stop
from kpipe.views import progress
from kpipe.workflows import agent, parcel
from kpipe.workflows.capture_settings import CounterOrder, Notes, Settings
from kpipe.workflows.station import stdin_has_data

# The command line passes through the user's login shell there, so it only reads the rest from its input.
_FIRST = "import sys; exec(sys.stdin.buffer.raw.readline())"
_SECOND = """
import io, tempfile, zipfile
if sys.version_info < (3, 10):
    sys.exit("kpipe: Python there is older than 3.10. Name another with ssh://HOST?python=PATH.")
packed = b""
while len(packed) < SIZE:
    packed += sys.stdin.buffer.raw.read(SIZE - len(packed)) or sys.exit(1)
home = tempfile.mkdtemp(prefix="kpipe-")
zipfile.ZipFile(io.BytesIO(packed)).extractall(home + "/kpipe")
sys.path[0] = home + "/kpipe"
from kpipe.workflows import agent
agent.main(home)
"""


class RemoteStation:
    def __init__(self, settings: Settings, raw: Path, stop: Stop, stack: ExitStack) -> None:
        self._settings, self._raw, self._stop, self._address = settings, raw, stop, str(settings.on)
        self._in_step = False
        with tempfile.TemporaryFile() as work:
            count = parcel.pack_working_folder(work)
            reading, writing = stack.enter_context(transport.start_python(self._address, ["-c", _FIRST]))
            progress.say(f"sending {units.count(count, 'file')} ({units.scaled(work.tell(), 'B')}) to {self._address}")
            self._home = self._start_agent(reading, writing)
            self._channel = transport.Channel(reading, writing)
            self._messages = self._channel.receive()
            work.seek(0)
            while piece := work.read(agent.PIECE_BYTES):
                self._channel.send(b"W", piece)
        stack.callback(self._finish)

    def _start_agent(self, reading: IO[bytes], writing: IO[bytes]) -> str:
        """Returns its folder there."""
        packed = parcel.pack_kpipe()
        with suppress(OSError):
            writing.write(f"SIZE = {len(packed)}; exec({_SECOND!r})\n".encode() + packed)
            writing.flush()
        for line in reading:  # a login script may print first
            if line.startswith(agent.GREETING):
                return line.removeprefix(agent.GREETING).strip().decode(errors="replace")
        raise KpipeError(f"{self._address} could not be reached, or has no python3 (name one with ?python=PATH)")

    def _finish(self) -> None:
        if not self._in_step:
            self._channel.send(b"Q")

    def _forward_input(self) -> None:
        while piece := os.read(0, 1 << 16):
            self._channel.send(b"I", piece)
        self._channel.send(b"I")

    def _forward_signal(self) -> None:
        while self._in_step and not self._stop.signal:
            time.sleep(0.05)
        if self._stop.signal:
            self._channel.send(b"S", b"%d" % self._stop.signal)

    def _call(self, **call: Any) -> Notes:
        self._in_step = True
        threading.Thread(target=self._forward_signal, daemon=True).start()
        self._channel.send(b"C", json.dumps(call).encode())
        with ExitStack() as files:
            for kind, payload in self._messages:
                if kind == b"O":
                    with suppress(OSError):
                        sys.stdout.buffer.write(payload)
                        sys.stdout.buffer.flush()
                elif kind == b"F":
                    file = files.enter_context((self._raw / Path(payload.decode()).name).open("xb"))
                elif kind == b"D":
                    file.write(payload)
                else:
                    self._in_step, reply = False, json.loads(payload)
                    if "error" in reply:
                        raise KpipeError(f"on {self._address}: {reply['error']['message']}")
                    return Notes(**reply["notes"])
        raise KpipeError(f"the connection to {self._address} was lost. What was recorded is in {self._home}/raw there.")

    def _record(self, **call: Any) -> Notes:
        newest = {
            name: max(found, key=lambda tool: tool.release).version
            for name in tools.PRODUCTS
            if (found := tools.installed(name))
        }
        return self._call(readable=newest, **call)

    def check(self) -> Notes:
        return self._call(step="check", settings=asdict(self._settings), with_input=stdin_has_data())

    def trace(self) -> Notes:
        if stdin_has_data():
            threading.Thread(target=self._forward_input, daemon=True).start()
        return self._record(step="trace")

    def count(self, order: CounterOrder) -> Notes:
        return self._record(step="count", order=asdict(order))
