"""Runs that earlier releases stored. Each archive is named after the release's commit, and its inputs are gone."""

import json

import polars
import pytest

import kpipe
from support import STORED, analyze, findings, mapping, stored_run, value


@pytest.fixture
def stored():
    return stored_run("900cd62")


@pytest.mark.parametrize("release", sorted(path.name.partition(".")[0] for path in STORED.iterdir()))
def test_a_stored_run_opens_whole(release):
    run = kpipe.open(stored_run(release))
    tables = list((run.folder / "tables").iterdir())
    assert len(tables) >= 10
    for path in tables:
        then = polars.read_parquet(path)
        assert run.table(path.stem).select(then.columns).equals(then)


def test_the_counters_of_900cd62_can_be_analysed_again(stored):
    again = analyze(stored, output=stored)
    assert mapping(again, "SELECT path, launches FROM phases")["step/math"] == 9
    assert value(again, "SELECT flops FROM roofline WHERE label = 'triad'") == pytest.approx(268_435_456)


def test_the_names_of_737f172_survive_another_analysis():
    stored = stored_run("737f172")
    query = """
    SELECT start_ns, duration_ns, o.name, o.shapes, path FROM (SELECT start_ns, duration_ns, operator_id, module_id
        FROM launches) LEFT JOIN (SELECT operator_id, name, shapes FROM operators) o USING (operator_id)
    LEFT JOIN (SELECT module_id, path FROM modules) USING (module_id) ORDER BY start_ns"""
    then = kpipe.open(stored).sql(query)
    assert "aten::addmm" in then["name"]
    assert "GPT2LMHeadModel_0.GPT2Model_0" in then["path"]
    assert analyze(stored, output=stored).sql(query).equals(then)


def test_a_run_of_900cd62_whose_inputs_are_gone_has_no_calls_and_says_why(stored):
    assert not any((stored / each["path"]).exists() for each in kpipe.open(stored).manifest["inputs"])
    again = analyze(stored, output=stored)
    assert value(again, "SELECT [count(*), count(registers_per_thread)] FROM launches") == [17, 0]
    assert again.table("api_calls").is_empty()
    assert again.table("synchronisations").is_empty()
    assert "api_calls" in findings(again)["facts_outdated"]


def test_an_older_run_gains_tables_and_columns_and_a_newer_one_is_refused(stored):
    manifest = json.loads((stored / "run.json").read_text())
    manifest["tables"].remove("idle")
    (stored / "tables/idle.parquet").unlink()
    polars.read_parquet(path := stored / "tables/kernels.parquet").drop("category").write_parquet(path)
    (stored / "run.json").write_text(json.dumps(manifest))
    assert value(stored, "SELECT [count(*), count(category), (SELECT count(*) FROM idle)] FROM kernels") == [6, 0, 0]
    (stored / "run.json").write_text(json.dumps(manifest | {"format": 99}))
    with pytest.raises(kpipe.KpipeError, match="Upgrade kpipe"):
        kpipe.open(stored)
