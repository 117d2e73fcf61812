"""What the readers of power logs share."""

import re
from collections.abc import Iterable, Mapping, Sequence

from kpipe.core.errors import KpipeError
from kpipe.facts.builder import FactsBuilder

_HOST = re.compile(r"(host|node|machine|server|pod|instance|worker|computer|ip)([ _.-]?(name|id|rank|address))?")
UNAVAILABLE = re.compile(r"|-|\[.*\]|n/?a|nan|null|#n/a|err!|not supported", re.IGNORECASE)


def is_cut_off(last: str, previous: str) -> bool:
    """Say whether the last cell of a log that ends without a line break has lost its end.

    A logger that was killed leaves half a line, and half of 690.25 is still a number. So the cell is compared with the
    previous one: what follows the whole part must be as long, and a whole number must have as many digits.
    """
    last_tail, previous_tail = last.lstrip("0123456789"), previous.lstrip("0123456789")
    return len(last_tail) < len(previous_tail) or (not last_tail and len(last) < len(previous))


def report_skipped(builder: FactsBuilder, lines: Sequence[int]) -> None:
    """Add a finding about lines that are not readings, if there are any."""
    if lines:
        builder.report("power_lines_skipped", lines=len(lines), first=min(lines))


def check_has_power(signals: Iterable[str]) -> None:
    """Refuse a log in which no signal is a power or an energy."""
    if not any(signal.endswith(("power_w", "energy_j")) for signal in signals):
        raise KpipeError("this power log has no power reading: the GPU or driver gave none, or it was cut short")


def check_one_host(columns: Mapping[str, Sequence[str]]) -> None:
    """Refuse a log in which a column names several machines. Their GPUs would be averaged as one."""
    for heading, cells in columns.items():
        if _HOST.fullmatch(heading) and len(set(cells) - {""}) > 1:
            raise KpipeError(
                f"it mixes several hosts (see its column {heading}). "
                "Keep a log for each host, or log with `uuid` in --query-gpu."
            )
