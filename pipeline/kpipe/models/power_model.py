"""The counter model: a kernel's power above idle is a sum over the parts of the card, each by how busy it is."""

import json
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from kpipe.models.ceilings import ISSUES_PER_SM, calibration_for

FEATURES = ["dram", "l2", "l1", "issue", "fp32", "fp16", "fp64", "tensor"]
_BYTES_PER_SM = {"l2": 32, "l1": 128}  # a cycle: the unit of use, which need not be the true peak
# The model's relative error for one kernel's power above idle (docs/energy.md), and what we allow on other cards.
_ERROR_CALIBRATED = 0.13
_ERROR_SCALED = 0.25


@dataclass(frozen=True)
class PowerModel:
    watts: dict[str, float]  # at full use of each feature
    idle_w: float
    limit_w: float
    error: float
    source: str

    def joules(self, work: dict[str, float], peaks: dict[str, float]) -> float:
        """Above idle, for this work; NaN if too little is known of it or of the card."""
        busy = busy_seconds(work, peaks)
        return sum(self.watts[name] * s for name, s in zip(FEATURES, busy, strict=True)) if busy else math.nan


@cache
def shipped() -> list[dict[str, Any]]:
    """What `kpipe calibrate` measured on our cards. The first stands in for cards of other models."""
    measured: list[dict[str, Any]] = json.loads(Path(__file__).with_name("power_defaults.json").read_text())
    return measured


def model_for(card: dict[str, Any], calibrations: list[dict[str, Any]], limit_w: float) -> PowerModel:
    for source, known in ("calibration", calibrations), ("default", shipped()):
        if (found := calibration_for(card, known)) and found.get("power"):
            return PowerModel(
                found["power"], found["idle_w"], found["power_limit_w"] or limit_w, _ERROR_CALIBRATED, source
            )
    reference = shipped()[0]
    scale = limit_w / reference["power_limit_w"]
    watts = {feature: scale * value for feature, value in reference["power"].items()}
    return PowerModel(watts, scale * reference["idle_w"], limit_w, _ERROR_SCALED, "scaled default")


def busy_seconds(work: dict[str, float], peaks: dict[str, float]) -> list[float] | None:
    """How long each feature would be fully busy with this work, which is given by roof as the peaks are."""
    if not {"dram", "issue"} <= peaks.keys() & work.keys():
        return None
    cycles = peaks["issue"] / ISSUES_PER_SM
    peaks = peaks | {level: size * cycles for level, size in _BYTES_PER_SM.items()}
    work = {"l2": work["dram"], "l1": work["dram"]} | work
    seconds = dict.fromkeys(FEATURES, 0.0)
    for roof, amount in work.items():
        if amount and roof not in peaks:
            return None
        seconds["tensor" if roof.startswith("tensor") else roof] += amount and amount / peaks[roof]
    return list(seconds.values())
