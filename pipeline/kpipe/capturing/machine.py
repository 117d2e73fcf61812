"""What the passes of one capture share on the machine that has the GPU.

A remote capture runs this module on a machine that has only Python and Nsight. So it, recorder.py, the passes and all
that they import at the top must do with the standard library of Python 3.10, and pynvml.
"""

import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kpipe.capturing import pytorch_hooks, scrubbing
from kpipe.capturing.process.census import Census
from kpipe.capturing.process.stop import Stop
from kpipe.capturing.settings import PassResult, Settings
from kpipe.core import credentials, progress
from kpipe.core.errors import KpipeError, ToolMissingError
from kpipe.diagnosis import environment
from kpipe.diagnosis.results import Verdict
from kpipe.launchers import sandbox, tools
from kpipe.launchers.ranks import Rank
from kpipe.store.manifest import PassEntry


def new_token() -> str:
    """Return a word that marks the processes of one start of the workload, and names its nsys session."""
    return f"kpipe{uuid.uuid4().hex[:12]}"


def pass_entry(
    tool: str, command: Sequence[str], began: float, status: int | None, stopped_by: str | None
) -> PassEntry:
    """Describe for run.json a pass that has just ended."""
    seconds = round(time.monotonic() - began, 2)
    return PassEntry(tool=tool, command=list(command), seconds=seconds, exit_status=status, stopped_by=stopped_by)


@dataclass(frozen=True)
class Restart:
    """The surroundings of a start of the workload that is not its real run."""

    outbox: Path  # what is written there ends up in raw/
    scratch: Path | None  # for the sandbox, unless the workload starts in place

    def prefix(self, files: Mapping[str, str] | None = None, before_ending: Sequence[str] = ()) -> list[str]:
        """Return the words that go before the command. `sandbox.command` explains the arguments."""
        return sandbox.command(self.scratch, self.outbox, files, before_ending) if self.scratch else []

    @property
    def environment(self) -> dict[str, str]:
        """The variables to add."""
        return sandbox.ENVIRONMENT if self.scratch else {}


class Machine:
    """The passes record into the folder `raw`. Whatever they start or set, `stack` undoes."""

    def __init__(self, settings: Settings, raw: Path, stop: Stop, stack: ExitStack, rank: Rank | None = None) -> None:
        self.settings, self.raw, self.stop, self.stack, self.rank = settings, raw, stop, stack, rank
        self.where = environment.detect()
        self.token = new_token()
        self.census = Census(self.token)
        self.gpus: list[str] = []  # the UUIDs of those that --gpus names
        self.sampled: list[str] | None = None  # the GPUs' UUIDs, if sampling is possible

    @cached_property
    def nsys(self) -> tools.Tool | None:
        """nsys, or None if it is missing and PyTorch's profiler can stand in for it."""
        settings = self.settings
        try:
            return tools.find("nsys")
        except ToolMissingError:
            needs_nsys = settings.nsys_args or settings.is_bounded or "counters" in settings.require
            if needs_nsys or not pytorch_hooks.may_be_pytorch(settings.command):
                raise
            return None

    @cached_property
    def sandbox_obstacle(self) -> str | None:
        """Why no sandbox can be made, or None if one can."""
        return sandbox.obstacle()

    def credentials_in_arguments(self) -> set[str]:
        """Return those that the command lines of the workload's processes are known to have had."""
        given = credentials.in_command([*self.settings.command, *self.settings.nsys_args])
        return given | self.census.credentials_in_arguments

    def credentials(self) -> set[str]:
        """Return all that the workload is known to have had."""
        in_variables = credentials.in_environment(os.environ) | self.census.credentials_in_variables
        return in_variables | self.credentials_in_arguments()

    def scratch(self) -> Path:
        """Return a new folder that lasts as long as the capture."""
        return Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="kpipe-", ignore_cleanup_errors=True)))

    def do_without(self, part: str, verdict: Verdict, result: PassResult) -> None:
        """Go on without power or counters, unless --require forbids that."""
        if part in self.settings.require:
            raise KpipeError(f"--require {part}: {verdict.detail} {verdict.remedy}")
        progress.say(f"no {part}: {verdict.detail}")
        result.report(
            "not_recorded", cause=verdict.code, part=part, detail=verdict.detail, log=None, remedy=verdict.remedy
        )

    @contextmanager
    def restarting(self, log: Path) -> Iterator[Restart]:
        """Prepare to start the workload again, with its output in `log`. Afterwards, move the recordings to raw/."""
        outbox = Path(tempfile.mkdtemp(prefix=".outbox-", dir=self.raw)).resolve()
        try:
            yield Restart(outbox, None if self.settings.in_place else self.scratch())
        finally:
            for path in outbox.iterdir():
                path.rename(self.raw / path.name)
            shutil.rmtree(outbox, ignore_errors=True)
            scrubbing.clean_log(log, self.credentials())
