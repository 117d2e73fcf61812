"""Prints text to a terminal. Names come from traces, so they are never read as markup or as escape codes.

Tables are laid out here and not by rich.table, which cuts a name at its end and a number anywhere, and takes a
millisecond for each row that goes to a pipe.
"""

import math
import shutil
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size
from rich.console import Console

from kpipe.core.database import Row
from kpipe.core.text import printable

_SEVERITY_STYLES = {"error": "bold red", "warning": "yellow", "info": ""}
_SEVERITY_WIDTH = 9
_NARROWEST_TEXT, _NARROWEST_PROSE = 18, 40
_GAP = "  "
COLUMNS = 100  # of a pipe, and at most of prose


def _fitted(cell: str, width: int, is_numeric: bool) -> str:
    if cell_len(cell) > width:  # both ends of a kernel's name tell it from others
        tail = cell[-(width // 3) :]
        cell = set_cell_size(cell, width - 1 - cell_len(tail)) + "…" + tail
    padding = " " * (width - cell_len(cell))
    return padding + cell if is_numeric else cell + padding


@dataclass
class Grid:
    """A table of texts. Numeric columns are set to the right."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    is_numeric: Sequence[bool]

    def lines(self, screen_width: float = math.inf) -> list[str]:
        """Return the headings and the rows. Where the screen is too narrow, the widest column of words gives way."""
        lines = [[printable(cell) for cell in line] for line in (self.headings, *self.rows)]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
        of_words = [index for index, is_numeric in enumerate(self.is_numeric) if not is_numeric]
        while of_words and sum(widths) + len(_GAP) * (len(widths) - 1) > screen_width:
            widest = max(of_words, key=widths.__getitem__)
            if widths[widest] <= _NARROWEST_TEXT:
                break
            widths[widest] -= 1
        return [_GAP.join(map(_fitted, line, widths, self.is_numeric)).rstrip() for line in lines]


class Screen:
    """Standard output, or standard error."""

    def __init__(self, stderr: bool = False) -> None:
        stream = sys.stderr if stderr else sys.stdout
        width = None if stream.isatty() else shutil.get_terminal_size((COLUMNS, 24)).columns
        self._console = Console(file=stream, markup=False, emoji=False, highlight=False, width=width)
        self.width = self._console.width

    def _write(self, text: str, style: str = "") -> None:
        if style:
            self._console.print(text, style=style, soft_wrap=True)
        else:
            print(text, file=self._console.file, flush=True)  # a job's log has both streams, which must stay in order

    def line(self, text: str = "", style: str = "") -> None:
        """Print one line, which is never broken, so that a command in it can be copied."""
        self._write(printable(text), style)

    def parts(self, parts: Sequence[str], style: str = "") -> None:
        """Print parts with dots between them, on as many lines as it takes. With no parts, print nothing."""
        line = ""
        for part in parts:
            if line and cell_len(f"{line} · {part}") > self.width:
                self.line(line, style)
                line = ""
            line = f"{line} · {part}" if line else part
        if line:
            self.line(line, style)

    def grid(self, grid: Grid) -> None:
        """Print a table with bold headings."""
        headings, *rows = grid.lines(self.width)
        self.line(headings, "bold")
        for row in rows:
            self._write(row)

    def prose(self, text: str, style: str = "", first: str = "", later: str = "") -> None:
        """Print text on as many lines as it takes. They begin with `first` and then with `later`."""
        width = max(_NARROWEST_PROSE, min(self.width, COLUMNS))
        for line in textwrap.wrap(
            printable(text),
            width,
            initial_indent=first,
            subsequent_indent=later,
            break_long_words=False,
            break_on_hyphens=False,
        ):
            self._write(line, style)

    def indented(self, text: str, style: str = "") -> None:
        """Print prose under the line before it."""
        self.prose(text, style, "   ", "   ")

    def finding(self, finding: Row, name_its_gpu: bool) -> None:
        """Print a row of `findings`, with its remedy under it."""
        gpu = f"GPU {finding['gpu']}: " if name_its_gpu and finding["gpu"] is not None else ""
        severity, margin = finding["severity"], " " * _SEVERITY_WIDTH
        self.prose(gpu + finding["message"], _SEVERITY_STYLES[severity], severity.ljust(_SEVERITY_WIDTH), margin)
        self.prose(finding["remedy"] or "", "dim", margin, margin)


class Draft(Screen):
    """Prints nothing, and counts the lines that a terminal of the usual width would show."""

    def __init__(self) -> None:
        self.width, self.height = COLUMNS, 0

    def _write(self, text: str, style: str = "") -> None:
        self.height += max(1, math.ceil(cell_len(text) / self.width))
