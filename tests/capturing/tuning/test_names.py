"""The name by which a line to paste calls the model, and the line after which it goes."""

import subprocess
import textwrap
from pathlib import Path

import pytest

from support import PYTORCH, ROOT, needs_pytorch

pytestmark = [pytest.mark.slow, needs_pytorch]
# Each program calls `ask` where the model would be called. A comment has the name, on the line after which it holds.
PROGRAMS = {
    "a variable that is passed on": """
        def train(net):
            net = net.to("cpu")
            ask(net)
        model = Linear(1, 1)  # model
        train(model)
    """,
    "an item": """
        def build():
            return {"student": Linear(1, 1), "teacher": Linear(1, 1)}
        nets = build()  # nets['teacher']
        ask(nets["teacher"])
    """,
    "another name in every step": """
        class State:
            def __init__(self):
                self.net = Linear(1, 1)
        def step(state):
            net = state.net
            ask(net)
        state = State(
        )  # state.net
        step(state)
    """,
    "a part of a module that has no name": """
        class Other(Module):
            def setup(self):
                self.encoder = None
        class Task(Module):
            def __init__(self):
                super().__init__()
                self.encoder = Linear(1, 1)  # self.encoder
                self.head = Linear(1, 1)
            def training_step(self):
                ask(self.encoder)
        Task().training_step()
    """,
    "a module that has no name": """
        class Task(Module):
            def __init__(self):
                super().__init__()
                self.head = Linear(1, 1)  # self
            def training_step(self):
                ask(self)
        Task().training_step()
    """,
    "an attribute that is set late": """
        class Runner:
            def fit(self):
                self.model = Linear(1, 1)  # self.model
                ask(self.model)
        runner = Runner()
        runner.fit()
    """,
}
PROLOGUE = """\
from torch.nn import Linear, Module
from in_pytorch.tuning import names
def ask(_model):
    name, place = names.named(_model)
    print(name, place.last)
"""


@pytest.mark.parametrize("case", PROGRAMS)
def test_a_line_goes_where_the_model_exists_and_runs_once(case, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "pipeline" / "kpipe" / "instrument"))
    Path("train.py").write_text(source := PROLOGUE + textwrap.dedent(PROGRAMS[case]))
    ((number, name),) = [(n, line.split("# ")[1]) for n, line in enumerate(source.splitlines(), 1) if "# " in line]
    assert subprocess.check_output([PYTORCH, "-B", "train.py"], text=True) == f"{name} train.py:{number}\n"
