"""Small files in the shapes that people really have. EXPECT.tsv gives a command and the right answer for each."""

import csv
import shlex

import pytest

from support import FIXTURES, analyze, cli, row

CASES = FIXTURES / "cases"
EXPECTED = {
    each["file"]: each for each in csv.DictReader((CASES / "EXPECT.tsv").read_text().splitlines(), delimiter="\t")
}
# Where the list accepts a refusal as well, only these files may be refused.
NOT_READ = {
    "nvprof-db-a.nvvp",
    "nvprof-text-a.txt",
    "power-two-hosts-a.csv",
    "power-impossible-a.csv",
    "power-host-column-a.csv",
}


@pytest.mark.parametrize("name", EXPECTED)
def test_case(name):
    words = [CASES / word if word in EXPECTED else word for word in shlex.split(EXPECTED[name]["command"])[1:]]
    result = cli(*words, status=None)
    said = " ".join((result.stdout + result.stderr).replace(name, "").lower().split())
    kind, _, wanted = EXPECTED[name]["check"].split(" OR ")[-1 if name in NOT_READ else 0].partition(": ")
    if kind == "sql":
        query, _, values = wanted.partition(" => ")
        assert result.returncode == 0, said
        assert list(row("RUN", query).values()) == [int(each) for each in values.split(",")]
    else:
        assert result.returncode == 0 or "analyze" in words, said  # a file may be refused, but never a log
        assert said
        assert (wanted.lower() in said) == (kind == "says"), said


def test_an_export_of_2021_has_its_gpu():
    found = row(
        analyze(CASES / "export-of-2021-a.sqlite"),
        "SELECT gpu, name, sm_count, busy_ns FROM summary JOIN gpus USING (gpu)",
    )
    assert found == {"gpu": 0, "name": "Paper GPU", "sm_count": 40, "busy_ns": 600_000}
