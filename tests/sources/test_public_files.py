"""Other people's files, with the launch counts that their list gives."""

import csv

import pytest

from kpipe import KpipeError
from support import PUBLIC, analyze, mapping, needs_reference, rows, value

pytestmark = needs_reference
LISTED = PUBLIC / "SOURCES.tsv"
FILES = csv.DictReader(LISTED.read_text().splitlines() if LISTED.exists() else [], delimiter="\t")
LAUNCHES = {each["file"]: each["kernel_launches"] for each in FILES}
# The mean of each log's column of power, by awk.
MEAN_WATTS = {
    "a5000-nounits-average-instant.csv": 144.5,
    "rtx4090-nounits-fast-poll.csv": 233.4,
    "unknown-error-values.csv": 46.19,
    "gtx1080-dmon-data-before-header.dmon": 146.9,
    "k520-dmon.dmon": 91.91,
}


@pytest.mark.parametrize("name", [name for name in LAUNCHES if LAUNCHES[name]])
def test_launch_counts(name):
    assert value(analyze(PUBLIC / name), "SELECT sum(launches) FROM kernels") == int(LAUNCHES[name])


@pytest.mark.parametrize("name", [name for name in LAUNCHES if not LAUNCHES[name]])
def test_power_logs(name):
    options = {}
    if name.endswith(".dmon"):
        with pytest.raises(KpipeError, match="no timestamps"):
            analyze(PUBLIC / name)
        options["power_interval"] = 1
    run = analyze(PUBLIC / name, **options)
    assert value(run, "SELECT mean_power_w FROM summary") == pytest.approx(MEAN_WATTS[name.split("/")[1]], rel=0.1)


def test_three_locales_give_the_same_tables():
    c, *others = (analyze(PUBLIC / f"ncu-csv/a10g-raw-{each}.csv", output=each) for each in ("C", "de_DE", "fr_FR"))
    for table in c.tables:
        assert [rows(run, f"FROM {table}") for run in others] == [rows(c, f"FROM {table}")] * 2, table


def test_german_digit_groups():
    run = analyze(PUBLIC / "ncu-csv/a10g-details-de_DE.csv")
    assert {"value": 567_961} in rows(run, "SELECT value FROM counters WHERE unit = 'cycle'")


def test_two_gpus_of_a_real_nccl_job():
    run = analyze(PUBLIC / "nsys-sqlite/2gpu-2026.2-nccl-trimmed.sqlite")
    assert mapping(run, "SELECT rank, gpu, is_straggler FROM ranks") == {0: (0, False), 1: (1, True)}
    assert value(run, "SELECT count(*) FROM collectives WHERE collective_id IS NULL") == 0
