"""`kpipe.diff`: what changed between two runs, and why."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from kpipe import names, units
from kpipe.errors import KpipeError
from kpipe.folders import StrPath
from kpipe.models import changes
from kpipe.models.changes import CAUSES, Change
from kpipe.store.run import Run, as_run, run_names
from kpipe.workflows.comparison_side import Amount, Row, Side, ancestors

_GATED_SHARE = 0.005  # of the kernel time: a lesser kernel cannot fail a gate by itself


@dataclass(frozen=True)
class Comparison:
    """Run B against run A. Figures are for one step where there are steps, else for one card's whole run."""

    a: str
    b: str
    step: str | None  # the phase that is a step
    steps: tuple[float, float]  # what each run's figures were divided by
    total: dict[str, Any]
    kernels: list[dict[str, Any]]  # changes first, the largest first
    phases: list[dict[str, Any]]
    warnings: list[str]
    failures: list[str]  # of the gates

    @property
    def changed(self) -> bool:
        return any(row["significant"] or row["energy_significant"] for row in (self.total, *self.kernels, *self.phases))


def _share(limit: float | str | None, flag: str) -> float | None:
    """Text is in percent, as on the command line, and a number is a share."""
    if isinstance(limit, str):
        if not (found := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(%?)\s*", limit)) or (
            not found[2] and 0 < float(found[1]) < 1
        ):
            raise KpipeError(f"{flag} {limit!r}: write a percentage, such as 5% or 0.5%")
        return float(found[1]) / 100
    if limit is not None and not 0 <= limit < math.inf:
        raise KpipeError(f"{flag} must be 0 or more")
    return limit


def _pair_kernels(a: Side, b: Side) -> None:
    """A CSV has no mangled names, so the same kernel can have two ids."""
    if lonely := {names.loose(row["name"]): key for key, row in a.kernels.items() if key not in b.kernels}:
        for key, row in b.kernels.items():
            if key not in a.kernels and (twin := lonely.pop(names.loose(row["name"]), None)):
                b.known_as[key] = twin
    a.by_work = b.by_work = a.fully_counted() & b.fully_counted()


def _step(a: Side, b: Side, wanted: str | None) -> str | None:
    """The outermost repeating phase that holds most of the work in both."""
    shared = sorted(
        a.phases.keys() & b.phases.keys(), key=lambda path: (a.phases[path]["depth"], -a.phases[path]["busy_ns"], path)
    )
    if wanted:
        if found := [path for path in shared if f"/{path}".endswith(f"/{wanted}")]:
            return str(found[0])
        raise KpipeError(
            f"--step {wanted!r} is not a phase of both runs. They share {', '.join(shared[:10]) or 'none'}."
        )

    def is_main(path: str, side: Side) -> bool:
        return bool(side.phases[path]["kernel_ns"] >= 0.5 * sum(row["ns"] for row in side.inside[""]))

    def repeats(path: str, side: Side) -> bool:
        return bool(side.phases[path]["instances"] > side.whole["cards"])

    return next((p for p in shared if is_main(p, a) and is_main(p, b) and (repeats(p, a) or repeats(p, b))), None)


def _repetition(a: Side, b: Side) -> float:
    """With no ranges to count steps: how many times more often B launches its kernels, if nearly all agree on it."""
    both = changes.by_kernel(a.cells("", 1), b.cells("", 1), 1).values()
    ratios = [(each.b_launches / each.a_launches, each.a_ns) for each in both if each.a_launches and each.b_launches]
    votes = Counter[float]()
    for ratio, ns in ratios:
        votes[ratio] += round(ns)
    ratio = votes.most_common(1)[0][0] if votes else 1
    agreeing = [ns for each, ns in ratios if abs(each / ratio - 1) < 0.1]
    return ratio if len(agreeing) > 1 and sum(agreeing) >= 0.8 * sum(each.a_ns for each in both) else 1


def _row(change: Change, energy: tuple[Amount | None, Amount | None]) -> Row:
    row = {name: round(value, 6) + 0.0 for name, value in vars(change).items() if name != "variance"}
    a, b = energy
    return row | {
        "change_ns": round(change.b_ns - change.a_ns, 6) + 0.0,
        "noise_ns": change.noise_ns,
        "significant": change.significant,
        "a_energy_j": a and a.value,
        "b_energy_j": b and b.value,
        "energy_noise_j": a and b and math.hypot(a.noise, b.noise),
        "energy_significant": bool(a and b and abs(b.value - a.value) > math.hypot(a.noise, b.noise)),
    }


def _whole_row(a: Side, b: Side, path: str, steps: tuple[float, float], clock_ratio: float) -> Row:
    """A phase's time is its busy time plus the gaps before its work."""
    kernels = changes.total(changes.by_kernel(a.cells(path, steps[0]), b.cells(path, steps[1]), clock_ratio).values())
    row = _row(kernels, (a.energy(path, steps[0]), b.energy(path, steps[1])))
    row |= {"a_kernel_ns": row["a_ns"], "b_kernel_ns": row["b_ns"], "kernel_noise_ns": row["noise_ns"]}
    row |= {"idle_ns": None, "other_ns": None}
    idle_a, idle_b = a.idle(path, steps[0]), b.idle(path, steps[1])
    if idle_a and idle_b:
        a_ns, b_ns = (a.busy(path, steps[0]) or 0) + idle_a.value, (b.busy(path, steps[1]) or 0) + idle_b.value
        idle_ns = idle_b.value - idle_a.value
        noise_ns = max(
            changes.SIGMAS * math.hypot(idle_a.noise, idle_b.noise, kernels.variance**0.5), changes.RUN_TO_RUN * a_ns
        )
        row |= {"other_ns": round(b_ns - a_ns - idle_ns - row["change_ns"], 3) + 0.0, "idle_ns": idle_ns}
        row |= {"a_ns": a_ns, "b_ns": b_ns, "change_ns": b_ns - a_ns, "noise_ns": noise_ns}
        row["significant"] |= abs(b_ns - a_ns) > noise_ns
    return row


def _warnings(a: Side, b: Side) -> list[str]:
    found = []
    ours, theirs = a.whole, b.whole
    if ours["models"] != theirs["models"] or ours["cards"] != theirs["cards"]:
        cards = (f"{side['cards']} × {side['models'] or 'unknown'}" for side in (ours, theirs))
        found.append("The cards differ: A ran on {} and B on {}.".format(*cards))
    elif ours["uuids"] != theirs["uuids"] and None not in (*ours["uuids"], *theirs["uuids"]):
        found.append("The runs used different cards of one model. Those differ by a few percent, above all in power.")
    if ours["limit_w"] and theirs["limit_w"] and ours["limit_w"] != theirs["limit_w"]:
        found.append(
            f"The power limits differ: {units.watts(ours['limit_w'])} in A, {units.watts(theirs['limit_w'])} in B."
        )
    if len({next(iter(side.kernels.values()))["time_source"] == "ncu" for side in (a, b)}) > 1:
        found.append("One run's times are ncu's, taken alone and with cold caches, and the other's are a trace's.")
    return found + [f"{side.run.path} is partial." for side in (a, b) if side.run.manifest["status"] != "complete"]


def _time_failures(total: Row, kernels: list[Row], limit: float) -> list[str]:
    def over(subject: str, before: float, rise: float, noise: float) -> list[str]:
        failed = before > 0 and rise > max(limit * before, noise)
        return [f"{subject} rose by {rise / before:.1%}, more than {100 * limit:g}%."] if failed else []

    kernel_rise = total["b_kernel_ns"] - total["a_kernel_ns"]
    found = over("The time", total["a_ns"], total["change_ns"], total["noise_ns"])
    found = found or over("The kernel time", total["a_kernel_ns"], kernel_rise, total["kernel_noise_ns"])
    for row in kernels:
        if row["a_ns"] >= _GATED_SHARE * total["a_kernel_ns"]:
            longer = row["slower_ns"] + row["clocks_ns"]
            found += over(f"The duration of {row['label']}", row["b_ns"] - longer, longer, row["noise_ns"])
    return found


def _energy_failures(total: Row, limit: float) -> list[str]:
    if not total["a_energy_j"] or not total["b_energy_j"]:
        raise KpipeError("--fail-over-energy needs the energy of both runs, and one lacks it. Its findings say why.")
    rise = total["b_energy_j"] / total["a_energy_j"] - 1
    return (
        [f"The energy rose by {rise:.1%}, more than {100 * limit:g}%."]
        if rise > limit and total["energy_significant"]
        else []
    )


def diff(
    a: Run | StrPath,
    b: Run | StrPath,
    *,
    step: str | None = None,
    fail_over: float | str | None = None,
    fail_over_energy: float | str | None = None,
) -> Comparison:
    """Explain how run `b` differs from run `a`. The gates are shares, or text such as "5%"; see `failures`."""
    time_limit, energy_limit = _share(fail_over, "--fail-over"), _share(fail_over_energy, "--fail-over-energy")
    old, new = Side(as_run(a)), Side(as_run(b))
    _pair_kernels(old, new)
    warnings, scope = _warnings(old, new), _step(old, new, step) or ""
    steps = cards = max(1, old.whole["cards"]), max(1, new.whole["cards"])
    if scope:
        steps = old.phases[scope]["instances"], new.phases[scope]["instances"]
    elif abs((ratio := _repetition(old, new)) * cards[0] / cards[1] - 1) > 1e-9:
        steps = cards[0], cards[0] * ratio
        warnings.append(
            f"B launches nearly every kernel {ratio:.3g} times as often. That was taken for another number of steps, "
            "and divided out. An NVTX range around each step settles it."
        )
    clocks = old.whole["clock_hz"], new.whole["clock_hz"]
    clock_ratio = clocks[0] / clocks[1] if all(clocks) else 1

    named = {new.key(row): row for row in new.kernels.values()} | old.kernels
    joules = old.kernel_energy(scope, steps[0]), new.kernel_energy(scope, steps[1])
    has_energy = old.energy("", 1), new.energy("", 1)
    kernels: list[Row] = []
    for key, change in changes.by_kernel(old.cells(scope, steps[0]), new.cells(scope, steps[1]), clock_ratio).items():
        row = _row(change, (has_energy[0] and joules[0][key], has_energy[1] and joules[1][key]))
        cause = max(CAUSES, key=lambda name: abs(row[name])).removesuffix("_ns") if change.significant else None
        kernels.append({name: named[key][name] for name in ("kernel_id", "label", "name")} | {"cause": cause} | row)
    phases: list[Row] = [
        {"path": path, "per_step": (within := scope in ancestors(path))}
        | _whole_row(old, new, path, steps if within else cards, clock_ratio)
        for path in sorted(old.phases.keys() | new.phases.keys())
    ]
    for rows in kernels, phases:
        rows.sort(key=lambda row: (not row["significant"], -abs(row["change_ns"]), -row["a_ns"]))

    total = _whole_row(old, new, scope, steps, clock_ratio)
    failures = [] if time_limit is None else _time_failures(total, kernels, time_limit)
    failures += [] if energy_limit is None else _energy_failures(total, energy_limit)
    first, second = run_names([old.run, new.run])
    return Comparison(first, second, scope or None, steps, total, kernels, phases, warnings, failures)
