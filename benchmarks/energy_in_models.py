"""Scores the joules of each kernel in real models, from captures with a replay. It prints tables of docs/validation.md.

python benchmarks/energy_in_models.py score RUN…     analyses each without its replay, which is the truth
python benchmarks/energy_in_models.py agree RUN RUN  compares two captures of one program
"""

import sys
from pathlib import Path

import numpy as np

from replayed_runs import COUNTERS, REPLAY, SHAPES, analysed, has

KERNELS = """
SELECT mangled_name, step_busy_ns, step_energy_j,
    step_energy_j * energy_low_j / energy_j, step_energy_j * energy_high_j / energy_j
FROM kernels JOIN energy USING (kernel_id) WHERE step_ns > 0 AND method LIKE ?
"""


def misplaced(estimate: np.ndarray, true: np.ndarray) -> float:
    """Return the sum of the differences between the kernels' shares."""
    return float(np.abs(estimate / estimate.sum() - true / true.sum()).sum())


def kernels(folder: Path, *more: str, method: str = "%") -> tuple[dict[str, list[float]], float | None]:
    """Return each kernel's time, joules and interval in a step, and the closure."""
    with analysed(folder, *more) as run:
        found = {name: figures for name, *figures in run.sql(KERNELS, [method]).rows()}
        return found, run.sql("SELECT replay_closure FROM summary").item()


def score(folder: Path) -> str:
    """Return a run's row of the table."""
    truth, closure = kernels(folder, REPLAY, method="replayed")
    time_ns, true = np.array(list(truth.values()))[:, :2].T
    cells = [folder.name, f"{closure:.3f}", f"{misplaced(time_ns, true):.0%}"]
    for more in [], [SHAPES], [COUNTERS]:
        if more and not has(folder, *more):
            cells.append("")
            continue
        found, _ = kernels(folder, *more)
        _, joules, low, high = np.array([found[name] for name in truth]).T
        held, margin = ((low <= true) & (true <= high)).mean(), np.median(high / joules - 1)
        cells.append(f"{misplaced(joules, true):.1%}; {held:.0%} at ±{margin:.0%}")
    return f"| {' | '.join(cells)} |"


def agree(first: Path, second: Path) -> str:
    """Return the closures of two captures, and the energy misplaced between them."""
    (one, its_closure), (other, other_closure) = kernels(first, REPLAY), kernels(second, REPLAY)
    joules = np.array([[each[name][1] if name in each else 0 for name in one | other] for each in (one, other)])
    return f"| {first.name} | {its_closure:.3f} and {other_closure:.3f} | {misplaced(*joules):.1%} |"


if __name__ == "__main__":
    folders = [Path(each) for each in sys.argv[2:]]
    if sys.argv[1] == "agree":
        print(agree(*folders))
    else:
        print("| Model | Closure | By time | The trace alone | With shapes | With counters |")
        print("|---|--:|--:|--:|--:|--:|", *map(score, folders), sep="\n")
