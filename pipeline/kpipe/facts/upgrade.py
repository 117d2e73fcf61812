"""All that kpipe knows of the facts that earlier releases stored. They are read as they lie, and never rewritten.

Version 1 says "card" for "gpu", and has no checksums, API calls, synchronisations, registers or shared memory. Later
versions only gained tables and columns, which read as empty and as NULL where they are absent.
"""

from dataclasses import asdict
from typing import Any

from kpipe.core.findings import finding


def description(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a facts.json with today's keys, and with a finding if a figure will be missing."""
    upgraded: dict[str, Any] = {"checksums": {}} | stored
    if stored["version"] == 1:
        upgraded["gpus"] = upgraded.pop("cards")
        if stored["kind"] == "trace":
            upgraded["findings"] = [*stored["findings"], asdict(finding("facts_outdated", input=stored["label"]))]
    return upgraded


def stored_name(column: str, version: int) -> str:
    """Return the name that one of today's columns has in facts of this version."""
    return "card" if column == "gpu" and version == 1 else column
