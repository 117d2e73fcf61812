"""Captures under the real nsys, of programs that use only NVTX."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import kpipe
from kpipe.capturing.process import cleanup
from support import KPIPE, analyze, cli, findings, mapping, needs_ncu, needs_nsys, value, wait_until

pytestmark = needs_nsys
QUICK = ["capture", "--no-counters", "--no-power", "--no-report", "-o", "run"]
INSTANCES = "SELECT path, instances FROM phases"
STEPS = """
import kpipe, os, pathlib, sys, time
for _ in range(20):
    with kpipe.annotate("step", items=3):
        pass
"""
WAITS = STEPS + "pathlib.Path('token').write_text(os.environ['KPIPE_CAPTURE']); time.sleep(120)"


def python(program, *arguments):
    return ["--", sys.executable, "-c", program, *arguments]


def test_arguments_and_streams_are_the_workloads_own():
    words = ["a b", "", "--no-power", "$HOME", "it's", '"x"', "%p", "é*"]
    program = (
        STEPS + "import json; print(json.dumps([sys.stdin.read(), *sys.argv[1:]])); print('aside', file=sys.stderr)"
    )
    result = cli(*QUICK[:-1], "100%p run", *python(program, *words), input="piped")
    assert json.loads(result.stdout.splitlines()[0]) == ["piped", *words]
    assert "aside" in result.stderr
    assert mapping("100%p run", "SELECT path, instances, items FROM phases") == {"step": (20, 60)}
    about_the_report = "raw_has_environment", "report_replaced"  # which it is depends on the machine's other processes
    assert set(findings("100%p run")) in [{"no_kernels", code} for code in about_the_report]


@pytest.mark.parametrize(("ending", "status"), [("sys.exit(7)", 7), ("os.abort()", 128 + signal.SIGABRT)])
def test_a_failed_workload_gives_its_status_and_a_partial_run(ending, status):
    cli(*QUICK, *python(STEPS + ending), status=status)
    assert kpipe.open("run").manifest["status"] == "partial"
    assert "--build" in findings("run")["workload_failed"]


def start_waiting():
    process = subprocess.Popen([*KPIPE, *QUICK, *python(WAITS)], stdin=subprocess.DEVNULL, start_new_session=True)
    wait_until(lambda: Path("token").exists() and Path("token").read_text())
    return process, Path("token").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_every_range_and_leaves_no_process(number):
    process, token = start_waiting()
    os.killpg(process.pid, number)
    os.killpg(process.pid, number)
    assert process.wait(90) == 128 + number
    assert mapping("run", INSTANCES) == {"step": 20}
    assert number.name in findings("run")["interrupted"]
    assert not cleanup.marked(token)


def test_after_kpipe_is_killed_analyze_completes_the_run():
    process, token = start_waiting()
    process.kill()
    process.wait()
    wait_until(lambda: not cleanup.marked(token))
    run = analyze("run")
    assert run.manifest["status"] == "partial"
    assert mapping(run, INSTANCES) == {"step": 20}


def test_timeout():
    cli(*QUICK, "--timeout=8", *python(WAITS), status=124)
    assert mapping("run", INSTANCES) == {"step": 20}


def test_capture_range_bounds_the_trace_and_the_workload_runs_on():
    program = STEPS + "with kpipe.annotate('wanted'), kpipe.annotate('inner'): time.sleep(0.2)\n"
    result = cli(*QUICK, "--capture-range", "wanted", *python(program + "time.sleep(1); print('the end')"))
    assert "the end" in result.stdout
    assert {path.rpartition("/")[2] for path in mapping("run", INSTANCES)} - {"wanted"} == {"inner"}


def test_a_capture_range_that_never_begins_is_an_error():
    cli(*QUICK, "--capture-range", "absent", *python(STEPS), status=1)
    assert "capture_range_unseen" in findings("run")


def test_duration_does_not_end_the_workload():
    program = STEPS + "time.sleep(6)\nwith kpipe.annotate('late'): os.system('/bin/echo the end')"
    assert "the end" in cli(*QUICK, "--duration=3", *python(program)).stdout
    assert mapping("run", INSTANCES) == {"step": 20}
    assert kpipe.open("run").manifest["status"] == "complete"


def test_children_are_captured():
    cli(*QUICK, "--", "sh", "-c", '"$@" & "$@"; wait', "-", *python(STEPS)[1:])
    assert mapping("run", "SELECT rank, instances FROM phases") == {0: 20, 1: 20}


def test_a_launchers_ranks_write_their_own_files_and_share_one_sampler(nvml):
    job = {"SLURM_JOB_ID": "5", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}
    command = [*KPIPE, "capture", "--no-report", *python(STEPS)]
    ranks = [subprocess.Popen(command, env=os.environ | job | {"SLURM_PROCID": str(rank)}) for rank in range(2)]
    assert [rank.wait(120) for rank in ranks] == [0, 0]
    (run,) = Path("reports").iterdir()
    assert sorted(path.stem for path in run.glob("raw/trace*")) == ["trace-rank0", "trace-rank1"]
    assert len(list(run.glob("raw/power*"))) == 1
    assert value(run, "SELECT sum(instances) FROM phases") == 40


def test_what_is_missing_is_skipped_unless_it_is_required(nvml):
    nvml.set("mismatch")
    arguments = ["capture", "--no-counters", "-o", "run"]
    assert "Reboot" in cli(*arguments, "--require=power", "--", "touch", "ran", status=1).stderr
    assert not Path("ran").exists()
    assert not Path("run").exists()
    cli(*arguments, *python(STEPS))
    assert "Reboot" in findings("run")["nvml_mismatch"]


def test_a_failed_build_stops_everything_and_names_the_library():
    build = """echo "a.cu: undefined reference to \\`cublasCreate_v2'"; false"""
    assert "add -lcublas" in cli(*QUICK, "--build", build, "--", "touch", "ran", status=1).stderr
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--", "no-such-program"], "no such program"),
        (["--nsys-arg=--no-such-flag", "--", "true"], "has no option --no-such-flag"),
        (["--timeout=soon", "--", "true"], "is no time"),
        (["--require=counters", "--", "true"], "contradicts"),
    ],
)
def test_mistakes_are_caught_before_anything_runs(arguments, cause):
    assert cause in cli(*QUICK, *arguments, status=1).stderr
    assert not Path("run").exists()


@needs_ncu
def test_dry_run_prints_both_commands():
    printed = cli(
        "capture", "--dry-run", "--range", "a,b", "--nsys-arg=--nvtx-domain-exclude=TSL", "--", "python", "my bench.py"
    ).stdout
    for part in "--cuda-graph-trace=node", "--sample=none", "--clock-control none", r"'a\,b/'", "python 'my bench.py'":
        assert part in printed
    assert not Path("reports").exists()
