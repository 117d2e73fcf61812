"""Decides when a trace has enough, so that a long job gets its answer early."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from kpipe.capturing import pytorch_hooks
from kpipe.capturing.pytorch_hooks import Logged

_EVERY_S = 0.25
# Where no hook counts steps, the trace closes once the GPU has worked for this long. Where one does and has stopped
# making progress, it takes the second figure.
BUSY_S, _BUSY_WITH_HOOK_S = 20, 120


class Closing:
    """Follows the hook's logs in `folder`. `is_busy` says whether the workload has the GPU working just now."""

    def __init__(self, folder: Path, label: str, is_busy: Callable[[], bool], pids_are_ours: bool) -> None:
        self._folder, self._label, self._is_busy, self._pids_are_ours = folder, label, is_busy, pids_are_ours
        self._checked_at, self._busy_s = time.monotonic(), 0.0

    def _is_counting(self, log: Logged) -> bool:
        is_alive = not self._pids_are_ours or Path(f"/proc/{log.get('pid')}").exists()
        return "stepping" in log and "failure" not in log and is_alive

    def _has_enough(self, counting: Sequence[Logged]) -> bool:
        if counting and all(time.time() >= log.get("enough_at", float("inf")) for log in counting):
            return True
        return self._busy_s >= (_BUSY_WITH_HOOK_S if counting else BUSY_S)

    def is_due(self) -> bool:
        """Say whether every process that steps has had enough steps. It looks only a few times a second."""
        elapsed_s = time.monotonic() - self._checked_at
        if elapsed_s < _EVERY_S:
            return False
        self._checked_at += elapsed_s
        self._busy_s += elapsed_s if self._is_busy() else 0
        return self._has_enough(list(filter(self._is_counting, pytorch_hooks.read_logs(self._folder, self._label))))
