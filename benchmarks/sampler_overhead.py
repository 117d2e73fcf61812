"""How much the power sampler slows a launch-bound loop: `python benchmarks/sampler_overhead.py`. It needs a GPU."""

import statistics
import tempfile
import time
from collections.abc import Callable
from ctypes import c_uint32, c_uint64
from importlib import import_module
from pathlib import Path

from kpipe.device import driver
from kpipe.launchers.processes import Sampler

PAIRS, SECONDS = 10, 1.0  # a second holds one of each of the sampler's reads


def launches_per_s(launch: Callable[[], None]) -> float:
    began, count = time.perf_counter(), 0
    while time.perf_counter() < began + SECONDS:
        for _ in range(100):
            launch()
        count += 100
    driver.synchronize()
    return count / (time.perf_counter() - began)


def main() -> None:
    with driver.Device() as device, tempfile.TemporaryDirectory() as scratch:
        kernel = driver.Kernel(import_module("kpipe.kernels.ptx").integer("tiny"), "tiny")
        launch = kernel.bind(1, 32, [driver.allocate(256), c_uint64(1), c_uint32(1)])
        rates, slowdowns = [launches_per_s(launch), launches_per_s(launch)], []
        for _ in range(PAIRS):
            sampler = Sampler(Path(scratch) / "power.csv", [device.uuid])
            sampled = launches_per_s(launch)
            sampler.stop(tail_s=0)
            rates.append(launches_per_s(launch))
            slowdowns.append(statistics.fmean(rates[-2:]) / sampled - 1)
        error = statistics.stdev(slowdowns) / PAIRS**0.5
        print(f"{device.name}: {statistics.median(rates):,.0f} launches a second; with the sampler", end=" ")
        print(f"{statistics.fmean(slowdowns):+.2%} ± {error:.2%} slower (median {statistics.median(slowdowns):+.2%})")


if __name__ == "__main__":
    main()
