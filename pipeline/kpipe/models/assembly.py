"""Joins the inputs' facts into one run: one clock, and one numbering of cards, processes, kernels and profiles."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from kpipe import database, names
from kpipe.errors import Finding
from kpipe.models import cards, clocks
from kpipe.models.workspace import Workspace, groups, model
from kpipe.readers.facts import SCHEMAS, SHAPE_COLUMNS, Facts


def _facts(space: Workspace, facts: Facts, table: str) -> str:
    """A table expression with today's columns and `file_row_number`, whichever release stored the file."""
    relation = database.parquet(facts.path(table), ", file_row_number = true")
    stored = {column[0] for column in space.connection.execute(f"FROM {relation} LIMIT 0").description}
    missing = "".join(f", NULL AS {name}" for name in SCHEMAS[table].names if name not in stored)
    return f"(SELECT *{missing} FROM {relation})"


def _drop_repeats(space: Workspace) -> None:
    """A report and its own export would count every launch twice."""
    seen: dict[Any, Facts] = {}
    for facts in sorted(space.sources, key=lambda facts: facts.epoch_ns is None):
        if facts.kind != "trace" or sum(each.kind == "trace" for each in space.sources) == 1:
            continue
        events = (facts.rows("ranges"), facts.epoch_ns)
        if facts.rows("activities"):
            events = space.rows(
                f"SELECT count(*), min(start_ns), max(end_ns) FROM {_facts(space, facts, 'activities')}"
            )[0]
        first = seen.setdefault((events, facts.epoch_ns, facts.host), facts)
        if facts.epoch_ns is None:
            first = next(other for key, other in seen.items() if key[0] == events)
        if first is not facts:
            space.sources.remove(facts)
            message = f"{facts.label} holds the same trace as {first.label}, and was read once."
            space.findings.append(Finding("repeated_input", "info", message, "Leave one of them out."))


def _collective_ends(space: Workspace, facts: Facts) -> clocks.Ends:
    """Those of the trace's first process and card that has any."""
    named = space.rows(f"SELECT kernel_id, name FROM {_facts(space, facts, 'names')}") if facts.rows("names") else []
    if not (wanted := tuple(kernel_id for kernel_id, name in named if clocks.COLLECTIVE.search(name))):
        return {}
    kernel, end = space.arrays(
        f"SELECT kernel_id, end_ns FROM {_facts(space, facts, 'activities')} WHERE kernel_id IN {wanted}"
        " QUALIFY (process, card) = min((process, card)) OVER () ORDER BY end_ns"
    )
    return {kernel_id: end[each] for kernel_id, each in groups(kernel).items()}


def _union(space: Workspace, table: str, columns: Callable[[int, int], str]) -> None:
    """The view _TABLE over every source. `columns(source, rows before it)` gives that source's select list."""
    empty = SCHEMAS[table].empty_table()
    space.connection.from_arrow(empty).project("*, 0::BIGINT AS file_row_number").create(f"_no_{table}")
    selects, before = [], 0
    for number, facts in enumerate(space.sources):
        if rows := facts.rows(table):
            selects.append(f"SELECT {columns(number, before)} FROM {_facts(space, facts, table)}")
            before += rows
    query = " UNION ALL ".join(selects) or f"SELECT {columns(0, 0)} FROM _no_{table}"
    space.connection.execute(f"CREATE VIEW _{table} AS {query}")


def _lookup(values: Sequence[int | None], index: str) -> str:
    items = ["NULL" if value is None else str(value) for value in values]
    return f"{items[0]}::INT" if len(items) == 1 else f"([{', '.join(items)}]::INT[])[{index} + 1]"


def _processes(space: Workspace, shifts: list[int]) -> list[int]:
    """Makes _processes and the macros rank_of and pid_of, and returns each source's first number in it."""
    rows: list[dict[str, Any]] = []
    firsts = []
    for number, facts in enumerate(space.sources):
        firsts.append(len(rows))
        working = []
        if facts.rows("activities"):
            working = space.rows(f"SELECT DISTINCT process FROM {_facts(space, facts, 'activities')}")
        for index, process in enumerate(facts.processes):
            rows.append(
                {
                    "process": len(rows),
                    "source": number,
                    "pid": process.pid,
                    "rank": process.rank,
                    "host": facts.host,
                    "autograd_tids": ",".join(map(str, process.autograd_tids)),
                    "working": (index,) in working,
                    "recorded_from_ns": shifts[number],
                    "recorded_to_ns": facts.recorded_ns and shifts[number] + facts.recorded_ns,
                }
            )
    told = [row["rank"] for row in rows if row["working"]]
    if None in told or len(set(told)) < len(told):
        for row in rows:
            row["rank"] = None
    following = max((row["rank"] + 1 for row in rows if row["working"] and row["rank"] is not None), default=0)
    for row in sorted(rows, key=lambda row: (not row["working"], row["source"], row["pid"] or 0)):
        if row["rank"] is None or not row["working"]:
            row["rank"], following = following, following + 1
    space.put_records(
        "_processes", rows, process=int, pid=int, rank=int, host=str, autograd_tids=str, working=bool,
        source=int, recorded_from_ns=int, recorded_to_ns=int,
    )  # fmt: skip
    for column in "rank", "pid":
        space.connection.execute(
            f"CREATE MACRO {column}_of(n) AS {_lookup([row[column] for row in rows] or [None], 'n')}"
        )
    return firsts or [0]


def _names(space: Workspace) -> None:
    """Makes _names, and _aliases for the kernels that ncu spells in another way than the trace."""
    timed: dict[int, dict[str, Any]] = {}
    profiled: dict[int, dict[str, Any]] = {}
    for facts in space.sources:
        if facts.rows("names"):
            for row in space.records(f"FROM {_facts(space, facts, 'names')}"):
                (profiled if facts.kind == "counters" else timed).setdefault(row["kernel_id"], row)
    spellings: dict[str, list[int]] = {}
    for kernel_id, row in timed.items() if profiled.keys() - timed.keys() else ():
        for spelling in {names.loose(row["name"]), names.loose(names.demangle(row["mangled_name"] or row["name"]))}:
            spellings.setdefault(spelling, []).append(kernel_id)
        if row["short_name"] != row["name"]:  # for `--print-kernel-base function`
            spellings.setdefault(row["short_name"], []).append(kernel_id)
    aliases = []
    for kernel_id in profiled.keys() - timed.keys():
        candidates = spellings.get(names.loose(profiled[kernel_id]["name"]), [])
        aliases += [{"kernel_id": kernel_id, "known_id": candidate} for candidate in candidates]
    space.put_records("_aliases", aliases, kernel_id=int, known_id=int)
    known = list((profiled | timed).values())
    space.put_records("_names", known, kernel_id=int, name=str, short_name=str, mangled_name=str)


_SAME_SHAPE = " AND ".join(f"coalesce(p.{column} = a.{column}, true)" for column in SHAPE_COLUMNS)
# Where a spelling fits several of the trace's kernels, the launch's shape may leave one.
_RESOLVE_PROFILES = f"""
CREATE TABLE _profiled AS
WITH ambiguous AS (SELECT * FROM _aliases QUALIFY count(*) OVER (PARTITION BY kernel_id) > 1),
shapes AS (
    SELECT DISTINCT kernel_id, {", ".join(SHAPE_COLUMNS)} FROM _activities
    WHERE kernel_id IN (SELECT known_id FROM ambiguous)
),
resolved AS (
    SELECT profile_id, min(known_id) AS known_id FROM _profiles p JOIN _aliases s USING (kernel_id)
    WHERE s.kernel_id NOT IN (SELECT kernel_id FROM ambiguous)
        OR EXISTS (FROM shapes a WHERE a.kernel_id = s.known_id AND {_SAME_SHAPE})
    GROUP BY ALL HAVING count(*) = 1
)
SELECT * EXCLUDE (known_id) REPLACE (coalesce(known_id, kernel_id) AS kernel_id)
FROM _profiles LEFT JOIN resolved USING (profile_id) ORDER BY profile_id
"""


@model(
    needs="",
    makes="_cards _sources _processes _activities _waits _ranges _marks _names _kernel_sums _profiled _counters _power"
    " _benchmarks _working",
)
def assemble(space: Workspace) -> None:
    _drop_repeats(space)
    sources = space.sources
    for facts in sources:
        space.findings += facts.findings

    aligned = clocks.align(sources, lambda facts: _collective_ends(space, facts))
    shifts = [clock.shift_ns for clock in aligned] or [0]
    space.put_records(
        "_sources",
        [asdict(facts) | asdict(aligned[n]) | {"source": n} for n, facts in enumerate(sources)],
        source=int, label=str, kind=str, host=str, epoch_ns=int, utc_offset_s=int, power_clock=str, shift_ns=int,
        method=str, correction_ns=int, error_ns=float,
    )  # fmt: skip

    gpus = cards.unify(sources, space.findings)
    chosen = cards.choose(gpus, space.options.gpus)
    numbers = {member: number for number, gpu in enumerate(gpus) for member in gpu.members}
    space.put_records(
        "_cards",
        [asdict(gpu.card) | {"gpu": n, "host": gpu.host, "chosen": n in chosen} for n, gpu in enumerate(gpus)],
        gpu=int, chosen=bool, host=str, uuid=str, name=str, compute_capability=str, sm_count=int, max_clock_hz=float,
        dram_bytes_per_s=float, l2_bytes=int, chip=str, ordinal=int,
    )  # fmt: skip
    # Ids that stand for something on one card are that thing's number spread over the cards.
    space.connection.execute(f"CREATE MACRO on_card(id, gpu) AS id::BIGINT * {max(1, len(gpus))} + coalesce(gpu, 0)")
    firsts = _processes(space, shifts)
    for macro, value in {
        "traced": any(facts.rows("activities") for facts in sources),
        "cut_start_ns": -(2**62) if space.options.start_ns is None else space.options.start_ns,
        "cut_end_ns": 2**62 if space.options.end_ns is None else space.options.end_ns,
    }.items():
        space.connection.execute(f"CREATE MACRO {macro}() AS {value}")

    def gpu(source: int) -> str:
        count = len(sources[source].cards) if sources else 0
        return _lookup([numbers.get((source, index)) for index in range(max(1, count))], "card") + " AS gpu"

    def moved(source: int, *times: str) -> str:
        shifted = "".join(f", {time} + {shifts[source]} AS {time}" for time in times)
        return f"REPLACE (process + {firsts[source]} AS process{shifted})"

    def profiles_before(source: int) -> int:
        return sum(facts.rows("profiles") for facts in sources[:source])

    rest = "* EXCLUDE (file_row_number)"
    rest_on_card = "* EXCLUDE (file_row_number, card)"
    times = "start_ns", "end_ns", "call_ns", "call_end_ns", "capture_ns"
    _union(
        space,
        "activities",
        lambda n, before: f"file_row_number + {before} AS activity_id, {gpu(n)}, {rest_on_card} {moved(n, *times)}",
    )
    _union(space, "ranges", lambda n, before: f"file_row_number + {before} AS range_id, {rest} {moved(n, *times[:2])}")
    _union(space, "waits", lambda n, _: f"{rest} {moved(n, *times[:2])}")
    _union(space, "marks", lambda n, _: f"{rest} {moved(n, 'time_ns')}")
    _union(space, "benchmarks", lambda n, before: f"file_row_number + {before} AS position, {gpu(n)}, {rest_on_card}")
    _union(space, "kernel_sums", lambda n, _: rest)
    _union(space, "power", lambda n, _: f"{n} AS source, {gpu(n)}, {rest_on_card}")
    _union(
        space,
        "profiles",
        lambda n, before: f"file_row_number + {before} AS profile_id, {n} AS source, {gpu(n)}, {rest_on_card}",
    )
    _union(space, "counters", lambda n, _: f"profile::BIGINT + {profiles_before(n)} AS profile_id, metric, value, unit")
    space.connection.execute(
        "CREATE TABLE _working AS SELECT process, gpu, min(start_ns) AS start_ns, max(end_ns) AS end_ns"
        " FROM _activities GROUP BY ALL"
    )
    _names(space)
    space.connection.execute(_RESOLVE_PROFILES)
