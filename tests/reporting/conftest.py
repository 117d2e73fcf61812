import functools
import gzip
import sqlite3

import browsers
import pytest

import kpipe
from support import FIXTURES, analyze

INPUTS = {
    "everything": ["gpt2.sqlite.gz", "gpt2.csv.gz", "gpt2.power.csv.gz", "gpt2.pt.trace.json.gz"],
    "trace only": ["generate.sqlite.gz"],
    "streams": ["known_streams.sqlite.gz"],
    "snapshot": ["qwen.memory.pickle.gz"],
    "counters only": ["known_set_full.csv.gz"],
    "PyTorch trace": ["gpt2.pt.trace.json.gz"],
    "two GPUs": ["train.sqlite.gz", "streams.sqlite.gz"],  # two recordings, of which one is given to another host
}


def on_another_host(fixture, path):
    path.write_bytes(gzip.decompress((FIXTURES / fixture).read_bytes()))
    db = sqlite3.connect(path)
    db.executescript("UPDATE TARGET_INFO_GPU SET uuid = 'abcd0000-0000-0000-0000-000000000001'")
    db.close()
    return path


@pytest.fixture(scope="session")
def page_of(analysed, tmp_path_factory):
    """Gives the address of the page of a real run."""

    @functools.cache
    def address(kind):
        folder, inputs = tmp_path_factory.mktemp("page"), INPUTS[kind]
        if kind == "two GPUs":
            run = analyze(FIXTURES / inputs[0], on_another_host(inputs[1], folder / "b.sqlite"), output=folder / "run")
        else:
            run = analysed(*inputs)
        return kpipe.report(run, output=folder / "page.html").as_uri()

    return address


@pytest.fixture(
    scope="session", params=[pytest.param(name, marks=browsers.needs_browser(name)) for name in browsers.PROGRAMS]
)
def browser(request):
    with browsers.started(request.param) as page:
        yield page


@pytest.fixture
def show(browser):
    """Opens a run's page, or an address. It may raise no error, and ask for nothing but itself."""
    browser.trouble.clear()
    yield browser.open
    assert not browser.trouble
    assert browser.js("performance.getEntriesByType('resource').length") == 0


@pytest.fixture(params=INPUTS)
def kind(request):
    return request.param
