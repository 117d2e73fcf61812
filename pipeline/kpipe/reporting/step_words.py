"""Puts the figures of one step and of a whole run into words, for the screen and the page alike."""

from collections.abc import Sequence

from kpipe.core import database, units
from kpipe.core.database import Connection, Row
from kpipe.core.text import shortened
from kpipe.store.query import answer

_ENOUGH_FOR_A_FLOOR, _WORTH_NAMING_MFU = 0.7, 0.01
_NOTABLE_NS = 10**6
_SOURCES = {
    "pattern": "found from their launches",
    "range": "each a range {name}",
    "profiler_step": "as PyTorch's profiler marks them",
    "kernel": "each with one launch of {name}",
}
LIMITS = {
    "kernel": "the kernels are",
    "transfer": "the copies are",
    "communication": "communication is",
    "launch": "launching is",
    "host": "the host is",
    "loader": "the loader is",
}
_SET_ASIDE = {
    "warm_up": "warm-up {steps}",
    "compile": "{steps} that compiled",
    "recompile": "{steps} that compiled again",
    "autotune": "{steps} that autotuned",
    "other_work": "{steps} cut short or unlike all others",
    "earlier_regime": "{steps} of an earlier regime",
    "incomplete": "{steps} not wholly recorded",
    "named": "{steps} slowed to record names",
}


def how_found(gpu: Row) -> str:
    """Say how many steady steps a row of `summary` has, and what marks them."""
    source = _SOURCES[gpu["step_source"]].format(name=repr(shortened(gpu["step_name"] or "", 60)))
    return f"{units.count(gpu['steps'], 'steady step')}, {source}"


def headline(gpu: Row) -> str:
    """Say what one step costs."""
    is_plain = gpu["plain_step_ns"] is not None
    ns, joules = (gpu[f"plain_{name}" if is_plain else name] for name in ("step_ns", "step_energy_j"))
    cost = units.duration(ns) + (f" and {units.joules(joules)}" if joules else "")
    title = f"One {shortened(gpu['step_class'], 40)} step" if gpu.get("has_other_classes") else "One step"
    if not is_plain:
        return f"{title}: {cost} as traced"
    how = "measured" if gpu["plain_step_method"] == "measured" else "estimated"
    return f"{title}: {cost} without the profiler ({how}; traced: {gpu['step_ns'] / max(ns, 1) - 1:+z.0%})"


def busy_share(gpu: Row) -> float:
    """Return the share of the step in which the GPU works, or that of the whole run if it has no steps."""
    if not gpu["steps"]:
        return float((gpu["busy_ns"] or 0) / max(gpu["span_ns"] or 0, 1))
    return min(1.0, float(gpu["step_busy_ns"] / max(gpu["plain_step_ns"] or gpu["step_ns"], 1)))


def limit(connection: Connection, gpu: Row) -> str:
    """Return the key in LIMITS of what takes most of a GPU's step."""
    return str(answer(connection, "step_limits", 1, where=f"gpu = {gpu['gpu']}")[0]["limited_by"])


def use(gpu: Row, limited_by: str) -> list[str]:
    """Return the parts of the line that says what limits the step, and how well it uses the GPU."""
    # Where the profiler's cost is unknown, it may be what makes the host the limit.
    limit = f"as traced, {LIMITS[limited_by]}" if gpu["plain_step_ns"] is None else LIMITS[limited_by]
    parts = [f"{limit.capitalize()} the limit", f"GPU busy {units.percent(busy_share(gpu))}"]
    if gpu["mfu"]:
        parts.append(f"MFU {units.percent(gpu['mfu'])}")
    if gpu["bandwidth_share"]:
        parts.append(f"{units.percent(gpu['bandwidth_share'])} of memory bandwidth")
    return parts


def job(connection: Connection) -> list[str]:
    """Return the parts of the line that counts the ranks and names a straggler. One rank has no such line."""
    query = "SELECT count(DISTINCT rank) AS ranks, min(rank) FILTER (is_straggler) AS straggler FROM ranks"
    (found,) = database.rows(connection, query)
    if found["ranks"] < 2:
        return []
    straggler = [] if found["straggler"] is None else [f"the others wait for rank {found['straggler']}, a straggler"]
    return [units.count(found["ranks"], "rank"), *straggler]


def floor(gpu: Row) -> list[str]:
    """Return the sentence on the least time that the step's work allows, if that work is known."""
    if (gpu["step_floor_cover"] or 0) < _ENOUGH_FOR_A_FLOOR:
        return []
    sentence = f"The floor: at the GPU's peaks, today's kernels need at least {units.duration(gpu['step_floor_ns'])}"
    if (gpu["mfu"] or 0) >= _WORTH_NAMING_MFU:
        sentence += (
            f", and the model's FLOPs alone {units.duration(gpu['mfu'] * (gpu['plain_step_ns'] or gpu['step_ns']))}"
        )
    return [f"{sentence}."]


def items(gpu: Row) -> list[str]:
    """Return the parts of the line about items, which has none if they are unknown."""
    if not gpu["items_per_s"]:
        return []
    parts = [f"{gpu['items']:,.10g} items a step", f"{units.digits(gpu['items_per_s'])} a second"]
    return [*parts, f"{units.joules(gpu['energy_per_item_j'])} each"] if gpu["energy_per_item_j"] else parts


def cost(connection: Connection, gpu: Row) -> list[str]:
    """Return the parts of the line about what a million items cost, or a thousand steps if only prices are known."""
    rows = {row["amount"]: row for row in database.rows(connection, "FROM costs WHERE gpu = ?", gpu["gpu"])}
    if "million_items" in rows:
        title, row, times = "A million items", rows["million_items"], 1
    elif "step" in rows and rows["step"]["cost"]:
        title, row, times = "A thousand steps", rows["step"], 1000
    else:
        return []
    seconds = times * row["gpu_seconds"]
    time = f"{units.digits(seconds)} GPU-seconds" if seconds < 3600 else f"{units.digits(seconds / 3600)} GPU-hours"
    parts = [f"{title}: {time}"]
    if row["energy_wh"]:
        parts.append(units.scaled(times * row["energy_wh"], "Wh"))
    if row["cost"]:
        parts.append(f"{units.digits(times * row['cost'])} at your prices")
    return parts


def spread(gpu: Row) -> list[str]:
    """Return the parts of the line about the traced steps. The mean has its 90% interval."""
    mean, median, high = (units.duration(gpu[name]) for name in ("step_ns", "step_median_ns", "step_p95_ns"))
    if gpu["step_high_ns"]:
        mean = units.estimate(gpu["step_ns"], gpu["step_low_ns"], gpu["step_high_ns"])
    parts = [
        f"As traced: mean {mean}, median {median}, 95th percentile {high}" if gpu["steps"] > 1 else f"As traced: {mean}"
    ]
    if (gpu["step_micro_batches"] or 1) > 1:
        parts.append(f"{gpu['step_micro_batches']:.3g} micro-batches")
    return [*parts, units.count(round(gpu["step_launches"]), "launch")] if gpu["step_launches"] else parts


def set_aside(kinds: Sequence[Row], outside: Row | None = None) -> list[str]:
    """Return the parts of the line about the steps that count in no class, and the time `outside` all steps."""
    places = {"before_ns": "before the first step", "after_ns": "after the last"}
    parts = [
        f"{units.duration(outside[key])} {place}"
        for key, place in places.items()
        if outside and outside[key] >= _NOTABLE_NS
    ]
    for kind in kinds:
        words = _SET_ASIDE[kind["kind"]].format(steps="step" if kind["steps"] == 1 else "steps")
        parts.append(f"{kind['steps']:,} {words} ({units.duration(kind['total_ns'])})")
    return [f"Set aside: {', '.join(parts)}"] if parts else []


def with_interval(row: Row) -> str:
    """Format a row's energy with the wider side of its 90% interval."""
    if not row["energy_j"] or row["energy_high_j"] is None:
        return units.joules(row["energy_j"])
    return units.plus_minus(row["energy_j"], row["energy_low_j"], row["energy_high_j"], units.joules)


def whole_time(gpu: Row) -> list[str]:
    """Return the parts of the line about the whole run's time."""
    parts = []
    if gpu["span_ns"]:
        parts.append(f"span {units.duration(gpu['span_ns'])}")
        shares = {"busy": gpu["busy_ns"], "idle": gpu["idle_ns"], "left out or not recorded": gpu["outside_ns"] or None}
        for label, ns in shares.items():
            if ns is not None:
                parts.append(f"{label} {units.duration(ns)} ({units.percent(ns / gpu['span_ns'])})")
    if gpu["launches"] is not None:
        parts.append(units.count(gpu["launches"], "launch"))
    if gpu["counter_share"]:
        parts.append(f"counters for {units.percent(gpu['counter_share'])} of their time")
    return parts


def whole_energy(gpu: Row) -> list[str]:
    """Return the parts of the line about the whole run's energy."""
    if gpu["energy_j"] is None:
        return []
    powers = {"mean": gpu["mean_power_w"], "idle": gpu["idle_power_w"], "limit": gpu["power_limit_w"]}
    known = [f"{label} {units.watts(watts)}" for label, watts in powers.items() if watts]
    return [f"{with_interval(gpu)} {gpu['energy_method']}", *known]
