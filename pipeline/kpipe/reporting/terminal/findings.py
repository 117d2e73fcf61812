"""Prints a run's findings: errors always, warnings as far as there is room, and the rest by name."""

from collections.abc import Collection, Sequence

from kpipe.core.database import Row
from kpipe.core.findings import routine_codes
from kpipe.reporting import finding_words
from kpipe.reporting.terminal.console import Screen
from kpipe.reporting.terminal.sections import Section

MOST_FINDINGS, _MOST_ERRORS = 12, 3
# The fixes and the other findings that say a finding better.
_SAID_BY = {
    "launch_bound": "cuda_graphs",
    "sync_in_step": "remove_sync cuda_graphs",
    "host_stalls": "host_work attention_backend recompiles cudnn_benchmark",
    "compiles_recur": "recompiles attention_backend",
    "recompiled": "recompiles",
    "pageable_copies": "pin_memory",
    "gemm_off_tensor_cores": "tensor_cores mixed_precision",
    "exposed_communication": "overlap_communication",
    "workload_failed": "out_of_memory",
    "allocator_retries": "out_of_memory",
}


def _urgency(finding: Row) -> tuple[int, bool]:
    """What qualifies the figures on the screen comes before a further loss of time."""
    return ["error", "warning", "info"].index(finding["severity"]), finding["at_stake_ns"] is not None


def section(findings: Sequence[Row], gpus: Sequence[Row], fixes: Collection[str] = ()) -> Section:
    """Return the findings' section. Beside a step, those that most runs have are only named."""
    routine = routine_codes() if any(gpu["steps"] for gpu in gpus) else set()
    said = {*fixes, *(finding["code"] for finding in findings)}

    def is_note(finding: Row) -> bool:
        is_routine = finding["severity"] == "info" and finding["code"] in routine
        return is_routine or not said.isdisjoint(_SAID_BY.get(finding["code"], "").split())

    notes = list(filter(is_note, findings))
    others = sorted(finding_words.folded([each for each in findings if not is_note(each)]), key=_urgency)

    def show(screen: Screen, size: int) -> None:
        if findings:
            screen.line()
        for finding in others[:size]:
            screen.finding(finding, name_its_gpu=len(gpus) > 1)
        if named := dict.fromkeys(each["code"] for each in [*others[size:], *notes]):
            screen.prose(f"Also in `findings`: {', '.join(named)}.", "dim")

    errors = sum(each["severity"] == "error" for each in others)
    has_warning = any(each["severity"] == "warning" for each in others)
    return Section(show, min(len(others), MOST_FINDINGS), min(errors, _MOST_ERRORS) or has_warning, is_message=True)
