"""What a program can and cannot do in the sandbox. It reaches only for this test's own files, sockets and processes."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from kpipe.launchers import sandbox
from support import KPIPE, WITHOUT_NAMESPACES, cli, needs_sandbox

pytestmark = needs_sandbox
WITHOUT_PRIVILEGES = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]


@pytest.fixture(params=[[], WITHOUT_PRIVILEGES], ids=["as it is", "in a user namespace"])
def inside(request, tmp_path_factory):
    def run(program, *arguments):
        Path("outbox").mkdir(exist_ok=True)
        prefix = sandbox.command(tmp_path_factory.mktemp("scratch"), Path("outbox"))
        result = subprocess.run(
            [*request.param, *prefix, sys.executable, "-c", program, *arguments], capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    return run


def test_it_sees_its_own_writes_and_only_those_to_the_outbox_are_real(inside, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("a folder, with: signs")
    for path in Path("kept"), Path("removed"), elsewhere / "kept":
        path.write_text("old")
    Path("link").symlink_to(elsewhere / "kept")
    program = """
import os, pathlib
for name in "kept", "link", "new", "outbox/result":
    pathlib.Path(name).write_text("new")
os.remove("removed")
print(open("kept").read(), os.path.exists("removed"))
"""
    assert inside(program) == "new False"
    assert [path.read_text() for path in (Path("kept"), Path("removed"), elsewhere / "kept")] == ["old"] * 3
    assert (Path("new").exists(), Path("outbox/result").read_text()) == (False, "new")


def test_it_has_a_loopback_of_its_own_and_reaches_no_server_outside(inside):
    program = """
import socket, sys
own = socket.create_server(("127.0.0.1", 0))
socket.create_connection(own.getsockname())
by_port = socket.socket().connect_ex(("127.0.0.1", int(sys.argv[1])))
print(bool(by_port), bool(socket.socket(socket.AF_UNIX).connect_ex("socket")))
"""
    with socket.create_server(("127.0.0.1", 0)) as by_port, socket.create_server("socket", family=socket.AF_UNIX):
        assert inside(program, str(by_port.getsockname()[1])) == "True True"


def test_it_sees_no_other_process(inside):
    assert inside("import os; print(sorted(name for name in os.listdir('/proc') if name.isdigit()))") == "['1', '2']"


def test_doctor_says_whether_there_is_one():
    assert json.loads(cli("doctor", "--format=json", status=None).stdout)["capabilities"]["sandbox"]["available"]
    printed = subprocess.run([*WITHOUT_NAMESPACES, *KPIPE, "doctor", "--format=json"], capture_output=True).stdout
    verdict = json.loads(printed)["capabilities"]["sandbox"]
    assert (verdict["available"], "--in-place" in verdict["remedy"]) == (False, True)
