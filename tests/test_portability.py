"""Everything but recording works without what only Linux has. Windows and macOS themselves are not run here."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from stand_ins import library
from support import FIXTURES, value

WITHOUT_POSIX = """
import ctypes, os, signal, sys, warnings
import numpy, pyarrow, subprocess, tempfile, shutil  # they choose their ways by the real system
for module in "fcntl", "resource", "pwd", "grp", "termios", "pty", "nvtx":
    sys.modules[module] = None
for name in "SIGHUP", "SIGQUIT", "SIGXFSZ", "SIGPIPE":
    delattr(signal, name)
for name in "geteuid", "killpg", "setsid":
    delattr(os, name)
def refuse(*arguments, **options):
    raise OSError("A required privilege is not held by the client")
os.symlink = refuse
import kpipe.cli
with kpipe.annotate("nothing", flops=1):
    kpipe.cli.main()
"""


def kpipe_without_posix(*arguments):
    result = subprocess.run([sys.executable, "-c", WITHOUT_POSIX, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_a_run_is_made_and_used():
    kpipe_without_posix("analyze", FIXTURES / "streams.sqlite.gz", "-o", "run")
    kpipe_without_posix("analyze", "run", "--items", "4")
    assert sorted(path.name for path in Path("run").iterdir()) == ["facts", "report.html", "run.json", "tables"]
    assert "left" in kpipe_without_posix("sql", "run", "select label from kernels")
    assert "ms" in kpipe_without_posix("whatif", "run", "--speedup", "left=2")
    assert "ms" in kpipe_without_posix("diff", "run", "run")
    kpipe_without_posix("export", "run", "--to", "csv", "-o", "out")
    assert Path("out/kernels.csv").exists()


def test_a_pytorch_trace_is_read():
    kpipe_without_posix("analyze", FIXTURES / "cases" / "torch-trace-a.json", "-o", "run", "--no-report")
    assert value("run", "SELECT sum(launches) FROM kernels") == 4


def test_recording_elsewhere_than_on_linux_is_refused(monkeypatch):
    import kpipe

    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(kpipe.KpipeError, match="takes Linux"):
        kpipe.capture(["python"])


def test_a_demangled_name_is_freed_by_a_preloaded_allocator(tmp_path):
    """Its memory came from that allocator, and the C library would abort on it."""
    preloading = os.environ | {"LD_PRELOAD": str(library("allocator.c", tmp_path / "allocator.so"))}
    program = "from kpipe.core.kernel_names import demangle; demangle('_Z3addPf')"
    assert subprocess.check_output([sys.executable, "-c", program], env=preloading, text=True) == "freed\n"
