"""The one exception that kpipe raises on purpose, and the value for what is worth saying but not fatal."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["info", "warning", "error"]


class KpipeError(Exception):
    """Bad input or an unfit environment. The message names the cause and, where there is one, the fix."""


@dataclass(frozen=True)
class Finding:
    """A row of the `findings` table."""

    code: str
    severity: Severity
    message: str
    remedy: str = ""
    gpu: int | None = None
    at_stake_ns: int | None = None
