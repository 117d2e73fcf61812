"""The far end of a remote capture. It runs a Recorder as client.py tells it to, and sends back what was recorded."""

import json
import os
import queue
import shutil
import signal
import sys
import tarfile
import threading
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

from kpipe.capturing.machine import Machine
from kpipe.capturing.process.stop import Stop
from kpipe.capturing.recorder import Recorder
from kpipe.capturing.remote.protocol import GREETING, PIECE_BYTES, Channel, Message
from kpipe.capturing.settings import PassResult, Settings
from kpipe.core import processes
from kpipe.core.errors import KpipeError
from kpipe.core.text import as_utf8
from kpipe.launchers import ncu, nsys, tools


def _export_for_client(raw: Path, readable: dict[str, str]) -> None:
    """Export the reports for which the client has no tool, or too old a one."""

    def is_needed(name: tools.Name, report: Path, export: Path) -> bool:
        return (
            report.exists() and not export.exists() and tools.find(name).release > tools.release(readable.get(name, ""))
        )

    report, export = raw / "trace.nsys-rep", raw / "trace.sqlite"
    if is_needed("nsys", report, export):
        if nsys.spare_export(report).exists():
            nsys.spare_export(report).rename(export)
        else:
            tools.find("nsys").run("export", "--type", "sqlite", "--output", export, report)
    report, export = next(raw.glob("counters*.ncu-repz"), raw / "counters.ncu-rep"), raw / "counters.csv"
    if is_needed("ncu", report, export):
        export.write_text(tools.find("ncu").run("--import", report, *ncu.RAW_PAGE).stdout, encoding="utf-8")


def _states(files: Iterable[Path]) -> dict[Path, tuple[int, int]]:
    """Return the size and the time of each file, by which a change shows."""
    states = {}
    for path in files:
        with suppress(OSError):
            if not path.is_dir() and "__pycache__" not in path.parts:
                states[path] = path.lstat().st_size, path.lstat().st_mtime_ns
    return states


class Server:
    """Serves one capture in the temporary folder `home`."""

    def __init__(self, home: Path, reading: IO[bytes]) -> None:
        self._home = home
        self._raw = home / "raw"
        self._channel = Channel(reading, os.fdopen(os.dup(1), "wb"))
        self._stop = Stop()
        self._calls: queue.Queue[bytes | None] = queue.Queue()
        self._input: queue.Queue[bytes] = queue.Queue()
        self._with_input = False
        self._readable: dict[str, str] = {}
        self._work = home / "work"
        self._sent: dict[Path, tuple[int, int]] = {}
        self._work_before: dict[Path, tuple[int, int]] | None = None  # as it was when the workload started
        self._all_received = False
        # The workload's output shares the connection with the results, so it goes through a pipe of ours.
        output, into = os.pipe()
        os.dup2(into, 1)
        os.close(into)
        self._relay = threading.Thread(target=self._relay_output, args=[output], daemon=True)
        self._relay.start()

    def _relay_output(self, output: int) -> None:
        while piece := os.read(output, PIECE_BYTES):
            self._channel.send(Message.OUTPUT, piece)

    def _feed_input(self, into: int) -> None:
        with suppress(OSError), os.fdopen(into, "wb") as pipe:
            while piece := self._input.get():
                pipe.write(piece)
                pipe.flush()

    def _listen(self) -> None:
        """Take in the client's messages. Losing the client stops the workload, as a hang-up would."""
        with (self._home / "work.tar.gz").open("wb", buffering=0) as work:
            for kind, payload in self._channel.receive():
                if kind is Message.FOLDER_PIECE:
                    work.write(payload)
                elif kind is Message.WITH_INPUT:
                    self._with_input = True
                elif kind is Message.READABLE:
                    self._readable = json.loads(payload)
                elif kind is Message.INPUT:
                    self._input.put(payload)
                elif kind is Message.SIGNAL:
                    self._stop.note(int(payload))
                elif kind is Message.ALL_RECEIVED:
                    self._all_received = True
                elif kind is Message.SETTINGS:
                    self._settings = Settings.from_json(payload)
                else:
                    self._calls.put(payload)
        self._stop.note(signal.SIGHUP)
        self._calls.put(None)

    def _enter_working_folder(self) -> None:
        self._work.mkdir()
        with tarfile.open(self._home / "work.tar.gz") as archive:
            archive.extraction_filter = lambda member, _: member  # the user's own folder, links and all
            archive.extractall(self._work)
        os.chdir(self._work)

    def _connect_input(self) -> None:
        """Put the client's standard input, or none, in place of the connection."""
        if self._with_input:
            source, into = os.pipe()
            threading.Thread(target=self._feed_input, args=[into], daemon=True).start()
        else:
            source = os.open(os.devnull, os.O_RDONLY)
        os.dup2(source, 0)

    def _written(self) -> list[Path]:
        """Return the files that the workload has made or changed in its folder."""
        before = self._work_before
        if before is None:
            return []
        return [path for path, state in _states(self._work.rglob("*")).items() if before.get(path) != state]

    def _call(self, method: str, arguments: list[Any], stack: ExitStack) -> object:
        if method == "prepare":
            self._enter_working_folder()
            self._connect_input()
            self._raw.mkdir()
            self._recorder = Recorder(Machine(self._settings, self._raw, self._stop, stack))
        result = getattr(self._recorder, method)(*arguments)
        if method == "prepare":
            self._work_before = _states(self._work.rglob("*"))
        elif method == "run":
            _export_for_client(self._raw, self._readable)
        elif method == "finish" and (written := self._written()):
            result.report("files_left_there", files=len(written), folder=self._work, address=self._settings.on)
        return asdict(result) if isinstance(result, PassResult) else result

    def _send_new_files(self) -> None:
        for path, state in sorted(_states(self._raw.glob("[!.]*")).items()):
            if self._sent.get(path) != state:
                self._channel.send(Message.FILE_NAME, path.name.encode())
                with path.open("rb") as file:
                    self._channel.send_pieces(Message.FILE_PIECE, file)
                self._sent[path] = state

    def _tidy_up(self) -> None:
        """Delete what is kpipe's, if the client has all of it. What the workload wrote is never deleted."""
        has_all = self._all_received or not any(self._raw.glob("*"))
        kept = [*([] if has_all else [self._raw]), *([self._work] if self._written() else [])]
        for path in set(self._home.iterdir()) - set(kept):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()
        if not kept:
            self._home.rmdir()

    def serve(self) -> None:
        """Make the client's calls until it goes."""
        threading.Thread(target=self._listen, daemon=True).start()
        with self._stop.listening(), ExitStack() as stack:
            while call := self._calls.get():
                method, *arguments = json.loads(call)
                try:
                    kind, reply = Message.RESULT, json.dumps(self._call(method, arguments, stack))
                except (KpipeError, OSError) as error:
                    kind, reply = Message.ERROR, as_utf8(str(error))
                if method != "is_running":  # the client may be reading the files
                    self._send_new_files()
                self._channel.send(kind, reply.encode())
        os.close(1)
        self._relay.join(1)
        self._tidy_up()


def main(home: str) -> None:
    """Greet the client and serve it. kpipe has been unpacked into `home`."""
    processes.RUN_MODULE[:] = [sys.executable, str(Path(home) / "kpipe")]
    os.write(1, b"\n%s %s\n" % (GREETING, os.fsencode(home)))
    Server(Path(home), os.fdopen(os.dup(0), "rb")).serve()
