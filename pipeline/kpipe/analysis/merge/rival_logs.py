"""Tells two power logs that cannot be of one GPU from two parts of one log, where neither names the GPU."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kpipe.facts.model import Facts


def _readings(facts: Facts, gpu: int) -> pa.Table:
    with facts.path("power").open("rb") as file:
        return pq.read_table(file).filter(pc.field("gpu") == gpu)


def are_rivals(first: Facts, first_gpu: int, second: Facts, second_gpu: int) -> bool:
    """Say whether two logs read the same signal at the same time, and mostly with other results.

    The parts of one log either follow each other or repeat each other's rows.
    """
    ours, theirs = _readings(first, first_gpu), _readings(second, second_gpu)
    if not len(ours) or first.power_clock != second.power_clock:
        return False
    span, time = pc.min_max(ours["time_ns"]), pc.field("time_ns")
    meanwhile = theirs.filter((time > span["min"]) & (time < span["max"])).join(ours, "signal", join_type="left semi")
    others = meanwhile.join(ours, ["signal", "time_ns", "value"], join_type="left anti")
    return 2 * len(others) > len(meanwhile)
