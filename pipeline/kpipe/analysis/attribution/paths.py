"""The run's NVTX ranges as one forest, and the paths through it, such as step/backward."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from kpipe.core.arrays import NONE, Array
from kpipe.core.errors import CutError
from kpipe.core.nesting import Stack, nearest
from kpipe.core.text import shortened
from kpipe.engine.declarations import Table

_MOST_SUGGESTED = 8
# The lengths in vLLM's marks stand alone too.
_NUMBER_ALONE, _ANY_NUMBER = re.compile(r"(?<![^\W_])\d+(?![^\W_])|(?<=s[qk])\d+"), re.compile(r"\d+")


class RangeKind(IntEnum):
    """The kinds of range. The first two are phases, which have paths."""

    PUSH_POP = 0
    START_END = 1
    OPERATOR = 2


@dataclass
class Forest:
    """Every range of the run, indexed by range_id. A parent comes before its children."""

    process: Array
    tid: Array
    kind: Array
    start: Array
    end: Array
    is_users: Array  # a push/pop range in the default domain
    parent: Array

    def phases(self) -> Array:
        """Return for each range itself or the phase around it. An extra last entry answers for NONE."""
        return nearest(self.parent, self.kind != RangeKind.OPERATOR)

    def open_at(self, start_end_ranges: Array, times: Array) -> Array:
        """Return for each time the latest of these start/end ranges that was open then, or NONE."""
        return Stack(start_end_ranges, self.start, self.end, max_depth=np.inf).at(times)


@dataclass
class RangePath:
    """The ranges of one process that have the same name, inside ranges with the same path."""

    path_id: int
    parent_path_id: int | None
    process: int
    kind: str
    domain: str | None
    name: str
    path: str


PATHS = Table("_paths", RangePath)


def _escape(name: str) -> str:
    return name.replace("%", "%25").replace("/", "%2F")


def _readable(name: str) -> str:
    """Make one phase of PyTorch's numbered steps, and name XLA's ranges, which are lists of fields,
    by their function.
    """
    if re.fullmatch(r"ProfilerStep#\d+", name):
        return "ProfilerStep"
    if name.startswith("XlaCompile:#"):
        return "compile"
    module = name.startswith("XlaModule:#") and re.search(r"hlo_module=([^,#]+)", name)
    return module[1] if module else name


def _without_numbers(names: Mapping[str, int], kept: Collection[str]) -> dict[str, str]:
    """Return one name for those that differ only in their numbers. `names` says how often each occurs.

    A number that ends a word, as in fc1 or fp16, is part of a name unless it counts the instances.
    """
    found: dict[str, str] = {}
    for number in _NUMBER_ALONE, _ANY_NUMBER:
        alike = defaultdict(list)
        for name in names.keys() - found.keys() - set(kept):
            alike[number.sub("#", name)].append(name)
        for template, variants in alike.items():
            is_counter = len(variants) > 2 and all(names[name] == 1 for name in variants)
            if is_counter or (len(variants) > 1 and number is _NUMBER_ALONE):
                found |= dict.fromkeys(variants, re.sub(r"^([^#]*[^\W\d_])[\s#_:=.-]*#$", r"\1", template))
    return found


def number_paths(
    forest: Forest, phases: Sequence[tuple[int, int, str, str | None, str]], asked_for: Collection[str]
) -> tuple[list[RangePath], Array]:
    """Return the distinct paths, and each range's path_id with an extra last entry for NONE.

    `phases` gives the range_id, process, kind, domain and name of each phase, in order. An operator takes the path of
    the phase around it. A name that the user has `asked_for` keeps its number.
    """
    most_in_a_process = {
        name: count for (_, name), count in reversed(Counter((each[1], each[4]) for each in phases).most_common())
    }
    shared_names = _without_numbers(most_in_a_process, asked_for)
    phase = forest.phases()
    phase_above = phase[forest.parent].tolist()
    paths: list[RangePath] = []
    numbers: dict[tuple[int, int, str, str | None, str], int] = {}
    path_of = {NONE: NONE}
    for range_id, process, kind, domain, name in phases:
        name = shared_names.get(name, name) if (readable := _readable(name)) == name else readable
        parent = path_of[phase_above[range_id]]
        path_id = path_of[range_id] = numbers.setdefault((process, parent, kind, domain, name), len(paths))
        if path_id < len(paths):
            continue
        part = _escape(name) if domain is None else f"{_escape(domain)}:{_escape(name)}"
        if parent == NONE:
            paths.append(RangePath(path_id, None, process, kind, domain, name, part))
        else:
            paths.append(RangePath(path_id, parent, process, kind, domain, name, f"{paths[parent].path}/{part}"))
    own_path = np.full(len(phase), NONE)
    own_path[list(path_of)] = list(path_of.values())
    return paths, own_path[phase]


def matching_paths(paths: Sequence[RangePath], name: str) -> list[int]:
    """Return the paths that --range names: by name in any domain, by domain:name, or by the end of a path."""
    return [
        path.path_id
        for path in paths
        if name in (path.name, f"{path.domain}:{path.name}") or f"/{path.path}".endswith(f"/{name}")
    ]


def unmatched_range(paths: Sequence[RangePath], name: str) -> CutError:
    """Return the error for a --range that names none of the paths."""
    known = list(dict.fromkeys(shortened(path.name) for path in paths))
    near = difflib.get_close_matches(name, known, n=_MOST_SUGGESTED, cutoff=0)
    hint = f"The nearest are {', '.join(map(repr, near))}." if near else "It has no NVTX ranges at all."
    return CutError(f"--range {name!r} names no range in the trace. {hint}", ["ranges"])
