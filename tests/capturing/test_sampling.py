"""Samples of stacks in real programs. PyTorch's CPU build runs them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from kpipe.capturing import pytorch_hooks
from kpipe.instrument.in_pytorch import plan, recompiles
from support import PYTORCH, cli, findings, mapping, needs_nsys, needs_pytorch, row

pytestmark = pytest.mark.slow
CAPTURE = ["capture", "--no-power", "--no-report", "--no-counters", "-o", "run", "--", PYTORCH, "train.py"]
PLANTED = """\
import json, time, torch
def collate(items):
    began = time.perf_counter(); time.sleep(0.060)
    return torch.stack(items), time.perf_counter() - began
model = torch.nn.Linear(4, 1)
optimiser, took = torch.optim.SGD(model.parameters(), lr=0.01), []
for batch, collated in torch.utils.data.DataLoader(torch.ones(160, 4), 2, num_workers=1, collate_fn=collate):
    began = time.perf_counter()
    while time.perf_counter() < began + 0.015: pass
    middle = time.perf_counter()
    time.sleep(0.025)
    took.append([collated, middle - began, time.perf_counter() - middle])
    model(batch).sum().backward()
    optimiser.step()
json.dump(torch.tensor(took[5:]).mean(0).tolist(), open("took.json", "w"))
"""


@needs_pytorch
@pytest.mark.parametrize(
    "env", [pytest.param({}, marks=needs_nsys), {"KPIPE_NSYS": "/absent"}], ids=["nsys", "pytorch"]
)
def test_planted_work_is_found_at_its_lines(env):
    """The truth is the program's own clock."""
    Path("train.py").write_text(PLANTED)
    cli(*CAPTURE, env=env)
    found = mapping("run", "SELECT location, sum(step_ns) / 1e9 FROM host_time GROUP BY ALL")
    true = json.loads(Path("took.json").read_text())
    assert [found[f"train.py:{line}"] for line in (3, 9, 11)] == pytest.approx(true, rel=0.1)
    assert row("run", "SELECT workers, location FROM loaders") == {"workers": 1, "location": "train.py:3"}


@needs_pytorch
def test_a_compiled_model_that_recompiles_is_told_why_and_no_value_leaks():
    Path("train.py").write_text("""\
import time, torch
class Model(torch.nn.Linear):
    def forward(self, x, key):
        return super().forward(x) * len(key)
model = Model(4, 1)
compiled = torch.compile(model, backend="eager", dynamic=False)
optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
for length, key in [(2, "hunter2"), (2, "hunter22"), (3, "hunter22"), (5, "hunter22")]:
    compiled(torch.ones(length, 4), key).sum().backward()
    optimiser.step()
time.sleep(0.6)
""")
    cli(*CAPTURE, env={"KPIPE_NSYS": "/absent"})
    assert all(words in findings("run")["recompiled"] for words in ("forward() at train.py:3", "size mismatch"))
    assert "hunter" not in next(Path("run/raw").glob("samples-*")).read_text()


@needs_pytorch
def test_a_module_of_pytorchs_own_that_recompiles_has_the_line_that_calls_it():
    Path("train.py").write_text("""\
import time, torch
def slowly(graph, inputs):
    time.sleep(0.6)
    return graph
model = torch.nn.Sequential(torch.nn.Linear(4, 1))
compiled = torch.compile(model, backend=slowly, dynamic=False)
optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
for length in 2, 2, 2, 3:
    compiled(torch.ones(length, 4)).sum().backward()
    optimiser.step()
time.sleep(0.6)
""")
    cli(*CAPTURE, env={"KPIPE_NSYS": "/absent"})
    assert row("run", "SELECT function, location FROM recompiles") == {"function": "forward", "location": "train.py:9"}


@pytest.mark.parametrize(
    ("reason", "kept"),
    [
        ("0/1: L['key'] == 'hunter2'  # return x * len(key)", "L['key'] == …"),
        ("0/0: not ___dict_contains('hunter2', L['options'])", "not ___dict_contains(…, L['options'])"),
        ("2/3: step == 7", "step == 7"),
        ("0/0: tensor 'x' size mismatch at index 0. expected 2, actual 3", None),
    ],
)
def test_a_guard_keeps_its_variable_and_its_sizes(reason, kept):
    assert recompiles._without_values(reason) == (kept or reason[5:])


def sampled(program):
    """Run a program with the hook alone, in a Python that need have no PyTorch. Return its output and its samples."""
    Path("hook").mkdir()
    environment = pytorch_hooks.install(
        plan.Plan(str(Path.cwd()), "run", [], samples=True), Path("hook").absolute(), os.environ
    )
    Path("app.py").write_text(program)
    printed = subprocess.check_output([sys.executable, "app.py"], env=environment, text=True, stderr=subprocess.STDOUT)
    return printed, "".join(path.read_text() for path in Path().glob("samples-*"))


LOADS_DRIVER = """\
import gc, mmap, os, sys, threading, time
open("libcuda.so", "wb").write(b"x")
driver = mmap.mmap(os.open("libcuda.so", os.O_RDONLY), 1, prot=mmap.PROT_READ)
def work(seconds):
    time.sleep(seconds)
"""


def test_any_program_is_sampled_once_it_has_the_driver_and_is_left_as_it_was():
    printed, samples = sampled(
        LOADS_DRIVER
        + """\
while not any(name.startswith("samples") for name in os.listdir()): work(0.1)
print(threading.active_count())
os.remove("hook/sampling")
while gc.callbacks: work(0.1)
print(sys.getswitchinterval())
"""
    )
    assert printed == "1\n0.005\n"
    assert '["line", "app.py", "work", 5]' in samples


def test_code_that_a_library_makes_from_a_string_is_not_the_users():
    _, samples = sampled(
        LOADS_DRIVER + """while not any(name.startswith("samples") for name in os.listdir()): exec("work(0.1)")"""
    )
    assert '["plumbing", "<string>", "<module>", 1]' in samples


def test_python_in_autograds_thread_is_sampled_as_part_of_the_backward_pass():
    """On a CPU there is no such thread, so a bare one stands in for it."""
    Path("torch/autograd").mkdir(parents=True)
    Path("torch/autograd/graph.py").write_text("""\
import _thread, time
def run_backward(hook):
    _thread.start_new_thread(hook, (1,))
    time.sleep(1)
""")
    _, samples = sampled(
        LOADS_DRIVER
        + """\
from torch.autograd.graph import run_backward
while not any(name.startswith("samples") for name in os.listdir()): work(0.1)
run_backward(work)
"""
    )
    lines = [json.loads(line) for line in samples.splitlines()]
    functions = [frame[2] for line in lines for frame in line["frames"]]
    stacks = [[functions[frame] for frame in stack] for line in lines for stack in line["stacks"]]
    assert ["work", "run_backward", "<module>"] in stacks


def test_threads_that_vie_for_the_gil_keep_their_switch_interval():
    printed, _ = sampled(
        LOADS_DRIVER
        + """\
def spin():
    while True: [str(each) for each in range(100)]; {each: 0 for each in range(100)}
threading.Thread(target=spin, daemon=True).start()
while not any(name.startswith("samples") for name in os.listdir()): work(0.1)
intervals = [(work(0.1), sys.getswitchinterval())[1] for _ in range(20)]
print(sorted(intervals)[10])
"""
    )
    assert printed == "0.005\n"


def test_a_process_that_uses_no_gpu_is_not_sampled():
    assert sampled("import time; time.sleep(1); print('done')") == ("done\n", "")
