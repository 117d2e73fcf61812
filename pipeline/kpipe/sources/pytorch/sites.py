"""Finds the operator, the modules and the user's function in which each launch and each wait was asked for.

A backward operator runs on another thread, outside all modules. It gets those of the forward operator that it undoes.
"""

import json

import numpy as np
import pyarrow as pa

from kpipe.core.arrays import NONE, Array, groups
from kpipe.core.database import Connection
from kpipe.core.errors import KpipeError
from kpipe.core.nesting import Stack
from kpipe.facts.schema import SYNCHRONISING_CALLS
from kpipe.sources.pytorch import frames

DEEPEST_MODULE = 200
_THREAD = "pid << 32 | tid"
# The calls that matter, each with the time halfway through it: old traces round their times to whole µs. Then the
# moments at which a thread's site may change.
_MOMENTS = f"""
SELECT position, {_THREAD}, (start_ns + end_ns) // 2 FROM calls
WHERE correlation_id IN (SELECT correlation_id FROM work) OR regexp_matches(name, '{SYNCHRONISING_CALLS}|Memcpy')
UNION ALL SELECT position, {_THREAD}, time_ns FROM edges
UNION ALL SELECT position, {_THREAD}, start_ns FROM memory
"""
_BACKWARD = (
    "kind = 'operator' AND (name LIKE 'autograd::engine::evaluate_function:%' OR regexp_matches(name, 'Backward\\d*$'))"
)
# The operators in which an allocation is worth naming are those around the ones that only allocate.
_MAKES_A_RESULT = "kind = 'operator' AND NOT regexp_matches(name, '^aten::(new_)?(empty|resize_)')"
# An arrow says where the forward operator was. In traces with no arrows it is the last with the same sequence number.
_FORWARD_OF = f"""
WITH backward AS (FROM spans WHERE {_BACKWARD}),
arrows AS (
    SELECT head.pid, head.tid, head.start_ns, tail.pid << 32 | tail.tid AS thread, tail.start_ns AS forward_ns
    FROM flows head JOIN flows tail USING (id, pid) WHERE tail.is_forward AND NOT head.is_forward
),
by_arrow AS (
    SELECT b.position, a.thread, a.forward_ns
    FROM backward b ASOF JOIN arrows a ON a.pid = b.pid AND a.tid = b.tid AND a.start_ns >= b.start_ns
    WHERE a.start_ns <= b.end_ns
),
by_number AS (
    SELECT b.position, f.pid << 32 | f.tid AS thread, f.start_ns AS forward_ns
    FROM backward b ASOF JOIN (FROM spans WHERE sequence IS NOT NULL AND NOT ({_BACKWARD})) f
        ON f.pid = b.pid AND f.sequence = b.sequence AND f.start_ns < b.start_ns
    WHERE b.position NOT IN (SELECT position FROM by_arrow)
)
SELECT position, thread, forward_ns FROM (FROM by_arrow UNION ALL FROM by_number) ORDER BY position
"""
_CALL_SITES = """
CREATE TABLE call_sites AS
WITH places AS (SELECT position, kind, location FROM spans JOIN locations USING (name))
SELECT l.position, l.operator, l.maker, l.backward, l.recomputed, l.modules::VARCHAR AS modules,
    own.location, model.location AS model_location
FROM located l LEFT JOIN places own ON own.position = l.frame
    LEFT JOIN (FROM places WHERE kind = 'library') model ON model.position = l.line
"""


class _Spans:
    """The spans of one sort that are open at any of some times, nested thread by thread."""

    def __init__(self, connection: Connection, condition: str, threads: Array, times: Array) -> None:
        """`innermost` answers for each time, and `parent` for each span. Both index `position`, or are NONE."""
        query = f"SELECT position, {_THREAD}, start_ns, end_ns FROM spans WHERE {condition}"
        position, thread, start, end = _arrays(connection, f"{query} ORDER BY start_ns, end_ns DESC, position")
        self.position = np.append(position, NONE)
        self.innermost, self.parent = np.full(len(times), NONE), np.full(len(position), NONE)
        spans_of = groups(thread)
        for key, asked in groups(threads).items():
            own = spans_of.get(key, asked[:0])
            in_order = np.sort(times[asked])
            own = own[np.searchsorted(in_order, start[own]) < np.searchsorted(in_order, end[own])]
            stack = Stack(own, start, end, max_depth=np.inf)
            self.innermost[asked], self.parent[own] = stack.at(times[asked]), stack.parents

    @property
    def found(self) -> Array:
        """The position in the trace of the innermost span at each time, or NONE."""
        return np.asarray(self.position[self.innermost])


def _arrays(connection: Connection, query: str) -> list[Array]:
    return [np.asarray(column) for column in connection.sql(query).fetchnumpy().values()]


def _module_chains(connection: Connection, modules: _Spans) -> pa.Array:
    """Return for each time the modules around it, as JSON.

    A module that a checkpoint runs again is outside its parents then, and keeps those that it had first.
    """
    query = "SELECT name FROM spans WHERE kind = 'module' ORDER BY start_ns, end_ns DESC, position"
    names = connection.sql(query).to_arrow_table()["name"].combine_chunks().dictionary_encode()
    instances = names.dictionary.to_pylist()
    is_used = np.zeros(len(modules.position), bool)
    is_used[modules.innermost] = is_used[modules.parent] = True

    chains: list[list[tuple[str, str]]] = []
    numbers: dict[tuple[int, int], int] = {}  # each chain's number, by its parent's number and its last instance
    first_chain: dict[int, int] = {}
    chain_of = np.full(len(modules.position), NONE)
    for span in np.flatnonzero(is_used[:-1]).tolist():
        instance, above = names.indices[span].as_py(), int(chain_of[modules.parent[span]])
        if above == NONE and instance in first_chain:
            chain_of[span] = first_chain[instance]
            continue
        if (above, instance) not in numbers:
            numbers[above, instance] = len(chains)
            outer = chains[above] if above != NONE else []
            if len(outer) == DEEPEST_MODULE:
                raise KpipeError(f"its modules are nested more than {DEEPEST_MODULE} deep, the limit")
            chains.append([*outer, frames.module(instances[instance], outer[-1][0] if outer else None)])
        chain_of[span] = numbers[above, instance]
        first_chain.setdefault(instance, numbers[above, instance])
    found = chain_of[modules.innermost]
    texts = pa.array([json.dumps(chain) for chain in chains], pa.string())
    return pa.DictionaryArray.from_arrays(pa.array(found, pa.int32(), mask=found == NONE), texts)


def find(connection: Connection) -> None:
    """Make the table call_sites: for each call and each edge, its operator's span, its modules and its places."""
    calls, threads, times = _arrays(connection, _MOMENTS)
    operator = _Spans(connection, "kind = 'operator'", threads, times).found
    backward = _Spans(connection, _BACKWARD, threads, times).found
    # An operator has a sequence number only while autograd records it, which a backward pass itself does not.
    recorded = _Spans(connection, f"kind = 'operator' AND sequence >= 0 AND NOT ({_BACKWARD})", threads, times).found

    # Modules and frames are looked up twice: at each call, and at the forward operator of those that have one.
    undoing, forward_threads, forward_times = _arrays(connection, _FORWARD_OF)
    has_forward = np.flatnonzero(np.isin(backward, undoing))
    forward = np.searchsorted(undoing, backward[has_forward])
    both = np.append(threads, forward_threads[forward]), np.append(times, forward_times[forward])

    def chosen(spans: _Spans) -> Array:
        """Return for each call which of its two lookups counts."""
        picks = np.arange(len(calls))
        finds_none = spans.innermost[has_forward] == NONE
        picks[has_forward[finds_none]] = len(calls) + np.flatnonzero(finds_none)
        return picks

    modules, functions = _Spans(connection, "kind = 'module'", *both), _Spans(connection, "kind = 'frame'", *both)
    has_libraries = connection.sql("FROM spans WHERE kind = 'library' LIMIT 1").fetchall()
    lines = _Spans(connection, "kind IN ('frame', 'library')", *both) if has_libraries else functions
    has_memory = connection.sql("FROM memory LIMIT 1").fetchall()
    located = pa.table(
        {
            "position": calls,
            "operator": operator,
            "maker": _Spans(connection, _MAKES_A_RESULT, threads, times).found if has_memory else operator,
            "backward": backward != NONE,
            "recomputed": (backward != NONE) & (recorded != NONE),
            "modules": _module_chains(connection, modules).take(chosen(modules)),
            "frame": functions.found[chosen(functions)],
            "line": lines.found[chosen(lines)],
        }
    )
    connection.register("located", located)
    placed = connection.sql("SELECT DISTINCT name FROM spans WHERE kind IN ('frame', 'library')")
    names = [name for (name,) in placed.fetchall()]
    described = {"name": names, "location": [frames.location(name) for name in names]}
    connection.register("locations", pa.table(described, pa.schema(dict.fromkeys(described, pa.string()))))
    connection.execute(_CALL_SITES)
    connection.unregister("located")
