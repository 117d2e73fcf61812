"""What many tests share: running kpipe, reading a run, and the reasons to skip."""

import importlib.util
import io
import os
import shutil
import subprocess
import sys
import tarfile
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

import kpipe
import kpipe.cli
from kpipe.core import database
from kpipe.launchers import sandbox, tools
from kpipe.store.query import querying
from kpipe.store.run import Run

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
STORED = FIXTURES / "stored"
# Larger recordings, and other people's files, which the repository does not hold.
REFERENCE = Path(os.environ.get("KPIPE_TEST_REFERENCE", ROOT.parent / "shared"))
RECORDINGS, PUBLIC = REFERENCE / "recordings", REFERENCE / "public"
KPIPE = [sys.executable, "-m", "kpipe"]
_ONLY_READ = {"analyze", "demo", "diff", "export", "report", "show", "sql", "tables", "whatif"}


def needs(present, what):
    """CI installs everything, so there a missing tool fails the test."""
    return pytest.mark.skipif(not (present or os.environ.get("KPIPE_TEST_STRICT")), reason=f"{what} is not installed")


def needs_program(name):
    return needs(shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin"), name)


def needs_package(name):
    """A bare folder of that name, such as the build/ that pip leaves, has no origin."""
    return needs(getattr(importlib.util.find_spec(name), "origin", None), name)


needs_nsys = needs(tools.installed("nsys"), "nsys")
needs_ncu = needs(tools.installed("ncu"), "ncu")
PYTORCH = Path(os.environ.get("KPIPE_TEST_PYTORCH", ROOT / ".pytorch" / "bin" / "python"))
needs_pytorch = needs(PYTORCH.exists(), "a Python with PyTorch (KPIPE_TEST_PYTORCH)")
OLD_PYTHON = Path(os.environ.get("KPIPE_TEST_PYTORCH_PY310", ROOT / ".pytorch-py310" / "bin" / "python"))
needs_old_python = needs(OLD_PYTHON.exists(), "a Python before 3.12 with PyTorch (KPIPE_TEST_PYTORCH_PY310)")
needs_sandbox = needs(sys.platform == "linux" and not sandbox.obstacle(), "a system that allows namespaces")
# These limits hold only inside the namespace that is made for the command.
_FORBID = 'echo 0 > /proc/sys/user/max_user_namespaces; echo 0 > /proc/sys/user/max_mnt_namespaces; exec "$@"'
WITHOUT_NAMESPACES = ["unshare", "--user", "--map-root-user", "sh", "-ec", _FORBID, "-"]
needs_reference = pytest.mark.skipif(not RECORDINGS.exists(), reason="the reference recordings are not here")


def _in_this_process(arguments):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", "replace", write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ended:
        kpipe.cli.run(arguments)
    return subprocess.CompletedProcess(
        arguments, ended.value.code, *(each.buffer.getvalue().decode() for each in (out, err))
    )


def cli(*arguments, status=0, env=None, **options):
    """Run kpipe as a user would. No command may end in a traceback.

    A process takes a second to start, so a command gets one only if it records or needs other surroundings.
    """
    arguments = list(map(str, arguments))
    if arguments and arguments[0] in _ONLY_READ and not env and not options:
        result = _in_this_process(arguments)
    else:
        options.setdefault("stdin", None if "input" in options else subprocess.DEVNULL)
        result = subprocess.run(
            [*KPIPE, *arguments], capture_output=True, text=True, env=os.environ | (env or {}), **options
        )
    assert "Traceback" not in result.stderr, result.stderr
    assert status is None or result.returncode == status, result.stdout + result.stderr
    return result


def analyze(*inputs, output="run", **options):
    return kpipe.analyze(*inputs, output=output, report=False, **options)


def stored_run(release):
    """Unpack the run that this release stored into the current folder."""
    with tarfile.open(STORED / f"{release}.tar.xz") as archive:
        archive.extractall(filter="data")
    return Path(release)


def rows(run, query, *parameters):
    with querying([run if isinstance(run, Run) else Run(run)]) as connection:
        return database.rows(connection, query, *parameters)


def row(run, query, *parameters):
    (only,) = rows(run, query, *parameters)
    return only


def value(run, query, *parameters):
    (only,) = row(run, query, *parameters).values()
    return only


def mapping(run, query, *parameters):
    """The first column as keys of the second, or of a tuple of the rest."""
    found = [list(each.values()) for each in rows(run, query, *parameters)]
    return {each[0]: each[1] if len(each) == 2 else tuple(each[1:]) for each in found}


def findings(run):
    return mapping(run, "SELECT code, message || ' ' || remedy FROM findings")


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
