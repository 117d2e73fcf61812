"""Arranges a run's modules as the tree that the screen and the page show, with repeated layers folded together."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from kpipe.core.database import Connection, Row
from kpipe.store.query import answer

Chain = tuple[str, ...]  # the classes from the outermost module down to one
_SUMMED = ("forward_ns", "backward_ns", "time_share", "energy_j", "energy_low_j", "energy_high_j")
_WORTH_SHOWING = 0.01  # of the kernel time


def by_class(modules: Sequence[Row]) -> dict[Chain, list[Row]]:
    """Group the modules of one class that have parents of one class."""
    chain_of: dict[int | None, Chain] = {None: ()}
    alike = defaultdict(list)
    for module in modules:
        chain_of[module["module_id"]] = chain = (*chain_of[module["parent_id"]], module["class_name"])
        alike[chain].append(module)
    return alike


def fold(modules: list[Row]) -> dict[str, Any]:
    """Add up the modules of one group."""
    folded: dict[str, Any] = {"method": max(modules, key=lambda module: module["energy_j"] or 0)["method"]}
    for key in _SUMMED:
        known = [module[key] for module in modules if module[key] is not None]
        folded[key] = sum(known) if known else None
    return folded | {"time_ns": folded["forward_ns"] + folded["backward_ns"], "count": len(modules)}


def in_tree_order(folded: Mapping[Chain, Row], most: int) -> list[Chain]:
    """Return the weightiest groups, with parents before children."""
    weightiest = sorted(folded, key=lambda chain: (-folded[chain]["time_ns"], len(chain)))
    place = {chain: position for position, chain in enumerate(weightiest)}
    return sorted(weightiest[:most], key=lambda chain: [place[chain[: depth + 1]] for depth in range(len(chain))])


def leading(connection: Connection) -> dict[Chain, Row]:
    """Return the groups of the rank that has the most time in modules."""
    return {chain: fold(modules) for chain, modules in by_class(answer(connection, "leading_modules")).items()}


def as_rows(folded: Mapping[Chain, Row], most: int) -> list[Row]:
    """Return the weightiest groups with parents before children, each with its `level` and `text`."""
    shown = [chain for chain in in_tree_order(folded, most) if (folded[chain]["time_share"] or 0) > _WORTH_SHOWING]
    absent = {key: None for key in ("forward_ns", "backward_ns") if not any(folded[chain][key] for chain in shown)}
    rows: list[Row] = []
    for chain in shown:
        row = folded[chain]
        text = chain[-1] if row["count"] == 1 else f"{chain[-1]} ×{row['count']}"
        rows.append({**row, "level": len(chain) - 1, "text": text} | absent)
    return rows
