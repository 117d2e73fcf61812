"""Tells the user's own files from installed packages, and both from the plumbing that nobody edits."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
from functools import cache
from pathlib import Path

OWN, LIBRARY, PLUMBING = "line", "library", "plumbing"
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.+)")
# Every line that led into these is found further out.
_FRAMEWORKS = re.compile(r"(torch|torchgen|functorch|triton|sympy|numpy|cupyx?|jax)/|typing_extensions")


@cache
def describe(file_name: str) -> tuple[str, str]:
    """Return a file's role, and its path from the working folder or from the top of its package."""
    path = Path(file_name).absolute()
    # Libraries make code from strings too, as dataclasses does.
    is_typed_in = file_name == "<stdin>" or (file_name == "<string>" and sys.argv[:1] == ["-c"])
    if (file_name.startswith("<") and not is_typed_in) or "/torchinductor_" in str(path):
        return PLUMBING, path.name
    if installed := _INSTALLED.fullmatch(str(path)):
        return PLUMBING if _FRAMEWORKS.match(installed[1]) else LIBRARY, installed[1]
    torch_file = getattr(sys.modules.get("torch"), "__file__", None)
    if torch_file and path.is_relative_to(Path(torch_file).parent):
        return PLUMBING, str(path.relative_to(Path(torch_file).parents[1]))
    for folder in sysconfig.get_path("stdlib"), Path(__file__).parents[1], os.environ.get("TORCHINDUCTOR_CACHE_DIR"):
        if folder and path.is_relative_to(folder):
            return PLUMBING, str(path.relative_to(folder))
    return OWN, str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
