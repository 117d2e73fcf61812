"""Finds which of the trace's steps make up a step of the trials.

The trials go by the hook's boundaries. So where the trace has a step for each of a GAN's two optimisers, a step of the
trials holds both.
"""

from bisect import bisect
from collections import Counter
from statistics import mode

from kpipe.engine.context import Context
from kpipe.facts.schema import Mark

TABLES = ["_steps", "_classes", "_marks"]
_FIRST = "SELECT process, gpu FROM _classes WHERE is_main ORDER BY ALL LIMIT 1"
_MARKS = f"""
SELECT DISTINCT time_ns FROM _marks SEMI JOIN ({_FIRST}) USING (process) WHERE key = '{Mark.STEP}' ORDER BY 1
"""
_STEPS = f"""
SELECT (first_call_ns + last_call_ns) // 2, c.name
FROM (FROM _steps SEMI JOIN ({_FIRST}) USING (process, gpu)) LEFT JOIN _classes c USING (class_id) ORDER BY step_id
"""


def _classes_between_marks(context: Context) -> list[tuple[str, ...]]:
    """Return the classes of the steps between each two boundaries, unless one of those steps is set aside."""
    marks = [time_ns for (time_ns,) in context.tuples(_MARKS)]
    held: list[list[str]] = [[] for _ in range(len(marks) + 1)]
    for time_ns, name in context.tuples(_STEPS):
        held[bisect(marks, time_ns)].append(name)
    traced = [number for number, names in enumerate(held) if names]  # the hook may mark more than the trace has
    return [tuple(names) for names in held[traced[0] + 1 : traced[-1]] if None not in names] if traced else []


def steps_by_class(context: Context, is_whole_cycle: bool) -> dict[str, float] | None:
    """Return how many steps of each class the usual step of the trials holds, or the mean one of a whole cycle.

    It is None if the trace lacks the hook's boundaries.
    """
    if not (held := _classes_between_marks(context)):
        return None
    timed = held if is_whole_cycle else [mode(held)]
    return {name: steps / len(timed) for name, steps in Counter(name for names in timed for name in names).items()}
