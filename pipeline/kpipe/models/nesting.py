"""The tree of NVTX ranges of one process, and which range each launch call belongs to.

A call belongs to the innermost range open on its thread. A helper thread, such as the one on which PyTorch runs
the backward pass, works for whichever thread waits on it, and so borrows that thread's ranges.
"""

from dataclasses import dataclass

import numpy as np

from kpipe.errors import KpipeError
from kpipe.models.workspace import NONE, Array, groups

MAX_DEPTH = 1000


@dataclass
class Ranges:
    """Push/pop ranges in order of start, outermost first."""

    tid: Array
    start: Array
    end: Array
    is_phase: Array  # not an operator's range
    is_users: Array  # a phase in the default domain


class Stack:
    """Which of a set of ranges was innermost (the latest to start, of those still open) at any time."""

    def __init__(self, members: Array, start: Array, end: Array, max_depth: float = MAX_DEPTH) -> None:
        times, owners, parents = [np.iinfo(np.int64).min], [NONE], []
        stack: list[tuple[int, int]] = []

        def close_until(time: float) -> None:
            while stack and stack[-1][1] <= time:
                closed = stack.pop()[1]
                while stack and stack[-1][1] <= closed:  # domains have separate stacks, so ranges can cross
                    stack.pop()
                times.append(closed)
                owners.append(stack[-1][0] if stack else NONE)

        for member, begins, ends in zip(members.tolist(), start[members].tolist(), end[members].tolist(), strict=True):
            close_until(begins)
            parents.append(stack[-1][0] if stack else NONE)
            stack.append((member, ends))
            times.append(begins)
            owners.append(member)
            if len(stack) > max_depth:
                raise KpipeError(
                    f"NVTX ranges are nested more than {MAX_DEPTH:,} deep, the most that kpipe reads. "
                    "The program probably pushes a range in a loop and never pops it."
                )
        close_until(np.inf)
        self.members, self.parents = members, np.array(parents, dtype=np.int64)
        self._times, self._owners = np.array(times), np.array(owners)

    def at(self, times: Array) -> Array:
        return np.asarray(self._owners[np.searchsorted(self._times, times, side="right") - 1])


def nearest(parent: Array, wanted: Array) -> Array:
    """For each node, itself or its nearest ancestor that is wanted. An extra last entry answers for NONE."""
    found = np.append(np.where(wanted, np.arange(len(parent)), parent), NONE)
    while not np.array_equal(jumped := found[found], found):
        found = jumped
    return found


class Threads:
    def __init__(self, ranges: Ranges, main_tid: int, autograd_tids: list[int], call_tid: Array, call_ns: Array):
        self._ranges = ranges
        self._stacks = {tid: Stack(each, ranges.start, ranges.end) for tid, each in groups(ranges.tid).items()}
        self.parent = np.full(len(ranges.tid), NONE)
        for stack in self._stacks.values():
            self.parent[stack.members] = stack.parents

        # A library's ranges do not make a thread its own master, unless the user's are in a named domain too.
        own = ranges.is_users if ranges.is_users.any() else ranges.is_phase
        self._own = nearest(self.parent, own)
        self._helpers = set(autograd_tids)
        self._lenders = [main_tid] if main_tid in self._stacks else []
        for tid, calls in groups(call_tid).items():
            if tid != main_tid and tid not in autograd_tids:
                inside = self._own[self._on_thread(tid, call_ns[calls])] != NONE
                if inside.mean() < 0.5:
                    self._helpers.add(tid)
                if inside.any():
                    self._lenders.append(tid)
        self._helpers.discard(main_tid)
        # A thread that only drives others launches nothing itself. It lends when no better thread has a range open.
        self._bystanders = [tid for tid in self._stacks if tid not in (*self._lenders, *self._helpers)]
        self._adopt()

    def _on_thread(self, tid: int, times: Array) -> Array:
        return self._stacks[tid].at(times) if tid in self._stacks else np.full(len(times), NONE)

    def _borrowed(self, borrower: int, times: Array) -> Array:
        """The most recently opened range on a thread that the borrower may be working for."""
        best = np.full(len(times), NONE)
        for tier in self._lenders, self._bystanders:
            open_still = np.flatnonzero(best == NONE)
            for tid in tier if len(open_still) else ():
                if tid != borrower:
                    found = self._on_thread(tid, times[open_still])
                    found[self._own[found] == NONE] = NONE
                    best[open_still] = np.maximum(best[open_still], found)
        return best

    def _adopt(self) -> None:
        """Hang a helper's outermost ranges under the range that it borrows."""
        for tid in self._helpers & self._stacks.keys():
            stack = self._stacks[tid]
            roots = stack.members[stack.parents == NONE]
            lent = self._borrowed(tid, self._ranges.start[roots])
            self.parent[roots] = np.where(lent < roots, lent, NONE)

    def locate(self, tids: Array, times: Array) -> tuple[Array, Array]:
        """Each call's innermost range, and whether its phase came from another thread."""
        found = np.full(len(times), NONE)
        for tid, calls in groups(tids).items():
            found[calls] = self._on_thread(tid, times[calls])
            if tid in self._helpers:
                loose = calls[found[calls] == NONE]
                found[loose] = self._borrowed(tid, times[loose])
        phase = nearest(self.parent, self._ranges.is_phase)[found]
        return found, (phase != NONE) & (np.append(self._ranges.tid, NONE)[phase] != tids)
