"""The far end of a remote capture: it runs a Station as it is told. remote.py is the near end.

Messages that arrive: W a piece of the working folder, C a call, I input for the workload, S a signal, Q all is safe.
Messages that leave: O the workload's output, F a file's name, D a piece of it, R a call's reply.
"""

import json
import os
import queue
import shutil
import signal
import sys
import tarfile
import threading
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

from kpipe.errors import KpipeError
from kpipe.launchers import processes, tools
from kpipe.launchers.transport import Channel
from kpipe.workflows.capture_settings import CounterOrder, Settings
from kpipe.workflows.station import Station

GREETING = b"kpipe agent"
PIECE_BYTES = 1 << 20


def _export(raw: Path, readable: dict[str, str]) -> None:
    """Turn the reports that the near end has no tool for, or too old a one, into what it reads by itself."""

    def needed(name: tools.Name, report: Path, export: Path) -> tools.Tool | None:
        tool = tools.find(name) if report.exists() and not export.exists() else None
        return tool if tool and tool.release > tools.release(readable.get(name, "")) else None

    if nsys := needed("nsys", report := raw / "trace.nsys-rep", export := raw / "trace.sqlite"):
        nsys.run("export", "--type", "sqlite", "--output", export, report)
    if ncu := needed("ncu", report := raw / "counters.ncu-rep", export := raw / "counters.csv"):
        options = "--csv", "--page", "raw", "--print-units", "base", "--print-kernel-base", "mangled"
        export.write_text(ncu.run("--import", report, *options).stdout, encoding="utf-8")


class Agent:
    def __init__(self, home: Path, reading: IO[bytes]) -> None:
        self._home, self._raw, self._sent = home, home / "raw", set[Path]()
        self._channel = Channel(reading, os.fdopen(os.dup(1), "wb"))
        self._stop = processes.Stop()
        self._calls: queue.Queue[dict[str, Any] | None] = queue.Queue()
        self._input: queue.Queue[bytes] = queue.Queue()
        self._safe = False
        # The workload's output shares the connection with the replies, so it goes through a pipe of ours.
        output, into = os.pipe()
        os.dup2(into, 1)
        os.close(into)
        self._relay = threading.Thread(target=self._relay_output, args=[output], daemon=True)
        self._relay.start()

    def _relay_output(self, output: int) -> None:
        while piece := os.read(output, PIECE_BYTES):
            self._channel.send(b"O", piece)

    def _feed_input(self, into: int) -> None:
        with suppress(OSError), os.fdopen(into, "wb") as pipe:
            while piece := self._input.get():
                pipe.write(piece)
                pipe.flush()

    def _listen(self) -> None:
        with (self._home / "work.tar.gz").open("wb", buffering=0) as work:
            for kind, payload in self._channel.receive():
                if kind == b"W":
                    work.write(payload)
                elif kind == b"C":
                    self._calls.put(json.loads(payload))
                elif kind == b"I":
                    self._input.put(payload)
                elif kind == b"S":
                    self._stop.signal = int(payload)
                self._safe = kind == b"Q"
        self._stop.signal = self._stop.signal or signal.SIGHUP
        self._calls.put(None)

    def _arrive(self, with_input: bool) -> None:
        (work := self._home / "work").mkdir()
        with tarfile.open(self._home / "work.tar.gz") as archive:
            archive.extraction_filter = lambda member, _: member  # the user's own folder, links and all
            archive.extractall(work)
        os.chdir(work)
        source, into = os.pipe() if with_input else (os.open(os.devnull, os.O_RDONLY), None)
        os.dup2(source, 0)
        if into:
            threading.Thread(target=self._feed_input, args=[into], daemon=True).start()

    def _send_new_files(self) -> None:
        for path in sorted(set(self._raw.glob("*")) - self._sent):
            self._channel.send(b"F", path.name.encode())
            with path.open("rb") as file:
                while piece := file.read(PIECE_BYTES):
                    self._channel.send(b"D", piece)
            self._sent.add(path)

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        with self._stop.listening(), ExitStack() as stack:
            while call := self._calls.get():
                try:
                    if call["step"] == "check":
                        self._arrive(call["with_input"])
                        station = Station(Settings.of(call["settings"]), self._raw, self._stop, stack)
                        notes = station.check()
                    else:
                        self._raw.mkdir(exist_ok=True)
                        notes = station.count(CounterOrder(**call["order"])) if "order" in call else station.trace()
                        _export(self._raw, call["readable"])
                    reply = {"notes": asdict(notes)}
                except (KpipeError, OSError) as error:
                    reply = {"error": {"message": str(error)}}
                self._send_new_files()
                self._channel.send(b"R", json.dumps(reply).encode())
        os.close(1)
        self._relay.join(1)
        if self._safe or not self._sent:
            shutil.rmtree(self._home, ignore_errors=True)


def main(home: str) -> None:
    processes.RUN_MODULE[:] = [sys.executable, str(Path(home) / "kpipe")]
    os.write(1, b"\n%s %s\n" % (GREETING, os.fsencode(home)))
    Agent(Path(home), os.fdopen(os.dup(0), "rb")).serve()
