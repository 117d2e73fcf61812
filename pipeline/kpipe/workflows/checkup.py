"""`kpipe.doctor`: what this machine can give, and what a log of the tools means."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from kpipe.device import nvml
from kpipe.diagnose import environment, logs, probes
from kpipe.errors import KpipeError
from kpipe.launchers import tools
from kpipe.readers.text import decode


def _cards() -> tuple[list[dict[str, Any]], str | None]:
    try:
        with nvml.cards() as cards:
            found = [{"index": c.index, "name": c.name, "uuid": c.uuid, "mig": c.mig_enabled()} for c in cards]
        return found, nvml.driver_version()
    except KpipeError:
        return [], None


def _analysis() -> str:
    readable = ["SQLite exports", "CSV", "power logs"]
    for name in tools.PRODUCTS:
        try:
            readable += [f".{name}-rep"] * bool(tools.installed(name))
        except KpipeError:
            continue
    return f"`kpipe analyze` needs no GPU, and here reads {', '.join(readable)}. `kpipe demo` shows it."


def doctor() -> dict[str, Any]:
    """Probe the trace, counters, power and power limit, changing nothing. Returns what `--format json` prints."""
    where = environment.detect()
    cards, driver = _cards()
    checks = {
        "trace": probes.trace,
        "counters": probes.counters,
        "power": probes.power,
        "power_limit": probes.power_limit,
    }
    with ThreadPoolExecutor() as pool:
        futures = {name: pool.submit(check, where) for name, check in checks.items()}
    verdicts = {name: future.result() for name, future in futures.items()}
    if verdicts["trace"].available and not cards and verdicts["counters"].code == "no_driver":
        detail = f"There is no GPU here, so {verdicts['trace'].detail} would record only NVTX ranges."
        verdicts["trace"] = probes.Verdict(
            False, detail, "no_driver", "`kpipe capture --on ssh://HOST` uses a GPU elsewhere."
        )
    return {
        "environment": where.kinds + ["mig"] * any(card["mig"] for card in cards),
        "driver": driver,
        "gpus": cards,
        "capabilities": {name: asdict(verdict) for name, verdict in verdicts.items()},
        "analysis": _analysis(),
    }


def explain_log(content: bytes, kind: str | None) -> dict[str, Any]:
    """A pasted log may come from any machine, so remedies for every kind are given unless one is named."""
    if kind not in (None, *environment.KINDS):
        raise KpipeError(f"--environment is one of {', '.join(environment.KINDS)}, not {kind!r}")
    text = decode(content)
    if text is None or not text.strip():
        raise KpipeError("the log is empty" if text is not None else "that is a binary file, not a log")
    kinds = [kind] if kind else None
    cause = logs.first_cause(text, kinds)
    harmless = [each for each in logs.diagnose(text, kinds) if each.role == "harmless"]
    return {"cause": cause and asdict(cause), "harmless": [asdict(each) for each in harmless]}
