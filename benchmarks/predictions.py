"""Checks kpipe's predictions against the changes really made. predictions.toml lists the programs.

python benchmarks/predictions.py record FOLDER [NAME…]   needs a GPU: captures each program, and times each change
python benchmarks/predictions.py score FOLDER            prints its table of docs/validation.md
"""

import contextlib
import importlib
import io
import json
import multiprocessing
import os
import runpy
import statistics
import subprocess
import sys
import tomllib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"
CASES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
SLOW_IMPORTS = ["timm", "torch._inductor.compile_fx", "transformers.modeling_utils", "transformers.generation.utils"]


def changed(words: list[str], change: str) -> list[str]:
    """Return a program's words after a change."""
    return [word for word in [*words, *change.split()] if word[0] != "-" and f"-{word}" not in change.split()]


def command(words: list[str], folder: Path) -> list[str]:
    """Return the command that runs a program, which is compiled first if it is CUDA."""
    source, built = PROGRAMS / words[0], folder.absolute() / Path(words[0]).stem
    if source.suffix == ".py":
        return [sys.executable, str(source), *words[1:]]
    if not built.exists():
        subprocess.run(["nvcc", "-O3", "-arch=native", source, "-ldl", "-o", built], check=True)
    return [str(built), *words[1:]]


def output_of(words: list[str]) -> str:
    """Run a Python program in this process."""
    sys.path.insert(0, str(PROGRAMS))
    sys.argv = words
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(PROGRAMS / words[0]), run_name="__main__")
    return output.getvalue()


def measure(words: list[str], folder: Path) -> dict[str, float]:
    """Return what a program's own clock says with no profiler. Each gets a new process, forked to spare the imports."""
    if words[0].endswith(".py"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            output = process.submit(output_of, words).result()
    else:
        output = subprocess.check_output(command(words, folder), text=True)
    return dict(json.loads(output.splitlines()[-1]))


def record(folder: Path, name: str) -> None:
    """Capture one program, and measure it before and after each change."""
    case = CASES[name]
    words = case["command"].split()
    traced = command([*words, "seconds=0", f"steps={case.get('traced_steps', 36)}"], folder)
    options = case.get("options", "--no-counters --operators --no-replay").split()
    capture = [sys.executable, "-m", "kpipe", "capture", "--no-report", *options, "-o", str(folder / name)]
    subprocess.run([*capture, "--", *traced], check=True)
    measured = {}
    for code, change in {"before": "", **case["changes"]}.items():
        measured[code] = measure(changed(words, change), folder)
        (folder / name / "measured.json").write_text(json.dumps(measured))


def digits(value: float | None) -> str:
    """Return a number with three digits."""
    return f"{value:#.3g}".rstrip(".") if value else ""


def interval(low: float | None, high: float | None, truth: float) -> str:
    """Return an interval, and say so if the truth is outside it."""
    if low is None or high is None:
        return ""
    return f"{digits(low)} to {digits(high)}{'' if low <= truth <= high else ', missed'}"


def score(folder: Path) -> None:
    """Print a row for each change, and the totals of each half."""
    import kpipe

    results: dict[bool, list[tuple[float, bool, float]]] = {False: [], True: []}
    print("| Program | Fix | Before, ms | Predicted | Interval | Measured | Error | Joules | Interval | Measured |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    for name, case in CASES.items():
        if not (folder / name / "measured.json").exists():
            continue
        run, measured = (
            kpipe.analyze(folder / name, report=False),
            json.loads((folder / name / "measured.json").read_text()),
        )
        is_held_out = case.get("held_out", False)
        for code in (code for code in case["changes"] if code in measured):
            start = f"| {f'**{name}**' if is_held_out else name} | `{code}` | {digits(measured['before']['step_ms'])} |"
            true_ms, true_j = measured[code]["step_ms"], measured[code]["step_j"]
            try:
                found = kpipe.whatif(run, fixes=code)
            except kpipe.KpipeError:
                print(f"{start} not proposed | | {digits(true_ms)} | | | | {digits(true_j)} |")
                continue
            before, after, low, high = (
                ns / 1e6 for ns in (found.before_ns, found.after_ns, found.after_low_ns, found.after_high_ns)
            )
            holds, width = low <= true_ms <= high, (before - low) / max(before - high, 1e-9)
            results[is_held_out].append((abs(after / true_ms - 1), holds, width))
            print(
                f"{start} {digits(after)} | {interval(low, high, true_ms)} | {digits(true_ms)} |"
                f" {after / true_ms - 1:+.0%} | {digits(found.after_j)} |"
                f" {interval(found.after_low_j, found.after_high_j, true_j)} | {digits(true_j)} |"
            )
    for is_held_out, rows in results.items():
        if rows:
            errors, held, widths = zip(*rows, strict=True)
            print(
                f"{'Held out' if is_held_out else 'Tuned on'}: median error {statistics.median(errors):.1%},"
                f" {sum(held)} of {len(held)} intervals hold, {sum(width > 2.5 for width in widths)} wider than 2.5×"
            )


if __name__ == "__main__":
    action, place, *names = sys.argv[1:]
    if action == "score":
        score(Path(place))
    else:
        Path(place).mkdir(parents=True, exist_ok=True)
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # a process that has woken CUDA cannot fork
        for module in SLOW_IMPORTS:
            importlib.import_module(module)
        for each in names or CASES:
            record(Path(place), each)
