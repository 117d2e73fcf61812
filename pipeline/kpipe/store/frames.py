"""Gives a query's result as a polars frame."""

from collections.abc import Mapping

import polars
import pyarrow as pa
import pyarrow.compute as pc

from kpipe.store import write_guard
from kpipe.store.opened import OpenedRun
from kpipe.store.query import querying, unique_names

_DAY_US = 86_400 * 10**6
_DAYS_IN_A_MONTH = 30  # as DuckDB has it when it compares intervals


def _as_series(name: str, column: pa.ChunkedArray) -> polars.Series:
    if pa.types.is_interval(column.type):
        microseconds = [
            each and (each.months * _DAYS_IN_A_MONTH + each.days) * _DAY_US + each.nanoseconds // 1000
            for each in column.to_pylist()
        ]
        column = pa.array(microseconds, pa.duration("us"))
    elif pa.types.is_union(column.type):
        column = pa.array([None if each is None else str(each) for each in column.to_pylist()], pa.string())
    elif pa.types.is_decimal(column.type):  # DuckDB sums integers as 128-bit decimals, which do not mix with floats
        fits_an_integer = column.type.scale == 0 and (pc.max(pc.abs(column)).as_py() or 0) < 2**63
        column = column.cast(pa.int64() if fits_an_integer else pa.float64())
    return polars.Series(name, column)


def query(run: OpenedRun, sql: str, parameters: write_guard.Parameters) -> polars.DataFrame:
    """Run SQL over a run's tables. A statement with no result gives an empty frame."""
    parameters = [parameters] if isinstance(parameters, str) else parameters
    given = dict(parameters) if isinstance(parameters, Mapping) else list(parameters)
    with querying([run], sql) as connection:
        write_guard.check(connection, sql, given, [run])
        result = connection.sql(sql, params=given or None)
        if result is None:
            return polars.DataFrame()
        table = result.to_arrow_table()
    return polars.DataFrame(list(map(_as_series, unique_names(table.column_names), table.columns)))
