"""Reads and formats quantities as people write them. Every screen, page and finding uses these formats."""

import math
import re
from collections.abc import Callable

from kpipe.core.errors import KpipeError

UNKNOWN = "–"
_TIME_NS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9, "": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}


def parse_time_ns(value: str | float, flag: str) -> int:
    """Read a time that is given in seconds, or as text with a unit such as 250ms. An error names `flag`."""
    found = re.fullmatch(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?)\s*(ns|[uµm]?s|m|h|)\s*", str(value))
    nanoseconds = float(found[1]) * _TIME_NS[found[2]] if found else math.inf
    if abs(nanoseconds) > 2**62:
        raise KpipeError(f"{flag} {value!r} is no time: write seconds, or a number with ns, us, ms, s, m or h")
    return round(nanoseconds)


def digits(value: float) -> str:
    """Format a number with three significant digits, or with all of its whole part."""
    if not 0 < abs(value) < 99.95:
        return f"{value:,.0f}"
    return f"{value:.{2 - math.floor(math.log10(abs(value) / 0.9995))}f}"


def duration(ns: float | None) -> str:
    """Format a time in the unit that suits it."""
    if ns is None:
        return UNKNOWN
    for unit, size in ("s", 1e9), ("ms", 1e6), ("µs", 1e3):
        if abs(ns) >= size * 0.9995:
            return f"{digits(ns / size)} {unit}"
    return f"{ns:.0f} ns"


def scaled(value: float | None, unit: str) -> str:
    """Format a value with an SI prefix. Joules and watts get none up to 100,000, as people compare them that way."""
    if value is None:
        return UNKNOWN
    plain = not value or (unit in ("J", "W") and 1 <= abs(value) < 1e5)
    for prefix, size in zip(["P", "T", "G", "M", "k", "", "m", "µ", "n"], range(15, -10, -3), strict=True):
        if not plain and abs(value) >= 0.9995 * 10.0**size:
            return f"{digits(value / 10.0**size)} {prefix}{unit}"
    return f"{digits(value)} {unit}"


def watts(value: float | None) -> str:
    """Format a power."""
    return scaled(value, "W")


def percent(share: float | None) -> str:
    """Format a share from 0 to 1. Close to either end it gets a decimal."""
    if share is None:
        return UNKNOWN
    return f"{share:.1%}" if 0 < abs(share) < 0.0995 or 0.995 < share < 0.9995 else f"{share:.0%}"


def relative(error: float) -> str:
    """Format a relative error: as a percentage, or as a power of ten where it is tiny."""
    return percent(error) if error >= 0.001 else f"{error:.0e}".replace("e-0", "e-") if error else "0"


def joules(value: float | None) -> str:
    """Format an energy."""
    return scaled(value, "J")


def between(low: float, high: float, form: Callable[[float], str] = duration) -> str:
    """Format an interval. One that reaches down to nothing is given by its upper end."""
    return f"{form(low)} to {form(high)}" if low > 0 else f"up to {form(high)}"


def is_vague(value: float, low: float, high: float) -> bool:
    """Say whether a figure's interval is wider than the figure itself. Then only the interval is worth printing."""
    return high - low > abs(value)


def estimate(value: float, low: float, high: float, form: Callable[[float], str] = duration) -> str:
    """Format a figure with its interval in brackets, or the interval alone where the figure is vague."""
    interval = between(low, high, form)
    return interval if is_vague(value, low, high) else f"{form(value)} ({interval})"


def plus_minus(value: float, low: float, high: float, form: Callable[[float], str] = duration) -> str:
    """Do the same more briefly, with the wider side of the interval as a percentage."""
    side = max(high - value, value - low)
    if is_vague(value, value - side, value + side):
        return between(low, high, form)
    return f"{form(value)} ±{max(0.01, side / value):.0%}"


def megahertz(hz: float | None) -> str:
    """Format a clock rate."""
    return UNKNOWN if hz is None else f"{hz / 1e6:.0f} MHz"


def count(number: int, noun: str) -> str:
    """Format a number with its noun, in the singular or the plural."""
    if number == 1:
        return f"1 {noun}"
    if noun.endswith("y"):
        return f"{number:,} {noun[:-1]}ies"
    return f"{number:,} {noun}{'es' if noun.endswith(('ch', 'ss')) else 's'}"


# By the names under which findings and the page use them.
FORMATS: dict[str, Callable[[float | None], str]] = {
    "duration": duration,
    "percent": percent,
    "watts": watts,
    "joules": joules,
    "megahertz": megahertz,
    "bytes": lambda count: scaled(count, "B"),
}
