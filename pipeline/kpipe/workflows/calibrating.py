"""`kpipe.calibrate`: measure what this card attains and draws, and keep that for its model."""

import json
import os
import subprocess
import tempfile
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from kpipe.diagnose import probes
from kpipe.errors import KpipeError
from kpipe.launchers import processes
from kpipe.models import calibration
from kpipe.models.sensor import PREFERENCE, Series
from kpipe.options import Options
from kpipe.readers import detect
from kpipe.store import calibrations
from kpipe.views import progress


def _read_log(log: Path) -> tuple[Series | None, int, float | None]:
    facts = detect.read(log, log.with_name("facts"), Options())
    rows = pq.read_table(facts.path("power")).to_pydict()
    signal, time, value = (np.array(rows[column]) for column in ("signal", "time_ns", "value"))
    if value[signal == "compute_processes"].max(initial=0) > 1 or value[signal == "mig_enabled"].any():
        progress.say("the card is shared, so its power was not calibrated and its rates may be low")
        return None, 0, None
    found = (Series.of(name, time[signal == name] - time[0], value[signal == name]) for name in PREFERENCE)
    return next(filter(None, found), None), int(time[0]), float(value[signal == "power_limit_w"].max(initial=0)) or None


def calibrate(*, gpu: str | int | None = None) -> dict[str, Any]:
    """Load each part of a card in turn, for about half a minute. Later analyses of this model of card use the result.

    `gpu` is nvidia-smi's index or a UUID; by default, the first card that CUDA sees.
    """
    cards = probes.choose_cards([] if gpu is None else [str(gpu)])
    if not cards:
        raise KpipeError("CUDA sees no card. Run `kpipe doctor`.")
    variables = (
        os.environ
        if os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith("MIG-")
        else os.environ | {"CUDA_VISIBLE_DEVICES": cards[0]}
    )
    with tempfile.TemporaryDirectory(prefix="kpipe-") as scratch:
        log = Path(scratch) / "power.csv"
        with ExitStack() as stack, progress.status() as show:
            show("loading each part of the card in turn; this takes about half a minute")
            stack.callback(processes.Sampler(log, cards[:1]).stop)
            command = processes.module_command("kpipe.kernels.calibration")
            result = subprocess.run(command, capture_output=True, text=True, env=variables, stdin=subprocess.DEVNULL)
        if result.returncode:
            raise KpipeError("the calibration failed: " + result.stderr.strip().rpartition("\n")[2])
        try:
            measured = _read_log(log)
        except KpipeError:
            progress.say("the card reports no power, so only its rates were calibrated")
            measured = None, 0, None
    found = calibration.fit(json.loads(result.stdout), *measured) | {"date": datetime.now(UTC).date().isoformat()}
    progress.say(f"saved to {calibrations.save(found)}")
    return found
