"""How the traces of several hosts lie on one time axis.

The wall clock places each trace, and hosts' wall clocks can be milliseconds or more apart. A collective ends at
nearly the same moment on all of its ranks, so the ends of matching collectives show by how much.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kpipe.models.workspace import Array
from kpipe.readers.facts import Facts

COLLECTIVE = re.compile(r"nccl|nvshmem|cross_device_reduce|multimem_all|(one|two)_?shot_?all_?reduce", re.IGNORECASE)

_FEWEST = 5
_TOGETHER_NS = 200_000
_DRIFT = 1e-4  # of one quartz against another

Ends = dict[int, Array]  # for each collective kernel: when its launches ended, in order


@dataclass
class Clock:
    shift_ns: int  # added to the trace's own times
    method: str
    correction_ns: int = 0  # the part of the shift that overrules the wall clock
    error_ns: float | None = None


def _offset(ours: Ends, theirs: Ends) -> tuple[int, float] | None:
    """How far our ends lie behind theirs, and how far 90% of them still differ after that is taken off."""
    shared = [kernel for kernel in ours if len(ours[kernel]) == len(theirs.get(kernel, ()))]
    if sum(len(ours[kernel]) for kernel in shared) < _FEWEST:
        return None
    apart = np.concatenate([ours[kernel] - theirs[kernel] for kernel in shared])
    offset = round(float(np.median(apart)))
    error = float(np.percentile(np.abs(apart - offset), 90))
    span = max(float(np.ptp(ours[kernel])) for kernel in shared)
    return (offset, error) if error <= _TOGETHER_NS + _DRIFT * span else None


def align(sources: list[Facts], ends_of: Callable[[Facts], Ends]) -> list[Clock]:
    traces = [number for number, facts in enumerate(sources) if facts.kind == "trace"]
    earliest = min((epoch for number in traces if (epoch := sources[number].epoch_ns)), default=0)
    clocks = [
        Clock(facts.epoch_ns - earliest, "wall_clock") if facts.epoch_ns else Clock(0, "none") for facts in sources
    ]
    if len(traces) < 2:
        return [Clock(0, "one_trace", error_ns=0) for _ in sources]

    def host(number: int) -> str | int:
        facts = sources[number]
        return facts.host if facts.host and facts.epoch_ns else number

    ends = {n: {kernel: ns + clocks[n].shift_ns for kernel, ns in ends_of(sources[n]).items()} for n in traces}
    reference = next((number for number in traces if ends[number]), traces[0])
    found = {number: offset for number in traces if (offset := _offset(ends[number], ends[reference]))}
    if len(found) < 2:
        return clocks
    for name in dict.fromkeys(map(host, found)):
        # The traces of one host share its clock, so they move together.
        offsets = [found[number][0] for number in found if host(number) == name]
        correction = 0 if name == host(reference) else -round(float(np.median(offsets)))
        for number in (number for number in traces if host(number) == name):
            behind, error = found.get(number, (0, None))
            method = "wall_clock" if name == host(reference) else "collectives"
            error = None if error is None else error + abs(behind + correction)
            clocks[number] = Clock(clocks[number].shift_ns + correction, method, correction, error)
    first = min(clocks[number].shift_ns for number in traces)
    for number in traces:
        clocks[number].shift_ns -= first
    return clocks
