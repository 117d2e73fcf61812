"""A run is never harmed: by bad input, by a second analysis, or by a kill."""

import gzip
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import polars
import pytest

import kpipe
from kpipe.sources import registry
from support import FIXTURES, KPIPE, analyze, cli, value

BASIC, STREAMS = FIXTURES / "known_basic.sqlite.gz", FIXTURES / "known_streams.sqlite.gz"
BAD = {
    "empty": (b"", "empty"),
    "missing": (None, "no such file"),
    "text": (b"Dear diary\n", "no format that kpipe reads"),
    "binary": (bytes(range(256)), "binary file"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "half.nsys-rep": ((FIXTURES / "known_basic.nsys-rep").read_bytes()[:15000], "truncated"),
    "half.ncu-rep": ((FIXTURES / "mix_a.ncu-rep").read_bytes()[:60000], "truncated"),
    "half.sqlite": (gzip.decompress(BASIC.read_bytes())[:20480], "truncated"),
    "half.gz": (BASIC.read_bytes()[:3000], "truncated"),
}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_gets_one_message_and_leaves_the_run(analysed, name):
    shutil.copytree(analysed(BASIC.name).path, "run")
    before, (content, cause) = contents("run"), BAD[name]
    if content is not None:
        Path(name).write_bytes(content)
    (message,) = cli("analyze", STREAMS, name, "-o", "run", status=1).stderr.splitlines()
    assert message.startswith(f"kpipe: error: {name}: ")
    assert cause in message
    assert contents("run") == before


def test_a_folder_that_is_no_run_is_left_alone():
    Path("thesis").mkdir()
    Path("thesis/run.json").write_text("{}")
    with pytest.raises(kpipe.KpipeError, match="is not a run"):
        analyze(BASIC, output="thesis")
    assert contents("thesis") == {Path("thesis/run.json"): b"{}"}


def test_inputs_are_read_once_and_may_then_go(monkeypatch):
    analyze(shutil.copy(BASIC, "trace"))
    monkeypatch.setattr(registry, "read", None)
    assert value(analyze("trace"), "SELECT count(*) FROM launches") == 17
    Path("trace").unlink()
    assert value(analyze("run", ranges="math"), "SELECT count(*) FROM launches") == 9


def test_tables_are_plain_parquet():
    analyze(BASIC)
    assert polars.read_parquet("run/tables/launches.parquet").height == 17


def is_whole(path):
    run = kpipe.open(path)
    expected = {BASIC.name: 17, STREAMS.name: 18}[Path(run.manifest["inputs"][0]["path"]).name]
    counts = (
        "SELECT [(SELECT count(*) FROM launches), (SELECT launches FROM summary), (SELECT sum(launches) FROM kernels)]"
    )
    return value(run, counts) == [expected] * 3


def test_two_analyses_into_one_folder():
    both = [subprocess.Popen([*KPIPE, "analyze", trace, "-o", "run"]) for trace in (BASIC, STREAMS) * 2]
    assert [each.wait(120) for each in both] == [0] * 4
    assert is_whole("run")


@pytest.mark.parametrize("room", [0, 1000, 4000, 6000, 10_000])
def test_a_write_that_fails_leaves_a_whole_run_and_is_made_good_later(room):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    analyze(STREAMS)
    trace = Path(BASIC.name)
    trace.write_bytes(gzip.decompress(BASIC.read_bytes()))
    assert "could not be written" in cli("analyze", trace, "-o", "run", status=1, preexec_fn=limit_files).stderr
    assert is_whole("run")
    assert sorted(path.name for path in Path("run").iterdir()) == ["facts", "run.json", "tables"]
    assert value(analyze(trace), "SELECT count(*) FROM launches") == 17


FULL_DISK = """#!/bin/sh
case $1 in --version) echo NVIDIA Nsight Systems version 2025.3.1;;
*) echo Exportation error: database or disk is full; exit 1;; esac
"""


def test_a_full_disk_is_not_blamed_on_a_report_and_loses_no_rank():
    Path("nsys").write_text(FULL_DISK)
    Path("nsys").chmod(0o755)
    Path("third.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report 2025@3@1\nU3w[END]")
    result = cli("analyze", BASIC, STREAMS, "third.nsys-rep", "-o", "run", status=1, env={"KPIPE_NSYS": "./nsys"})
    assert "No space left on device" in result.stderr
    assert not Path("run").exists()


DIES_AT_A_RENAME = """
import itertools, os, sys, kpipe
renames = itertools.count()
def die(event, paths):
    if event != "os.rename" or ("scratch" in str(paths[0]) and "launches" not in str(paths[0])):
        return  # one table stands for all that are moved within the hidden folder
    if next(renames) == int(sys.argv[1]):
        os._exit(9)
sys.addaudithook(die)
kpipe.analyze(sys.argv[2], output="run", report=False)
"""


def test_a_kill_at_any_step_leaves_the_old_run_or_the_new():
    for step in range(20):
        analyze(BASIC)
        status = subprocess.call([sys.executable, "-c", DIES_AT_A_RENAME, str(step), STREAMS])
        assert is_whole("run")
        if status == 0:
            break
    assert 5 <= step < 19
