"""A build runs what its targets need, and what it skips would have been empty."""

from pathlib import Path

import pytest

from jobs import assert_same_tables
from kpipe.analysis import running
from kpipe.core.options import Options
from kpipe.engine import sql_nodes
from kpipe.facts.model import Facts
from kpipe.store import catalogue, ids
from support import FIXTURES, analyze


@pytest.mark.parametrize(
    "name", ["known_basic.sqlite.gz", "known_basic.csv.gz", "train.dmon.txt", "graphed.pt.trace.json.gz"]
)
def test_a_query_that_is_skipped_would_have_had_no_rows(analysed, monkeypatch, name):
    skipping = analysed(name)
    monkeypatch.setattr(sql_nodes, "has_input", lambda context, sql: True)
    assert_same_tables(skipping, analyze(FIXTURES / name))


def test_only_what_a_target_needs_is_made(analysed):
    (facts,) = (analysed("known_basic.sqlite.gz").folder / "facts").iterdir()
    with running.build(running.Task(Path("built"), Options(), None, [Facts.load(facts)]), ["ranges"]) as (context, _):
        assert context.value("SELECT count(*) FROM ranges WHERE name = 'step'") == 3
    assert [path.name for path in Path("built").iterdir()] == ["ranges.parquet"]


def test_every_id_is_declared():
    of_one_run = {
        each.name
        for table in catalogue.tables().values()
        for each in table.columns
        if ids.is_of_one_run(table.name, each.name)
    }
    assert "parent_id" in of_one_run and "kernel_id" not in of_one_run
    with pytest.raises(ValueError, match="does not say"):
        ids.counted_by_part("streams", "stream_id")
