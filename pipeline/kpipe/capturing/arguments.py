"""Checks the options of a capture as the user gives them."""

import math
import os
import shlex
from collections.abc import Sequence

from kpipe.analysis.arguments import option_changes
from kpipe.capturing.settings import Settings
from kpipe.core import units
from kpipe.core.errors import KpipeError
from kpipe.core.options import DEFAULT_COVER, CaptureArguments, as_list
from kpipe.core.paths import StrPath
from kpipe.launchers import nsys

_PARTS = ("counters", "power")


def _seconds(value: float | str | None, flag: str) -> float | None:
    if value is None:
        return None
    seconds = units.parse_time_ns(value, flag) / 1e9
    if seconds <= 0:
        raise KpipeError(f"{flag} must be more than 0")
    return seconds


def _whole_seconds(value: float | str | None, flag: str) -> int | None:
    """Round a time up, since nsys takes no fractions. As in nsys, 0 means that none is given."""
    seconds = None if value in (0, "0") else _seconds(value, flag)
    return math.ceil(seconds) if seconds else None


def _required_parts(given: CaptureArguments) -> list[str]:
    required = as_list(given.get("require"), ",")
    if unknown := set(required) - set(_PARTS):
        raise KpipeError(f"--require takes {' and '.join(_PARTS)}, not {unknown.pop()!r}")
    for part in required:
        if given.get(part) is False:
            raise KpipeError(f"--require {part} contradicts --no-{part}")
    return required


def _cover(share: float) -> float:
    if not 0 < share <= 1:
        raise KpipeError("--cover is a share of the kernel time, such as 0.95")
    return share


def _counters(given: CaptureArguments, required: list[str]) -> bool | None:
    """Say whether there is an ncu pass, or return None if the trace is to decide."""
    is_implied = "counters" in required or given.get("kernels") or given.get("ncu_args")
    return True if is_implied and given.get("counters") is None else given.get("counters")


def _restarts_pytorch(given: CaptureArguments) -> bool:
    """Say whether a PyTorch workload may start again. --no-counters by itself asks for a single start."""
    operators = given.get("operators")
    return bool(given.get("replay") or given.get("counters") is not False) if operators is None else operators


def _replay(given: CaptureArguments) -> bool | None:
    """Say whether there is an energy replay, or return None if the trace is to decide."""
    replay, power = given.get("replay"), given.get("power", True)
    if replay and (given.get("operators") is False or not power):
        raise KpipeError(f"--replay contradicts --no-{'operators' if power else 'power'}")
    return replay if power and _restarts_pytorch(given) else False


def settings(
    command: str | Sequence[StrPath], power_limits: Sequence[float] | None, given: CaptureArguments
) -> Settings:
    """Return the settings of a capture, or raise a KpipeError that names the option at fault."""
    words = shlex.split(command) if isinstance(command, str) else as_list(command)
    if not words:
        raise KpipeError("give the command to capture, as in `kpipe capture -- python bench.py`")
    changes = option_changes(given)
    output = given.get("output")
    required = _required_parts(given)
    if given.get("stop") and given.get("whole"):
        raise KpipeError("--stop contradicts --whole")
    if given.get("send") and not given.get("on"):
        raise KpipeError("--send names files for --on, which is not given")
    return Settings(
        command=words,
        output=os.fspath(output) if output else None,
        on=given.get("on"),
        send=as_list(given.get("send")),
        report=given.get("report", True),
        with_counters=_counters(given, required),
        with_operators=given.get("operators") is not False,
        may_name_again=_restarts_pytorch(given),
        with_replay=_replay(given),
        with_power=given.get("power", True),
        require=required,
        gpus=changes.pop("gpus", []),
        kernels=as_list(given.get("kernels")),
        cover=_cover(given.get("cover", DEFAULT_COVER)),
        counter_budget_s=_seconds(given.get("counter_budget"), "--counter-budget"),
        bounds=nsys.Bounds(
            given.get("capture_range"),
            _whole_seconds(given.get("delay"), "--delay"),
            _whole_seconds(given.get("duration"), "--duration"),
        ),
        shapes=given.get("shapes", False),
        build=given.get("build"),
        timeout_s=_seconds(given.get("timeout"), "--timeout"),
        in_place=given.get("in_place", False),
        stop=given.get("stop", False),
        whole=given.get("whole", False),
        keep_report=given.get("keep_report", False),
        nsys_args=as_list(given.get("nsys_args")),
        ncu_args=as_list(given.get("ncu_args")),
        analysis=changes,
        power_limits=list(dict.fromkeys(power_limits or [])),
    )
