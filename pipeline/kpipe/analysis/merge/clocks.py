"""Places the traces of several hosts on one time axis.

The wall clock places each trace, and hosts' wall clocks can be milliseconds or more apart. A collective ends at
nearly the same moment on all of its ranks, so the ends of matching collectives show by how much.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kpipe.core.arrays import Array
from kpipe.facts.model import Facts

_FEWEST_COLLECTIVES = 5
_TOGETHER_NS = 200_000  # ends that scatter more than this are not those of the same collectives
_DRIFT = 1e-4  # how much faster one host's quartz may run than another's

Ends = dict[int, Array]  # for each collective kernel: when its launches ended, in order


@dataclass
class Clock:
    """How one input is placed on the run's clock."""

    shift_ns: int  # added to the trace's own times
    method: str
    correction_ns: int = 0  # the part of the shift that overrules the wall clock
    error_ns: float | None = None


def _offset(ours: Ends, theirs: Ends) -> tuple[int, float] | None:
    """Return how far our ends lie behind theirs, and within how much 90% agree once that is taken off."""
    shared = [kernel for kernel in ours if len(ours[kernel]) == len(theirs.get(kernel, ()))]
    if sum(len(ours[kernel]) for kernel in shared) < _FEWEST_COLLECTIVES:
        return None
    apart = np.concatenate([ours[kernel] - theirs[kernel] for kernel in shared])
    offset = round(float(np.median(apart)))
    error = float(np.percentile(np.abs(apart - offset), 90))
    span = max(float(np.ptp(ours[kernel])) for kernel in shared)
    return (offset, error) if error <= _TOGETHER_NS + _DRIFT * span else None


def _cut_to_same_length(ends: dict[int, Ends]) -> None:
    fewest: dict[int, int] = {}
    for kernel, times in (pair for own in ends.values() for pair in own.items()):
        fewest[kernel] = min(len(times), fewest.get(kernel, len(times)))
    for own in ends.values():
        own |= {kernel: times[: fewest[kernel]] for kernel, times in own.items()}


def align(
    inputs: Sequence[Facts],
    firsts: Sequence[int],
    ends_of: Callable[[Facts], Ends],
    begins_with_program: Callable[[Facts], bool],
) -> list[Clock]:
    """Return a clock for each input. The two functions are called only if there are several traces.

    Traces that begin with the program have the same collectives in the same order, even if they were closed apart.
    `firsts` gives each trace's first cycle. Only that is matched, and the later ones move with it.
    """
    traces = [number for number, facts in enumerate(inputs) if facts.kind == "trace"]
    earliest = min((facts.epoch_ns for facts in inputs if facts.kind == "trace" and facts.epoch_ns), default=0)
    clocks = [
        Clock(facts.epoch_ns - earliest, "wall_clock") if facts.epoch_ns else Clock(0, "none") for facts in inputs
    ]
    if len(traces) < 2:
        return [Clock(0, "one_trace", error_ns=0) for _ in inputs]

    def host(number: int) -> str | int:
        """A trace that does not say where and when it was made counts as a host of its own."""
        facts = inputs[number]
        return facts.host if facts.host and facts.epoch_ns else firsts[number]

    ends: dict[int, Ends] = {number: {} for number in traces}
    for number in set(firsts).intersection(traces):
        ends[number] = {kernel: ns + clocks[number].shift_ns for kernel, ns in ends_of(inputs[number]).items()}
    if all(begins_with_program(inputs[number]) for number in traces):
        _cut_to_same_length(ends)
    reference = next((number for number in traces if ends[number]), traces[0])
    found = {number: offset for number in traces if (offset := _offset(ends[number], ends[reference]))}
    if len(found) < 2:
        return clocks
    for name in dict.fromkeys(map(host, found)):
        # The traces of one host share its clock, so they move together.
        is_reference = name == host(reference)
        method = "wall_clock" if is_reference else "collectives"
        offsets = [found[number][0] for number in found if host(number) == name]
        correction = 0 if is_reference else -round(float(np.median(offsets)))
        for number in (number for number in traces if host(number) == name):
            behind, error = found.get(number, (0, None))
            error = None if error is None else error + abs(behind + correction)
            clocks[number] = Clock(clocks[number].shift_ns + correction, method, correction, error)
    first = min(clocks[number].shift_ns for number in traces)
    for number in traces:
        clocks[number].shift_ns -= first
    return clocks
