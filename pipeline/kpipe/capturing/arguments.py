"""Checks the options of a capture against each other, and turns them into its settings."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from kpipe.analysis.arguments import option_changes
from kpipe.analysis.keywords import StoredKeywords
from kpipe.capturing.keywords import CaptureKeywords, RecordingKeywords, TuneKeywords
from kpipe.capturing.settings import Settings
from kpipe.core.errors import KpipeError
from kpipe.core.keywords import as_list, checked, declared
from kpipe.core.paths import StrPath
from kpipe.launchers import nsys


def _counters(given: Mapping[str, Any], required: list[str]) -> bool | None:
    """Say whether there is an ncu pass, or return None if the trace is to decide."""
    is_implied = "counters" in required or given.get("kernels") or given.get("ncu_args")
    return True if is_implied and given.get("counters") is None else given.get("counters")


def _restarts_pytorch(given: Mapping[str, Any]) -> bool:
    """Say whether a PyTorch workload may start again. --no-counters by itself asks for a single start."""
    operators = given.get("operators")
    return bool(given.get("replay") or given.get("counters") is not False) if operators is None else operators


def _replay(given: Mapping[str, Any]) -> bool | None:
    """Say whether there is an energy replay, or return None if the trace is to decide."""
    replay, power = given.get("replay"), given.get("power", True)
    if replay and (given.get("operators") is False or not power):
        raise KpipeError(f"--replay contradicts --no-{'operators' if power else 'power'}")
    return replay if power and _restarts_pytorch(given) else False


def settings(
    command: str | Sequence[StrPath], power_limits: Sequence[float] | None, given: Mapping[str, Any]
) -> Settings:
    """Return the settings of a capture, or raise a KpipeError that names the option at fault."""
    words = shlex.split(command) if isinstance(command, str) else as_list(command)
    if not words:
        raise KpipeError("give the command to capture, as in `kpipe capture -- python bench.py`")
    changes, own = option_changes(given, StoredKeywords), checked(RecordingKeywords, given)
    for part in own.get("require", []):
        if given.get(part) is False:
            raise KpipeError(f"--require {part} contradicts --no-{part}")
    if given.get("stop") and given.get("whole"):
        raise KpipeError("--stop contradicts --whole")
    if given.get("send") and not given.get("on"):
        raise KpipeError("--send names files for --on, which is not given")
    own |= {
        "output": os.fspath(own["output"]) if own.get("output") else None,
        "with_counters": _counters(given, own.get("require", [])),
        "with_operators": given.get("operators") is not False,
        "may_name_again": _restarts_pytorch(given),
        "with_replay": _replay(given),
        "bounds": nsys.Bounds(own.get("capture_range"), own.get("delay"), own.get("duration")),
        "power_limits": list(dict.fromkeys(power_limits or [])),
    }
    taken = {each.name: own[each.name] for each in fields(Settings) if each.name in own}
    return Settings(command=words, analysis=changes, **taken)


def tuning_settings(command: str | Sequence[StrPath], given: Mapping[str, Any]) -> Settings:
    """Return the settings of a capture that goes on to trials. It needs neither counters nor the energy replay."""
    defaults = {name: keyword.default for name, (_, keyword) in declared(CaptureKeywords).items()}
    budget_s = checked(TuneKeywords, given)["budget_s"]
    return replace(settings(command, None, defaults | dict(given) | {"counters": False}), budget_s=budget_s)
