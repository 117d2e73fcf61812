"""A PyTorch trace that a capture made in a second start of the program, with its figures."""

import gzip
import json
from pathlib import Path

import pytest

from pytorch_traces import TorchTrace
from support import FIXTURES, analyze, findings, mapping, row, value


def _as_operator_pass(**figures):
    trace = json.loads(gzip.decompress((FIXTURES / "gpt2.pt.trace.json.gz").read_bytes()))
    Path("operators.json").write_text(json.dumps(trace | {"kpipe": figures}))
    return analyze(FIXTURES / "gpt2.sqlite.gz", "operators.json")


def test_the_passes_timing_is_the_plain_step():
    run = _as_operator_pass(recorded_steps=2, step_ns=40e6, peak_memory_bytes=123)
    assert row(
        run, "SELECT plain_step_ns AS ns, plain_step_method AS method, peak_memory_bytes AS peak FROM summary"
    ) == {
        "ns": 40e6,
        "method": "measured",
        "peak": 123,
    }


@pytest.mark.parametrize(("recorded_steps", "step_ns"), [(1, 40e6), (2, 20e6), (2, 60e6)])
def test_a_timing_of_other_steps_or_one_that_cannot_be_is_not_used(recorded_steps, step_ns):
    run = _as_operator_pass(recorded_steps=recorded_steps, step_ns=step_ns)
    assert value(run, "SELECT plain_step_method FROM summary") == "corrected"


def _steps_with_a_wait(count, named):
    trace = TorchTrace(kpipe={"recorded_steps": count}) if named else TorchTrace()
    for start in range(0, 1000 * count, 1000):
        for number in range(10):
            trace.launch(f"kernel{number}", start + 10 + 50 * number, 45)
        trace.span("cuda_runtime", "cudaStreamSynchronize", start + 480, 40, correlation=10**6 + start)
        if named:
            trace.span("user_annotation", "kpipe::line train.py:5", start, 470)
            trace.span("user_annotation", "kpipe::module GELU h.3.act", start + 5, 20)
            trace.span("user_annotation", "kpipe::line train.py:6", start + 470, 100)
    return trace.write(f"{named}.json")


def test_a_wait_and_each_launch_get_their_line():
    run = analyze(_steps_with_a_wait(30, named=False), _steps_with_a_wait(2, named=True))
    assert mapping(run, "SELECT location, count(*) FROM launches GROUP BY 1") == {"train.py:5": 300}
    assert mapping(run, "SELECT location, count(*) FROM synchronisations GROUP BY 1") == {"train.py:6": 30}
    assert mapping(run, "SELECT path, class_name, launches FROM modules") == {"h.3.act": ("GELU", 30)}
    assert "comes from train.py:6" in findings(run)["sync_in_step"]
