"""Findings: what the user should know about a run, each with its remedy.

Every finding is declared in queries/findings/catalogue.toml, which holds its severity and its words. Python code and
SQL queries name an entry and give the values for its placeholders. The failures that nsys, ncu and NVML report are
declared beside it, in failures.toml, and their codes can be a finding's code too.
"""

import string
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any, Literal

from kpipe.core import units
from kpipe.core.text import shortened

_LONGEST_VALUE = 1000  # a range's name can be of any length
Severity = Literal["info", "warning", "error"]


@dataclass(frozen=True)
class Finding:
    """A row of the `findings` table."""

    code: str
    severity: Severity
    message: str
    remedy: str = ""
    gpu: int | None = None
    at_stake_ns: int | None = None


@dataclass(frozen=True)
class Declaration:
    """An entry of catalogue.toml, whose header describes the fields."""

    code: str
    severity: Severity
    when: str
    message: str | list[str]
    remedy: str | list[str] = ""
    routine: bool = False
    remedy_in: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Failure:
    """An entry of failures.toml, whose header describes the fields."""

    cause: str
    remedy: str
    match: list[str] = field(default_factory=list)
    unless: str | None = None
    is_general: bool = False
    role: Literal["cause", "consequence", "harmless"] = "cause"
    where: dict[str, str] = field(default_factory=dict)
    where_as: str | None = None
    where_first: bool = False


def _entries(file_name: str) -> dict[str, Any]:
    return tomllib.loads((files("kpipe.queries") / "findings" / file_name).read_text("utf-8"))


@cache
def catalogue() -> dict[str, Declaration]:
    """Return the declared findings by name. An entry's code is its name, unless it gives another."""
    return {name: Declaration(**({"code": name} | entry)) for name, entry in _entries("catalogue.toml").items()}


@cache
def failures() -> dict[str, Failure]:
    """Return the known failures of the tools by code, in the order in which they claim a line of a log."""
    return {code: Failure(**entry) for code, entry in _entries("failures.toml").items()}


def codes() -> set[str]:
    """Return every code that a finding can have."""
    return {entry.code for entry in catalogue().values() if "{" not in entry.code} | failures().keys()


def routine_codes() -> set[str]:
    """Return the codes of the notes that most runs have."""
    return {entry.code for entry in catalogue().values() if entry.routine}


class _Formatter(string.Formatter):
    """Adds kpipe's units to Python's format specifications, as in {lost_ns:duration} and {n:count launch}."""

    def format_field(self, value: Any, format_spec: str) -> str:
        kind, _, noun = format_spec.partition(" ")
        if kind == "count":
            return units.count(int(value), noun)
        if kind in units.FORMATS:
            return units.FORMATS[kind](value)
        return shortened(format(value, format_spec), _LONGEST_VALUE)


def _fill(template: str | list[str], values: Mapping[str, object]) -> str:
    """Fill a template's placeholders. Of a list of parts, those that mention an unknown value are left out."""
    formatter = _Formatter()
    if isinstance(template, str):
        return formatter.format(template, **values)
    filled = []
    for part in template:
        mentioned = [name for _, name, _, _ in formatter.parse(part) if name]
        if all(values[name] is not None for name in mentioned):
            filled.append(formatter.format(part, **values))
    return "".join(filled)


def finding(name: str, /, *, gpu: int | None = None, at_stake_ns: float | None = None, **values: Any) -> Finding:
    """Make the finding that the catalogue declares under `name`, with these values in its words."""
    declared = catalogue()[name]
    values["at_stake_ns"] = at_stake_ns
    if "steady_steps" in values:
        steps, cost_ns = values["steady_steps"], values.get("cost_ns", at_stake_ns) or 0
        values["cost"] = f"{units.duration(cost_ns / (steps or 1))} {'a step' if steps else 'in the whole run'}"
    code = _fill(declared.code, values)
    if code not in codes():
        raise KeyError(f"the finding code {code!r} is not declared")
    message = _fill(declared.message, values)
    remedy = _fill(declared.remedy_in.get(str(values.get("framework")), declared.remedy), values)
    return Finding(code, declared.severity, message, remedy, gpu, None if at_stake_ns is None else round(at_stake_ns))
