"""`kpipe mcp`, as the SDK's own client sees it, and the confined SQL behind it."""

import asyncio
import json
import os
import shutil
from pathlib import Path

import pytest

from host_samples import serial, written
from kpipe import KpipeError, Run
from kpipe.store import confined
from support import FIXTURES, KPIPE, analyze, needs_package


@needs_package("mcp")
def test_every_tool(analysed):
    from mcp import Client, StdioServerParameters, stdio_client

    trace, samples = serial({(5,): 30})
    sampled = analyze(trace, written(samples), output="sampled")

    async def session():
        server = StdioServerParameters(command=KPIPE[0], args=[*KPIPE[1:], "mcp"], env=dict(os.environ))
        async with Client(stdio_client(server)) as client:
            called = set()

            async def call(name, /, **arguments):
                called.add(name)
                result = await client.call_tool(name, arguments)
                return result.content[0].text if result.is_error else result.structured_content

            made = await call("analyze", inputs=[str(FIXTURES / "streams.sqlite.gz")], output="run")
            assert made["summary"][0]["plain_step_ns"] == pytest.approx(5.53e6, rel=0.01)
            generate = str(analysed("generate.sqlite.gz").folder)
            assert (await call("fixes", run=generate))["fixes"][0]["code"] == "fuse"
            found = await call("fixes", run=str(sampled.folder))
            assert (found["host_time"][0]["location"], found["plan"][0]["location"]) == ("train.py:5",) * 2
            found = await call("fixes", run=str(analysed("qwen.memory.pickle.gz").folder))
            assert {"parameters", "optimizer", "activations"} <= {each["kind"] for each in found["memory_owners"]}
            assert "launches" in (await call("tables"))["tables"]
            assert "duration_ns" in (await call("tables", name="launches"))["columns"]
            found = await call("sql", run="run", query="select label from kernels order by total_ns desc", max_rows=1)
            assert found == {"columns": ["label"], "rows": [["left"]], "truncated": True}
            found = await call("whatif", run="run", speedups={"left": 2})
            assert found["before_ns"] - found["after_ns"] == pytest.approx(1e6, rel=0.03)
            assert (await call("diff", a="run", b="run", fail_over="5%"))["changed"] is False
            assert "is not a run" in await call("fixes", run="absent")
            assert called == {tool.name for tool in (await client.list_tools()).tools}

    asyncio.run(session())


@pytest.fixture
def run(analysed):
    Path("outside.csv").write_text("a\n1\n")
    return shutil.copytree(analysed("known_basic.sqlite.gz").folder, "run [1]")


@pytest.mark.parametrize(
    "query",
    [
        "copy kernels to 'out.csv'",
        "select 1; copy kernels to 'out.csv'",
        "explain analyze copy kernels to 'out.csv'",
        "attach 'out.csv'",
        "set enable_external_access = true",
        "from 'outside.csv'",
        "from read_text('run [1]/run.json')",
        "select (from enable_logging(storage := 'file', storage_path := 'out.csv'))",
        "",
    ],
)
def test_sql_neither_writes_nor_reads_other_files(run, query):
    with pytest.raises(KpipeError):
        confined.query(Run(run), query, 100)
    assert not Path("out.csv").exists()


def test_a_result_is_bounded_and_fits_json(run, monkeypatch):
    odd = "select sum(launches), 1.5, 'nan'::double, [date '2026-01-31'] from kernels"
    assert confined.query(Run(run), odd, 100)["rows"] == [[17, 1.5, None, ["2026-01-31"]]]
    found = confined.query(Run(run), "select repeat('x', 5000) from range(1000000000)", 1000)
    assert found["truncated"]
    assert len(json.dumps(found)) < 61_000
    monkeypatch.setattr(confined, "MOST_SECONDS", 0.2)
    with pytest.raises(KpipeError, match="stopped after"):
        confined.query(Run(run), "select sum(hash(range)) from range(1000000000000)", 100)
