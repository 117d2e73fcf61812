"""`kpipe.capture`: a command in, a run out."""

import math
import os
import shlex
import signal
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, overload

from kpipe import units
from kpipe.diagnose import probes
from kpipe.errors import KpipeError
from kpipe.folders import StrPath
from kpipe.launchers import nsys, processes, ranks, tools
from kpipe.store.run import Run
from kpipe.workflows import analysis, counter_pass, recording
from kpipe.workflows.analysis import listed
from kpipe.workflows.capture_settings import Settings

COVER = 0.95
COUNTER_BUDGET_S = 120.0
_PARTS = ("trace", "counters", "power")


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
    on: str | None = None,
    power_limits: Sequence[float] | None = None,
    report: bool = True,
    **analysis_options: Any,
) -> Settings:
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
    return Settings(
        command=words,
        output=os.fspath(output) if output else None,
        on=on,
        report=report,
        with_counters=counters,
        with_power=power,
        require=required,
        gpus=changes.pop("gpus", []),
        kernels=listed(kernels),
        cover=cover / 100 if cover > 1 else cover,
        counter_budget_s=budget_s,
        bounds=bounds,
        shapes=shapes,
        build=build,
        timeout_s=_seconds(timeout, "--timeout"),
        nsys_args=listed(nsys_args),
        ncu_args=listed(ncu_args),
        analysis=changes,
        power_limits=list(dict.fromkeys(power_limits or [])),
    )


def dry_run(wanted: Settings) -> list[str]:
    """The commands, as a shell would take them, with this machine's tools."""
    raw = recording.output_of(wanted) / "raw"
    lines = [f"# On {wanted.on}, in a copy of this folder, with the tools there:"] if wanted.on else []
    lines += [f"# Once at each of {', '.join(map(units.watts, wanted.power_limits))}:"] if wanted.power_limits else []
    lines += [wanted.build] if wanted.build else []
    if wanted.with_power:
        try:
            uuids = probes.choose_cards(wanted.gpus)
        except KpipeError:
            uuids = []
        lines.append(shlex.join(processes.module_command("kpipe.device.sampler", raw / "power.csv", *uuids)))
    prefix = nsys.command(tools.find("nsys"), raw / "trace", "kpipe", wanted.bounds, wanted.shapes, wanted.nsys_args)
    lines.append(shlex.join([*prefix, *wanted.command]))
    if wanted.with_counters and (found := tools.installed("ncu")):
        lines.append("# The trace will narrow this to a few launches of each kernel.")
        lines.append(shlex.join([*counter_pass.preview(found[0], raw / "counters", wanted), *wanted.command]))
    elif wanted.with_counters:
        lines.append(f"# ncu was not found. {tools.how_to_get('ncu')}")
    return lines


def captures(wanted: Settings) -> Iterator[recording.Result]:
    """One capture, or one for each power limit until one fails."""
    sweep = [replace(wanted, power_limit_w=watts) for watts in wanted.power_limits]
    for each in sweep:
        recording.check_output(recording.output_of(each))
    for number, each in enumerate(sweep or [wanted]):
        yield (result := recording.Capture(replace(each, build=None) if number and not each.on else each).run())
        if result.exit_status:
            return


@overload
def capture(command: str | Sequence[StrPath], *, power_limits: Sequence[float], **options: Any) -> list[Run]: ...
@overload
def capture(command: str | Sequence[StrPath], *, power_limits: None = None, **options: Any) -> Run: ...
def capture(
    command: str | Sequence[StrPath], *, power_limits: Sequence[float] | None = None, **options: Any
) -> Run | list[Run]:
    """Run a command under nsys with power sampling, then under ncu, and analyse it.

    The arguments are the options of `kpipe capture`, with underscores; those that can be repeated are plural, as in
    `kernels=` and `ranges=`. With `power_limits` it returns a run for each. A workload that fails gives a partial run,
    with its status in `run.manifest["exit_status"]`. A signal takes effect once what was recorded is saved.
    """
    wanted, runs = settings(command, power_limits=power_limits, **options), []
    for result in captures(wanted):
        if result.signal:
            signal.raise_signal(result.signal)
        runs.append(result.run or Run(recording.output_of(wanted, ranks.this_rank())))
    return runs[0] if power_limits is None else runs
