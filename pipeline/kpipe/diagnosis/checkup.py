"""Answers `kpipe doctor`: what this machine can record, and what a log of the tools means."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from typing import cast

from kpipe.core.errors import KpipeError
from kpipe.core.text import decode
from kpipe.diagnosis import environment, logs, probes, versions
from kpipe.diagnosis.results import Checkup, DiagnosisEntry, GpuEntry, LogExplanation, Verdict, VerdictEntry
from kpipe.gpu import nvml
from kpipe.launchers import tools

_PROBES = {
    "trace": probes.trace,
    "counters": probes.counters,
    "power": probes.power,
    "power_limit": probes.power_limit,
    "sandbox": probes.later_passes,
}


def _gpus_and_driver() -> tuple[list[GpuEntry], str | None]:
    try:
        with nvml.gpus() as gpus:
            found = [GpuEntry(index=gpu.index, name=gpu.name, uuid=gpu.uuid, mig=gpu.mig_enabled()) for gpu in gpus]
        return found, nvml.driver_version()
    except KpipeError:
        return [], None


def _what_analysis_reads() -> str:
    readable = ["SQLite exports", "CSV", "power logs"]
    for name in tools.PRODUCTS:
        with suppress(KpipeError):
            if tools.installed(name):
                readable.append(f".{name}-rep")
    return f"`kpipe analyze` needs no GPU, and here reads {', '.join(readable)}. `kpipe demo` shows it."


def check_machine() -> Checkup:
    """Run every probe, side by side."""
    where = environment.detect()
    gpus, driver = _gpus_and_driver()
    with ThreadPoolExecutor() as pool:
        futures = {
            name: pool.submit(probe if sys.platform == "linux" else probes.not_linux, where)
            for name, probe in _PROBES.items()
        }
    verdicts = {name: future.result() for name, future in futures.items()}
    if verdicts["trace"].available and not gpus and verdicts["counters"].code == "no_driver":
        detail = f"There is no GPU here, so {verdicts['trace'].detail} would record only NVTX ranges."
        verdicts["trace"] = Verdict(False, detail, "no_driver", "`kpipe capture --on ssh://HOST` uses a GPU elsewhere.")
    has_mig = any(gpu["mig"] for gpu in gpus)
    return Checkup(
        environment=[*where.kinds, "mig"] if has_mig else where.kinds,
        driver=driver,
        gpus=gpus,
        capabilities={name: cast(VerdictEntry, asdict(verdict)) for name, verdict in verdicts.items()},
        analysis=_what_analysis_reads(),
        too_old=versions.too_old(driver),
    )


def _entry(diagnosis: logs.Diagnosis) -> DiagnosisEntry:
    return cast(DiagnosisEntry, asdict(diagnosis))


def explain_log(content: bytes, kind: str | None) -> LogExplanation:
    """Explain a log. It may come from any machine, so remedies for every kind are given unless one is named."""
    if kind not in (None, *environment.KINDS):
        raise KpipeError(f"--environment is one of {', '.join(environment.KINDS)}, not {kind!r}")
    text = decode(content)
    if "\0" in text:
        raise KpipeError("that is a binary file, not a log")
    if not text.strip():
        raise KpipeError("the log is empty")
    kinds = [kind] if kind else None
    cause = logs.first_cause(text, kinds)
    harmless = [_entry(each) for each in logs.diagnose(text, kinds) if each.role == "harmless"]
    return LogExplanation(cause=_entry(cause) if cause else None, harmless=harmless)
