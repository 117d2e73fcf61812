-- One row per profile and metric.
--
-- Is empty without _counters.
CREATE TABLE counters (
    profile_id BIGINT, -- Row of `profiles`.
    metric VARCHAR,    -- ncu's name for it; its label where a details page gave no more.
    value DOUBLE,      -- In the base unit.
    unit VARCHAR       -- Such as ns, byte, byte/s, hz or %.
);

SELECT profile_id, metric, value, unit FROM _counters;
