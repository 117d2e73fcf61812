"""Gives each kernel a short label that no other kernel of the run has, and a class.

A C++ kernel's name can be thousands of characters long. Its label starts from the word that says what it does, and
gains template arguments only as far as they tell it from its namesakes.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from kpipe.analysis.attribution.classifier import classify_with
from kpipe.analysis.merge.kernels import KERNEL_NAMES, KernelName
from kpipe.core import kernel_names
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node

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
_INDEX_LAMBDA = re.compile(r"lambda\(int(, bool)?\)")
_BOILERPLATE = re.compile(
    r"^cudnn_generated_fort_native_|^CUDAFunctor_|CUDAKernel(Impl|Template)$|(_cuda)?_kernel(_cuda|_impl)?$|_?[fF]unctor$"
)


@dataclass
class LabelledKernel(KernelName):
    """A kernel with its label, and the fields of the KernelClass that its name gives it."""

    label: str
    category: str
    library: str | None
    precision: str | None
    layout: str | None
    traits: list[str]
    is_collective: bool
    is_settled: bool


LABELS = Table("_labels", LabelledKernel)


def _shorten(name: str) -> str:
    name = _BOILERPLATE.sub("", name) or name
    name = re.sub(r"_knob_.*", "", name)  # cuDNN's tuning parameters
    return name if len(name) <= LONGEST else name[: LONGEST - 1] + "…"


class _Kernel:
    """The parts of a kernel's name from which its label is built."""

    def __init__(self, kernel_id: int, name: str, short_name: str) -> None:
        self.kernel_id = kernel_id
        arguments = kernel_names.split(name)[1]
        bare = re.sub(r"\([\w: ]+\)(?=-?\d)|\b\w+::|<?unnamed>::|unsigned \w+", "", arguments)
        bare = re.sub(r"\b(\d+)[ul]{1,3}\b", r"\1", bare)  # the C++ runtime gives numbers a suffix
        words = re.findall(r"[A-Za-z_]\w*", bare)
        # The first type is the data's. Those of a lambda that takes an index, and of offsets, say nothing of it.
        types = [_TYPES[word] for word in re.findall(r"\w+", _INDEX_LAMBDA.sub("", bare)) if word in _TYPES]
        self.data_type, self.other_types = types[:1], [each for each in dict.fromkeys(types) if each != types[0]]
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


def _first_difference(of: Callable[[_Kernel], list[str]], namesakes: list[_Kernel]) -> list[str]:
    """Return for each kernel its entry at the first position where they disagree."""
    lists = [of(kernel) for kernel in namesakes]
    for position in range(max(map(len, lists))):
        entries = [each[position] if position < len(each) else "" for each in lists]
        if len(set(entries)) > 1:
            return entries
    return []


def labels(kernels: list[tuple[int, str, str]]) -> list[str]:
    """Return a label for each (kernel_id, name, short_name)."""
    parsed = [_Kernel(*kernel) for kernel in kernels]
    aspects: list[Callable[[_Kernel], list[str]]] = [
        lambda kernel: kernel.words,
        lambda kernel: kernel.data_type,
        lambda kernel: [kernel.wrapper],
        lambda kernel: kernel.numbers,
        lambda kernel: kernel.numbers,
        lambda kernel: [f"with {each}" for each in kernel.other_types],
        lambda kernel: [f"#{kernel.kernel_id >> 32:04x}"],
        lambda kernel: [f"#{kernel.kernel_id:012x}"],
    ]
    for aspect in aspects:
        by_label = defaultdict(list)
        for kernel in parsed:
            by_label[kernel.label].append(kernel)
        for namesakes in by_label.values():
            for kernel, detail in zip(namesakes, _first_difference(aspect, namesakes), strict=False):
                if detail:
                    kernel.details.append(detail)
    return [kernel.label for kernel in parsed]


def function_of(name: str) -> str:
    """Return what a kernel does: its label, without the details that tell its variants apart."""
    return _Kernel(0, name, kernel_names.split(name)[0]).head


@node("labels", reads=[KERNEL_NAMES], makes=[LABELS])
def label_kernels(context: Context) -> None:
    """Give each kernel its label and its class."""
    kernels = sorted(context.read(KERNEL_NAMES), key=lambda kernel: kernel.kernel_id)
    texts = labels([(kernel.kernel_id, kernel.name, kernel.short_name) for kernel in kernels])
    rows = [
        LabelledKernel(**vars(kernel), label=label, **vars(classify_with(context.options.categories, kernel.name)))
        for kernel, label in zip(kernels, texts, strict=True)
    ]
    context.write(LABELS, rows)
