"""Prints the one screen that a command ends with."""

import shlex
from collections.abc import Sequence

from kpipe.core import database, units
from kpipe.core.database import Connection, Row
from kpipe.core.findings import routine_codes
from kpipe.reporting import finding_words, step_words, trial_words
from kpipe.reporting.phase_tree import phase_tree
from kpipe.reporting.terminal import benchmarks, host, memory, modules, step, trials
from kpipe.reporting.terminal.columns import BOUND, ENERGY, GPU, ORIGIN, PHASE, Column, figure, show_rows, text
from kpipe.reporting.terminal.console import Screen
from kpipe.store.folder import PAGE
from kpipe.store.query import answer, querying
from kpipe.store.run import Run

MOST_PHASES, MOST_KERNELS, MOST_FINDINGS = 10, 10, 8
_FIXES_OF_FINDING = {
    "launch_bound": "cuda_graphs",
    "sync_in_step": "remove_sync",
    "host_stalls": "host_work attention_backend recompiles cudnn_benchmark",
    "compiles_recur": "recompiles attention_backend",
    "recompiled": "recompiles",
    "pageable_copies": "pin_memory",
    "gemm_off_tensor_cores": "tensor_cores",
    "exposed_communication": "overlap_communication",
}

_GPUS = [
    step.NOTED_GPU,
    text("Host", "host"),
    text("Model", "name"),
    figure("Span", "span_ns", units.duration),
    figure("Busy", "busy_ns", units.duration),
    figure("Idle", "idle_ns", units.duration),
    ENERGY,
    figure("Power", "mean_power_w", units.watts),
]
_PHASES = [
    PHASE,
    figure("Times", "instances"),
    figure("Launches", "launches"),
    figure("Host", "host_ns", units.duration),
    figure("Busy", "busy_ns", units.duration),
    figure("Idle", "idle_ns", units.duration),
    figure("Of peak", "peak_utilisation", units.percent),
    ENERGY,
    figure("Per item", "energy_per_item_j", units.joules),
    text("Method", "energy_method"),
]
_RANKS = [
    Column("Rank", "rank", lambda row: f"{row['note'] or ''} {row['rank']}".strip()),
    figure("Compute", "compute_ns", units.duration),
    figure("Communication", "communication_ns", units.duration),
    figure("Hidden", "hidden_ns", units.duration),
    figure("Exposed", "exposed_ns", units.duration),
    figure("Waiting", "wait_ns", units.duration),
    figure("Energy waiting", "wait_energy_j", units.joules),
]
_KERNELS = [
    text("Kernel", "label"),
    ORIGIN,
    figure("Launches", "launches"),
    figure("Time", "total_ns", units.duration),
    figure("Headroom", "headroom_ns", units.duration),
    figure("Of peak", "efficiency", units.percent),
    BOUND,
    ENERGY,
    text("Method", "method"),
]


def _show_heading(screen: Screen, run: Run, connection: Connection, gpus: Sequence[Row]) -> None:
    stepping = [gpu for gpu in gpus if gpu["steps"]]
    models = ", ".join(dict.fromkeys(gpu["name"] for gpu in gpus if gpu["name"]))
    title = [str(run.path), "partial" if run.manifest["status"] == "partial" else ""]
    title.append(f"{len(gpus)} × {models}" if len(gpus) > 1 and models else models)
    snapshots = sum(each["kind"] == "memory" for each in run.manifest["inputs"])
    title.append(units.count(snapshots, "memory snapshot") if snapshots else "")
    title.append(step_words.how_found(stepping[0]) if stepping else "")
    screen.line(" · ".join(filter(None, title)), "bold")
    if stepping:
        step.show_heading(screen, connection, stepping)
        if len(gpus) == 1:
            whole = [*step_words.whole_time(gpus[0])[:1], *step_words.whole_energy(gpus[0])[:1]]
            screen.parts([f"Whole run: {', '.join(whole)}"], "dim")
    elif len(gpus) == 1:
        screen.parts(step_words.whole_time(gpus[0]))
        screen.parts(step_words.whole_energy(gpus[0]))
    else:
        show_rows(screen, step.gpus_to_list(connection, gpus), _GPUS, len(gpus), "summary")


def _show_whole_run(screen: Screen, connection: Connection, gpus: Sequence[Row]) -> None:
    for gpu in gpus[:1]:
        host.show(screen, connection, gpu)
    phases, phase_count = phase_tree(connection, MOST_PHASES)
    kernels = answer(connection, "kernel_ranking")
    show_rows(screen, phases, [GPU, *_PHASES] if len(gpus) > 1 else _PHASES, phase_count, "phases")
    modules.show(screen, connection)
    show_rows(screen, kernels[:MOST_KERNELS], _KERNELS, len(kernels), "kernels")


def _show_figures(screen: Screen, run: Run, connection: Connection, gpus: Sequence[Row]) -> None:
    _show_heading(screen, run, connection, gpus)
    if stepping := [gpu for gpu in gpus if gpu["steps"]]:
        step.show_tables(screen, connection, stepping)
    else:
        _show_whole_run(screen, connection, gpus)


def _show_findings(run: Run, findings: Sequence[Row], several_gpus: bool, has_steps: bool, fixes: set[str]) -> None:
    """Print the findings. Beside a step, those that most runs have and those that a fix has said
    better are only named.
    """
    messages = Screen(stderr=True)
    routine = routine_codes() if has_steps else set()

    def is_note(finding: Row) -> bool:
        is_routine = finding["severity"] == "info" and finding["code"] in routine
        return is_routine or not fixes.isdisjoint(_FIXES_OF_FINDING.get(finding["code"], "").split())

    notes = list(filter(is_note, findings))
    others = finding_words.folded([each for each in findings if not is_note(each)])
    for finding in others[:MOST_FINDINGS]:
        messages.finding(finding, several_gpus)
    if named := dict.fromkeys(each["code"] for each in [*others[MOST_FINDINGS:], *notes]):
        messages.line(f"Also noted: {', '.join(named)}. See `kpipe show {shlex.quote(str(run.path))} findings`.", "dim")
    if findings:
        messages.line()


def _next_query(run: Run, gpus: Sequence[Row], has_operators: bool) -> str:
    if run.manifest.get("sweep"):
        return "select operator, shape, power_limit_w, latency_ns, energy_j from benchmarks"
    if any(gpu["peak_memory_bytes"] and not gpu["launches"] for gpu in gpus):
        return "select kind, location, model_location, tensors, bytes from memory_peak limit 10"
    if has_operators:
        return "select name, shapes, calls, kernel_ns, efficiency from operators limit 10"
    if any(gpu["counter_share"] for gpu in gpus):
        return "select label, launches, duration_ns, bound, efficiency from roofline limit 10"
    if any(gpu["energy_j"] for gpu in gpus):
        return "select label, energy_j, power_w, method from energy limit 10"
    return "select label, launches, total_ns from kernels limit 10"


def show_tuned(run: Run) -> None:
    """Print a run's trials, and only the findings about those. With no trials, print its usual screen."""
    screen = Screen()
    with querying([run]) as connection:
        if not (tried := trial_words.trials(connection)):
            return show(run)
        seconds = sum(each["seconds"] for each in run.manifest["passes"] if each["tool"] == "trials")
        names = dict.fromkeys(gpu["name"] for gpu in answer(connection, "gpu_overview") if gpu["name"])
        screen.parts([str(run.path), *names, f"{units.count(len(tried), 'trial')} in {seconds:.0f} s"], "bold")
        trials.show(screen, run, connection, tried)
        findings = database.rows(connection, "FROM findings WHERE code = 'search_cut_short'")
    screen.line()
    _show_findings(run, findings, several_gpus=False, has_steps=False, fixes=set())
    if (run.path / PAGE).exists():
        screen.line(f"Page: {run.path / PAGE}")
    screen.line(f"Next: kpipe show {shlex.quote(str(run.path))}, for the trace and the fixes that take an edit")


def show(run: Run) -> None:
    """Print the run's figures to standard output, and its findings to standard error."""
    screen = Screen()
    with querying([run]) as connection:
        gpus = answer(connection, "gpu_overview")
        _show_figures(screen, run, connection, gpus)
        memory.show(screen, connection)
        if tried := trial_words.trials(connection):
            screen.line()
            trials.show(screen, run, connection, tried)
        ranks = answer(connection, "communicating_ranks")
        show_rows(screen, step.few_of(ranks), _RANKS, len(ranks), "ranks")
        if run.manifest.get("sweep"):
            benchmarks.show(screen, connection)
        findings = database.rows(connection, "FROM findings")
        fixes = {row["code"] for row in database.rows(connection, "SELECT code FROM fixes UNION SELECT code FROM plan")}
        has_operators = bool(database.rows(connection, "FROM operators LIMIT 1"))
    screen.line()
    _show_findings(run, findings, several_gpus=len(gpus) > 1, has_steps=any(gpu["steps"] for gpu in gpus), fixes=fixes)
    if (run.path / PAGE).exists():
        screen.line(f"Page: {run.path / PAGE}")
    screen.line(f'Next: kpipe sql {shlex.quote(str(run.path))} "{_next_query(run, gpus, has_operators)}"')
