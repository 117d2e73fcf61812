"""Folds the findings of a large job, in which each GPU or input may have the same one."""

from collections import defaultdict
from collections.abc import Sequence

from kpipe.core import units
from kpipe.core.database import Row

_MOST_OF_A_KIND = 3  # of those that concern no single GPU


def folded(findings: Sequence[Row], most_gpus: int = 1) -> list[Row]:
    """Where too many have one kind of finding, keep the first, which has the most at stake, and count the rest."""
    kinds: dict[tuple[str, bool], dict[object, None]] = defaultdict(dict)
    for position, finding in enumerate(findings):
        has_gpu = finding["gpu"] is not None
        kinds[finding["code"], has_gpu][finding["gpu"] if has_gpu else position] = None
    kept: list[Row] = []
    for position, finding in enumerate(findings):
        has_gpu = finding["gpu"] is not None
        subjects, most = list(kinds[finding["code"], has_gpu]), most_gpus if has_gpu else _MOST_OF_A_KIND
        if len(subjects) <= most:
            kept.append(finding)
        elif subjects[0] == (finding["gpu"] if has_gpu else position):
            others = units.count(len(subjects) - 1, "other GPU") if has_gpu else f"{len(subjects) - 1:,} more like it"
            kept.append({**finding, "message": f"{finding['message']} See `findings` for {others}."})
    return kept
