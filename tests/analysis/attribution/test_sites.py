"""Operators and modules. The figures for GPT-2 are those that came with its recordings."""

import pytest

from pytorch_traces import AUTOGRAD, TorchTrace
from support import FIXTURES, analyze, cli, findings, mapping, row, value
from traces import MS, US, S, Trace

GPT2 = {
    "GPT2MLP": (18_761_549, 29_040_700),
    "NewGELUActivation": (14_092_792, 20_119_989),
    "GPT2Attention": (4_229_562, 8_504_620),
    "LayerNorm": (1_029_216, 3_869_151),
}
NAMES = "gpt2.pt.trace.json.gz"
BACKWARD = "autograd::engine::evaluate_function: MulBackward0"


@pytest.fixture(scope="module")
def joined(analysed):
    return analysed("gpt2.sqlite.gz", "gpt2.csv.gz", "gpt2.power.csv.gz", NAMES)


def test_gpt2s_modules_have_their_forward_and_backward(analysed):
    found = mapping(analysed(NAMES), "SELECT class_name, sum(forward_ns), sum(backward_ns) FROM modules GROUP BY 1")
    assert {name: found[name] for name in GPT2} == GPT2


def test_lent_names_give_the_same_modules_with_joules(joined):
    found = mapping(joined, "SELECT class_name, sum(step_forward_ns), sum(step_backward_ns) FROM modules GROUP BY 1")
    for name, two_steps in GPT2.items():
        assert found[name] == pytest.approx([ns / 2 for ns in two_steps], rel=0.01)
    in_model = value(joined, "SELECT step_energy_j FROM modules WHERE parent_id IS NULL")
    assert 0.9 * 24.5 < in_model < 24.5
    assert (
        value(joined, "SELECT sum(duration_ns) FILTER (operator_id IS NOT NULL) / sum(duration_ns) FROM launches")
        > 0.98
    )


def test_a_lender_adds_no_launches(joined, analysed):
    totals = "SELECT count(*) AS launches, count(DISTINCT gpu) AS gpus, sum(duration_ns) AS ns FROM launches"
    assert row(joined, totals) == row(analysed("gpt2.sqlite.gz"), totals)


def test_the_screen_names_the_module(joined):
    screen = cli("show", joined.path, "--all", env={"COLUMNS": "120"}).stdout
    assert [line for line in screen.splitlines() if "NewGELUActivation ×4" in line and "44%" in line]
    assert "mul in NewGELUActivation" in screen


def test_another_programs_trace_lends_nothing():
    run = analyze(FIXTURES / "known_basic.sqlite.gz", FIXTURES / NAMES)
    assert "names_unmatched" in findings(run)
    assert value(run, "SELECT count(*) FROM operators") == 0


def _lending(warm_up_ms, step_ms):
    """Only the nsys trace has the kernel `other`, which takes so long before the first step and in each."""
    trace, lender = Trace(), TorchTrace().span("python_function", "nn.Module: Model_0", 0, 200)
    trace.kernel("other", S, warm_up_ms * MS)
    for start in range(3 * S, 4 * S, 50 * MS):
        trace.range("step", start - 900 * US, start - 10 * US)
        for number in range(10):
            trace.kernel(f"layer{number}", start + number * MS, MS, call=start - (800 - 50 * number) * US)
        trace.kernel("other", start + 10 * MS, round(step_ms * MS), call=start - 100 * US)
    for number in range(10):
        lender.operator("aten::mul", 10 + 10 * number, 8).launch(f"layer{number}", 11 + 10 * number, 1)
    return analyze(trace.write(), lender.write())


def test_a_warm_up_with_no_names_is_no_finding():
    run = _lending(warm_up_ms=1000, step_ms=0.1)
    assert not {"names_partial", "names_scarce"} & findings(run).keys()
    assert "Forward" in cli("show", run.path, "--all").stdout


def test_modules_are_not_shown_when_most_of_a_step_has_no_names():
    run = _lending(warm_up_ms=1, step_ms=30)
    assert "only 25% of the kernel time" in findings(run)["names_scarce"]
    assert "Forward" not in cli("show", run.path, "--all").stdout


def test_nvtx_ranges_fill_operators(analysed):
    run = analysed("train_shapes.sqlite.gz")
    product = row(run, "FROM operators WHERE name = 'aten::mm' AND shapes = '[[16384, 1024], [1024, 4096]]'")
    in_ranges = "SELECT count(*) FROM ranges WHERE name LIKE 'aten::mm, %sizes = [[16384, 1024], [1024, 4096]]%'"
    assert product["calls"] == value(run, in_ranges)
    assert product["flops"] == product["calls"] * 2 * 16384 * 1024 * 4096


def _two_modules():
    """Both forward operators have the sequence number 5, as when the first of them records no gradient."""
    trace = TorchTrace().span("python_function", "train.py(7): step", 0, 90)
    for start, module in (10, "First_0"), (50, "Second_0"):
        trace.span("python_function", f"nn.Module: {module}", start, 30)
        trace.span("python_function", "torch/nn/functional.py(9): linear", start + 1, 20)
        trace.operator("aten::mul", start + 2, 10, **{"Sequence number": 5}).launch("forward", start + 3, 1)
    trace.operator(BACKWARD, 100, 30, tid=AUTOGRAD, **{"Sequence number": 5})
    return trace.operator("aten::mul", 105, 10, tid=AUTOGRAD).launch("backward", 106, 7, tid=AUTOGRAD)


def test_backward_goes_to_the_last_forward_with_its_number():
    run = analyze(_two_modules().write())
    assert mapping(run, "SELECT path, backward_ns FROM modules") == {"First_0": 0, "Second_0": 7000}
    assert value(run, "SELECT DISTINCT location FROM launches") == "step() at train.py:7"


def test_an_arrow_outranks_the_number():
    run = analyze(_two_modules().arrow(12, 101).write())
    assert mapping(run, "SELECT path, backward_ns FROM modules") == {"First_0": 7000, "Second_0": 0}
