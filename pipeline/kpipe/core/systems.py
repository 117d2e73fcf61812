"""On which operating systems kpipe can record. Ask before importing what records, which needs POSIX."""

import sys

from kpipe.core.errors import KpipeError


def check_can_record(elsewhere: str | None = None) -> None:
    """Refuse a system that cannot record. macOS can have another machine do it."""
    if sys.platform != "linux" and not (elsewhere and sys.platform == "darwin"):
        raise KpipeError(
            "recording takes Linux. Record there, and analyse the files here. From macOS, --on ssh://HOST does both."
        )
