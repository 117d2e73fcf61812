"""Nests the NVTX ranges of one process, and finds the range to which each launch call belongs.

A call belongs to the innermost range open on its thread. A helper thread, such as the one on which PyTorch runs
the backward pass, works for whichever thread waits on it, and so borrows that thread's ranges.
"""

from dataclasses import dataclass

import numpy as np

from kpipe.core.arrays import NONE, Array, groups
from kpipe.core.nesting import Stack, nearest

_OWN_MASTER_SHARE = 0.5  # a thread that makes this share of its calls inside its own ranges is no helper


@dataclass
class Ranges:
    """Push/pop ranges in order of start, outermost first."""

    tid: Array
    start: Array
    end: Array
    is_phase: Array  # not an operator's range
    is_users: Array  # a phase in the default domain


class Threads:
    """The ranges of all threads of a process. `parent` holds the range around each, which may be on another thread.

    A helper borrows ranges, and an owner is a thread that makes launch calls inside ranges of its own.
    """

    def __init__(
        self, ranges: Ranges, main_tid: int | None, autograd_tids: list[int], call_tid: Array, call_ns: Array
    ) -> None:
        self._ranges = ranges
        self._stacks = {tid: Stack(each, ranges.start, ranges.end) for tid, each in groups(ranges.tid).items()}
        self.parent = np.full(len(ranges.tid), NONE)
        for stack in self._stacks.values():
            self.parent[stack.members] = stack.parents

        # A library's ranges do not make a thread its own master, unless the user's are in a named domain too.
        own = ranges.is_users if ranges.is_users.any() else ranges.is_phase
        self._own = nearest(self.parent, own)
        self._helpers = set(autograd_tids)
        self._owners = [tid for tid in self._stacks if tid == main_tid]
        for tid, calls in groups(call_tid).items():
            if tid != main_tid and tid not in autograd_tids:
                inside = self._own[self._on_thread(tid, call_ns[calls])] != NONE
                if inside.mean() < _OWN_MASTER_SHARE:
                    self._helpers.add(tid)
                if inside.any():
                    self._owners.append(tid)
        self._helpers = {tid for tid in self._helpers if tid != main_tid}
        # A thread that only drives others launches nothing itself. Its ranges count where no owner has one open.
        self._bystanders = [tid for tid in self._stacks if tid not in (*self._owners, *self._helpers)]
        self._adopt()

    def _on_thread(self, tid: int, times: Array) -> Array:
        return self._stacks[tid].at(times) if tid in self._stacks else np.full(len(times), NONE)

    def _borrowed(self, borrower: int, times: Array) -> Array:
        """Return for each time the latest range on a thread that the borrower may be working for."""
        best = np.full(len(times), NONE)
        for tier in self._owners, self._bystanders:
            unplaced = np.flatnonzero(best == NONE)
            for tid in tier:
                if tid != borrower and len(unplaced):
                    found = self._on_thread(tid, times[unplaced])
                    found[self._own[found] == NONE] = NONE
                    best[unplaced] = np.maximum(best[unplaced], found)
        return best

    def _adopt(self) -> None:
        """Hang a helper's outermost ranges under the range that it borrows."""
        for tid in self._helpers & self._stacks.keys():
            stack = self._stacks[tid]
            roots = stack.members[stack.parents == NONE]
            lent = self._borrowed(tid, self._ranges.start[roots])
            self.parent[roots] = np.where(lent < roots, lent, NONE)

    def locate(self, tids: Array, times: Array) -> tuple[Array, Array]:
        """Return each call's innermost range, and whether its phase came from another thread."""
        found = np.full(len(times), NONE)
        for tid, calls in groups(tids).items():
            found[calls] = self._on_thread(tid, times[calls])
            if tid in self._helpers:
                loose = calls[found[calls] == NONE]
                found[loose] = self._borrowed(tid, times[loose])
        phase = nearest(self.parent, self._ranges.is_phase)[found]
        return found, (phase != NONE) & (np.append(self._ranges.tid, NONE)[phase] != tids)
