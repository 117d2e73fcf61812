"""Takes credentials out of what the tools have written.

nsys records the workload's command line, and the environment of every process that it can read, the workload's or not.
ncu records the command line. Their reports are compressed and cannot be edited, so one that holds a credential is
replaced by its export, which can.
"""

import mmap
import os
import re
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from enum import Enum
from pathlib import Path

from kpipe.core import credentials
from kpipe.launchers import ncu, nsys
from kpipe.launchers.tools import Tool

_RANK = re.compile(
    r'(?:^|[;\0])((?:RANK|WORLD_SIZE|(?:OMPI_COMM_WORLD|PMIX?)_(?:RANK|SIZE)|SLURM_PROCID)="?\d+"?)(?=$|[;\0])'
)
# The columns in which an export has environments, and how to tell those rows.
_ENVIRONMENTS = [
    ("StringIds", "value", "instr(CAST(value AS BLOB), CAST('KPIPE_CAPTURE=' AS BLOB))"),
    ("StringIds", "value", "instr(CAST(value AS BLOB), x'00') AND instr(CAST(value AS BLOB), CAST('=' AS BLOB))"),
    ("TARGET_INFO_SYSTEM_ENV", "value", "name LIKE 'DeviceEnv%'"),
    ("META_DATA_CAPTURE", "value", "name LIKE '%ENVIRONMENT_VARIABLE'"),
]
_ARGUMENTS = "META_DATA_CAPTURE", "value", "name LIKE '%ARGUMENT%' OR name LIKE '%COMMAND%'"


def _cells(connection: sqlite3.Connection, table: str, column: str, condition: str) -> list[tuple[int, str]]:
    try:
        rows = connection.execute(f'SELECT rowid, CAST("{column}" AS BLOB) FROM "{table}" WHERE {condition}').fetchall()
    except sqlite3.DatabaseError:  # any table may be absent, and reading the trace reports any damage
        return []
    return [(row, os.fsdecode(value)) for row, value in rows if value]


def _set(connection: sqlite3.Connection, table: str, column: str, row: int, text: str) -> None:
    connection.execute(f'UPDATE "{table}" SET "{column}" = CAST(? AS TEXT) WHERE rowid = ?', (os.fsencode(text), row))


def _credentials_in(connection: sqlite3.Connection) -> set[str]:
    """Return those in the environments and the command line that an export has."""
    found = credentials.in_command([text for _, text in _cells(connection, *_ARGUMENTS)])
    for place in _ENVIRONMENTS:
        for _, text in _cells(connection, *place):
            variables = dict(each.partition("=")[::2] for each in re.split(r"[;\0]", text))
            found |= credentials.in_environment({name: value.strip('"') for name, value in variables.items()})
    return found


def _holds(path: Path, values: Iterable[str]) -> list[str]:
    """Return the values that are in a file's bytes."""
    if not path.stat().st_size:
        return []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return [value for value in credentials.sought(values) if content.find(os.fsencode(value)) >= 0]


def _scrub_export(export: Path, values: set[str]) -> None:
    """Remove all variables but the rank and the number of ranks, and these values wherever else they are."""
    with closing(sqlite3.connect(export, isolation_level=None)) as connection:
        connection.executescript("PRAGMA secure_delete = ON; PRAGMA journal_mode = MEMORY; BEGIN")
        for table, column, condition in _ENVIRONMENTS:
            for row, text in _cells(connection, table, column, condition):
                _set(connection, table, column, row, ";".join(_RANK.findall(text)))
        for row, text in _cells(connection, *_ARGUMENTS):
            _set(connection, *_ARGUMENTS[:2], row, credentials.masked(text, values))
        connection.execute("COMMIT")
        if left := _holds(export, values):
            holds_any = " OR ".join(f"instr(CAST({{}} AS BLOB), x'{os.fsencode(value).hex()}')" for value in left)
            columns = connection.execute(
                "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
                " WHERE t.type = 'table' AND c.type NOT IN ('INTEGER', 'REAL')"
            )
            for table, column in columns.fetchall():
                for row, text in _cells(connection, table, column, holds_any.replace("{}", f'"{column}"')):
                    _set(connection, table, column, row, credentials.masked(text, values))
            connection.execute("VACUUM")  # pages keep pieces of the rows that have moved out of them


def _overwrite(path: Path, values: Iterable[str]) -> None:
    """Overwrite these values in a file that is not compressed, so that all else stays where it is."""
    if held := _holds(path, values):
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
            for value in map(os.fsencode, held):
                while (at := content.find(value)) >= 0:
                    content[at : at + len(value)] = (b"#" if value.strip(b"#") else b"*") * len(value)


def _export(tool: Tool, report: Path, export: Path) -> None:
    """Export a report. The file appears only when it is whole."""
    draft = export.with_suffix(".part")
    if tool.run("export", "--type", "sqlite", "--force-overwrite", "true", "--output", draft, report).returncode:
        draft.unlink(missing_ok=True)
    elif draft.exists():
        draft.replace(export)


class Cleaned(Enum):
    """What became of nsys's report."""

    KEPT = "it holds no credential"
    REPLACED = "its export has taken its place"
    DIRTY = "it holds credentials, and stays"


def clean_trace(tool: Tool, stem: Path, known: set[str]) -> Cleaned:
    """Take the credentials out of nsys's trace: the `known` ones, and any more that its export shows."""
    report, export = Path(f"{stem}.nsys-rep"), Path(f"{stem}.sqlite")
    if report.exists() and not export.exists():
        _export(tool, report, nsys.spare_export(report))
    made = export if export.exists() else nsys.spare_export(report)
    if not made.exists():
        return Cleaned.DIRTY if known and any(stem.parent.glob(f"{stem.name}.*")) else Cleaned.KEPT
    with closing(sqlite3.connect(made)) as connection:
        values = known | _credentials_in(connection)
    if not values:
        return Cleaned.KEPT
    try:
        _scrub_export(made, values)
    except sqlite3.Error:  # such as a full disk
        _overwrite(made, values)
    made.replace(export)
    for each in report, Path(f"{stem}.qdstrm"):
        each.unlink(missing_ok=True)
    return Cleaned.REPLACED


def clean_counters(tool: Tool, report: Path) -> None:
    """Put ncu's table of counters in the place of its report, which has the command line."""
    exported = tool.run("--import", report, *ncu.RAW_PAGE)
    if not exported.returncode:
        report.with_name("counters.csv").write_text(exported.stdout, encoding="utf-8")
    report.unlink()


def clean_log(log: Path, values: set[str]) -> None:
    """Mask the credentials in what a tool or the workload has printed."""
    if log.exists():
        text = os.fsdecode(log.read_bytes())
        if (masked := credentials.masked(text, values)) != text:
            log.write_bytes(os.fsencode(masked))
