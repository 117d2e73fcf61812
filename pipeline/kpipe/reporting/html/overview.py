"""The data of the page's overview: all steps and the power, in as many buckets of time as a screen can resolve."""

from collections.abc import Sequence

from kpipe.core.database import Row
from kpipe.reporting.html.payload import Overview, StepBar, Timeline
from kpipe.reporting.html.scope import MAIN_CLASS, Scope, typed

_MOST_BUCKETS = 2400
# The steps that can be opened each have a bar of their own.
_STEPS = """
SELECT start_ns, duration_ns AS ns, kind, if(steady, {main}, class_id) AS class_key, class_name, energy_j,
    count(*) OVER bucket AS steps
FROM steps LEFT JOIN (SELECT class_id, name AS class_name FROM step_classes) USING (class_id) WHERE {where}
WINDOW bucket AS (PARTITION BY start_ns // {size}, if(list_contains(?::BIGINT[], start_ns), start_ns, NULL))
QUALIFY row_number() OVER (bucket ORDER BY duration_ns DESC, start_ns) = 1 ORDER BY start_ns
"""
_READINGS = """
WITH own AS (FROM power_samples WHERE {on_gpu}),
best AS (
    SELECT arg_min(signal, list_position(['sampled_power_w', 'instant_power_w', 'average_power_w'], signal)) AS power
    FROM own
),
bounded AS (SELECT *, least(abs(value), 1e18) AS bits FROM own)
SELECT signal = power AS is_power, avg(time_ns)::BIGINT AS time_ns,
    if(is_power, avg(value), max((is_power_capped(bits) OR is_too_hot(bits))::INT)) AS value
FROM bounded, best
WHERE signal IN (power, 'clock_events') AND time_ns BETWEEN {first} AND {last}
GROUP BY signal, power, time_ns // {size} ORDER BY 2
"""


def readings(scope: Scope, first_ns: int, last_ns: int, most: int) -> list[Row]:
    """Return the power and the clock's events of a stretch, as the means of at most so many buckets."""
    size = (last_ns - first_ns) // most + 1
    return scope.rows(_READINGS.format(on_gpu=scope.on_gpu, first=first_ns, last=last_ns, size=size))


def data(scope: Scope, summary: Row, opened: Sequence[Timeline]) -> Overview | None:
    """Return the overview, or None with neither steps nor power. Of the steps in one bucket, the longest is kept."""
    if not summary.get("span_ns"):
        return None
    first, last, most = summary["start_ns"], summary["end_ns"], scope.most(_MOST_BUCKETS)
    query = _STEPS.format(where=scope.where, size=summary["span_ns"] // most + 1, main=MAIN_CLASS)
    steps = typed(StepBar, scope.rows(query, [each["start_ns"] for each in opened]))
    found = readings(scope, first, last, most)
    power = [(row["time_ns"], round(row["value"], 1)) for row in found if row["is_power"]]
    events = [(row["time_ns"], row["value"]) for row in found if not row["is_power"]]
    if not steps and not power:
        return None
    return Overview(
        extent=(first, last), steps=steps, power=power, clock_events=events, limit_w=summary["power_limit_w"]
    )
