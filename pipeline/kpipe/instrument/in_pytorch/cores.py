"""Measures how many of the cores that this process may use are idle."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path

_CONTROL_GROUP = Path("/sys/fs/cgroup")


def _quota() -> float:
    """Return the cores that a container's limit allows, by either version of control groups."""
    for names in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (_CONTROL_GROUP / name).read_text().split())
            if quota > 0:
                return quota / period
    return float("inf")


def _idle_s() -> float:
    allowed = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    rows = (line.split(maxsplit=6) for line in Path("/proc/stat").read_text().splitlines())
    return sum(int(row[4]) + int(row[5]) for row in rows if row[0] in allowed) / os.sysconf("SC_CLK_TCK")


class Cores:
    """`allowed` is the most that the process could use."""

    def __init__(self) -> None:
        self.allowed = min(len(os.sched_getaffinity(0)), _quota())
        self._read_at, self._idle_s = time.monotonic(), _idle_s()

    def idle(self) -> float | None:
        """Return the mean number of idle ones since the last call, or None where the system does not count that."""
        now, idle_s = time.monotonic(), _idle_s()
        cores = (idle_s - self._idle_s) / (now - self._read_at)
        self._read_at, self._idle_s = now, idle_s
        return cores if idle_s else None
