"""Input past a stated limit is refused, and no pattern or formula can hang kpipe."""

from pathlib import Path

import pytest

import kpipe
from kpipe.analysis.roofline.formulas import own
from kpipe.analysis.roofline.formulas.inputs import Inputs
from pytorch_traces import TorchTrace
from support import analyze, cli, needs_package, value
from traces import MS, S, Trace

# Either takes Python's own regular expressions longer than anyone would wait, on this name.
NAME = "a" * 2000 + "!"
SLOW_PATTERNS = [".*.*.*.*.*.*gelu", r"(\w+)+x$"]


@pytest.fixture
def trace():
    trace = Trace()
    for step in range(5):
        trace.range("step", S + step * MS, trace.kernel(NAME, S + step * MS, MS))
    return trace.write()


@pytest.mark.parametrize("pattern", SLOW_PATTERNS)
def test_a_pattern_is_matched_in_linear_time(trace, pattern):
    Path("own.toml").write_text(f"mine = ['{pattern}']")
    run = analyze(trace, categories="own.toml")
    assert value(run, "SELECT category FROM kernels") == "other"
    assert "names no phase" in cli("whatif", run.path, f"--speedup={pattern}=2", status=1).stderr
    assert "matches no kernel" in cli("show", run.path, "--kernel", pattern, status=1).stderr


def test_a_lookahead_is_refused_by_name(trace):
    Path("own.toml").write_text("mine = ['a(?!b)']")
    assert "RE2" in cli("analyze", trace, "--categories=own.toml", status=1).stderr
    assert "RE2" in cli("show", analyze(trace).path, "--kernel", "a(?!b)", status=1).stderr


def test_modules_nested_too_deep():
    trace = TorchTrace()
    for depth in range(5000):
        trace.span("python_function", f"nn.Module: Block_{depth}", depth, 20_000 - 2 * depth)
    assert "more than 200 deep" in cli("analyze", trace.launch("k", 6000, 5).write(), status=1).stderr


def test_a_kernels_name_that_is_too_long():
    assert "the limit is 200,000" in cli("analyze", TorchTrace().launch("k" * 200_001, 10, 5).write(), status=1).stderr
    assert value(analyze(TorchTrace().launch("k" * 200_000, 10, 5).write()), "SELECT launches FROM kernels") == 1


def flops(formula):
    return own.evaluate("mine", {"flops": formula}, Inputs([[3, 4]], ["float"], [], [])).flops


def test_a_caret_is_a_power():
    assert flops("2 * elements[0]^2 + 1") == 289


@pytest.mark.parametrize(("formula", "cause"), [("3999999**3999999", "range"), ("-" * 990 + "1", "more than 100 deep")])
def test_a_formula_out_of_bounds(formula, cause):
    with pytest.raises(kpipe.KpipeError, match=cause):
        flops(formula)


@needs_package("psutil")
def test_an_agents_query_is_stopped_at_its_memory(trace):
    from kpipe.store import confined

    with pytest.raises(kpipe.KpipeError, match=r"(?i)memory"):
        confined.query(analyze(trace), "select repeat('x', 1000000 + range) from range(100000)", 100)
