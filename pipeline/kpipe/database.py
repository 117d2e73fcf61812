"""DuckDB connections, and turning text and paths into SQL."""

import atexit
import os
import re
import shutil
import tempfile
from pathlib import Path

import duckdb

from kpipe.errors import KpipeError

Connection = duckdb.DuckDBPyConnection


def connect(spill: Path | None = None, memory_limit: str | None = None) -> Connection:
    # Extensions are downloads, and analysis must work offline.
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    spill = spill or Path(tempfile.gettempdir()) / f"kpipe-spill-{os.urandom(6).hex()}"
    connection.execute(f"SET temp_directory = {path_literal(spill)}")
    if memory_limit:
        try:
            connection.execute(f"SET memory_limit = {literal(memory_limit)}")
        except duckdb.Error as error:
            raise KpipeError(f"--memory-limit {memory_limit!r} is no size: write it like 2GB") from error
    return connection


def cursor(connection: Connection) -> Connection:
    """A connection to the same database, for another thread."""
    other = connection.cursor()
    other.execute("SET enable_progress_bar = false")
    return other


def write_failure(error: Exception) -> str:
    """The system's own words, which DuckDB wraps in JSON."""
    return found[1] if (found := re.search(r'file \\?".*\\?": ([\w ]+)', str(error))) else str(error)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


_aliases: dict[Path, Path] = {}


def path_literal(path: Path) -> str:
    """DuckDB expands * ? [ in a path and takes only UTF-8, so a folder with such a name is reached by a link."""
    folder = path.absolute().parent
    if re.search(r"[*?\[\\\ud800-\udfff]", folder.as_posix()):
        if folder not in _aliases:
            links = Path(tempfile.mkdtemp(prefix="kpipe-"))
            atexit.register(shutil.rmtree, links, ignore_errors=True)
            _aliases[folder] = links / "folder"
            _aliases[folder].symlink_to(folder)
        folder = _aliases[folder]
    return literal(str(folder / path.name))


def parquet(path: Path, options: str = "") -> str:
    """A table expression. A folder called a=b must not become a column."""
    return f"read_parquet({path_literal(path)}, hive_partitioning = false{options})"
