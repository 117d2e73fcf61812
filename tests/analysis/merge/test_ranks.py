"""Jobs of several ranks: clocks, communication, and analysing them on a Dask cluster."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from jobs import assert_same_tables, job
from kpipe import KpipeError
from kpipe.reporting.finding_words import folded
from support import analyze, cli, findings, mapping, needs_package, value, wait_until
from traces import MS, S, Trace, constant, power_log


def test_hidden_exposed_and_waiting():
    run = analyze(job(3)[::-1], power_log(constant(400), gpu=2))
    times = "SELECT rank, hidden_ns / 300e6, exposed_ns / 300e6, wait_ns / 300e6, is_straggler FROM ranks"
    assert mapping(run, times) == {0: (1, 4, 3, False), 1: (0, 2, 0, True), 2: (0, 5, 3, False)}
    assert mapping(run, "SELECT gpu, host FROM gpus") == {0: "node0", 1: "node0", 2: "node1"}
    assert mapping(run, "SELECT rank, wait_energy_j FROM ranks") == {0: None, 1: None, 2: pytest.approx(360, rel=0.02)}
    assert "Rank 1 comes last to 300 of 300" in findings(run)["straggler"]


def test_the_phase_in_which_a_straggler_falls_behind():
    """Rank 1's forward pass takes 3 ms longer. Rank 2 waits that long at 400 W."""
    run = analyze(job(3, with_phases=True), power_log(constant(400), gpu=2))
    said = findings(run)["straggler"]
    assert "3.00 ms a step" in said
    assert "together they draw 1.20 J meanwhile" in said
    assert "in step/forward, which takes 3.00 ms longer" in said


def test_a_straggler_falls_behind_in_the_phase_that_holds_the_collective():
    """Every rank's backward pass lasts 9 ms. Rank 1 computes for 7 of those, and the others for 4."""
    paths = []
    for rank in range(3):
        trace = Trace(gpus=[rank], rank=rank)
        for start in range(S, 2 * S, 10 * MS):
            trace.range("step", start - 2, start + 10 * MS - 3)
            trace.range("backward", start + MS - 1, start + 10 * MS - 4)
            joins = trace.kernel("wgrad", trace.kernel("gemm", start, MS), (7 if rank == 1 else 4) * MS)
            trace.kernel("ncclDevKernel_AllReduce", joins, start + 10 * MS - joins)
        paths.append(trace.write(f"rank{rank}.sqlite"))
    assert "in step/backward, which takes 3.00 ms longer" in findings(analyze(paths))["straggler"]


def test_every_rank_gains_what_tracing_cost_the_straggler():
    """Rank 1's host sets the pace with 100 launches a step. Tracing added 5 µs to each, so all take 9.5 ms, not 10."""
    paths = []
    for rank in range(2):
        trace = Trace(gpus=[rank], rank=rank)
        for start in range(S, 2 * S, 10 * MS):
            joins = start + (8 if rank else 5) * MS
            for launched in range(start, joins, 80_000 if rank else 5 * MS):
                trace.kernel("add", launched, 10_000 if rank else 5 * MS)
            trace.kernel("ncclDevKernel_AllReduce", joins, start + 10 * MS - 1000 - joins)
            trace.call("cudaDeviceSynchronize", joins + 1, start + 10 * MS - 500)
        paths.append(trace.write(f"rank{rank}.sqlite"))
    plain_ms = mapping(analyze(paths), "SELECT gpu, plain_step_ns / 1e6 FROM summary")
    assert plain_ms == pytest.approx({0: 9.5, 1: 9.5}, abs=0.02)


def test_ranks_in_lockstep_on_one_host_are_not_taken_for_one_trace():
    paths = []
    for rank in range(2):
        trace = Trace(gpus=[rank])
        trace.kernel("gemm", S, MS)
        paths.append(trace.write(f"rank{rank}.sqlite"))
    assert mapping(analyze(paths), "SELECT gpu, busy_ns FROM summary") == {0: MS, 1: MS}


def test_the_screen_of_a_large_job_shows_the_typical_rank_and_the_straggler():
    run = analyze(job(12, slow=7), power_log(constant(400), gpu=2))
    shown = cli("show", run.path)
    assert "straggler 7" in shown.stdout
    assert "typical" in shown.stdout
    assert shown.stdout.count("node") <= 3  # those two, and rank 0, which computes for longer
    assert shown.stderr.count("Rank 7 comes last") == 1


def test_the_screen_of_many_gpus_without_steps_shows_the_outlier():
    trace = Trace(gpus=range(10))
    for gpu in range(10):
        trace.kernel("gemm", S, (3 if gpu == 9 else 1) * MS, device=gpu)
    shown = cli("show", analyze(trace.write("job.sqlite")).path).stdout
    assert "outlier 9" in shown
    assert "typical 5" in shown
    assert "and 8 more" in shown


@pytest.mark.parametrize(("name", "ranks"), [("job.Rank_{}.sqlite", [0, 2, 10]), ("crank{}.sqlite", [0, 1, 2])])
def test_a_missing_trace_does_not_renumber_ranks_that_their_files_name(name, ranks):
    names = [name.format(number) for number in (0, 2, 10)]
    for gpu, each in enumerate(names):
        trace = Trace(gpus=[gpu])
        trace.kernel("gemm", S, MS)
        trace.write(each)
    assert mapping(analyze(names), "SELECT rank, trace FROM ranks") == dict(zip(ranks, names, strict=True))


def test_a_finding_of_many_gpus_is_said_once():
    found = [{"code": "capped", "gpu": gpu, "message": f"{gpu} is capped."} for gpu in (4, 0, 2)]
    alone = {"code": "straggler", "gpu": 2, "message": "2 is late."}
    said = [each["message"] for each in folded([*found, alone])]
    assert said == ["4 is capped. See `findings` for 2 other GPUs.", "2 is late."]


def test_collectives_align_a_host_whose_clock_is_off():
    run = analyze(job(4, skews={2: 37 * MS, 3: 37 * MS}))
    assert mapping(run, "SELECT rank, clock_method, clock_correction_ns FROM ranks") == {
        **dict.fromkeys([0, 1], ("wall_clock", 0)),
        **dict.fromkeys([2, 3], ("collectives", -37 * MS)),
    }
    assert value(run, "SELECT count(DISTINCT end_ns) FROM collectives") == 300


def test_one_unreadable_report_is_a_finding():
    paths = job(3)
    paths[1].write_bytes(paths[1].read_bytes()[:9000])
    run = analyze(paths, jobs=2)
    assert mapping(run, "SELECT rank, launches FROM ranks") == {0: 900, 2: 600}
    assert "rank1.sqlite" in findings(run)["unreadable_input"]


@needs_package("distributed")
def test_a_dask_cluster_that_loses_a_worker_gives_the_same_tables():
    from distributed import Client, LocalCluster

    paths = job(64, slow=40)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        workers = client.run(os.getpid)
        client.run(os.chdir, "/")

        def kill_one_midway():
            wait_until(lambda: len(list(Path().glob("there/.staging-*/scratch/*"))) >= 3)  # both are in a part
            os.kill(workers.popitem()[1], 9)

        (killer := threading.Thread(target=kill_one_midway)).start()
        there = analyze(paths, output="there", scheduler=cluster.scheduler_address)
        killer.join()
    here = analyze(paths, output="here")
    assert len(workers) == 1
    assert value(there, "SELECT rank FROM ranks WHERE is_straggler") == 40
    assert_same_tables(there, here)


@pytest.mark.slow
@needs_package("distributed")
def test_a_cluster_with_no_worker_is_named(monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr("kpipe.engine.workers.WORKERS_S", 1)
    options = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, pytest.raises(KpipeError, match="has had no worker"):
        analyze(job(2), scheduler=cluster.scheduler_address)


@pytest.mark.slow
@needs_package("distributed")
def test_the_scheduler_needs_no_kpipe():
    without_kpipe = "import sys; sys.modules['kpipe'] = None; from distributed.cli.dask_scheduler import main; main()"
    commands = [["-c", without_kpipe, "--port=0"], ["-m", "distributed.cli.dask_worker", "--no-nanny", "--nthreads=1"]]
    options = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0", "--scheduler-file=head.json"]
    processes = [subprocess.Popen([sys.executable, *command, *options]) for command in commands]
    try:
        wait_until(lambda: Path("head.json").exists() and Path("head.json").read_text().endswith("}"))
        run = analyze(job(3, slow=1), scheduler=json.loads(Path("head.json").read_text())["address"])
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert value(run, "SELECT rank FROM ranks WHERE is_straggler") == 1
