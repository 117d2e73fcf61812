"""Looks a GPU up in datasheets.toml, by its architecture and by its name."""

import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from kpipe.facts.model import GpuInfo


class Architecture(msgspec.Struct, forbid_unknown_fields=True):
    """What the GPUs of some compute capabilities have in common."""

    capabilities: list[str]
    per_sm: dict[str, int]
    source: str
    shares_memory: bool = False
    dram_gb_per_s: dict[str, float] = {}


class Variant(msgspec.Struct, forbid_unknown_fields=True):
    """The models of an architecture that run some pipes more slowly, or lack them."""

    capabilities: list[str]
    names: str
    per_sm: dict[str, int]
    source: str
    is_rare: bool = False


class Datasheet(msgspec.Struct, forbid_unknown_fields=True):
    """What the maker publishes of one model of GPU."""

    names: list[str]
    sm_count: int
    dram_gb_per_s: float
    cache_mib: int
    source: str
    clock_mhz: float | None = None
    teraflops: dict[str, float] = {}
    host_link_gb_per_s: float | None = None


class _File(msgspec.Struct):
    architecture: list[Architecture]
    variant: list[Variant]
    gpu: list[Datasheet]


@cache
def _file() -> _File:
    return msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=_File)


def architecture_of(capability: str | None) -> Architecture | None:
    """Return the architecture with this compute capability, if it is known."""
    return next((each for each in _file().architecture if capability in each.capabilities), None)


def rates_per_sm(capability: str | None, name: str | None) -> dict[str, int]:
    """Return one SM's FLOPs a cycle on each pipe for which they are known."""
    architecture = architecture_of(capability)
    rates = dict(architecture.per_sm) if architecture else {}
    for variant in (each for each in _file().variant if capability in each.capabilities):
        if not name and not variant.is_rare:  # so it may or may not be this variant
            rates |= dict.fromkeys(variant.per_sm, 0)
        elif name and re.search(variant.names, name):
            rates |= variant.per_sm
            break
    return {pipe: rate for pipe, rate in rates.items() if rate}


def datasheet_of(gpu: "GpuInfo") -> Datasheet | None:
    """Return a GPU's datasheet. The SM count, where an input has it, tells a MIG slice from the whole."""
    named = (sheet for sheet in _file().gpu if gpu.name in sheet.names)
    return next((sheet for sheet in named if gpu.sm_count in (None, sheet.sm_count)), None)


def architecture_peaks(
    capability: str | None, sm_count: int | None, clock_hz: float | None, name: str | None = None
) -> dict[str, float]:
    """Return the FLOPs a second of each pipe that such a GPU is known to have."""
    if not sm_count or not clock_hz:
        return {}
    return {pipe: rate * sm_count * clock_hz for pipe, rate in rates_per_sm(capability, name).items()}
