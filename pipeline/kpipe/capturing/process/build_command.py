"""Runs the user's --build command."""

import subprocess
import sys

from kpipe.core import credentials, progress
from kpipe.core.errors import KpipeError
from kpipe.diagnosis import logs


def run(command: str) -> None:
    """Run it in a shell and show its output. If it fails, the error names any library that the linker lacked."""
    progress.say(f"building: {credentials.masked(command)}")
    output = []
    with subprocess.Popen(
        command,
        shell=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            sys.stderr.write(line)
            output.append(line)
    if process.returncode:
        missing = logs.missing_libraries("".join(output))
        hint = f" The linker lacks a library: add {' '.join(missing)}." if missing else ""
        raise KpipeError(f"--build failed with status {process.returncode}, so nothing was captured.{hint}")
