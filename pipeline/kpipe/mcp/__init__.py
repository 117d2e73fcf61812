"""The tools that `kpipe mcp` offers to coding agents. None starts a workload."""

import functools
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, ParamSpec

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from kpipe import api
from kpipe.core.errors import KpipeError
from kpipe.core.text import as_utf8
from kpipe.store import catalogue, confined
from kpipe.version import VERSION

P = ParamSpec("P")
Result = dict[str, Any]

_MOST_CHANGES, _MOST_LISTED, _LONGEST_ERROR = 15, 20, 2000
_INSTRUCTIONS = """kpipe says what to change in a GPU program, and how much time and energy that will win.
A run is a folder. Record one in a shell with `kpipe capture -o RUN -- COMMAND`, or make one from files with `analyze`.
For PyTorch, `kpipe tune -o RUN -- COMMAND` in a shell also makes the changes and times them.
Read `fixes`, make a change, capture again, and check it with `diff`. `tables` describes what `sql` can read.
Times are in ns and energies in joules. Null means unknown, and the findings then say why."""
_SUMMARY = """
SELECT gpu, name, steps, plain_step_ns, plain_step_energy_j, plain_step_method, step_ns, step_busy_ns, mfu, span_ns,
    busy_ns, energy_j FROM summary JOIN gpus USING (gpu) ORDER BY gpu
"""
_FIXES = """
SELECT fixes.* EXCLUDE (kernel_id, module_id, phase_id), label AS kernel, modules.path AS module, phases.path AS phase
FROM fixes LEFT JOIN kernels USING (kernel_id) LEFT JOIN modules USING (module_id) LEFT JOIN phases USING (phase_id)
ORDER BY position
"""
_HOST_TIME = """
SELECT rank, operator, function, location, model_location, cause, sum(step_ns) AS step_ns, sum(exposed_ns) AS exposed_ns
FROM host_time WHERE exposed_ns > 0 GROUP BY ALL ORDER BY exposed_ns DESC LIMIT 10
"""
_MEMORY_OWNERS = """
SELECT rank, kind, class_name, operator, location, model_location, sum(tensors) AS tensors, sum(bytes) AS bytes
FROM memory_peak GROUP BY ALL ORDER BY bytes DESC LIMIT 10
"""

server = MCPServer("kpipe", instructions=_INSTRUCTIONS, version=VERSION, log_level="WARNING")


def _tool(*, writes: bool = False) -> Callable[[Callable[P, Result]], Callable[P, Result]]:
    """Offer a function as a tool. The agent gets the message of an error that kpipe expects."""

    def offer(function: Callable[P, Result]) -> Callable[P, Result]:
        @functools.wraps(function)
        def tool(*arguments: P.args, **keywords: P.kwargs) -> Result:
            try:
                return function(*arguments, **keywords)
            except (KpipeError, OSError) as error:
                raise ToolError(str(error)[:_LONGEST_ERROR]) from error

        server.add_tool(tool, annotations=ToolAnnotations(read_only_hint=not writes, open_world_hint=False))
        return function

    return offer


def _records(run: str, query: str) -> list[Result]:
    found = confined.query_here(api.open(run), query, _MOST_LISTED)
    return [dict(zip(found["columns"], row, strict=True)) for row in found["rows"]]


@_tool()
def fixes(run: str) -> Result:
    """Give what one steady step of a run costs, and the changes worth making, the best first.

    Each saving is for one step with no profiler, with an interval. Savings do not add up: see `together` or `whatif`.
    `plan` has them in the order to make them. `host_time` says why the GPU waits, and `memory_owners` who has the peak.
    A run of `kpipe tune` also has `trials`, whose measurements outrank the predictions, and the lines to paste.
    """
    return {
        "run": run,
        "summary": _records(run, _SUMMARY),
        "classes": _records(run, "FROM step_classes ORDER BY class_id"),
        "fixes": _records(run, _FIXES),
        "together": _records(run, "FROM fixes_together"),
        "plan": _records(run, "SELECT * EXCLUDE (kernel_id, module_id, phase_id) FROM plan"),
        "host_time": _records(run, _HOST_TIME),
        "loaders": _records(run, "FROM loaders"),
        "memory": _records(run, "FROM memory_use"),
        "memory_owners": _records(run, _MEMORY_OWNERS),
        "trials": _records(run, "FROM trials"),
        "tuned": _records(run, "SELECT * EXCLUDE (changes) FROM tuned"),
        "tuned_lines": _records(run, "FROM tuned_lines"),
        "findings": _records(run, "SELECT severity, code, gpu, message, remedy FROM findings"),
    }


@_tool(writes=True)
def analyze(
    inputs: list[str], output: str | None = None, step: str | None = None, items: float | None = None
) -> Result:
    """Make a run from reports of nsys or ncu, PyTorch or JAX traces, and power logs. Answer as `fixes` does.

    `output` is the run's folder. `step` names the range or kernel that marks a step, and `items` counts a step's tokens
    or images.
    """
    return fixes(str(api.analyze(inputs, output=output, step=step, items=items).folder))


@_tool()
def tables(name: str | None = None) -> Result:
    """List the tables that every run has. With a name, describe that table's columns."""
    if name is None:
        return {"tables": {each.name: each.meaning for each in catalogue.tables().values()}}
    table = catalogue.table(name)
    return {"meaning": table.meaning, "columns": {each.name: f"{each.type}. {each.meaning}" for each in table.columns}}


@_tool()
def sql(run: str, query: str, max_rows: int = 100) -> Result:
    """Run one DuckDB SELECT on a run's tables, within 10 s, 1 GB and 1,000 rows. `truncated` means more rows."""
    return dict(confined.query(api.open(run), as_utf8(query), max_rows))


@_tool()
def whatif(
    run: str,
    graphs: bool = False,
    no_sync: bool = False,
    speedups: dict[str, float] | None = None,
    host_speedups: dict[str, float] | None = None,
    fixes: list[str] | None = None,
    batch_times: float | None = None,
) -> Result:
    """Predict one step's time and energy after all these changes together.

    `speedups` gives a factor for a phase, module, operator, category or kernel pattern, and `host_speedups` one for a
    phase. `matched` says what each name stood for. `fixes` are codes from the tool of that name.
    `batch_times` goes alone, and predicts the peak of memory for that multiple of the batch.
    """
    changes: Result = {"graphs": graphs, "no_sync": no_sync, "speedups": speedups, "host_speedups": host_speedups}
    changes |= {"fixes": fixes, "batch_times": batch_times}
    return asdict(api.whatif(run, **changes))


@_tool()
def diff(a: str, b: str, fail_over: str | None = None) -> Result:
    """Explain how one step of run `b` differs from one of run `a`, with the largest changes that exceed the noise.

    With `fail_over`, such as "5%", `failures` lists what got slower by more than that.
    """
    found = api.diff(a, b, fail_over=fail_over)
    result: Result = asdict(found) | {"changed": found.changed}
    for part in "kernels", "categories", "phases":
        changed = [row for row in result[part] if row["significant"] or row["energy_significant"]]
        result[part] = [{key: value for key, value in row.items() if key != "name"} for row in changed[:_MOST_CHANGES]]
    return result | {"warnings": found.warnings[:_MOST_LISTED], "failures": found.failures[:_MOST_LISTED]}
