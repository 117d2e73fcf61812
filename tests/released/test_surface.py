"""What a release offered is still offered. The snapshots beside this file never change; a release adds one."""

import json
from pathlib import Path

import pytest

from released.surface import surface

SNAPSHOTS = sorted(Path(__file__).parent.glob("*.json"))
# With no budget given, the ncu pass also gets the time that the workload takes to start. CHANGELOG.md has the other.
WIDENED = [
    "/python/capture/parameters/counters/default was 'True' and is 'None'",
    "/commands/capture/--counters/default was 'True' and is 'None'",
    "/commands/capture/--no-counters/default was 'True' and is 'None'",
    "/python/capture/parameters/counter_budget/default was '120.0' and is 'None'",
    "/commands/capture/--counter-budget/default was '120' and is 'None'",
]


def losses(then, now, place=""):
    """Names whatever `then` has and `now` lacks or has changed, and any new argument that old callers would miss."""
    if not isinstance(then, dict):
        return [] if then == now else [f"{place} was {then!r} and is {now!r}"]
    found = []
    for key, value in then.items():
        found += losses(value, now[key], f"{place}/{key}") if key in now else [f"{place}/{key} is gone"]
    for key, value in now.items():
        is_required = isinstance(value, dict) and (value.get("default") == "required" or value.get("required"))
        if key not in then and is_required:
            found.append(f"{place}/{key} is new and has no default")
    return found


@pytest.mark.parametrize("snapshot", SNAPSHOTS, ids=lambda path: path.stem)
def test_nothing_released_is_gone_or_changed(snapshot):
    assert sorted(losses(json.loads(snapshot.read_text()), surface())) == sorted(WIDENED)


def test_the_comparison_allows_only_growth():
    then = {"f": {"a": {"default": "None"}}}
    assert SNAPSHOTS
    assert losses(then, {"f": {"a": {"default": "None"}, "b": {"default": "1"}}, "g": {}}) == []
    assert losses(then, {"f": {}}) == ["/f/a is gone"]
    assert losses(then, {"f": {"a": {"default": "0"}}}) == ["/f/a/default was 'None' and is '0'"]
    assert losses(then, {"f": then["f"] | {"b": {"default": "required"}}}) == ["/f/b is new and has no default"]
