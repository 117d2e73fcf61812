"""Waiting for a function's asynchronous work, whichever library queued it."""

import sys

from kpipe.device import driver
from kpipe.errors import KpipeError


def cards_in_use() -> list[driver.Device]:
    """The cards on which this process has a context. None where there is no driver."""
    try:
        devices = map(driver.Device, range(driver.device_count()))
    except KpipeError:
        return []
    return [device for device in devices if device.in_use]


def wait_for_dispatch(result: object) -> None:
    """JAX returns before it has even launched its kernels. It is asked only if the user has imported it."""
    if jax := sys.modules.get("jax"):
        jax.block_until_ready(result)
        jax.effects_barrier()


def wait(result: object = None) -> None:
    wait_for_dispatch(result)
    for device in cards_in_use():
        with device:
            driver.synchronize()
