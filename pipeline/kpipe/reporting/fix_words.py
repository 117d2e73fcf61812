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


def fixes(connection: Connection) -> list[Row]:
    """Return the rows of `fixes`, each with the `place` at which to make it and a sentence on its `outcome`."""
    query = """
        SELECT f.*, coalesce(nullif(concat_ws(', from ', model_location, location), ''), path) AS place
        FROM fixes f LEFT JOIN phases USING (phase_id) ORDER BY 1
    """
    return [{**fix, "outcome": f"It {_outcome(fix)}"} for fix in database.rows(connection, query)]


def together(connection: Connection) -> list[str]:
    """Return the sentence on what the best fixes save together, if there are several."""
    rows = database.rows(connection, "FROM fixes_together")
    return [f"Making {'both' if each['fixes'] == 2 else 'the first three'} {_outcome(each)}" for each in rows]
