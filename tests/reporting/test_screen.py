"""The summary screen: its size, which tables it has, and that all of it is for one step."""

import re

import pytest
from format_cases import CASES

from host_samples import serial, written
from jobs import job
from kpipe.core import units
from support import FIXTURES, PUBLIC, RECORDINGS, analyze, cli, findings, needs_reference
from traces import MS, US, S, Trace

GPT2 = "gpt2.sqlite.gz", "gpt2.csv.gz", "gpt2.power.csv.gz", "gpt2.pt.trace.json.gz"


@pytest.fixture(autouse=True)
def _usual_width(monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)


def screen(run, *options):
    printed = cli("show", run.path, *options)
    return printed.stdout + printed.stderr


def assert_fits(run):
    lines = screen(run).splitlines()
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 100
    assert all(int(margin) <= 50 for line in lines for margin in re.findall(r"±(\d+)%", line))


@pytest.mark.parametrize(
    "inputs",
    [
        GPT2,
        ["train.sqlite.gz", "train.csv.gz", "train.power.csv.gz"],
        ["generate.sqlite.gz"],
        ["known_two_processes.sqlite.gz"],
    ],
)
def test_it_fits_a_terminal(inputs):
    assert_fits(analyze([FIXTURES / name for name in inputs]))


@needs_reference
@pytest.mark.parametrize(
    ("folder", "pattern"),
    [
        (RECORDINGS, "jobs/gen.*"),
        (RECORDINGS, "jobs/one_run.*"),
        (PUBLIC, "kineto/v100_dlrm*"),
        (PUBLIC, "kineto/h100_bert*"),
    ],
)
def test_so_do_untidy_programs(folder, pattern):
    assert_fits(analyze(sorted(folder.glob(pattern))))


def test_where_the_kernels_are_the_limit_it_has_the_modules_and_the_rest_is_one_command_away(analysed):
    run, others = analysed(*GPT2), ["Kernel ", "Phase ", "In one step", "Whole run", "The floor"]
    brief, full = screen(run), screen(run, "--all")
    assert "The kernels are the limit" in brief
    assert all("NewGELUActivation ×4" in each for each in (brief, full))
    assert [each for each in [*others, "The host in one step"] if each in brief] == []
    assert all(each in full for each in others)


def test_a_pass_that_the_range_leaves_out_has_no_column(analysed):
    heading = r"Module +(Forward +)?Backward"
    assert re.search(heading, screen(analysed(*GPT2)))[1]
    assert not re.search(heading, screen(analysed(*GPT2, ranges="backward"), "--all"))[1]


def test_where_the_host_is_the_limit_it_has_the_hosts_lines():
    trace, samples = serial({(5,): 30})
    text = screen(analyze(trace, written(samples)))
    assert "The host is the limit · GPU busy 25%" in text
    assert re.search(r"f5\(\) +train.py:5 +30.0 ms +30.0 ms", text)
    assert "Kernel " not in text


def test_where_copies_are_the_limit_it_has_them(analysed):
    """Each step uploads 64 MiB."""
    text = screen(analysed("known_streams.sqlite.gz"))
    assert "The copies are the limit" in text
    assert re.search(r"host to device +1 +67.1 MB", text)


def test_a_job_has_each_ranks_step():
    text = screen(analyze(job(4)))
    assert "The host is the limit" not in text  # its calls come just in time, but no GPU idles
    assert "4 ranks · the others wait for rank 1, a straggler" in text
    assert re.search(r"straggler 1 +1 +node0 +\S+ ms +10.0 ms +2.00 ms +0 ns", text)


def with_pageable_copies(copy_ns):
    """A hundred steps of 10 ms, in which the GPU works for a tenth of the time."""
    trace = Trace()
    for start in range(S, 2 * S, 10 * MS):
        trace.range("step", start - 1, start + 10 * MS - 2)
        trace.copy(start, copy_ns, 10**6, pageable=True)
        trace.kernel("work", start + copy_ns, MS)
    return analyze(trace.write(f"{copy_ns}.sqlite"), output=f"run{copy_ns}")


def test_a_warning_is_for_one_step_and_needs_a_hundredth_of_it():
    assert "copies that take 200 µs a step" in findings(with_pageable_copies(200 * US))["pageable_copies"]
    assert "pageable_copies" not in findings(with_pageable_copies(50 * US))


def test_a_saving_that_may_be_none_is_given_by_its_interval():
    assert units.estimate(49e6, 0, 55e6) == "up to 55.0 ms"
    assert units.estimate(4e6, 1e6, 6e6) == "1.00 ms to 6.00 ms"
    assert units.estimate(21e6, 17e6, 24e6) == "21.0 ms (17.0 ms to 24.0 ms)"


@pytest.mark.parametrize(("function", "_", "arguments", "text"), CASES)
def test_formats(function, _, arguments, text):
    assert getattr(units, function)(*arguments) == text
