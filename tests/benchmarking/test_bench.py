"""Operator sweeps and power limits, against the stand-in for NVML."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import kpipe
import stand_ins
from kpipe.benchmarking.cases import expand
from support import cli, findings, mapping, needs_nsys, needs_sandbox, rows, value, wait_until

BENCH = [
    sys.executable,
    "-P",
    stand_ins.HERE / "operator_runner.py",
    "bench",
    "-o",
    "run",
    "--ops",
    "gemm",
    "--power-seconds=0.5",
]
BENCH += ["--shapes", "n=10000", "k=20000"]


def bench(*arguments, status=0):
    result = subprocess.run([*BENCH, *arguments], capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def test_with_no_limits_nothing_is_set(nvml):
    bench("m=1,512,2000000")
    assert mapping("run", "SELECT shape[:5], status, bound, sol_ns, power_limit_w, power_w FROM benchmarks") == {
        "m=1 n": ("ok", "memory", 400_000, 700, None),
        "m=512": ("ok", "compute", 500_000, 700, None),
        "m=200": ("out_of_memory", None, None, 700, None),
    }
    assert nvml.limit_w() is None


def test_a_sweep_measures_power_and_restores_the_limit(nvml):
    screen = bench("m=512", "--power-limits", "700", "500", "300")
    found = mapping("run", "SELECT power_limit_w, power_w, energy_j FROM benchmarks")
    expected = {700: (420, 0.42), 500: (300, 0.33), 300: (180, 0.45)}
    assert found == {limit: pytest.approx(values, rel=0.02) for limit, values in expected.items()}
    assert ["gemm", "500", "W"] in [line.split()[:3] for line in screen.splitlines() if "+10.0%" in line]
    assert (nvml.limit_w(0), nvml.limit_w(1)) == (700, None)


def test_the_limit_is_read_back(nvml):
    nvml.set("chassis")
    bench("m=512", "--power-limits", "500")
    assert mapping("run", "SELECT requested_limit_w, power_limit_w FROM benchmarks") == {500: 400}
    assert "limit_not_applied" in findings("run")


def test_range_and_permission_are_checked_before_any_work(nvml):
    assert "200 to 700 W" in bench("m=1", "--power-limits", "500", "100", status=1)
    nvml.set("unprivileged")
    assert "takes root" in bench("m=1", "--power-limits", "500", status=1)
    assert nvml.limit_w() is None
    assert not Path("run").exists()


def start_hanging(nvml):
    nvml.set("hang2")
    process = subprocess.Popen([*BENCH, "m=1,2", "--power-limits", "300"])
    wait_until((nvml.state / "hanging").exists)
    assert nvml.limit_w() == 300
    nvml.set("hang2", False)
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_restores_the_limit_and_resume_goes_on(nvml, number):
    process = start_hanging(nvml)
    process.send_signal(number)
    assert process.wait(60)
    assert nvml.limit_w() == 700
    (first,) = rows("run", "FROM benchmarks")
    assert "1 of 1" in bench("m=1,2", "--power-limits", "300", "--resume")
    assert [each == first for each in rows("run", "FROM benchmarks")] == [True, False]


def test_an_error_restores_the_limit(nvml):
    nvml.set("crash1")
    bench("m=1", "--power-limits", "300", status=1)
    assert nvml.limit_w() == 700


def test_after_a_kill_the_next_command_says_how_to_restore(nvml):
    process = start_hanging(nvml)
    assert "killed" not in cli("tables", "gpus", env=dict(os.environ)).stderr
    process.kill()
    process.wait()
    assert "-pl 700" in cli("tables", "gpus", env=dict(os.environ)).stderr
    (nvml.state / "limit0").write_text("700000")
    assert cli("tables", "gpus", env=dict(os.environ)).stderr == ""


@needs_nsys
@needs_sandbox
def test_a_capture_at_each_limit(nvml):
    show = ["--", "sh", "-c", 'cat "$STAND_IN/limit1"; echo']
    printed = cli("capture", "--no-counters", "--gpus=1", "-o", "run", "--power-limits", "600", "300", *show).stdout
    for watts in 600, 300:
        assert f"{watts}000" in printed.splitlines()
        assert value(f"run-{watts}w", "SELECT power_limit_w FROM summary") == watts
    assert (nvml.limit_w(0), nvml.limit_w(1)) == (None, 700)


def test_flags_override_the_file_and_a_users_function_is_an_operator():
    Path("mine.py").write_text("def scale(dtype, n, factor=2): ...")
    Path("grid.toml").write_text("[gemm]\nm = [1, 2]\nn = 3\nk = 4\n[scale]\nn = 9")
    cases = expand(["gemm", "mine.py:scale"], Path("grid.toml"), {"k": [5]}, ["float16"])
    assert [(case.name, case.dtype, case.shape_text) for case in cases] == [
        ("gemm", "fp16", "m=1 n=3 k=5"),
        ("gemm", "fp16", "m=2 n=3 k=5"),
        ("scale", "fp16", "n=9 factor=2"),
    ]
    with pytest.raises(kpipe.KpipeError, match="no chosen operator has 'q'"):
        expand(["gemm"], None, {"q": [1]}, [])
