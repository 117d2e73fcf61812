"""The hook inside a PyTorch program. The CPU build runs it here, and tests of the analysis add the GPU's part."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from kpipe.capturing import pytorch_hooks
from kpipe.instrument.in_pytorch import plan
from stand_ins import Nsight, library
from support import (
    FIXTURES,
    OLD_PYTHON,
    PYTORCH,
    cli,
    findings,
    needs_nsys,
    needs_old_python,
    needs_pytorch,
    needs_sandbox,
    value,
)

CAPTURE = ["capture", "--no-power", "--no-report", "--no-counters", "-o", "run"]
SET_UP = """\
import sys, time, torch
block = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU())
model = torch.nn.Sequential(block, torch.nn.Linear(4, 1))
optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
update = optimiser.step
"""
LOOP = """\
for step in range(12):
    loss = model(torch.ones(2, 4)).sum()
    loss.item()
    loss.backward()
    update()
print("finished")
"""
# Python before 3.12 has no sys.monitoring, and the hook takes another way there.
on_both_pythons = pytest.mark.parametrize(
    "python",
    [pytest.param(PYTORCH, marks=needs_pytorch), pytest.param(OLD_PYTHON, marks=needs_old_python)],
    ids=["3.12", "3.10"],
)


def hooked(program, *actions, name="train.py", python=PYTORCH, **variables):
    """Run a program with the hook alone. Return what it printed, and what the hook logged."""
    Path(name).write_text(program)
    Path("hook").mkdir()
    hook_plan = plan.Plan(str(Path.cwd()), "run", list(actions or [plan.Name(), plan.Follow()]))
    environment = pytorch_hooks.install(hook_plan, Path("hook").absolute(), os.environ | variables)
    result = subprocess.run([python, name], env=environment, capture_output=True, text=True)
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
    return result.stdout, next(iter(pytorch_hooks.read_logs(Path(), "run")), {})


def events(folder="."):
    return json.loads(max(Path(folder).glob("operators-*.json")).read_text())["traceEvents"]


def range_names(folder="."):
    return Counter(event["name"] for event in events(folder) if event.get("cat") == "user_annotation")


def lines_around(name):
    """The lines that hold the first operator of this name, outermost first."""
    found = sorted((each for each in events() if "dur" in each), key=lambda each: each["ts"])
    inner = next(each for each in found if each["name"] == name)
    around = (each["name"] for each in found if each["ts"] <= inner["ts"] < each["ts"] + each["dur"])
    return [each for each in around if each.startswith(("kpipe::line", "kpipe::library"))]


@on_both_pythons
def test_one_step_is_named_with_its_modules_and_lines(python):
    hooked(SET_UP + LOOP + "assert not sys.gettrace() and not sys.getprofile()", python=python)
    assert range_names()["kpipe::module GELU 0.1"] == 1
    assert lines_around("aten::item") == ["kpipe::line train.py:8"]


@on_both_pythons
def test_only_contexts_in_use_are_kept_from_the_profilers_fault_at_exit(python, tmp_path):
    driver = library("cuda.c", tmp_path / "driver" / "libcuda.so.1")
    printed, _ = hooked(SET_UP + LOOP, python=python, LD_LIBRARY_PATH=str(driver.parent))
    assert printed == "finished\nretained 1\n"


@needs_pytorch
def test_a_line_in_a_package_is_given_with_the_users_line():
    Path("site-packages/models").mkdir(parents=True)
    Path("site-packages/models/net.py").write_text(
        "def train(model, x):\n    y = model(x)\n    return y.tanh().sum()\n"
    )
    loop = LOOP.replace("model(torch.ones(2, 4)).sum()", "train(model, torch.ones(2, 4))")
    hooked("from models.net import train\n" + SET_UP + loop, PYTHONPATH="site-packages")
    assert lines_around("aten::tanh") == ["kpipe::line train.py:8", "kpipe::library models/net.py:3"]


STEPPINGS = {
    "compiled optimiser": "update = torch.compile(optimiser.step, backend='eager')",
    "another optimiser first": """
other = torch.optim.SGD([torch.nn.Parameter(torch.ones(1000))], lr=0.1)
other.step()
""",
    "a second optimiser": """
scale = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=0.1)
update = lambda: (scale.step(), optimiser.step())
""",
    "once for each group": "update = lambda: (optimiser.step(), optimiser.step())",
    "accumulation": "update = lambda: (model(torch.ones(2, 4)).sum().backward(), optimiser.step())",
    "lazy module": """
model = torch.nn.Sequential(torch.nn.LazyLinear(4), torch.nn.GELU())
update = torch.optim.SGD(model.parameters(), lr=0.01).step
""",
    "no optimiser": "del optimiser\nupdate = lambda: None",
    "monitoring id taken": "",
}


@needs_pytorch
@pytest.mark.parametrize("case", STEPPINGS)
def test_each_round_of_the_loop_is_one_step(case):
    """Twelve rounds have ten to eleven whole steps between their boundaries, and fewer if a false sign came first."""
    start = "import sys; sys.monitoring.use_tool_id(4, 'other')\n" * (case == "monitoring id taken")
    _, logged = hooked(f"{start}{SET_UP}{STEPPINGS[case]}\n{LOOP}")
    assert logged["steps"] in ([8] if case == "another optimiser first" else [10, 11])
    assert sum(count for name, count in range_names().items() if "module GELU" in name) == 1 + (case == "accumulation")


@needs_pytorch
def test_an_optimiser_that_steps_for_each_group_is_timed_whole():
    two_halves = "update = lambda: [(optimiser.step(), time.sleep(0.011)) for _ in range(2)]\n"
    _, logged = hooked(SET_UP + two_halves + LOOP, plan.Time(most_steps=10, seconds=9))
    assert logged["step_ns"] >= 22e6


@needs_pytorch
def test_the_steps_of_short_folds_count_together():
    fold = SET_UP + LOOP + "kept.append(optimiser)\n"
    _, log = hooked(f"kept = []\n{fold * 3}", plan.Skip(30))
    assert log["steps"] == 30


@needs_pytorch
def test_inference_names_its_first_three_passes():
    hooked(SET_UP + "with torch.no_grad():\n    for _ in range(5): model(torch.ones(2, 4))")
    assert range_names()["kpipe::module GELU 0.1"] == 3


@on_both_pythons
def test_compiled_code_is_not_compiled_again(python):
    compiled = "model = torch.compile(model, backend='eager')\nupdate = torch.compile(update, backend='eager')\n"
    program = SET_UP + compiled + LOOP + "print(dict(torch._dynamo.utils.counters['frames']))"
    printed, _ = hooked(program, python=python)
    assert printed == subprocess.check_output([python, "train.py"], text=True)
    assert {name for name in range_names() if "module" in name} == {"kpipe::module Sequential Sequential"}


@on_both_pythons
def test_a_backward_pass_is_compiled_with_nothing_recording_and_the_next_step_is_named(python):
    program = """
from torch._dynamo.backends.common import aot_autograd
def compile_backward(graph, inputs):
    torch.ones(1).cosh()
    print("traced:", bool(sys.gettrace()))
    return graph.forward
backend = aot_autograd(fw_compiler=lambda graph, inputs: graph.forward, bw_compiler=compile_backward)
penalty = torch.compile(lambda x: x.sin().sum(), backend=backend)
for step in range(6):
    output = model(torch.ones(2, 4))
    extra = penalty(output)
    (output.sum() + (extra if step else 0)).backward()
    update()
"""
    printed, _ = hooked(SET_UP + program, python=python)
    assert printed == "traced: False\n"
    assert range_names()["kpipe::module GELU 0.1"] == 1
    names = {event["name"] for event in events()}
    assert "aten::cos" in names and "aten::cosh" not in names


@on_both_pythons
def test_a_loaders_workers_and_the_programs_own_profiler_work_as_usual(python):
    program = """
def epoch():
    for batch in loader:
        model(batch).sum().backward()
        update()
loader = torch.utils.data.DataLoader(torch.ones(2, 4), batch_size=2, num_workers=1)
epoch()
with torch.profiler.profile() as own:
    epoch()
print(sum(each.name == "aten::gelu" for each in own.events()))
epoch()
"""
    printed, logged = hooked(SET_UP + program, python=python)
    assert (printed, logged.get("failure")) == ("1\n", None)


def test_a_pytorch_that_the_hook_does_not_fit_runs_as_usual(monkeypatch):
    Nsight(monkeypatch, FIXTURES / "gpt2.sqlite.gz")
    Path("torch.py").write_text("version = 'of long ago'")
    result = cli(*CAPTURE, "--", sys.executable, "-c", "import torch; print(torch.version)")
    assert "of long ago" in result.stdout
    assert "'torch' has no attribute" in findings("run")["hook_failed"]
    assert "operators_not_recorded" not in findings("run")


@needs_pytorch
def test_with_all_monitoring_ids_taken_the_program_runs_as_usual():
    printed, logged = hooked(
        "import sys\nfor tool in range(6): sys.monitoring.use_tool_id(tool, 'other')\n" + SET_UP + LOOP
    )
    assert (printed, "sys.monitoring" in logged["failure"]) == ("finished\n", True)


@needs_pytorch
@needs_sandbox
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["sh", "-c", f"PYTHONPATH=src {PYTORCH} train.py"], "its launcher replaces PYTHONPATH"),
        ([PYTORCH, "-uE", "train.py"], "its Python runs with -E"),
    ],
)
def test_a_python_that_ignores_the_hook_gets_the_true_cause_and_its_names_from_the_sandbox(monkeypatch, command, cause):
    Nsight(monkeypatch, FIXTURES / "gpt2.sqlite.gz")
    Path("train.py").write_text(SET_UP + LOOP.replace("12", "100") + "time.sleep(1)")
    cli(*CAPTURE, "--operators", "--", *command)
    assert cause in findings("run")["hook_not_loaded"]
    assert range_names("run/raw")["kpipe::module GELU 0.1"] == 1
    assert not any(PYTORCH.parents[1].glob("lib/*/site-packages/kpipe_hook.pth"))


@needs_pytorch
def test_a_script_whose_name_is_not_ascii_has_its_lines():
    hooked(SET_UP + LOOP, name="entraîner.py")
    assert lines_around("aten::item") == ["kpipe::line entra%C3%AEner.py:8"]


@pytest.mark.parametrize("place", ["on_path", "."])
def test_the_users_own_sitecustomize_is_the_one_that_the_program_sees(place):
    Path("on_path").mkdir()
    Path(place, "sitecustomize.py").write_text("print('ran'); mine = True")
    program = (
        "import sitecustomize, sys; print(sitecustomize.mine, [each for each in sys.path if each.endswith('hook')])"
    )
    assert hooked(program, python=sys.executable, PYTHONPATH="on_path")[0] == "ran\nTrue []\n"


@needs_pytorch
@needs_nsys
def test_under_the_real_nsys_the_program_starts_once_and_is_named():
    Path("train.py").write_text(SET_UP + LOOP + "open('starts', 'a').write('x')")
    cli(*CAPTURE, "--", PYTORCH, "train.py")
    assert Path("starts").read_text() == "x"
    assert range_names("run/raw")["kpipe::module GELU 0.1"] == 1
    assert not {"hook_failed", "names_unmatched"} & findings("run").keys()


@needs_pytorch
def test_without_nsys_pytorch_traces_the_one_run():
    Path("train.py").write_text(SET_UP + LOOP)
    assert (
        "PyTorch's profiler"
        in cli(*CAPTURE, "--dry-run", "--", PYTORCH, "train.py", env={"KPIPE_NSYS": "/absent"}).stdout
    )
    result = cli(*CAPTURE, "--", PYTORCH, "train.py", env={"KPIPE_NSYS": "/absent"})
    assert result.stdout.count("finished") == 1
    assert value("run", "SELECT count(*) FROM ranges WHERE name = 'aten::gelu'") == 12
    assert "traced_by_pytorch" in findings("run")


def test_without_nsys_any_other_program_is_refused():
    assert "not a working nsys" in cli(*CAPTURE, "--", "true", env={"KPIPE_NSYS": "/absent"}, status=1).stderr


@needs_sandbox
def test_a_second_start_that_fails_leaves_the_run_whole(monkeypatch):
    Nsight(monkeypatch, FIXTURES / "gpt2.sqlite.gz")
    cli(*CAPTURE, "--operators", "--shapes", "--", "sh", "-c", "test ! -e once && touch once")
    assert "status 1" in findings("run")["operators_not_recorded"]
    assert value("run", "SELECT step_launches FROM summary") == 417
