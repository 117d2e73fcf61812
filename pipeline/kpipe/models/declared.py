"""Work that the trace itself declares: by kpipe.annotate, or by the shapes in PyTorch's operator ranges."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from kpipe import dtypes
from kpipe.errors import Finding
from kpipe.models import nesting, shapes
from kpipe.models.counters import Work
from kpipe.models.workspace import DURATION_NS, KERNEL_ID, NONE, Array, Workspace, groups, model

_SHAPED = (
    "FROM _ranges WHERE kind = 'operator' AND contains(name, 'sizes = ')"
    f" AND regexp_matches(name, '{shapes.OPERATORS}')"
)
_WITHOUT_IDS = "split_part(name, ',', 1), split_part(split_part(name, 'sizes = ', 2), ', input_op_ids', 1)"


@dataclass
class Claim:
    """These launches do this work: each of them, or, when `together` names their range, all of them between them."""

    activities: Array
    work: Work
    together: str | None = None


@model(needs="_marks _ranges", makes="_declared")
def read_annotations(space: Workspace) -> None:
    """A mark speaks of the last range that was pushed on its thread."""
    space.connection.execute("""
        CREATE TABLE _declared AS
        SELECT range_id, any_value(name) AS name, min(value) FILTER (key = 'flops') AS flops,
            min(value) FILTER (key = 'bytes') AS bytes, min(value) FILTER (key = 'items') AS items,
            min(key[7:]) FILTER (key LIKE 'dtype=%') AS dtype
        FROM _marks m ASOF JOIN (FROM _ranges WHERE kind = 'push_pop') r
            ON m.process = r.process AND m.tid = r.tid AND m.time_ns >= r.start_ns
        WHERE m.time_ns <= r.end_ns GROUP BY range_id
    """)


def _work(
    source: str, flops: float | None, moved: float | None, dtype: str | None, operator: str | None = None
) -> Work:
    pipes = {dtypes.MATRIX_PIPE[dtype]: flops} if flops and dtype in dtypes.MATRIX_PIPE else {}
    return Work(source, pipes, flops, moved, operator=operator)


class _Launches:
    """The kernel launches inside some range. A graph's nodes are inside the ranges of its capture too."""

    def __init__(self, space: Workspace) -> None:
        kernel, inside, captured = (space.each[name] for name in (KERNEL_ID, "range_id", "graph_range_id"))
        self.id = np.flatnonzero((kernel != NONE) & ((inside != NONE) | (captured != NONE)))
        self.kernel, self.range, self.graph_range = kernel[self.id], inside[self.id], captured[self.id]
        self.duration, self.call_ns = space.each[DURATION_NS][self.id], space.each["coalesce(call_ns, 0)"][self.id]
        self.names = dict(space.rows("SELECT kernel_id, name FROM _names"))
        self._fallback = space.options.dtype
        self._dtype_in_name = cache(shapes.dtype_in_name)

    def dtype(self, launch: int) -> str | None:
        return self._dtype_in_name(self.names[self.kernel[launch]]) or self._fallback

    def passes(self, holder: Array, says: Array) -> Iterator[tuple[int, Array, Array | None]]:
        """(range, its launches, twins) for each pass through a range that `holder` leads to; each replay is a pass.

        Most passes are one launch. Of those with one kernel whose ranges have the same number in `says`, one stands for
        all, and they are its twins.
        """
        captured = holder[self.graph_range] != NONE
        owner = np.where(captured, holder[self.graph_range], holder[self.range])
        replay = np.where(captured, self.call_ns, 0)
        held = np.flatnonzero(owner != NONE)
        held = held[np.lexsort((replay[held], owner[held]))]
        firsts = np.flatnonzero(np.diff(owner[held], prepend=NONE) | np.diff(replay[held], prepend=0))
        sizes = np.diff(firsts, append=len(held))
        lone = held[firsts[sizes == 1]]
        for same_words in groups(says[owner[lone]]).values():
            for same_kernel in groups(self.kernel[lone[same_words]]).values():
                twins = lone[same_words[same_kernel]]
                yield int(owner[twins[0]]), twins[:1], twins
        for first, size in zip(firsts[sizes > 1].tolist(), sizes[sizes > 1].tolist(), strict=True):
            yield int(owner[held[first]]), held[first : first + size], None


def _from_annotations(space: Workspace, launches: _Launches, parent: Array) -> Iterator[Claim]:
    declared = {
        row["range_id"]: row for row in space.records("FROM _declared WHERE coalesce(flops, bytes) IS NOT NULL")
    }
    numbers: dict[object, int] = {}
    says = np.full(len(parent), NONE)
    says[list(declared)] = [
        numbers.setdefault((row["flops"], row["bytes"], row["dtype"]), len(numbers)) for row in declared.values()
    ]
    holder = nesting.nearest(parent, says != NONE)
    # Inner ranges have claimed a part of these, and nobody knows how much.
    holder[np.isin(holder, holder[parent[says != NONE]])] = NONE
    for range_id, mine, twins in launches.passes(holder, says):
        row, times = declared[range_id], launches.duration[mine]
        dtype = row["dtype"] or launches.dtype(mine[np.argmax(times)])
        alike = len(set(launches.kernel[mine].tolist())) == 1 and times.max() <= 1.25 * times.min() + 3000
        parts = len(mine) if alike else 1
        flops, moved = (None if row[key] is None else row[key] / parts for key in ("flops", "bytes"))
        work = _work("annotation", flops, moved, dtype)
        yield Claim(launches.id[mine if twins is None else twins], work, None if alike else row["name"])


def _convolution_results(space: Workspace, parent: Array, convolutions: list[int]) -> dict[int, list[int]]:
    """A convolution's output is named by the outermost operator that returned it."""
    results: dict[int, list[int]] = {}
    for rows in space.rows("SELECT list((range_id, name)) FROM _ranges WHERE kind = 'operator' GROUP BY process"):
        texts = dict(rows[0])
        outputs = shapes.outputs(list(texts.values()))
        for range_id in texts.keys() & convolutions:
            above = range_id
            while "conv" in texts.get(above, "").partition(",")[0] and range_id not in results:
                if (found := re.search(r"op_id = (\d+)", texts[above])) and int(found[1]) in outputs:
                    results[range_id] = outputs[int(found[1])]
                above = int(parent[above])
    return results


def _from_shapes(space: Workspace, launches: _Launches, parent: Array) -> Iterator[Claim]:
    ids, numbers = space.arrays(f"SELECT range_id, (hash({_WITHOUT_IDS}) >> 1)::BIGINT {_SHAPED}")
    texts = dict(space.rows(f"SELECT (hash({_WITHOUT_IDS}) >> 1)::BIGINT, any_value(name) {_SHAPED} GROUP BY 1"))
    forward = [number for number, text in texts.items() if "conv" in text[:40] and "backward" not in text[:40]]
    results = _convolution_results(space, parent, ids[np.isin(numbers, forward)].tolist()) if forward else {}
    holder, number_of = np.full((2, len(parent) + 1), NONE)
    holder[ids], number_of[ids] = ids, numbers
    says = number_of.copy()
    says[list(results)] ^= np.array([hash(tuple(size)) for size in results.values()], np.int64)
    operators: dict[int, shapes.Operator | None] = {}
    families = set()
    for range_id, mine, twins in launches.passes(holder, says):
        if says[range_id] not in operators:
            text = texts[number_of[range_id]]
            operators[says[range_id]] = shapes.operator(text, space.options.causal, results.get(range_id))
        operator = operators[says[range_id]]
        if operator is None:
            continue
        families.add(operator.family)
        # Beside its main kernel an operator may launch helpers, to change layout or add up partial sums.
        roles = defaultdict(list)
        for launch in mine.tolist():
            name = launches.names[launches.kernel[launch]]
            gradient = re.search(r"[dw]grad|grad_weight|depthwise2d_backward", name)
            if operator.name.endswith("convolution_backward"):
                if gradient:
                    roles[gradient[0]].append(launch)
            elif not re.search(r"nchwToNhwc|nhwcToNchw|splitKreduce|Padding", name):
                roles[""].append(launch)
        for candidates in roles.values():
            times = launches.duration[candidates]
            main = candidates[np.argmax(times)]
            dtype = launches.dtype(main)
            moved = operator.elements * dtypes.BYTES[dtype] if dtype else None
            work = _work("shapes", operator.flops, moved, dtype, operator.name)
            if times.max() >= 0.6 * times.sum():
                yield Claim(launches.id[[main] if twins is None else twins], work)
            else:
                yield Claim(launches.id[candidates], work, operator.name)
    if "attention" in families and not space.options.causal:
        message = "Attention's FLOPs come from its shapes, which do not show a mask. A causal mask halves them."
        space.findings.append(Finding("attention_unmasked", "info", message, "If it is causal, add --causal."))


def claims(space: Workspace) -> Iterator[Claim]:
    """Shapes first: they speak of single kernels, where an annotation may span many."""
    if space.rows(f"SELECT 1 {_SHAPED} LIMIT 1") or space.count("_declared WHERE coalesce(flops, bytes) IS NOT NULL"):
        launches = _Launches(space)
        (parent,) = space.arrays(f"SELECT coalesce(parent_id, {NONE}) FROM _range_tree")
        yield from _from_shapes(space, launches, parent)
        yield from _from_annotations(space, launches, parent)
