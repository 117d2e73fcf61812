"""Notes the workload's processes while it is traced.

That shows which credentials they have, which of them did not load the hook, and how ncu should find the one that uses
the GPU. With `--target-processes all`, ncu can hang for good once the profiled process has forked, as a
DataLoader's does. So ncu is attached to that one process wherever it can be told from the others.
"""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kpipe.capturing.process import cleanup, python_hook
from kpipe.core import credentials

_EVERY_S = 0.5


@dataclass(frozen=True)
class _Process:
    parent: int
    command: list[str]
    python_path: str


@dataclass(frozen=True)
class Unhooked:
    """A Python that has imported PyTorch, and was started so that it cannot have loaded the hook."""

    cause: str
    site: str  # its folder of packages


def _words(pid: int, file: str) -> list[str]:
    return [os.fsdecode(word) for word in Path(f"/proc/{pid}/{file}").read_bytes().split(b"\0")[:-1]]


def _has_gpu_open(pid: int) -> bool:
    """Say whether a process uses CUDA. Its memory manager has a device of its own, which nothing else opens."""
    return any(each.readlink().name in ("nvidia-uvm", "dxg") for each in Path(f"/proc/{pid}/fd").iterdir())


def _variables(pid: int) -> dict[str, str]:
    return dict(each.partition("=")[::2] for each in _words(pid, "environ"))


def credentials_of_all() -> set[str]:
    """Return those in the environment of any process that can be read. nsys records them all."""
    found: set[str] = set()
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            found |= credentials.in_environment(_variables(int(entry.name)))
    return found


def _status(pid: int) -> list[str]:
    """Return the fields of /proc/PID/stat that follow the program's name."""
    return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()


def cpu_seconds(token: str) -> float:
    """Return the CPU time that the capture's living processes have used, with that of the children they waited for."""
    ticks = 0
    for pid in cleanup.marked(token):
        with suppress(OSError):
            ticks += sum(map(int, _status(pid)[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


class Census:
    """The processes of one capture, as they were last seen."""

    def __init__(self, token: str) -> None:
        self._token = token
        self._seen: dict[int, _Process] = {}
        self._next_at = 0.0
        self.credentials_in_arguments: set[str] = set()
        self.credentials_in_variables: set[str] = set()
        self.unhooked: dict[int, Unhooked] = {}
        self.uses_gpu = False

    def update(self, hook_folder: Path | None) -> None:
        """Look at the processes, unless that was just done."""
        if time.monotonic() < self._next_at:
            return
        for pid in cleanup.marked(self._token):
            with suppress(OSError):
                self._note(pid)
                if hook_folder and pid in self._seen and pid not in self.unhooked:
                    self._check_hook(pid, hook_folder)
                self.uses_gpu = self.uses_gpu or _has_gpu_open(pid)
        self._next_at = time.monotonic() + _EVERY_S

    def _note(self, pid: int) -> None:
        command = _words(pid, "cmdline")
        if command and (pid not in self._seen or self._seen[pid].command != command):
            variables = _variables(pid)
            self._seen[pid] = _Process(int(_status(pid)[1]), command, variables.get("PYTHONPATH", ""))
            self.credentials_in_arguments |= credentials.in_command(command)
            self.credentials_in_variables |= credentials.in_environment(variables)

    def _check_hook(self, pid: int, hook_folder: Path) -> None:
        process = self._seen[pid]
        if cause := python_hook.why_not_loaded(hook_folder, process.command, process.python_path):
            mapped = Path(f"/proc/{pid}/maps").read_text(errors="replace")
            if found := re.search(r" (/.*)/torch/_C\.[\w.-]*so$", mapped, re.MULTILINE):
                self.unhooked[pid] = Unhooked(cause, found[1])

    def is_the_workload(self, pids: Sequence[int], command: Sequence[str]) -> bool:
        """Say whether these are just the process that the command starts, and no fork of it."""
        process = self._seen.get(pids[0]) if len(pids) == 1 else None
        if process is None or process.command[1:] != list(command[1:]):
            return False
        parent = self._seen.get(process.parent)
        return Path(process.command[0]).name == Path(command[0]).name and not (
            parent and parent.command == process.command
        )

    def forking_python(self, pids: Sequence[int]) -> list[str] | None:
        """Return the command line of these processes, if all are one Python program and one of them forked."""
        commands = [self._seen[pid].command for pid in pids if pid in self._seen]
        if not commands or any(command != commands[0] for command in commands):
            return None
        command = commands[0]
        has_forked = any(each.parent in pids and each.command == command for each in self._seen.values())
        runs_hooks = Path(command[0]).name.startswith("python") and not python_hook.isolating_option(command)
        return command if has_forked and runs_hooks else None
