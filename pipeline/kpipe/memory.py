"""Handing freed memory back to the system, between steps that would otherwise each keep their peak."""

import resource

import pyarrow as pa

_LARGE_KB = 400_000  # below this it is not worth the time to fetch the pages again


def release() -> None:
    if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > _LARGE_KB:
        pa.default_memory_pool().release_unused()
        pa.system_memory_pool().release_unused()  # which is malloc_trim, and so covers NumPy's
