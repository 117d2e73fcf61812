"""What a capture was asked for, and what its passes report. Both travel as JSON when the GPU is elsewhere."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kpipe.core.findings import finding
from kpipe.core.options import StoredOptions
from kpipe.launchers import nsys
from kpipe.store.manifest import FindingEntry, PassEntry, finding_entry


@dataclass(frozen=True)
class Settings:
    """The options of one capture, checked and in base units. Of a part that may be None, kpipe decides."""

    command: list[str]
    analysis: StoredOptions
    bounds: nsys.Bounds
    power_limits: list[float]  # of the whole sweep
    with_counters: bool | None
    with_operators: bool
    may_name_again: bool  # whether a second start may record the names that the real run could not
    with_replay: bool | None
    with_power: bool
    report: bool
    cover: float
    shapes: bool
    in_place: bool
    stop: bool
    whole: bool
    keep_report: bool
    output: str | None = None
    on: str | None = None
    build: str | None = None
    counter_budget_s: float | None = None
    timeout_s: float | None = None
    budget_s: float | None = None  # for the trials of `kpipe tune`
    send: list[str] = field(default_factory=list)
    require: list[str] = field(default_factory=list)
    gpus: list[str] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)
    nsys_args: list[str] = field(default_factory=list)
    ncu_args: list[str] = field(default_factory=list)
    power_limit_w: float | None = None  # of this run

    @classmethod
    def from_json(cls, text: bytes) -> "Settings":
        """Read settings that were sent as JSON."""
        fields = json.loads(text)
        fields["bounds"] = nsys.Bounds(**fields["bounds"])
        return cls(**fields)

    @property
    def name(self) -> str:
        """A name for the run, after the script or module rather than the interpreter or launcher."""
        words = self.command
        if "-m" in words[:3] and words[-1] != "-m":
            return words[words.index("-m") + 1].rpartition(".")[2]
        scripts = (Path(word).stem for word in words if word.endswith((".py", ".sh", ".jl")) and " --" not in word)
        return next(scripts, Path(words[0]).name)

    @property
    def is_real(self) -> bool:
        """Whether this capture is the program's one real run. Of a sweep's only the first is, and tuning has none."""
        return not self.is_tuning and (not self.power_limits or self.power_limit_w in (None, self.power_limits[0]))

    @property
    def is_tuning(self) -> bool:
        """Whether changes are tried after the trace."""
        return self.budget_s is not None

    @property
    def is_bounded(self) -> bool:
        """Whether the user has said which part of the program nsys records."""
        return self.bounds != nsys.Bounds() or nsys.has_own_bounds(self.nsys_args)

    @property
    def names_real_run(self) -> bool:
        """Whether the real run records names. That would spoil a bounded trace, and clash with --shapes."""
        return self.with_operators and not self.is_bounded and not self.shapes


@dataclass
class Hints:
    """What the earlier steps of a capture have learnt on the GPU's machine, for the plans of the later ones."""

    sandbox_obstacle: str | None = None  # why no sandbox can be made
    ncu_filters_ranges: bool = True  # whether that ncu's NVTX filter can be relied on
    steps_seen: int | None = None  # by the hook
    # The folders of packages of the Pythons that have PyTorch and did not load the hook
    unhooked_sites: list[str] = field(default_factory=list)


@dataclass
class PassResult:
    """What one step of a capture adds to run.json, and to the fields of Hints."""

    findings: list[FindingEntry] = field(default_factory=list)
    passes: list[PassEntry] = field(default_factory=list)
    tools: dict[str, str] = field(default_factory=dict)
    options: StoredOptions = field(default_factory=dict)
    exit_status: int = 0
    hints: dict[str, Any] = field(default_factory=dict)
    is_possible: bool = True  # of a pass that was checked

    def report(self, name: str, **values: Any) -> None:
        """Add the finding that the catalogue declares under this name."""
        self.findings.append(finding_entry(finding(name, **values)))
