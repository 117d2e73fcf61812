"""What the charts show, cut down to what a screen can resolve however long the run is."""

from typing import Any

from kpipe.database import Connection
from kpipe.store.run import records

Row = dict[str, Any]

MOST_POINTS, MOST_PHASES, MOST_BARS, MOST_CARDS, LANES = 1500, 60, 20, 16, 3
BUCKETS = 2400  # of the time axis; fewer where there are many cards


def roofline(connection: Connection) -> Row:
    """Points, the roofs of their pipes, and for each phase the time that it spends at each point."""
    points = records(
        connection,
        "SELECT work_id, gpu, label, coalesce(category, 'range') AS category, pipe, intensity, flops_per_s, launches,"
        " duration_ns, total_ns, headroom_ns, efficiency, bound, note, work_source, peak_flops_per_s, peak_bytes_per_s"
        " FROM roofline WHERE intensity > 0 AND flops_per_s > 0 AND pipe IS NOT NULL ORDER BY total_ns DESC LIMIT ?",
        MOST_POINTS,
    )
    shares = records(
        connection,
        f"""
        WITH own AS (
            SELECT path, work_id, sum(ns) AS ns
            FROM (SELECT phase_id, work_id, sum(duration_ns) AS ns FROM launches GROUP BY ALL)
                JOIN phases USING (phase_id)
            WHERE work_id IN (SELECT unnest(?::BIGINT[])) GROUP BY ALL
        ),
        main AS (SELECT path FROM phases GROUP BY path ORDER BY sum(kernel_ns) DESC, path LIMIT {MOST_PHASES})
        SELECT main.path, work_id, sum(ns) AS ns FROM main JOIN own ON starts_with(own.path || '/', main.path || '/')
        GROUP BY ALL ORDER BY main.path
        """,
        [point["work_id"] for point in points],
    )
    phases: dict[str, list[list[int]]] = {}
    for share in shares:
        phases.setdefault(share["path"], []).append([share["work_id"], share["ns"]])
    roofs = dict.fromkeys((point["pipe"], point["peak_flops_per_s"], point["peak_bytes_per_s"]) for point in points)
    (placed,) = records(connection, "SELECT sum(total_ns) AS ns FROM roofline")
    return {
        "points": points,
        "roofs": [{"pipe": pipe, "flops": flops, "bytes": moved} for pipe, flops, moved in roofs if flops and moved],
        "phases": list(phases.items()),
        "share": sum(point["total_ns"] for point in points) / placed["ns"] if points else 0,
    }


def energy(connection: Connection) -> list[Row]:
    """Cards are summed. Their errors are mostly the model's, which they share, so the intervals add."""
    return records(
        connection,
        "SELECT label, sum(COLUMNS('^energy_(low_|high_)?j$')),"
        " 1e9 * sum(energy_j) / nullif(sum(time_ns), 0) AS power_w, sum(launches) AS launches,"
        " arg_max(method, energy_j) AS method FROM energy WHERE energy_j > 0 GROUP BY label ORDER BY 2 DESC LIMIT ?",
        MOST_BARS,
    )


def idle(connection: Connection) -> list[Row]:
    return records(
        connection,
        """
        SELECT coalesce(path, '(no range)') AS path, count(*) AS gaps, sum(duration_ns) AS total_ns,
            coalesce(sum(i.host_ns) FILTER (after_sync), 0) AS sync_ns,
            coalesce(sum(i.host_ns) FILTER (NOT after_sync), 0) AS host_ns, coalesce(sum(queued_ns), 0) AS queued_ns,
            coalesce(sum(duration_ns) FILTER (i.host_ns IS NULL), 0) AS unknown_ns
        FROM idle i LEFT JOIN phases USING (phase_id) GROUP BY ALL ORDER BY total_ns DESC LIMIT 12
        """,
    )


def _in_buckets(table: str, key: str) -> str:
    """The time of a table's intervals in each bucket."""
    return f"""
        SELECT gpu, bucket, {key} AS key,
            sum(least(end_ns, $first + (bucket + 1) * $size) - greatest(start_ns, $first + bucket * $size)) AS ns
        FROM (
            SELECT *, unnest(range((start_ns - $first) // $size, (end_ns - $first) // $size + 1)) AS bucket
            FROM {table} WHERE gpu IN (SELECT unnest($gpus))
        ) GROUP BY ALL
    """


def _lanes(rows: list[tuple[int, str, int]]) -> list[list[Any]]:
    """[depth, first bucket, bucket after the last, path] for the phase that fills most of each bucket."""
    time_in: dict[tuple[int, int], dict[str, int]] = {}
    for bucket, path, ns in rows:
        parts = path.split("/")
        for depth in range(min(LANES, len(parts))):
            times, above = time_in.setdefault((depth, bucket), {}), "/".join(parts[: depth + 1])
            times[above] = times.get(above, 0) + ns
    bars: list[list[Any]] = []
    for (depth, bucket), times in sorted(time_in.items()):
        path = max(times, key=times.__getitem__)
        if bars and bars[-1][0] == depth and bars[-1][2:] == [bucket, path]:
            bars[-1][2] += 1
        else:
            bars.append([depth, bucket, bucket + 1, path])
    return bars


_POWER = """
WITH best AS (
    SELECT gpu,
        arg_min(signal, list_position(['sampled_power_w', 'instant_power_w', 'average_power_w'], signal)) AS power
    FROM power_samples GROUP BY gpu
)
SELECT gpu, if(signal = power, 'power', signal), avg(time_ns) / 1e9,
    -- NVML's bits for the power cap and for heat
    if(signal = 'clock_events', max((least(abs(value), 1e18)::BIGINT & 228 <> 0)::INT), avg(value))
FROM power_samples JOIN best USING (gpu)
WHERE signal IN (power, 'clock_events') AND time_ns BETWEEN $first::BIGINT - $margin AND $last::BIGINT + $margin
GROUP BY gpu, signal, power, time_ns // $size ORDER BY 3
"""


def timeline(connection: Connection) -> Row | None:
    cards = records(connection, "FROM gpus JOIN summary USING (gpu) WHERE span_ns > 0 ORDER BY gpu LIMIT ?", MOST_CARDS)
    if not cards:
        return None
    first, last = min(card["start_ns"] for card in cards), max(card["end_ns"] for card in cards)
    size = (last - first) // min(BUCKETS, 4 * BUCKETS // len(cards)) + 1
    shown: dict[int, Row] = {
        card["gpu"]: {"gpu": card["gpu"], "limit": card["power_limit_w"], "power": [], "clock_events": [], "busy": []}
        for card in cards
    }
    axis = {"first": first, "size": size}
    readings = connection.execute(_POWER, axis | {"last": last, "margin": (last - first) // 20}).fetchall()
    for gpu, signal, seconds, value in readings:
        if gpu in shown:
            shown[gpu][signal].append([round(seconds, 6), round(value, 1)])

    scope = axis | {"gpus": list(shown)}
    gaps = {(gpu, bucket): ns for gpu, bucket, _, ns in connection.execute(_in_buckets("idle", "0"), scope).fetchall()}
    work = " UNION ALL ".join(
        f"SELECT gpu, start_ns, end_ns, phase_id FROM {t}" for t in ("launches", "transfers", "graphs")
    )
    in_phases = connection.execute(
        f"SELECT b.gpu, bucket, path, ns FROM ({_in_buckets(f'({work})', 'phase_id')}) b JOIN phases ON phase_id = key",
        scope,
    ).fetchall()
    for card in (card for card in cards if card["busy_ns"] is not None):
        mine = shown[card["gpu"]]
        for bucket in range((last - first) // size + 1):
            inside = min(card["end_ns"], first + (bucket + 1) * size) - max(card["start_ns"], first + bucket * size)
            mine["busy"].append(round(100 * max(0, inside - gaps.get((card["gpu"], bucket), 0)) / size))
        mine["lanes"] = _lanes([(bucket, path[:200], ns) for gpu, bucket, path, ns in in_phases if gpu == card["gpu"]])
    return {"first_s": first / 1e9, "last_s": last / 1e9, "bucket_s": size / 1e9, "cards": list(shown.values())}
