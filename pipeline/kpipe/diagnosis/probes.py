"""Tries what this machine can record. The probes change nothing."""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from kpipe.core.errors import KpipeError, ToolMissingError
from kpipe.core.findings import failures
from kpipe.core.processes import module_command
from kpipe.diagnosis import logs
from kpipe.diagnosis.environment import SANDBOXES, Environment
from kpipe.diagnosis.results import Verdict
from kpipe.gpu import nvml
from kpipe.launchers import sandbox, tools

_NSYS_TIMEOUT_S = 120
_NCU_TIMEOUT_S = 90
_REBOOT = "/etc/modprobe.d opens them, but the driver was loaded before that: rebuild the initramfs and reboot."


def failed(code: str, where: Environment, detail: str | None = None, workload: Sequence[str] = ()) -> Verdict:
    """Return the verdict for a known failure. `detail` replaces its usual cause."""
    detail = detail or failures()[code].cause
    if code == "counters_denied" and where.reload_pending:
        return Verdict(False, detail, code, _REBOOT)
    if code == "counters_busy" and where.dcgm_running:
        detail += " DCGM is running here."
    return Verdict(False, detail, code, logs.remedy(code, where.kinds, workload))


def explained(output: str, what_failed: str, where: Environment, workload: Sequence[str] = ()) -> Verdict:
    """Return the verdict on a tool that failed and printed `output`."""
    found = logs.first_cause(output, where.kinds, workload)
    if not found:
        last_line = output.strip().rpartition("\n")[2][: logs.LONGEST_QUOTE]
        return failed("unrecognised", where, f"{what_failed}: {last_line}" if last_line else f"{what_failed}.")
    if found.code == "counters_busy_or_denied" and where.counters_restricted is not None:
        is_denied = where.counters_restricted and not where.privileged
        return failed("counters_denied" if is_denied else "counters_busy", where, workload=workload)
    return failed(found.code, where, found.cause, workload)


def not_linux(where: Environment) -> Verdict:
    """Stand in for any probe on a system where kpipe does not record."""
    return failed("not_linux", where)


def trace(where: Environment) -> Verdict:
    """Record a program that does nothing, which tries nsys, the temporary folder and the importer."""
    try:
        nsys = tools.find("nsys")
    except ToolMissingError as error:
        return failed("nsys_missing", where, error.cause)
    with tempfile.TemporaryDirectory(prefix="kpipe-") as scratch:
        arguments = "--trace=nvtx", "--sample=none", f"--output={scratch}/probe"
        result = nsys.run("profile", *arguments, "true", timeout=_NSYS_TIMEOUT_S)
        if not any(Path(scratch).glob("probe.*rep")):
            return explained(result.stdout + result.stderr, "nsys wrote no report", where)
    detail = f"nsys {nsys.version} at {nsys.path}"
    if SANDBOXES.isdisjoint(where.kinds):
        return Verdict(True, detail)
    return Verdict(True, detail, remedy=f"If traces have no kernels: {logs.remedy('timestamps', where.kinds)}")


def counters(where: Environment, workload: Sequence[str] = (), uuid: str | None = None) -> Verdict:
    """Profile a real kernel. Nothing less settles it, and only a row with a number proves it."""
    try:
        ncu = tools.find("ncu")
    except ToolMissingError as error:
        return failed("ncu_missing", where, error.cause)
    arguments = [
        "--clock-control",
        "none",
        "--csv",
        "--metrics",
        "smsp__inst_executed.sum",
        "--target-processes",
        "all",
    ]
    if uuid:
        arguments += ["env", f"CUDA_VISIBLE_DEVICES={uuid}"]
    try:
        result = ncu.run(*arguments, *module_command("kpipe.kernels.probe"), timeout=_NCU_TIMEOUT_S)
    except KpipeError as error:
        return failed("ncu_stuck", where, f"{error}.")
    output = result.stdout + result.stderr
    if re.search(r'kpipe_probe.*smsp__inst_executed\.sum".*"[1-9][\d.,]*"', output):
        return Verdict(True, f"ncu {ncu.version} at {ncu.path}")
    if "smsp__inst_executed" in output and not logs.first_cause(output):
        return failed("sandbox", where, "ncu ran, but its counters have no values.")
    return explained(output, "ncu profiled nothing", where, workload)


def later_passes(where: Environment) -> Verdict:
    """Try the sandbox in which a capture starts the workload again."""
    if obstacle := sandbox.obstacle():
        return failed(
            "namespaces_denied", where, f"None can be made ({obstacle}), so a capture skips its later passes."
        )
    return Verdict(True, "later passes run in Linux's namespaces, where their writes are thrown away")


def _power_of(gpu: nvml.Gpu, where: Environment) -> Verdict:
    if gpu.mig_enabled():
        return failed("mig", where)
    sensors: dict[str, Callable[[], object]] = {
        "sample buffer": lambda: gpu.buffered_power() or None,
        "energy counter": gpu.energy_j,
        "instant power": gpu.instant_power_w,
        "average power": gpu.average_power_w,
    }
    working, errors = [], []
    for name, read in sensors.items():
        try:
            if read() is not None:
                working.append(name)
        except KpipeError as error:
            errors.append(str(error))
    if working:
        return Verdict(True, ", ".join(working))
    if errors:
        return explained(errors[0], "NVML failed", where)
    return failed("no_sensor", where, "A virtual GPU reports no power." if gpu.is_vgpu() else None)


def power(where: Environment, uuids: Sequence[str] | None = None) -> Verdict:
    """Read the power sensors of these GPUs, by default of all. One sensor that works on one of them is enough."""
    try:
        with nvml.gpus() as gpus:
            verdicts = [_power_of(gpu, where) for gpu in gpus if uuids is None or gpu.uuid in uuids]
    except KpipeError as error:
        return explained(str(error), "NVML failed", where)
    return max(verdicts, key=lambda verdict: bool(verdict.available), default=failed("no_card", where))


def power_limit(where: Environment) -> Verdict:
    """Judge whether the power limit could be set. Nothing is set to find out."""
    try:
        with nvml.gpus() as gpus:
            limits = gpus[0].limit_range_w() if gpus else None
    except KpipeError as error:
        return explained(str(error), "NVML failed", where)
    if not limits or limits[0] == limits[1]:
        return failed("limit_fixed", where)
    allowed = f"{limits[0]:g} to {limits[1]:g} W"
    if os.geteuid() == 0 and where.privileged and SANDBOXES.isdisjoint(where.kinds):
        return Verdict(None, f"{allowed}; probably allowed, but only setting it would tell")
    return failed("limit_denied", where, f"Setting the limit ({allowed}) takes root's privileges.")
