"""`kpipe.measure_energy`: the joules of one function, repeated for as long as the sensor needs."""

import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kpipe.device import nvml
from kpipe.diagnose import probes
from kpipe.errors import KpipeError
from kpipe.launchers import processes
from kpipe.models.sensor import PREFERENCE, Z90, Series
from kpipe.models.workspace import Array
from kpipe.timing import waiting

_SETTLE_S = 0.7  # for the clock to find its level under the power cap
_BATCH_S = 0.05  # of calls between two waits


@dataclass(frozen=True)
class Energy:
    """What one call costs when it is repeated without pause. Power and energy are the whole card's."""

    time_ms: float
    power_w: float
    energy_j: float
    energy_low_j: float  # the ends of the 90% interval
    energy_high_j: float
    power_capped: bool | None  # None where the card does not say
    clock_mhz: float | None
    calls: int
    gpus: tuple[str, ...]


def repeat(f: Callable[[], object], seconds: float) -> tuple[int, float]:
    """Call `f` for about this long, and wait for its work. Returns the calls and the seconds that they took."""
    began, calls, batch = time.perf_counter(), 0, 1
    while True:
        for _ in range(batch):
            result = f()
        waiting.wait(result)
        calls, elapsed = calls + batch, time.perf_counter() - began
        if elapsed >= seconds:
            return calls, elapsed
        batch = max(1, min(4 * batch, round(_BATCH_S * calls / elapsed)))


class Meter:
    """Samples cards into a log, and reads back what they drew while a function was repeated."""

    def __init__(self, log: Path, uuids: Sequence[str]) -> None:
        self._uuids = tuple(uuids)
        self._sampler = processes.Sampler(log, uuids)
        self._log = log.open("rb")
        self._log.readline()
        self._origin = time.time_ns()
        self._rows: dict[tuple[str, str], list[tuple[int, float]]] = defaultdict(list)

    def close(self) -> None:
        self._log.close()
        self._sampler.stop(tail_s=0)

    def _now(self) -> int:
        return time.time_ns() - self._origin

    def _read_on(self) -> None:
        whole, _, rest = self._log.read().rpartition(b"\n")
        self._log.seek(-len(rest), 1)
        for line in whole.decode().splitlines():
            unix_ns, uuid, signal, value = line.split(",")
            self._rows[uuid, signal].append((int(unix_ns) - self._origin, float(value)))

    def _readings(self, signal: str, start: int, end: int) -> list[float]:
        return [value for uuid in self._uuids for ns, value in self._rows[uuid, signal] if start <= ns <= end]

    def _series(self, uuid: str) -> list[Series]:
        columns: list[tuple[str, Array]] = [(s, np.array(self._rows[uuid, s]).reshape(-1, 2).T) for s in PREFERENCE]
        return [series for signal, (ns, value) in columns if (series := Series.of(signal, ns, value))]

    def _card_joules(self, uuid: str, start: int, end: int) -> tuple[float, float]:
        """With their standard error."""
        whole = [series for series in self._series(uuid) if series.missing_ns(start, end) <= 0.1 * (end - start)]
        if not whole:
            raise KpipeError(f"the power sensor of {uuid} gave too few readings. Run `kpipe doctor`.")
        joules, error = whole[0].energy(start, end)
        # A card that is still warming up draws another power at the end than at the start.
        settled = start + min(whole[0].response.reach_ns, (end - start) / 2)
        middle = (settled + end) / 2
        drift = whole[0].integral(settled, middle) - whole[0].integral(middle, end)
        return joules, math.hypot(error, drift)

    def measure(
        self, f: Callable[[], object], seconds: float, run: Callable[..., tuple[int, float]] = repeat
    ) -> Energy:
        self._read_on()
        self._rows.clear()
        run(f, _SETTLE_S)
        self._read_on()
        sensors = [found[0] for found in map(self._series, self._uuids) if found]
        start = self._now()
        calls, elapsed = run(f, max([seconds, *(sensor.measurable_ns / 1e9 for sensor in sensors)]))
        end = self._now()
        time.sleep(0.15 + max((sensor.response.reach_ns / 1e9 for sensor in sensors), default=1.2))
        self._read_on()
        if abs((end - start) / 1e9 - elapsed) > 0.02 + 0.01 * elapsed:
            raise KpipeError("the wall clock stepped during the measurement. Measure again.")
        if any(self._readings("mig_enabled", -(2**62), 2**62)):
            raise KpipeError("the card is split by MIG, and its sensor reads all slices together. Use a whole card.")
        joules, error = np.sum([self._card_joules(uuid, start, end) for uuid in self._uuids], axis=0).tolist()
        events, clocks = (self._readings(signal, start, end) for signal in ("clock_events", "sm_clock_mhz"))
        capped = [bool(int(mask) & nvml.POWER_CAPPED) for mask in events]
        return Energy(
            time_ms=1e3 * elapsed / calls,
            power_w=joules / elapsed,
            energy_j=joules / calls,
            energy_low_j=(joules - Z90 * error) / calls,
            energy_high_j=(joules + Z90 * error) / calls,
            power_capped=sum(capped) >= 0.1 * len(capped) / len(self._uuids) if capped else None,
            clock_mhz=float(np.median(clocks)) if clocks else None,
            calls=calls,
            gpus=self._uuids,
        )


def measure_energy(f: Callable[[], object], seconds: float = 3, *, gpus: Sequence[str | int] = ()) -> Energy:
    """Repeat `f` for `seconds`, or longer if the sensor needs it, and return its time, watts and joules a call.

    `gpus` are nvidia-smi's indices or UUIDs; by default, the cards that this process uses. Several are summed.
    """
    if not 0 < seconds < math.inf:
        raise ValueError(f"seconds must be more than 0, not {seconds!r}")
    waiting.wait(f())
    in_use = [] if gpus else [device.uuid for device in waiting.cards_in_use()]
    uuids = in_use or probes.choose_cards([str(gpu) for gpu in gpus])
    if not uuids:
        raise KpipeError("there is no card to measure. Run `kpipe doctor`.")
    with (
        tempfile.TemporaryDirectory(prefix="kpipe-") as scratch,
        closing(Meter(Path(scratch) / "power.csv", uuids)) as meter,
    ):
        return meter.measure(f, seconds)
