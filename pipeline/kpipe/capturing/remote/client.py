"""The near end of a capture on another machine. It has a Recorder's methods, and server.py carries them out."""

import json
import os
import queue
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

from kpipe.capturing.process.running import stdin_has_data
from kpipe.capturing.process.stop import Stop
from kpipe.capturing.remote import bundle, transport
from kpipe.capturing.remote.protocol import GREETING, PIECE_BYTES, Channel, Message
from kpipe.capturing.settings import PassResult, Settings
from kpipe.core import progress, units
from kpipe.core.errors import KpipeError
from kpipe.launchers import tools

# Unpacks kpipe from standard input and starts its server. It passes through the user's login shell there, which may
# be csh, so it is one line with no exclamation mark.
_BOOTSTRAP = "; ".join(
    [
        "import io, sys, tempfile, zipfile",
        'sys.version_info >= (3, 10) or sys.exit("kpipe: Python there is older than 3.10. '
        'Name another with ssh://HOST?python=PATH.")',
        'home = tempfile.mkdtemp(prefix="kpipe-")',
        'zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read(int(sys.argv[1])))).extractall(home + "/kpipe")',
        'sys.path[0] = home + "/kpipe"',
        "from kpipe.capturing.remote import server",
        "server.main(home)",
    ]
)
_POLL_S = 0.05


class RemoteRecorder:
    """Connects to `settings.on` and sends the working folder. What is recorded there arrives in `raw`."""

    def __init__(self, settings: Settings, raw: Path, stop: Stop, stack: ExitStack) -> None:
        self._settings = settings
        self._raw = raw
        self._stop = stop
        self._address = str(settings.on)
        self._is_waiting = self._is_over = False
        self._replies: queue.Queue[tuple[Message, bytes] | OSError | None] = queue.Queue()
        self._files = bundle.choose_files(settings.send)
        if self._files.kept:
            progress.say(self._files.notice)
        with tempfile.TemporaryFile() as work:
            bundle.pack(self._files.sent, work)
            packed, count = bundle.pack_kpipe(), units.count(len(self._files.sent), "file")
            reading, writing = stack.enter_context(
                transport.start_python(self._address, ["-c", _BOOTSTRAP, str(len(packed))])
            )
            progress.say(f"sending {count} ({units.scaled(work.tell(), 'B')}) to {self._address}")
            self._home = self._start_server(packed, reading, writing)
            self._channel = Channel(reading, writing)
            work.seek(0)
            self._channel.send_pieces(Message.FOLDER_PIECE, work)
        stack.callback(self._close)
        for task in self._receive, self._forward_signals:
            threading.Thread(target=task, daemon=True).start()

    def _start_server(self, packed: bytes, reading: IO[bytes], writing: IO[bytes]) -> str:
        """Send kpipe, wait for its server to greet, and return the server's folder."""
        with suppress(OSError):
            writing.write(packed)
            writing.flush()
        for line in reading:  # a login script may print first
            if line.startswith(GREETING):
                return line.removeprefix(GREETING).strip().decode(errors="replace")
        raise KpipeError(f"{self._address} could not be reached, or has no python3 (name one with ?python=PATH)")

    def _close(self) -> None:
        self._is_over = True
        if not self._is_waiting:
            self._channel.send(Message.ALL_RECEIVED)

    def _forward_input(self) -> None:
        while piece := os.read(0, PIECE_BYTES):
            self._channel.send(Message.INPUT, piece)
        self._channel.send(Message.INPUT)

    def _forward_signals(self) -> None:
        forwarded = 0
        while not self._is_over:
            if self._stop.signal and self._stop.signals_received > forwarded:
                forwarded = self._stop.signals_received
                self._channel.send(Message.SIGNAL, b"%d" % self._stop.signal)
            time.sleep(_POLL_S)

    def _receive(self) -> None:
        """Show the workload's output whenever it comes, store the files, and queue the replies."""
        try:
            for kind, payload in self._channel.receive():
                if kind is Message.OUTPUT:
                    with suppress(OSError):
                        sys.stdout.buffer.write(payload)
                        sys.stdout.buffer.flush()
                elif kind is Message.FILE_NAME:
                    path = self._raw / Path(payload.decode()).name
                    path.write_bytes(b"")
                elif kind is Message.FILE_PIECE:
                    with path.open("ab") as file:
                        file.write(payload)
                else:
                    self._replies.put((kind, payload))
        except OSError as error:
            self._replies.put(error)
        self._replies.put(None)

    def _call(self, method: str, *arguments: object) -> Any:
        """Have the server call a method of its Recorder, and return the result once the new files are here."""
        self._is_waiting = True
        self._channel.send(Message.CALL, json.dumps([method, *arguments]).encode())
        reply = self._replies.get()
        if not isinstance(reply, tuple):
            self._replies.put(reply)
            lost = (
                f"the connection to {self._address} was lost. What was recorded and written is in {self._home} there."
            )
            raise reply or KpipeError(lost)
        self._is_waiting = False
        if reply[0] is Message.ERROR:
            raise KpipeError(f"on {self._address}: {reply[1].decode()}")
        return json.loads(reply[1])

    def prepare(self) -> PassResult:
        """Tell the server what it needs to know, and have it check the capture."""
        newest = {name: found[0].version for name in tools.PRODUCTS if (found := tools.newest_first(name))}
        self._channel.send(Message.READABLE, json.dumps(newest).encode())
        if stdin_has_data():
            self._channel.send(Message.WITH_INPUT)
        self._channel.send(Message.SETTINGS, json.dumps(asdict(self._settings)).encode())
        result = PassResult(**self._call("prepare"))
        if self._files.kept:
            result.report("credentials_not_sent", notice=self._files.notice)
        if stdin_has_data() and self._settings.is_real:
            threading.Thread(target=self._forward_input, daemon=True).start()
        return result

    def check(self, name: str) -> PassResult:
        """Find out whether a later pass can run there."""
        return PassResult(**self._call("check", name))

    def run(self, name: str, request: dict[str, Any]) -> PassResult:
        """Have the server run a pass."""
        return PassResult(**self._call("run", name, request))

    def is_running(self) -> bool:
        """Say whether the workload's real run is still going on."""
        return bool(self._call("is_running"))

    def finish(self) -> PassResult:
        """Wait for the real run to end, and report how it did."""
        return PassResult(**self._call("finish"))
