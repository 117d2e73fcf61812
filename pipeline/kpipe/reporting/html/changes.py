"""Gathers the changes that the page offers: the plan, the fixes that it leaves out, and the trials."""

from dataclasses import dataclass

from kpipe.core import units
from kpipe.core.database import Connection, Row
from kpipe.reporting import fix_words, trial_words

_CONCERNS = "place", "location", "kernel_id", "module_id"


def _as_change(trial: Row, fixes: list[Row]) -> Row:
    """A trial concerns what the fix of its code does."""
    fix = next((fix for fix in fixes if fix["code"] == trial["code"]), dict.fromkeys(_CONCERNS))
    times = f"{units.duration(trial['before_ns'])} → {trial['measured']}, measured" if trial["step_high_ns"] else ""
    results = trial["note"] or (trial["results"] and f"results: {trial['results']}")
    return {
        **trial,
        **{name: fix[name] for name in _CONCERNS},
        "key": f"trial:{trial['position']}",
        "outcome": "; ".join(filter(None, [trial["verdict"].capitalize(), times, results])) + ".",
        "remedy": trial["snippet"] or "",
        "place": trial["location"] or fix["place"],
    }


@dataclass
class Changes:
    """Each has the `key` by which it is selected."""

    plan: list[Row]
    others: list[Row]
    trials: list[Row]

    @classmethod
    def of(cls, connection: Connection) -> "Changes":
        """Read those of a run."""
        plan, others = fix_words.plan(connection)
        return cls(
            [{**row, "key": f"plan:{number}"} for number, row in enumerate(plan, 1)],
            [{**row, "key": f"fix:{row['position']}"} for row in others],
            [_as_change(trial, [*plan, *others]) for trial in trial_words.trials(connection)],
        )

    @property
    def all(self) -> list[Row]:
        """The three kinds in one list."""
        return [*self.plan, *self.others, *self.trials]
