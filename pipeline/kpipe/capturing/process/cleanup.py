"""Stops what a capture started. Run as a process, with the arguments of `main`, it does so when kpipe has died.

The tools put their helpers and the workload in sessions of their own, so the capture's processes are told by a
variable in their environment, whose value is the capture's token.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from kpipe.capturing import scrubbing
from kpipe.core import credentials
from kpipe.launchers.tools import Tool

VARIABLE = "KPIPE_CAPTURE"
GRACE_S = 5
DISMISSED = "dismissed"
SAVING_TIMEOUT_S = 1800  # a large report takes minutes to write


def marked(token: str) -> list[int]:
    """Return the ids of the capture's processes."""
    mark, found = f"\0{VARIABLE}={token}\0".encode(), []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if mark in b"\0" + (entry / "environ").read_bytes():
                found.append(int(entry.name))
    return found


def sweep(token: str) -> None:
    """End the capture's processes, by force if they take too long."""
    for stop in signal.SIGTERM, signal.SIGKILL:
        for pid in marked(token):
            with suppress(OSError):
                os.kill(pid, stop)
        deadline = time.monotonic() + GRACE_S
        while marked(token) and time.monotonic() < deadline:
            time.sleep(0.05)


def stop_command(nsys: str | Path, session: str) -> list[str]:
    """Return the command that closes a trace. A signal sent to nsys itself loses the last events, or the report."""
    return [str(nsys), "stop", f"--session={session}"]


def stop_nsys(nsys: str | Path, session: str) -> None:
    """Close the trace, and wait for its report. The workload runs on."""
    with suppress(OSError, subprocess.TimeoutExpired):
        quiet = subprocess.DEVNULL
        command = stop_command(nsys, session)
        subprocess.run(
            command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True, timeout=SAVING_TIMEOUT_S
        )


def main(token: str, nsys: str = "", report_stem: str = "") -> None:
    """Wait for kpipe to end. Then save the trace, stop whatever is left running, and take credentials out."""
    for stop in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(stop, signal.SIG_IGN)
    if sys.stdin.read() == DISMISSED or not marked(token):  # it reads until kpipe closes the pipe, or dies
        return
    try:
        if nsys:
            stop_nsys(nsys, token)
        if report_stem:
            scrubbing.clean_trace(Tool(Path(nsys), ""), Path(report_stem), credentials.in_environment(os.environ))
    finally:
        sweep(token)


if __name__ == "__main__":
    main(*sys.argv[1:])
