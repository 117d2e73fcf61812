"""The power logger, a process of its own: `python -m kpipe.gpu.sampler LOG [UUID…]`.

It prints `ready` once every GPU has a first reading, and stops when its standard input closes, so it cannot
outlive the process that started it.
"""

import select
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from kpipe.core.errors import KpipeError
from kpipe.gpu import nvml

HEADER = "unix_ns,gpu_uuid,signal,value\n"
TICK_S = 0.1  # how often the polled sensors change
# The energy counter takes milliseconds to read, and meanwhile holds up launches and the driver's own sampling.
SLOW_EVERY_TICKS = 10
CLOCK_STEP_NS = 20_000_000  # one period of the ring: a smaller jump of the wall clock cannot reorder samples
SAME_SAMPLE_NS = 5_000_000  # a quarter of that period

Row = tuple[int, str, float]


class GpuLog:
    """Turns one GPU's sensors into rows. A read that fails gives a `gap` row and is tried again next tick."""

    def __init__(self, gpu: nvml.Gpu) -> None:
        self.gpu = gpu
        self._last_sample: tuple[int, float] | None = None
        self._clock_step_ns = 0  # since that sample was fetched
        self._buffer_works = False

    def read(self, slow_too: bool, clock_step_ns: int) -> Iterator[Row]:
        """Yield the readings of one tick. `clock_step_ns` is how far the wall clock has jumped since the last."""
        gpu = self.gpu
        self._clock_step_ns += clock_step_ns
        if abs(clock_step_ns) > CLOCK_STEP_NS:
            yield time.time_ns(), "clock_step_s", clock_step_ns / 1e9
        failed = False
        try:
            yield from self._new_samples()
        except KpipeError:
            failed = True
        sensors: list[Callable[[], float | None]] = [
            gpu.instant_power_w,
            gpu.average_power_w,
            gpu.sm_clock_mhz,
            gpu.clock_events,
        ]
        if slow_too or not self._buffer_works:
            sensors.append(gpu.energy_j)
        if slow_too:
            sensors += [
                gpu.power_limit_w,
                gpu.temperature_c,
                gpu.compute_processes,
                gpu.mig_enabled,
                gpu.memory_used_bytes,
            ]
        for sensor in sensors:
            try:
                value = sensor()
            except KpipeError:
                failed = True
                continue
            if value is not None:
                yield time.time_ns(), sensor.__name__, int(value) if isinstance(value, bool) else value
        if failed:
            yield time.time_ns(), "gap", 1

    def _new_samples(self) -> Iterator[Row]:
        """Yield the samples in the driver's ring that have not been logged yet."""
        samples = self.gpu.buffered_power() or []
        if not samples:
            self._buffer_works = False
            return
        newest = samples[-1]
        if self._last_sample:
            # The driver converts its stamps to the wall clock anew on each call, so a sample's stamp wanders.
            stamp, watts = self._last_sample
            for index, (unix_ns, value) in enumerate(samples):
                moved = unix_ns - stamp
                if value == watts and min(abs(moved), abs(moved - self._clock_step_ns)) < SAME_SAMPLE_NS:
                    samples = samples[index + 1 :]
                    break
        self._last_sample, self._clock_step_ns = newest, 0
        self._buffer_works = bool(samples)
        for unix_ns, watts in samples:
            yield unix_ns, "sampled_power_w", watts


def _wall_offset_ns() -> int:
    """Return the wall clock less the monotonic one, as a median so that being descheduled is not taken for a step."""
    return sorted(time.time_ns() - time.monotonic_ns() for _ in range(3))[1]


def sample(path: Path, gpus: list[nvml.Gpu], should_stop: Callable[[float], bool]) -> None:
    """Append readings to `path` until `should_stop(seconds to wait)` is true."""
    logs = [GpuLog(gpu) for gpu in gpus]
    wall_offset = _wall_offset_ns()
    with path.open("a") as out:
        if not out.tell():
            out.write(HEADER)
        tick, stopping = 0, False
        while True:
            began = time.monotonic()
            step = _wall_offset_ns() - wall_offset
            wall_offset += step
            for log in logs:
                rows = log.read(stopping or tick % SLOW_EVERY_TICKS == 0, step)
                out.writelines(f"{unix_ns},{log.gpu.uuid},{signal},{value}\n" for unix_ns, signal, value in rows)
            out.flush()
            if tick == 0:
                print("ready", flush=True)
            if stopping:
                return
            tick += 1
            stopping = should_stop(max(0.0, began + TICK_S - time.monotonic()))


def main(path: str, *uuids: str) -> int:
    """Log the GPUs with these UUIDs, or all, until standard input closes."""
    try:
        with nvml.gpus() as gpus:
            chosen = [gpu for gpu in gpus if not uuids or gpu.uuid in uuids]
            if not chosen:
                raise KpipeError("NVML sees none of the GPUs in use")
            sample(Path(path), chosen, lambda seconds: bool(select.select([sys.stdin], [], [], seconds)[0]))
    except (KpipeError, OSError) as error:
        print(error, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
