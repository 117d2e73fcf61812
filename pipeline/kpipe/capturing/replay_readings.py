"""Follows the energy replay from outside: it samples the power meanwhile, and adds the readings to each log.

Like the recorder, this must do with the standard library.
"""

import csv
import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from kpipe.core.errors import KpipeError
from kpipe.gpu.sampler_process import Sampler

_SHOWN_STEP = 0.25


def _lines(draft: Path) -> list[str]:
    """Return the whole lines of a log that may still be written, or was cut off."""
    return draft.read_text().split("\n")[:-1]


def logs(raw: Path) -> list[Path]:
    """Return the logs that have their readings."""
    return sorted(raw.glob("replay-*.jsonl"))


def progress(raw: Path) -> str | None:
    """Say how far the replay has come, or None before it has begun."""
    with suppress(StopIteration, OSError):
        covered = max(
            (json.loads(line).get("covered", 0) for line in _lines(next(raw.glob("replay-*.part")))), default=0
        )
        return f"running each operator alone, for its joules: {covered // _SHOWN_STEP * _SHOWN_STEP:.0%} of the step"
    return None


def _finish(draft: Path, power_log: Path) -> None:
    lines = _lines(draft)
    windows = [each for each in map(json.loads, lines) if "call" in each]
    if windows:
        gpu, first_ns = json.loads(lines[0])["gpu"], windows[0]["start_ns"] - 10**9
        with power_log.open() as file:
            own = (row for row in csv.DictReader(file) if row["gpu_uuid"] == gpu and row["signal"] == "sampled_power_w")
            samples = [(int(row["unix_ns"]), float(row["value"])) for row in own if int(row["unix_ns"]) > first_ns]
        draft.with_suffix(".jsonl").write_text("\n".join([*lines, json.dumps({"power": samples}), ""]))
    draft.unlink()


@contextmanager
def sampling(raw: Path, uuids: Sequence[str]) -> Iterator[None]:
    """Sample these GPUs during the block. Afterwards, each log that measured anything has its readings."""
    with tempfile.TemporaryDirectory(prefix="kpipe-") as scratch:
        power_log, sampler = Path(scratch) / "power.csv", None
        with suppress(KpipeError):  # the operators are still worth recording
            sampler = Sampler(power_log, uuids)
        try:
            yield
        finally:
            if sampler:
                sampler.stop(tail_s=0)
            for draft in sorted(raw.glob("replay-*.part")):
                _finish(draft, power_log) if sampler else draft.unlink()
