-- For each phase: its energy. That is measured if it had the GPU to itself for stretches that the sensor resolves.
--
-- Runs in parts.
SELECT phase_id,
    sum_j + sum_idle_j AS joules,
    sum_share_ns >= 0.98 * (sum_window_ns - sum_idle_ns) AS is_alone,
    sum_window_ns / windows >= measurable_ns OR hull_ns >= measurable_ns AND sum_window_ns >= 0.95 * hull_ns AS is_resolved,
    -- Its edges cost a measured phase 1% more than the whole span.
    if(is_alone AND is_resolved, joules * (1 - margin - 0.01),
        narrowed(sum_j, sum_low_j, margin, sum_high_j - sum_j, over_j) + sum_idle_j * idle_low_factor) AS energy_low_j,
    if(is_alone AND is_resolved, joules * (1 + margin + 0.01),
        narrowed(sum_j, sum_high_j, margin, sum_j - sum_low_j, under_j) + sum_idle_j * idle_high_factor) AS energy_high_j,
    sum_j - idle_w * sum_share_ns / 1e9 AS energy_above_idle_j,
    CASE WHEN is_alone AND is_resolved AND joules IS NOT NULL THEN 'measured'
        ELSE weakest_method(sum_j, coalesce(sum_replayed_j, 0), coalesce(sum_modelled_j, 0), coalesce(sum_time_share_j, 0)) END AS energy_method
FROM _phase_rows LEFT JOIN _gpu_energy USING (gpu) LEFT JOIN _energy_doubt USING (gpu)
