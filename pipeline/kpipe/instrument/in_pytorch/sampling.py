"""Runs the thread that samples stacks, in any Python process that uses a GPU or loads data for one.

It needs no PyTorch. It samples for as long as the capture leaves a file in place, and writes to one log for a process
and its loader's workers. The thread is not one of the module `threading`, so the program does not see it there.
"""

from __future__ import annotations

import _thread
import atexit
import gc
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep, thread_time_ns, time_ns
from typing import Any

from .cores import Cores
from .log import identity
from .plan import SAMPLING_FLAG, Plan
from .recompiles import Recompiles
from .stacks import Stacks

PERIOD_S, _WRITE_EVERY_S, _LONGEST_S = 0.006, 0.25, 300
_FIRST_LOOKS, _FIRST_LOOK_S, _LOOK_S = 100, 0.02, 0.5  # for the moment at which to begin
# A sample needs the GIL. By default pure Python keeps that for 5 ms more, by which time it may be at another line.
_SWITCH_S = 0.0002
_FLAG = Path(__file__).parents[1] / SAMPLING_FLAG
_sampler: _Sampler | None = None


def _worker() -> Any:
    return getattr(sys.modules.get("torch.utils.data._utils.worker"), "_worker_info", None)


def _has_driver() -> bool:
    return b"/libcuda.so" in Path("/proc/self/maps").read_bytes()


class _Sampler:
    def __init__(self, plan: Plan, is_fork_of_gpu_user: bool) -> None:
        self.plan, self._is_fork_of_gpu_user = plan, is_fork_of_gpu_user
        self.uses_gpu = is_fork_of_gpu_user
        self.is_over = False
        self.marks: list[tuple[str, int]] = []
        self._stacks = Stacks(_thread.get_ident(), os.getpid())
        self._own_switch_s: float | None = None  # the program's, while it is shortened
        self._recompiles = Recompiles(_thread.get_ident())
        self._running = _thread.allocate_lock()
        _thread.start_new_thread(self._run, ())

    def _is_wanted(self) -> bool:
        """Wait until this process turns out to matter, or the trace is closed."""
        looks = 0
        while not self.is_over and _FLAG.exists():
            looks += 1
            if _worker():
                return True
            if self._is_fork_of_gpu_user:
                self.is_over = looks > _FIRST_LOOKS
            elif self.uses_gpu or ((looks > _FIRST_LOOKS or not looks % 25) and _has_driver()):
                self.uses_gpu = True
                return True
            sleep(_FIRST_LOOK_S if looks <= _FIRST_LOOKS else _LOOK_S)
        return False

    def _run(self) -> None:
        with suppress(Exception):
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are meant for the program's threads
            if self._is_wanted():
                with self._running:
                    gc.callbacks.append(self._stacks.on_collection)
                    try:
                        self._sample()
                    finally:
                        self.is_over = True
                        self.undo()

    def undo(self) -> None:
        """Leave the interpreter as it was."""
        self._shorten_switch(False)
        with suppress(ValueError):
            gc.callbacks.remove(self._stacks.on_collection)

    def _shorten_switch(self, is_wanted: bool) -> None:
        if is_wanted and self._own_switch_s is None:
            self._own_switch_s = sys.getswitchinterval()
            sys.setswitchinterval(min(_SWITCH_S, self._own_switch_s))
        elif not is_wanted and self._own_switch_s is not None:
            if abs(sys.getswitchinterval() - _SWITCH_S) < _SWITCH_S / 10:  # unless the program has set another
                sys.setswitchinterval(self._own_switch_s)
            self._own_switch_s = None

    def _sample(self) -> None:
        worker, cores, deadline = _worker(), Cores(), monotonic() + _LONGEST_S
        parent = sys.modules["multiprocessing"].parent_process() if worker else None
        header = {"kpipe_samples": 1, **identity(), "stream": f"{os.getpid()}-{time_ns()}"}
        header |= {"pid": parent.pid, "workers": worker.num_workers} if parent else {}
        path = Path(self.plan.folder) / f"samples-{self.plan.label}-{header['pid']}.jsonl"
        self._shorten_switch(True)
        while not self.is_over and monotonic() < deadline:
            write_at, own_ns, cpu_s = monotonic() + _WRITE_EVERY_S, thread_time_ns(), sum(os.times()[:2])
            while not self.is_over and monotonic() < write_at:
                self._stacks.sample()
                sleep(PERIOD_S * (0.5 + time_ns() // 1000 % 97 / 97))  # at uneven times, which no loop keeps step with
            line, is_contended = self._stacks.take()
            self._shorten_switch(not is_contended)  # threads that vie for the GIL would run at another speed
            figures = {"own_ns": thread_time_ns() - own_ns, "cpu_ns": 1e9 * (sum(os.times()[:2]) - cpu_s)}
            if not _FLAG.exists():
                return
            text = json.dumps(header | line | figures | ({} if worker else self._of_the_process(cores))) + "\n"
            with path.open("ab", buffering=0) as file:  # in one write, as the workers share the file
                file.write(text.encode())

    def _of_the_process(self, cores: Cores) -> dict[str, object]:
        marks, self.marks = self.marks, []
        return {
            "marks": marks,
            "recompiles": self._recompiles.new(),
            "cores": cores.allowed,
            "idle_cores": cores.idle(),
        }

    def stop(self) -> None:
        """End the sampling, and wait until the last samples are written."""
        self.is_over = True
        if self._running.acquire(timeout=1):
            self._running.release()


def _after_fork() -> None:
    global _sampler
    with suppress(Exception):
        parent, _sampler = _sampler, None
        if parent:
            parent.undo()
            if not parent.is_over:
                _sampler = _Sampler(parent.plan, parent.uses_gpu)


def install(plan: Plan) -> None:
    """Start the thread, which waits until there is a reason to sample."""
    global _sampler
    if plan.samples and _FLAG.exists():
        _sampler = _Sampler(plan, is_fork_of_gpu_user=False)
        os.register_at_fork(after_in_child=_after_fork)
        atexit.register(stop)


def note_mark(key: str) -> None:
    """Note the wall clock at one of the hook's marks, which ties the samples to the trace. It also starts them."""
    if _sampler and not _sampler.is_over:
        _sampler.uses_gpu = True
        _sampler.marks.append((key, time_ns()))


def stop() -> None:
    """End the sampling in this process for good."""
    if _sampler:
        _sampler.stop()
