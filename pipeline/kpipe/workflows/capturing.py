"""`kpipe.capture`: a command in, a run out."""

import math
import shlex
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kpipe import units
from kpipe.errors import KpipeError
from kpipe.launchers import nsys
from kpipe.store.run import Run
from kpipe.workflows import analysis, counter_pass, recording
from kpipe.workflows.analysis import StrPath, listed

COVER = 0.95
COUNTER_BUDGET_S = 120.0
_PARTS = ("trace", "counters", "power")


@dataclass(frozen=True)
class Result:
    run: Run | None
    path: Path
    exit_status: int
    signal: int | None = None


def _seconds(value: float | str | None, flag: str) -> float | None:
    seconds = None if value is None else units.parse_time_ns(value, flag) / 1e9
    if seconds is not None and seconds <= 0:
        raise KpipeError(f"{flag} must be more than 0")
    return seconds


def _whole_seconds(value: float | str | None, flag: str) -> int | None:
    """nsys takes no fractions."""
    return math.ceil(seconds) if value not in (0, "0") and (seconds := _seconds(value, flag)) else None


def settings(
    command: str | Sequence[StrPath],
    *,
    output: StrPath | None = None,
    kernels: str | Sequence[str] | None = None,
    counters: bool = True,
    power: bool = True,
    require: str | Sequence[str] | None = None,
    cover: float = COVER,
    counter_budget: float | str = COUNTER_BUDGET_S,
    shapes: bool = False,
    build: str | None = None,
    capture_range: str | None = None,
    delay: float | str | None = None,
    duration: float | str | None = None,
    timeout: float | str | None = None,
    nsys_args: Sequence[str] | None = None,
    ncu_args: Sequence[str] | None = None,
    **analysis_options: Any,
) -> recording.Settings:
    words = shlex.split(command) if isinstance(command, str) else listed(command)
    required = listed(require, ",")
    if not words:
        raise KpipeError("give the command to capture, as in `kpipe capture -- python bench.py`")
    if unknown := set(required) - set(_PARTS):
        raise KpipeError(f"--require takes {', '.join(_PARTS)}, not {unknown.pop()!r}")
    for part, wanted in ("counters", counters), ("power", power):
        if part in required and not wanted:
            raise KpipeError(f"--require {part} contradicts --no-{part}")
    if not 0 < cover <= 100:
        raise KpipeError("--cover is a share of the kernel time, such as 0.95")
    changes = analysis.option_changes(**analysis_options)
    bounds = nsys.Bounds(capture_range, _whole_seconds(delay, "--delay"), _whole_seconds(duration, "--duration"))
    budget_s = _seconds(counter_budget, "--counter-budget") or COUNTER_BUDGET_S
    return recording.Settings(
        command=words,
        output=Path(output) if output else None,
        counters=counter_pass.Request(
            listed(kernels), cover / 100 if cover > 1 else cover, budget_s, bounds, listed(ncu_args)
        ),
        with_counters=counters,
        with_power=power,
        require=required,
        gpus=changes.pop("gpus", []),
        shapes=shapes,
        build=build,
        timeout_s=_seconds(timeout, "--timeout"),
        nsys_args=listed(nsys_args),
        analysis=changes,
    )


def capture_here(wanted: recording.Settings) -> Result:
    session = recording.Capture(wanted)
    try:
        run = session.run()
    except OSError as error:
        kept = f" What was recorded is kept: once there is room, run `kpipe analyze {session.path}`."
        raise KpipeError(f"{session.path} could not be written: {error}.{kept * session.raw.exists()}") from error
    status = session.manifest["exit_status"]
    if (
        run
        and not status
        and "counters" in wanted.require
        and not any(e["kind"] == "counters" for e in run.manifest["inputs"])
    ):
        status = 1
    return Result(run, session.path, 1 if status is None else status, session.stop.signal)


def capture(
    command: str | Sequence[StrPath],
    *,
    output: StrPath | None = None,
    kernels: str | Sequence[str] | None = None,
    ranges: str | Sequence[str] | None = None,
    counters: bool = True,
    power: bool = True,
    report: bool = True,
    **options: Any,
) -> Run:
    """Run a command under nsys with power sampling, then under ncu, and analyse it.

    The arguments are the options of `kpipe capture`, with underscores. A workload that fails gives a partial run,
    with its status in `run.manifest["exit_status"]`. A signal takes effect once what was recorded is saved.
    """
    result = capture_here(
        settings(command, output=output, kernels=kernels, ranges=ranges, counters=counters, power=power, **options)
    )
    if result.signal:
        signal.raise_signal(result.signal)
    return result.run or Run(result.path)
