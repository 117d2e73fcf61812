-- One row per reason for which torch.compile compiled a function again during a capture.
--
-- Is empty without _recompiles.
CREATE TABLE recompiles (
    function VARCHAR, -- Its name.
    location VARCHAR, -- Where it begins, or for a module of PyTorch's own the line that calls it.
    reason VARCHAR    -- The guard that failed, such as the size that has changed. Values other than numbers are left out.
);

FROM _recompiles;
