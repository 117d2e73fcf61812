"""A made-up job of several ranks, and the comparison of two analyses of one job."""

import numpy as np

from traces import EPOCH, MS, S, Trace


def job(ranks, slow=1, skews=None, with_phases=False):
    """300 steps of 10 ms. A rank computes for 5 ms, the slow one for 8, and all leave the collective at 10 ms.

    Rank 0 computes for 1 ms more during it. Each rank's trace begins 1 ms after that of the one before.
    """
    paths = []
    for rank in range(ranks):
        epoch = EPOCH + rank * MS + (skews or {}).get(rank, 0)
        trace = Trace(gpus=[rank], host=f"node{rank // 2}", epoch=epoch, rank=rank)
        for start in range(S - rank * MS, 4 * S - rank * MS, 10 * MS):
            joins = trace.kernel("gemm", start, (8 if rank == slow else 5) * MS)
            trace.kernel("ncclDevKernel_AllReduce", joins, start + 10 * MS - joins, stream=9)
            if with_phases:
                trace.range("step", start - 2, start + 10 * MS - 3)
                trace.range("forward", start - 1, start + MS)
            if rank == 0:
                trace.kernel("add", start + 9 * MS, MS)
        paths.append(trace.write(f"rank{rank}.sqlite"))
    return paths


def assert_same_tables(one, other):
    """Sums may be made in another order. A work_id is any number, so rows are compared by the work that it names."""
    for table in one.tables:
        query = f"FROM {table} ORDER BY ALL"
        if "work_id" in one.sql(f"FROM {table} LIMIT 0").columns:
            work = "SELECT work_id, (gpu, kernel_id, launches, total_ns)::VARCHAR AS work FROM roofline"
            query = f"SELECT * EXCLUDE (work_id) FROM {table} LEFT JOIN ({work}) USING (work_id) ORDER BY ALL"
        ours, theirs = one.sql(query), other.sql(query)
        assert ours.schema == theirs.schema
        for column in ours.columns:
            if ours[column].dtype.is_float():
                np.testing.assert_allclose(ours[column], theirs[column], 1e-9, 1e-6, err_msg=f"{table}.{column}")
            else:
                assert ours[column].to_list() == theirs[column].to_list(), f"{table}.{column}"
