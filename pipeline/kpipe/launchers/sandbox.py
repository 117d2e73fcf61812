"""Builds the command line that starts a program in a sandbox. sandbox_init.py makes the sandbox."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

# Without these, the hub's client would retry for minutes before it uses its cache, and the loggers would fail.
ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "disabled", "COMET_MODE": "offline", "NEPTUNE_MODE": "debug"}
_PROBE_TIMEOUT_S = 60


def command(
    scratch: Path, outbox: Path, files: Mapping[str, str] | None = None, before_ending: Sequence[str] = ()
) -> list[str]:
    """Return the words that go before the program.

    `scratch` is an empty folder, and `outbox` the only one whose changes are real. `files` are written inside the
    sandbox first, and the command `before_ending` runs there when the sandbox gets SIGTERM.
    """
    settings = {
        "scratch": str(scratch.resolve()),
        "outbox": str(outbox.resolve()),
        "files": dict(files or {}),
        "before_ending": list(before_ending),
    }
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name("sandbox_init.py")), json.dumps(settings)]


@contextmanager
def _empty_folders(count: int) -> Iterator[list[Path]]:
    with tempfile.TemporaryDirectory(prefix="kpipe-") as parent:
        yield [Path(tempfile.mkdtemp(dir=parent)) for _ in range(count)]


def obstacle() -> str | None:
    """Try a sandbox. Return why none can be made here, or None if a write inside left the real folder alone."""
    with _empty_folders(3) as (scratch, outbox, other):
        writes = ["sh", "-c", 'echo > "$1/written" && echo > "$2/written"', "-", str(other), str(outbox)]
        try:
            result = subprocess.run(
                [*command(scratch, outbox), *writes],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_PROBE_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            return f"making one took over {_PROBE_TIMEOUT_S} s"
        if (outbox / "written").exists() and not (other / "written").exists():
            return None
    if "Read-only" in result.stderr:
        return "this system allows no overlay"
    return result.stderr.strip().rpartition("\n")[2] or "a trial write did not stay inside it"
