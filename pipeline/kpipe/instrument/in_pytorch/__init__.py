"""Records a PyTorch program from the inside, and samples the stacks of any Python program, with no change to it.

A capture copies this package to where the workload's Python finds it. That Python need not have kpipe, so these modules
import only each other, PyTorch and the standard library of Python 3.9. No failure of theirs may reach the program.
"""

from __future__ import annotations

import importlib.util
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType


def _begin(described: str) -> None:
    from .log import Log
    from .plan import Plan, Tune

    plan = Plan.from_json(described)
    log = Log(plan)
    try:
        from .program import Program

        for action in plan.actions:
            if isinstance(action, Tune):
                from .tuning import holding

                holding.prepare(action, log)
        Program(plan, log)  # its watcher keeps it alive
    except Exception as error:
        log.failure(error)


class _AfterTorch:
    """An import hook that begins the recording once the program itself has imported torch."""

    def __init__(self, described: str) -> None:
        self._described = described
        self._is_searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_begin(module: ModuleType) -> None:
            execute(module)
            with suppress(Exception):
                sys.meta_path.remove(self)
                _begin(self._described)

        spec.loader.exec_module = execute_and_begin  # type: ignore[method-assign]
        return spec


def install(described: str) -> None:
    """Arrange for the program to follow a Plan, which is given as JSON."""
    sys.meta_path.insert(0, _AfterTorch(described))
    from . import plan, sampling

    sampling.install(plan.Plan.from_json(described))
