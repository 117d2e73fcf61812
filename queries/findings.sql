-- One row per thing that the user should know. Besides those of the readers and models, each file in findings/ is a
-- query that gives some.
CREATE TABLE findings (
    code VARCHAR,      -- What kind it is; stable between releases.
    severity VARCHAR,  -- error, warning or info.
    message VARCHAR,   -- What was found.
    remedy VARCHAR,    -- What to do about it.
    gpu INTEGER,       -- The card, where it concerns one.
    at_stake_ns BIGINT -- Time that it costs, where it costs time.
);

INSERT INTO findings BY NAME
SELECT DISTINCT * FROM _findings
ORDER BY list_position(['error', 'warning', 'info'], severity), at_stake_ns DESC NULLS LAST, code, gpu, message;
