"""Turns the options of `kpipe whatif` into changes, and answers them from a stored run."""

import difflib
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from kpipe.analysis.attribution.kernel_patterns import kernels_of, matching_kernels
from kpipe.analysis.prediction import changes
from kpipe.analysis.prediction.known_fixes import FIXES
from kpipe.analysis.prediction.mix import Mix, Proposals
from kpipe.analysis.prediction.result import Prediction
from kpipe.analysis.prediction.step import Step
from kpipe.analysis.prediction.timeline import Change
from kpipe.core import database
from kpipe.core.errors import KpipeError
from kpipe.core.text import shortened
from kpipe.store.query import querying
from kpipe.store.run import Run

_MOST_SUGGESTED = 6
# Each name that stands for a group of launches, with the column of an event and a value in it that belongs to the
# group.
_GROUPS = """
WITH RECURSIVE inside AS (
    SELECT path, class_name, module_id FROM modules
    UNION ALL
    SELECT inside.path, inside.class_name, m.module_id FROM inside JOIN modules m ON m.parent_id = inside.module_id
)
SELECT unnest([path, class_name]) AS name, 'module_id' AS key, module_id AS id FROM inside
UNION ALL SELECT unnest([name, replace(name, 'aten::', '')]), 'operator_id', operator_id FROM operators
UNION ALL SELECT category, 'kernel_id', kernel_id FROM kernels WHERE kernel_id IN (SELECT kernel_id FROM step_events)
"""


def _nearest(wanted: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(wanted, sorted({shortened(name) for name in known}), _MOST_SUGGESTED, cutoff=0)
    return f" The nearest are {', '.join(near)}." if near else ""


def _checked(flag: str, name: str, factor: float) -> float:
    if not name or not 0 < factor < math.inf:
        raise KpipeError(
            f"{flag} takes a name and a factor above 0, where 2 means twice as fast, not {name}={factor:g}"
        )
    return factor


def _faster_kernels(step: Step, pattern: str, factor: float) -> Change:
    """A module, an operator or a category is named whole. Anything else is a pattern of kernels."""
    groups = database.rows(step.connection, _GROUPS)
    chosen = {(row["key"], row["id"]) for row in groups if row["name"] == pattern}
    kernels = kernels_of(step.connection, "kernel_id IN (SELECT kernel_id FROM step_events)")
    chosen = chosen or {("kernel_id", kernel_id) for kernel_id in matching_kernels(kernels, pattern)}
    if not chosen:
        near = _nearest(pattern, [*(row["name"] for row in groups), *(kernel.label for kernel in kernels)])
        raise KpipeError(f"--speedup {pattern!r} names no kernel, category, operator or module in a step.{near}")
    ids = {key: [each for of, each in chosen if of == key] for key, _ in chosen}
    return changes.faster_kernels(
        lambda traced: np.any([np.isin(traced[key], ids[key]) for key in ids], axis=0), factor
    )


def _faster_host(step: Step, name: str, factor: float) -> Change:
    """A phase includes those inside it."""
    phases = database.rows(step.connection, "SELECT phase_id, name, path FROM phases")
    chosen = {phase["phase_id"] for phase in phases if phase["name"] == name or f"/{name}/" in f"/{phase['path']}/"}
    if not chosen:
        near = (
            _nearest(name, (phase["name"] for phase in phases))
            or " The trace has no ranges: mark one with kpipe.annotate."
        )
        raise KpipeError(f"--host-speedup {name!r} names no phase.{near}")
    return changes.faster_host(chosen, factor)


def _fixes(mix: Mix, codes: Sequence[str]) -> list[Proposals]:
    if unknown := set(codes) - FIXES.keys():
        raise KpipeError(f"--fix {unknown.pop()!r} is no fix that kpipe can simulate. Those are {', '.join(FIXES)}.")
    found = {code: mix.proposals(code) for code in FIXES if code in codes}
    if useless := [code for code, proposals in found.items() if not proposals]:
        raise KpipeError(f"--fix {useless[0]} does not apply: the step has nothing that it would change")
    return list(found.values())


def _why_no_model(run: Run, step: Step) -> KpipeError:
    codes = {row["code"] for row in database.rows(step.connection, "SELECT code FROM findings")}
    if codes & {"plain_step_unknown", "profiler_slows_host"}:
        return KpipeError(f"the step of {run.path} cannot be simulated: see `kpipe show {run.path} findings`")
    return KpipeError(f"{run.path} has no steps to simulate. Analyse it again, if need be with --step.")


def answer(
    run: Run,
    graphs: bool,
    no_sync: bool,
    speedups: Mapping[str, float],
    host_speedups: Mapping[str, float],
    fixes: Sequence[str],
) -> Prediction:
    """Predict the step after all the changes together."""
    with querying([run]) as connection:
        mix = Mix(connection)
        step = mix.main
        if not step.timelines:
            raise _why_no_model(run, step)
        wanted: list[Change] = [changes.remove_synchronisations] if no_sync else []
        wanted += [_faster_kernels(step, name, _checked("--speedup", name, by)) for name, by in speedups.items()]
        wanted += [_faster_host(step, name, _checked("--host-speedup", name, by)) for name, by in host_speedups.items()]
        wanted += [changes.use_graphs] if graphs else []
        return mix.predict(_fixes(mix, fixes), wanted)
