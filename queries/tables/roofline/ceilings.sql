-- One row per GPU and roof.
CREATE TABLE ceilings (
    gpu INTEGER,             -- The GPU.
    roof VARCHAR,            -- dram, issue (warp instructions), or a pipe such as fp32 or tensor_bf16.
    peak_per_s DOUBLE,       -- Dense peak: bytes, instructions or FLOPs a second.
    clock_hz DOUBLE,         -- SM clock that the peak assumes.
    source VARCHAR,          -- report, architecture (rate of one SM at this compute capability), datasheet (by name, where the trace does not say) or override (--peaks).
    attainable_per_s DOUBLE, -- What `kpipe calibrate` reached.
    rated_per_s DOUBLE       -- The dense FLOPs a second in the data sheet, which can assume a lower clock. MFU is against this, where it is known.
);

SELECT gpu, roof, peak AS peak_per_s, clock_hz, source, attainable AS attainable_per_s, rated AS rated_per_s
FROM _ceilings WHERE gpu IN (SELECT gpu FROM gpus) ORDER BY gpu, roof;
