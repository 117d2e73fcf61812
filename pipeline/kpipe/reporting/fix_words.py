"""Puts the fixes into words, for the screen and the page alike."""

from kpipe.core import database, units
from kpipe.core.database import Connection, Row

LIMITS = {
    "kernel": "the kernels are",
    "transfer": "the copies are",
    "launch": "launching is",
    "host": "the host is",
    "loader": "the loader is",
}


def interval(low_ns: float, high_ns: float) -> str:
    """Format an interval of times."""
    return f"{units.duration(low_ns)} to {units.duration(high_ns)}"


def joules_between(low_j: float, high_j: float) -> str:
    """Format an interval of energies."""
    return f"{units.joules(low_j)} to {units.joules(high_j)}"


def _outcome(fix: Row) -> str:
    saved = f"{units.duration(fix['saved_ns'])} ({interval(fix['saved_low_ns'], fix['saved_high_ns'])})"
    if (fix["saved_low_j"] or 0) > 0:  # a saving that may be none is no figure to act on
        saved += f" and {units.joules(fix['saved_j'])} ({joules_between(fix['saved_low_j'], fix['saved_high_j'])})"
    return f"saves {saved}, and leaves {units.duration(fix['after_ns'])}. Then {LIMITS[fix['next_limit']]} the limit."


def _tried(fix: Row) -> str:
    if fix["trial"] is None:
        return ""
    gain = f"it made the step {fix['measured_speedup'] or 1:.2f} times as fast"
    words = {"kept": gain, "no_gain": "it won nothing", "differs": "it changed the results", "failed": "it failed"}
    return f" In trial {fix['trial']} {words.get(fix['trial_status'], 'it took too long')}."


def _placed(connection: Connection, table: str) -> list[Row]:
    query = f"""
        SELECT f.*, coalesce(nullif(concat_ws(', from ', model_location, location), ''), path) AS place
        FROM {table} f LEFT JOIN phases USING (phase_id) ORDER BY 1
    """
    return database.rows(connection, query)


def fixes(connection: Connection) -> list[Row]:
    """Return the rows of `fixes`, each with the `place` at which to make it and a sentence on its `outcome`."""
    return [{**fix, "outcome": f"It {_outcome(fix)}{_tried(fix)}"} for fix in _placed(connection, "fixes")]


def plan(connection: Connection) -> list[Row]:
    """Return the rows of `plan` likewise. A run of a release that made no plan has its best fix instead."""
    alone, rows = fixes(connection), list[Row]()
    for row in _placed(connection, "plan"):
        then = f"{units.duration(row['after_ns'])} ({interval(row['after_low_ns'], row['after_high_ns'])})"
        then += f" and {units.joules(row['after_j'])}" if row["after_j"] else ""
        rows.append({**row, "outcome": f"With it the step takes {then}. Then {LIMITS[row['next_limit']]} the limit."})
    if alone and (not rows or (rows[0]["code"], rows[0]["title"]) == (alone[0]["code"], alone[0]["title"])):
        rows[:1] = alone[:1]
    return rows


def together(connection: Connection) -> list[str]:
    """Return the sentence on what the best fixes save together, if there are several."""
    rows = database.rows(connection, "FROM fixes_together")
    return [f"Making {'both' if each['fixes'] == 2 else 'the first three'} {_outcome(each)}" for each in rows]
