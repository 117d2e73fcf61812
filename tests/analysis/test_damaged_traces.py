"""Lost records, impossible times, missing ranks, merged traces and the cycles of one process."""

import json
from pathlib import Path

import pytest

from pytorch_traces import TorchTrace
from support import FIXTURES, analyze, cli, findings, mapping, row, rows, value
from traces import MS, US, S, Trace

CASES = FIXTURES / "cases"
KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"


def loop(trace=None, count=20, collective=False):
    """Steps of 4 ms, which launch three kernels of 1 ms and wait for them."""
    trace = trace or Trace()
    for step in range(count):
        now = S + step * 4 * MS
        for place, name in enumerate(["gemm", "gelu", "ncclDevKernel_AllReduce" if collective else "softmax"]):
            trace.kernel(name, now + 10 * US + place * MS, MS, call=now + place * US, call_ns=500)
        trace.call("cudaStreamSynchronize", now + 5 * US, now + 3 * MS + 12 * US)
        trace.range("step", now, now + 4 * MS - 1)
    return trace


def is_as_on_paper(run):
    found = row(run, "SELECT step_ns, step_busy_ns FROM summary")
    return found == pytest.approx({"step_ns": 4 * MS, "step_busy_ns": 3 * MS}, rel=0.02)


def test_lost_kernels_are_not_taken_for_idle_time():
    run = analyze(loop().write("trace.sqlite", f"DELETE FROM {KERNELS} WHERE rowid BETWEEN 17 AND 31"))
    assert is_as_on_paper(run)
    assert "15 launches" in findings(run)["records_lost"]
    assert value(run, "SELECT max(duration_ns) FROM idle") == MS
    assert value(run, "SELECT idle_ns FROM summary") == value(run, "SELECT sum(duration_ns) FROM idle")


def test_captured_and_queued_launches_are_not_lost():
    trace = loop()
    trace.call("cudaStreamBeginCapture", S + 3500 * US, S + 3501 * US)
    trace.call("cudaLaunchKernel", S + 3600 * US, S + 3601 * US)
    trace.call("cudaStreamEndCapture", S + 3700 * US, S + 3701 * US)
    trace.call("cuLaunchKernel", S + 8 * MS + 100, S + 8 * MS + 400)  # inside a call of the runtime
    trace.call("cudaLaunchKernel", 2 * S, 2 * S + US)
    run = analyze(trace.write())
    assert "records_lost" not in findings(run)
    assert rows(run, "FROM steps WHERE kind = 'incomplete'") == []


@pytest.mark.parametrize(
    "damage",
    ['"end" = "end" + 900000000', 'start = 0, "end" = 0', 'start = start - 5000000000, "end" = "end" - 5000000000'],
)
def test_an_impossible_time_is_left_out(damage):
    run = analyze(loop().write("trace.sqlite", f"UPDATE {KERNELS} SET {damage} WHERE rowid = 29"))
    assert is_as_on_paper(run)
    assert "1 activity" in findings(run)["bad_timestamps"]
    assert value(run, "SELECT span_ns FROM summary") == 79 * MS


def test_a_missing_rank_is_named_and_gets_no_false_fix():
    traces = [loop(Trace(gpus=[rank], rank=rank), collective=True).write(f"r{rank}.sqlite") for rank in (0, 1, 3)]
    run = analyze(*traces)
    assert "4 ranks, 1 left no trace here: 2." in findings(run)["ranks_missing"]
    assert "all ranks" in cli("whatif", run.path, "--fix=overlap_communication", status=1).stderr


def test_the_last_rank_is_missed_too_where_the_job_says_its_size():
    paths = [
        TorchTrace(distributedInfo={"rank": rank, "world_size": 3}).launch("k", 10, 5 + rank).write(f"{rank}.json")
        for rank in (0, 1)
    ]
    assert "here: 2." in findings(analyze(*paths))["ranks_missing"]


def test_merged_ranks_keep_their_gpus_and_ranks():
    run = analyze(CASES / "merged-ranks-a.json")
    assert mapping(run, "SELECT rank, gpu FROM ranks") == {0: 0, 1: 1}


def test_a_merge_that_cannot_be_undone_is_refused():
    events = json.loads((CASES / "two-cycles-a.json").read_text())["traceEvents"]
    Path("merged.json").write_text(json.dumps({"traceEvents": events + [each | {"pid": 9} for each in events]}))
    assert "merged from several traces" in cli("analyze", "merged.json", status=1).stderr


def test_the_cycles_of_one_process_are_one_rank_with_no_idle_time_between():
    run = analyze(CASES / "two-cycles-a.json", CASES / "two-cycles-first-a.json")
    found = row(run, "SELECT step_ns, idle_ns, outside_ns FROM summary")
    assert found["step_ns"] == pytest.approx(2 * MS, rel=0.05)
    assert found["idle_ns"] < 3 * MS < 380 * MS < found["outside_ns"]
    assert value(run, "SELECT count(*) FROM ranks") == 1
    assert "unrelated_traces" not in findings(run)


@pytest.mark.parametrize(
    "odd", [{"grid": "grid(64,)"}, {"bytes": [1]}, {"Group size": {"a": 1}}, {"Collective name": 3}]
)
def test_one_odd_argument_costs_only_itself(odd):
    trace = TorchTrace().operator("aten::mm", 0, 20, [[4, 8], [8, 2]], **odd).launch("gemm", 5, 10)
    assert value(analyze(trace.write()), "SELECT flops FROM operators") == 2 * 4 * 8 * 2


def test_shared_memory_and_copies_of_pytorchs_newer_exports():
    trace = TorchTrace(deviceProperties=[{"id": 0, "name": "NVIDIA H200", "computeMajor": 9, "computeMinor": 0}])
    trace.launch("k", 10, 5, **{"shared memory": 49152})
    kinds = {"copy kind": "HtoD", "src kind": "pageable", "dst kind": "device"}
    trace.events.append({"ph": "X", "cat": "gpu_memcpy", "name": "Memcpy", "pid": 0, "ts": 30, "dur": 5, "args": kinds})
    run = analyze(trace.write())
    assert row(run, "SELECT static_shared_bytes, shared_bytes FROM launches") == {
        "static_shared_bytes": None,
        "shared_bytes": 49152,
    }
    assert value(run, "SELECT shared_bytes FROM kernel_details") == 49152
    assert mapping(run, "SELECT kind, pageable FROM transfers") == {"host_to_device": True}
    assert value(run, "SELECT peak_per_s FROM ceilings WHERE roof = 'dram'") == pytest.approx(4.8e12, rel=0.01)


def test_a_trace_that_jax_has_cut_short(monkeypatch):
    events = [
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "/device:GPU:0"}},
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": 1, "args": {"name": "Stream #1"}},
        *({"ph": "X", "name": "fusion", "pid": 1, "tid": 1, "ts": 10 * n, "dur": 5} for n in range(1, 51)),
    ]
    Path("jax.json").write_text(json.dumps({"traceEvents": events}))
    assert "records_lost" not in findings(analyze("jax.json", output="whole"))
    monkeypatch.setattr("kpipe.sources.pytorch.trace._MOST_EVENTS_OF_JAX", 50)
    assert "dropped" in findings(analyze("jax.json"))["records_lost"]


def host_log(name, watts, late_ms=0, header="timestamp, index, power.draw [W]", more=""):
    lines = [f"2026/05/06 08:00:{second:02}.{late_ms:03}, 0, {watts + second % 3}.00 W{more}" for second in range(31)]
    Path(name).write_text("\n".join([header, *lines, ""]))
    return name


def test_the_logs_of_two_hosts_are_not_averaged():
    run = analyze(host_log("a.csv", 199), host_log("b.csv", 399, late_ms=450))
    assert value(run, "SELECT sum(energy_j) FROM summary") == pytest.approx(30 * 600, rel=0.02)
    error = cli("analyze", loop().write(), "a.csv", "b.csv", status=1).stderr
    assert "a.csv and b.csv" in error


@pytest.mark.parametrize("heading", ["machine", "Pod Name", "node_id"])
def test_a_column_of_hosts_by_any_name(heading):
    header = f"timestamp, index, power.draw [W], {heading}"
    first, second = (Path(host_log(host, 200, 0, header, f", {host}")).read_text() for host in ("n1", "n2"))
    Path("both.csv").write_text(first + second.partition("\n")[2])
    assert "several hosts" in cli("analyze", "both.csv", status=1).stderr
