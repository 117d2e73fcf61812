"""Prints the one screen that a command ends with."""

import shlex
from collections.abc import Sequence

from kpipe.core import database, units
from kpipe.core.database import Connection, Row
from kpipe.reporting import step_words, trial_words
from kpipe.reporting.terminal import benchmarks, findings, memory, predictions, ranks, trials, whole_run
from kpipe.reporting.terminal.console import Screen
from kpipe.reporting.terminal.sections import Section, fixed, show_sections
from kpipe.reporting.terminal.step import Step
from kpipe.store.folder import PAGE
from kpipe.store.query import answer, querying
from kpipe.store.run import Run


def _title(run: Run, gpus: Sequence[Row], about: str) -> Section:
    models = ", ".join(dict.fromkeys(gpu["name"] for gpu in gpus if gpu["name"]))
    snapshots = sum(each["kind"] == "memory" for each in run.manifest["inputs"])
    parts = [
        str(run.path),
        "partial" if run.manifest["status"] == "partial" else "",
        f"{len(gpus)} × {models}" if len(gpus) > 1 and models else models,
        units.count(snapshots, "memory snapshot") if snapshots else "",
        about,
    ]
    return fixed(lambda screen: screen.parts(list(filter(None, parts)), "dim"))


def _ending(run: Run, commands: dict[str, str]) -> Section:
    lines = ({"Page": str(run.path / PAGE)} if (run.path / PAGE).exists() else {}) | commands

    def show(screen: Screen) -> None:
        screen.line()
        for label, line in lines.items():
            screen.line(f"{label}: {line}")

    return fixed(show)


def _next_query(run: Run, connection: Connection, gpus: Sequence[Row]) -> str:
    if run.manifest.get("sweep"):
        return "select operator, shape, latency_ns, energy_j from benchmarks"
    if any(gpu["peak_memory_bytes"] and not gpu["launches"] for gpu in gpus):
        return "select kind, model_location, bytes from memory_peak"
    if database.rows(connection, "FROM operators LIMIT 1"):
        return "select name, shapes, kernel_ns from operators"
    if any(gpu["counter_share"] for gpu in gpus):
        return "select label, bound, efficiency from roofline"
    if any(gpu["energy_j"] for gpu in gpus):
        return "select label, energy_j, method from energy"
    return "select label, launches, total_ns from kernels"


def _sections(run: Run, connection: Connection, in_full: bool) -> list[Section]:
    gpus, folder = answer(connection, "gpu_overview"), shlex.quote(str(run.path))
    stepping = [gpu for gpu in gpus if gpu["steps"]]
    fixes = {row["code"] for row in database.rows(connection, "SELECT code FROM fixes UNION SELECT code FROM plan")}
    measured = []
    if tried := trial_words.trials(connection):
        headline = trial_words.headline(connection)
        measured = [fixed(Screen.line), *trials.sections(run, connection, headline, tried if in_full else [])]
    if stepping:
        step = Step(connection, stepping)
        sections = [_title(run, gpus, step_words.how_found(step.gpu)), step.heading(in_full), *step.classes()]
        # Measurements outrank predictions, unless they found nothing to paste.
        has_lines = bool(tried and trial_words.choices(run, connection))
        sections += measured if has_lines and not in_full else [predictions.plan(connection, step.gpu), *measured]
        sections += step.tables(in_full, has_kernel_fix="kernel" in fixes)
    else:
        sections = [_title(run, gpus, ""), whole_run.heading(connection, gpus), *measured]
        sections += whole_run.tables(connection, gpus)
    if in_full or not stepping:
        sections.append(ranks.communication(connection))
    sections += [memory.section(connection, gpus), *benchmarks.sections(connection)]
    found = database.rows(connection, "FROM findings")
    sections.append(findings.section(found, gpus, fixes))

    commands = {} if in_full else {"More": f"kpipe show {folder} --all"}
    is_untuned = not tried and not any(each["code"] == "nothing_tried" or each["severity"] == "error" for each in found)
    if fixes and is_untuned and gpus[0]["framework"] == "pytorch":
        commands["Next"] = f"kpipe tune -- {trial_words.workload(run)}"
    else:
        commands["Next"] = f'kpipe sql {folder} "{_next_query(run, connection, gpus)}"'
    return [*sections, _ending(run, commands)]


def show(run: Run, in_full: bool = False) -> None:
    """Print the run's figures to standard output, and its findings to standard error."""
    with querying([run]) as connection:
        sections = _sections(run, connection, in_full)
    show_sections(sections, in_full)


def show_tuned(run: Run) -> None:
    """Print a run's trials, and only the findings about those. With no trials, print its usual screen."""
    with querying([run]) as connection:
        if not (tried := trial_words.trials(connection)):
            return show(run)
        seconds = sum(each["seconds"] for each in run.manifest["passes"] if each["tool"] == "trials")
        gpus = answer(connection, "gpu_overview")
        sections = [
            _title(run, gpus, f"{units.count(len(tried), 'trial')} in {seconds:.0f} s"),
            *trials.sections(run, connection, trial_words.headline(connection, "One step"), tried),
            findings.section(database.rows(connection, "FROM findings WHERE code = 'search_cut_short'"), gpus),
            _ending(run, {"More": f"kpipe show {shlex.quote(str(run.path))} --all"}),
        ]
    show_sections(sections)
