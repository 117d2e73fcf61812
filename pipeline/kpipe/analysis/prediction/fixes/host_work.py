"""Proposes to take the host's own work out of the step, place by place, and to feed the GPU faster."""

from collections import Counter
from functools import partial

import numpy as np

from kpipe.analysis.prediction import changes
from kpipe.analysis.prediction.fixes import (
    Proposal,
    attention_backend,
    cudnn_benchmark,
    fused_optimizer,
    host_place_of,
    loader,
    recompiles,
)
from kpipe.analysis.prediction.needs import Need
from kpipe.analysis.prediction.step import Step
from kpipe.analysis.prediction.timeline import Case, Timeline, Traced
from kpipe.core import units
from kpipe.core.arrays import Array
from kpipe.core.text import shortened

NEEDS: list[Need] = []
TABLES = ["host_time"]
_FASTER = (2, 10, 100)  # some of it stays
_MOST_PLACES = 4
_ELSEWHERE = "Do it once, or in another thread or process while the GPU works."
_IN_BACKWARD = "Look for hooks, for layers that run on the CPU, and for other threads that hold it up."
_BY_CAUSE = {
    "garbage_collection": (
        "Collect garbage less often",
        "Call gc.freeze() after the set-up, and raise gc.set_threshold. Do not call gc.collect() in each step.",
    ),
    "allocating": ("Allocate the GPU's memory once", "Keep the buffers from step to step, and do not empty the cache."),
    "logging": ("Log less often", "Log every few dozen steps, or hand the values to another thread."),
    "saving": ("Save less often, or in the background", "Copy the state to the host, and write it in another thread."),
    "waiting": ("Do not wait for another process in the step", "Ask for the next result before this one is needed."),
}
_ANYWHERE = "garbage_collection", "allocating"  # these strike at whatever line happens to run
_IN_THE_MEAN_STEP = """
SELECT sum(step_ns) FROM host_time WHERE rank = $1 AND NOT is_worker AND cause IS NOT DISTINCT FROM $2
    AND coalesce(location = $3, $3 IS NULL) AND coalesce(model_location = $4, $4 IS NULL)
"""
_Key = tuple[str | None, str | None, str | None]  # a cause, the user's line and a library's


def _stalls(traced: Traced) -> Array:
    """Return the host's long stretches of work of which no other fix knows the cause."""
    others = attention_backend, recompiles, cudnn_benchmark, fused_optimizer, loader
    return np.asarray(traced.is_stall & ~np.any([fix.claimed(traced) for fix in others], axis=0))


def _at(traced: Traced, key: _Key) -> Array:
    cause, location, model_location = key
    at_line = traced.where("host_location", location) | (cause in _ANYWHERE)
    at_line &= traced.where("host_model_location", model_location) | (cause in _BY_CAUSE)
    return np.asarray(_stalls(traced) & traced.where("host_cause", cause) & at_line)


def _change(key: _Key, recurring: float, timeline: Timeline, case: Case) -> None:
    """Speed up the share of a place's time that is `recurring`, and leave the rest."""
    left = 1 - recurring + recurring / _FASTER[case]
    changes.speed_up_host(timeline, _at(timeline.traced, key), 1 / left)


def _recurring(step: Step, key: _Key, simulated_ns: float) -> float:
    """Return the share of a place's time in the few simulated steps that the mean step has too.

    The rest is chance, as where the system has paused the process once.
    """
    if not step.is_main or not any(key):
        return 1
    rank = int(step.slowest.traced["rank"][0])
    ((mean_ns,),) = step.connection.execute(_IN_THE_MEAN_STEP, [rank, *key]).fetchall()
    return float(min(1, mean_ns / step.before_ns * step.slowest.step_ns / simulated_ns)) if mean_ns else 1


def _proposal(step: Step, key: _Key) -> Proposal:
    traced, simulation = step.slowest.traced, step.slowest.simulation
    events = _at(traced, key)
    step_ns = traced.time_ns(events & simulation.is_timed) / simulation.timed_steps
    recurring = _recurring(step, key, max(1, step_ns))
    place, change = host_place_of(traced, events), partial(_change, key, recurring)
    takes = f"It takes {units.duration(recurring * step_ns)} of a {step.name}"
    if key[0] in _BY_CAUSE:
        title, remedy = _BY_CAUSE[key[0]]
        return Proposal(title, f"{takes}. {remedy}", change, **place, part=str(key))
    function, operator = (traced.weightiest(events, column) for column in ("host_function", "host_operator"))
    if operator and 2 * traced.time_ns(events & traced.where("host_operator", operator)) > traced.time_ns(events):
        takes += f", most of that in {shortened(operator)}"
    elif not (function or place["location"] or place["model_location"]):
        advice = " For a Python program, `kpipe capture` names the line." * (step.framework != "cuda")
        title = "Move the host's own work out of the step"
        return Proposal(title, f"{takes}. {_ELSEWHERE}{advice}", change, **place, part=str(key), is_generic=True)
    if key[0] == "backward":
        title = "Shorten the host's work in the backward pass"
        return Proposal(title, f"{takes}. {_IN_BACKWARD}", change, **place, part=str(key))
    what = f"in {shortened(function)}()" if function and function != "<module>" else "at this line"
    return Proposal(
        f"Move the host's work {what} out of the step", f"{takes}. {_ELSEWHERE}", change, **place, part=str(key)
    )


def propose(step: Step) -> list[Proposal]:
    """Propose it for the loader, and for the places at which the host spends over a millisecond at a time."""
    traced, by_key = step.slowest.traced, Counter[_Key]()
    stalls = traced.rows.filter(_stalls(traced))
    for event in stalls.select(["host_cause", "host_location", "host_model_location", "own_ns"]).to_pylist():
        cause, location, model_location, own_ns = event.values()
        by_key[cause, None if cause in _ANYWHERE else location, None if cause in _BY_CAUSE else model_location] += (
            own_ns
        )
    proposals = [loader.propose(step), *(_proposal(step, key) for key, _ in by_key.most_common(_MOST_PLACES))]
    return [each for each in proposals if each]
