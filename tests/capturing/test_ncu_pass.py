"""The plan and the course of the ncu pass. Stand-ins for the tools replay a real recording."""

import collections
import gzip
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import kpipe
from kpipe.analysis.attribution.kernel_patterns import choose_kernels
from kpipe.launchers import ncu_watch
from stand_ins import Nsight
from support import FIXTURES, analyze, cli, findings, needs_sandbox, rows, value
from traces import MS, Trace, ncu_csv

pytestmark = needs_sandbox
CAPTURE = ["capture", "--no-power", "--no-report", "-o", "run"]
TRAIN, KNOWN = FIXTURES / "train.sqlite.gz", FIXTURES / "known_basic.sqlite.gz"


def selected(tools, names):
    """The positions in a sequence of launches that ncu's options select, as they were seen to on a GPU."""
    _, _, _, name, invocation = tools.ncu_option("--kernel-id").split(":")
    seen, found = collections.Counter(), []
    for position in range(int(tools.ncu_option("--launch-skip-before-match")), len(names)):
        seen[names[position]] += 1
        if re.search(name, names[position]) and re.search(invocation, str(seen[names[position]])):
            found.append(position)
    return found[: int(tools.ncu_option("--launch-count"))]


def test_few_launches_cover_a_training_step(monkeypatch):
    tools = Nsight(monkeypatch, TRAIN, FIXTURES / "train.csv.gz")
    said = cli(*CAPTURE, "--", "true", input="data").stderr
    assert "again in a sandbox, under ncu" in said
    assert "from a repeating step of 303" in said
    assert tools.ncu_option("--clock-control") == "none"
    assert "stdin_not_replayed" in findings("run")
    launches = rows(
        "run", "SELECT mangled_name, profile_id FROM launches JOIN kernels USING (kernel_id) ORDER BY call_ns"
    )
    chosen = selected(tools, [each["mangled_name"] for each in launches])
    assert len(chosen) <= 303 / 2
    assert min(chosen) > 2 * 303  # after the warm-up
    header, units, *profiles = gzip.decompress((FIXTURES / "train.csv.gz").read_bytes()).decode().splitlines(True)
    Path("planned.csv").write_text("".join([header, units, *(profiles[launches[n]["profile_id"]] for n in chosen)]))
    run = analyze(TRAIN, "planned.csv", output="planned", ranges="step")
    assert value(run, "SELECT counter_share FROM summary") >= 0.95
    step_flops = value(run, "SELECT tensor_flops / 50 FROM phases WHERE path = 'step'")
    assert step_flops == pytest.approx(6_332_996_386_816, rel=0.005)


@pytest.mark.parametrize(("cut", "skipped"), [([], "2"), (["--start=0.04"], "4")])
def test_ncu_counts_only_the_launches_inside_the_range(monkeypatch, cut, skipped):
    trace = Trace()
    for start in range(0, 80 * MS, 10 * MS):
        trace.range("inner", start + MS, start + 2 * MS)
        trace.kernel("after", trace.kernel("k", trace.kernel("k", start, MS), 4 * MS), MS)
    tools = Nsight(monkeypatch, trace.write(), ncu_csv([("k", 4 * MS, 2, 1)]))
    cli(*CAPTURE, "--range=inner", *cut, "--", "true")
    options = [tools.ncu_option(flag) for flag in ("--nvtx-include", "--launch-skip-before-match", "--kernel-id")]
    assert options == ["inner/", skipped, "::regex:^(k)$:^(1)$"]


def test_invocations_are_numbered_across_processes(monkeypatch):
    trace = Trace()
    trace.kernel("k", trace.kernel("k", 0, MS), 5 * MS, pid=2)
    tools = Nsight(monkeypatch, trace.write(), ncu_csv([("k", MS, 2, 1)]))
    cli(*CAPTURE, "--", "true")
    assert tools.ncu_option("--kernel-id") == "::regex:^(k)$:^(1|2)$"


def test_events_that_nsys_could_not_import_make_the_run_partial(monkeypatch):
    tools = Nsight(monkeypatch, KNOWN)
    (tools.folder / "nsys.log").write_text("**** Errors occurred while processing the raw events. ****")
    cli(*CAPTURE, "--no-counters", "--", "true", status=1)
    assert "import_errors" in findings("run")
    assert kpipe.open("run").manifest["status"] == "partial"


def test_nccl_is_left_out(monkeypatch):
    trace = Trace()
    for step in range(5):
        trace.kernel("ncclDevKernel_AllReduce", trace.kernel("gemm", 10 * MS * step, MS), 5 * MS)
    tools = Nsight(monkeypatch, trace.write(), ncu_csv([("gemm", MS, 2, 1)]))
    cli(*CAPTURE, "--", "true")
    assert "^(gemm)$" in tools.ncu_option("--kernel-id")


def test_a_mistyped_kernel_costs_no_ncu_pass(monkeypatch):
    Nsight(monkeypatch, KNOWN)
    cli(*CAPTURE, "--kernel", "traid", "--", "true", status=1)
    assert "The nearest are triad" in findings("run")["filter_unmatched"]
    assert [each["tool"] for each in kpipe.open("run").manifest["passes"]] == ["nsys"]


def test_a_mistyped_range_keeps_the_trace(monkeypatch):
    Nsight(monkeypatch, KNOWN)
    cli(*CAPTURE, "--range", "maths", "--", "true", status=1)
    assert "The nearest are 'math'" in findings("run")["filter_unmatched"]
    assert value("run", "SELECT count(*) FROM launches") == 17


def test_busy_counters_leave_the_timings(monkeypatch):
    Nsight(monkeypatch, KNOWN, ncu_log=FIXTURES / "logs" / "ncu_counters_busy.log")
    assert "dcgmi" in cli(*CAPTURE, "--require=counters", "--", "touch", "ran", status=1).stderr
    assert not Path("ran").exists()
    cli(*CAPTURE, "--", "true")
    assert "dcgmi profile --pause" in findings("run")["counters_busy"]
    assert value("run", "SELECT count(*) FROM launches") == 17


def test_an_ncu_that_makes_no_progress_is_stopped(monkeypatch):
    tools = Nsight(monkeypatch, KNOWN, FIXTURES / "known_basic.csv.gz")
    (tools.folder / "hangs").touch()
    monkeypatch.setattr(ncu_watch, "STALL_S", 1)
    run = kpipe.capture([sys.executable, "-c", ""], power=False, report=False)
    assert "no progress" in findings(run)["counters_stopped"]
    assert value(run, "SELECT count(*) FROM profiles") == 17


KERNELS = [
    {
        "kernel_id": 1,
        "label": "add<float>",
        "short_name": "add",
        "name": "void add<float>(float *)",
        "mangled_name": "_Z1",
    },
    {"kernel_id": 2, "label": "add<int>", "short_name": "add", "name": "void add<int>(int *)", "mangled_name": "_Z2"},
    {"kernel_id": 3, "label": "addmm", "short_name": "addmm", "name": "addmm", "mangled_name": None},
]


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("add", [1, 2]),
        ("void add<float>(float *)", [1]),
        ("_Z2", [2]),
        ("mm", [3]),
        ("regex:int|mm", [2, 3]),
        ("*<float>", [1]),
    ],
)
def test_a_kernel_is_named_in_any_spelling(pattern, found):
    assert choose_kernels([SimpleNamespace(**kernel) for kernel in KERNELS], [pattern]) == found
