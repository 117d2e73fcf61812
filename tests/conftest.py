import compileall
import functools
import os
import re

import pytest
from hypothesis import settings

import stand_ins
from kpipe.core import credentials
from kpipe.core.errors import KpipeError
from kpipe.engine import context
from kpipe.gpu import driver
from support import FIXTURES, ROOT, analyze

context.CHECKS_QUERIES = True
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=200)
settings.load_profile("seeded")


def pytest_sessionstart():
    """Where PYTHONDONTWRITEBYTECODE is set, each process that a test starts would compile all of kpipe again."""
    compileall.compile_dir(ROOT / "pipeline", quiet=2)


_SLOW = re.compile(
    r"test_(hook|harmlessness|long_jobs|remote|launchers|page|page_figures|page_views|project|bench|sampler)\.py|dask_cluster"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _SLOW.search(item.nodeid):
            item.add_marker(pytest.mark.slow)
    try:
        driver.Device()
    except KpipeError:
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="there is no NVIDIA GPU here"))


@pytest.fixture(autouse=True, scope="session")
def _no_user_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for variable in "XDG_CONFIG_HOME", "XDG_STATE_HOME":
            patch.setenv(variable, str(tmp_path_factory.mktemp("home")))
        for name, text in list(os.environ.items()):  # with a credential about, a capture keeps no report of nsys
            if credentials.in_environment({name: text}):
                patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def analysed(tmp_path_factory):
    """Analyses each set of files once. A bare name is a fixture's. Tests must not change the run."""

    @functools.cache
    def run(*names, **options):
        return analyze([FIXTURES / name for name in names], output=tmp_path_factory.mktemp("run"), **options)

    return run


@pytest.fixture(scope="session")
def train(analysed):
    """The first 50 steps of a GPT's training, with counters and power."""
    return analysed("train.sqlite.gz", "train.csv.gz", "train.power.csv.gz")


@pytest.fixture
def nvml(tmp_path_factory, tmp_path, monkeypatch):
    return stand_ins.Nvml(stand_ins.nvml_library(tmp_path_factory.getbasetemp()), tmp_path / "GPUs", monkeypatch)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
