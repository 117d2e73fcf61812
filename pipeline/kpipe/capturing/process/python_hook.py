"""Has the workload's Python run a file of kpipe's as it starts, with no change to the workload.

Python imports a module called sitecustomize from its path. The file becomes that module, and then steps aside for the
one that it hides, so that the program finds its path and its modules as they would have been.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

# If there is no other such module, the import raises the one error that Python expects here and ignores.
_STEP_ASIDE = """
import os, sys
sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
_this = sys.modules.pop("sitecustomize")
import sitecustomize
"""


def environment_with(hook: Path, folder: Path, environment: dict[str, str]) -> dict[str, str]:
    """Install the hook in an empty folder, and return the environment in which Python finds it."""
    (folder / "sitecustomize.py").write_text(hook.read_text("utf-8") + _STEP_ASIDE, "utf-8")
    return environment | {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), environment.get("PYTHONPATH")]))}


def isolating_option(command: Sequence[str]) -> str | None:
    """Return the option with which a Python's command line rules the hook out, if it has one."""
    words = iter(command[1:])
    for word in words:
        if found := re.match(r"-[bBdiOPqRsuvx]*([EIS])", word):
            return f"-{found[1]}"
        if word in ("-W", "-X"):
            next(words, None)
        elif not word.startswith("-") or re.match(r"-[a-zA-Z]*[cm]", word):
            break
    return None


def why_not_loaded(folder: Path, command: Sequence[str], python_path: str) -> str | None:
    """Say why a process with this command line and PYTHONPATH cannot have loaded the hook, or return None."""
    if str(folder) not in python_path.split(os.pathsep):
        return "its launcher replaces PYTHONPATH"
    option = isolating_option(command) if Path(command[0]).name.startswith("python") else None
    return f"its Python runs with {option}" if option else None
