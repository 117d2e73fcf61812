"""The few calls of the CUDA driver API that kpipe's own workloads and timers need, through ctypes.

The driver compiles PTX itself, so nothing here needs a CUDA toolkit.
"""

import ctypes
import uuid
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any, TypedDict

from kpipe.core.errors import KpipeError

# CUdevice_attribute
CLOCK_KHZ = 13
SM_COUNT = 16
MEMORY_CLOCK_KHZ = 36
BUS_WIDTH_BITS = 37
L2_BYTES = 38
MAJOR = 75
MINOR = 76


class Specifications(TypedDict):
    """What the driver says about a GPU. The keys are fields of GpuInfo."""

    name: str
    uuid: str
    compute_capability: str
    sm_count: int
    max_clock_hz: float
    dram_bytes_per_s: float
    l2_bytes: int


@cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise KpipeError("no NVIDIA driver here: libcuda.so.1 cannot be loaded. Run `kpipe doctor`.") from error


def call(function: str, *arguments: Any) -> None:
    """Call a function of the driver, and raise a KpipeError with the name of any error."""
    status = getattr(_library(), function)(*arguments)
    if status:
        name = c_char_p()
        _library().cuGetErrorName(status, byref(name))
        raise KpipeError(f"the CUDA driver's {function} failed: {(name.value or b'error').decode()} ({status})")


def device_count() -> int:
    """Return the number of GPUs that CUDA sees."""
    call("cuInit", 0)
    count = c_int()
    call("cuDeviceGetCount", byref(count))
    return count.value


class Device:
    """A GPU by CUDA's ordinal, which follows CUDA_VISIBLE_DEVICES. Use it in a `with` block to make it current."""

    def __init__(self, ordinal: int = 0) -> None:
        call("cuInit", 0)
        self.handle = c_int()
        call("cuDeviceGet", byref(self.handle), ordinal)

    def attribute(self, which: int) -> int:
        """Return one CUdevice_attribute."""
        value = c_int()
        call("cuDeviceGetAttribute", byref(value), which, self.handle)
        return value.value

    @property
    def name(self) -> str:
        """The name of its model."""
        text = ctypes.create_string_buffer(256)
        call("cuDeviceGetName", text, len(text), self.handle)
        return text.value.decode()

    @property
    def uuid(self) -> str:
        """The whole GPU's UUID as NVML spells it, also for a MIG slice."""
        raw = ctypes.create_string_buffer(16)
        call("cuDeviceGetUuid", raw, self.handle)
        return f"GPU-{uuid.UUID(bytes=raw.raw)}"

    def specifications(self) -> Specifications:
        """Return the figures from which its peaks are computed."""
        return {
            "name": self.name,
            "uuid": self.uuid,
            "compute_capability": f"{self.attribute(MAJOR)}.{self.attribute(MINOR)}",
            "sm_count": self.attribute(SM_COUNT),
            "max_clock_hz": self.attribute(CLOCK_KHZ) * 1e3,
            # kHz × 2 transfers a cycle × bits ÷ 8
            "dram_bytes_per_s": self.attribute(MEMORY_CLOCK_KHZ) * 250.0 * self.attribute(BUS_WIDTH_BITS),
            "l2_bytes": self.attribute(L2_BYTES),
        }

    @property
    def in_use(self) -> bool:
        """Whether this process has a primary context on the GPU."""
        flags, active = c_int(), c_int()
        call("cuDevicePrimaryCtxGetState", self.handle, byref(flags), byref(active))
        return bool(active.value)

    def __enter__(self) -> "Device":
        context = c_void_p()
        call("cuDevicePrimaryCtxRetain", byref(context), self.handle)
        call("cuCtxPushCurrent_v2", context)
        return self

    def __exit__(self, *_: object) -> None:
        call("cuCtxPopCurrent_v2", byref(c_void_p()))
        call("cuDevicePrimaryCtxRelease_v2", self.handle)


def allocate(size: int) -> c_uint64:
    """Allocate device memory that lives as long as the context."""
    pointer = c_uint64()
    call("cuMemAlloc_v2", byref(pointer), c_size_t(size))
    return pointer


def synchronize() -> None:
    """Wait for all work in the current context."""
    call("cuCtxSynchronize")


class Kernel:
    """A kernel that the driver compiles from PTX into the current context."""

    def __init__(self, ptx: str, name: str) -> None:
        module, self.function = c_void_p(), c_void_p()
        call("cuModuleLoadData", byref(module), ptx.encode())
        call("cuModuleGetFunction", byref(self.function), module, name.encode())

    def bind(self, blocks: int, threads: int, arguments: Sequence[Any]) -> Callable[[], None]:
        """Return a function that launches the kernel on the default stream with these ctypes arguments."""

        def launch() -> None:
            pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
            call("cuLaunchKernel", self.function, blocks, 1, 1, threads, 1, 1, 0, None, pointers, None)

        return launch


class Stopwatch:
    """Two CUDA events on the default stream of the current context, and a third by which it can wait for others."""

    def __init__(self) -> None:
        self.events = c_void_p(), c_void_p(), c_void_p()
        for event in self.events:
            call("cuEventCreate", byref(event), 0)

    def start(self) -> None:
        """Record the first event."""
        call("cuEventRecord", self.events[0], None)

    def stop(self) -> None:
        """Record the second event."""
        call("cuEventRecord", self.events[1], None)

    def stop_after_every_stream(self) -> None:
        """Record the second event behind all streams: the default one does not wait for those of frameworks.

        An event of the whole context can be waited for, but its own time may be that of an earlier event.
        """
        if hasattr(_library(), "cuCtxRecordEvent"):  # from CUDA 12.5
            context = c_void_p()
            call("cuCtxGetCurrent", byref(context))
            call("cuCtxRecordEvent", context, self.events[2])
            call("cuStreamWaitEvent", None, self.events[2], 0)
        else:
            synchronize()
        self.stop()

    def milliseconds(self) -> float:
        """Wait for the second event, and return the time between the two."""
        elapsed = c_float()
        call("cuEventSynchronize", self.events[1])
        call("cuEventElapsedTime", byref(elapsed), *self.events[:2])
        return elapsed.value

    def close(self) -> None:
        """Destroy the events."""
        for event in self.events:
            call("cuEventDestroy_v2", event)
