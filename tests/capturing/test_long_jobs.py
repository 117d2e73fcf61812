"""A long job gets its answer while it runs. The real nsys traces PyTorch's CPU build."""

import signal
import subprocess
from pathlib import Path

import pytest

import kpipe
from kpipe.capturing import closing
from support import KPIPE, PYTORCH, cli, findings, needs_nsys, needs_pytorch

CAPTURE = ["capture", "--no-power", "--no-report", "--no-counters", "-o", "run"]
LOOP = """\
import os, subprocess, sys, time, torch
model = torch.nn.Linear(4, 1)
optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
deadline = time.monotonic() + float(sys.argv[1])
while time.monotonic() < deadline and not os.path.exists("enough"):
    model(torch.ones(2, 4)).sum().backward()
    optimiser.step()
    time.sleep(0.01)
subprocess.run(["sh", "-c", "cat > ended"], check=True)
sys.exit(int(sys.argv[2]))
"""


@pytest.fixture(autouse=True)
def program():
    Path("loop.py").write_text(LOOP)


def until_the_screen(*arguments, **options):
    command = [*KPIPE, *CAPTURE, "--", PYTORCH, "loop.py", *arguments]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options)
    assert any(line.startswith("Next:") for line in process.stdout)
    assert not Path("ended").exists()
    return process


@needs_pytorch
@needs_nsys
@pytest.mark.parametrize("nsys", ["nsys", "/absent"])
def test_the_screen_comes_once_and_the_program_runs_on_to_its_own_status(monkeypatch, nsys):
    if nsys == "/absent":
        monkeypatch.setenv("KPIPE_NSYS", nsys)
    process = until_the_screen("3600", "7")
    assert "trace_closed" in findings("run")
    Path("enough").touch()
    assert "Next:" not in process.communicate("typed late")[0]
    assert (process.returncode, Path("ended").read_text()) == (7, "typed late")
    assert "after the trace was closed" in findings("run")["workload_failed"]


@needs_pytorch
@needs_nsys
def test_a_signal_after_the_screen_reaches_the_program():
    process = until_the_screen("3600", "0", start_new_session=True)
    process.send_signal(signal.SIGTERM)
    process.communicate()
    assert process.returncode == 128 + signal.SIGTERM
    assert kpipe.open("run").manifest["status"] == "complete"


@needs_pytorch
@needs_nsys
def test_stop_ends_it():
    cli(*CAPTURE, "--stop", "--", PYTORCH, "loop.py", "3600", "0")
    assert not Path("ended").exists()
    assert kpipe.open("run").manifest["status"] == "complete"


@needs_pytorch
@needs_nsys
def test_whole_traces_it_to_its_end():
    cli(*CAPTURE, "--whole", "--", PYTORCH, "loop.py", "12", "0")
    assert "trace_closed" not in findings("run")
    assert kpipe.open("run").manifest["passes"][0]["seconds"] > 12


def test_with_no_hook_only_the_seconds_count_in_which_the_gpu_works(monkeypatch):
    clock, busy = [0], [False]
    monkeypatch.setattr(closing.time, "monotonic", lambda: clock[0])
    watch, due_at = closing.Closing(Path(), "run", lambda: busy[0], pids_are_ours=True), []
    for clock[0] in range(1, 200):
        busy[0] = clock[0] > 100
        due_at += clock * watch.is_due()
    assert due_at[0] == 100 + closing.BUSY_S
