"""Runs an unedited program, for real, with the changes that a search has kept."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kpipe.analysis.prediction.known_fixes import LIVE_CHANGES
from kpipe.capturing import pytorch_hooks
from kpipe.capturing.recorder import check_program
from kpipe.capturing.tuning import changes
from kpipe.core import database, progress
from kpipe.core.errors import KpipeError
from kpipe.instrument.in_pytorch import plan
from kpipe.store.query import querying
from kpipe.store.run import Run

_PASSED_ON = signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2  # a scheduler may send any of these


def _kept(run: Run, lower_precision: bool) -> plan.Tune:
    with querying([run]) as connection:
        choices = {row["choice"]: row for row in database.rows(connection, "FROM tuned")}
    if not choices:
        raise KpipeError(f"{run.path} has no trials. `kpipe tune -- COMMAND` makes a run that has.")
    wanted = ["lower_precision"] * lower_precision + ["same_numbers", "unchanged"]
    chosen = next(choices[name] for name in wanted if name in choices)
    kept = json.loads(chosen["changes"])
    if unknown := {name for name, _ in kept["changes"]} - {each.__name__ for each in LIVE_CHANGES}:
        raise KpipeError(f"{run.path} has a change that this release cannot make: {unknown.pop()}. Tune it again.")
    more = " --lower-precision has faster ones." if "lower_precision" in choices and not lower_precision else ""
    progress.say((f"running with {chosen['codes']}." if chosen["codes"] else "no change was kept.") + more)
    return plan.Tune(kept["sign"], kept["changes"], takes_orders=False)


def _wait(command: Sequence[str], environment: dict[str, str] | None) -> int:
    """The program shares the terminal, so Ctrl-C reaches it by itself."""
    process = subprocess.Popen(command, env=environment, close_fds=False)
    before = {number: signal.signal(number, lambda number, _: process.send_signal(number)) for number in _PASSED_ON}
    before[signal.SIGINT] = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        status = process.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return 128 - status if status < 0 else status


def run_with_changes(run: Run, command: Sequence[str], lower_precision: bool) -> int:
    """Return the program's exit status."""
    check_program(command[0])
    action = _kept(run, lower_precision)
    if not action.changes:
        return _wait(command, None)
    with tempfile.TemporaryDirectory(prefix="kpipe-") as scratch:
        folder = Path(scratch)
        status = _wait(command, changes.install(action, folder, folder, dict(os.environ)))
        logs = pytorch_hooks.read_logs(folder, changes.LABEL)
    if cause := pytorch_hooks.trouble(logs) or not any("changed" in log for log in logs):
        cause = cause if isinstance(cause, str) else "the program never came to steps like those that were tuned"
        progress.say(f"warning: the changes to its models were not made: {cause}.")
    return status
