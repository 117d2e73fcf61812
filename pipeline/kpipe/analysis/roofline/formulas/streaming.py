"""Formulas for the operators that pass over their tensors once, and so are limited by memory.

They count as one FLOP for each element, and copies as none. Their true arithmetic is a few times that, and still far
below any GPU's ridge point.
"""

import re
from math import prod

import numpy as np

from kpipe.analysis.roofline.formulas.inputs import Formula, Inputs, Need, Tensor

_UNARY = (
    "abs|neg|sign|sgn|exp|exp2|expm1|log|log2|log10|log1p|sqrt|rsqrt|reciprocal|sin|cos|tan|tanh|erf|sigmoid|floor|ceil"
    "|round|trunc|relu|gelu|silu|mish|elu|leaky_relu|hardtanh|hardswish|hardsigmoid|softplus|threshold|clamp|clamp_min"
    "|clamp_max|nan_to_num|bitwise_not|logical_not|isnan|tril|triu"
)
_COMPARISONS = "eq|ne|lt|le|gt|ge|logical_and|logical_or|logical_not|isnan"
_BINARY = (
    "add|sub|rsub|mul|div|pow|maximum|minimum|remainder|fmod|floor_divide|masked_fill|bitwise_and|bitwise_or|bitwise_xor"
    f"|{_COMPARISONS}|native_dropout_backward"
    "|(tanh|sigmoid|gelu|silu|mish|threshold|leaky_relu|hardtanh|hardswish|hardsigmoid|softplus)_backward"
    "|_(log_)?softmax_backward_data"
)
_TERNARY = "where|lerp|addcmul|addcdiv"
_NORMS = "(native|cudnn|miopen)_(layer|batch|group)_norm|_native_batch_norm_legit|_fused_rms_norm"
_REDUCTIONS = "sum|mean|prod|max|min|amax|amin|argmax|argmin|all|any|norm|linalg_vector_norm|var|std|var_mean|std_mean"
_INDEX_BYTES = 8


def _result_width(tensors: list[Tensor]) -> float:
    """Return the width of the promoted type: floats win over integers, and tensors over single numbers."""
    return max(tensors, key=lambda each: (each.dtype[1] in "pf", bool(each.shape), each.width)).width


def _elementwise(arity: int) -> Formula:
    """Return the formula for operators with so many inputs. A tensor after those is the place for the result."""

    def formula(name: str, inputs: Inputs) -> Need:
        tensors = inputs.tensors(arity)
        elements = prod(np.broadcast_shapes(*(tensor.shape for tensor in tensors)))
        width = tensors[0].width if name.endswith("_") else 1 if name in _COMPARISONS.split("|") else None
        moved = sum(each.bytes for each in tensors) + elements * (width or _result_width(tensors))
        return Need(elements, moved, doubtful_bytes=tensors[-1].bytes if tensors[-1] in tensors[:-1] else 0)

    return formula


def _passes(count: int) -> Formula:
    """Return the formula for operators that read or write so many tensors of their first input's size."""
    return lambda name, inputs: Need(
        inputs[0].elements, inputs[0].bytes + (count - 1) * inputs[0].elements * inputs[0].width
    )


def _softmax(name: str, inputs: Inputs) -> Need:
    is_widened = inputs.values[2:3] == ["True"]
    return Need(inputs[0].elements, inputs[0].bytes + inputs[0].elements * (4 if is_widened else inputs[0].width))


def _dropout(name: str, inputs: Inputs) -> Need:
    return Need(inputs[0].elements, inputs[0].elements * (2 * inputs[0].width + 1))  # the mask has a byte an element


def _max_pool(name: str, inputs: Inputs) -> Need:
    if name.endswith("backward"):
        return Need(inputs[0].elements, inputs[0].elements * (inputs[0].width + _INDEX_BYTES) + inputs[1].bytes)
    strides = inputs.value(2) or inputs.value(1)
    results = inputs[0].elements // (prod(strides) if len(strides) > 1 else strides[0] ** 2)
    return Need(inputs[0].elements, inputs[0].bytes + results * (inputs[0].width + _INDEX_BYTES))


def _lookup(name: str, inputs: Inputs) -> Need:
    """Rows may be picked more than once, so no more is read than the whole table."""
    table, indices = inputs[0], inputs[2]
    picked = indices.elements if name == "gather" else indices.elements * table.elements // table.shape[inputs.value(1)]
    return Need(0, indices.bytes + picked * table.width + min(picked * table.width, table.bytes))


def _concatenation(name: str, inputs: Inputs) -> Need:
    elements, width = inputs.list_size(0)
    return Need(0, 2 * elements * width)


def _foreach(name: str, inputs: Inputs) -> Need:
    lists = [index for index, kind in enumerate(inputs.types) if kind.startswith("TensorList")]
    elements, width = inputs.list_size(0)
    if name.startswith("_fused_adam"):  # reads parameters, gradients and two moments, and writes all but the gradients
        return Need(elements, 7 * elements * width)
    if name == "_foreach_copy_":
        raise LookupError("the two lists may differ in type, and the trace gives neither")
    passes = 1 if name in ("_foreach_norm", "_foreach_max", "_foreach_zero_") else len(lists) + 1
    if name.startswith("_foreach_addcmul"):  # optimisers square the gradients with it, and so pass one list twice
        passes -= 1
    return Need(elements, passes * elements * width)


def _inductor(name: str, inputs: Inputs) -> Need:
    """Inductor's kernels list their outputs too, and then the lengths of their loops."""
    tensors = inputs.tensors()
    elements = max(tensor.elements for tensor in tensors)
    visited = prod(int(value) for value in inputs.values if value.isdigit())
    if re.search("_(split|unbind)", name) and elements > visited:
        raise LookupError("the trace does not say how many of the tensor's pieces the kernel reads")
    return Need(elements, sum(tensor.bytes for tensor in tensors))


FORMULAS: dict[str, Formula] = {
    f"({_UNARY})_?": _elementwise(1),
    f"({_BINARY})_?": _elementwise(2),
    f"({_TERNARY})_?": _elementwise(3),
    "copy_": lambda name, inputs: Need(0, inputs[0].bytes + inputs[1].bytes),
    "fill_|zero_": lambda name, inputs: Need(0, inputs[0].bytes),
    "_?cat": _concatenation,
    "index_select|gather": _lookup,
    f"{_REDUCTIONS}|embedding_dense_backward|uniform_|normal_|bernoulli_": _passes(1),
    f"{_NORMS}|cumsum": _passes(2),
    f"({_NORMS})_backward": _passes(3),
    "_(log_)?softmax": _softmax,
    "native_dropout": _dropout,
    "max_pool2d_with_indices(_backward)?": _max_pool,
    r"_foreach_\w+|_fused_adamw?_": _foreach,
    # A kernel that picks from a tensor lists all of it, and so has no formula.
    r"triton_(poi|red|per)_(?!\w*(embedding|index|gather|scatter|slice|select|nll_loss))\w+": _inductor,
}
