"""`capture --on ssh://`, against an sshd of the test's own on loopback."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest

from kpipe.capturing.remote import transport
from kpipe.launchers import tools
from support import KPIPE, cli, findings, mapping, needs_nsys, needs_program, wait_until

pytestmark = [
    needs_nsys,
    needs_program("sshd"),
    needs_program("ssh"),
    needs_program("git"),
    needs_program("python3.10"),
]
# Only the standard library is there, so the workload calls NVTX through the package's folder.
WORKLOAD = """
import json, os, sys, time
sys.path.append({packages!r})
import nvtx
with nvtx.annotate("step"):
    print(json.dumps([sys.argv[1:], sorted(os.listdir()), sys.stdin.read()]), flush=True)
if "save" in sys.argv:
    open("last.pt", "w").write("weights")
time.sleep(120 * ("wait" in sys.argv))
sys.exit(3 * ("fail" in sys.argv))
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A folder with an `ssh` that knows the server as `far`."""
    home = tmp_path_factory.mktemp("sshd")
    for key in "host", "user":
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key], check=True)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    (home / "sshd").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {home}/host\nAuthorizedKeysFile {home}/user.pub\nStrictModes no\n"
        f"PidFile {home}/pid\nPasswordAuthentication no\nSetEnv KPIPE_NSYS={tools.find('nsys').path}\n"
    )
    (home / "config").write_text(
        f"Host far\nHostName 127.0.0.1\nPort {port}\nIdentityFile {home}/user\nIdentitiesOnly yes\nBatchMode yes\n"
        f"UserKnownHostsFile {home}/known\nStrictHostKeyChecking accept-new\nLogLevel error\n"
    )
    (home / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {home}/config "$@"\n')
    (home / "ssh").chmod(0o755)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home / "bare python"], check=True)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    with subprocess.Popen([shutil.which("sshd") or "/usr/sbin/sshd", "-D", "-f", home / "sshd"]) as daemon:
        wait_until((home / "pid").exists)
        yield home
        daemon.terminate()


@pytest.fixture
def capture(server, monkeypatch):
    import nvtx

    monkeypatch.setenv("PATH", f"{server}:{os.environ['PATH']}")
    Path("work load.py").write_text(WORKLOAD.format(packages=str(Path(nvtx.__file__).parents[1])))
    python = str(server / "bare python/bin/python")
    oldest = server / "oldest python"  # kpipe's own part must do with Python 3.10
    if not oldest.exists():
        # What PATH finds may be a version manager's shim, which works only under its own name.
        real = subprocess.check_output(["python3.10", "-c", "import sys; print(sys.executable)"], text=True)
        oldest.symlink_to(real.strip())
    return lambda *flags: [
        "capture",
        "-o",
        "run",
        f"--on=ssh://far?python={quote(str(oldest))}",
        *flags,
        "--",
        python,
        "work load.py",
    ]


def test_the_folder_goes_there_and_the_run_comes_back(capture):
    Path(".gitignore").write_text("*.big")
    Path("data.big").touch()
    words = ["a b", "it's", '"$HOME"', "`id`", "", "*;\n"]
    result = cli(*capture("--build", f"touch {shlex.quote('it is built')}"), *words, input="piped")
    assert json.loads(result.stdout.splitlines()[0]) == [words, [".gitignore", "it is built", "work load.py"], "piped"]
    assert mapping("run", "SELECT path, instances FROM phases") == {"step": 1}
    assert [path.stem for path in Path("run/raw").glob("trace.*")] == ["trace"]  # the report, or its scrubbed export
    assert not Path("it is built").exists()


def test_credentials_stay_at_home_unless_they_are_named(capture):
    for name in ".env", ".netrc", ".ssh/config", ".aws/credentials", "needed.pem":
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("planted")
    listed = cli(*capture("--dry-run")).stdout
    assert "#   'work load.py'" in listed and "#   .env" not in listed
    result = cli(*capture("--no-counters", "--send", "needed.pem"))
    assert json.loads(result.stdout.splitlines()[0])[1] == ["needed.pem", "work load.py"]
    assert all(".aws/, .env, .netrc, .ssh/" in said for said in (listed, result.stderr))


def test_what_the_workload_wrote_there_is_kept(capture):
    cli(*capture("--no-counters"), "save")
    folder = Path(re.search(r"kept as (\S+) on", findings("run")["files_left_there"])[1])
    assert (folder / "last.pt").read_text() == "weights"
    assert [path.name for path in folder.parent.iterdir()] == ["work"]
    shutil.rmtree(folder.parent)


def test_failures_there_are_reported_here(capture):
    assert "--build failed with status 9" in cli(*capture("--build", "exit 9"), status=1).stderr
    cli(*capture("--no-counters"), "fail", status=3)
    assert "workload_failed" in findings("run")


def test_an_interrupt_brings_back_what_there_is(capture):
    command = [*KPIPE, *capture("--no-counters"), "wait"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, start_new_session=True) as process:
        assert b"wait" in process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert b"partial" in process.stdout.read()
    assert process.returncode == 130
    assert "step" in mapping("run", "SELECT path, instances FROM phases")


def test_a_host_is_never_taken_for_an_option():
    with pytest.raises(ValueError):
        transport.ssh_command(urlsplit("ssh://-V"), [])
    assert transport.ssh_command(urlsplit("ssh://me@[::1]:22"), ["a b"])[-6:] == [
        "-l",
        "me",
        "-p",
        "22",
        "::1",
        "python3 'a b'",
    ]


def test_a_python_in_the_home_folder():
    command = transport.ssh_command(urlsplit("ssh://host?python=~/my env/python"), ["$HOME"])[-1]
    assert command == "~/'my env/python' '$HOME'"
