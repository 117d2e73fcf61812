"""The graph runs nodes after what they read, and refuses declarations that are wrong."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpipe.core import database, sql_parsing
from kpipe.core.options import Options
from kpipe.engine import graph, stages
from kpipe.engine.context import GraphError, Workspace
from kpipe.engine.declarations import Column, Node, Table
from kpipe.store import catalogue


def run(nodes):
    with tempfile.TemporaryDirectory() as scratch, database.connect() as connection:
        graph.run(nodes, Workspace(connection, [], Options(), Path(scratch)))


def idle(_):
    pass


@st.composite
def acyclic(draw):
    """For each node, the earlier ones that it reads."""
    return [draw(st.sets(st.integers(0, n - 1))) if n else set() for n in range(draw(st.integers(1, 9)))]


@settings(max_examples=40)
@given(acyclic(), st.randoms())
def test_each_node_runs_once_and_after_all_that_it_reads(reads, chance):
    ran = []

    def node(number):
        def work(_):
            assert reads[number] <= set(ran)
            ran.append(number)

        return Node(str(number), work, [f"t{each}" for each in reads[number]], [f"t{number}"])

    nodes = [node(number) for number in range(len(reads))]
    chance.shuffle(nodes)
    run(nodes)
    assert sorted(ran) == list(range(len(reads)))


@given(acyclic())
def test_a_part_of_the_graph_has_just_the_ancestors(reads):
    nodes = [Node(str(n), idle, [f"t{each}" for each in earlier], [f"t{n}"]) for n, earlier in enumerate(reads)]

    def ancestors(number):
        return {number}.union(*map(ancestors, reads[number]))

    last = len(reads) - 1
    assert {int(node.name) for node in graph.needed_for(nodes, [f"t{last}"])} == ancestors(last)


@dataclass
class Count:
    n: int


COUNTS = Table("_counts", Count)
WEIGHT = Column("weight", np.float64, "A weight.")
COUNTER = Node("counter", lambda context: context.write(COUNTS, [Count(1)]), [], [COUNTS])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([Node("a", idle, ["typo"], [])], "reads typo, which no node makes"),
        ([Node("a", idle, [WEIGHT], [])], "reads column weight, which no node makes"),
        ([Node("a", idle, [], ["t"]), Node("b", idle, [], ["t"])], "made by both"),
        ([Node("a", idle, ["u"], ["t"]), Node("b", idle, ["t"], ["u"])], "wait for one another"),
        ([Node("a", idle, [], [WEIGHT])], "did not make its column weight"),
        ([COUNTER, Node("a", lambda context: context.read(COUNTS), [], [])], "reads _counts, which it does not"),
        ([COUNTER, Node("a", lambda context: context.tuples("from _counts"), [], [])], "reads _counts, which it does"),
        ([Node("a", lambda context: context.write(COUNTS, []), [], [])], "makes _counts, which it does not declare"),
    ],
)
def test_a_wrong_declaration_is_an_error(nodes, message):
    with pytest.raises(GraphError, match=message):
        run(nodes)


@pytest.mark.parametrize(
    ("query", "relations"),
    [
        ("select * from a, b", {"a", "b"}),
        ("FROM a JOIN\n  b USING (x)", {"a", "b"}),
        ("WITH c AS (FROM a) SELECT (SELECT max(x) FROM b) FROM c", {"a", "b"}),
        ("SELECT 'from b', extract(year FROM day) FROM a -- JOIN c", {"a"}),
    ],
)
def test_what_a_query_reads_is_found_however_it_is_written(query, relations):
    with database.connect() as connection:
        assert sql_parsing.references(connection, query).relations == relations


def test_any_type_of_duckdb_can_be_a_column_and_no_other():
    sql = "-- A table.\nCREATE TABLE t (\n a VARCHAR[], -- One.\n b DECIMAL(9,2) -- Two.\n);\nSELECT [] AS a, 1 AS b;"
    columns = catalogue.parse_table("t", sql).columns
    assert [(each.type, each.meaning) for each in columns] == [("VARCHAR[]", "One."), ("DECIMAL(9,2)", "Two.")]
    with pytest.raises(duckdb.CatalogException):
        catalogue.parse_table("t", sql.replace("VARCHAR[]", "VARCHR"))


def test_a_node_in_parts_cannot_read_what_needs_the_whole_job():
    nodes = [Node("each", idle, [], ["a"], in_parts=True), Node("all", idle, ["a"], ["b"])]
    assert [[node.name for node in stage] for stage in stages.divide(nodes).values()] == [[], ["each"], ["all"]]
    with pytest.raises(GraphError, match="cannot run in parts"):
        stages.divide([*nodes, Node("each again", idle, ["b"], [], in_parts=True)])
