"""Checks the options of an analysis as the user gives them, and converts them to those that a run keeps."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import cast

import msgspec

from kpipe.analysis.attribution.classifier import read_categories
from kpipe.analysis.roofline.ceilings import ROOFS, calibration_for
from kpipe.analysis.roofline.formulas.own import read_formulas
from kpipe.core import dtypes, units
from kpipe.core.errors import KpipeError
from kpipe.core.options import AnalysisArguments, Calibration, Options, StoredOptions, as_list
from kpipe.core.paths import StrPath, config_folder
from kpipe.facts.model import GpuInfo
from kpipe.sources import numbers, power_columns
from kpipe.sources.reading import check_readable
from kpipe.store import calibrations

UNCUT = StoredOptions(ranges=[], start_ns=None, end_ns=None, gpus=[])
_LARGEST_OFFSET_S = 2e9  # a log whose clock began in 1970
_MOST_GPUS_IN_A_LOG = 1024


def _readable(path: StrPath) -> Path:
    check_readable(Path(path))
    return Path(path)


def _check_order(options: StoredOptions) -> None:
    start_ns, end_ns = options.get("start_ns"), options.get("end_ns")
    if start_ns is not None and end_ns is not None and start_ns >= end_ns:
        raise KpipeError("--start must be before --end")


def _cuts(given: AnalysisArguments) -> StoredOptions:
    changes = StoredOptions()
    if ranges := as_list(given.get("ranges")):
        changes["ranges"] = ranges
    if (start := given.get("start")) is not None:
        changes["start_ns"] = units.parse_time_ns(start, "--start")
    if (end := given.get("end")) is not None:
        changes["end_ns"] = units.parse_time_ns(end, "--end")
    if gpus := as_list(given.get("gpus"), ","):
        changes["gpus"] = gpus
    _check_order(changes)
    return changes


def _about_work(given: AnalysisArguments) -> StoredOptions:
    changes = StoredOptions()
    if dtype := given.get("dtype"):
        try:
            changes["dtype"] = dtypes.canonical_dtype(dtype)
        except ValueError as error:
            raise KpipeError(f"--dtype: {error}") from error
    if (causal := given.get("causal")) is not None:
        changes["causal"] = bool(causal)
    if peaks := given.get("peaks"):
        changes["peaks"] = calibrations.read_peaks(_readable(peaks), ROOFS)
    if categories := given.get("categories"):
        changes["categories"] = read_categories(_readable(categories))
    if formulas := given.get("formulas"):
        changes["formulas"] = read_formulas(_readable(formulas))
    return changes


def _about_steps(given: AnalysisArguments) -> StoredOptions:
    changes = StoredOptions()
    if (step := given.get("step")) is not None:
        changes["step"] = step or None  # an empty name hands the choice back to kpipe
    if (items := given.get("items")) is not None:
        if not 0 < items < math.inf:
            raise KpipeError("--items is the number of tokens, images or the like in one step, and must be more than 0")
        changes["items"] = float(items)
    return changes


def _checked_price(price: float, flag: str) -> float:
    if not 0 <= price < math.inf:
        raise KpipeError(f"{flag} is a price in any currency, and cannot be {price:g}")
    return float(price)


def _prices(given: AnalysisArguments) -> StoredOptions:
    """A price of 0 takes back one that the run had."""
    changes = StoredOptions()
    if (price := given.get("price_per_gpu_hour")) is not None:
        changes["price_per_gpu_hour"] = _checked_price(price, "--price-per-gpu-hour")
    if (price := given.get("price_per_kwh")) is not None:
        changes["price_per_kwh"] = _checked_price(price, "--price-per-kwh")
    return changes


def _about_reading(given: AnalysisArguments) -> StoredOptions:
    changes = StoredOptions()
    if (offset := given.get("power_offset")) is not None:
        if not math.isfinite(offset) or abs(offset) >= _LARGEST_OFFSET_S:
            raise KpipeError("--power-offset is in seconds, and out of range")
        changes["power_offset_s"] = float(offset)
    if (interval := given.get("power_interval")) is not None:
        if not 1e-4 <= interval <= 3600:
            raise KpipeError("--power-interval is in seconds, from 0.0001 to 3600")
        changes["power_interval_s"] = float(interval)
    if (count := given.get("power_gpus")) is not None:
        if not 1 <= count <= _MOST_GPUS_IN_A_LOG:
            raise KpipeError(f"--power-gpus is a number of GPUs, from 1 to {_MOST_GPUS_IN_A_LOG}")
        changes["power_gpus"] = int(count)
    if (columns := given.get("power_columns")) is not None:
        changes["power_columns"] = power_columns.parse_option(columns)
    if (number_format := given.get("number_format")) is not None:
        if number_format not in numbers.FORMATS:
            raise KpipeError(f"--number-format is the decimal mark, point or comma, not {number_format!r}")
        changes["number_format"] = number_format
    return changes


def option_changes(given: AnalysisArguments) -> StoredOptions:
    """Return the fields of Options that the user set."""
    return _cuts(given) | _about_work(given) | _about_steps(given) | _prices(given) | _about_reading(given)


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
    return cast(StoredOptions, asdict(replace(options, calibrations=used)))
