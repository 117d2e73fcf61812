"""A stored run is never lost or changed by accident, and a damaged one is repaired or named."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import polars
import pytest

import kpipe
from support import FIXTURES, KPIPE, analyze, cli, findings, mapping, value
from traces import MS, Trace

KERNELS = "SELECT name, launches FROM kernels"


def program(kernel, path="trace.sqlite", launches=3):
    trace = Trace()
    for number in range(launches):
        trace.kernel(kernel, number * MS, MS)
    return trace.write(path)


def test_recording_again_over_an_input_leaves_the_run_as_it_was():
    analyze(program("first"))
    program("second", launches=400)
    run = analyze("run")
    assert mapping(run, KERNELS) == {"first": 3}
    assert "input_changed" in findings(run)
    assert mapping(analyze("run", "trace.sqlite"), KERNELS) == {"second": 400}


@pytest.mark.parametrize("fate", ["deleted", "written over"])
def test_a_run_with_the_only_copy_of_its_input_is_not_replaced(fate):
    analyze(program("first", "a.sqlite"))
    Path("a.sqlite").unlink() if fate == "deleted" else program("third", "a.sqlite", launches=400)
    assert "only copy" in cli("analyze", program("second", "b.sqlite"), "-o", "run", status=1).stderr
    assert mapping(analyze("run"), KERNELS) == {"first": 3}


def test_a_run_whose_input_is_still_there_is_replaced():
    analyze(program("first", "a.sqlite"))
    assert mapping(analyze(program("second", "b.sqlite")), KERNELS) == {"second": 3}


def test_two_analyses_of_one_run_at_once_each_show_their_own_figures():
    opened = analyze(FIXTURES / "train.sqlite.gz")
    commands = [[*KPIPE, "analyze", "run", "--items", items] for items in ("7", "123456")]
    both = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    first, second = (each.communicate()[0] for each in both)
    assert [each.returncode for each in both] == [0, 0]
    assert "7 items a step" in first and "123,456 items a step" in second
    assert value(opened, "SELECT count(*) FROM costs WHERE amount = 'million_items'") == 1


@pytest.mark.parametrize(
    "query",
    [
        "copy (select 1) to 'run/tables/kernels.parquet'",
        "COPY kernels TO './run/../run/run.json'",
        "export database 'run'",
    ],
)
def test_a_query_cannot_write_into_a_run(query):
    analyze(program("k"))
    assert "cannot write into a run" in cli("sql", "run", query, status=1).stderr
    cli("sql", "run", "copy kernels to 'elsewhere.csv'")
    assert mapping("run", KERNELS) == {"k": 3}


def test_the_users_own_files_in_a_run_are_kept():
    analyze(program("k"))
    for folder in "tables", "facts":
        Path("run", folder, "mine.txt").write_text("notes")
    analyze("run", causal=True)
    assert [Path("run", folder, "mine.txt").read_text() for folder in ("tables", "facts")] == ["notes"] * 2


def test_a_recipe_answers_for_each_run_once():
    analyze(program("gemm", "a.sqlite"), output="a"), analyze(program("gemm", "b.sqlite", 5), output="b")
    answer = json.loads(cli("sql", "a", "b", "./a", "--recipe=time_by_category", "--format=json").stdout)
    assert [(each["run"], each["total_ms"]) for each in answer] == [("a", 3), ("b", 5)]


@pytest.mark.parametrize("pattern", ["facts/*/activities.parquet", "facts/*/facts.json", "tables/kernels.parquet"])
def test_analysing_again_repairs_a_truncated_file(pattern):
    analyze(program("k"))
    (path,) = Path("run").glob(pattern)
    os.truncate(path, path.stat().st_size // 2)
    if "tables" in pattern:
        assert f"{path} is missing or damaged" in cli("show", "run", status=1).stderr
    assert mapping(analyze("run"), KERNELS) == {"k": 3}


def test_what_cannot_be_repaired_is_named():
    analyze(program("k"))
    shutil.copytree("run", "other")
    Path("trace.sqlite").unlink()
    (path,) = Path("run").glob("facts/*/activities.parquet")
    os.truncate(path, 100)
    assert f"{path} is damaged" in cli("analyze", "run", status=1).stderr
    os.truncate("other/run.json", 100)
    assert "other/run.json is damaged" in cli("show", "other", status=1).stderr


@pytest.mark.parametrize(("signal", "cause"), [("TERM", "stopped by SIGTERM"), ("XFSZ", "ulimit -f")])
def test_an_export_that_is_stopped_does_not_call_the_trace_damaged(signal, cause):
    Path("nsys").write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo Nsight version 2025.3.1 || kill -{signal} $$\n')
    Path("nsys").chmod(0o755)
    said = cli("analyze", FIXTURES / "known_basic.nsys-rep", status=1, env={"KPIPE_NSYS": "./nsys"}).stderr
    assert cause in said
    assert "damaged" not in said


def test_python_takes_what_people_give_it():
    run = analyze(program("k"), gpus=0)
    joined = run.sql("select * from kernels k join launches l on k.kernel_id = l.kernel_id")
    assert {"kernel_id", "kernel_id_1"} <= set(joined.columns)
    assert run.sql("select interval 2 seconds as wait").schema["wait"] == polars.Duration("us")
    assert run.sql("select launches from kernels where name = $name", {"name": "k"}).item() == 3
    assert value(kpipe.analyze(run, report=False), "SELECT launches FROM kernels") == 3


def test_options_that_name_nothing_are_refused_at_once():
    assert "--gpus 7 names no GPU" in cli("analyze", program("k"), "--gpus=0,7", status=1).stderr
    touch = [sys.executable, "-c", "open('ran', 'w')"]
    assert "before --end" in cli("capture", "--start=5", "--end=2", "--", *touch, status=1).stderr
    assert not Path("ran").exists()
    with kpipe.annotate("narrow", flops=1, dtype="fp4"):
        pass


def test_a_huge_name_is_shortened_on_the_screen():
    trace = Trace()
    trace.range("x" * 10**6, 0, trace.kernel("k", 0, MS))
    result = cli("analyze", trace.write(), "--no-report")
    assert len(result.stdout + result.stderr) < 5000
