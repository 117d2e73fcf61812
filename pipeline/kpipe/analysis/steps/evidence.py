"""Finds the boundaries for which the launches give a reason, and says whether a repetition has one.

The reasons are those that the hook goes by inside a program: an optimiser's update, and the start of another pass
through a model. A trace shows the second as new input, as a result that is read back, or as the layers starting over.
"""

import numpy as np

from kpipe.analysis.steps.repeats import FEWEST_REPEATS, Repeat, cut_at
from kpipe.analysis.steps.sequence import Sequence, running_sum
from kpipe.core.arrays import Array

MOST_LAYERS = 200  # no model has more
_MOSTLY = 0.8
_VARIETY_OF_A_PASS = 0.4  # of the kinds of kernel that lie between two updates. Fewer lie inside one
_EPILOGUE = 0.05  # of a step's launches may follow its update, such as those that log the loss
_FRAGMENT = 0.15  # of a step's launches and of its work


def mostly_holds(repeat: Repeat, is_sign: Array) -> bool:
    """Say whether most of its typical intervals hold a sign, of which `is_sign` has an entry for each position."""
    return bool(np.mean(np.diff(running_sum(is_sign)[repeat.edges])[repeat.is_typical] > 0) > _MOSTLY)


def _inside(repeat: Repeat) -> slice:
    return slice(repeat.edges[0], repeat.edges[-1])


def _only_loads(repeat: Repeat, sequence: Sequence) -> bool:
    """Say whether it does little but copy, as when a model's weights are loaded or saved."""
    inside = _inside(repeat)
    work, is_kernel = np.diff(sequence.busy_before)[inside], sequence.is_kernel[inside]
    if mostly_holds(repeat, sequence.is_update):
        return False
    goes_both_ways = mostly_holds(repeat, sequence.is_upload) and mostly_holds(repeat, sequence.is_download)
    computes = (is_kernel & ~sequence.of_category("copy")[inside]).any()
    return not computes or (not goes_both_ways and work[~is_kernel].sum() > _MOSTLY * work.sum())


def sign_of(repeat: Repeat, sequence: Sequence) -> str | None:
    """Return what ends each of its intervals, as `steps.evidence` names it, or None."""
    if _only_loads(repeat, sequence):
        return None
    waits = sequence.is_awaited
    waits_for_every_launch = repeat.size > FEWEST_REPEATS and waits[_inside(repeat)].mean() > 0.5
    signs = {
        "update": sequence.is_update,
        "hook": sequence.follows_mark,
        "result": sequence.is_download | (waits & ~sequence.is_upload & ~waits_for_every_launch),
    }
    return next((name for name, is_sign in signs.items() if mostly_holds(repeat, is_sign)), None)


def _is_parted_by_passes(repeat: Repeat, sequence: Sequence) -> bool:
    """Say whether a model's head and input or a result come between its runs, as with a recurrent cell."""
    is_between = np.repeat(~repeat.is_typical, repeat.sizes)
    symbol, is_product = sequence.symbol[_inside(repeat)], sequence.is_product[_inside(repeat)]
    has_head = not np.isin(symbol[is_between & is_product], symbol[~is_between]).all()
    exchanges = (each[_inside(repeat)][is_between].sum() for each in (sequence.is_upload, sequence.is_download))
    return has_head and max(exchanges) >= FEWEST_REPEATS


def reason_for(repeat: Repeat, sequence: Sequence, has_layers: bool, is_all: bool) -> str | None:
    """Return why a repetition is a step, or None if it may as well be a model's layers or its set-up.

    `has_layers` says whether something else repeats inside it, and `is_all` whether the sequence is a whole trace.
    """
    if sign := sign_of(repeat, sequence):
        return sign
    if _only_loads(repeat, sequence):
        return None
    inside = _inside(repeat)
    takes_input = mostly_holds(repeat, sequence.is_upload)
    # Blocks of layers have layers too, but a model's head follows the last of them.
    later = sequence.symbol[inside.stop :][sequence.is_product[inside.stop :]]
    if has_layers and np.isin(later, sequence.symbol[inside]).all():
        return "input" if takes_input else "pass"
    if takes_input and not sequence.is_product[inside].any():  # layers can be uploaded too, but they multiply
        return "input"
    if _is_parted_by_passes(repeat, sequence):
        return None
    # Before a model's first layer and after its last, other kernels run. And tensors are set up one after another.
    is_alone = np.isin(sequence.symbol[sequence.is_kernel], sequence.symbol[inside]).all()
    only_fills = (sequence.of_category("copy", "elementwise") | ~sequence.is_kernel)[inside].all()
    is_loop = is_all and not only_fills and (is_alone or repeat.count > MOST_LAYERS)
    return ("input" if takes_input else "loop") if is_loop else None


def weighted_median(values: Array, weights: Array) -> float:
    """Return the value below which half of the weight lies."""
    order = np.argsort(values)
    return float(values[order][np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)])


def _ends_of_updates(sequence: Sequence) -> Array:
    """Return the position after each update. One has many kernels, but no whole pass through the model in between."""
    updates = np.flatnonzero(sequence.is_update)
    gaps = np.flatnonzero(np.diff(updates) > 1)
    if not len(gaps):
        return updates[:0]
    gap_of = np.cumsum(np.isin(np.arange(len(sequence)), updates[gaps]))
    is_present = np.zeros((len(gaps) + 1, sequence.function.max() + 1), bool)
    others = np.flatnonzero(~sequence.is_update[: updates[-1]])
    is_present[gap_of[others], sequence.function[others]] = True
    variety = is_present[1:].sum(axis=1)
    is_pass = variety >= _VARIETY_OF_A_PASS * weighted_median(variety, np.diff(updates)[gaps])
    return np.asarray(np.append(updates[gaps[is_pass]], updates[-1]) + 1)


def _after_epilogue(sequence: Sequence, ends: Array) -> Array:
    """Move each end past the results that are read back right after it, but not past the next input."""
    reach = max(1, round(_EPILOGUE * np.median(np.diff(ends))))
    uploads, downloads = (np.flatnonzero(each) for each in (sequence.is_upload, sequence.is_download))
    limits = np.minimum(ends + reach, np.append(uploads, len(sequence))[np.searchsorted(uploads, ends)])
    last_read = np.append(-1, downloads)[np.searchsorted(downloads, limits)]
    is_part_of_step = last_read[-1] >= ends[-1]  # what does not follow the last update too is how a step begins
    return np.asarray(np.maximum(ends, last_read + 1)) if is_part_of_step else ends


def from_updates(sequence: Sequence, work: Array) -> Repeat | None:
    """Return the steps of the optimiser. The first reaches back to the start."""
    ends = _ends_of_updates(sequence)
    if len(ends) < 2:
        return None
    edges = np.unique(sequence.next_call(np.append(0, _after_epilogue(sequence, ends))))
    return cut_at("pattern", None, edges, work, "update") if len(edges) > 2 else None


def without_fragments(edges: Array, sequence: Sequence) -> Array:
    """Join each interval that is far too small for a step to the next, or the last of them to the one before."""
    sizes, work = np.diff(edges), np.diff(sequence.busy_before[edges])
    is_fragment = (sizes < _FRAGMENT * np.median(sizes[sizes >= sizes.mean() / 2])) & (work < _FRAGMENT * work.mean())
    ends = edges[1:][~is_fragment]
    return np.concatenate([edges[:1], ends[:-1], edges[-1:]])


def from_exchanges(sequence: Sequence, work: Array) -> Repeat | None:
    """Return steps that need not be alike: each ends with a result, or else begins with input after a wait."""
    if sequence.is_download.sum() >= FEWEST_REPEATS:
        sign, edges = "result", np.append(0, np.flatnonzero(sequence.is_download) + 1)
    else:
        is_first_input = sequence.is_upload[1:] & sequence.is_kernel[:-1] & sequence.is_awaited[:-1]
        sign, edges = "input", np.concatenate([[0], np.flatnonzero(is_first_input) + 1, [len(sequence)]])
    edges = without_fragments(np.unique(sequence.next_call(edges)), sequence)
    if len(edges) <= FEWEST_REPEATS:
        return None
    found = cut_at("pattern", None, edges, work, sign)
    return None if _only_loads(found, sequence) else found


def from_hook(sequence: Sequence, work: Array) -> Repeat | None:
    """Return the steps that the hook saw in the program."""
    edges = np.flatnonzero(sequence.follows_mark)
    return cut_at("pattern", None, edges, work, "hook") if len(edges) >= FEWEST_REPEATS else None
