-- The modules of every rank and GPU, with their figures for one step where there are steps.
-- There are none if most of the time has no names, since the weightiest modules may be among those that are missing.
SELECT rank, gpu, module_id, parent_id, path, class_name, time_share, energy_method AS method,
    coalesce(step_forward_ns, forward_ns) AS forward_ns, coalesce(step_backward_ns, backward_ns) AS backward_ns,
    if(step_forward_ns IS NULL, 1, step_energy_j / nullif(energy_j, 0)) AS part,
    part * energy_j AS energy_j, part * energy_low_j AS energy_low_j, part * energy_high_j AS energy_high_j
FROM modules WHERE NOT EXISTS (FROM findings WHERE code = 'names_scarce') ORDER BY module_id
