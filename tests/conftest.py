import pytest
from hypothesis import settings

from kpipe.device import driver
from kpipe.errors import KpipeError

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=200)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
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
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
