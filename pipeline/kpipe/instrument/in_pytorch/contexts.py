"""Keeps a process that has run PyTorch's profiler from crashing as it exits.

The profiler stays subscribed to CUPTI, but frees its subscriber as the process exits. If the driver was started before
PyTorch was imported, the CUDA runtime then destroys its contexts, and CUPTI reports that to the freed subscriber. The
process may abort or hang. A context that has one more holder is left for the operating system to destroy.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
from ctypes import byref, c_int, c_void_p


def _retain_those_in_use() -> None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return
    count = c_int()  # it stays 0 if the driver was never started
    driver.cuDeviceGetCount(byref(count))
    for ordinal in range(count.value):
        device, flags, is_active = c_int(), c_int(), c_int()
        driver.cuDeviceGet(byref(device), ordinal)
        driver.cuDevicePrimaryCtxGetState(device, byref(flags), byref(is_active))
        if is_active:
            driver.cuDevicePrimaryCtxRetain(byref(c_void_p()), device)


@functools.cache
def keep_at_exit() -> None:
    """Have the CUDA contexts that are in use when Python ends outlive it."""
    atexit.register(_retain_those_in_use)
