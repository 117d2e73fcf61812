"""Sorts steps into classes, names those, and says which is the main one.

Steps are of one class if they come from the same mark, update the same weights, and launch the same kinds of kernel in
like proportions. Their shapes and lengths may differ freely.
"""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from kpipe.analysis.steps import choice
from kpipe.analysis.steps.cutting import Cut
from kpipe.analysis.steps.sequence import Sequence, running_sum
from kpipe.analysis.steps.steadiness import Measures
from kpipe.core.arrays import NONE, Array, groups

_ALIKE_MIX = 0.7  # the share of their launches that two steps of one class have in common, by kind of kernel
_MOST_MIXES = 16
_HEAVIER = 1.5
_NEIGHBOURS = 2
_MOSTLY = 0.75
_PART_OF_TRAINING = 0.7  # of an evaluation's launches are of kinds that training has too


@dataclass
class StepClass:
    """Steps that are alike. Classes of one `family` differ only in what else the host did, or in their batch."""

    name: str
    family: str
    steps: Array  # their numbers
    is_marked: bool = False  # whether the program itself says what they are, so that even one is a class


def _mix(sequence: Sequence, cut: Cut, step: int) -> Array:
    counts = np.bincount(
        sequence.function[cut.edges[step] : cut.edges[step + 1]], minlength=sequence.function.max() + 1
    )
    return np.asarray(counts / counts.sum())


def _by_mix(sequence: Sequence, cut: Cut, steps: Array, content: Array) -> Array:
    """Number the steps by their mix of kernels. The commonest contents found the classes."""
    _, firsts, which, counts = np.unique(content[steps], return_index=True, return_inverse=True, return_counts=True)
    centres: list[Array] = []
    numbers = np.empty(len(firsts), np.int64)
    for each in np.argsort(-counts, kind="stable").tolist():
        mix = _mix(sequence, cut, steps[firsts[each]])
        shared = np.minimum(centres, mix).sum(axis=1) if centres else np.zeros(1)
        is_new = shared.max() < _ALIKE_MIX and len(centres) < _MOST_MIXES
        numbers[each] = len(centres) if is_new else shared.argmax()
        centres += [mix] * bool(is_new)
    return np.asarray(numbers[which])


def _stand_out(measures: Measures, steps: Array) -> Array:
    """Among steps that are mostly like their neighbours, find those that launch other kernels and do much more."""
    busy_ns, size, content = measures.busy_ns[steps], measures.size[steps], measures.content[steps]
    if len(steps) <= 2 * _NEIGHBOURS:
        return np.zeros(len(steps), bool)
    # At either end, the neighbours on the other side stand in.
    own, offsets = np.arange(len(steps))[:, None], np.arange(1, _NEIGHBOURS + 1)
    before = np.where(own >= _NEIGHBOURS, own - offsets, own + offsets)
    after = np.where(own + _NEIGHBOURS < len(steps), own + offsets, own - offsets)
    usual_ns, usual_size = (np.maximum(each[before].min(axis=1), each[after].min(axis=1)) for each in (busy_ns, size))
    is_heavier = (busy_ns > _HEAVIER * usual_ns) | (size > _HEAVIER * usual_size)
    is_unusual = (
        is_heavier & (content[before] != content[own]).any(axis=1) & (content[after] != content[own]).any(axis=1)
    )
    is_like_next = np.abs(busy_ns / usual_ns.clip(min=1) - 1) < (_HEAVIER - 1) / 2
    return np.asarray(is_unusual & (is_like_next.mean() >= _MOSTLY - is_unusual.mean()) & (is_unusual.mean() <= 0.25))


class _Sorter:
    def __init__(self, sequence: Sequence, cut: Cut, measures: Measures) -> None:
        self._sequence, self._cut, self._measures = sequence, cut, measures

    def _holds(self, is_sign: Array) -> Array:
        return np.asarray(np.diff(running_sum(is_sign)[self._cut.edges]) > 0)

    def _of_inference(self, steps: Array) -> list[Array]:
        """A decoder feeds on its own output, so the step that takes new input is a prefill however short."""
        takes_input = self._holds(self._sequence.is_upload)[steps]
        is_apart = _stand_out(self._measures, steps) | (takes_input & (takes_input.mean() <= 1 - _MOSTLY))
        return [each for each in (steps[~is_apart], steps[is_apart]) if len(each)]

    def _unmarked(self, steps: Array, name: str | None) -> list[StepClass]:
        sequence, found = self._sequence, []
        signature = np.diff(running_sum(sequence.update_signature)[self._cut.edges])[steps]
        updates = self._measures.updates[steps] > 0
        if name:  # a range or --step says that these are one thing
            signature, updates = np.zeros(len(steps)), np.full(len(steps), updates.any())
        # An update that no other step has, such as the first, is no optimiser of its own.
        _, which, counts = np.unique(signature, return_inverse=True, return_counts=True)
        is_own = (counts[which] > 1) | ~updates
        usual = np.argmax(np.bincount(which, updates))
        for alike in groups(np.where(is_own, which, usual)).values():
            for same in groups(_by_mix(sequence, self._cut, steps[alike], self._measures.content)).values():
                chosen, trains = steps[alike[same]], updates[alike[0]]
                for part in [chosen] if trains else self._of_inference(chosen):
                    found.append(StepClass(name or "", "train" if trains else "step", part))
        return found

    def classes(self, steps: Array) -> list[StepClass]:
        cut, found = self._cut, []
        names = [None if repeat.source == "pattern" else repeat.name for repeat in cut.repeats]
        for name in dict.fromkeys(names):
            own = steps[np.isin(cut.origin[steps], [number for number, each in enumerate(names) if each == name])]
            if (served := cut.repeats[names.index(name)].served) and len(own):
                marks = np.searchsorted(cut.repeats[names.index(name)].edges, cut.edges[own + 1]) - 1
                kinds = np.array([served[mark].name for mark in marks])
                found += [StepClass(kind, kind, own[kinds == kind], True) for kind in dict.fromkeys(kinds.tolist())]
            elif len(own):
                found += self._unmarked(own, name)
        return found

    def name_decoding(self, found: list[StepClass]) -> None:
        """Decoding reads a result in every step, and each run of it follows a step of another class."""
        unnamed = sorted((each for each in found if each.family == "step"), key=lambda each: -len(each.steps))
        sequence = self._sequence
        if len(unnamed) < 2 or not self._holds(sequence.is_download | sequence.is_awaited)[unnamed[0].steps].all():
            return
        if not self._holds(sequence.is_product)[unnamed[0].steps].all():
            return
        decode, busy_ns = unnamed[0], self._measures.busy_ns
        takes_input = self._holds(sequence.is_upload)
        feeds_on_itself = takes_input[decode.steps].mean() <= 1 - _MOSTLY
        before = []
        for each in unnamed[1:]:
            leads = np.isin(each.steps + 1, decode.steps).mean() >= _MOSTLY
            is_heavier = busy_ns[each.steps].mean() > _HEAVIER * busy_ns[decode.steps].mean()
            has_its_kernels = (
                np.minimum(*(_mix(sequence, self._cut, one.steps[-1]) for one in (each, decode))).sum() > 0.5
            )
            if leads and has_its_kernels and feeds_on_itself and (is_heavier or takes_input[each.steps].all()):
                before.append(each)
        if before:
            decode.family = "decode"
            found[:] = [each for each in found if not any(each is other for other in before)]
            found.append(StepClass("", "prefill", np.sort(np.concatenate([each.steps for each in before])), True))

    def _launches_all_of(self, step: int, other: int) -> bool:
        """Say whether a step has the kinds of kernel that make up another, whatever it launches besides."""
        edges, function = self._cut.edges, self._sequence.function
        own, others = (function[edges[each] : edges[each + 1]] for each in (step, other))
        return bool(np.isin(others, own).mean() >= _ALIKE_MIX)

    def dissolve_compiles(self, found: list[StepClass]) -> None:
        """Give a step in which a compiler tried kernels to the class of the steps that it compiled for.

        The trials are most of its launches, so such steps look like a class of their own, all of which load code.
        """
        owner = np.full(len(self._measures.loads), NONE)
        for number, each in enumerate(found):
            owner[each.steps] = number
        loads_code, updates = self._measures.loads > 0, self._measures.updates > 0
        ordinary = np.flatnonzero((owner != NONE) & ~loads_code)
        if not len(ordinary):
            return
        for each in found:
            if each.is_marked or not loads_code[each.steps].all():
                continue
            following = ordinary[np.searchsorted(ordinary, each.steps).clip(max=len(ordinary) - 1)]
            for step, other in zip(each.steps.tolist(), following.tolist(), strict=True):
                is_same_job = found[owner[other]].name == each.name and updates[step] == updates[other]
                if is_same_job and self._launches_all_of(step, other):
                    owner[step] = owner[other]
        found[:] = [replace(found[number], steps=steps) for number, steps in groups(owner).items() if number != NONE]

    def name_evaluation(self, found: list[StepClass]) -> None:
        """An evaluation runs a part of what training does, with the model's products among it."""
        training = [each for each in found if each.family == "train"]
        if not training:
            return
        is_trained = sum(_mix(self._sequence, self._cut, each.steps[-1]) for each in training)
        has_products = self._holds(self._sequence.is_product)
        for each in found:
            if each.family == "step":
                shared = _mix(self._sequence, self._cut, each.steps[-1])[np.asarray(is_trained) > 0].sum()
                runs_model = has_products[each.steps].any() or not has_products[training[0].steps].any()
                each.family = "eval" if runs_model and shared >= _PART_OF_TRAINING else "other"


def sort_steps(sequence: Sequence, cut: Cut, measures: Measures, steps: Array) -> list[StepClass]:
    """Return the classes of these steps, the main one first: training, else decoding, else that with most time."""
    sorter = _Sorter(sequence, cut, measures)
    found = sorter.classes(steps)
    sorter.name_decoding(found)
    sorter.dissolve_compiles(found)
    sorter.name_evaluation(found)
    for each in found:
        if not each.name or choice.is_bare_word(each.name):
            each.name = each.family

    def weight(each: StepClass) -> tuple[bool, bool, bool, float]:
        recurs = len(each.steps) > 1 or each.is_marked
        time_ns = np.median(measures.duration_ns[each.steps]) * len(each.steps)
        return recurs, each.family == "train", each.family == "decode", float(time_ns)

    return sorted(found, key=weight, reverse=True)


def number_namesakes(found: list[StepClass]) -> None:
    """Give classes that share a name a number, from the second on."""
    seen = Counter[str]()
    for each in found:
        seen[each.name] += 1
        if seen[each.name] > 1:
            each.name += f" {seen[each.name]}"
