"""Works out what one profiled launch did, from whichever of ncu's metrics were collected.

FLOPs are counted by pipe. The plain pipes have a counter for each kind of instruction, and the tensor cores count
operations directly. A set of metrics that leaves out a pipe which the kernel uses gives no FLOPs at all, since too few
would put it far below its roof.
"""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from kpipe.analysis.attribution.classifier import classify
from kpipe.analysis.merge.kernels import RESOLVED_PROFILES
from kpipe.engine.context import Context

TENSOR_METRIC = re.compile(
    r"sm(?:sp)?__ops_path_tensor_(?:op_(?P<op>[a-z]+)_)?src_(?P<source>[a-z0-9_]+?)(?:_dst_(?P<target>[a-z0-9]+))?"
    r"(?:_sparsity_(?P<sparsity>on|off))?"
)
# Some chips count several types together. They share a peak, so the commonest of them names the pipe.
_SHARED_COUNTERS = {"fp16_bf16_tf32": "fp16", "fp4_fp6_fp8": "fp8", "fp4_fp6": "fp6"}
# FLOPs an instruction. Half-precision instructions work on pairs, as do Blackwell's packed fp32 ones.
_INSTRUCTIONS = {
    "fp64": {"dadd": 1, "dmul": 1, "dfma": 2},
    "fp32": {"fadd": 1, "fmul": 1, "ffma": 2, "fadd2": 2, "fmul2": 2, "ffma2": 4},
    "fp16": {"hadd": 2, "hmul": 2, "hfma": 4},
}
_FMA = {"fp64": "dfma", "fp32": "ffma", "fp16": "hfma"}
_SECTOR_BYTES = 32
_CONSTANT_LOADS_PER_THREAD = 16  # up to this many fp16 FLOPs a thread may be no arithmetic at all
_TENSOR_ACTIVE_PERCENT = 0.5
_FULL_SET_OF_TENSOR_PIPES = 4  # with this many counted and all at zero, a kernel surely uses none
_SMALLEST_USABLE_PERCENT = 5  # a smaller one is printed with too few digits to divide by
WANTED = (
    r"^(gpu__time_duration|gpu__dram_throughput|dram__|launch__thread_count|lts__t_(bytes|sectors)\.|l1tex__t_(bytes|"
    r"sectors)\.|(sm|smsp|gpc)__(cycles_elapsed|inst_executed\.|ops_path|sass_thread_inst_executed_op_[fdh]|pipe_tensor))"
)


@dataclass
class Work:
    """What a launch does. None means unknown."""

    source: str | None = None
    pipe_flops: dict[str, float] = field(default_factory=dict)
    flops: float | None = None
    dram_bytes: float | None = None
    l2_bytes: float | None = None
    l1_bytes: float | None = None
    instructions: float | None = None
    operator: str | None = None
    ncu_ns: float | None = None
    ncu_clock_hz: float | None = None


@lru_cache(maxsize=16)
def _tensor_counters(metrics: tuple[str, ...]) -> dict[str, list[re.Match[str]]]:
    """Return the tensor counters among these metrics, by pipe."""
    found: dict[str, list[re.Match[str]]] = {}
    for counter in sorted({metric.partition(".")[0] for metric in metrics if "ops_path" in metric}):
        parts = TENSOR_METRIC.fullmatch(counter)
        if parts and "realtime" not in counter:
            pipe = "tensor_" + _SHARED_COUNTERS.get(parts["source"], parts["source"])
            found.setdefault(pipe, []).append(parts)
    return found


class Metrics:
    """The values of one profile, by the name of their metric."""

    def __init__(self, values: dict[str, float]) -> None:
        self.values = values
        self.duration_ns = self.first("gpu__time_duration.sum", "gpu__time_duration.avg")
        self.clock_hz = self.first(*(f"{unit}__cycles_elapsed.avg.per_second" for unit in ("sm", "smsp", "gpc")))
        self._cycles = self.first("smsp__cycles_elapsed.avg", "sm__cycles_elapsed.avg")
        if self._cycles is None and self.clock_hz and self.duration_ns:
            self._cycles = self.clock_hz * self.duration_ns / 1e9

    def first(self, *metrics: str) -> float | None:
        """Return the value of the first of these metrics that was collected."""
        return next((self.values[metric] for metric in metrics if metric in self.values), None)

    def total(self, *counters: str) -> float | None:
        """Return a counter's sum over the launch, under any of its names. Sections often store only its rate."""
        seconds = self.duration_ns and self.duration_ns / 1e9
        for suffix, factor in (".sum", 1.0), (".sum.per_cycle_elapsed", self._cycles), (".sum.per_second", seconds):
            value = self.first(*(counter + suffix for counter in counters))
            if value is not None and value >= 0 and factor:
                return value * factor
        return None

    def instructions(self, opcode: str) -> float | None:
        """Return how often threads executed an instruction."""
        return self.total(*(f"{unit}__sass_thread_inst_executed_op_{opcode}_pred_on" for unit in ("smsp", "sm")))

    def dram_bytes(self) -> float | None:
        """Return the bytes read from and written to DRAM."""
        read, written = (self.total(f"dram__bytes_{way}", f"dram__bytes_op_{way}") for way in ("read", "write"))
        return self.total("dram__bytes") if read is None or written is None else read + written

    def cache_bytes(self, unit: str) -> float | None:
        """Return the bytes through a cache, which ncu calls lts (L2) or l1tex (L1)."""
        size, sectors = self.total(f"{unit}__t_bytes"), self.total(f"{unit}__t_sectors")
        return sectors * _SECTOR_BYTES if size is None and sectors is not None else size

    def tensor_counters(self) -> dict[str, list[re.Match[str]]]:
        """Return the tensor counters that were collected, by pipe."""
        return _tensor_counters(tuple(self.values))

    def _tensor_flops(self) -> dict[str, float]:
        """Return FLOPs by pipe. Counters by instruction, sparsity or result type are parts of broader ones, so each
        level is summed by itself.
        """
        flops = {}
        for pipe, counters in self.tensor_counters().items():
            levels: dict[tuple[bool, ...], float] = {}
            for parts in counters:
                count = self.total(parts[0])
                if count is not None:
                    has_total = (parts["source"], None) in {(other["source"], other["target"]) for other in counters}
                    level = (
                        bool(parts["op"]),
                        bool(parts["sparsity"]),
                        "smsp" in parts[0],
                        has_total and bool(parts["target"]),
                    )
                    levels[level] = levels.get(level, 0) + count
            if levels:
                flops[pipe] = max(levels.values())
        return flops

    def _plain_flops(self, name: str) -> dict[str, float]:
        flops = {}
        for pipe, opcodes in _INSTRUCTIONS.items():
            counts = {opcode: self.instructions(opcode) for opcode in opcodes}
            if counts[_FMA[pipe]] is not None:
                flops[pipe] = sum((count or 0) * opcodes[opcode] for opcode, count in counts.items())
        # The compiler loads a few constants for each thread with a half-precision FMA. That is no arithmetic.
        threads = self.values.get("launch__thread_count", 0)
        if (
            0 < flops.get("fp16", 0) <= _CONSTANT_LOADS_PER_THREAD * threads
            and not self.instructions("hmul")
            and classify(name).precision not in ("fp16", "bf16")
        ):
            flops["fp16"] = 0
        return flops

    def work(self, name: str) -> Work:
        """Return the launch's work. Its kernel's name hints at what the metrics leave open."""
        plain, tensor = self._plain_flops(name), self._tensor_flops()
        activity = [value for metric, value in self.values.items() if "sm__pipe_tensor" in metric and ".pct" in metric]
        uses_tensor = max(activity) > _TENSOR_ACTIVE_PERCENT if activity else "tensor_cores" in classify(name).traits
        complete = any(tensor.values()) or (not uses_tensor and (any(plain.values()) or "fp32" in plain))
        complete |= "fp32" in plain and len(tensor) >= _FULL_SET_OF_TENSOR_PIPES
        pipe_flops = {pipe: count for pipe, count in (plain | tensor).items() if count} if complete else {}
        return Work(
            "counters",
            pipe_flops,
            sum(pipe_flops.values()) if complete else None,
            self.dram_bytes(),
            self.cache_bytes("lts"),
            self.cache_bytes("l1tex"),
            self.total("smsp__inst_executed", "sm__inst_executed"),
            ncu_ns=self.duration_ns,
            ncu_clock_hz=self.clock_hz,
        )

    def peaks_per_cycle(self, has_sparsity: bool) -> dict[str, float]:
        """Return the whole GPU's dense FLOPs a cycle, for the pipes whose peak is in the report."""
        peaks = {}
        for pipe, opcode in _FMA.items():
            counters = (f"{unit}__sass_thread_inst_executed_op_{opcode}_pred_on" for unit in ("sm", "smsp"))
            if rate := self.first(*(f"{counter}.sum.peak_sustained" for counter in counters)):
                peaks[pipe] = rate * _INSTRUCTIONS[pipe][opcode]
        for pipe, found in self.tensor_counters().items():
            dense: dict[str | None, float] = {}
            for parts in found:
                # Unless a counter is for dense work only, its peak assumes 2:4 sparsity, which doubles it.
                sparse = has_sparsity and parts["sparsity"] != "off" and pipe not in ("tensor_fp64", "tensor_int1")
                rate = self.values.get(f"{parts[0]}.sum.peak_sustained", 0) / (2 if sparse else 1)
                if rate and parts["sparsity"] != "on":
                    dense[parts["target"]] = max(dense.get(parts["target"], 0), rate)
            # GeForce GPUs accumulate in fp32 at half the rate of fp16. Libraries use fp32 unless told otherwise.
            used = {parts["target"] for parts in found if self.total(parts[0])} & dense.keys()
            if dense:
                peaks[pipe] = max(dense[target] for target in used or {"fp32"} & dense.keys() or dense)
        return peaks

    def dram_peak(self) -> float | None:
        """Return DRAM's peak in bytes a second as the metrics imply it, for reports without the GPU's attributes."""
        width, clock = self.first("dram__bytes.sum.peak_sustained"), self.first("dram__cycles_elapsed.avg.per_second")
        if width and clock:
            return width * clock
        used = self.first(*(f"{unit}throughput.avg.pct_of_peak_sustained_elapsed" for unit in ("dram__", "gpu__dram_")))
        moved = self.dram_bytes()
        if not (moved and self.duration_ns and used and used > _SMALLEST_USABLE_PERCENT):
            return None
        return moved / self.duration_ns * 1e11 / used  # from bytes a nanosecond, and from a percentage


METRICS_READ = [RESOLVED_PROFILES, "_counters"]


def read_metrics(context: Context) -> list[Metrics]:
    """Return the metrics that matter here for each profile, by profile_id. A node must declare METRICS_READ."""
    values: list[dict[str, float]] = [{} for _ in range(context.value(f"SELECT count(*) FROM {RESOLVED_PROFILES}"))]
    for profile, metric, value in context.tuples(
        f"SELECT profile_id, metric, value FROM _counters WHERE regexp_matches(metric, '{WANTED}')"
        " AND NOT regexp_matches(metric, '\\.(min|max)')"
    ):
        values[profile][metric] = value
    return [Metrics(of_profile) for of_profile in values]
