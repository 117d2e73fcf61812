"""What this machine can give. The probes change nothing."""

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kpipe.device import nvml
from kpipe.diagnose import logs
from kpipe.diagnose.environment import Environment
from kpipe.errors import KpipeError
from kpipe.launchers import tools
from kpipe.launchers.processes import module_command


@dataclass(frozen=True)
class Verdict:
    available: bool | None  # None: only trying would tell
    detail: str
    code: str = "ok"
    remedy: str = ""


def explained(text: str, fallback: str, where: Environment, workload: Sequence[str] = ()) -> Verdict:
    """The verdict on something that failed and printed this."""
    found = logs.first_cause(text, where.kinds, workload)
    if found and found.code == "counters_busy_or_denied" and where.counters_restricted is not None:
        denied = where.counters_restricted and not where.privileged
        found = logs.first_cause(
            "ERR_NVGPUCTRPERM" if denied else "driver resource was unavailable", where.kinds, workload
        )
    if not found:
        last = text.strip().rpartition("\n")[2][:300]
        return Verdict(False, f"{fallback}: {last}" if last else f"{fallback}.", "unrecognised", "Run `kpipe doctor`.")
    cause, remedy = found.cause, found.remedy
    if found.code == "counters_denied" and where.reload_pending:
        remedy = "/etc/modprobe.d opens them, but the driver was loaded before that: rebuild the initramfs and reboot."
    if found.code == "counters_busy" and where.dcgm_running:
        cause += " DCGM is running here."
    return Verdict(False, cause, found.code, remedy)


def _visible_by_variable(cards: list[nvml.Card]) -> list[str]:
    """CUDA stops at the first entry that names no card."""
    visible = []
    for name in os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(str(card.index) for card in cards)).split(","):
        if not (found := _named(cards, name)):
            break
        visible.append(found)
    return visible


def _named(cards: list[nvml.Card], name: str) -> str | None:
    name = name.strip().lower()
    if re.fullmatch(r"\d{1,3}", name):
        return next((card.uuid for card in cards if card.index == int(name)), None)
    found = [card.uuid for card in cards if name and card.uuid.lower().startswith("gpu-" + name.removeprefix("gpu-"))]
    return found[0] if len(found) == 1 else None


def choose_cards(wanted: Sequence[str]) -> list[str]:
    """UUIDs of the cards named by nvidia-smi's index or by UUID; by default, of those that CUDA would see."""
    with nvml.cards() as cards:
        for name in wanted:
            if not _named(cards, name):
                known = "; ".join(f"{card.index}: {card.uuid}" for card in cards)
                raise KpipeError(f"--gpus {name} names no one card. This machine has {known or 'none'}.")
        if wanted:
            return list(dict.fromkeys(filter(None, (_named(cards, name) for name in wanted))))
        if "CUDA_VISIBLE_DEVICES" not in os.environ:
            return [card.uuid for card in cards]
        # CUDA need not number cards as NVML does, so ask it, in a process of its own.
        listed = subprocess.run(module_command("kpipe.kernels.probe", "list"), capture_output=True, text=True).stdout
        return [card.uuid for card in cards if card.uuid in listed.split()] or _visible_by_variable(cards)


def trace(where: Environment) -> Verdict:
    """Records a program that does nothing, which tries the temporary folder and the importer."""
    try:
        nsys = tools.find("nsys")
    except KpipeError as error:
        return Verdict(False, str(error).partition(". ")[0] + ".", "nsys_missing", tools.how_to_get("nsys"))
    with tempfile.TemporaryDirectory(prefix="kpipe-") as scratch:
        result = nsys.run("profile", "--trace=nvtx", "--sample=none", f"--output={scratch}/probe", "true", timeout=120)
        if not any(Path(scratch).glob("probe.*rep")):
            return explained(result.stdout + result.stderr, "nsys wrote no report", where)
    remedy = logs.remedy("timestamps", where.kinds) if {"wsl", "gvisor", "modal"} & set(where.kinds) else ""
    return Verdict(
        True, f"nsys {nsys.version} at {nsys.path}", remedy=remedy and f"If traces have no kernels: {remedy}"
    )


def counters(where: Environment, workload: Sequence[str] = (), uuid: str | None = None) -> Verdict:
    """Only profiling a real kernel settles it, and only a row with a number proves it."""
    try:
        ncu = tools.find("ncu")
    except KpipeError as error:
        return Verdict(False, str(error).partition(". ")[0] + ".", "ncu_missing", tools.how_to_get("ncu"))
    arguments = ["--clock-control", "none", "--csv", "--metrics", "smsp__inst_executed.sum"]
    only = ["env", f"CUDA_VISIBLE_DEVICES={uuid}"] if uuid else []
    try:
        result = ncu.run(
            *arguments, "--target-processes", "all", *only, *module_command("kpipe.kernels.probe"), timeout=90
        )
    except KpipeError as error:
        return Verdict(False, f"{error}.", "ncu_stuck", "Another ncu may be waiting for the card: see nvidia-smi.")
    output = result.stdout + result.stderr
    if re.search(r'kpipe_probe.*smsp__inst_executed\.sum".*"[1-9][\d.,]*"', output):
        return Verdict(True, f"ncu {ncu.version} at {ncu.path}")
    if "smsp__inst_executed" in output and not logs.first_cause(output):
        return Verdict(
            False, "ncu ran, but its counters have no values.", "sandbox", logs.remedy("sandbox", where.kinds)
        )
    return explained(output, "ncu profiled nothing", where, workload)


def power(where: Environment) -> Verdict:
    try:
        with nvml.cards() as cards:
            if not cards:
                return Verdict(False, "NVML sees no card.", "no_card", logs.remedy("nvml_missing", where.kinds))
            card = cards[0]
            if card.mig_enabled():
                return Verdict(
                    False,
                    "The card is split by MIG, and its sensor reads all slices together.",
                    "mig",
                    "Use a whole card.",
                )
            sensors = {
                "sample buffer": card.buffered_power() or None,
                "energy counter": card.energy_j(),
                "instant power": card.instant_power_w(),
                "average power": card.average_power_w(),
            }
            if found := [name for name, value in sensors.items() if value is not None]:
                return Verdict(True, ", ".join(found))
            kind = "A virtual GPU" if card.is_vgpu() else "This card"
            return Verdict(False, f"{kind} reports no power.", "no_sensor", "Use a whole card that has a sensor.")
    except KpipeError as error:
        return explained(str(error), "NVML failed", where)


def power_limit(where: Environment) -> Verdict:
    """Whether it could be set. Nothing is set to find out."""
    try:
        with nvml.cards() as cards:
            limits = cards[0].limit_range_w() if cards else None
    except KpipeError as error:
        return explained(str(error), "NVML failed", where)
    if not limits or limits[0] == limits[1]:
        return Verdict(False, "The card's limit is fixed.", "limit_fixed", "`kpipe bench` still runs at that limit.")
    detail = f"{limits[0]:g} to {limits[1]:g} W"
    if os.geteuid() == 0 and where.privileged and not {"modal", "gvisor", "wsl"} & set(where.kinds):
        return Verdict(None, f"{detail}; probably allowed, but only setting it would tell")
    remedy = {
        "host": "Run as root, with absolute paths after sudo.",
        "docker": "Start the container with `--cap-add=SYS_ADMIN`, and be root inside it.",
        "kubernetes": "Add SYS_ADMIN to the container's securityContext, and run it as root.",
        "wsl": "Set it from Windows, with nvidia-smi as an administrator.",
    }.get(next(kind for kind in where.kinds if kind != "sudo"), "Only the machine's operator can set it.")
    return Verdict(False, f"Setting the limit ({detail}) takes root's privileges.", "limit_denied", remedy)
