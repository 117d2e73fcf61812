-- For each GPU: its span, and how the time and energy inside it divide.
--
-- Runs in parts.
WITH totals AS (
    SELECT gpu, min(start_ns) AS start_ns, max(end_ns) AS end_ns,
        max(idle_to_ns) - min(idle_from_ns) AS idle_ns,
        max(idle_to_j) - min(idle_from_j) AS idle_j,
        coalesce(sum(duration_ns) FILTER (NOT overlapped), 0) AS alone_ns,
        sum(energy_j) AS busy_j,
        coalesce(sum(energy_j) FILTER (method = 'replayed'), 0) AS replayed_j,
        coalesce(sum(energy_j) FILTER (method = 'modelled'), 0) AS modelled_j,
        coalesce(sum(energy_j) FILTER (method = 'time_share'), 0) AS time_share_j,
        sum(energy_j * low_factor) AS low_j,
        sum(energy_j * high_factor) AS high_j
    FROM _tallies GROUP BY gpu
),
overlap_union AS (
    SELECT gpu, sum(added_ns) AS together_ns FROM (
        SELECT gpu, beyond(start_ns, end_ns, max(end_ns) OVER earlier) AS added_ns
        FROM _events WHERE overlapped
        WINDOW earlier AS (PARTITION BY gpu ORDER BY start_ns, end_ns ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    ) GROUP BY gpu
),
-- Work that a cut left out still ran inside the span.
left_out AS (
    SELECT gpu, sum(energy_j * inside) AS other_j, sum(energy_j * inside * low_factor) AS other_low_j,
        sum(energy_j * inside * high_factor) AS other_high_j, max(method) AS other_method
    FROM (
        SELECT e.*, ratio(least(e.end_ns, t.end_ns) - greatest(e.start_ns, t.start_ns), e.duration_ns) AS inside
        FROM (FROM _every_event WHERE NOT selected) e JOIN totals t USING (gpu)
    ) WHERE inside > 0 GROUP BY gpu
)
SELECT *, alone_ns + coalesce(together_ns, 0) AS busy_ns, busy_j + idle_j + coalesce(other_j, 0) AS energy_j
FROM totals LEFT JOIN overlap_union USING (gpu) LEFT JOIN left_out USING (gpu)
