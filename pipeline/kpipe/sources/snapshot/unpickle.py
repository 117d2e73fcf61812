"""Turns a snapshot's pickle into plain JSON: `unpickle.py SNAPSHOT OUTPUT`. It exits with the reason if it cannot.

A pickle can name any function to be called, and a few bytes of one can take any amount of time and memory. So this
refuses every name, and runs as a process of its own with a limit on both. It imports only the standard library.
"""

import gc
import json
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

MOST_EVENTS = 10_000_000
_DEEPEST, _LONGEST_TEXT = 400, 1000
_LEAST_MEMORY, _MEMORY_PER_BYTE = 2 << 30, 40


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        sys.exit(
            f"it is a pickle that names {module[:80]}.{name[:80]}, and so could run code. A snapshot names nothing"
        )


def _text(value: object) -> str:
    """Return the end of a text, and refuse anything else."""
    if not isinstance(value, str):
        raise TypeError(type(value))
    return value[-_LONGEST_TEXT:]


class _Stacks:
    """Numbers the distinct stacks, each a list of frames with the innermost first."""

    def __init__(self) -> None:
        self.frames: dict[tuple[str, int, str], int] = {}
        self.stacks: dict[tuple[int, ...], int] = {}
        self._by_id: dict[int, int] = {}  # PyTorch shares its lists and frames among the events

    def _frame(self, frame: dict[str, Any]) -> int:
        if id(frame) not in self._by_id:
            key = _text(frame["filename"]), int(frame["line"]), _text(frame["name"])
            self._by_id[id(frame)] = self.frames.setdefault(key, len(self.frames))
        return self._by_id[id(frame)]

    def number(self, frames: list[dict[str, Any]] | None) -> int:
        if not frames:
            return self.stacks.setdefault((), len(self.stacks))
        if id(frames) not in self._by_id:
            self._by_id[id(frames)] = self.stacks.setdefault(
                tuple(map(self._frame, frames[:_DEEPEST])), len(self.stacks)
            )
        return self._by_id[id(frames)]


def _plain(snapshot: Any) -> dict[str, Any]:
    segments, traces = (
        (snapshot, []) if isinstance(snapshot, list) else (snapshot["segments"], snapshot.get("device_traces", []))
    )
    if sum(map(len, traces)) + sum(len(each["blocks"]) for each in segments) > MOST_EVENTS:
        sys.exit(f"it has more than {MOST_EVENTS:,} events, the limit. Record fewer steps, or give max_entries")
    stacks, devices = _Stacks(), dict[int, dict[str, Any]]()

    def device(number: int) -> dict[str, Any]:
        return devices.setdefault(number, {"number": number, "reserved": 0, "blocks": [], "events": []})

    for segment in segments:
        own, address = device(int(segment.get("device", 0))), int(segment["address"])
        own["reserved"] += int(segment["total_size"])
        own["is_expandable"] = bool(segment.get("is_expandable"))
        for block in segment["blocks"]:
            frames = block.get("frames") or (block.get("history") or [{}])[0].get("frames")
            if block["state"] == "active_allocated":
                own["blocks"].append(
                    [
                        int(block.get("address", address)),
                        int(block.get("requested_size") or block["size"]),
                        stacks.number(frames),
                    ]
                )
            address += int(block["size"])
    for number, events in enumerate(traces):
        for event in events:
            numbers = (int(event.get(key) or 0) for key in ("addr", "size", "time_us"))
            device(number)["events"].append([_text(event["action"]), *numbers, stacks.number(event.get("frames"))])
    return {"frames": list(stacks.frames), "stacks": list(stacks.stacks), "devices": list(devices.values())}


def main(source: Path, target: Path) -> None:
    """Convert one file."""
    gc.disable()  # it would search the millions of events again and again
    with suppress(ImportError, ValueError, OSError):  # only Linux enforces it
        import resource

        limit = _LEAST_MEMORY + _MEMORY_PER_BYTE * source.stat().st_size
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    try:
        with source.open("rb") as file:
            snapshot = _PlainUnpickler(file).load()
    except Exception as error:
        sys.exit(f"this pickle is truncated or damaged ({type(error).__name__}). Copy it again")
    try:
        target.write_text(json.dumps(_plain(snapshot)))
    except Exception:
        sys.exit("it is a pickle, but no memory snapshot of PyTorch. `torch.cuda.memory._dump_snapshot` writes those")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
