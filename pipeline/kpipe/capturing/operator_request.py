"""Plans the second start of a PyTorch workload from its trace: whether it is needed, and which steps it uses."""

from typing import Any

from kpipe.capturing.passes.base import Planning
from kpipe.core import database
from kpipe.core.database import Row
from kpipe.store.query import querying
from kpipe.store.run import Run

_FEWEST_TIMED, _MOST_TIMED = 10, 200  # fewer steps would say little of a loader that works in bursts
_TIMED_S = 3
_MOST_SETTLING = 5
_USABLE = 0.85  # of the trace's steps, since the hook tells steps in another way and may count fewer
_NAMED_STEPS = 2
_SPARE_S = 120  # for starting the profiler and writing its trace
_REPLAY_S = 20
_MOSTLY = 0.5
_TRAITS = """
WITH named AS (
    SELECT l.duration_ns, steady, dtypes
    FROM launches l LEFT JOIN steps USING (step_id) JOIN operators USING (operator_id)
)
SELECT EXISTS (FROM kernels WHERE regexp_matches(name, 'at::native|^triton_\\w+_fused')) AS is_pytorch,
    EXISTS (FROM power_samples WHERE signal = 'sampled_power_w') AS has_fast_sensor,
    EXISTS (FROM steps) AS has_steps,
    EXISTS (FROM launches WHERE module_id IS NOT NULL OR location IS NOT NULL) AS has_names,
    (SELECT coalesce(sum(duration_ns) FILTER (dtypes IS NOT NULL), 0) / sum(duration_ns) FROM named WHERE steady)
        AS same_shapes
"""
_STEPS = """
WITH first_steady AS (SELECT rank, gpu, min(start_ns) AS steady_ns FROM steps WHERE steady GROUP BY ALL),
counted AS (
    SELECT rank, steady_ns, count(*) FILTER (start_ns < steady_ns) AS warm_up,
        count(*) FILTER (start_ns >= steady_ns) AS later, avg(duration_ns) FILTER (steady) AS step_ns
    FROM steps JOIN first_steady USING (rank, gpu) GROUP BY rank, gpu, steady_ns
)
SELECT count(DISTINCT rank) AS processes, max(warm_up) AS warm_up, min(later) AS later, max(step_ns) / 1e9 AS step_s,
    max(steady_ns) / 1e9 AS steady_s
FROM counted
"""


def _row(run: Run, query: str) -> Row:
    with querying([run]) as connection:
        return database.rows(connection, query)[0]


def is_pytorch(run: Run) -> bool:
    """Say whether any of the run's kernels is PyTorch's."""
    return bool(_row(run, _TRAITS)["is_pytorch"])


def _why_no_replay(planning: Planning, traits: Row) -> str | None:
    """Return the finding that says why the operators are not run alone, or None if they are."""
    if not traits["has_fast_sensor"]:  # without the driver's samples, each would have to run for seconds
        return "replay_needs_samples"
    shapes_vary = traits["has_names"] and (traits["same_shapes"] or 0) < _MOSTLY
    return "replay_needs_steady_shapes" if shapes_vary and not planning.settings.with_replay else None


def _wants_replay(planning: Planning, traits: Row) -> bool:
    return planning.settings.with_replay is not False and not _why_no_replay(planning, traits)


def _wants_names(planning: Planning, traits: Row) -> bool:
    """A second start would meet what kept the first from naming, unless that was the trace or how Python started."""
    settings = planning.settings
    can_do_better = not settings.names_real_run or (planning.hints.unhooked_sites and not settings.in_place)
    return settings.may_name_again and bool(can_do_better) and not traits["has_names"]


def is_wanted(planning: Planning) -> bool:
    """Say whether to start the workload again. If it is PyTorch's and something is left out, report why."""
    settings, traits = planning.settings, _row(planning.run, _TRAITS)
    if not settings.with_operators or not traits["is_pytorch"]:
        return False
    has_reason = any(each["code"].startswith("hook_") for each in planning.run.manifest["findings"])
    if not traits["has_names"] and not (_wants_names(planning, traits) and traits["has_steps"]):
        if settings.names_real_run and not has_reason:
            planning.result.report("operators_need_steps")
        return False
    if not traits["has_steps"]:
        return False
    reason = _why_no_replay(planning, traits)
    if reason and settings.with_replay is not False and "driver" in planning.run.manifest["tools"]:
        planning.result.report(reason)
    return _wants_names(planning, traits) or _wants_replay(planning, traits)


def prepare(planning: Planning) -> dict[str, Any]:
    """Return the fields of a request that fits into the steps that the real run is known to have had."""
    run, traits, found = planning.run, _row(planning.run, _TRAITS), _row(planning.run, _STEPS)
    with_names, with_replay = _wants_names(planning, traits), _wants_replay(planning, traits)
    known = planning.hints.steps_seen or round(_USABLE * (found["warm_up"] + found["later"]))
    spare = known - _NAMED_STEPS * with_names - with_replay
    skipped = max(1, min(found["warm_up"] + _MOST_SETTLING, spare // 3))
    timed = min(_MOST_TIMED, spare - skipped)
    # A trace that PyTorch made begins at the first use of the GPU, and only the pass's own time includes the start.
    start_s = max(found["steady_s"], *(each["seconds"] for each in run.manifest["passes"]))
    return {
        "skipped_steps": skipped,
        "timed_steps": timed if timed >= _FEWEST_TIMED else 0,
        "with_names": with_names,
        "replay_s": _REPLAY_S if with_replay else 0,
        "processes": found["processes"],
        "budget_s": _SPARE_S + 2 * (start_s + _TIMED_S + (skipped + 2 * _FEWEST_TIMED) * found["step_s"]),
        "unhooked_sites": planning.hints.unhooked_sites,
    }
