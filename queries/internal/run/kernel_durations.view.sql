-- For each kernel: how often it took each duration. An exact median over all ranks needs no more than this.
--
-- Runs in parts.
SELECT kernel_id, duration_ns, count(*) AS launches FROM _events WHERE kind = 'kernel' GROUP BY ALL
