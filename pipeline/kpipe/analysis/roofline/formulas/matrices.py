"""Formulas for the operators that multiply matrices: products, attention and convolutions."""

import re
from collections.abc import Sequence
from math import prod

from kpipe.analysis.roofline.formulas.inputs import Formula, Inputs, Need
from kpipe.core import dtypes

_PRODUCTS = {  # where the two factors are among the arguments
    "mm": 0, "bmm": 0, "mv": 0, "dot": 0, "_scaled_mm": 0, "_int_mm": 0,
    "addmm": 1, "baddbmm": 1, "addmv": 1, "_addmm_activation": 1,
}  # fmt: skip
_ATTENTION = r"_scaled_dot_product_\w+_attention\w*|_(flash|efficient|cudnn)_att(ention|n)_(for|back)ward"
# Where padding, stride and dilation are among a forward convolution's arguments.
_GEOMETRY = {
    "cudnn_convolution": (2, 3, 4),
    "cudnn_convolution_relu": (4, 3, 5),
    "cudnn_convolution_transpose": (2, 4, 5),
    "miopen_convolution": (3, 4, 5),
    "miopen_depthwise_convolution": (3, 4, 5),
    "_conv_depthwise2d": (5, 4, 6),
}
# Where a sliding window's size is among the arguments.
_WINDOW = {
    "_flash_attention_forward": 11,
    "_flash_attention_backward": 15,
    "_efficient_attention_forward": 13,
    "_efficient_attention_backward": 18,
}
_NARROW_RESULT_BYTES = {"_scaled_mm": 2, "_int_mm": 4}  # their results are wider than their factors


def _product_size(a: list[int], b: list[int]) -> tuple[float, float]:
    """Return the FLOPs of a matrix product, and the elements of its factors and its result."""
    columns = b[-1] if len(b) > 1 else 1
    return 2.0 * prod(a) * columns, prod(a) + prod(b) + prod(a[:-1]) * columns


def _pairs_in_window(queries: int, keys: int, before: int, after: int) -> float:
    """Count the pairs in which a key lies at most so far before or after its query. The last of each are aligned."""

    def clipped_sum(last: int) -> float:  # of min(n, keys) for n from 0 to `last`
        rising = min(max(last, 0), keys)
        return rising * (rising + 1) / 2 + keys * max(0, last - keys)

    def keys_below(offset: int) -> float:  # over all queries
        return clipped_sum(keys - 1 + offset) - clipped_sum(keys - queries - 1 + offset)

    return keys_below(after + 1) - keys_below(-before)


def _attention_size(
    name: str, sizes: list[list[int]], causal: bool, window: tuple[int, int] = (-1, -1)
) -> tuple[float, float]:
    """Return the FLOPs of fused attention or its backward, and the elements that it reads and writes.

    `window` says how many keys a query sees before and after its own, where -1 means all.
    """
    backward = "backward" in name
    query, key, value = sizes[1:4] if backward else sizes[:3]
    if len(query) != 4:
        raise ValueError("packed sequences: their lengths are in no size")
    heads_first = "scaled_dot_product" in name or "cudnn" in name
    queries, keys = (tensor[2 if heads_first else 1] for tensor in (query, key))
    rows = prod(query[:3])
    # The backward pass computes the scores again, and has four products of its own.
    widths = 3 * query[3] + 2 * value[3] if backward else query[3] + value[3]
    visible = (keys + 1) / 2 if causal and queries == keys else keys
    if max(window) >= 0:
        before, after = (size if size >= 0 else queries + keys for size in window)
        visible = _pairs_in_window(queries, keys, before, 0 if causal else after) / queries
    elements = prod(query) + prod(key) + prod(value) + rows * value[3]
    return 2.0 * rows * visible * widths, elements * (2 if backward else 1)


def _convolution_size(source: list[int], weight: list[int], result: list[int], transposed: bool) -> tuple[float, float]:
    """Return the FLOPs of a convolution or of one of its gradients, and the elements of its three tensors."""
    positions = source if transposed else result
    return 2.0 * positions[0] * prod(positions[2:]) * prod(weight), prod(source) + prod(weight) + prod(result)


def _product(name: str, inputs: Inputs) -> Need:
    first = _PRODUCTS[name]
    left, right = inputs[first], inputs[first + 1]
    flops, _ = _product_size(left.shape, right.shape)
    result = prod(left.shape[:-1]) * (right.shape[-1] if len(right.shape) > 1 else 1)
    moved = left.bytes + right.bytes + result * _NARROW_RESULT_BYTES.get(name, left.width)
    return Need(flops, moved + (inputs[0].bytes if first else 0), left.dtype)


def _is_causal(name: str, inputs: Inputs) -> bool:
    """Read the flag, which follows the dropout's probability: the only argument that is written with a point.

    The memory-efficient kernels have a number for their mask there, of which 0 means none.
    """
    if not inputs.values:
        raise LookupError("the trace has no values")
    dropout = next(index for index, text in enumerate(inputs.values) if "." in text)
    return bool(
        next(inputs.value(index) for index in range(dropout + 1, len(inputs.values)) if _is_flag(inputs, index))
    )


def _is_flag(inputs: Inputs, index: int) -> bool:
    return inputs.values[index] in ("True", "False", "0", "1", "2")


def _window(name: str, inputs: Inputs) -> tuple[int, int]:
    """FlashAttention counts the keys before and after. The memory-efficient kernels have one size for all."""
    size, next_value, *_ = *inputs.values[_WINDOW.get(name, len(inputs.values)) :], "", ""
    return (int(size or -1), int(next_value or -1)) if "flash" in name else (int(size or 0) - 1, -1)


def _attention(name: str, inputs: Inputs) -> Need:
    flops, elements = _attention_size(name, inputs.shapes, _is_causal(name, inputs), _window(name, inputs))
    return Need(flops, elements * inputs[0].width, inputs[0].dtype)


def _unread(source: Sequence[int], weight: Sequence[int], result: Sequence[int]) -> int:
    """Return how many of the input's elements a convolution steps over, as a 1 × 1 one with a stride does."""
    read = (min(size, window * count) for size, window, count in zip(source[2:], weight[2:], result[2:], strict=True))
    return prod(source) - prod(source[:2]) * prod(read)


def _convolution(name: str, inputs: Inputs) -> Need:
    source, weight, is_transposed = inputs[0], inputs[1], "transpose" in name
    result = [source.shape[0], weight.shape[1] * inputs.value(6) if is_transposed else weight.shape[0]]
    geometry = (inputs.value(index) for index in _GEOMETRY[name])
    for size, window, padding, stride, dilation in zip(source.shape[2:], weight.shape[2:], *geometry, strict=True):
        reach = dilation * (window - 1) + 1 - 2 * padding
        result.append((size - 1) * stride + reach if is_transposed else (size - reach) // stride + 1)
    flops, elements = _convolution_size(source.shape, weight.shape, result, is_transposed)
    unread = 0 if is_transposed else _unread(source.shape, weight.shape, result)
    return Need(flops, (elements - unread) * source.width, source.dtype)


def _convolution_backward(name: str, inputs: Inputs) -> Need:
    result, source, weight = inputs.tensors(3)
    gradients = sum(inputs.value(10)[:2])  # whether that of the input is wanted, and that of the weight
    flops, elements = _convolution_size(source.shape, weight.shape, result.shape, inputs.value(7))
    # Each gradient is given the least that either needs. That of the input is written whole.
    elements -= 0 if inputs.value(7) else _unread(source.shape, weight.shape, result.shape)
    return Need(gradients * flops, gradients * elements * source.width, source.dtype, max(1, gradients))


FORMULAS: dict[str, Formula] = {
    "|".join(_PRODUCTS): _product,
    _ATTENTION: _attention,
    "|".join(_GEOMETRY): _convolution,
    "convolution_backward": _convolution_backward,
}


def is_attention(name: str) -> bool:
    """Say whether an operator is fused attention, or its backward."""
    return bool(re.fullmatch(_ATTENTION, name))


def from_sizes(
    name: str, sizes: list[list[int]], dtype: str | None, causal: bool, result: list[int] | None, gradients: int
) -> Need | None:
    """Return what a call needs if the trace has only its inputs' sizes. The other arguments stand in for the rest.

    `result` is the size of a forward convolution's result, and `gradients` how many a backward one computes.
    """
    parts = 1
    if name in _PRODUCTS:
        flops, elements = _product_size(sizes[_PRODUCTS[name]], sizes[_PRODUCTS[name] + 1])
    elif is_attention(name):
        flops, elements = _attention_size(name, sizes, causal)
    elif name == "convolution_backward" and gradients in (1, 2):  # with more, cuDNN is trying out its algorithms
        (result, source, weight), parts = sizes[:3], gradients
        # A convolution has a weight for each output position, a transposed one for each input position.
        transposed = weight[0] != result[1] or (weight[0] == source[1] and prod(result[2:]) > 2 * prod(source[2:]))
        flops, elements = _convolution_size(source, weight, result, transposed)
    elif name in _GEOMETRY and result and len(result) == len(sizes[0]) and result[0] == sizes[0][0]:
        flops, elements = _convolution_size(sizes[0], sizes[1], result, "transpose" in name)
    else:
        return None
    return Need(parts * flops, parts * elements * dtypes.BYTES[dtype] if dtype else None, dtype or "unknown", parts)
