"""Follows one process of a PyTorch program, and has it do the plan's actions between its steps."""

from __future__ import annotations

import atexit
import multiprocessing.util
import os
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from types import FrameType

import torch

from . import actions, contexts, fatal_errors, out_of_memory, profiling, watching
from .boundaries import Boundaries, Boundary, can_act, has_gpu
from .log import CannotRecord, Log
from .memory import Memory
from .plan import End, Name, Plan, Tune
from .profiling import Profiler
from .windows import Windows


class Program:
    """The state of the recording. Whatever goes wrong ends the recording, is logged, and lets the program go on."""

    def __init__(self, plan: Plan, log: Log) -> None:
        if not torch.profiler.kineto_available():
            raise CannotRecord("this PyTorch was built without its profiler")
        self.plan, self.log = plan, log
        self.watcher = watching.Watcher(self.give_up)
        self.boundaries = Boundaries(self.watcher, self._between_steps)
        self.memory = Memory(log, self.boundaries)
        self.windows = Windows(log, self.memory, self.give_up)
        self.boundary: Boundary  # the present one, while an action runs
        self.tracer: Profiler | None = None  # where it stands in for nsys
        self.last_step_s = 0.0  # on the host
        self.wait_s = 0.0  # for which the trace should go on after the last action
        self.has_own_profiler = False
        self._last_boundary_at = 0.0
        self._script: Generator[None, None, None] | None = None
        self._pid: int | None = None  # of the process that has used the GPU
        self._is_in_graph_window = self._is_over = self._has_exited = False
        self._is_captured = not any(isinstance(action, Tune) for action in plan.actions)
        self._wants_tracer = plan.traces_gpu
        self._steps = 0  # that the present sign has marked

        self.watcher.watch(torch.cuda.CUDAGraph.capture_begin, "call", self._before_graph_capture)
        self.watcher.watch(torch.cuda.CUDAGraph.replay, "call", self._before_graph_replay)
        self.watcher.watch(torch.autograd.profiler.profile._prepare_trace, "call", self._give_way)
        self.watcher.watch(torch.autograd.profiler.emit_nvtx.__enter__, "call", self._give_way)
        if plan.traces_gpu and has_gpu():
            self.watcher.watch(torch.cuda._lazy_init, "return", self._start_tracer)
        contexts.keep_at_exit()
        os.register_at_fork(after_in_child=self._guarded(self._after_fork))
        self._has_model = watching.IS_FREE
        if watching.IS_FREE:
            self.watcher.start()
        else:
            watching.hide_from_compiler()
            hook = self._guarded(self._on_first_parameter)
            self._model_hook = torch.nn.modules.module.register_module_parameter_registration_hook(hook)
        if has_gpu():
            torch.cuda._lazy_call(self._guarded(self._on_first_use))

    def _guarded(self, function: Callable[[], None]) -> Callable[..., None]:
        def call(*_: object) -> None:
            try:
                function()
            except Exception as error:
                self.give_up(error)

        return call

    # Beginning

    def _on_first_parameter(self) -> None:
        if not self._has_model:
            self._has_model = True
            self._start_costly_watching()

    def _start_costly_watching(self) -> None:
        """Where watching slows the program, it waits until there is a GPU, and a model or a trace to make."""
        is_ready = self._pid or not has_gpu()
        if is_ready and (self._has_model or self.plan.traces_gpu) and not self.watcher.is_on and not self._is_over:
            self.watcher.start()
            profiling.mark("slowed")

    def _on_first_use(self) -> None:
        """PyTorch calls this while it holds the lock on CUDA's start, so it must not use CUDA itself."""
        if not self._pid:
            self._pid = os.getpid()
            at_exit = self._guarded(self._at_exit)
            atexit.register(at_exit)
            multiprocessing.util.Finalize(None, at_exit, exitpriority=0)  # a child process may skip atexit
            if self._is_captured:
                fatal_errors.watch_exits()
            self._start_costly_watching()

    def _start_tracer(self, frame: FrameType) -> None:
        if self._wants_tracer and (torch.cuda.is_initialized() or not has_gpu()):
            self._wants_tracer = False
            self.watcher.forget(torch.cuda._lazy_init)
            if profiling.is_taken():
                raise CannotRecord("the program runs PyTorch's profiler itself")
            self.tracer = Profiler(self.log.path("trace", ".pt.trace.json"), with_kernels=True)
            self.windows.shares_a_trace = True

    # The steps

    def _actions(self) -> Generator[None, None, None]:
        """Each yield waits for the next boundary."""
        for action in self.plan.actions:
            yield from actions.perform(action, self) or ()
        self.memory.note(is_final=False)
        self.log.write(enough_at=time.time() + self.wait_s)

    def _between_steps(self, boundary: Boundary) -> None:
        if self.windows.is_another_threads:
            return
        self._on_first_use()
        self._start_tracer(boundary.frame)
        self._close_graph_window()
        if boundary.number == 0 or not self._script:
            self.log.write(stepping=True, sign=boundary.sign)
            self.windows.close()
            self._script = self._actions()
        self.boundary, self.last_step_s = boundary, time.monotonic() - self._last_boundary_at
        self._steps = boundary.number
        self.windows.steps += 1
        self.memory.between_steps(boundary.number)
        profiling.mark("step")
        try:
            next(self._script)
        except StopIteration:
            self.stop_watching()
        finally:
            del self.boundary  # its frame would keep the program's tensors alive
            self._last_boundary_at = time.monotonic()

    def _before_graph_capture(self, frame: FrameType) -> None:
        """A graph's kernels are launched only once, so that is the time to name them."""
        wants_names = Name() in self.plan.actions and not self.plan.traces_gpu
        if wants_names and not self.windows.is_open and can_act() and not self.windows.obstacle():
            self.windows.open(frame)
            self._is_in_graph_window = True

    def _close_graph_window(self) -> None:
        if self._is_in_graph_window and not self.windows.is_another_threads:
            self._is_in_graph_window = False
            self.windows.close()

    def _before_graph_replay(self, frame: FrameType) -> None:
        self._close_graph_window()
        self.boundaries.before_graph(frame)

    # Ending

    def save_trace(self, tear_down: bool = False) -> None:
        """Stop and save the trace that stands in for nsys's, if it is running."""
        self.windows.close()
        tracer, self.tracer, self.windows.shares_a_trace = self.tracer, None, False
        if tracer:
            tracer.stop(tear_down)
            tracer.save()

    def _give_way(self, frame: FrameType) -> None:
        """Make room for the program's own profiler."""
        self.has_own_profiler = True
        if not self.windows.is_another_threads:
            self.save_trace()

    def stop_watching(self) -> None:
        """Leave the program alone from here on, but for noting its peak of memory at the end."""
        was_costly = self.watcher.is_on and not watching.IS_FREE
        if self._script and watching.IS_FREE and not self._is_over:
            self.log.write(steps=self._steps)
        self._is_over = True
        self.watcher.stop()
        if not watching.IS_FREE:
            self._model_hook.remove()
        if was_costly:
            profiling.mark("resumed")

    def give_up(self, error: Exception) -> None:
        """End the recording. A program that was started only for it ends too."""
        self.log.failure(error)
        if self.plan.actions and isinstance(self.plan.actions[-1], End):
            actions.perform(End(processes=0), self)
        for undo in self.stop_watching, self.windows.close, self.save_trace:
            with suppress(Exception):
                undo()

    def _after_fork(self) -> None:
        """A child of the process that uses the GPU, such as a loader's worker, records nothing."""
        if self._pid:
            was_recording = self.tracer or self.windows.is_open
            self._is_over = True
            self.windows.leave_to_parent()
            self.watcher.stop()
            if was_recording:
                torch.autograd._enable_record_function(False)
            self.tracer = None

    def _at_exit(self) -> None:
        if self._pid == os.getpid() and not self._has_exited:
            self._has_exited = True
            self.memory.note(is_final=True)
            self.stop_watching()
            self.save_trace()
            if self._is_captured and (error := fatal_errors.out_of_memory()):
                self.log.write(out_of_memory=out_of_memory.explain(error, self.boundaries, self.memory))
