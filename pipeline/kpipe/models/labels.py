"""A short, distinct label and a category for each kernel."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kpipe import names
from kpipe.errors import KpipeError
from kpipe.models.workspace import Workspace, model

LONGEST = 56
# Launchers whose name says nothing: what they do is in their template arguments.
_WRAPPER = re.compile(
    r"(\w+_)?elementwise_kernel\w*|reduce_kernel|multi_tensor_apply_kernel|Kernel2?|(device_|static_)?kernel(_agent)?"
)
_NOISE = re.compile(
    r"void|const|unsigned|lambda|instance|operator|array|char|T\d+|TensorIterator\w*|gpu_kernel_\w+|func_wrapper_t"
    r"|ReduceOp|\w*Metadata|\w*OffsetCalculator|[AB]?(Unary|Binary|Ternary)(Op\w*)?Functor|policy_hub|Policy\d+"
    r"|(Load|Store)With(out)?Cast|OpaqueType|Scalar|Tensor|tuple|use_default"
)
_TYPES = {
    "float": "float", "double": "double", "Half": "half", "__half": "half", "BFloat16": "bf16", "__nv_bfloat16": "bf16",
    "int": "int", "long": "long", "bool": "bool", "short": "short",
}  # fmt: skip
_BOILERPLATE = re.compile(
    r"^cudnn_generated_fort_native_|^CUDAFunctor_|CUDAKernel(Impl|Template)$|(_cuda)?_kernel(_cuda|_impl)?$|_?[fF]unctor$"
)


def _shorten(name: str) -> str:
    name = _BOILERPLATE.sub("", name) or name
    name = re.sub(r"_knob_.*", "", name)  # cuDNN's tuning parameters
    return name if len(name) <= LONGEST else name[: LONGEST - 1] + "…"


class _Kernel:
    def __init__(self, kernel_id: int, name: str, short_name: str) -> None:
        self.kernel_id = kernel_id
        arguments = names.split(name)[1]
        bare = re.sub(r"\([\w: ]+\)(?=-?\d)|\b\w+::|<?unnamed>::|unsigned \w+", "", arguments)
        words = re.findall(r"[A-Za-z_]\w*", bare)
        self.types = list(dict.fromkeys(_TYPES[word] for word in words if word in _TYPES))
        self.words = list(dict.fromkeys(_shorten(w) for w in words if w not in _TYPES and not _NOISE.fullmatch(w)))
        self.numbers = re.findall(r"(?<![\w])-?\d+\b", bare)
        self.wrapper = ""
        self.head = short_name if len(short_name) <= LONGEST // 2 else _shorten(short_name)
        if _WRAPPER.fullmatch(short_name) and self.words:
            self.head = self.words.pop(0)
            self.wrapper = re.sub(r"_?(elementwise_)?kernel.*", "", short_name) or "strided"
        elif short_name == "kernel" and (scope := re.search(r"(\w+)::kernel\b", name)):
            self.head = scope[1]
        self.details: list[str] = []

    @property
    def label(self) -> str:
        return f"{self.head}<{', '.join(self.details)}>" if self.details else self.head


def _first_difference(of: Callable[[_Kernel], list[str]], twins: list[_Kernel]) -> list[str]:
    """For each kernel, its entry at the first position where they disagree."""
    lists = [of(kernel) for kernel in twins]
    for position in range(max(map(len, lists))):
        entries = [each[position] if position < len(each) else "" for each in lists]
        if len(set(entries)) > 1:
            return entries
    return []


def labels(kernels: list[tuple[int, str, str]]) -> list[str]:
    """Start from the name that says what a kernel does, and add only what tells it from its namesakes."""
    parsed = [_Kernel(*kernel) for kernel in kernels]
    aspects: list[Callable[[_Kernel], list[str]]] = [
        lambda kernel: kernel.words,
        lambda kernel: kernel.types,
        lambda kernel: [kernel.wrapper],
        lambda kernel: kernel.numbers,
        lambda kernel: kernel.numbers,
        lambda kernel: [f"#{kernel.kernel_id >> 32:04x}"],
        lambda kernel: [f"#{kernel.kernel_id:012x}"],
    ]
    for aspect in aspects:
        by_label = defaultdict(list)
        for kernel in parsed:
            by_label[kernel.label].append(kernel)
        for twins in by_label.values():
            for kernel, detail in zip(twins, _first_difference(aspect, twins), strict=False):
                kernel.details += [detail] if detail else []
    return [kernel.label for kernel in parsed]


def read_categories(path: Path) -> dict[str, list[str]]:
    try:
        rules: dict[str, Any] = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        for category, patterns in rules.items():
            if not isinstance(patterns, list) or not all(isinstance(pattern, str) for pattern in patterns):
                raise ValueError(f"{category} must be a list of regular expressions")
            for pattern in patterns:
                re.compile(pattern)
    except (ValueError, re.error) as error:
        raise KpipeError(f"{path}: not a file of kernel categories: {error}") from error
    return rules


def categoriser(extra: dict[str, list[str]]) -> Callable[[str], str]:
    built_in = read_categories(Path(__file__).with_name("categories.toml"))
    rules = [
        (name, re.compile(pattern, re.I)) for name, each in [*extra.items(), *built_in.items()] for pattern in each
    ]
    return lambda name: next((category for category, pattern in rules if pattern.search(name)), "other")


@model(needs="_names", makes="_labels")
def label(space: Workspace) -> None:
    rows = space.records("FROM _names ORDER BY kernel_id")
    category = categoriser(space.options.categories)
    for row, text in zip(rows, labels([(r["kernel_id"], r["name"], r["short_name"]) for r in rows]), strict=True):
        row |= {"label": text, "category": category(row["name"])}
    space.put_records(
        "_labels", rows, kernel_id=int, name=str, short_name=str, mangled_name=str, label=str, category=str
    )
