"""Measures the GPU time of one function, in the caller's process."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Literal, ParamSpec, TypeVar, overload

from kpipe.core.errors import KpipeError
from kpipe.gpu import driver
from kpipe.instrument import kernel_records, torch_records, waiting

P = ParamSpec("P")
T = TypeVar("T")
Launches = list[tuple[str, float]]


def _by_cupti(call: Callable[[], T], cupti: Any, aggregate: bool) -> tuple[T, float | Launches | None]:
    with kernel_records.recording(cupti) if cupti else torch_records.recording() as launches:
        result = call()
        waiting.wait(result)
    if not launches:
        return result, None
    return result, sum(ms for _, ms in launches) if aggregate else launches


def _by_events(call: Callable[[], T]) -> tuple[T, float]:
    watches: list[tuple[driver.Device, driver.Stopwatch]] = []

    def on_each(action: Callable[[driver.Stopwatch], Any]) -> list[Any]:
        results = []
        for device, watch in watches:
            with device:
                results.append(action(watch))
        return results

    with ExitStack() as stack:
        stack.callback(on_each, driver.Stopwatch.close)
        for device in waiting.gpus_in_use():
            with device:
                watches.append((device, driver.Stopwatch()))
        if not watches:
            driver.device_count()  # raises if there is no driver
            raise KpipeError("the function used no GPU, so there is nowhere to record CUDA events")
        on_each(driver.Stopwatch.start)
        result = call()
        waiting.wait_for_launches(result)
        on_each(driver.Stopwatch.stop_after_every_stream)
        return result, max(on_each(driver.Stopwatch.milliseconds))


@overload
def measure(
    f: Callable[P, T], *, mode: Literal["events"], aggregate: Literal[True] = ..., iterations: Literal[1] = ...
) -> Callable[P, tuple[T, float]]: ...
@overload
def measure(
    f: Callable[P, T], *, mode: Literal["cupti"] = ..., aggregate: Literal[True] = ..., iterations: Literal[1] = ...
) -> Callable[P, tuple[T, float | None]]: ...
@overload
def measure(
    f: Callable[P, T], *, mode: Literal["cupti"] = ..., aggregate: Literal[False], iterations: Literal[1] = ...
) -> Callable[P, tuple[T, Launches | None]]: ...
@overload
def measure(
    f: Callable[P, T], *, mode: Literal["cupti", "events"] = ..., aggregate: Literal[True] = ..., iterations: int
) -> Callable[P, tuple[T, list[float] | float | None]]: ...
@overload
def measure(
    f: Callable[P, T], *, mode: Literal["cupti"] = ..., aggregate: Literal[False], iterations: int
) -> Callable[P, tuple[T, list[Launches] | Launches | None]]: ...
@overload
def measure(
    f: Callable[P, T], *, mode: str = ..., aggregate: bool = ..., iterations: int = ...
) -> Callable[P, tuple[T, Any]]: ...
def measure(
    f: Callable[P, T], *, mode: str = "cupti", aggregate: bool = True, iterations: int = 1
) -> Callable[P, tuple[T, Any]]:
    """Wrap `f`, so that calling it gives (its result, its GPU time in milliseconds).

    mode="cupti" sums the kernels' own durations, and gives None if there are none; with aggregate=False it gives
    (name, ms) for each launch. mode="events" is the time between CUDA events around the call, gaps included.
    Several iterations give a list. `f` is called once more beforehand, to warm up.
    """
    if mode not in ("cupti", "events"):
        raise ValueError(f"mode is 'cupti' or 'events', not {mode!r}")
    if mode == "events" and not aggregate:
        raise ValueError("events cannot time single launches: aggregate=False needs mode='cupti'")
    if not isinstance(iterations, int) or iterations < 1:
        raise ValueError(f"iterations must be a whole number, 1 or more, not {iterations!r}")

    @functools.wraps(f)
    def measured(*args: P.args, **kwargs: P.kwargs) -> tuple[T, Any]:
        call = functools.partial(f, *args, **kwargs)
        cupti = kernel_records.library() if mode == "cupti" else None
        result = call()
        waiting.wait(result)
        timings: list[Any] = []
        for _ in range(iterations):
            result, timing = _by_cupti(call, cupti, aggregate) if mode == "cupti" else _by_events(call)
            timings.append(timing)
        if iterations == 1 or all(timing is None for timing in timings):
            return result, timings[0]
        return result, [timing or (0.0 if aggregate else []) for timing in timings]

    return measured
