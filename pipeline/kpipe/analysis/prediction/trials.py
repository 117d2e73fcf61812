"""Puts each trial of `kpipe tune` beside what the trace predicts for the same changes."""

from dataclasses import dataclass

import msgspec

from kpipe.analysis.merge.stored_facts import relation
from kpipe.analysis.prediction import trial_step
from kpipe.analysis.prediction.known_fixes import READS
from kpipe.analysis.prediction.mix import Mix, Proposals
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node
from kpipe.facts.trials import Search, Trial, Tuned, TunedLine


@dataclass(kw_only=True)
class PredictedTrial(Trial):
    """A trial, with the title of the proposal that it has tried."""

    predicted_ns: float | None = None
    fix_title: str | None = None


TRIALS, TUNED, LINES = Table("_trials", PredictedTrial), Table("_tuned", Tuned), Table("_tuned_lines", TunedLine)


def _proposed(mix: Mix, *codes: str) -> list[Proposals]:
    """Of the parts of a fix, a trial can make only the loader's."""
    return [each for each in mix.proposals(*codes) if next(iter(each.values())).part in ("", "loader")]


def _with_prediction(mix: Mix | None, trial: Trial, is_main_alone: bool) -> PredictedTrial:
    if not mix or not (own := _proposed(mix, trial.code)):
        return PredictedTrial(**vars(trial))
    codes = [trial.code, *(trial.on_top_of or "").split(", ")]
    found = mix.predict(_proposed(mix, *codes, *["fuse"] * ("cuda_graphs" in codes)))  # it is torch.compile's graphs
    predicted_ns = (found.main_after_ns if is_main_alone else found.after_ns) or None
    return PredictedTrial(**vars(trial), predicted_ns=predicted_ns, fix_title=next(iter(own[0].values())).title)


@node("trials", reads=[*READS, *trial_step.TABLES], makes=[TRIALS, TUNED, LINES])
def predict_trials(context: Context) -> None:
    """A run has at most one search."""
    search, mix, is_main_alone = Search([], [], []), None, False
    for facts in (facts for facts in context.inputs if facts.count("searches")):
        search = msgspec.json.decode(context.value(f"SELECT search FROM {relation(facts, 'searches')}"), type=Search)
        is_whole_cycle = any(trial.is_whole_cycle for trial in search.trials)
        counts = trial_step.steps_by_class(context, is_whole_cycle)
        mix, is_main_alone = Mix(context.connection, counts), counts is None and not is_whole_cycle
    usable = mix if mix and mix.main.timelines and not mix.main.is_as_traced else None
    context.write(TRIALS, [_with_prediction(usable, trial, is_main_alone) for trial in search.trials])
    context.write(TUNED, search.tuned)
    context.write(LINES, search.lines)
