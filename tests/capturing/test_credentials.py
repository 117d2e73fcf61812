"""The workload gets its credentials, and nothing that kpipe stores has them."""

import os
import subprocess
import sys
from pathlib import Path, PurePath

import pytest

import kpipe
from kpipe.capturing.machine import new_token
from kpipe.capturing.process import cleanup
from kpipe.core import credentials
from kpipe.launchers import tools
from stand_ins import Nsight
from support import FIXTURES, KPIPE, cli, findings, mapping, needs_nsys, needs_program, needs_sandbox, wait_until

TOKEN, KEY = "planted-token-4242", "planted-key-2424"
CAPTURE = ["capture", "--no-counters", "--no-power", "-o", "run"]
APP = """
import kpipe, os, sys
with kpipe.annotate("step"):
    print(os.environ.get("HF_TOKEN"), *sys.argv[1:], flush=True)
"""


def stored(*values):
    """The files of the run that hold any of the values. A report is compressed, so its export is searched too."""
    for report in Path("run/raw").glob("*.nsys-rep"):
        tools.find("nsys").run("export", "--type", "sqlite", "--output", "run/exported.sqlite", report)
    files = [path for path in Path("run").rglob("*") if path.is_file()]
    assert len(files) > 2
    return [str(path) for path in files if any(value.encode() in path.read_bytes() for value in values)]


@needs_nsys
@needs_program("git")
def test_a_token_and_a_key_reach_the_workload_and_no_file():
    Path("app.py").write_text(APP)
    result = cli(*CAPTURE, "--", sys.executable, "app.py", "--api-key", KEY, "--lr", "3", env={"HF_TOKEN": TOKEN})
    assert f"{TOKEN} --api-key {KEY} --lr 3" in result.stdout
    assert KEY not in result.stderr
    assert stored(TOKEN, KEY) == []
    assert kpipe.open("run").manifest["command"][2:] == ["--api-key", "[redacted]", "--lr", "3"]
    assert "raw/trace.sqlite" in findings("run")["report_replaced"]
    assert mapping(kpipe.analyze("run"), "SELECT path, instances FROM phases") == {"step": 1}
    assert Path("run/raw").stat().st_mode & 0o077 == 0
    subprocess.run(["git", "init", "-q"], check=True)
    assert "raw/" not in subprocess.check_output(["git", "add", "--dry-run", "."], text=True)


@needs_nsys
def test_a_token_that_only_the_launcher_knows():
    Path("app.py").write_text(APP)
    Path("run.sh").write_text(f"export HF_TOKEN={TOKEN}\n{sys.executable} app.py")
    assert TOKEN in cli(*CAPTURE, "--", "bash", "run.sh").stdout
    assert stored(TOKEN) == []


@needs_nsys
def test_a_token_of_a_process_that_has_nothing_to_do_with_the_workload():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"HF_TOKEN": TOKEN, "PATH": os.defpath}):
        cli(*CAPTURE, "--", "true")
    assert stored(TOKEN) == []


@needs_nsys
@needs_sandbox
def test_the_report_is_kept_if_it_is_clean_or_the_user_asks():
    cli(*CAPTURE, "--keep-report", "--", "true", env={"HF_TOKEN": TOKEN})
    assert "run/exported.sqlite" in stored(TOKEN)
    assert "hold credentials of the workload" in findings("run")["raw_has_environment"]
    alone = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]  # nsys sees no other process
    harmless = os.environ | {"TOKENIZERS_PARALLELISM": "false", "MAX_NEW_TOKENS": "20000000"}
    subprocess.run([*alone, *KPIPE, *CAPTURE[:-1], "clean", "--", "true"], env=harmless, check=True)
    assert [path.name for path in Path("clean/raw").glob("*trace*")] == ["trace.nsys-rep"]


@needs_nsys
def test_where_nsys_could_only_leave_its_raw_stream_the_capture_is_refused():
    Path("libdw.so.1").write_text("broken")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"HF_TOKEN": TOKEN, "PATH": os.defpath}):
        result = cli(*CAPTURE, "--", "touch", "ran", env={"LD_LIBRARY_PATH": str(Path.cwd())}, status=1)
    assert "Install libdw.so.1" in result.stderr
    assert not Path("ran").exists()


@needs_nsys
def test_a_killed_capture_leaves_none_either(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    waits = APP + "import time; open('token', 'w').write(os.environ['KPIPE_CAPTURE']); time.sleep(120)"
    with subprocess.Popen([*KPIPE, *CAPTURE, "--", sys.executable, "-c", waits, "--api-key", KEY]) as process:
        wait_until(lambda: Path("token").exists() and Path("token").read_text())
        process.kill()
    wait_until(lambda: not cleanup.marked(Path("token").read_text()))
    assert Path("run/raw/trace.sqlite").exists()
    assert stored(TOKEN, KEY) == []


@needs_sandbox
def test_ncus_report_and_log_lose_them(monkeypatch):
    tools = Nsight(monkeypatch, FIXTURES / "known_basic.sqlite.gz", FIXTURES / "known_basic.csv.gz")
    (tools.folder / "starts_workload").touch()
    cli("capture", "--no-power", "-o", "run", "--", "echo", "--api-key", KEY)
    assert "--api-key [redacted]" in Path("run/raw/ncu.log").read_text()
    assert [path.name for path in Path("run/raw").glob("counters*")] == ["counters.csv"]
    assert mapping("run", "SELECT 'profiles', count(*) FROM profiles") == {"profiles": 17}
    assert stored(KEY) == []


def test_dry_run_shows_none(monkeypatch):
    Nsight(monkeypatch, FIXTURES / "known_basic.sqlite.gz")
    assert KEY not in cli("capture", "--dry-run", "--build", f"make TOKEN={KEY}", "--", "app", f"--token={KEY}").stdout


@pytest.mark.parametrize(
    "command",
    [
        ["--api-key", "VALUE"],
        ["--hf_token=VALUE"],
        ["--hubToken", "VALUE"],
        ["--password", "VALUE"],
        ["wandb.api_key=VALUE"],
        ["env", "AWS_SECRET_ACCESS_KEY=VALUE"],
        ["-c", "PGPASSWORD=VALUE python app.py"],
        ["-c", "python app.py --token 'VALUE'; echo done"],
        ["--db", "postgres://me:VALUE@db.example/main"],
        ["--data", "https://example.org/data?a=1&access_token=VALUE&b=2"],
        ["--config", '{"api_key": "VALUE", "lr": 1}'],
    ],
)
@pytest.mark.parametrize("value", ["KEY", "s3cr3t-Va1ue"])
def test_the_ways_to_pass_one(command, value):
    masked = credentials.masked_command([word.replace("VALUE", value) for word in command])
    assert masked == [word.replace("VALUE", "[redacted]") for word in command]


@pytest.mark.parametrize(
    "command",
    [
        ["--max-new-tokens", "128000000"],
        ["--tokenizer", "gpt2-large-v2"],
        ["--pad-token", "<pad>"],
        ["--sort-key", "length"],
        ["compile_worker", "--torch-key=3q2+7wK1b0Zx8mJH5Yt4VfLr9sNcUe6PdAg2hTiXoWE="],
        ["nsys", "stop", f"--session={new_token()}"],
        ["--use_auth_token", "true"],
        ["--token-file", "tokens1234.txt"],
        ["--password", "--verbose"],
        ["-c", "python app.py --token $HF_TOKEN"],
    ],
)
def test_what_only_sounds_like_one_stays(command):
    assert credentials.masked_command(command) == command


def test_variables():
    secret = {"HF_TOKEN": "a", "WANDB_API_KEY": "b", "OPENAI_KEY": "c" * 20, "ANYTHING": "hf_" + "d" * 34}
    plain = {"PWD": "/home", "SSH_AUTH_SOCK": "/tmp/agent.12345678", "GOOGLE_APPLICATION_CREDENTIALS": "/keys/gcp.json"}
    assert credentials.in_environment(secret | plain) == set(secret.values())


def test_files():
    secret = [".env", "conf/.env.local", "prod.env", ".netrc", ".aws/config", "id_rsa", "tls.pem", "hf_token.txt"]
    plain = [".env.example", "tokenizer.json", "tokens.txt", "secrets.py", "environment.yml", "keys.py", "id_rsa.pub"]
    assert [name for name in secret + plain if credentials.holder_of(PurePath(name), b"")] == secret
    assert credentials.holder_of(PurePath("deploy"), b"-----BEGIN OPENSSH PRIVATE KEY-----\nb3Blbn")
