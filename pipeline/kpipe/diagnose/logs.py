"""Finds the first real cause in what nsys, ncu or NVML printed."""

import difflib
import re
import shlex
import shutil
import sys
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from kpipe.diagnose.environment import KINDS

_ROLES = ["cause", "consequence", "harmless"]
_LIBRARIES = {
    "cublasLt": "cublasLt", "cublas": "cublas", "cufft": "cufft", "curand": "curand", "cusparse": "cusparse",
    "cusolver": "cusolver", "cudnn": "cudnn", "cutensor": "cutensor", "nccl": "nccl", "nvrtc": "nvrtc",
    "nvml": "nvidia-ml", "nvtx": "nvToolsExt", "cupti": "cupti", "cuda": "cudart", "cu": "cuda", "dl": "dl",
}  # fmt: skip


@dataclass(frozen=True)
class Diagnosis:
    code: str
    role: str
    cause: str
    remedy: str
    line: int
    evidence: str


@cache
def catalogue() -> dict[str, dict[str, Any]]:
    return tomllib.loads(Path(__file__).with_name("failures.toml").read_text("utf-8"))


def sudo_line(workload: Sequence[str] = ()) -> str:
    """sudo replaces PATH and drops other variables, so everything is named in full."""
    ncu = [f"KPIPE_NCU={found}"] if (found := shutil.which("ncu")) else []
    program = [shutil.which(workload[0]) or workload[0], *workload[1:]] if workload else ["COMMAND"]
    kept = "--preserve-env=CUDA_VISIBLE_DEVICES,LD_LIBRARY_PATH,KPIPE_NSYS,KPIPE_NCU"
    return shlex.join(["sudo", kept, *ncu, sys.executable, "-m", "kpipe", "capture", "--", *program])


def remedy(code: str, kinds: Sequence[str] | None, workload: Sequence[str] = ()) -> str:
    """For the outermost of these kinds of machine that has one. With None, for each kind, a line apiece."""
    entry = catalogue()[code]
    where = catalogue()[entry.get("where_as", code)].get("where", {})
    if kinds is None:
        lines = [entry["remedy"], *(f"On {KINDS[kind]}: {text}" for kind, text in where.items())]
        return "\n".join(lines).replace("{sudo}", sudo_line(workload))
    specific = [where[kind] for kind in KINDS if kind in kinds and kind in where][:1]
    parts = [*specific, entry["remedy"]] if code == "counters_denied" else [entry["remedy"], *specific]
    return " ".join(parts).replace("{sudo}", sudo_line(workload))


def _kernels_that_ran(lines: list[str], at: int) -> str:
    names = []
    for line in lines[at + 1 :]:
        if not (listed := re.match(r"\s*\d+\. (.+)", line)):
            break
        names.append(listed[1].strip())
    if asked := re.search(
        r"""(?:\s-k|--kernel-name|--kernel-regex)[= ]+["']?(?:regex:)?([^\s"']+)""", "\n".join(lines[:at])
    ):
        names = difflib.get_close_matches(asked[1], names, n=max(1, len(names)), cutoff=0)
    return f" The kernels that ran: {', '.join(names[:20])}{', …' * (len(names) > 20)}." if names else ""


def diagnose(text: str, kinds: Sequence[str] | None = None, workload: Sequence[str] = ()) -> list[Diagnosis]:
    """What the log shows, once each: causes in the order they appear, then consequences, then harmless lines."""
    lines = [re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", line[:4000]).strip() for line in re.split(r"\r*\n|\r", text)]
    patterns = {
        code: re.compile("|".join(p.removeprefix("(?i)") for p in e["match"]), re.I) for code, e in catalogue().items()
    }
    anything = re.compile("|".join(pattern.pattern for pattern in patterns.values()), re.I)
    found: dict[str, Diagnosis] = {}
    for number, line in enumerate(lines):
        if not anything.search(line):
            continue
        code = next(code for code, pattern in patterns.items() if pattern.search(line))
        if code not in found:
            entry = catalogue()[code]
            cause = entry["cause"] + (_kernels_that_ran(lines, number) if code == "kernel_filter" else "")
            found[code] = Diagnosis(
                code, entry.get("role", "cause"), cause, remedy(code, kinds, workload), number + 1, line[:300]
            )
    return sorted(found.values(), key=lambda each: _ROLES.index(each.role))


def first_cause(text: str, kinds: Sequence[str] | None = None, workload: Sequence[str] = ()) -> Diagnosis | None:
    """The first real cause. An ==ERROR== line that the catalogue lacks says more than any consequence."""
    known = [each for each in diagnose(text, kinds, workload) if each.role != "harmless"]
    if known and known[0].role == "cause":
        return known[0]
    for number, line in enumerate(text.splitlines(), 1):
        if line.startswith("==ERROR==") and not line.rstrip().endswith(":") and not diagnose(line):
            said = line.removeprefix("==ERROR==").strip()[:300]
            return Diagnosis(
                "unrecognised", "cause", f"ncu said: {said}", "kpipe knows no remedy for that.", number, line[:300]
            )
    return known[0] if known else None


def missing_libraries(build_output: str) -> list[str]:
    """The -l flags that would define the symbols which the linker misses."""
    symbols = re.findall(r"undefined (?:reference to [`'‘]|symbol: )(\w+)", build_output)
    prefixes = (re.match(r"(cublasLt|cu(?=[A-Z])|dl(?=open|sym|close)|[a-z]+)", symbol) for symbol in symbols)
    return sorted({f"-l{_LIBRARIES[found[1]]}" for found in prefixes if found and found[1] in _LIBRARIES})
