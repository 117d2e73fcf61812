"""Planted troubles with memory on a real GPU. Run with -s to see the screens."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import KPIPE, findings, value

pytestmark = pytest.mark.gpu
TRAINING = """\
import sys, torch
torch.cuda.set_per_process_memory_fraction(2e9 / torch.cuda.mem_get_info()[1])
layers = [each for _ in range(8) for each in (torch.nn.Linear(1024, 1024), torch.nn.GELU())]
model, kept = torch.nn.Sequential(*layers).cuda(), []
optimiser = torch.optim.AdamW(model.parameters())
for step in range(int(sys.argv[2])):
    features = model(torch.randn(int(sys.argv[1]), 16, 1024, device="cuda"))
    features.square().mean().backward()
    optimiser.step()
    optimiser.zero_grad()
    if "leak" in sys.argv:
        kept.append(features.detach()[:16] * 2)
"""


def capture(*arguments, status=0):
    Path("train.py").write_text(TRAINING)
    command = [*KPIPE, "capture", "--no-counters", "-o", "run", "--", sys.executable, "train.py", *map(str, arguments)]
    assert subprocess.run(command).returncode == status
    return findings("run")


def test_a_leak_has_its_size_its_line_and_its_holder():
    found = capture(256, 150, "leak")["memory_grows"]
    assert "made at train.py:12" in found and "`kept`" in found and "added to at train.py:12" in found
    assert value("run", "SELECT step_growth_bytes FROM memory_use") == pytest.approx(16 * 16 * 1024 * 4, rel=0.05)


def test_a_leak_that_ends_in_the_error_is_named_there():
    found = capture(256, 10**5, "leak", status=1)["out_of_memory"]
    assert "held by: `kept` 1." in found and "would fit" not in found


def test_the_batch_that_is_named_after_an_error_in_the_first_step_runs():
    found = capture(4096, 3, status=1)["out_of_memory"]
    assert "at train.py:7, asking for 268 MB" in found and "held by: activations" in found
    rows = int(re.search(r"A batch of (\d+) in place of 4096", found)[1])
    assert not subprocess.run([sys.executable, "train.py", str(rows), "3"]).returncode
    assert subprocess.run([sys.executable, "train.py", str(2 * rows), "3"], capture_output=True).returncode
