"""Does the steps of a capture on the machine that has the GPU. remote/client.py offers the same for a far one."""

import shutil
from pathlib import Path
from typing import Any

from kpipe.capturing import passes
from kpipe.capturing.machine import Machine
from kpipe.capturing.passes.trace import Trace
from kpipe.capturing.process import build_command
from kpipe.capturing.settings import PassResult
from kpipe.core.errors import KpipeError
from kpipe.gpu.selection import choose_gpus


def check_program(program: str) -> None:
    """Refuse a program that cannot be started."""
    if not shutil.which(program):
        hint = f" Did you mean ./{program}?" if Path(program).is_file() and "/" not in program else ""
        raise KpipeError(f"{program}: no such program, or it is not executable.{hint}")


class Recorder:
    """Holds the passes of one capture. Its methods take and give only what can travel as JSON."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._passes = {kind.name: kind(machine) for kind in passes.PASSES}
        self._checked: dict[str, bool] = {}  # whether each pass that was checked is possible

    @property
    def _trace(self) -> Trace:
        trace = self._passes[Trace.name]
        assert isinstance(trace, Trace)
        return trace

    def _check_pass(self, name: str, result: PassResult) -> None:
        if name not in self._checked:
            self._checked[name] = self._passes[name].check(result)

    def prepare(self) -> PassResult:
        """Do everything that can fail before the workload has cost any time."""
        machine, settings, result = self._machine, self._machine.settings, PassResult()
        if settings.gpus:
            result.options["gpus"] = machine.gpus = choose_gpus(settings.gpus)
        for kind in passes.PASSES:
            if kind.is_demanded(settings):
                self._check_pass(kind.name, result)
        if settings.is_tuning and not settings.in_place and machine.sandbox_obstacle:
            raise KpipeError(
                f"tuning starts the workload many times, and no sandbox can be made here ({machine.sandbox_obstacle}). "
                "If it is safe to start again and to end at any moment, add --in-place."
            )
        if not settings.in_place and (len(settings.power_limits) > 1 or "counters" in settings.require):
            result.hints["sandbox_obstacle"] = obstacle = machine.sandbox_obstacle
            if obstacle and "counters" in settings.require:
                raise KpipeError(
                    f"--require counters: ncu starts the workload again, and no sandbox can be made here ({obstacle}). "
                    "If it is safe to start again, add --in-place."
                )
        if settings.build:
            build_command.run(settings.build)
        check_program(settings.command[0])
        return result

    def check(self, name: str) -> PassResult:
        """Find out whether a later pass can run."""
        result = PassResult()
        self._check_pass(name, result)
        result.is_possible = self._checked[name]
        if result.is_possible and not self._machine.settings.in_place:
            result.hints["sandbox_obstacle"] = self._machine.sandbox_obstacle
        return result

    def run(self, name: str, request: dict[str, Any]) -> PassResult:
        """Run a pass as it was planned. The first may leave the workload running."""
        result = PassResult()
        self._passes[name].run(request, result)
        return result

    def is_running(self) -> bool:
        """Say whether the workload's real run is still going on."""
        return self._trace.is_running()

    def finish(self) -> PassResult:
        """Wait for the real run to end, and report how it did."""
        result = PassResult()
        self._trace.finish(result)
        return result
