"""Makes kept changes for good, in a program that runs for real."""

from __future__ import annotations

import json
import weakref
from typing import Any

import torch

from ..boundaries import Boundaries, Boundary
from ..log import CannotRecord, Log
from ..plan import Tune
from ..watching import Watcher
from .change import kinds
from .subject import Subject


class Applier:
    """Changes the models of the first steps, and their successors, such as the next fold's or checkpoint's."""

    def __init__(self, action: Tune, log: Log) -> None:
        self._action, self._log = action, log
        self._subject = Subject(on_renewal=self._await_step)
        self._changed: weakref.WeakSet[Any] = weakref.WeakSet()
        self._watcher = Watcher(self._give_up)
        self._make(at_start=True)

    def _make(self, at_start: bool) -> None:
        with torch.inference_mode(False), torch.no_grad():
            for name, settings in self._action.changes:
                if (kind := kinds()[name]).needs_new_start == at_start:
                    kind(self._subject, json.loads(settings)).make()

    def take_over(self, boundary: Boundary, modules: list[Any]) -> None:
        """Change the modules that the program has called. None is held afterwards, so the program can free them."""
        subject = self._subject
        subject.adopt(modules, boundary)
        subject.models = [each for each in subject.models if each.module not in self._changed]
        self._make(at_start=False)
        for model in subject.models:
            self._changed.add(model.module)
            if model.around or model.inner is not model.original:
                model.divert(model.call)
        subject.models = []
        self._log.write(changed=True)

    def _await_step(self) -> None:
        def between_steps(boundary: Boundary) -> None:
            if boundary.ends_step_with(self._action.sign):
                self._watcher.stop()
                self.take_over(boundary, list(boundaries.models.values()))

        if not self._watcher.is_on:
            boundaries = Boundaries(self._watcher, between_steps)
            try:
                self._watcher.start()
            except CannotRecord as error:
                self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self._log.failure(error)
        self._watcher.stop()
