"""Stand-ins for what needs a GPU: the driver's NVML library, and Nsight's recording."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def library(source, target):
    """Compile a file of this folder into a shared library, unless that is there."""
    if not shutil.which("cc"):
        pytest.skip(f"the stand-in {source} needs a C compiler")
    if not target.exists():
        target.parent.mkdir(exist_ok=True)
        subprocess.run(["cc", "-shared", "-fPIC", "-w", HERE / source, "-o", target], check=True)
    return target


def nvml_library(parent):
    return library("nvml.c", parent / "nvml" / "libnvidia-ml.so.1").parent


class Nvml:
    """In the processes that a test starts, the real nvidia-ml-py loads nvml.c, and so can reach no real GPU."""

    def __init__(self, library, state, monkeypatch):
        self.state = state
        state.mkdir()
        monkeypatch.setenv("LD_LIBRARY_PATH", f"{library}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":"))
        monkeypatch.setenv("STAND_IN", str(state))
        monkeypatch.setenv("XDG_STATE_HOME", str(state))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def set(self, state, on=True):
        (self.state / state).touch() if on else (self.state / state).unlink()

    def limit_w(self, gpu=0):
        """None if it was never set."""
        path = self.state / f"limit{gpu}"
        return int(path.read_text()) / 1000 if path.exists() else None


class Nsight:
    """An nsys that runs the workload and leaves this trace; an ncu that leaves these counters or prints this log."""

    def __init__(self, monkeypatch, trace, counters=None, ncu_log=None):
        self.folder = Path("nsight").absolute()
        self.folder.mkdir()
        for name, source in ("trace", trace), ("counters", counters), ("ncu.log", ncu_log):
            if source:
                shutil.copyfile(source, self.folder / name)
        for tool in "nsys", "ncu":
            command = shlex.join([sys.executable, str(HERE / "nsight.py"), tool, str(self.folder)])
            (self.folder / tool).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (self.folder / tool).chmod(0o755)
            monkeypatch.setenv(f"KPIPE_{tool.upper()}", str(self.folder / tool))

    def ncu_arguments(self):
        """As the test's one ncu pass got them."""
        (log,) = Path().rglob("raw/ncu.log")
        return json.loads(log.read_text().partition("Arguments")[2].partition("\n")[0])

    def ncu_option(self, flag):
        return self.ncu_arguments()[self.ncu_arguments().index(flag) + 1]
