"""Predicts for a step of the main class together with its share of all other classes, however rare."""

from collections.abc import Callable, Mapping, Sequence

from kpipe.analysis.prediction.fixes import Proposal
from kpipe.analysis.prediction.known_fixes import FIXES, propose
from kpipe.analysis.prediction.result import Prediction
from kpipe.analysis.prediction.step import Step
from kpipe.analysis.prediction.timeline import Change
from kpipe.core import database

Proposals = dict[Step, Proposal]  # one fix, as it is proposed for each class to which it applies
_CLASSES = """
SELECT name, steps / sum(steps) FILTER (is_main) OVER () AS weight, coalesce(plain_step_ns, step_ns) AS ns,
    coalesce(plain_step_energy_j, step_energy_j) AS joules, is_main
FROM step_classes WHERE rank = ? AND gpu = ? ORDER BY class_id
"""


class Mix:
    """`main` is the main class. `weights` says how many steps of each simulated class a prediction is for.

    That is one of the main class and its share of the others, unless `counts` gives the steps by the classes' names.
    """

    def __init__(self, connection: database.Connection, counts: Mapping[str, float] | None = None) -> None:
        self.main = Step(connection)
        self.weights = {self.main: 1.0}
        self._others: list[database.Row] = []
        self._unchanged: list[database.Row] = []  # the classes that are not simulated
        if self.main.timelines:
            slowest = self.main.slowest
            for row in database.rows(connection, _CLASSES, int(slowest.traced["rank"][0]), slowest.gpu["gpu"]):
                weight = row["weight"] if counts is None else counts.get(row["name"], 0)
                if row["is_main"]:
                    self.weights[self.main] = weight
                else:
                    self._others.append({**row, "weight": weight})
        for row in self._others:
            if (step := Step(connection, row["name"])).timelines:
                self.weights[step] = row["weight"]
            else:
                self._unchanged.append(row)

    @property
    def before_ns(self) -> float:
        """The time that predictions start from."""
        others_ns = sum(row["weight"] * row["ns"] for row in self._others)
        return float(self.weights[self.main] * self.main.before_ns + others_ns)

    def proposals(self, *codes: str) -> list[Proposals]:
        """Return what some fixes propose, in the order in which to simulate them. A fix may have several parts."""
        parts: dict[tuple[str, str], Proposals] = {}
        for code in (code for code in FIXES if code in codes):
            for step in self.weights:
                for proposal in propose(code, step):
                    parts.setdefault((code, proposal.part), {})[step] = proposal
        return list(parts.values())

    def savings_ns(self, fixes: Sequence[Proposals]) -> dict[Step, float]:
        """Return what some fixes are likely to save in each class. That takes a third of a prediction's time."""
        return {
            step: weight * step.likely_saving_ns(*(fix[step].change for fix in fixes if step in fix))
            for step, weight in self.weights.items()
        }

    def predict(self, fixes: Sequence[Proposals], then: Sequence[Change] = ()) -> Prediction:
        """Predict after these fixes, and `then` those changes in every class. The classes' errors go together."""
        found = {
            step: step.predict([*(fix[step].change for fix in fixes if step in fix), *then]) for step in self.weights
        }

        def total_ns(of: Callable[[Prediction], float]) -> float:
            rest_ns = sum(row["weight"] * row["ns"] for row in self._unchanged)
            return float(sum(self.weights[step] * of(each) for step, each in found.items()) + rest_ns)

        def total_j(of: Callable[[Prediction], float | None]) -> float | None:
            parts = [(self.weights[step], of(each)) for step, each in found.items()]
            parts += [(row["weight"], row["joules"]) for row in self._unchanged]
            return None if any(joules is None for _, joules in parts) else sum(n * (joules or 0) for n, joules in parts)

        heaviest = max(found, key=lambda step: self.weights[step] * found[step].after_ns)
        notes = list(dict.fromkeys(note for each in found.values() for note in each.notes))
        if self._others:
            notes.insert(0, f"These times include a step's share of {', '.join(row['name'] for row in self._others)}.")
        return Prediction(
            before_ns=total_ns(lambda each: each.before_ns),
            after_ns=total_ns(lambda each: each.after_ns),
            after_low_ns=total_ns(lambda each: each.after_low_ns),
            after_high_ns=total_ns(lambda each: each.after_high_ns),
            before_j=total_j(lambda each: each.before_j),
            after_j=total_j(lambda each: each.after_j),
            after_low_j=total_j(lambda each: each.after_low_j),
            after_high_j=total_j(lambda each: each.after_high_j),
            main_after_ns=found[self.main].after_ns,
            limit=found[heaviest].limit,
            notes=notes,
        )
