"""Works out the work of PyTorch's operators, from the tensor sizes in their NVTX ranges.

FLOPs are the textbook's, and bytes are the least that could be moved: each tensor once.
"""

import json
import re
from dataclasses import dataclass
from functools import cache
from math import prod

Sizes = list[list[int]]

PRODUCTS = {  # where the two factors are among the arguments
    "mm": 0, "bmm": 0, "mv": 0, "dot": 0, "_scaled_mm": 0, "_int_mm": 0,
    "addmm": 1, "baddbmm": 1, "addmv": 1, "_addmm_activation": 1,
}  # fmt: skip
ATTENTION = re.compile(r"_scaled_dot_product_\w+_attention\w*|_(flash|efficient|cudnn)_att(ention|n)_(for|back)ward")
_CONVOLUTIONS = ("cudnn_convolution", "cudnn_convolution_transpose", "_conv_depthwise2d", "convolution_backward")
OPERATORS = rf"^\w+::({'|'.join([*PRODUCTS, ATTENTION.pattern, *_CONVOLUTIONS])}), "

_DTYPE_IN_NAME = [
    (r"nvjet_(sm\d+_)?t", "bf16"),
    (r"nvjet_(sm\d+_)?h", "fp16"),
    (r"nvjet_(sm\d+_)?[qr]|e4m3|e5m2|fp8|_f8_", "fp8"),
    (r"bf16|bfloat16", "bf16"),
    (r"tf32|tensorop_s1688(gemm|fprop|dgrad|wgrad)(?!_f16)|nvjet_(sm\d+_)?s", "tf32"),
    (r"f16|fp16|half|hgemm|h(884|1688|16816)", "fp16"),
    (r"int8|i8i|_s8|igemm|i(8816|16832)", "int8"),
    (r"dgemm|d884|f64|double", "fp64"),
    (r"fmha_cutlass\w+_f32", "tf32"),
    (r"sgemm|scudnn|ffma|f32f32_f32f32|float", "fp32"),
]


@dataclass(frozen=True)
class Operator:
    """One call of an operator: its FLOPs, and the elements of the tensors that it reads and writes."""

    name: str
    family: str  # gemm, attention or convolution
    flops: float
    elements: float


def name_in(text: str) -> str:
    """Return the operator's name from the text of its range."""
    return text.partition(",")[0]


def is_forward_convolution(text: str) -> bool:
    """Say whether a range is of a convolution whose work depends on the size of its output."""
    return "conv" in name_in(text) and "backward" not in name_in(text)


@cache
def dtype_in_name(kernel: str) -> str | None:
    """Return the element type that a kernel's name gives away, if any."""
    return next((dtype for pattern, dtype in _DTYPE_IN_NAME if re.search(pattern, kernel, re.IGNORECASE)), None)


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


def product(a: list[int], b: list[int]) -> tuple[float, float]:
    """Return the FLOPs of a matrix product, and the elements of its factors and its result."""
    columns = b[-1] if len(b) > 1 else 1
    return 2.0 * prod(a) * columns, prod(a) + prod(b) + prod(a[:-1]) * columns


def attention(name: str, sizes: Sizes, causal: bool) -> tuple[float, float]:
    """Return the FLOPs of fused attention or its backward, and the elements that it reads and writes."""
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
    elements = prod(query) + prod(key) + prod(value) + rows * value[3]
    return 2.0 * rows * visible * widths, elements * (2 if backward else 1)


def convolution(source: list[int], weight: list[int], result: list[int], transposed: bool) -> tuple[float, float]:
    """Return the FLOPs of a convolution or of one of its gradients, and the elements of its three tensors."""
    positions = source if transposed else result
    return 2.0 * positions[0] * prod(positions[2:]) * prod(weight), prod(source) + prod(weight) + prod(result)


def operator(text: str, causal: bool, result: list[int] | None = None) -> Operator | None:
    """Return the work of the operator in a range's text, or None if it is unknown.

    `result` is a forward convolution's output size: stride and padding are not recorded, so it must be given. For a
    backward convolution this is the work of one gradient, the input's or the weight's.
    """
    full_name = name_in(text)
    name, sizes = full_name.partition("::")[2], sizes_in(text)
    if sizes is None:
        return None
    try:
        if name in PRODUCTS:
            return Operator(full_name, "gemm", *product(sizes[PRODUCTS[name]], sizes[PRODUCTS[name] + 1]))
        if ATTENTION.fullmatch(name):
            return Operator(full_name, "attention", *attention(name, sizes, causal))
        if name == "convolution_backward":
            result, source, weight = sizes[:3]
            # A convolution has a weight for each output position, a transposed one for each input position.
            transposed = weight[0] != result[1] or (weight[0] == source[1] and prod(result[2:]) > 2 * prod(source[2:]))
            return Operator(full_name, "convolution", *convolution(source, weight, result, transposed))
        if result and len(result) == len(sizes[0]) and result[0] == sizes[0][0]:
            return Operator(full_name, "convolution", *convolution(sizes[0], sizes[1], result, "transpose" in name))
    except (IndexError, ValueError):
        pass
    return None


def outputs(texts: list[str]) -> dict[int, list[int]]:
    """Return the size of each operator's first output by op_id, as far as later operators name it
    among their inputs.
    """
    found: dict[int, list[int]] = {}
    for text in texts:
        producers = re.findall(r"\((\d+), ?(-?\d+)\)", text.partition("input_op_ids")[2])
        sizes = sizes_in(text)
        if sizes and len(sizes) == len(producers):
            for (op_id, output), size in zip(producers, sizes, strict=True):
                if output == "0":
                    found.setdefault(int(op_id), size)
    return found
