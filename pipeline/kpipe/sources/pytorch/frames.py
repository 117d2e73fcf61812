"""Tells the user's own Python functions, and PyTorch's modules, from the rest of a recorded stack."""

import re
import sys
from functools import lru_cache
from urllib.parse import unquote

_MODULE = "nn.Module: "
# The ranges of kpipe's hook, and the kinds of span that they become.
_OWN_MODULE = "kpipe::module "
_OWN_KINDS = {_OWN_MODULE: "module", "kpipe::line ": "frame", "kpipe::library ": "library", "kpipe::mark ": "mark"}
_FRAME = re.compile(r"(?P<file>.+\.py)\((?P<line>\d+)\): (?P<function>.*)")
# PyTorch cuts every entry of sys.path off a file's name, so a library is known only by its package.
_LIBRARIES = sys.stdlib_module_names | {
    "accelerate", "apex", "datasets", "deepspeed", "diffusers", "einops", "flash_attn", "flashinfer", "functorch",
    "lightning", "megatron", "numpy", "peft", "pytorch_lightning", "timm", "torch", "torchaudio", "torchvision", "tqdm",
    "transformer_engine", "transformers", "triton", "typing_extensions", "xformers",
}  # fmt: skip
_GENERATED_OR_INSTALLED = re.compile(r"torchinductor|(site|dist)-packages/|/lib/python\d")


@lru_cache(maxsize=1 << 16)
def frame_kind(name: str) -> str | None:
    """Return "module" for a module's call, "frame" for a function of the user's, and None for anything else."""
    if name.startswith(_MODULE):
        return "module"
    found = _FRAME.fullmatch(name)
    if not found or _GENERATED_OR_INSTALLED.search(found["file"]):
        return None
    return None if found["file"].partition("/")[0].removesuffix(".py") in _LIBRARIES else "frame"


def annotation_kind(name: str) -> str:
    """Return the kind of a range that kpipe's hook made, and "annotation" for any other."""
    return _OWN_KINDS.get(name[: name.find(" ") + 1], "annotation")


def module(name: str, parent_path: str | None) -> tuple[str, str]:
    """Return a module's path and class. The profiler itself knows only a class and a number, which make up a path."""
    if name.startswith(_OWN_MODULE):
        class_name, _, path = name.removeprefix(_OWN_MODULE).partition(" ")
        return unquote(path), unquote(class_name)
    instance = name.removeprefix(_MODULE)
    return f"{parent_path}.{instance}" if parent_path else instance, re.sub(r"_\d+$", "", instance)


def location(name: str) -> str:
    """Describe a frame. The profiler itself records the line where a function begins, and not that of the call."""
    if annotation_kind(name) != "annotation":
        return unquote(name.partition(" ")[2])
    return _FRAME.sub(r"\g<function>() at \g<file>:\g<line>", name)
