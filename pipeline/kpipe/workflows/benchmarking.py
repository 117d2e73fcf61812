"""`kpipe.bench`: operators by shape, dtype and power limit, into the `benchmarks` table of a run."""

import importlib
import json
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from kpipe import units
from kpipe.device import limits, nvml
from kpipe.diagnose import environment, probes
from kpipe.errors import KpipeError
from kpipe.folders import StrPath
from kpipe.launchers import ranks
from kpipe.readers import bench_log
from kpipe.store import folder
from kpipe.store.run import Run
from kpipe.views import progress
from kpipe.workflows import analysis, bench_cases
from kpipe.workflows.analysis import listed
from kpipe.workflows.bench_cases import Case
from kpipe.workflows.metering import Meter

_TIMING_S = 0.25  # to warm up, and again to time, when power is not measured


@dataclass
class Sweep:
    """What a run was asked for. run.json keeps it, for --resume."""

    cases: list[Case]
    power_limits: list[float]
    power_seconds: float | None

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Sweep":
        return cls([Case(**case) for case in stored["cases"]], stored["power_limits"], stored["power_seconds"])


def open_rig(uuid: str | None) -> Any:
    try:
        return importlib.import_module("kpipe.kernels.rig").Rig(uuid)
    except ImportError as error:
        raise KpipeError(f"`kpipe bench` needs PyTorch, kpipe's torch extra: `pip install torch` ({error})") from error


def _measure(rig: Any, case: Case, card: nvml.Card, meter: Meter | None, seconds: float | None) -> dict[str, Any]:
    try:
        batch = rig.prepare(bench_cases.function_of(case.operator), case.dtype, case.shape)
    except (RuntimeError, MemoryError, ValueError, TypeError) as error:
        status = "out_of_memory" if isinstance(error, MemoryError) or "out of memory" in str(error) else "failed"
        return {"status": status, "error": str(error).strip().partition("\n")[0][:300]}
    row = {"status": "ok", "flops": batch.flops, "bytes": batch.bytes, "graphed": batch.graphed}
    if meter and seconds:
        found = meter.measure(batch.run, seconds, rig.repeat)
        row |= {name: getattr(found, name) / batch.calls for name in ("energy_j", "energy_low_j", "energy_high_j")}
        latency_s, capped, clock_mhz = found.time_ms / 1e3, found.power_capped, found.clock_mhz
        row["power_w"] = found.power_w
    else:
        rig.repeat(batch.run, _TIMING_S)
        runs, elapsed = rig.repeat(batch.run, _TIMING_S)
        events, clock_mhz, latency_s = card.clock_events(), card.sm_clock_mhz(), elapsed / runs
        capped = None if events is None else bool(events & nvml.POWER_CAPPED)
    return row | {
        "latency_ns": 1e9 * latency_s / batch.calls,
        "power_capped": capped,
        "clock_hz": clock_mhz and clock_mhz * 1e6,
    }


def _identity(case: Case, limit: float | None) -> dict[str, Any]:
    return {"operator": case.name, "dtype": case.dtype, "shape": case.shape_text, "requested_limit_w": limit}


def _run_cases(sweep: Sweep, run: Path, rig: Any, card: nvml.Card, rank: int, ready: Callable[[], None]) -> None:
    raw = run / "raw"
    earlier = sorted(raw.glob(f"benchmarks-rank{rank}-*.jsonl"))
    done = rig.agreed([row for path in earlier for row in bench_log.rows_in(path)])
    wanted: Sequence[float | None] = sweep.power_limits
    todo = [
        (case, limit)
        for limit in wanted or [None]
        for case in sweep.cases
        if not any(_identity(case, limit).items() <= row.items() for row in done)
    ]
    with ExitStack() as stack:
        change = stack.enter_context(limits.sweeping([card], sweep.power_limits))
        ready()
        if not todo:
            return
        name = f"rank{rank}-{len(earlier) + 1}"
        meter = (
            stack.enter_context(closing(Meter(raw / f"sensors-{name}.csv", [card.uuid])))
            if sweep.power_seconds
            else None
        )
        log = stack.enter_context((raw / f"benchmarks-{name}.jsonl").open("x", buffering=1))
        log.write(bench_log.header(rig.card, rank))
        show = stack.enter_context(progress.status(every_line=rank == 0))
        began, current = time.monotonic(), None
        for number, (case, limit) in enumerate(todo):
            if limit is not None and limit != current:
                change(current := limit)
            at = f" at {limit:g} W" if limit else ""
            left_ns = (time.monotonic() - began) / max(number, 1) * (len(todo) - number) * 1e9
            left = f", {units.duration(left_ns)} left" if number else ""
            show(f"{number + 1} of {len(todo)}: {case.name} {case.dtype} {case.shape_text}{at}{left}")
            row = _identity(case, limit) | _measure(rig, case, card, meter, sweep.power_seconds)
            log.write(json.dumps(row | {"power_limit_w": card.power_limit_w()}) + "\n")


def _output(output: StrPath | None, resume: bool) -> tuple[Path, Sweep | None]:
    """The run folder, and the sweep that it holds if that is to be continued."""
    names = folder.default_names("bench")
    path = Path(output) if output else next(names)
    while not output and path.exists():
        following = next(names)
        if resume and not following.exists():
            break
        path = following
    if resume and folder.is_run(path):
        if stored := folder.read_manifest(path).get("sweep"):
            return path, Sweep.of(stored)
        raise KpipeError(f"{path} holds no sweep to resume")
    folder.check_output(path)
    if (path / "raw").exists():
        raise KpipeError(
            f"{path} already holds measurements. Continue them with --resume, or choose another folder with -o."
        )
    return path, None


def _card_for(gpus: list[str], rank: ranks.Rank | None) -> str | None:
    chosen = probes.choose_cards(gpus) if gpus else []
    if len(chosen) > 1 and not rank:
        raise KpipeError(
            "one process benchmarks one card. For several, use torchrun --nproc-per-node N -m kpipe bench."
        )
    return chosen[(rank.number if rank else 0) % len(chosen)] if chosen else None


def bench(
    ops: str | Sequence[str] | None = None,
    *,
    output: StrPath | None = None,
    shapes: Mapping[str, Any] | None = None,
    dtypes: str | Sequence[str] | None = None,
    grid: StrPath | None = None,
    measure_power: bool = False,
    power_seconds: float = 3,
    power_limits: Sequence[float] | None = None,
    gpus: str | Sequence[str | int] | None = None,
    resume: bool = False,
) -> Run | None:
    """Time operators over a grid of shapes and dtypes, at each power limit. The arguments are those of `kpipe bench`.

    Under torchrun, the first rank returns the run and the others None.
    """
    if not 0 < power_seconds < math.inf:
        raise KpipeError("--power-seconds must be more than 0")
    cases = bench_cases.expand(listed(ops, ","), Path(grid) if grid else None, shapes or {}, listed(dtypes, ","))
    sweep = Sweep(
        cases, list(dict.fromkeys(power_limits or [])), power_seconds if measure_power or power_limits else None
    )
    path, stored = _output(output, resume)
    if stored and not (ops or grid or shapes or dtypes):
        sweep = Sweep(
            stored.cases, sweep.power_limits or stored.power_limits, sweep.power_seconds or stored.power_seconds
        )
    if sweep.power_seconds and not (verdict := probes.power(environment.detect())).available:
        raise KpipeError(f"power cannot be measured. {verdict.detail} {verdict.remedy}")
    rank = ranks.this_rank()
    number = rank.number if rank else 0
    manifest = folder.new_manifest() | {"command": ["kpipe", "bench"], "status": "recording", "sweep": asdict(sweep)}

    with closing(open_rig(_card_for(listed(gpus, ","), rank))) as rig, nvml.cards() as cards:
        path = rig.agreed(path)
        card = next((card for card in cards if card.uuid == rig.card["uuid"]), None)
        if card is None:
            raise KpipeError(f"NVML does not see {rig.card['uuid']}. Run `kpipe doctor`.")

        def ready() -> None:
            (path / "raw").mkdir(parents=True, exist_ok=True)
            if number == 0:
                folder.write_manifest(path, manifest)

        try:
            _run_cases(sweep, path, rig, card, number, ready)
        except BaseException:
            if number == 0 and any(map(bench_log.rows_in, path.glob("raw/benchmarks-*.jsonl"))):
                analysis.analyze(path, report=False)
                progress.say(f"the rows so far are in {path}; add --resume to go on")
            raise
        rig.agreed(None)
    if number:
        return None
    folder.write_manifest(path, manifest | {"status": "complete"})
    return analysis.analyze(path, report=False)
