"""Holds the program's models, keeps exactly the wanted changes made, and carries out orders between its steps."""

from __future__ import annotations

import atexit
import gc
import importlib
import json
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from typing import Any

import torch

from .. import whereabouts
from ..boundaries import Boundary
from ..log import Log
from ..plan import Tune
from ..tensors import tensors_in
from . import checking, loader_state, orders
from .change import LiveChange, kinds
from .orders import Order, Report
from .subject import Model, Subject, compilations

_POLL_S = 0.0005


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {next((line for line in str(error).splitlines() if line.strip()), '')}"


class Tuner:
    """Carries out the trials' orders inside the program."""

    def __init__(self, action: Tune, log: Log) -> None:
        self._log, self._kinds = log, kinds()
        self._subject = Subject(on_renewal=self._end_early)
        self._known: dict[tuple[str, ...], LiveChange] = {}  # a compiled one is worth keeping while it is undone
        self._made: list[LiveChange] = []
        self._owner = 0, 0  # the process and the thread whose steps count
        self._is_aside = False  # whether calls are kpipe's own
        self._pacer: Model | None = None  # the model whose call begins a step, where no optimiser ends one
        self._script: Iterator[None] = iter(())
        self._order, self._report = Order([], 0), Report()
        self._checked: set[tuple[Model, bool]] = set()
        self._rank = self._number = self._compile_limit = 0  # the second is that of the order
        self._steps = 0  # in all orders
        self._compiling_orders: set[int] = set()
        loader_state.watch(self._subject.note_changing_state)
        for change in self._changes(action.changes):
            change.make()

    # Changes

    def _changes(self, described: list[list[str]]) -> list[LiveChange]:
        for kind, settings in described:
            if (kind, settings) not in self._known:
                self._known[kind, settings] = self._kinds[kind](self._subject, json.loads(settings))
        return [self._known[tuple(each)] for each in described]

    def _switch(self, wanted: list[LiveChange]) -> None:
        wanted = [each for each in wanted if not each.needs_new_start]
        with torch.inference_mode(False), torch.no_grad():
            for change in [each for each in reversed(self._made) if each not in wanted]:
                change.undo()
                self._made.remove(change)
            for change in [each for each in wanted if each not in self._made]:
                change.make()
                self._made.append(change)

    def _offers(self, proposed: list[str]) -> list[tuple[str, dict[str, Any]]]:
        self._subject.proposed = proposed
        if not self._subject.used_models:
            return []
        self._subject.find_trainer()
        return [(name, asdict(each)) for name, kind in self._kinds.items() for each in kind(self._subject, {}).offers()]

    # The program's calls

    def take_over(self, boundary: Boundary, modules: list[Any]) -> None:
        """Have the modules' calls come here, and begin to take orders."""
        subject = self._subject
        subject.adopt(modules, boundary)
        if not self._greet():
            return
        self._owner = os.getpid(), threading.get_ident()
        for model in subject.models:
            model.divert(partial(self._call, model))
        if isinstance(boundary.source, torch.optim.Optimizer):
            boundary.source.register_step_post_hook(self._between_steps)
            self._between_steps()
        else:
            largest = max(subject.models, key=lambda each: sum(map(torch.numel, each.module.parameters())))
            self._pacer = next((each for each in subject.models if each.module is boundary.source), largest)

    @property
    def _counts(self) -> bool:
        return not self._is_aside and self._owner == (os.getpid(), threading.get_ident())

    def _between_steps(self, *_: object) -> None:
        if self._counts:
            next(self._script)

    def _call(self, model: Model, /, *arguments: Any, **keywords: Any) -> Any:
        if model is self._pacer and torch.is_grad_enabled() >= self._subject.trains:
            self._between_steps()
        if not (self._counts and self._report.calls):
            return model.call(*arguments, **keywords)
        model.find_name()
        first = next(tensors_in([keywords.get("input_ids"), arguments, keywords]), None)
        self._report.calls[-1] += 1
        self._report.work[-1] += 1 if first is None else first.numel()
        for each in (*arguments, *keywords.values()):
            if type(each).__name__.endswith("Cache"):
                model.has_cache, model.cache = True, weakref.ref(each)
        if self._order.checks and (use := (model, torch.is_grad_enabled())) not in self._checked:
            self._checked.add(use)
            self._check(model, (arguments, keywords))
        if self._order.surveys:
            return self._survey(model, arguments, keywords)
        return model.call(*arguments, **keywords)

    def _survey(self, model: Model, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Call a model, and note from where, with what, and in which precision it works."""
        model.called_at[whereabouts.here()] = whereabouts.is_called_directly()
        model.is_generating |= "transformers.generation.utils" in whereabouts.callers()
        model.input_shapes.add(
            (torch.is_grad_enabled(), tuple(each.shape for each in tensors_in([arguments, keywords])))
        )
        with nullcontext() if model.product_dtypes else checking.noting_products(model, model.product_dtypes):
            result = model.call(*arguments, **keywords)
        model.returns_loss = isinstance(result, dict) and "loss" in result
        model.results.note(result, self._steps)
        return result

    def _check(self, model: Model, inputs: Any) -> None:
        self._is_aside = True
        try:
            changes = self._changes(self._order.changes)
            if any(each.compiles for each in changes):
                self._make_room_to_compile()
            found = checking.check(self._subject, model, inputs, changes, self._switch, self._order.with_dropout)
            self._report.checks.append(found)
        except Exception as error:
            self._fail(error)
        self._is_aside = False

    def _make_room_to_compile(self) -> None:
        """PyTorch compiles a function only so often. Each trial gets as many times as the program alone would."""
        config = importlib.import_module("torch._dynamo").config
        self._compile_limit = self._compile_limit or config.cache_size_limit
        self._compiling_orders.add(self._number)
        config.cache_size_limit = self._compile_limit * len(self._compiling_orders)

    # Orders

    def _greet(self) -> bool:
        """Say whether this process is the one of its rank that takes orders."""
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        self._rank = torch.distributed.get_rank() if is_distributed else 0
        try:
            with orders.greeting_path(self._log.folder, self._rank).open("x") as file:
                file.write(str(torch.distributed.get_world_size() if is_distributed else 1))
        except FileExistsError:
            return False
        self._script = self._obey()
        atexit.register(self._at_exit)
        return True

    def _send(self) -> None:
        orders.send(orders.report_path(self._log.folder, self._number, self._rank), self._report)

    def _fail(self, error: Exception) -> None:
        """The program may be in any state now, so it ends, and is started again."""
        sys.excepthook(type(error), error, error.__traceback__)
        self._report = Report(failure=_described(error))
        self._send()
        sys.stderr.flush()
        os._exit(1)

    def _obey(self) -> Iterator[None]:
        while True:
            while not (path := orders.order_path(self._log.folder, self._number)).exists():
                time.sleep(_POLL_S)
            self._order, self._report, self._checked = Order(**json.loads(path.read_text())), Report(), set()
            try:
                self._switch(self._changes(self._order.changes))
                yield from self._time_steps()
                if self._order.proposed is not None and not self._report.has_ended:
                    self._report.offers = self._offers(self._order.proposed)
            except Exception as error:
                self._fail(error)
            self._send()
            self._number += 1
            if self._report.has_ended:
                return

    def _at_exit(self) -> None:
        """Report the steps that an order has had, unless the program ends with an error."""
        if self._counts and not hasattr(sys, "last_value") and self._report.calls:
            self._report.has_ended = True
            next(self._script, None)

    def _end_early(self) -> None:
        """The program goes on to other models, as in its next fold. The trials need another start of it."""
        if self._counts:
            self._at_exit()
            sys.stdout.flush()
            os._exit(0)

    def _now(self) -> Any:
        """On a GPU the moment is that at which its work gets here, so nothing has to wait between the steps."""
        if self._subject.device.type != "cuda":
            return time.perf_counter_ns()
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._subject.device))
        return event

    def _peak_memory_bytes(self) -> int | None:
        parts = [each.uncounted_bytes(set(self._made)) for each in self._made]
        peak: int = torch.cuda.max_memory_allocated(self._subject.device)
        return None if None in parts else peak + sum(filter(None, parts))

    def _time_steps(self) -> Iterator[None]:
        subject, report, compiled = self._subject, self._report, compilations()
        on_gpu = subject.device.type == "cuda"
        if on_gpu:
            torch.cuda.synchronize(subject.device)
            torch.cuda.reset_peak_memory_stats(subject.device)
        for loader in subject.loaders.values():
            loader.wait_ns = 0
        report.start_ns, moments = time.time_ns(), [self._now()]
        for _ in range(self._order.steps):
            report.calls.append(0)
            report.work.append(0)
            self._steps += 1
            yield
            if report.has_ended:
                del report.calls[-1], report.work[-1]
                break
            moments.append(self._now())
        if on_gpu:
            ended_ns = time.time_ns()
            torch.cuda.synchronize(subject.device)
            report.backlog_ns = time.time_ns() - ended_ns
            report.peak_memory_bytes = self._peak_memory_bytes()
            report.gpu = f"GPU-{getattr(torch.cuda.get_device_properties(subject.device), 'uuid', '')}"
        report.end_ns, report.has_compiled = time.time_ns(), compilations() > compiled
        report.times_ns = [1e6 * a.elapsed_time(b) if on_gpu else b - a for a, b in zip(moments, moments[1:])]
        if busiest := subject.fed_by:
            report.loader_workers, report.loader_wait_ns = busiest.workers, busiest.wait_ns
        subject.elapsed_ns = report.end_ns - report.start_ns
        if report.has_compiled and gc.isenabled():
            gc.collect()  # compiling leaves a full collection due, which would stall one of the timed steps
