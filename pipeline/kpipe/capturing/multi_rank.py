"""Joins the captures that srun or mpirun starts for each rank. They meet only through files in the
run's raw/ folder.
"""

import json
import os
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import cast

from kpipe.capturing.process.stop import Stop
from kpipe.core.errors import KpipeError
from kpipe.launchers.ranks import Rank
from kpipe.store import folder, manifest
from kpipe.store.manifest import Manifest

_SAMPLER_START_S = 15


def _first_to_create(path: Path) -> bool:
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _marker(raw: Path, rank: Rank) -> Path:
    return raw / f".running-{socket.gethostname()}-{rank.number}"


def check_output(run: Path, rank: Rank) -> None:
    """Refuse a folder that holds another capture. Other ranks of this job may have begun to fill it."""
    if not (run / "raw").exists() or not any((run / "raw").iterdir()):
        if not run.is_dir() or {entry.name for entry in run.iterdir()} != {"raw"}:
            folder.check_output(run)
    elif (run / "raw" / f"nsys-rank{rank.number}.log").exists() or (run / "raw" / "nsys.log").exists():
        raise KpipeError(f"{run} already holds a capture, which is never written over. Choose another folder with -o.")
    elif not any((run / "raw").glob(".running-*")):
        folder.check_output(run)


def join(run: Path, rank: Rank, own: Manifest) -> None:
    """Mark this rank as running, and make the folder a run if no other rank has yet."""
    _marker(run / "raw", rank).write_text(str(os.getpid()))
    if not folder.is_run(run):
        manifest.write(run, own)


def all_have_enough(raw: Path, rank: Rank) -> bool:
    """Note that this rank's trace is long enough, and say whether all are. They are then closed together."""
    (raw / f".enough-{rank.number}").touch()
    return sum(1 for _ in raw.glob(".enough-*")) >= rank.size


def claim_sampling(raw: Path) -> Path | None:
    """Return the node's power log to the first rank there that asks. The others get None, once logging has begun."""
    log = raw / f"power-{socket.gethostname()}.csv"
    if _first_to_create(log):
        return log
    deadline = time.monotonic() + _SAMPLER_START_S
    while not log.stat().st_size and time.monotonic() < deadline:
        time.sleep(0.05)
    return None


def _is_alive(marker: Path) -> bool:
    with suppress(OSError, ValueError):
        return Path(f"/proc/{int(marker.read_text())}").exists()
    return False


def finish_on_node(raw: Path, rank: Rank, wait: bool, stop: Stop) -> None:
    """Mark this rank's trace as closed. With `wait`, which the sampling rank needs, wait for its node's others."""
    _marker(raw, rank).unlink(missing_ok=True)
    (raw / f".enough-{rank.number}").touch()
    while wait and not stop.reason and any(map(_is_alive, raw.glob(f".running-{socket.gethostname()}-*"))):
        time.sleep(0.1)


def merge_if_last(raw: Path, rank: Rank, own: Manifest) -> Manifest | None:
    """Write this rank's manifest. Once all ranks have, return the whole job's to exactly one of them."""
    (raw / f"rank{rank.number}.json").write_text(json.dumps({"host": socket.gethostname()} | own))
    try:
        parts = [json.loads((raw / f"rank{number}.json").read_text()) for number in range(rank.size)]
    except (OSError, ValueError):
        return None
    if not _first_to_create(raw / ".analysed"):
        return None
    findings = [finding for part in parts for finding in part["findings"]]
    merged = parts[0] | {
        "passes": [
            each | {"rank": number, "host": part["host"]}
            for number, part in enumerate(parts)
            for each in part["passes"]
        ],
        "findings": list({json.dumps(finding): finding for finding in findings}.values()),
        "exit_status": next((part["exit_status"] for part in parts if part["exit_status"] != 0), 0),
    }
    del merged["host"]
    return cast(Manifest, merged)
