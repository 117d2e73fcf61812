"""Puts the fixes into words, for the screen and the page alike."""

from kpipe.core import database, units
from kpipe.core.database import Connection, Row
from kpipe.reporting.step_words import LIMITS

_WHAT_IS_KNOWN = """
SELECT EXISTS (FROM step_events) AS is_simulated,
    EXISTS (FROM summary WHERE steps > 0 AND plain_step_ns IS NULL) AS is_as_traced
"""


def _saving(fix: Row) -> str:
    before_ns, low_ns, high_ns = fix["saved_ns"] + fix["after_ns"], fix["saved_low_ns"], fix["saved_high_ns"]
    saved = units.estimate(fix["saved_ns"], low_ns, high_ns)
    if (fix["saved_low_j"] or 0) > 0:  # a saving that may be none is no figure to act on
        saved += f" and {units.estimate(fix['saved_j'], fix['saved_low_j'], fix['saved_high_j'], units.joules)}"
    left = fix["after_ns"], before_ns - high_ns, before_ns - low_ns
    is_vague = units.is_vague(*left) or units.is_vague(fix["saved_ns"], low_ns, high_ns)
    return f"saves {saved}, and leaves {units.between(*left[1:]) if is_vague else units.duration(left[0])}."


def is_vague(change: Row) -> bool:
    """Say whether the step after a change of the plan is too uncertain to be given as one figure."""
    return units.is_vague(change["after_ns"], change["after_low_ns"], change["after_high_ns"])


def _after(change: Row) -> str:
    """Say what the step takes after a change of the plan. Its joules are left out where either is vague."""
    then = units.estimate(change["after_ns"], change["after_low_ns"], change["after_high_ns"])
    joules = change["after_j"], change["after_low_j"], change["after_high_j"]
    is_sure = all(joules) and not units.is_vague(*joules) and not is_vague(change)
    return f"{then} and {units.joules(change['after_j'])}" if is_sure else then


def next_limit(fix: Row) -> str:
    """Return the sentence on what limits the step after a fix."""
    return f"Then {LIMITS[fix['next_limit']]} the limit."


def _tried(connection: Connection, fix: Row) -> str:
    """The prediction is of the change alone, so a trial that had other changes under it names them."""
    if fix["trial"] is None:
        return ""
    (trial,) = database.rows(connection, "SELECT on_top_of FROM trials WHERE position = ?", fix["trial"])
    others = f", on top of {trial['on_top_of']}," if trial["on_top_of"] else ""
    gain = f"it made the step {fix['measured_speedup'] or 1:.2f} times as fast"
    words = {"kept": gain, "no_gain": "it won nothing", "differs": "it changed the results", "failed": "it failed"}
    return f" In trial {fix['trial']}{others} {words.get(fix['trial_status'], 'the time ran out')}."


def _placed(connection: Connection, table: str) -> list[Row]:
    query = f"""
        SELECT f.*, coalesce(nullif(concat_ws(', from ', model_location, location), ''), path) AS place
        FROM {table} f LEFT JOIN phases USING (phase_id) ORDER BY 1
    """
    return database.rows(connection, query)


def fixes(connection: Connection) -> list[Row]:
    """Return the rows of `fixes`, each with the `place` at which to make it and a sentence on its `outcome`."""
    return [{**fix, "outcome": f"It {_saving(fix)}{_tried(connection, fix)}"} for fix in _placed(connection, "fixes")]


def _is_same(one: Row, other: Row) -> bool:
    return (one["code"], one["title"]) == (other["code"], other["title"])


def _as_planned(fix: Row) -> Row:
    before_ns = fix["saved_ns"] + fix["after_ns"]
    return {**fix, "after_low_ns": before_ns - fix["saved_high_ns"], "after_high_ns": before_ns - fix["saved_low_ns"]}


def plan(connection: Connection) -> tuple[list[Row], list[Row]]:
    """Return the rows of `plan` likewise, and the fixes that it leaves out. With no plan, the best fix is one."""
    alone = fixes(connection)
    rows: list[Row] = [
        {**row, "outcome": f"With it the step takes {_after(row)}."} for row in _placed(connection, "plan")
    ]
    if alone and (not rows or _is_same(rows[0], alone[0])):
        rows[:1] = [_as_planned(alone[0])]
    return rows, [_as_planned(fix) for fix in alone if not any(_is_same(fix, row) for row in rows)]


def where_it_ends(changes: list[Row], has_other_classes: bool) -> str:
    """Return the sentence that heads a plan."""
    before_ns, last = changes[0]["saved_ns"] + changes[0]["after_ns"], changes[-1]
    after = f"{units.duration(last['after_ns'])} ({before_ns / last['after_ns']:.1f}×)"
    if is_vague(last):
        after = f"between {units.duration(max(0, last['after_low_ns']))} and {units.duration(last['after_high_ns'])}"
    step = "a step with its share of the other classes" if has_other_classes else "a step"
    return f"The plan, as predicted for {step}: {units.duration(before_ns)} → {after}"


def why_none(connection: Connection) -> str:
    """Say why a run with steps has no fixes."""
    (found,) = database.rows(connection, _WHAT_IS_KNOWN)
    if not found["is_simulated"]:
        return "No changes are proposed, since this trace's step cannot be simulated."
    if found["is_as_traced"]:
        return (
            "No changes are proposed, since this profiler's own cost is unknown. Record with `kpipe capture`, "
            "or have `kpipe whatif` price a change as traced."
        )
    return "None of the changes that kpipe can predict is likely to save enough to be worth making."
