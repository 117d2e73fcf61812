"""The page's data has the types that its scripts are checked against."""

import msgspec
import pytest

from kpipe.analysis.simulation import traced_path
from kpipe.reporting.html import content
from kpipe.reporting.html.payload import RunData
from kpipe.store.run import Run
from support import PUBLIC, RECORDINGS, analyze, needs_reference, stored_run
from traces import MS


def assert_has_its_types(run):
    data = content.gather(run, room=1).data
    assert msgspec.convert(data, RunData)["views"][0]["key"] == data["views"][0]["key"]


@pytest.mark.parametrize(
    "inputs",
    [
        "gpt2.sqlite.gz gpt2.csv.gz gpt2.power.csv.gz gpt2.pt.trace.json.gz",
        "generate.sqlite.gz",
        "known_set_full.csv.gz",
        "known_basic.kern_sum.csv",
        "known_two_processes.sqlite.gz",
        "qwen.memory.pickle.gz",
    ],
)
def test_of_each_kind_of_run(analysed, inputs):
    assert_has_its_types(analysed(*inputs.split()))


@pytest.mark.parametrize("release", ["900cd62", "737f172"])
def test_of_stored_runs(release):
    assert_has_its_types(Run(stored_run(release)))


@needs_reference
@pytest.mark.parametrize(("folder", "pattern"), [(RECORDINGS, "jobs/gen.*"), (PUBLIC, "kineto/v100_dlrm_rank[01]*")])
def test_of_untidy_programs(folder, pattern):
    assert_has_its_types(analyze(sorted(folder.glob(pattern))))


def test_the_path_of_a_step_that_was_not_simulated():
    """The host waits until 11 ms, and launches late at 20 ms. The kernel from 22 ms runs beside a longer one."""
    first, late, beside, last = [(a * MS, b * MS) for a, b in [(0, 10), (20, 30), (22, 25), (30, 35)]]
    found = traced_path.walk([first, late, beside, last], {20 * MS}, [11 * MS], 0)
    assert found == ([first, late, last], [(11 * MS, 20 * MS)])
