"""Jobs of several ranks: clocks, communication, and analysing them on a Dask cluster."""

import os
import threading
from pathlib import Path

import pytest

from jobs import assert_same_tables, job
from support import analyze, findings, mapping, needs_package, value, wait_until
from traces import MS, constant, power_log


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
    assert "3.00 ms in a steady step" in said
    assert "1.20 J a step" in said
    assert "in step/forward, which takes 3.00 ms longer" in said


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
