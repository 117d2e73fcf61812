"""The gate judges by what each step took, and passes no runs that cannot be compared."""

import runpy

import pytest

import kpipe
from support import FIXTURES, ROOT, analyze, cli, stored_run
from traces import MS, US, S, Trace

KERNELS = [("a", 6 * MS, 100), ("b", 3 * MS, 100), ("c", MS, 100)]


def loop(name, kernels=KERNELS, count=150, stall=lambda step: 0, marked=True, **options):
    trace, now = Trace(), 0
    for step in range(count):
        began = now = now + stall(step)
        for kernel, duration, grid in kernels:
            trace.range(f"in {kernel}", now, now + duration) if marked else None
            now = trace.kernel(kernel, now, duration, grid)
        trace.range("step", began, now) if marked else None
    return analyze(trace.write(f"{name}.sqlite"), output=name, **options)


def test_rare_stalls_cannot_hide_behind_the_noise_that_they_make():
    loop("a"), loop("b", stall=lambda step: S * (step % 50 == 49))
    assert "The time of all steps rose by 200.0%" in cli("diff", "a", "b", "--fail-over=5%", status=3).stderr


def test_a_slower_kernel_fails_although_its_grid_changed():
    slower = [("a", 6 * MS, 100), ("b", 2500 * US, 100), ("c", 1500 * US, 101)]
    (failure,) = kpipe.diff(loop("a"), loop("b", slower), fail_over="5%").failures
    assert "The duration of c rose by 50.0%" in failure


@pytest.mark.parametrize("marked", [True, False])
def test_steps_that_a_cut_splits_do_not_count(marked):
    found = kpipe.diff(loop("a"), loop("b", marked=marked, start=0.1065, end=0.2035), fail_over="0%")
    assert (found.total["b_ns"], found.failures, found.warnings) == (10 * MS, [], [])


def test_a_real_run_equals_a_cut_of_itself(train):
    cut = analyze(FIXTURES / "train.sqlite.gz", start=13.3, end=13.5)
    found = kpipe.diff(train, cut, fail_over="5%")
    assert found.failures == []
    assert found.total["b_ns"] == pytest.approx(21.62 * MS, rel=0.02)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"kernels": [("x", MS, 1), ("y", MS, 1)]}, "no kernel in common"),
        ({"ranges": "in b"}, "cut differently"),
        ({"count": 1, "marked": False}, "Only A has steps"),
    ],
)
def test_runs_that_cannot_be_compared_get_a_warning_and_fail_a_gate(other, cause):
    loop("a"), loop("b", **other)
    assert cause in cli("diff", "a", "b").stderr
    assert "cannot be compared" in cli("diff", "a", "b", "--fail-over=5%", status=3).stderr


def test_a_limit_of_500_percent_is_pointed_out():
    run = loop("a", count=5)
    with pytest.warns(UserWarning, match="means 500%"):
        assert kpipe.diff(run, run, fail_over=5).failures == []


def test_items_are_compared_with_items():
    doubled = [(name, duration * 3 // 2, 2 * grid) for name, duration, grid in KERNELS]
    found = kpipe.diff(loop("a", items=10), loop("b", doubled, items=20))
    assert (found.per, found.total["a_ns"], found.total["b_ns"]) == ("item", MS, 750 * US)


def test_a_named_phase_is_compared_by_itself():
    found = kpipe.diff(loop("a", count=9), loop("b", [*KERNELS[:2], ("c", 2 * MS, 100)], count=9), step="in c")
    assert (found.step, found.total["a_ns"], found.total["b_ns"]) == ("in c", MS, 2 * MS)


def test_a_run_of_the_first_release_is_compared_by_its_steps_and_left_as_it_is():
    manifest = stored_run("900cd62") / "run.json"
    before = manifest.read_bytes()
    assert kpipe.diff(manifest.parent, manifest.parent, fail_over="0%").failures == []
    assert manifest.read_bytes() == before


def test_twenty_thousand_range_names():
    trace = Trace()
    for number in range(20_000):
        name = str(number).translate(str.maketrans("0123456789", "abcdefghij"))
        trace.range(f"request {name}", number * MS, trace.kernel("k", number * MS, MS))
    run = analyze(trace.write())
    assert len(kpipe.diff(run, run).phases) == 20_000


def test_planted_losses_fail_and_nothing_else_does(tmp_path):
    gate_fails = runpy.run_path(str(ROOT / "benchmarks" / "gate_rates.py"))["gate_fails"]
    failed = gate_fails(FIXTURES / "train.sqlite.gz", tmp_path, seed=100)
    assert failed == {"none": False, "uniform": True, "rare stalls": True, "one kernel": True}
