"""Reads an input's fact tables, whichever release stored them."""

import pyarrow as pa
import pyarrow.parquet as pq

from kpipe.core import database
from kpipe.facts import upgrade
from kpipe.facts.model import Facts
from kpipe.facts.schema import TABLES

_SQL_TYPES = {
    pa.int8(): "TINYINT",
    pa.int32(): "INTEGER",
    pa.int64(): "BIGINT",
    pa.float64(): "DOUBLE",
    pa.string(): "VARCHAR",
    pa.bool_(): "BOOLEAN",
}


def kernel_names(facts: Facts) -> list[tuple[int, str, str, str | None]]:
    """Return the id, the name, the short name and the mangled name of each of an input's kernels."""
    if not facts.count("names"):
        return []
    with facts.path("names").open("rb") as file:
        return list(zip(*pq.ParquetFile(file).read(TABLES["names"].arrow.names).to_pydict().values(), strict=True))


def relation(facts: Facts | None, table: str) -> str:
    """Return a subquery with today's columns of a fact table, and with `position`, which counts its rows from 0.

    A column that the file lacks is NULL. With no facts, or none for this table, there are no rows.
    """
    stored: list[str] = []
    source = "(SELECT 0::BIGINT AS file_row_number WHERE false)"
    if facts and facts.path(table).exists():
        source = database.parquet(facts.path(table), ", file_row_number = true")
        with facts.path(table).open("rb") as file:
            stored = pq.read_schema(file).names
    select_list = ["file_row_number AS position"]
    for field in TABLES[table].fields:
        name = upgrade.stored_name(field.name, facts.version) if facts else field.name
        value = name if name in stored else f"NULL::{_SQL_TYPES[field.type]}"
        select_list.append(f"{value} AS {field.name}")
    return f"(SELECT {', '.join(select_list)} FROM {source})"
