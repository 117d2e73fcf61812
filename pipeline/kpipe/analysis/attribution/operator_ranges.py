"""Reads the text of the NVTX ranges that PyTorch opens around its operators."""

import json
import re
from collections.abc import Iterator, Sequence

Sizes = list[list[int]]


def name_in(text: str) -> str:
    """Return the operator's name from the text of its range."""
    return text.partition(",")[0]


def sizes_in(text: str) -> Sizes | None:
    """Return the size of each input from the text of an operator's range, or None if it has none."""
    found = re.search(r", sizes = (\[[\[\]\d, ]*\])", text)
    try:
        sizes = json.loads(found[1]) if found else None
    except (ValueError, RecursionError):
        return None
    plain = sizes is not None and all(
        isinstance(each, list) and all(isinstance(n, int) for n in each) for each in sizes
    )
    return sizes if plain else None


def _outputs(texts: Sequence[str]) -> dict[int, list[int]]:
    """Return the size of each operator's first output by op_id, as far as later operators name it as an input."""
    found: dict[int, list[int]] = {}
    for text in texts:
        producers = re.findall(r"\((\d+), ?(-?\d+)\)", text.partition("input_op_ids")[2])
        sizes = sizes_in(text)
        if sizes and len(sizes) == len(producers):
            for (op_id, output), size in zip(producers, sizes, strict=True):
                if output == "0":
                    found.setdefault(int(op_id), size)
    return found


def convolution_results(ranges: Sequence[tuple[int, int | None, str]]) -> Iterator[tuple[int, list[int]]]:
    """Yield each convolution's range with the size of its result, which its own text lacks.

    `ranges` has the id, the parent and the text of one process's operators. Later ones name a result by the outermost
    operator that returned it.
    """
    outputs = _outputs([text for *_, text in ranges])
    convolutions = {range_id: (parent, text) for range_id, parent, text in ranges if "conv" in name_in(text)}
    for range_id in convolutions:
        above: int | None = range_id
        while above in convolutions:
            above, text = convolutions[above]
            if (op_id := re.search(r"op_id = (\d+)", text)) and int(op_id[1]) in outputs:
                yield range_id, outputs[int(op_id[1])]
                break
