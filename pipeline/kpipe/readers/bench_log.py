"""What `kpipe bench` records: a line of JSON about the card, then one for each case."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa

from kpipe.errors import KpipeError
from kpipe.readers.facts import Card, Facts

MAGIC = b'{"kpipe_bench": 1,'


def header(card: dict[str, Any], rank: int) -> str:
    return json.dumps({"kpipe_bench": 1, "card": card, "rank": rank}) + "\n"


def _lines(path: Path) -> list[dict[str, Any]]:
    """A last line without its line break was cut off by a kill."""
    try:
        return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1] if line.strip()]
    except ValueError as error:
        raise KpipeError(f"this log of `kpipe bench` is damaged: {error}") from error


def rows_in(path: Path) -> list[dict[str, Any]]:
    return _lines(path)[1:]


def read(path: Path, facts: Facts) -> Facts:
    try:
        first, *rows = _lines(path)
        facts.kind, facts.cards = "benchmarks", [Card(**first["card"])]
        facts.write("benchmarks", [row | {"card": 0, "rank": first["rank"]} for row in rows])
    except (KeyError, TypeError, ValueError, pa.ArrowException) as error:
        raise KpipeError(f"this log of `kpipe bench` is damaged: {error}") from error
    return facts
