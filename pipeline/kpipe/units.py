"""Quantities as people write and read them."""

import re

from kpipe.errors import KpipeError

UNKNOWN = "–"
_TIME_NS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9, "": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}


def parse_time_ns(value: str | float, flag: str) -> int:
    """Seconds, or text with a unit such as 250ms."""
    found = re.fullmatch(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?)\s*(ns|[uµm]?s|m|h|)\s*", str(value))
    if not found or abs(nanoseconds := float(found[1]) * _TIME_NS[found[2]]) > 2**62:
        raise KpipeError(f"{flag} {value!r} is no time: write seconds, or a number with ns, us, ms, s, m or h")
    return round(nanoseconds)


def _digits(value: float) -> str:
    size = abs(value)
    return f"{value:,.0f}" if size >= 99.95 or not size else f"{value:.1f}" if size >= 9.995 else f"{value:.2f}"


def duration(ns: float | None) -> str:
    if ns is None:
        return UNKNOWN
    for unit, size in ("s", 1e9), ("ms", 1e6), ("µs", 1e3):
        if abs(ns) >= size * 0.9995:
            return f"{_digits(ns / size)} {unit}"
    return f"{ns:.0f} ns"


def scaled(value: float | None, unit: str) -> str:
    """With an SI prefix. Joules and watts stay unprefixed up to 100,000, as people compare them that way."""
    if value is None:
        return UNKNOWN
    plain = not value or (unit in ("J", "W") and 1 <= abs(value) < 1e5)
    for prefix, size in zip(["P", "T", "G", "M", "k", "", "m", "µ", "n"], range(15, -10, -3), strict=True):
        if not plain and abs(value) >= 0.9995 * 10.0**size:
            return f"{_digits(value / 10.0**size)} {prefix}{unit}"
    return f"{_digits(value)} {unit}"


def watts(value: float | None) -> str:
    return scaled(value, "W")


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    return f"{share:.1%}" if 0 < abs(share) < 0.0995 or 0.995 < share < 0.9995 else f"{share:.0%}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith(("ch", "ss")) else "s")
