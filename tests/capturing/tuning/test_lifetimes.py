"""CUDA graphs overwrite a model's results, so they are not for a program that keeps those."""

import subprocess

import pytest

from support import PYTORCH, ROOT, needs_pytorch

pytestmark = [pytest.mark.slow, needs_pytorch]
PROGRAM = """\
import torch
from in_pytorch.tuning.lifetimes import Lifetimes
results, linear, kept, total = Lifetimes(), torch.nn.Linear(4, 4), [], 0
def model(x):
    results.note(result := {{"logits": linear(x), "inputs": x}}, step)
    return result
data = torch.ones(4, 4)
for step in range(4):
    {}
print(results.are_kept)
"""


@pytest.mark.parametrize(
    ("body", "are_kept"),
    [
        ("result = model(data[step]); logits = result['logits']; total += logits.sum().item()", False),
        ("real = model(data); fake = model(data); again = model(data)", False),
        ("kept.append(model(data)['logits'].argmax())", False),
        ("kept.append(model(data)['logits'].detach()[0])", True),
        ("kept.append(model(data))", True),
    ],
)
def test_results_are_kept_if_their_memory_outlives_the_next_step(body, are_kept, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "pipeline" / "kpipe" / "instrument"))
    assert subprocess.check_output([PYTORCH, "-Bc", PROGRAM.format(body)], text=True) == f"{are_kept}\n"
