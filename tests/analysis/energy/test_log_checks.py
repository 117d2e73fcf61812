"""A power log is checked before it is believed. The trace has 500 W from 1 s to 4 s, which is 1,500 J."""

import random
from pathlib import Path

import pytest

from kpipe.store import manifest
from support import analyze, findings, value
from traces import MS, S, Trace, constant, power_log, steady

TOTAL = "SELECT energy_j FROM summary"
LOG = [(ns, signal, reading) for ns, signal, reading in constant(500, last=9 * S) if signal != "energy_j"]


@pytest.mark.parametrize("shift", [2 * S, -3 * S])
def test_a_shifted_log_is_refused_with_the_offset_that_mends_it(shift):
    early = [(ns - 5 * S, signal, 700 if "limit" in signal else 100) for ns, signal, _ in LOG if ns < 5 * S]
    files = steady().write(), power_log([(ns + shift, *rest) for ns, *rest in early + LOG])
    run = analyze(*files)
    assert value(run, TOTAL) is None
    offset = float(findings(run)["power_unaligned"].rpartition("--power-offset ")[2].strip("`."))
    assert offset == pytest.approx(-shift / S, abs=0.03)
    assert value(analyze(*files, power_offset=offset), TOTAL) == pytest.approx(1500, rel=0.02)


def test_the_log_of_an_idle_gpu_is_refused():
    run = analyze(steady().write(), power_log(constant(100)))
    assert value(run, TOTAL) is None
    assert "power_does_not_rise" in findings(run)


def test_work_too_light_to_show_in_the_power_keeps_its_log():
    trace = Trace()
    trace.kernel("spin", S, 3 * S, grid=1)
    log = [(ns, "sampled_power_w", 75 if ns < 0 else 125) for ns in range(-3 * S, 5 * S, 20 * MS)]
    assert value(analyze(trace.write(), power_log(log)), TOTAL) == pytest.approx(375, rel=0.01)


def test_a_captures_own_log_is_never_taken_for_a_shifted_one():
    """The power jumps when the program opens the GPU, 5 s before its light work begins and adds only a little."""
    trace = Trace()
    for start in range(8 * S, 16 * S, 10 * MS):
        trace.kernel("light", start, 2 * MS)
    log = [
        (ns, "sampled_power_w", 70 if ns < 3 * S else 125 if ns < 8 * S else 140) for ns in range(0, 18 * S, 20 * MS)
    ]
    run = analyze(trace.write(), power_log(log))
    manifest.write(run.path, run.manifest | {"options": {"power_shares_clock": True}})
    assert value(analyze("run"), TOTAL) == pytest.approx(8 * 140, rel=0.01)


DISORDERS = {
    "some rows repeated": lambda rows: [rows[:150] + rows[135:]],
    "all rows repeated": lambda rows: [rows + rows],
    "two rows swapped": lambda rows: [[*rows[:100], rows[160], *rows[101:160], rows[100], *rows[161:]]],
    "shuffled": lambda rows: [random.Random(1).sample(rows, len(rows))],
    "two files that overlap": lambda rows: [rows[:200], rows[120:]],
}


@pytest.mark.parametrize("traced", [True, False])
@pytest.mark.parametrize("disorder", DISORDERS)
def test_rows_in_any_order_give_the_joules_of_the_clean_log(disorder, traced):
    logs = [power_log(rows, f"{n}.csv") for n, rows in enumerate(DISORDERS[disorder](LOG))]
    run = analyze([steady().write()] * traced, logs)
    assert value(run, TOTAL) == pytest.approx(1500 if traced else 1500 + 6 * 100, rel=0.01)
    assert "clock_stepped" not in findings(run)


def test_a_log_need_cover_only_what_the_cut_keeps():
    trace = steady()
    trace.kernel("warm-up", -9 * S, MS)
    trace.range("work", S, 4 * S)
    run = analyze(trace.write(), power_log(constant(500)), ranges="work")
    assert value(run, TOTAL) == pytest.approx(1500, rel=0.01)


def test_milliwatts_are_converted():
    rows = [f"2027/01/15 09:00:{tenth / 10:06.3f}, 250000 mW\n" for tenth in range(61)]
    Path("log.csv").write_text("timestamp, power.draw [mW]\n" + "".join(rows))
    assert value(analyze("log.csv"), TOTAL) == pytest.approx(1500)


def test_power_far_above_the_limit_is_refused_with_no_trace_too():
    run = analyze(power_log((ns, signal, 700 if "limit" in signal else 1500) for ns, signal, _ in LOG))
    assert value(run, "SELECT max(energy_j) FROM summary") is None
    assert "power_impossible" in findings(run)


def test_a_real_log_stands(analysed):
    run = analysed("train.sqlite.gz", "train.nvidia-smi.csv.gz", ranges="step")
    assert value(run, TOTAL) == pytest.approx(50 * 14.9, rel=0.04)
