"""Combines the options that the user gives with those that a run has kept."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import msgspec

from kpipe.analysis.attribution.classifier import read_categories
from kpipe.analysis.roofline.ceilings import ROOFS, calibration_for
from kpipe.analysis.roofline.formulas.own import read_formulas
from kpipe.core.errors import KpipeError
from kpipe.core.keywords import checked
from kpipe.core.options import Calibration, Options, StoredOptions
from kpipe.core.paths import config_folder
from kpipe.facts.model import GpuInfo
from kpipe.sources.reading import check_readable
from kpipe.store import calibrations

UNCUT: StoredOptions = {"ranges": [], "start_ns": None, "end_ns": None, "gpus": []}


def read_own_file(flag: str, path: Path) -> object:
    """Read the file that --peaks, --categories or --formulas names."""
    check_readable(path)
    if flag == "--peaks":
        return calibrations.read_peaks(path, ROOFS)
    return read_categories(path) if flag == "--categories" else read_formulas(path)


def _check_order(options: StoredOptions) -> None:
    start_ns, end_ns = options.get("start_ns"), options.get("end_ns")
    if start_ns is not None and end_ns is not None and start_ns >= end_ns:
        raise KpipeError("--start must be before --end")


def option_changes(given: Mapping[str, Any], keywords: type) -> StoredOptions:
    """Return the fields of Options that the user set. An empty list changes nothing."""
    kept = {each.name for each in fields(Options)}
    changes = {name: value for name, value in checked(keywords, given).items() if name in kept and value != []}
    _check_order(changes)
    return changes


def resolve(stored: StoredOptions, changes: StoredOptions) -> Options:
    """Return the options for one analysis: the run's, then the changes, then the user's own files."""
    _check_order(stored | changes)
    options = msgspec.convert(stored | changes, Options)
    own_categories = config_folder() / "categories.toml"
    if not options.categories and own_categories.exists():
        options = replace(options, categories=read_categories(own_categories))
    # The run's own copy comes first, so that it reads the same on a machine with another calibration.
    return replace(options, calibrations=options.calibrations + calibrations.saved())


def to_keep(options: Options, gpus: Sequence[GpuInfo]) -> StoredOptions:
    """Return the options as the run stores them. Of the calibrations, it keeps only those that it used."""
    used: list[Calibration] = []
    for gpu in gpus:
        calibration = calibration_for(gpu, options.calibrations)
        if calibration and calibration not in used:
            used.append(calibration)
    return asdict(replace(options, calibrations=used))
