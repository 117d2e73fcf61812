"""Finds out which of the GPUs that the inputs mention are the same physical GPU.

A UUID decides where both inputs have one, and else the host and the PCI address. A power log may have only
nvidia-smi's index, and ncu says no more than the GPU's model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace

from kpipe.analysis.merge.rival_logs import are_rivals
from kpipe.analysis.roofline.datasheets import architecture_of, datasheet_of
from kpipe.core.errors import CutError, KpipeError
from kpipe.core.findings import Finding, finding
from kpipe.engine.declarations import Table
from kpipe.facts.model import Facts, GpuInfo, InputKind

Sighting = tuple[int, int]  # an input's number, and the index of a GPU among that input's
_MOST_DIGITS = 3  # in --gpus, more digits than this are the start of a UUID
_MOST_LISTED = 8


@dataclass
class RunGpu(GpuInfo):
    """A GPU as the run numbers them, with all that its inputs know of it."""

    gpu: int = 0
    host: str | None = None
    chosen: bool = True  # whether --gpus keeps it
    shares_memory: bool = False  # with the CPU, as on a Jetson

    @property
    def model(self) -> tuple[str | None, str | None, int | None]:
        """What GPUs of one model have in common. The SM count tells a MIG slice from the whole."""
        return self.name, self.compute_capability, self.sm_count


GPUS = Table("_gpus", RunGpu)


@dataclass
class PhysicalGpu:
    """One GPU, and the inputs that have mentioned it so far."""

    info: GpuInfo
    host: str | None
    sightings: list[Sighting]

    def is_in(self, input_number: int) -> bool:
        """Say whether an input mentions it."""
        return any(number == input_number for number, _ in self.sightings)

    def is_same(self, other: GpuInfo, host: str | None = None) -> bool | None:
        """Say whether `other` is this GPU, or return None if nothing that identifies a GPU is known of both."""
        if self.info.uuid and other.uuid:
            return self.info.uuid == other.uuid
        if self.host and host and self.host != host:
            return False
        if self.info.bus and other.bus:
            return self.info.bus == other.bus
        return None

    def may_be_model_of(self, other: GpuInfo) -> bool:
        """Say whether nothing that is known of both makes `other` a GPU of another model."""
        pairs = [
            (getattr(self.info, name), getattr(other, name)) for name in ("name", "compute_capability", "sm_count")
        ]
        return all(ours == theirs for ours, theirs in pairs if ours and theirs)


class _Unifier:
    """Adds the inputs' GPUs to the run's, one kind of input after another."""

    def __init__(self, inputs: Sequence[Facts], findings: list[Finding]) -> None:
        self.gpus: list[PhysicalGpu] = []
        self._inputs = inputs
        self._findings = findings
        self._is_traced = any(facts.count("activities") for facts in inputs)

    def _mentioned_by(self, kind: InputKind) -> Iterator[tuple[Sighting, Facts, GpuInfo]]:
        for number, facts in enumerate(self._inputs):
            if facts.kind == kind:
                for index, info in enumerate(facts.gpus):
                    yield (number, index), facts, info

    def _add(self, sighting: Sighting, known: PhysicalGpu | None) -> None:
        """Add what an input knows of a GPU to the one that is `known`, or else as a new GPU."""
        facts = self._inputs[sighting[0]]
        info = facts.gpus[sighting[1]]
        if known is None:
            self.gpus.append(PhysicalGpu(replace(info), facts.host, [sighting]))
            return
        known.sightings.append(sighting)
        for field in fields(GpuInfo):
            if getattr(known.info, field.name) is None:
                setattr(known.info, field.name, getattr(info, field.name))

    def add_traces(self, firsts: Sequence[int]) -> None:
        for sighting, facts, info in self._mentioned_by("trace"):
            was_hidden_from_cuda = info.ordinal is None and info.bus is not None and facts.count("activities")
            if not was_hidden_from_cuda:
                in_first_cycle = firsts[sighting[0]], sighting[1]
                known = (gpu for gpu in self.gpus if gpu.is_same(info, facts.host) or in_first_cycle in gpu.sightings)
                self._add(sighting, next(known, None))
        self.gpus.sort(key=lambda gpu: (gpu.host or "", gpu.info.bus or "", gpu.info.ordinal or 0))

    def add_benchmarks(self) -> None:
        for sighting, _, info in self._mentioned_by("benchmarks"):
            self._add(sighting, next((gpu for gpu in self.gpus if gpu.is_same(info)), None))

    def add_snapshots(self) -> None:
        """Beside a trace, a snapshot belongs to one of its ranks, and adds no GPU."""
        for sighting, _, _ in () if self._is_traced else self._mentioned_by("memory"):
            self._add(sighting, None)

    def add_replays(self) -> None:
        """A replay belongs to the very GPU that ran it, or else to a run's only one, if nothing says that it is
        another.
        """
        for sighting, facts, info in self._mentioned_by("replay"):
            known = [gpu for gpu in self.gpus if gpu.is_same(info)]
            known = known or [gpu for gpu in self.gpus if len(self.gpus) == 1 and gpu.is_same(info) is None]
            if known:
                self._add(sighting, known[0])
            else:
                self._findings.append(finding("replay_of_other_gpu", input=facts.label))

    def _index(self, gpu: PhysicalGpu, logged: int) -> int | None:
        """Return nvidia-smi's number for a GPU. That is CUDA's, if the process saw as many GPUs as a log has."""
        saw_all = self._inputs[gpu.sightings[0][0]].visible_gpus == logged
        return gpu.info.ordinal if gpu.info.index is None and saw_all else gpu.info.index

    def _rival_log(self, gpu: PhysicalGpu, sighting: Sighting) -> str | None:
        """Return the name of a log that a GPU already has, if the one in `sighting` must be another GPU's."""
        new = self._inputs[sighting[0]]
        for number, index in gpu.sightings:
            old = self._inputs[number]
            is_named = old.gpus[index].uuid and new.gpus[sighting[1]].uuid
            if old.kind == "power" and not is_named and are_rivals(old, index, new, sighting[1]):
                return old.label
        return None

    def _logged_gpu(self, input_number: int, info: GpuInfo) -> PhysicalGpu | None:
        """Return the one GPU that a power log can mean, if there is just one."""
        others = [gpu for gpu in self.gpus if not gpu.is_in(input_number)]
        candidates = [gpu for gpu in others if gpu.is_same(info)]
        if not candidates:
            candidates = [gpu for gpu in others if gpu.is_same(info) is None]
            if len(candidates) > 1 or len(self._inputs[input_number].gpus) > 1:
                indices = [self._index(gpu, len(self._inputs[input_number].gpus)) for gpu in candidates]
                candidates = [
                    gpu
                    for gpu, index in zip(candidates, indices, strict=True)
                    if info.index is not None and index == info.index
                ]
        return candidates[0] if len(candidates) == 1 else None

    def add_power_logs(self) -> None:
        assumed = []  # the logs that only a number ties to an earlier one
        rivals = []  # the pairs of logs that only their times tell apart
        for sighting, facts, info in self._mentioned_by("power"):
            known = self._logged_gpu(sighting[0], info)
            if known and (rival := self._rival_log(known, sighting)):
                known = None
                rivals.append(f"{rival} and {facts.label}")
            if known and not info.uuid and not self._is_traced:
                assumed.append(facts.label)
            if known or not self._is_traced:
                self._add(sighting, known)
        if rivals and self._is_traced:
            raise KpipeError(
                f"{rivals[0]} have other readings for the same time, and no UUID says which is the traced GPU's. "
                "Give only that one, or log with `uuid` in --query-gpu."
            )
        if rivals:
            self._findings.append(finding("logs_of_several_hosts", inputs=rivals[0]))
        if assumed:
            self._findings.append(finding("logs_of_one_host", input=assumed[0]))
        for number, facts in enumerate(self._inputs):
            if facts.kind == "power" and not any(gpu.is_in(number) for gpu in self.gpus):
                logged = ", ".join(info.uuid or f"GPU {info.index}" for info in facts.gpus[:_MOST_LISTED])
                self._findings.append(finding("power_other_card", input=facts.label, logged=logged))

    def add_counters(self) -> None:
        for sighting, facts, info in self._mentioned_by("counters"):
            alike = [gpu for gpu in self.gpus if gpu.may_be_model_of(info)]
            known = min(alike, key=lambda gpu: gpu.info.ordinal != info.ordinal, default=None)
            if not self._is_traced:
                is_taken = known and known.is_in(sighting[0])
                self._add(sighting, None if is_taken else known)
            elif known:
                self._add(sighting, known)
            else:
                self._findings.append(finding("counters_other_card", input=facts.label))


def unify(inputs: Sequence[Facts], firsts: Sequence[int], findings: list[Finding]) -> list[PhysicalGpu]:
    """Return the run's GPUs. With a trace they are those that it has work on, since a log may cover a whole node."""
    unifier = _Unifier(inputs, findings)
    unifier.add_traces(firsts)
    unifier.add_benchmarks()
    unifier.add_snapshots()
    unifier.add_power_logs()
    unifier.add_replays()
    unifier.add_counters()
    return unifier.gpus


def _is_number(name: str) -> bool:
    return name.isdigit() and len(name) <= _MOST_DIGITS


def _is_named(gpu: RunGpu, name: str) -> bool:
    if _is_number(name):
        return str(gpu.gpu) == name
    return (gpu.uuid or "").lower().startswith("gpu-" + name.lower().removeprefix("gpu-"))


def describe(gpus: Sequence[PhysicalGpu], wanted: Sequence[str], findings: list[Finding]) -> list[RunGpu]:
    """Number the GPUs, and mark those that --gpus names by their number or by the start of their UUID."""
    rows = [RunGpu(**vars(gpu.info), gpu=number, host=gpu.host) for number, gpu in enumerate(gpus)]
    for row in rows:
        if (architecture := architecture_of(row.compute_capability)) and architecture.shares_memory:
            row.shares_memory, row.dram_bytes_per_s = True, None  # what such a GPU reports is wrong
        if sheet := datasheet_of(row):
            row.l2_bytes, row.sm_count = row.l2_bytes or sheet.cache_mib << 20, sheet.sm_count
        row.chosen = not wanted or any(_is_named(row, name) for name in wanted)
    unmatched = [name for name in wanted if not any(_is_named(row, name) for row in rows)]
    # A capture names its GPUs by UUID before it knows which of them the workload will use.
    if rows and (not any(row.chosen for row in rows) or any(map(_is_number, unmatched))):
        known = "; ".join(f"{row.gpu}: {row.uuid or row.name}" for row in rows)
        raise CutError(f"--gpus {','.join(unmatched)} names no GPU of this run, which has {known}", ["gpus"])
    if rows and unmatched:
        findings.append(finding("gpu_unused", names=", ".join(unmatched)))
    return rows
