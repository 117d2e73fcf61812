"""Lists what a capture would do."""

import shlex
from contextlib import ExitStack
from pathlib import Path

from kpipe.capturing import output
from kpipe.capturing.machine import Machine
from kpipe.capturing.passes import PASSES
from kpipe.capturing.process.stop import Stop
from kpipe.capturing.remote import bundle
from kpipe.capturing.settings import Settings
from kpipe.core import credentials, units
from kpipe.core.text import printable
from kpipe.launchers import tools


def _sending(settings: Settings) -> list[str]:
    files = bundle.choose_files(settings.send)
    lines = [f"# Sent to {settings.on}:", *(f"#   {printable(shlex.quote(str(path)))}" for path in files.sent)]
    if files.kept:
        lines.append(f"# {printable(files.notice)}")
    return [*lines, "# There, with the tools that it has:"]


def _later_passes_heading(machine: Machine) -> str:
    if machine.settings.in_place:
        return "# What follows starts the workload again, in place."
    if not machine.settings.on and machine.sandbox_obstacle:
        return f"# What follows is skipped, as no sandbox can be made here ({machine.sandbox_obstacle})."
    return "# What follows starts the workload again, in a sandbox whose writes are thrown away."


def commands(settings: Settings) -> list[str]:
    """Return the commands as a shell would take them, with this machine's tools and without credentials."""
    lines = _sending(settings) if settings.on else []
    if settings.power_limits:
        limits = ", ".join(map(units.watts, settings.power_limits))
        lines.append(f"# Once at each of {limits}, and for real only at the first:")
    if settings.build:
        lines.append(settings.build)
    with ExitStack() as stack:
        machine = Machine(settings, output.path_of(settings) / "raw", Stop(), stack)
        if settings.on:  # this machine need not have any
            machine.nsys = tools.Unseen(Path("nsys"), "")
        first, *later = (kind(machine).commands() for kind in PASSES)
        lines += first
        if any(later):
            lines += [_later_passes_heading(machine), *(line for each in later for line in each)]
    values = machine.credentials_in_arguments()
    return [credentials.masked(line, values) for line in lines]
