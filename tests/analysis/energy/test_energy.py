"""Totals, and energy by kernel against kernels that were measured alone and against a simulated sensor."""

import csv

import numpy as np
import pytest

from support import (
    FIXTURES,
    RECORDINGS,
    analyze,
    findings,
    mapping,
    needs_ncu,
    needs_nsys,
    needs_reference,
    row,
    rows,
    value,
)
from traces import MS, S, Trace, constant, power_log, sense, sense_by_averaging, steady

TOTAL = "SELECT energy_j FROM summary"


def scored(run):
    """The share of energy that is misplaced, how many intervals hold, and the widest among kernels that work."""
    with (FIXTURES / "mix_a.truth.csv").open() as file:
        truth = {each["short_name"]: float(each["energy_per_launch_j"]) for each in csv.DictReader(file)}
    found = [each for each in rows(run, "FROM energy") if each["short_name"] in truth]
    true = np.array([each["launches"] * truth[each["short_name"]] for each in found])
    joules, low, high = (np.array([each[c] for each in found]) for c in ("energy_j", "energy_low_j", "energy_high_j"))
    works = np.array([each["short_name"] != "spin_kernel" for each in found])
    assert len(found) == 5
    assert value(run, "SELECT sum(energy_j) FROM energy") == pytest.approx(value(run, TOTAL))
    return (
        np.abs(joules / joules.sum() - true / true.sum()).sum(),
        ((low <= true) & (true <= high)).sum(),
        np.maximum(high / joules - 1, 1 - low / joules)[works].max(),
        {each["method"] for each in found},
    )


def scene(name):
    files = [RECORDINGS / f"mix_a_{name}{ending}" for ending in (".nsys-rep", ".power.csv")]
    return pytest.param(files, marks=[needs_nsys, needs_reference], id=name)


@pytest.mark.parametrize(
    "files", [["mix_a_bursts.sqlite.gz", "mix_a_bursts.power.csv.gz"], scene("bursts"), scene("slow_loop")]
)
def test_kernels_that_the_sensor_can_tell_apart(analysed, files):
    misplaced, held, widest, methods = scored(analysed(*files))
    assert misplaced <= 0.04
    assert held >= 4
    assert widest <= 0.15
    assert methods == {"fitted"}


@needs_ncu
@pytest.mark.parametrize("files", [["mix_a_fast_loop.sqlite.gz", "mix_a_fast_loop.power.csv.gz"], scene("fast_loop")])
def test_a_fast_loop_needs_counters_and_says_so(analysed, files):
    _, held, _, methods = scored(analysed(*files))
    assert methods <= {"modelled", "time_share"}
    assert held >= 4
    assert "--replay" in findings(analysed(*files))["steady_mix"]
    misplaced, held, widest, methods = scored(analysed(*files, "mix_a.ncu-rep"))
    assert misplaced <= 0.1
    assert held >= 4
    assert widest <= 0.3
    assert methods == {"modelled"}


def simulate(seed):
    """Kernels of random power in bursts of random length, under a sensor and a warming GPU that the fit has no model
    of.
    """
    random = np.random.default_rng(seed)
    watts, longest_ms = random.uniform(150, 950, random.integers(3, 9)), random.choice([2, 10, 30, 100])
    trace, pieces, true, now = Trace(), [], np.zeros(len(watts)), S
    while now < 7 * S:
        kernel, duration = random.integers(len(watts) + 1), int(random.integers(1, 10 * longest_ms)) * MS // 10
        if kernel < len(watts):
            drawn_w = watts[kernel] * random.normal(1, 0.03) * (0.97 + 0.01 * now / S)
            pieces.append((now, trace.kernel(str(kernel), now, duration), drawn_w))
            true[kernel] += drawn_w * duration / S
        now += duration
    times, readings = sense_by_averaging(pieces, 130, random)
    log = [(0, "power_limit_w", 700), *((ns, "sampled_power_w", w) for ns, w in zip(times, readings, strict=True))]
    idle_ns = pieces[-1][1] - pieces[0][0] - sum(end - start for start, end, _ in pieces)
    return analyze(trace.write(), power_log(log)), true, true.sum() + 130 * idle_ns / S


def test_rows_sum_to_the_total_and_narrow_intervals_hold_what_was_drawn():
    held, fitted_margins = [], []
    for seed in range(16):
        run, true, total = simulate(seed)
        assert value(run, "SELECT sum(energy_j) FROM energy") == pytest.approx(value(run, TOTAL))
        assert value(run, TOTAL) == pytest.approx(total, rel=0.02)
        for each in rows(run, "FROM energy WHERE kind = 'kernel' ORDER BY name"):
            held.append(each["energy_low_j"] <= true[int(each["name"])] <= each["energy_high_j"])
            if each["method"] == "fitted":
                fitted_margins.append(each["energy_high_j"] / each["energy_j"] - 1)
    print(f"{sum(held)} of {len(held)} intervals hold; the fitted ones' median is ±{np.median(fitted_margins):.0%}")
    assert np.mean(held) >= 0.9
    assert len(fitted_margins) > len(held) / 2
    assert np.median(fitted_margins) < 0.12


def test_one_kernel_alone_is_measured():
    trace = steady()
    trace.range("decode", 0, 5 * S, items=600)
    run = analyze(trace.write(), power_log(constant(500)))
    assert mapping(run, "SELECT energy_j, method FROM energy WHERE kind = 'kernel'").popitem() == (
        pytest.approx(1500, rel=0.01),
        "measured",
    )
    assert row(run, "SELECT energy_per_item_j, energy_method FROM phases") == {
        "energy_per_item_j": pytest.approx(2.5, rel=0.01),
        "energy_method": "measured",
    }


def test_overlapping_activities_share_each_moment():
    trace = Trace()
    trace.kernel("a", S, 2 * S)
    trace.kernel("b", 2 * S, 2 * S, stream=8)
    trace.copy(3 * S, S, 10, stream=9)
    found = mapping(analyze(trace.write(), power_log(constant(400))), "SELECT name, energy_j FROM energy")
    assert found == pytest.approx({"a": 600, "b": 400, "(transfer)": 200, "(idle)": 0}, rel=0.02)


def test_long_copies_that_were_fitted_do_not_vouch_for_tiny_ones():
    trace, pieces = Trace(), []
    for start in range(S, 7 * S, 600 * MS):
        trace.range("load", start, start + MS)
        pieces.append((start, trace.copy(start, 200 * MS, 10**10), 250))
        pieces.append((start + 300 * MS, trace.kernel("work", start + 300 * MS, 200 * MS), 600))
        trace.range("flag", start + 550 * MS, start + 551 * MS)
        trace.copy(start + 550 * MS, 2000, 4)
    readings = zip(*sense(pieces, 130, np.random.default_rng(0)), strict=True)
    run = analyze(trace.write(), power_log((ns, "sampled_power_w", watts) for ns, watts in readings))
    assert mapping(run, "SELECT path, energy_method = 'fitted' FROM phases") == {"load": True, "flag": False}
    assert value(run, "SELECT energy_j FROM phases WHERE path = 'load'") == pytest.approx(10 * 0.2 * 250, rel=0.03)


def test_a_counter_that_resets_does_no_damage():
    log = [(ns, name, joules - 1500 * (ns >= 2 * S)) for ns, name, joules in constant(500) if name == "energy_j"]
    assert value(analyze(steady().write(), power_log(log)), TOTAL) == pytest.approx(1500, rel=0.01)


@pytest.mark.parametrize("step", [-3600 * S, -2 * S, 3600 * S])
def test_a_wall_clock_that_steps_does_no_damage(step):
    log = [(ns + step * (ns > 2 * S), name, reading) for ns, name, reading in constant(500)]
    run = analyze(steady().write(), power_log(log))
    assert value(run, TOTAL) == pytest.approx(1500, rel=0.01)
    assert "clock_stepped" in findings(run)


@pytest.mark.parametrize(
    ("log", "code", "joules"),
    [
        (constant(500, counter_watts=550), "sensors_disagree", 1500),
        (constant(500, counter_watts=900), "sensors_disagree", None),
        (constant(500, last=2 * S), "power_misses_trace", None),
        ([*constant(500), (-S, "compute_processes", 1)], "card_shared", 1500),
        (constant(500, idle_watts=450), "card_busy_elsewhere", None),
        ([*constant(500), (0, "mig_enabled", 1)], "card_shared", None),
    ],
)
def test_doubtful_totals_get_a_finding(log, code, joules):
    run = analyze(steady().write(), power_log(sorted(log)))
    assert code in findings(run)
    assert value(run, TOTAL) == (joules and pytest.approx(joules, rel=0.01))


def test_a_run_too_short_for_the_sensor_has_no_energy():
    trace = Trace()
    trace.kernel("k", S, 10 * MS)
    run = analyze(trace.write(), power_log(constant(500)))
    assert (value(run, TOTAL), rows(run, "FROM energy")) == (None, [])
    assert "too_short_for_sensor" in findings(run)


def test_another_gpus_log_is_not_used():
    run = analyze(steady().write(), power_log(constant(500), gpu=3))
    assert value(run, TOTAL) is None
    assert "power_other_card" in findings(run)


def test_the_power_cap_is_reported(train):
    assert "power_capped" in findings(train)
    assert value(train, "SELECT energy_j / 50 FROM phases WHERE path = 'step'") == pytest.approx(14.9, rel=0.02)
