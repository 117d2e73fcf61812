"""Stops what a capture started. As `python -m kpipe.launchers.cleanup TOKEN NSYS` it does so when kpipe has died.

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

VARIABLE = "KPIPE_CAPTURE"
GRACE_S = 5


def marked(token: str) -> list[int]:
    mark, found = f"\0{VARIABLE}={token}\0".encode(), []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if mark in b"\0" + (entry / "environ").read_bytes():
                found.append(int(entry.name))
    return found


def sweep(token: str) -> None:
    for stop in signal.SIGTERM, signal.SIGKILL:
        for pid in marked(token):
            with suppress(OSError):
                os.kill(pid, stop)
        deadline = time.monotonic() + GRACE_S
        while marked(token) and time.monotonic() < deadline:
            time.sleep(0.05)


def stop_nsys(nsys: str, session: str) -> None:
    """Save the trace, then end the workload. A signal sent to nsys itself loses the last events, or the report."""
    for arguments in ["stop"], ["shutdown", "--kill=sigterm"]:
        with suppress(OSError, subprocess.TimeoutExpired):
            quiet = subprocess.DEVNULL
            command = [nsys, *arguments, f"--session={session}"]
            subprocess.run(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True, timeout=1800)


def main(token: str, nsys: str) -> None:
    for stop in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(stop, signal.SIG_IGN)
    sys.stdin.read()  # until kpipe closes the pipe, or dies
    if marked(token):
        stop_nsys(nsys, token)
        sweep(token)


if __name__ == "__main__":
    main(*sys.argv[1:])
