"""Predictions, against what programs took before and after each change with no profiler."""

import csv
import json

import pytest

import kpipe
from support import FIXTURES, RECORDINGS, analyze, cli, needs_nsys, needs_reference, rows, value

CHANGES = FIXTURES / "changes"
QUESTIONS = {
    ("streams", "left_2x"): {"speedups": {"left": 2}},
    ("streams", "right_2x"): {"speedups": {"right": 2}},
    ("mlp_train", "tf32"): {"fixes": "tensor_cores"},
    ("resnet50_train", "no_sync"): {"no_sync": True},
    ("resnet50_train", "data_2x"): {"host_speedups": {"data": 2}},
    ("resnet18_infer", "graphs"): {"graphs": True},
    ("copy_train", "pinned"): {"fixes": "pin_memory"},
}


@pytest.fixture
def before(analysed):
    return lambda program: analysed(f"changes/{program}.sqlite.gz")


def truth(program, variant):
    table = csv.DictReader((CHANGES / "truth.csv").read_text().splitlines())
    return next(each for each in table if (each["program"], each["variant"]) == (program, variant))


@pytest.mark.parametrize(("program", "variant"), QUESTIONS)
def test_a_change_is_predicted(before, program, variant):
    found, true_ns = (
        kpipe.whatif(before(program), **QUESTIONS[program, variant]),
        1e6 * float(truth(program, variant)["step_ms"]),
    )
    assert found.after_ns == pytest.approx(true_ns, rel=0.02 if program == "streams" else 0.1)
    assert found.after_low_ns < true_ns < found.after_high_ns


@needs_nsys
@needs_reference
@pytest.mark.parametrize(("program", "variant"), QUESTIONS)
def test_its_joules_are_predicted_from_the_whole_recording(analysed, program, variant):
    run = analysed(RECORDINGS / f"changes/{program}.nsys-rep", RECORDINGS / f"changes/{program}.power.csv")
    found = kpipe.whatif(run, **QUESTIONS[program, variant])
    true_j = float(truth(program, variant)["step_j"])
    assert found.after_j == pytest.approx(true_j, rel=0.15)
    assert found.after_low_j < true_j < found.after_high_j


@pytest.mark.parametrize(
    ("program", "code"),
    {
        "mlp_train": "tensor_cores",
        "resnet50_train": "remove_sync",
        "resnet18_infer": "cuda_graphs",
        "copy_train": "pin_memory",
    }.items(),
)
def test_the_right_fix_is_among_the_first_two(before, program, code):
    assert {"code": code} in rows(before(program), "SELECT code FROM fixes WHERE position <= 2")


@needs_reference
def test_a_loader_that_is_too_slow_comes_first():
    run = analyze(RECORDINGS / "models" / "resnet_loader_bound.sqlite.gz")
    assert value(run, "SELECT code FROM fixes WHERE position = 1") == "host_work"
    assert "1. Feed the GPU faster" in cli("show", run.path).stdout


def test_only_the_longer_of_two_streams_matters(analysed):
    """`left` takes 4 ms beside `right`, which takes 3."""
    run = analysed("streams.sqlite.gz")
    for pattern, saved_ms in {"left=2": 1, "right=2x": 0, "right=0.5": -2}.items():
        found = json.loads(cli("whatif", run.path, "--speedup", pattern, "--format", "json").stdout)
        assert (found["before_ns"] - found["after_ns"]) / 1e6 == pytest.approx(saved_ms, abs=0.03)


def test_a_module_can_be_made_faster(analysed):
    """In PyTorch's trace of two steps, NewGELUActivation has these ns forward and backward. The GPU is the limit."""
    module_ns = (14_092_792 + 20_119_989) / 2
    found = kpipe.whatif(analysed("gpt2.sqlite.gz", "gpt2.pt.trace.json.gz"), speedups={"NewGELUActivation": 2})
    assert found.before_ns - found.after_ns == pytest.approx(module_ns / 2, rel=0.03)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--speedup", "lefft=2"], "The nearest are left"),
        (["--speedup", "left=0"], "a factor above 0"),
        (["--speedup", "left"], "NAME=1.5"),
        (["--host-speedup", "nowhere=2"], "names no phase"),
        (["--fix", "magic"], "cuda_graphs"),
        (["--fix", "pin_memory"], "does not apply"),
    ],
)
def test_a_question_that_makes_no_sense_gets_one_error(analysed, options, cause):
    assert cause in cli("whatif", analysed("streams.sqlite.gz").path, *options, status=1).stderr


def test_a_run_with_no_steps_is_refused(analysed):
    with pytest.raises(kpipe.KpipeError, match="no steps"):
        kpipe.whatif(analysed("known_basic.kern_sum.csv"), graphs=True)


def test_a_step_that_keeps_the_gpu_busy_is_not_told_to_use_graphs(analysed):
    assert rows(analysed("gpt2.sqlite.gz"), "FROM fixes WHERE code = 'cuda_graphs'") == []
