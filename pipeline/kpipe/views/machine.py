"""Screens about the machine: the doctor's findings and a calibration."""

from typing import Any

from kpipe import units
from kpipe.views import terminal


def _say(text: str, style: str = "", indent: int = 0) -> None:
    out = terminal.console()
    for line in text.split("\n"):
        out.print(" " * indent + terminal.printable(line), style=style, soft_wrap=True)


def show_checkup(result: dict[str, Any]) -> None:
    _say(
        f"Environment: {', '.join(result['environment'])}"
        + (f"; driver {result['driver']}" if result["driver"] else "")
    )
    for card in result["gpus"]:
        _say(f"GPU {card['index']}: {card['name']} ({card['uuid']})")
    if not result["gpus"]:
        _say("No GPU was found.")
    _say("")
    for name, verdict in result["capabilities"].items():
        answer, style = {True: ("yes", "green"), False: ("no", "yellow"), None: ("maybe", "")}[verdict["available"]]
        _say(f"{name.replace('_', ' '):<13}{answer:<7}{verdict['detail']}", style)
        if verdict["remedy"]:
            _say(verdict["remedy"], indent=20)
    _say(f"\n{result['analysis']}")


def show_explanation(result: dict[str, Any]) -> None:
    if cause := result["cause"]:
        _say(f"Line {cause['line']}: {cause['evidence']}", "dim")
        _say(f"Cause: {cause['cause']}", "bold")
        _say(f"Fix: {cause['remedy']}")
        return
    _say("The log shows no failure that kpipe knows.")
    for each in result["harmless"]:
        _say(f"Line {each['line']} is harmless. {each['cause']} {each['remedy']}")


def show_calibration(found: dict[str, Any]) -> None:
    out = terminal.console()
    _say(f"{found['name']}: {found['sm_count']} SMs, peaks at {found['max_clock_hz'] / 1e6:.0f} MHz\n", "bold")
    rows = []
    for roof, rate in found["attainable"].items():
        unit, peak = "B/s" if roof in ("dram", "l2", "l1") else "FLOP/s", found["peaks"].get(roof)
        watts = found.get("load_power_w", {})
        power = units.scaled(watts.get(roof, watts.get(f"{roof}_read")), "W")
        rows.append(
            [roof, units.scaled(rate, unit), units.scaled(peak, unit), units.percent(peak and rate / peak), power]
        )
    terminal.print_grid(out, ["Roof", "Attained", "Peak", "Share", "Power"], rows, "lrrrr")
    if model := found.get("power"):
        _say(
            f"\nPower: {found['idle_w']:.0f} W idle, and at full use "
            + ", ".join(f"{k} {v:.0f} W" for k, v in model.items())
        )
    if sensor := found.get("sensor"):
        _say(f"Sensor: lag {units.duration(sensor['lag_ns'])}, decay {units.duration(sensor['decay_ns'])}")
    for part, reason in found["skipped"].items():
        _say(f"Not measured: {part}: {reason}", "yellow")
