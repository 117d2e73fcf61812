"""Finds what a name of --speedup or --host-speedup stands for, and says so."""

import difflib
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from kpipe.analysis.attribution.kernel_patterns import kernels_of, matching_kernels
from kpipe.analysis.prediction import changes
from kpipe.analysis.prediction.mix import Mix
from kpipe.analysis.prediction.timeline import Change, Traced
from kpipe.core import database, units
from kpipe.core.arrays import Array
from kpipe.core.errors import KpipeError
from kpipe.core.text import shortened

_MOST_SUGGESTED, _MOST_LISTED = 6, 3
# Each name that stands for a group of events: what it is, and a column of `step_events` with a value of the group.
# A phase and a module include those inside them.
_GROUPS = """
WITH RECURSIVE in_module AS (
    SELECT path, class_name, module_id FROM modules
    UNION ALL
    SELECT outer_one.path, outer_one.class_name, m.module_id
    FROM in_module outer_one JOIN modules m ON m.parent_id = outer_one.module_id
),
names AS (
    SELECT unnest([path, class_name]) AS name, 'module' AS kind, 'module_id' AS key, module_id AS id FROM in_module
    UNION ALL SELECT unnest([name, replace(name, 'aten::', '')]), 'operator', 'operator_id', operator_id FROM operators
    UNION ALL SELECT category, 'category', 'kernel_id', kernel_id FROM kernels SEMI JOIN step_events USING (kernel_id)
    UNION ALL SELECT name, 'class of steps', 'class_id', class_id FROM step_classes
    UNION ALL
    SELECT if(name = $1 OR contains('/' || path || '/', '/' || $1 || '/'), $1, name), 'phase',
        if(kind = 'inferred', 'inferred_phase_id', 'phase_id'), phase_id
    FROM phases
)
SELECT DISTINCT * FROM names WHERE name IS NOT NULL ORDER BY kind
"""
_TRANSFERS = ("transfers", "transfers and other")  # as the screen calls them


@dataclass
class Target:
    """The change for one name, and the words for what that name matched."""

    change: Change
    words: str


def _nearest(wanted: str, known: Iterable[str]) -> str:
    choices = sorted({shortened(name) for name in known})
    near = difflib.get_close_matches(shortened(wanted), choices, _MOST_SUGGESTED, cutoff=0)
    return f" The nearest are {', '.join(near)}." if near else ""


def _check(flag: str, name: str, factor: float) -> None:
    if not name or not 0 < factor < math.inf:
        raise KpipeError(
            f"{flag} takes a name and a factor above 0, where 2 means twice as fast, not {name}={factor:g}"
        )


class _Group:
    """The events that have any of some values in some columns."""

    def __init__(self, rows: Iterable[database.Row]) -> None:
        self._values: dict[str, list[object]] = defaultdict(list)
        for row in rows:
            self._values[row["key"]].append(row["id"])

    def events(self, traced: Traced) -> Array:
        return np.asarray(np.any([traced.where(key, *values) for key, values in self._values.items()], axis=0))

    def time_ns(self, mix: Mix, *kinds: str) -> float:
        """Return the traced time of its events of these kinds, in a step with its share of the other classes."""
        total_ns = 0.0
        for step, weight in mix.weights.items():
            traced, simulation = step.slowest.traced, step.slowest.simulation
            chosen = self.events(traced) & traced.where("kind", *kinds) & simulation.is_timed
            total_ns += weight * traced.time_ns(chosen) / simulation.timed_steps
        return total_ns


def on_gpu(mix: Mix, name: str, factor: float) -> Target:
    """A phase, module, operator, category or class of steps is named whole. Anything else is a pattern of kernels."""
    _check("--speedup", name, factor)
    groups = database.rows(mix.main.connection, _GROUPS, name)
    groups += [{"name": each, "kind": "category", "key": "kind", "id": "transfer"} for each in _TRANSFERS]
    chosen = [row for row in groups if row["name"] == name]
    words = f"the {' and the '.join(dict.fromkeys(row['kind'] for row in chosen))} of that name"
    if not chosen or not _Group(chosen).time_ns(mix, "kernel", "transfer", "graph"):
        kernels = kernels_of(mix.main.connection, "kernel_id IN (SELECT kernel_id FROM step_events)")
        if found := matching_kernels(kernels, name):
            chosen = [{"key": "kernel_id", "id": kernel_id} for kernel_id in found]
            labels = sorted({shortened(kernel.label, 40) for kernel in kernels if kernel.kernel_id in found})
            listed = ", ".join(labels[:_MOST_LISTED]) + ", …" * (len(labels) > _MOST_LISTED)
            words = f"{units.count(len(found), 'kernel')} by name ({listed})"
        elif chosen:
            raise KpipeError(f"--speedup {name!r} names {words}, which has no work on the GPU. Try --host-speedup.")
        else:
            near = _nearest(name, [*(row["name"] for row in groups), *(kernel.label for kernel in kernels)])
            raise KpipeError(
                f"--speedup {shortened(name)!r} names no phase, module, operator, category or kernel in a step.{near}"
            )
    group = _Group(chosen)
    time = units.duration(group.time_ns(mix, "kernel", "transfer", "graph"))
    return Target(changes.faster_work(group.events, factor), f"{words}, with {time} on the GPU in a step")


def on_host(mix: Mix, name: str, factor: float) -> Target:
    """The name is that of a phase or of a class of steps."""
    _check("--host-speedup", name, factor)
    groups = database.rows(mix.main.connection, _GROUPS, name)
    groups = [row for row in groups if row["kind"] in ("phase", "class of steps")]
    if not (chosen := [row for row in groups if row["name"] == name]):
        near = _nearest(name, (row["name"] for row in groups if row["kind"] == "phase"))
        advice = near or " The trace has no ranges: mark one with kpipe.annotate."
        raise KpipeError(f"--host-speedup {shortened(name)!r} names no phase.{advice}")
    group = _Group(chosen)
    return Target(
        lambda timeline, case: changes.speed_up_host(timeline, group.events(timeline.traced), factor),
        f"the {' and the '.join(dict.fromkeys(row['kind'] for row in chosen))} of that name, with"
        f" {units.duration(group.time_ns(mix, 'host'))} of the host's own work in a step",
    )
