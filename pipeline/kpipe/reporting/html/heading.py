"""Puts the top of a view into words: its name, its step, and what its run lacks."""

from collections.abc import Collection

from kpipe.core import units
from kpipe.core.database import Connection, Row
from kpipe.reporting import memory_words, step_words

# The findings that say what a run lacks. They stand at the top, in place of the charts that cannot be drawn.
_LACKS_OF_ENERGY = {
    "no_power", "too_short_for_sensor", "power_misses_trace", "power_unaligned", "power_other_card",
    "power_does_not_rise", "card_busy_elsewhere",
}  # fmt: skip
_LACKS_OF_COUNTERS = {"no_counters", "no_flop_counters", "no_dram_counters", "counters_unmatched"}
LACKS = {"no_trace", "no_steps", "no_kernels", *_LACKS_OF_ENERGY, *_LACKS_OF_COUNTERS}


def _class_name(summary: Row, step_class: Row | None) -> str | None:
    """Return the name of a view's class of steps, or None if its GPU has only one."""
    if step_class:
        return str(step_class["name"])
    return summary["step_class"] if summary.get("has_other_classes") else None


def title(summary: Row, step_class: Row | None, is_job: bool) -> str:
    """Return the name under which a view is chosen."""
    rank = "" if summary.get("rank") is None else f"Rank {summary['rank']}, "
    host = f" on {summary['host']}" if summary.get("host") else ""
    note = " (straggler)" if summary.get("is_straggler") else " (typical)" if summary.get("is_typical") else ""
    member = f"{rank}GPU {summary.get('gpu', 0)}{host}{note}"
    if not (name := _class_name(summary, step_class)):
        return member
    return f"{member}: {name} steps" if is_job else f"{name.capitalize()} steps"


def per(summary: Row, step_class: Row | None) -> str:
    """Return the words for what a view's figures cover."""
    if not summary.get("steps"):
        return "in the whole run"
    return f"in one {_class_name(summary, step_class) or 'steady'} step"


def _of_class(summary: Row, step_class: Row) -> list[list[str]]:
    traced = {**summary, **step_class, "step_class": step_class["name"], "plain_step_ns": None}
    share = f"{units.count(step_class['steps'], 'step')}, with {units.percent(step_class['time_share'])} of the time"
    busy = f"GPU busy {units.percent(step_words.busy_share(traced))}"
    return [[step_words.headline(traced)], [busy, share], step_words.items(traced)]


def lines(connection: Connection, summary: Row, step_class: Row | None) -> list[str]:
    """Return the lines that head a view, the first of which is its headline. The main class has no `step_class`."""
    if not summary:
        return []
    whole_run = [*step_words.whole_time(summary), *step_words.whole_energy(summary)]
    if step_class:
        parts = _of_class(summary, step_class)
    elif summary["steps"]:
        use = memory_words.fullest(connection, f"gpu = {summary['gpu']}")
        parts = [
            [step_words.headline(summary)],
            step_words.use(summary, step_words.limit(connection, summary)),
            memory_words.headline(use) if use else memory_words.without_owners(connection, [summary]),
            step_words.items(summary),
            step_words.cost(connection, summary),
            [*filter(None, [summary["name"]]), step_words.how_found(summary), *step_words.spread(summary)],
            step_words.floor(summary),
            [f"Whole run: {whole_run[0]}", *whole_run[1:]],
        ]
    else:
        parts = [whole_run, [summary["name"] or ""]]
    return [" · ".join(line) for line in parts if any(line)]


def lacks(summary: Row, codes: Collection[str]) -> list[str]:
    """Return the sentences on what a view lacks, unless a finding at the top says so already."""
    notes = []
    if summary.get("span_ns") and summary["energy_j"] is None and _LACKS_OF_ENERGY.isdisjoint(codes):
        notes.append("The energy of this GPU is unknown. The findings below say why.")
    if summary.get("span_ns") and not summary["counter_share"] and _LACKS_OF_COUNTERS.isdisjoint(codes):
        notes.append("There are no counters, so the roofline has only the work that shapes and annotations give.")
    return notes
