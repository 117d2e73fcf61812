"""A capture leaves what the program alone would have left, although its later passes start the program again."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import kpipe
from kpipe.capturing.process import cleanup
from stand_ins import Nsight
from support import (
    FIXTURES,
    KPIPE,
    PYTORCH,
    ROOT,
    WITHOUT_NAMESPACES,
    cli,
    findings,
    needs_nsys,
    needs_pytorch,
    needs_sandbox,
    wait_until,
)  # fmt: skip

# It truncates a log, clears a folder, consumes a queue, resumes from a checkpoint, and reads its input.
PROGRAM = """\
import os, shutil, sys, torch
print("started with", repr(sys.stdin.read()), flush=True)
torch.manual_seed(0)
metrics = open("metrics.csv", "w", buffering=1)
shutil.rmtree("results", ignore_errors=True)
os.mkdir("results")
os.remove(os.path.join("queue", sorted(os.listdir("queue"))[0]))
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
optimiser = torch.optim.Adam(model.parameters())
first = torch.load("last.pt")["step"] if os.path.exists("last.pt") else 0
for step in range(first + 1, first + 101):
    loss = model(torch.randn(2, 4)).square().sum()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    print(step, loss.item(), file=metrics)
    torch.save({"step": step}, "last.pt")
torch.save(model.state_dict(), "results/final.pt")
"""
COMMAND = ["bash", "-c", f"{PYTORCH} train.py; echo uploaded >> uploads"]
# --shapes keeps the real run from recording names, so that both later passes are wanted.
CAPTURE = ["capture", "--no-power", "--no-report", "--shapes", "--counters"]
NOBODY = 65534


def project(folder):
    (folder / "queue").mkdir(parents=True)
    for name in "abcd":
        (folder / "queue" / name).write_text(name)
    (folder / "train.py").write_text(PROGRAM)
    return folder


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): (path.read_bytes(), path.stat().st_mode) for path in files}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = project(tmp_path_factory.mktemp("plain"))
    subprocess.run(COMMAND, cwd=folder, input=b"piped", check=True)
    left = contents(folder)
    assert len(left["metrics.csv"][0].splitlines()) == 100
    return left


@pytest.fixture
def home(monkeypatch):
    """A folder that any user can reach, with the tools' stand-ins and the project."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.chdir(folder)
        tools = Nsight(monkeypatch, FIXTURES / "gpt2.sqlite.gz", FIXTURES / "gpt2.csv.gz")
        (tools.folder / "starts_workload").touch()
        project(Path(folder) / "project")
        yield Path(folder)
        monkeypatch.chdir("/")


def as_ordinary_user(home):
    """Root becomes nobody, in a mount namespace where the folders around the two Pythons are open to all."""
    if os.geteuid():
        return []
    subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", home], check=True)
    needed = Path(sys.executable).resolve(), PYTORCH.resolve(), ROOT / "tests"
    script = [f"mount -t tmpfs none {home}/layers"]
    (home / "layers").mkdir()
    for number, closed in enumerate({each for path in needed for each in path.parents if not each.stat().st_mode & 1}):
        upper, work = f"{home}/layers/upper{number}", f"{home}/layers/work{number}"
        script += [f"mkdir -m 755 {upper} {work}"]
        script += [f"mount -t overlay -o lowerdir={closed},upperdir={upper},workdir={work} none {closed}"]
    script.append(f'exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups env HOME={home} "$@"')
    return ["unshare", "--mount", "sh", "-ec", "\n".join(script), "-"]


def capture(home, *options, before=()):
    command = [*before, *KPIPE, *CAPTURE, *options, "-o", home / "run", "--", *COMMAND]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    result = subprocess.run(
        command, cwd=home / "project", input="piped", capture_output=True, text=True, env=environment
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("started with 'piped'") == result.stdout.count("One step") == 1
    return [each["tool"] for each in kpipe.open(home / "run").manifest["passes"]]


@needs_pytorch
@needs_sandbox
@pytest.mark.parametrize("user", ["as it is", "ordinary"])
def test_later_passes_really_run_and_leave_no_trace(home, plain, user):
    passes = capture(home, before=as_ordinary_user(home) if user == "ordinary" else ())
    assert passes == ["nsys", "operators", "ncu"]
    for log in "operators.log", "ncu.log":
        output = (home / "run" / "raw" / log).read_text()
        assert "started with ''" in output and "Traceback" not in output
    assert any((home / "run" / "raw").glob("operators-again-*.json"))
    assert contents(home / "project") == plain


@needs_pytorch
@needs_sandbox
def test_with_namespaces_forbidden_they_are_skipped_with_one_finding(home, plain):
    assert capture(home, before=WITHOUT_NAMESPACES) == ["nsys"]
    assert contents(home / "project") == plain
    (found,) = [each for each in kpipe.open(home / "run").manifest["findings"] if each["code"] == "no_sandbox"]
    assert "counters" in found["message"] and "--in-place" in found["remedy"]


@needs_pytorch
@needs_sandbox
def test_in_place_says_that_the_program_may_start_again(home):
    assert capture(home, "--in-place", before=WITHOUT_NAMESPACES) == ["nsys", "operators", "ncu"]
    assert (home / "project" / "uploads").read_text().count("uploaded") > 1


@needs_sandbox
def test_the_python_function_follows_the_same_rule(home):
    run = kpipe.capture(["sh", "-c", "echo x >> starts"], counters=True, power=False, report=False)
    assert [each["tool"] for each in run.manifest["passes"]] == ["nsys", "ncu"]
    assert Path("starts").read_text() == "x\n"


@needs_sandbox
def test_required_counters_fail_early_where_there_is_no_sandbox(home):
    command = [*WITHOUT_NAMESPACES, *KPIPE, "capture", "--no-power", "--require=counters", "--", "touch", "ran"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "--in-place" in result.stderr) == (1, True)
    assert not Path("ran").exists() and not Path("reports").exists()


@needs_nsys
@needs_sandbox
@pytest.mark.parametrize(("before", "runs"), [([], ["run-300w", "run-600w"]), (WITHOUT_NAMESPACES, ["run-600w"])])
def test_only_the_first_power_limit_is_a_real_run(nvml, before, runs):
    options = ["--no-counters", "--no-report", "--gpus=1", "-o", "run", "--power-limits", "600", "300"]
    subprocess.run([*before, *KPIPE, "capture", *options, "--", "sh", "-c", "echo x >> starts"], check=True)
    assert Path("starts").read_text() == "x\n"
    assert sorted(path.parts[0] for path in Path().glob("run-*/raw/trace.*")) == runs
    assert ("no_sandbox" in findings("run-600w")) == bool(before)


QUICK = ["capture", "--no-counters", "--no-power", "--no-report", "-o", "run", "--"]


@needs_nsys
def test_files_get_the_users_umask_although_nsys_clears_it():
    cli(*QUICK, "touch", "made", umask=0o027)
    assert Path("made").stat().st_mode & 0o777 == 0o640


@needs_nsys
def test_what_the_program_leaves_running_is_left_alone():
    cli(*QUICK, "sh", "-c", "(until test -e go; do sleep 0.1; done; touch uploaded) >/dev/null 2>&1 &")
    Path("go").touch()
    wait_until(Path("uploaded").exists)


FAILING_NSYS = """\
#!/bin/sh
case "$*" in
    *--version*) echo NVIDIA Nsight Systems version 2025.3.1.0 ;;
    *--session-new*) setsid sleep 120 & echo $KPIPE_CAPTURE > token; echo Connection reset by peer; exit 1 ;;
esac
"""


def test_an_nsys_that_fails_to_start_the_program_leaves_no_agent_to_hold_the_output_open():
    Path("nsys").write_text(FAILING_NSYS)
    Path("nsys").chmod(0o755)
    result = cli(*QUICK, "touch", "ran", env={"KPIPE_NSYS": "./nsys"}, status=1, timeout=60)
    assert "Connection reset by peer" in result.stdout + result.stderr
    assert not Path("ran").exists() and not cleanup.marked(Path("token").read_text().strip())


@needs_nsys
def test_ctrl_c_reaches_the_program_and_it_may_take_its_time_to_save():
    program = (
        "import pathlib, time\ntry:\n pathlib.Path('began').touch(); time.sleep(120)\n"
        "except KeyboardInterrupt:\n time.sleep(7); pathlib.Path('saved').touch()"
    )
    with subprocess.Popen([*KPIPE, *QUICK, sys.executable, "-c", program], start_new_session=True) as process:
        wait_until(Path("began").exists)
        os.killpg(process.pid, signal.SIGINT)
    assert Path("saved").exists()


@needs_nsys
def test_two_captures_at_once_get_a_folder_each():
    command = [*KPIPE, *QUICK[:-3], "--build", "sleep 2", "--", shutil.which("true")]
    assert [each.wait() for each in [subprocess.Popen(command) for _ in range(2)]] == [0, 0]
    assert sorted(path.name for path in Path("reports").iterdir()) == ["true", "true-2"]
