"""The ways in which a program dies for lack of memory, and those in which it lives on."""

from pathlib import Path

import pytest

import kpipe
from support import OLD_PYTHON, PYTORCH, findings, needs_old_python, needs_pytorch

pytestmark = pytest.mark.slow
PYTHONS = [
    pytest.param(PYTORCH, marks=needs_pytorch, id="new"),
    pytest.param(OLD_PYTHON, marks=needs_old_python, id="old"),
]

PROGRAM = """\
import multiprocessing, pathlib, sys, traceback, weakref, torch
def train(*rank):
    global batch
    model, kept = torch.nn.Linear(8, 8), torch.ones(2**24)
    optimiser, batch = torch.optim.SGD(model.parameters(), 0.1), weakref.ref(kept)
    for step in range(4):
        model(torch.ones(4, 8)).sum().backward()
        optimiser.step()
    raise torch.OutOfMemoryError("Tried to allocate 2.00 GiB. Of that, 1.00 GiB is allocated by PyTorch, and")
def report_and_exit(status):
    try:
        train()
    except Exception:
        traceback.print_exc()
        sys.exit(status)
def in_a_child(method):
    child = multiprocessing.get_context(method).Process(target=train)
    child.start()
    child.join()
    sys.exit(child.exitcode)
def go_on():
    try:
        report_and_exit(1)
    except SystemExit as request:
        status = request.code
    pathlib.Path("seen").write_text(f"{status} {batch()}")
if __name__ == "__main__":
    """


def capture(python, last_line, monkeypatch):
    monkeypatch.setenv("KPIPE_NSYS", "/absent")
    Path("train.py").write_text(PROGRAM + last_line)
    return kpipe.capture([python, "train.py"], output="run", counters=False, power=False, report=False)


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize(
    "last_line", ["report_and_exit(1)", "torch.multiprocessing.spawn(train)", "in_a_child('fork')"]
)
def test_an_error_that_a_launcher_catches_is_explained(python, last_line, monkeypatch):
    message = findings(capture(python, last_line, monkeypatch))["out_of_memory"]
    assert "at train.py:9, asking for 2.15 GB" in message
    assert "`kept` 67.1 MB" in message


@needs_pytorch
def test_a_program_that_expects_the_error_has_not_died_of_it(monkeypatch):
    assert "out_of_memory" not in findings(capture(PYTORCH, "report_and_exit(0)", monkeypatch))


@pytest.mark.parametrize("python", PYTHONS)
def test_a_program_that_catches_its_exit_gets_its_memory_back(python, monkeypatch):
    run = capture(python, "go_on()", monkeypatch)
    assert Path("seen").read_text() == "1 None"
    assert "out_of_memory" not in findings(run)
