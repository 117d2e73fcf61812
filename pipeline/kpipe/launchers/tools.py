"""Finds nsys and ncu, and asks them what they can do."""

import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from kpipe.core.errors import KpipeError, ToolMissingError
from kpipe.core.findings import failures

Name = Literal["nsys", "ncu"]

PRODUCTS: dict[Name, str] = {"nsys": "Nsight Systems", "ncu": "Nsight Compute"}
INSTALL_ROOTS = ["/opt/nvidia", "/usr/local", "/usr/local/cuda*", "/opt/cuda", "/usr/lib", "/usr/lib/*-linux-gnu"]
INSTALL_ROOTS += ["/Program Files/NVIDIA Corporation"]
_IN_A_ROOT = {
    "nsys": [
        "bin/nsys",
        "nsight[-_]systems*/bin/nsys",
        "nsight-systems*/*/bin/nsys",
        "nsight[-_]systems*/target-linux-*/nsys",
        "nsight[-_]compute*/host/target-linux-*/nsys",
        "nsight-compute/*/host/target-linux-*/nsys",
        "NVIDIA-Nsight-Compute*/host/target-linux-*/nsys",
        "Nsight Systems*/target-windows-x64/nsys.exe",
    ],
    "ncu": [
        "bin/ncu",
        "nsight[-_]compute*/ncu",
        "nsight-compute/*/ncu",
        "NVIDIA-Nsight-Compute*/ncu",
        "Nsight Compute*/target/windows-*/ncu.exe",
    ],
}


@dataclass(frozen=True)
class Tool:
    """One installed copy of nsys or ncu."""

    path: Path
    version: str

    @property
    def release(self) -> tuple[int, ...]:
        """Its version as numbers, for comparing."""
        return release(self.version)

    def run(self, *arguments: str | Path, timeout: float | None = None) -> subprocess.CompletedProcess[str]:
        """Run to the end in the C locale, since ncu groups digits by the user's."""
        try:
            return subprocess.run(
                [self.path, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                env=os.environ | {"LC_ALL": "C"},
                timeout=timeout,
            )
        except subprocess.TimeoutExpired as error:
            raise KpipeError(f"{self.path} gave no answer in {timeout:g} s") from error

    def flags(self, *subcommand: str) -> frozenset[str]:
        """Return the long options in its help, which change between releases."""
        return _flags(self, subcommand)


class Unseen(Tool):
    """A copy on another machine, of which only the name is known."""

    def flags(self, *subcommand: str) -> frozenset[str]:
        """Return none, which stands for options that are unknown."""
        return frozenset()


@cache
def _flags(tool: Tool, subcommand: tuple[str, ...]) -> frozenset[str]:
    result = tool.run(*subcommand, "--help", timeout=30)
    found = re.findall(r"(--[a-z][a-z0-9-]+)(?:\[([a-z|-]+)\])?", result.stdout + result.stderr)
    return frozenset(stem + ending for stem, endings in found for ending in endings.split("|"))  # as in --a-[b|c]


def release(version: str) -> tuple[int, ...]:
    """Return the first three numbers of a version."""
    return tuple(int(part) for part in re.findall(r"\d+", version)[:3])


@cache
def _identify(path: Path) -> Tool | None:
    try:
        output = Tool(path, "").run("--version", timeout=30).stdout
    except (OSError, KpipeError):
        return None
    # npm-check-updates is called ncu too.
    found = re.search(r"Nsight.*?(20\d\d\.\d+(?:\.\d+)*)", output, re.DOTALL)
    version = re.search(r"[Vv]ersion (20\d\d\.\d+(?:\.\d+)*)", output)
    return Tool(path, (version or found)[1]) if found else None


def _roots() -> Iterator[Path]:
    for variable in "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH":
        if os.environ.get(variable):
            yield Path(os.environ[variable])
    yield Path(sys.prefix)
    for folder in os.get_exec_path():  # a conda prefix or a toolkit that is on PATH without being activated
        if Path(folder).name == "bin":
            yield Path(folder).parent
    for pattern in INSTALL_ROOTS:
        yield from sorted(Path("/").glob(pattern.lstrip("/")))


def _candidates(name: Name) -> Iterator[Path]:
    for root in dict.fromkeys(_roots()):
        for pattern in _IN_A_ROOT[name]:
            yield from sorted(root.glob(pattern))
    if name == "nsys":
        for ncu in filter(None, [os.environ.get("KPIPE_NCU"), shutil.which("ncu")]):
            yield from Path(ncu).resolve().parent.glob("host/target-linux-*/nsys")


def installed(name: Name) -> list[Tool]:
    """Return every working copy, best first: PATH's, and then the newest. KPIPE_NSYS or KPIPE_NCU
    names the only one.
    """
    variable = f"KPIPE_{name.upper()}"
    if chosen := os.environ.get(variable):
        if tool := _identify(Path(shutil.which(chosen) or chosen).absolute()):
            return [tool]
        raise ToolMissingError(f"{variable} is {chosen}, which is not a working {name}.")
    found = shutil.which(name)
    on_path = [Path(found).absolute()] if found else []
    foreign = "-x64/" if platform.machine() == "aarch64" else "-armv8/"
    paths = {path.resolve(): path for path in [*_candidates(name), *on_path] if foreign not in str(path)}
    tools = filter(None, map(_identify, paths.values()))
    return sorted(tools, key=lambda tool: (tool.path in on_path, tool.release), reverse=True)


def newest_first(name: Name) -> list[Tool]:
    """Return every working copy, for reading reports: a release cannot open those of a later one."""
    return sorted(installed(name), key=lambda tool: tool.release, reverse=True)


def how_to_get(name: Name) -> str:
    """Return the advice for a machine that lacks a tool."""
    return failures()[f"{name}_missing"].remedy


def find(name: Name) -> Tool:
    """Return the copy to record with, or raise a ToolMissingError."""
    if tools := installed(name):
        return tools[0]
    raise ToolMissingError(f"{name} was not found.", how_to_get(name))


def importer_of(nsys: Tool) -> Path | None:
    """Return the program that turns a .qdstrm into a report. It sits in a folder beside nsys's own."""
    install = nsys.path.resolve().parent.parent
    return next(iter(sorted(install.glob("*/QdstrmImporter"))), None)
