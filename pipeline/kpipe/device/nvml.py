"""Cards and their sensors. No other module calls NVML."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pynvml

from kpipe.errors import KpipeError

POWER_CAPPED = 0x4 | 0x80  # of clock_events: the software cap, and the hardware power brake

_INSTANT_POWER_FIELD = 186
_ABSENT = {
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
}


def _ask(function: Callable[..., Any], *arguments: Any) -> Any:
    """The answer, or None where this card or driver has no such thing. Any other failure is an error."""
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


class Card:
    """One physical card. A reading is None when the card has no such sensor."""

    def __init__(self, index: int) -> None:
        self.index = index
        self._handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        self.uuid: str = pynvml.nvmlDeviceGetUUID(self._handle)
        self.name: str = pynvml.nvmlDeviceGetName(self._handle)

    def buffered_power(self) -> list[tuple[int, float]] | None:
        """The driver's ring of (unix ns, watts), oldest first.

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
        return _scaled(_ask(pynvml.nvmlDeviceGetTotalEnergyConsumption, self._handle))

    def instant_power_w(self) -> float | None:
        fields = _ask(pynvml.nvmlDeviceGetFieldValues, self._handle, [_INSTANT_POWER_FIELD])
        return None if fields is None or fields[0].nvmlReturn else _scaled(fields[0].value.uiVal)

    def average_power_w(self) -> float | None:
        return _scaled(_ask(pynvml.nvmlDeviceGetPowerUsage, self._handle))

    def power_limit_w(self) -> float | None:
        """The limit in force, which can be lower than the one that was set."""
        return _scaled(_ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, self._handle))

    def sm_clock_mhz(self) -> float | None:
        clock: int | None = _ask(pynvml.nvmlDeviceGetClockInfo, self._handle, pynvml.NVML_CLOCK_SM)
        return clock

    def temperature_c(self) -> float | None:
        degrees: int | None = _ask(pynvml.nvmlDeviceGetTemperature, self._handle, pynvml.NVML_TEMPERATURE_GPU)
        return degrees

    def clock_events(self) -> int | None:
        mask: int | None = _ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons, self._handle)
        if mask is None:  # drivers before 535 know only the older name
            mask = _ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, self._handle)
        return mask

    def compute_processes(self) -> int | None:
        """How many processes hold a context. Their ids are of no use: a container sees the host's."""
        processes = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self._handle)
        return None if processes is None else len(processes)

    def mig_enabled(self) -> bool:
        modes = _ask(pynvml.nvmlDeviceGetMigMode, self._handle)
        return bool(modes and modes[0])

    def is_vgpu(self) -> bool:
        mode = _ask(pynvml.nvmlDeviceGetVirtualizationMode, self._handle)
        return bool(mode == pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU)

    def set_limit_w(self) -> float | None:
        """The limit that was last set, which is the one to restore."""
        return _scaled(_ask(pynvml.nvmlDeviceGetPowerManagementLimit, self._handle))

    def limit_range_w(self) -> tuple[float, float] | None:
        limits = _ask(pynvml.nvmlDeviceGetPowerManagementLimitConstraints, self._handle)
        return None if limits is None else (limits[0] / 1000, limits[1] / 1000)

    def change_limit(self, watts: float) -> None:
        """The only call in kpipe that changes a card."""
        try:
            pynvml.nvmlDeviceSetPowerManagementLimit(self._handle, round(watts * 1000))
        except pynvml.NVMLError as error:
            raise KpipeError(
                f"cannot set the power limit of {self.uuid} to {watts:g} W: {error}. "
                "It takes root (in a container, SYS_ADMIN too)."
            ) from error


@contextmanager
def cards() -> Iterator[list[Card]]:
    """Every card that NVML lets this process see, in nvidia-smi's order."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise KpipeError(f"Failed to initialize NVML: {error}") from error
    try:
        found = []
        for index in range(_ask(pynvml.nvmlDeviceGetCount) or 0):
            try:
                found.append(Card(index))
            except pynvml.NVMLError:  # a card that a cgroup hides, or one that fell off the bus
                continue
        yield found
    finally:
        pynvml.nvmlShutdown()


def driver_version() -> str:
    with cards():
        return str(_ask(pynvml.nvmlSystemGetDriverVersion))
