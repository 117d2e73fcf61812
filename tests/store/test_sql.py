"""`sql`, `show`, `tables`, the recipes and the `Run` class."""

import csv
import json
from pathlib import Path

import pytest

import kpipe
from kpipe.store import catalogue
from support import analyze, cli, rows
from traces import MS, S, Trace, constant, power_log

QUERY = "select short_name, launches from kernels where short_name in ('triad', 'fill') order by 1"


@pytest.fixture
def basic(analysed):
    return analysed("known_basic.sqlite.gz").path


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("table", "short_name  launches\nfill               2\ntriad              3\n"),
        ("csv", "short_name,launches\nfill,2\ntriad,3\n"),
        ("json", '[{"short_name": "fill", "launches": 2},\n {"short_name": "triad", "launches": 3}]\n'),
        ("markdown", "| short_name | launches |\n| --- | --: |\n| fill | 2 |\n| triad | 3 |\n"),
    ],
)
def test_formats(basic, form, expected):
    assert cli("sql", basic, QUERY, "--format", form).stdout == expected


def test_a_query_from_a_file_over_two_runs(basic, analysed):
    Path("q.sql").write_text(
        "-- both\nselect count(distinct run) r, count(distinct launch_id) n from launches;", "utf-16"
    )
    other = analysed("known_streams.sqlite.gz").path
    assert json.loads(cli("sql", basic, other, "-f", "q.sql", "--format=json").stdout) == [{"r": 2, "n": 35}]


def test_mistakes(basic):
    assert "kpipe tables" in cli("sql", basic, "select nothing from kernels", status=1).stderr
    assert "The tables are" in cli("show", basic, "kernel", status=1).stderr
    assert "is not a run" in cli("show", "nowhere", status=1).stderr
    assert "then a query" in cli("sql", basic, status=2).stderr


def test_the_screen_has_results_on_stdout_and_findings_on_stderr(train, analysed):
    result = cli("show", train.path, "--all")
    for part in "NVIDIA H200", "launches", "backward", "direct_copy<float>", "One step", "Next: kpipe tune":
        assert part in result.stdout
    assert "power_capped" in result.stderr
    assert "power_capped" not in result.stdout
    result = cli("show", analysed("known_streams.sqlite.gz").path)
    assert "Next: kpipe sql" in result.stdout
    assert "Copies to and from the host" in result.stderr
    assert "Copies to and from the host" not in result.stdout


def test_frames(basic):
    run = kpipe.open(basic)
    assert run.sql("select sum(total_ns) / 2, sum(launches) from kernels where launches > ?", [0]).row(0) == (
        4_134_130,
        17,
    )
    assert run.table("energy").shape == (0, len(catalogue.table("energy").columns))


def test_names_stay_text():
    names = ["=cmd|' /C calc'!A0", "\x1b[2J[bold red]x[/]", "'); DROP TABLE kernels; --"]
    trace = Trace()
    for start, name in enumerate(names):
        trace.range(name, start, start + 1)
        trace.kernel(name, start, 1)
    run = analyze(trace.write(), ranges=names)
    assert [each["name"] for each in rows(run, "FROM phases")] == names
    screen = cli("show", "run", env={"FORCE_COLOR": "1"})
    assert r"\x1b[2J[bold red]x[/]" in screen.stdout
    assert "\x1b[2J" not in screen.stdout + screen.stderr
    printed = cli("sql", "run", "select name, -1 from phases", "--format=csv").stdout
    assert list(csv.reader(printed.splitlines()))[1] == [f"'{names[0]}", "-1"]


@pytest.fixture(scope="module")
def on_paper(tmp_path_factory):
    """Three steps of a second at 500 W. In each, the GPU idles at 100 W for 100 ms while the host is late."""
    folder, trace = tmp_path_factory.mktemp("paper"), Trace()
    for step in 1, 2, 3:
        trace.range("step", step * S, (step + 1) * S, items=1000)
        now = trace.copy(step * S, 100 * MS, 2 * 10**9)
        trace.range("product", now + 100 * MS, now + 101 * MS, flops=102.4e12, bytes=1e9, dtype="bf16")
        now = trace.kernel("gemm", now + 100 * MS, 500 * MS)
        now = trace.kernel("relu", now, (200 if step == 3 else 100) * MS)
        trace.kernel("dropout", now, (step + 1) * S - now)
    log = [
        (ns, name, 100 if name == "sampled_power_w" and (ns - 116 * MS) % S < 100 * MS else reading)
        for ns, name, reading in constant(500, counter_watts=460)
    ]
    return analyze(trace.write(folder / "trace"), power_log(log, folder / "log"), output=folder / "run")


FIRST_ROWS = {
    "copy_bandwidth": {"copies": 3, "gb_per_s": 20},
    "energy_per_item": {"path": "step", "energy_per_item_j": 0.46},
    "fix_first": {"label": "gemm", "headroom_ms": 750, "bound": "compute"},
    "fusion_candidates": {"label": "relu", "next_label": "dropout", "total_ms": 900},
    "power_hungry": {"power_w": 500},
    "serving": {"step_ms": 1000},
    "slow_outliers": {"label": "relu", "took_us": 200_000, "usual_us": 100_000},
    "step_breakdown": {"path": "step", "launches_each": 3, "busy_ms": 900, "idle_ms": 100},
    "stragglers": {"rank": 0, "compute_ms": 2400, "exposed_ms": 0},
    "time_by_category": {"category": "gemm", "time_share": 0.625},
    "why_idle": {"path": "step/product", "host_late_ms": 300},
}


# test_host_time.py has the samples that the other one needs.
@pytest.mark.parametrize("name", sorted(set(catalogue.sql_files("recipes")) - {"host_by_outer_line"}))
def test_recipes(on_paper, name):
    first = json.loads(cli("sql", on_paper.path, "--recipe", name, "--format=json").stdout)[0]
    for column, expected in FIRST_ROWS[name].items():
        assert first[column] == (expected if isinstance(expected, str) else pytest.approx(expected, rel=0.03))


@pytest.mark.parametrize(
    "query",
    [
        "show tables",
        "select table_name from information_schema.tables",
        "select distinct view_name from kernels, duckdb_views() where not internal",
        "select distinct name from (select launches from kernels), (show tables)",
    ],
)
def test_the_catalogue_has_tables_that_a_query_does_not_name(basic, query):
    assert sorted(kpipe.open(basic).sql(query).to_series()) == sorted(catalogue.tables())


def test_a_misspelt_table_is_corrected(basic):
    assert '"launches"' in cli("sql", basic, "from kernels join lanches using (kernel_id)", status=1).stderr
