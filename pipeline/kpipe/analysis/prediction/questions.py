"""Turns the options of `kpipe whatif` into changes, and answers them from a stored run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from kpipe.analysis.prediction import changes, targets
from kpipe.analysis.prediction.fixes import cuda_graphs
from kpipe.analysis.prediction.known_fixes import FIXES, unmet_need
from kpipe.analysis.prediction.mix import Mix, Proposals
from kpipe.analysis.prediction.result import Prediction
from kpipe.analysis.prediction.step import Step
from kpipe.analysis.prediction.timeline import Change
from kpipe.core import database, units
from kpipe.core.errors import KpipeError
from kpipe.store.query import querying
from kpipe.store.run import Run

_NOTE_ON_GRAPHS = (
    "As the program is, graphs can hold {share} of its launches. This prediction takes the shapes to be made steady, "
    "as by padding or a static cache, and leaves out what that costs."
)


def _fixes(mix: Mix, codes: Sequence[str]) -> list[Proposals]:
    if unknown := set(codes) - FIXES.keys():
        raise KpipeError(f"--fix {unknown.pop()!r} is no fix that kpipe can simulate. Those are {', '.join(FIXES)}.")
    found = {code: mix.proposals(code) for code in FIXES if code in codes}
    if useless := [code for code, proposals in found.items() if not proposals]:
        need = unmet_need(useless[0], mix.main)
        cause = f"it needs {need.words}" if need else "the step has nothing that it would change"
        raise KpipeError(f"--fix {useless[0]} does not apply: {cause}")
    return [part for parts in found.values() for part in parts]


def _why_no_model(run: Run, step: Step) -> KpipeError:
    codes = {row["code"] for row in database.rows(step.connection, "SELECT code FROM findings")}
    if codes & {"plain_step_unknown", "profiler_slows_host"}:
        return KpipeError(f"the step of {run.path} cannot be simulated: see `kpipe show {run.path} findings`")
    return KpipeError(f"{run.path} has no steps to simulate. Analyse it again, if need be with --step.")


def answer(
    run: Run,
    graphs: bool,
    no_sync: bool,
    speedups: Mapping[str, float],
    host_speedups: Mapping[str, float],
    fixes: Sequence[str],
) -> Prediction:
    """Predict the step after all the changes together."""
    with querying([run]) as connection:
        mix = Mix(connection)
        step = mix.main
        if not step.timelines:
            raise _why_no_model(run, step)
        named = {f"--speedup {name}": targets.on_gpu(mix, name, by) for name, by in speedups.items()}
        named |= {f"--host-speedup {name}": targets.on_host(mix, name, by) for name, by in host_speedups.items()}
        wanted: list[Change] = [changes.remove_synchronisations] if no_sync else []
        wanted += [target.change for target in named.values()]
        wanted += [changes.use_graphs] if graphs else []
        found = mix.predict(_fixes(mix, fixes), wanted)
        if graphs and step.slowest.traced.shapes_vary:
            found.notes.append(_NOTE_ON_GRAPHS.format(share=units.percent(cuda_graphs.capturable_share(step))))
        return replace(found, matched={option: target.words for option, target in named.items()})
