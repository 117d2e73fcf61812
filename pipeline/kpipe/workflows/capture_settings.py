"""What a capture was asked for, and what its steps report. Both travel as JSON when the GPU is elsewhere."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from kpipe.errors import Finding, Severity
from kpipe.launchers import nsys


@dataclass(frozen=True)
class Settings:
    command: list[str]
    output: str | None
    on: str | None
    report: bool
    with_counters: bool
    with_power: bool
    require: list[str]
    gpus: list[str]
    kernels: list[str]
    cover: float
    counter_budget_s: float
    bounds: nsys.Bounds
    shapes: bool
    build: str | None
    timeout_s: float | None
    nsys_args: list[str]
    ncu_args: list[str]
    analysis: dict[str, Any]  # fields of Options
    power_limits: list[float]  # of the whole sweep
    power_limit_w: float | None = None  # of this run

    @classmethod
    def of(cls, sent: dict[str, Any]) -> "Settings":
        sent["bounds"] = nsys.Bounds(**sent["bounds"])
        return cls(**sent)

    @property
    def name(self) -> str:
        """After the script or module, not the interpreter or launcher."""
        words = self.command
        script = next((Path(word).stem for word in words if word.endswith((".py", ".sh", ".jl"))), None)
        module = words[words.index("-m") + 1].rpartition(".")[2] if "-m" in words[:3] and words[-1] != "-m" else None
        return module or script or Path(words[0]).name


@dataclass(frozen=True)
class CounterOrder:
    """What the ncu pass is to profile."""

    filters: list[Any]  # options, each a sequence of words
    chip: str | None
    launches: int | None  # None where the user's own filters decide
    reached_s: float  # when, in the trace, the last of them ran


@dataclass
class Notes:
    """What one step adds to run.json."""

    findings: list[dict[str, Any]] = field(default_factory=list)
    passes: list[dict[str, Any]] = field(default_factory=list)
    tools: dict[str, str] = field(default_factory=dict)
    gpus: list[str] = field(default_factory=list)
    exit_status: int = 0

    def add(self, code: str, severity: Severity, message: str, remedy: str = "") -> None:
        self.findings.append(asdict(Finding(code, severity, message, remedy)))
