"""Reads the sensors of GPUs. No other module calls NVML."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pynvml

from kpipe.core.errors import KpipeError

POWER_CAPPED = 0x4 | 0x80  # of clock_events: the software cap, and the hardware power brake

_INSTANT_POWER_FIELD = 186
_ABSENT = {
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
}


def _ask(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call NVML. Return None where this GPU or driver has no such thing; any other failure is an error."""
    try:
        return function(*arguments)
    except pynvml.NVMLLibraryMismatchError:  # the driver is older than this version of the call
        return None
    except pynvml.NVMLError as error:
        if error.value in _ABSENT:
            return None
        raise KpipeError(f"NVML failed: {error}") from error


def _scaled(milli: int | None) -> float | None:
    return None if milli is None else milli / 1000


class Gpu:
    """One physical GPU. A reading is None when the GPU has no such sensor."""

    def __init__(self, index: int) -> None:
        self.index = index
        self._handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        self.uuid: str = pynvml.nvmlDeviceGetUUID(self._handle)
        self.name: str = pynvml.nvmlDeviceGetName(self._handle)

    def buffered_power(self) -> list[tuple[int, float]] | None:
        """Return the driver's ring of (unix ns, watts), oldest first.

        All of it is fetched each time: asking for "newer than" returns nothing after the wall clock steps back.
        """
        try:
            _, samples = pynvml.nvmlDeviceGetSamples(self._handle, pynvml.NVML_TOTAL_POWER_SAMPLES, 0)
        except pynvml.NVMLError as error:
            if error.value == pynvml.NVML_ERROR_NOT_FOUND:
                return []
            if error.value in _ABSENT:
                return None
            raise KpipeError(f"NVML failed: {error}") from error
        return [(s.timeStamp * 1000, s.sampleValue.uiVal / 1000) for s in samples if s.timeStamp]

    def energy_j(self) -> float | None:
        """Read the energy used since the driver was loaded."""
        return _scaled(_ask(pynvml.nvmlDeviceGetTotalEnergyConsumption, self._handle))

    def instant_power_w(self) -> float | None:
        """Read the latest power."""
        fields = _ask(pynvml.nvmlDeviceGetFieldValues, self._handle, [_INSTANT_POWER_FIELD])
        return None if fields is None or fields[0].nvmlReturn else _scaled(fields[0].value.uiVal)

    def average_power_w(self) -> float | None:
        """Read the power, which recent GPUs average over a second."""
        return _scaled(_ask(pynvml.nvmlDeviceGetPowerUsage, self._handle))

    def power_limit_w(self) -> float | None:
        """Read the limit in force, which can be lower than the one that was set."""
        return _scaled(_ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, self._handle))

    def sm_clock_mhz(self) -> float | None:
        """Read the clock of the SMs."""
        clock: int | None = _ask(pynvml.nvmlDeviceGetClockInfo, self._handle, pynvml.NVML_CLOCK_SM)
        return clock

    def temperature_c(self) -> float | None:
        """Read the temperature of the chip."""
        degrees: int | None = _ask(pynvml.nvmlDeviceGetTemperature, self._handle, pynvml.NVML_TEMPERATURE_GPU)
        return degrees

    def clock_events(self) -> int | None:
        """Read the bit mask of reasons why the clock is held down."""
        mask: int | None = _ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons, self._handle)
        if mask is None:  # drivers before 535 know only the older name
            mask = _ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, self._handle)
        return mask

    def compute_processes(self) -> int | None:
        """Count the processes that hold a context. Their ids are of no use: a container sees the host's."""
        processes = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self._handle)
        return None if processes is None else len(processes)

    def memory_used_bytes(self) -> int | None:
        """Read the memory that all processes have taken."""
        memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, self._handle)
        return None if memory is None else int(memory.used)

    def is_working(self) -> bool:
        """Say whether a kernel ran in the driver's last period, which is between a sixth of a second and one."""
        rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, self._handle)
        return bool(rates and rates.gpu)

    def mig_enabled(self) -> bool:
        """Say whether the GPU is split into MIG slices."""
        with suppress(pynvml.NVMLError):
            return bool(pynvml.nvmlDeviceGetMigMode(self._handle)[0])
        return False

    def is_vgpu(self) -> bool:
        """Say whether this is a virtual GPU."""
        mode = _ask(pynvml.nvmlDeviceGetVirtualizationMode, self._handle)
        return bool(mode == pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU)

    def configured_limit_w(self) -> float | None:
        """Read the limit that was last set, which is the one to restore."""
        return _scaled(_ask(pynvml.nvmlDeviceGetPowerManagementLimit, self._handle))

    def limit_range_w(self) -> tuple[float, float] | None:
        """Read the lowest and the highest limit that can be set."""
        limits = _ask(pynvml.nvmlDeviceGetPowerManagementLimitConstraints, self._handle)
        return None if limits is None else (limits[0] / 1000, limits[1] / 1000)

    def change_limit(self, watts: float) -> None:
        """Set the power limit. Only limits.py may call this, since it restores the original."""
        try:
            pynvml.nvmlDeviceSetPowerManagementLimit(self._handle, round(watts * 1000))
        except pynvml.NVMLError as error:
            raise KpipeError(
                f"cannot set the power limit of {self.uuid} to {watts:g} W: {error}. "
                "It takes root (in a container, SYS_ADMIN too)."
            ) from error


@contextmanager
def gpus() -> Iterator[list[Gpu]]:
    """Yield every GPU that NVML lets this process see, in nvidia-smi's order."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise KpipeError(f"Failed to initialize NVML: {error}") from error
    try:
        found = []
        for index in range(_ask(pynvml.nvmlDeviceGetCount) or 0):
            try:
                found.append(Gpu(index))
            except pynvml.NVMLError:  # a GPU that a cgroup hides, or one that fell off the bus
                continue
        yield found
    finally:
        pynvml.nvmlShutdown()


def driver_version() -> str:
    """Return the version of the NVIDIA driver."""
    with gpus():
        return str(_ask(pynvml.nvmlSystemGetDriverVersion))
