"""Power logs from people's own scripts, from dcgmi and from tegrastats. Each lasts 10 s."""

from pathlib import Path

import pytest

from kpipe import KpipeError
from support import analyze, cli, findings, mapping

POWER = "SELECT gpu, round(energy_j) FROM summary"


def log(header, row):
    lines = [header] * bool(header) + [
        row.format(s=second, stamp=f"2026/03/04 10:00:{second:02}.250") for second in range(11)
    ]
    Path("log.csv").write_text("\n".join(lines) + "\n")
    return "log.csv"


@pytest.mark.parametrize(
    ("header", "row", "joules"),
    [
        ("Time (s),Power (W),Power limit (W)", "{s},120.5,300", {0: 1205}),
        ("elapsed_ms;gpu_power_mw", "{s}000;120000,5", {0: 1200}),
        ("unix_time,gpu_id,watts", "17726000{s:02}.5,0,100\n17726000{s:02}.5,1,30", {0: 1000, 1: 300}),
        ("ts,gpu0_power,gpu1_power,cpu_power", "17726000{s:02}000,100,30,55", {0: 1000, 1: 300}),
        ("date,time,device,power", "2026-03-04,10:00:{s:02},cuda:0,10\n2026-03-04,10:00:{s:02},cuda:1,3",
         {0: 100, 1: 30}),
        ("time,power\ns,mW", "{s},100000", {0: 1000}),
        ("index,time,power.draw", "{s},{s}.5,100", {0: 1000}),
        ("timestamp,gpu,power_w", "{stamp},9{s},100", {0: 1000}),
        ("", "{stamp}, 0, 100.00 W\n{stamp}, 1, 30.00 W", {0: 1000, 1: 300}),
        ("", "{stamp}, 300.00 W, 10{s}.00 W", {0: pytest.approx(1500, abs=50)}),
        ("", "{stamp}, 97, 9000, 100.00, 61", {0: 1000}),
        ("#Entity POWER TOTEC", "{stamp} GPU 0   100.000   {s}00000", {0: 1000}),
        ("", "03-04-2026 10:00:{s:02} RAM 1/2MB (lfb 9x4MB) SWAP 0/1MB POM_5V_IN 9000/9 POM_5V_GPU 4000/3000", {0: 40}),
    ],
)  # fmt: skip
def test_a_log_whose_columns_are_plain(header, row, joules):
    assert mapping(analyze(log(header, row)), POWER) == joules


@pytest.mark.parametrize(
    ("header", "row", "problem", "option"),
    [
        ("time,power_a,power_b", "{s},55,100", "several of its columns.*2: power_a; 3: power_b", "power=power_b"),
        ("time,power", "{s},100000", "too high for watts", "power=2:mW"),
        ("time,power", "{s}000,100", "unit of its times", "time=time:ms"),
        ("", "{stamp}, 61, 100", "2: 61; 3: 100", "power=3"),
        ("", "{stamp}, 300.00 W, 100.00 W", "several of its columns", "power=3"),
        ("when,draw", "{s}000,100", "no format that kpipe reads", "time=when:ms, Power=DRAW"),
    ],
)
def test_columns_that_are_ambiguous_are_listed_and_can_be_named(header, row, problem, option):
    with pytest.raises(KpipeError, match=problem):
        analyze(log(header, row))
    cli("analyze", "log.csv", "-o", "run", "--no-report", "--power-columns", option)
    assert mapping("run", POWER) == {0: 1000}


@pytest.mark.parametrize(
    ("header", "row", "problem"),
    [
        ("time,host,gpu,power", "{s},a,0,100\n{s},b,0,30", "several hosts"),
        ("time,power", "46148.3334{s:02},100", "a spreadsheet's dates"),
        ("model,time_s,power_w", "a,{s}.5,100\nb,0.25,90", "table of results"),
        ("timestamp,gpu_watts", "04/03/2026 10:00:{s:02},100", "year first"),
        ("#Entity SMACT", "GPU 0 0.5", "no power"),
        ("timestamp, utilization.gpu [%]", "{stamp}, 97 %", "no power.draw"),
    ],
)
def test_what_would_give_a_wrong_energy_is_refused(header, row, problem):
    with pytest.raises(KpipeError, match=problem):
        analyze(log(header, row))


def test_a_rail_that_feeds_more_than_the_gpu_is_pointed_out():
    run = analyze(log("", "RAM 1/2MB (lfb 9x4MB) VDD_IN 9000mW/9mW VDD_CPU_GPU_CV 4000mW/3000mW"), power_interval=1)
    assert mapping(run, POWER) == {0: 40}
    assert "also feeds the CPU" in findings(run)["power_rail_shared"]


def test_logs_that_may_be_of_two_hosts_are_not_merged_in_silence():
    first = Path(log("timestamp,gpu_watts", "{stamp},100")).rename("first.csv")
    run = analyze(first, log("timestamp,gpu_watts", "{stamp},101"))
    assert mapping(run, POWER) == {0: 1000, 1: 1010}
    assert "different GPUs" in findings(run)["logs_of_several_hosts"]
