"""Puts the hook of instrument/in_pytorch into a start of the workload, and reads what it has logged."""

import json
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from kpipe.capturing.process import python_hook
from kpipe.instrument import in_pytorch
from kpipe.instrument.in_pytorch.plan import SAMPLING_FLAG, Plan

PACKAGE = "_kpipe_in_pytorch"  # the name under which the workload imports instrument/in_pytorch
_LAUNCHERS = ("torchrun", "accelerate", "deepspeed")
_HAS_TORCH = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
Logged = dict[str, Any]  # the last value of each key in one process's log


def may_be_pytorch(command: Sequence[str]) -> bool:
    """Say whether a command starts one of PyTorch's launchers, or a Python that has PyTorch."""
    program = Path(command[0]).name
    if program.startswith("python"):
        with suppress(OSError):
            return not subprocess.run(
                [command[0], "-c", _HAS_TORCH], capture_output=True, stdin=subprocess.DEVNULL
            ).returncode
    return program in _LAUNCHERS


def install(plan: Plan, folder: Path, environment: dict[str, str]) -> dict[str, str]:
    """Put the hook into an empty folder, and return the environment in which a PyTorch program follows the plan."""
    package = Path(in_pytorch.__file__).parent
    shutil.copytree(package, folder / PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
    if plan.samples:
        (folder / SAMPLING_FLAG).touch()
    hook = Path(python_hook.__file__).with_name("pytorch_hook.py")
    return python_hook.environment_with(hook, folder, environment) | {"KPIPE_IN_PYTORCH": plan.to_json()}


def stop_sampling(folder: Path) -> None:
    """Have the processes that loaded the hook in this folder stop sampling their stacks."""
    (folder / SAMPLING_FLAG).unlink(missing_ok=True)


def startup_files(folder: Path, sites: Sequence[str]) -> dict[str, str]:
    """Return the files that load the hook in `folder` whatever PYTHONPATH says. They are only for a sandbox."""
    return {f"{site}/kpipe_hook.pth": f"import sys; sys.path.insert(0, {str(folder)!a})\n" for site in sites}


def read_logs(folder: Path, label: str) -> list[Logged]:
    """Return what each process of one start has logged so far."""
    logs = []
    for path in sorted(folder.glob(f"program-{label}-*.jsonl")):
        with suppress(OSError, ValueError):
            whole_lines = path.read_text().split("\n")[:-1]
            logs.append({key: value for line in whole_lines for key, value in json.loads(line).items()})
    return logs


def trouble(logs: Sequence[Logged]) -> str | None:
    """Return what kept the hook from its work, if anything did."""
    failures = (log["failure"] for log in logs if "failure" in log)
    obstacles = (log["obstacle"] for log in logs if "obstacle" in log and "named" not in log)
    return next(failures, None) or next(obstacles, None)
