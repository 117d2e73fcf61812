"""Writes down what one process of the program has seen. sources/program_log.py describes the lines."""

from __future__ import annotations

import json
import os
import traceback
from contextlib import suppress
from pathlib import Path

from .plan import Plan


class CannotRecord(Exception):
    """Something about the program rules the recording out. The message says what."""


def identity() -> dict[str, object]:
    """Return what tells this process from the others of a job."""
    rank = os.environ.get("RANK", "")
    return {"pid": os.getpid(), "host": os.uname().nodename, "rank": int(rank) if rank.isdigit() else None}


class Log:
    """The log of the current process. Its file is made with the first line, so a mere helper process has none."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self.folder = plan, Path(plan.folder)

    def path(self, kind: str, ending: str) -> Path:
        """Return the name for one of this process's files."""
        return self.folder / f"{kind}-{self._plan.label}-{os.getpid()}{ending}"

    def write(self, **values: object) -> None:
        """Add a line. A disk that is full must not stop the program."""
        header = {"kpipe_program": 1, **identity()}
        with suppress(OSError), self.path("program", ".jsonl").open("a") as file:
            file.write("".join(json.dumps(line) + "\n" for line in ([values] if file.tell() else [header, values])))

    def failure(self, error: Exception) -> None:
        """Note why the recording was given up."""
        if isinstance(error, CannotRecord):
            self.write(failure=str(error))
            return
        place = traceback.extract_tb(error.__traceback__)[-1]
        self.write(
            failure=f"it failed with {type(error).__name__}: {error} ({Path(place.filename).name}:{place.lineno})"
        )
