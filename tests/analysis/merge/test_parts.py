"""A job that is analysed in parts has the tables that it has when it is analysed whole."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from jobs import assert_same_tables, job
from kpipe import KpipeError
from kpipe.analysis import nodes
from kpipe.analysis.merge import parts
from kpipe.engine.declarations import Node
from pytorch_traces import TorchTrace
from support import FIXTURES, analyze, findings, mapping, value
from traces import MS, S, Trace, constant, power_log


@pytest.fixture
def both_ways(monkeypatch):
    """Analyse whole, and then with every trace as a part of its own. Compare the two, and return the second."""

    def compare(*inputs, **options):
        whole = analyze(*inputs, output="whole", **options)
        monkeypatch.setattr(parts, "ENOUGH_TRACES", 1)
        apart = analyze(*inputs, output="apart", jobs=1, **options)
        assert "joining launches" in apart.manifest["seconds"].keys() - whole.manifest["seconds"].keys()
        assert_same_tables(apart, whole)
        return apart

    return compare


def recorded_rank(name, rank):
    """A real recording as if from another GPU and host, with kernels that are a tenth shorter for each rank."""
    trace, power = Path(f"rank{rank}.sqlite"), Path(f"power{rank}.csv")
    trace.write_bytes(gzip.decompress((FIXTURES / f"{name}.sqlite.gz").read_bytes()))
    with closing(sqlite3.connect(trace)) as db, db:
        (uuid,) = db.execute("SELECT uuid FROM TARGET_INFO_GPU").fetchone()
        own = f"{rank:08}{uuid[8:]}"
        db.execute("UPDATE TARGET_INFO_GPU SET uuid = ?", [own])
        db.execute("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET end = end - (end - start) * ? / 10", [rank])
    power.write_text(gzip.decompress((FIXTURES / f"{name}.power.csv.gz").read_bytes()).decode().replace(uuid, own))
    return [trace, power]


def test_real_recordings_with_counters_power_and_lent_names(both_ways):
    ranks = [path for rank in range(2) for path in recorded_rank("gpt2", rank)]
    run = both_ways(ranks, FIXTURES / "gpt2.csv.gz", FIXTURES / "gpt2.pt.trace.json.gz", ranges="step")
    assert value(run, "SELECT count(DISTINCT rank) FROM modules WHERE energy_j > 0") == 2
    assert value(run, "SELECT count(*) FROM fixes") > 0


@pytest.mark.parametrize("cut", [{}, {"ranges": "forward"}, {"start": 2, "end": 3}, {"gpus": "1,2"}, {"step": "gemm"}])
def test_collectives_and_one_log_of_several_gpus(both_ways, cut):
    logs = [power_log(constant(300 + 50 * gpu), gpu=gpu).read_text().splitlines(keepends=True) for gpu in range(3)]
    Path("power.csv").write_text("".join([logs[0][0], *(line for log in logs for line in log[1:])]))
    run = both_ways(job(3, with_phases=True), "power.csv", **cut)
    assert value(run, "SELECT mean_power_w FROM summary WHERE gpu = 2") == pytest.approx(400, rel=0.05)


def test_pytorch_traces_number_their_operators_apart(both_ways):
    paths = []
    for rank in range(3):
        trace = TorchTrace(distributedInfo={"rank": rank}, host_name=f"node{rank}")
        for call in range(rank + 1):
            trace.operator("aten::mm", 100 * call, 20, [[64 << call, 64], [64, 64]]).launch("gemm", 100 * call + 1, 9)
        paths.append(trace.write(f"rank{rank}.json"))
    run = both_ways(paths)
    joined = "SELECT l.rank, sum(flops) FROM launches l JOIN operators USING (operator_id) GROUP BY 1"
    assert mapping(run, joined) == {0: 2 * 64**3, 1: 6 * 64**3, 2: 14 * 64**3}


def test_operators_that_share_a_kernel_keep_their_own_names(both_ways):
    paths = []
    for rank, names in enumerate([["aten::add", "aten::sub"], ["aten::sub"]]):
        trace = TorchTrace(distributedInfo={"rank": rank}, host_name=f"node{rank}")
        for call, name in enumerate(names):
            trace.operator(name, 100 * call, 20, [[64], [64]]).launch("add", 100 * call + 1, 9)
        paths.append(trace.write(f"rank{rank}.json"))
    named = "SELECT gpu, list(operator ORDER BY operator) FROM roofline GROUP BY gpu"
    assert mapping(both_ways(paths), named) == {0: ["aten::add", "aten::sub"], 1: ["aten::sub"]}


def unlike_ranks(gpus):
    """Each rank has one kernel from 1 s on, 10 ms after that of the one before. Only the last has a range."""
    paths = []
    for rank, gpu in enumerate(gpus):
        trace = Trace(gpus=[gpu], rank=rank)
        trace.kernel("work", S + 10 * rank * MS, (rank + 1) * MS)
        if rank == len(gpus) - 1:
            trace.range("evaluation", 0, 2 * S)
        paths.append(trace.write(f"rank{rank}.sqlite"))
    return paths


def test_ranks_that_share_a_gpu_stay_together(both_ways):
    run = both_ways(unlike_ranks([0, 1, 0, 2]))
    assert mapping(run, "SELECT gpu, busy_ns / 1e6, idle_ns / 1e6 FROM summary") == {0: (4, 19), 1: (2, 0), 2: (4, 0)}
    assert value(run, "SELECT median_ns FROM kernels") == 2.5 * MS


@pytest.mark.parametrize("cut", [{"ranges": "evaluation"}, {"start": 1.015}])
def test_a_cut_that_only_one_rank_meets(both_ways, cut):
    assert value(both_ways(unlike_ranks([0, 1, 2]), **cut), "SELECT rank FROM launches") == 2


@pytest.mark.parametrize("cut", [{"ranges": "absent"}, {"start": 9}, {"step": "absent"}])
def test_a_cut_that_no_rank_meets_is_refused(monkeypatch, cut):
    monkeypatch.setattr(parts, "ENOUGH_TRACES", 1)
    with pytest.raises(KpipeError, match=r"names no range|leave no GPU activity"):
        analyze(unlike_ranks([0, 1]), jobs=1, **cut)


def test_a_rank_without_gpu_work(both_ways):
    idle = Trace(gpus=[5], rank=5)
    idle.range("waiting", 0, S)
    run = both_ways(unlike_ranks([0, 1]), idle.write("rank0b.sqlite"))
    assert value(run, "SELECT host_ns FROM phases WHERE path = 'waiting'") == S
    assert "no_kernels" in " ".join(findings(run))


def test_a_new_query_sees_the_whole_job_unless_it_opts_into_parts(both_ways, monkeypatch):
    """Two ranks launch one kernel once each. A count by kernel is one row of 2, and not a row of 1 for each part."""
    counted = []

    def count(context):
        counted.append(context.connection.sql("SELECT count(*) FROM _events GROUP BY kernel_id").fetchall())

    monkeypatch.setattr(nodes, "PYTHON_NODES", [*nodes.PYTHON_NODES, Node("counting", count, ["_events"], [])])
    traces = [Trace(gpus=(rank,), rank=rank) for rank in range(2)]
    for rank, trace in enumerate(traces):
        trace.kernel("scale", S, MS, device=rank)
    both_ways([trace.write(f"rank{rank}.sqlite") for rank, trace in enumerate(traces)])
    assert counted == [[(2,)], [(2,)]]
