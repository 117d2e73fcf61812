"""Builds the command line of the nsys pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kpipe.core.errors import KpipeError
from kpipe.launchers.tools import Tool

PROFILER_API = "cudaProfilerApi"
# Without this, nsys starts a capture only at a range whose name is a registered string.
ENVIRONMENT = {"NSYS_NVTX_PROFILER_REGISTER_ONLY": "0"}
_SHORT = {
    "-t": "--trace",
    "-s": "--sample",
    "-o": "--output",
    "-c": "--capture-range",
    "-y": "--delay",
    "-d": "--duration",
}
_DISCARD = "--discard-environment"
_OPTIONAL = {"--cpuctxsw", "--cuda-graph-trace", "--wait", "--nvtx-domain-exclude"}
# JAX puts thousands of its compiler's ranges in this domain, and nsys 2025.3 can fail to import a trace that has them.
_JAX_DOMAIN = "TSL"


@dataclass(frozen=True)
class Bounds:
    """Which part of the program nsys records."""

    capture_range: str | None = None
    delay_s: int | None = None
    duration_s: int | None = None

    @property
    def by_profiler_api(self) -> bool:
        """Whether the program starts the recording by calling cudaProfilerStart."""
        return (self.capture_range or "").lower() == "cudaprofilerapi"


def flags_in(arguments: Sequence[str], short: dict[str, str]) -> set[str]:
    """Return the long names of the options among a user's own arguments."""
    words = [
        word.partition("=")[0] if word.startswith("--") else word[:2] for word in arguments if word.startswith("-")
    ]
    return {short.get(word, word) for word in words}


def has_own_bounds(extra: Sequence[str]) -> bool:
    """Say whether the user's own arguments choose the part of the program that is recorded."""
    return bool(flags_in(extra, _SHORT) & {"--capture-range", "--delay", "--duration", "--start-later"})


def discards_environment(nsys: Tool) -> bool:
    """Say whether this nsys can leave the environment out of its report."""
    return _DISCARD in nsys.flags("profile")


def spare_export(report: Path) -> Path:
    """Return where a capture keeps a report's export for the time being, so that its analysis need not make another."""
    return report.with_name(f".{report.name}.export")


def output_name(path: Path) -> str:
    """Escape a path for nsys or ncu, which expand %p and the like in all of it, the working folder's name included."""
    return str(path.absolute()).replace("%", "%%")


def command(nsys: Tool, output: Path, session: str, bounds: Bounds, shapes: bool, extra: Sequence[str]) -> list[str]:
    """Return the words that go before the workload. The user's own options replace kpipe's."""
    supported = nsys.flags("profile")
    own = flags_in(extra, _SHORT)
    if clash := own & {"--output", "--session-new"}:
        raise KpipeError(f"--nsys-arg {clash.pop()} is kpipe's to set: it keeps the report in the run's raw/ folder")
    settings = {
        "--trace": "cuda,nvtx",
        "--sample": "none",
        "--cpuctxsw": "none",
        "--cuda-graph-trace": "node",
        "--wait": "primary",
        "--kill": "none",
        "--session-new": session,
        "--output": output_name(output),
    }
    if discards_environment(nsys):
        settings[_DISCARD] = "true"
    if shapes:
        settings["--pytorch"] = "autograd-shapes-nvtx"
    if not bounds.capture_range and "--nvtx-domain-include" not in own:
        settings["--nvtx-domain-exclude"] = _JAX_DOMAIN
    if bounds.by_profiler_api:
        settings |= {"--capture-range": PROFILER_API, "--capture-range-end": "stop"}
    elif bounds.capture_range:
        settings |= {"--capture-range": "nvtx", "--capture-range-end": "stop"}
        settings["--nvtx-capture"] = bounds.capture_range.replace("@", "\\@") + "@*"  # in any domain
    if bounds.delay_s:
        settings["--delay"] = str(bounds.delay_s)
    needed = (settings.keys() - _OPTIONAL) | {flag for flag in own if flag.startswith("--")}
    missing = needed - supported
    if supported and missing:
        raise KpipeError(
            f"nsys {nsys.version} has no option {', '.join(sorted(missing))}. See `{nsys.path} profile --help`."
        )
    kept = [flag for flag in settings if flag not in own and (flag in supported or not supported)]
    return [str(nsys.path), "profile", *(f"{flag}={settings[flag]}" for flag in kept), *extra]
