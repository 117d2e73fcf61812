-- Where does one pass through each phase spend its time?
SELECT rank, path, instances, launches / instances AS launches_each, busy_ns / instances / 1e6 AS busy_ms,
    idle_ns / instances / 1e6 AS idle_ms, energy_j / instances AS joules_each, energy_method
FROM phases WHERE busy_ns > 0 ORDER BY rank, path;
