"""Text for a terminal. Names come from traces, so they are never read as markup or as escape codes."""

import re
import shutil
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SEVERITY_STYLES = {"error": "bold red", "warning": "yellow", "info": "cyan"}


def printable(text: str, keep_lines: bool = False) -> str:
    def escaped(found: re.Match[str]) -> str:
        return found[0] if keep_lines and found[0] == "\n" else found[0].encode("unicode_escape").decode()

    return _CONTROL.sub(escaped, text)


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else shutil.get_terminal_size((120, 24)).columns
    return Console(file=stream, markup=False, emoji=False, highlight=False, width=width)


def grid(headings: Sequence[str], rows: Sequence[Sequence[str]], align: str, screen_width: float) -> list[str]:
    """`align` has l or r for each column. Where the screen is too narrow, the widest left-aligned column gives way."""
    from rich.cells import cell_len, set_cell_size

    lines = [[printable(cell) for cell in line] for line in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    texts = [index for index, side in enumerate(align) if side == "l"]
    while texts and sum(widths) + 2 * len(widths) - 2 > screen_width:
        widest = max(texts, key=widths.__getitem__)
        if widths[widest] <= 18:
            break
        widths[widest] -= 1

    def fitted(cell: str, width: int, side: str) -> str:
        if cell_len(cell) > width:  # both ends of a kernel's name tell it from others
            tail = cell[-(width // 3) :]
            cell = set_cell_size(cell, width - 1 - cell_len(tail)) + "…" + tail
        padding = " " * (width - cell_len(cell))
        return cell + padding if side == "l" else padding + cell

    return ["  ".join(map(fitted, line, widths, align)).rstrip() for line in lines]


def print_grid(out: "Console", headings: Sequence[str], rows: Sequence[Sequence[str]], align: str) -> None:
    joined = grid(headings, rows, align, out.width)
    out.print(joined[0], style="bold", soft_wrap=True)
    if rows:
        out.file.write("\n".join(joined[1:]) + "\n")


def print_findings(findings: Sequence[dict[str, Any]], several_cards: bool = False) -> None:
    import textwrap

    from rich.text import Text

    out = console(stderr=True)

    def wrapped(text: str) -> str:
        lines = textwrap.wrap(printable(text), max(40, out.width - 9), break_long_words=False, break_on_hyphens=False)
        return ("\n" + " " * 9).join(lines)

    for finding in findings:
        card = f"GPU {finding['gpu']}: " if several_cards and finding["gpu"] is not None else ""
        line = Text.assemble(
            (f"{finding['severity']:<9}", _SEVERITY_STYLES[finding["severity"]]), wrapped(card + finding["message"])
        )
        if finding["remedy"]:
            line.append("\n" + " " * 9 + wrapped(finding["remedy"]), "dim")
        out.print(line, soft_wrap=True)
