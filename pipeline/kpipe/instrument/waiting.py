"""Waits for a function's asynchronous work, whichever library queued it."""

import sys
from typing import Any

from kpipe.core.errors import KpipeError
from kpipe.gpu import driver

_DEFAULT_STREAM = 1  # as DLPack numbers it


def gpus_in_use() -> list[driver.Device]:
    """Return the GPUs on which this process has a context. Without a driver there are none."""
    try:
        devices = map(driver.Device, range(driver.device_count()))
    except KpipeError:
        return []
    return [device for device in devices if device.in_use]


def _wait_for_launch(array: Any) -> None:
    """Wait until JAX has queued the work that makes an array. Exporting it to another stream returns just then."""
    try:
        for shard in () if array.is_ready() else array.addressable_shards:
            shard.data.__dlpack__(stream=_DEFAULT_STREAM)
    except Exception:  # not every array can be exported, such as one of random keys
        array.block_until_ready()


def wait_for_launches(result: object) -> None:
    """Wait until the work behind a function's result is queued, which JAX may do in another thread.

    To wait until that work is done would add the time that the host takes to wake up.
    """
    if jax := sys.modules.get("jax"):
        jax.effects_barrier()
        for leaf in jax.tree_util.tree_leaves(result):
            if isinstance(leaf, jax.Array):
                _wait_for_launch(leaf)


def wait(result: object = None) -> None:
    """Wait until all of this process's GPU work is done. `result` is what the function returned."""
    if jax := sys.modules.get("jax"):
        jax.block_until_ready(result)
        jax.effects_barrier()
    for device in gpus_in_use():
        with device:
            driver.synchronize()
