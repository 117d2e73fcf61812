"""Writes what a search has found. sources/trial_log.py describes the file."""

import csv
import json
import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from kpipe.capturing.tuning import changes
from kpipe.capturing.tuning.changes import Setup
from kpipe.capturing.tuning.results import QUANTITIES, Results
from kpipe.capturing.tuning.sampling import Sampler
from kpipe.capturing.tuning.search import Search
from kpipe.capturing.tuning.timing import Block
from kpipe.capturing.tuning.trial import LEAST_GAIN, Trial
from kpipe.core.arrays import Array
from kpipe.core.text import shortened
from kpipe.facts import trials as rows

Fields = dict[str, Any]
_CONFIDENCE = 0.95  # of a step's time
_SENSOR_LAG_NS, _FEWEST_SAMPLES = 16_000_000, 10


def read_power(log: Path) -> dict[str, Array]:
    """Return the times and the watts of the driver's samples, for each GPU in a log of kpipe's."""
    samples = defaultdict(list)
    with log.open() as file:
        for row in csv.DictReader(file):
            if row["signal"] == "sampled_power_w" and row["value"]:
                samples[row["gpu_uuid"]].append((int(row["unix_ns"]), float(row["value"])))
    return {gpu: np.array(each).T for gpu, each in samples.items()}


def _mean_power_w(blocks: list[Block], power: dict[str, Array]) -> float | None:
    """Return the sum over the GPUs, in the steps of these blocks."""
    ends_ns = np.concatenate([block.ends_ns for block in blocks])
    starts_ns, total = ends_ns - np.concatenate([block.times_ns for block in blocks]), 0.0
    for gpu in blocks[0].gpus:
        times, watts = power.get(gpu, np.empty((2, 0)))
        begun, ended = (np.searchsorted(np.sort(each), times - _SENSOR_LAG_NS) for each in (starts_ns, ends_ns))
        if len(chosen := watts[begun > ended]) < _FEWEST_SAMPLES:
            return None
        total += chosen.mean()
    return float(total) or None


def _errors(results: Results | None) -> Fields:
    if not results:
        return {}
    spreads = {f"{name}_spread": results.spread(name) for name in ("output", "gradient")}
    return {f"{name}_error": results.error(name) for name in QUANTITIES} | spreads


class Record:
    """`clean` takes credentials out of a message of the program's."""

    def __init__(self, path: Path, search: Search, sampler: Sampler, clean: Callable[[str], str]) -> None:
        self._path, self._search, self._sampler, self._clean = path, search, sampler, clean
        self.power: dict[str, Array] = {}

    def _step_ns(self, blocks: list[Block]) -> float | None:
        step = self._sampler.workload.step(blocks)
        return step.value if step else None

    def _figures(self, blocks: list[Block], trial: Trial | None) -> Fields:
        """Return the time, energy and memory of a step in these blocks.

        Successive steps share the machine's speed of that moment, so their own interval can be too narrow. It is
        widened to hold the step that `trial` found while it ran changed and unchanged blocks in turns.
        """
        if not (step := self._sampler.workload.step(blocks)):
            return {}
        power_w = _mean_power_w([self._sampler.workload.usual(block) for block in blocks], self.power)
        low_ns, high_ns = step.bounds(_CONFIDENCE) if step.freedom >= 1 else (None, None)
        if low_ns and high_ns and trial and trial.speedup and (before_ns := self._step_ns(trial.before)):
            in_turns_ns = before_ns / trial.speedup.value
            low_ns, high_ns = min(low_ns, in_turns_ns), max(high_ns, in_turns_ns)
        return {
            "step_ns": step.value,
            "step_low_ns": low_ns,
            "step_high_ns": high_ns,
            "steps": sum(len(self._sampler.workload.usual(block).work) for block in blocks),
            "step_energy_j": power_w * step.value / 1e9 if power_w else None,
            "peak_memory_bytes": self._sampler.workload.peak_memory_bytes(blocks),
        }

    def _trial(self, position: int, trial: Trial) -> rows.Trial:
        first, *others = (each.title for each in trial.new)
        row = rows.Trial(
            position=position,
            code=trial.new[-1].code,
            title=", with ".join([first, *(title[0].lower() + title[1:] for title in others)]),
            on_top_of=", ".join(each.code for each in trial.setup[:-1]) or None,
            base_position=self._search.done.index(way[-1]) + 1 if (way := self._search.way_to(trial.base)) else None,
            status=trial.status,
            lowers_precision=changes.lowers_precision(trial.setup),
            before_ns=self._step_ns(trial.before),
            warm_up_ns=self._sampler.warm_up_ns.get(frozenset(trial.setup)),
            snippet="\n".join(dict.fromkeys(line.snippet for each in trial.new for line in each.lines)),
            location=next((line.location for line in trial.new[-1].lines), None),
            note=trial.note and shortened(self._clean(trial.note)),
            seconds=trial.seconds,
            is_whole_cycle=self._sampler.workload.cycle > 1,
            **self._figures(trial.after, trial),
            **_errors(trial.results),
        )
        if trial.speedup and trial.speedup.freedom >= 1:
            row.speedup, (row.speedup_low, row.speedup_high) = (
                trial.speedup.value,
                trial.speedup.bounds(trial.confidence),
            )
        return row

    def _choices(self) -> dict[str, Setup]:
        """Lower precision is a choice only while it is the faster."""
        same, lower = self._search.same, self._search.lower
        choices = {"unchanged": (), **({"same_numbers": same} if same else {})}
        if lower and self._search.speedup(lower) >= LEAST_GAIN * self._search.speedup(same):
            choices["lower_precision"] = lower
        return choices

    def _tuned(self, choice: str, setup: Setup) -> rows.Tuned:
        way = self._search.way_to(setup)
        checked = [trial for trial in way if trial.results]
        compiled = [trial for trial in checked if changes.compiles(trial.setup)]
        widths = (math.log(t.speedup.bounds(_CONFIDENCE)[1] / t.speedup.value) for t in way if t.speedup)
        doubt, speedup = math.exp(math.hypot(*widths)), self._search.speedup(setup)
        # The two steps that are reported were timed at different moments, and their ratio may say otherwise.
        ratio = self._sampler.ratio_of_steps(setup) or speedup
        return rows.Tuned(
            choice=choice,
            codes=", ".join(each.code for each in setup) or None,
            changes=json.dumps({"sign": self._sampler.driver.sign, "changes": changes.described(setup)}),
            speedup=speedup,
            speedup_low=min(speedup / doubt, ratio),
            speedup_high=max(speedup * doubt, ratio),
            time_share=self._sampler.workload.time_share(),
            warm_up_ns=self._sampler.warm_up_ns[frozenset(compiled[-1].setup)] if compiled else None,
            speedup_by_compiling=math.prod(t.speedup.value for t in way if t.speedup and changes.compiles(t.new)),
            **self._figures(self._sampler.blocks_of(setup), way[-1] if way else None),
            **_errors(checked[-1].results if checked else None),
        )

    def save(self) -> None:
        """Replace the file, so that a search which is killed keeps what it knew."""
        found = rows.Search([self._trial(*each) for each in enumerate(self._search.done, 1)], [], [])
        for choice, setup in self._choices().items():
            found.tuned.append(self._tuned(choice, setup))
            # Compiling comes last, as it may give the model's name to a wrapper.
            lines = [(c.code, line) for c in sorted(setup, key=lambda each: each.kind.compiles) for line in c.lines]
            found.lines += [rows.TunedLine(choice, n, code, **vars(line)) for n, (code, line) in enumerate(lines, 1)]
        draft = self._path.with_suffix(".part")
        draft.write_bytes(msgspec.json.encode({"kpipe_trials": 1, **vars(found)}, enc_hook=float))  # NumPy's numbers
        draft.replace(self._path)
