"""Text files as people save them: any common encoding, line ending and separator."""

import codecs
import csv
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kpipe.errors import KpipeError

MAX_BYTES = 2 << 30
MAX_LINE = 16 << 20
_SEPARATORS = ",;\t|"
_BOMS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def decode(data: bytes) -> str | None:
    """The text, or None for a binary file."""
    for bom, encoding in _BOMS:
        if data.startswith(bom):
            return data.decode(encoding, "replace")
    head = data[:4096]
    for encoding, high_bytes in ("utf-16-le", head[1::2]), ("utf-16-be", head[0::2]):
        if high_bytes.count(0) > 0.9 * len(high_bytes) and head.count(0) < 0.6 * len(head):
            return data.decode(encoding, "replace")
    data = data.rstrip(b"\0\x1a")  # a crash can leave a block of zeros at the end
    if b"\0" in data[:4096]:
        return None
    try:
        return data.decode()
    except UnicodeDecodeError:
        text = data.decode(errors="replace")
        has_utf8 = re.search(r"[^\x00-\x7f\ufffd]", text)
        return text if has_utf8 else data.decode("cp1252", "replace")


@dataclass
class Text:
    lines: list[str]
    complete: bool  # whether the last line has its line break

    @classmethod
    def of(cls, content: str) -> "Text":
        content = re.sub(r"\r+\n?", "\n", content.replace("\ufeff", ""))
        content = re.sub(r"\x1b\[[0-9;]*m", "", content)  # a terminal's colours
        lines = content.split("\n")
        if max(map(len, lines)) > MAX_LINE:
            raise KpipeError(f"it has a line of more than {MAX_LINE >> 20} MiB, which no profiler writes")
        return cls(lines, complete=not lines[-1].strip())

    @classmethod
    def read(cls, path: Path) -> "Text | None":
        with path.open("rb") as file:
            if decode(file.read(4096)) is None:
                return None
        if path.stat().st_size > MAX_BYTES:
            raise KpipeError(f"it is a text file of more than {MAX_BYTES >> 30} GiB, the most that kpipe reads")
        content = decode(path.read_bytes())
        return None if content is None else cls.of(content)

    def tables(self, hint: str, is_header: Callable[[list[str]], bool]) -> list["Table"]:
        """A table for each header line, running to the next one. Only lines that match `hint` are tried."""
        search = re.compile(hint, re.IGNORECASE).search
        headers = []
        for number, line in enumerate(self.lines):
            if search(line):
                for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
                    cells = _cells(line, separator)
                    if is_header([key(cell) for cell in cells]):
                        headers.append((number, separator, cells))
                        break
        ends = [number for number, _, _ in headers[1:]] + [len(self.lines)]
        return [Table(self, *header, end) for header, end in zip(headers, ends, strict=False)]


def key(heading: str) -> str:
    """A heading, less the case and spacing that editing may change."""
    return " ".join(heading.lower().split())


def _cells(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


@dataclass
class Table:
    text: Text
    header_line: int
    separator: str
    headings: list[str]
    end: int

    @property
    def keys(self) -> list[str]:
        return [key(heading) for heading in self.headings]

    def column(self, names: Iterable[str]) -> int | None:
        keys = self.keys
        return next((keys.index(name) for name in names if name in keys), None)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """(line number, cells) of each row that is not blank.

        Every line stands alone, so that a stray quote in a program's output cannot swallow the rows after it.
        """
        for index in range(self.header_line + 1, self.end):
            cells = _cells(self.text.lines[index], self.separator)
            if any(cells):
                yield index + 1, cells

    def is_unfinished(self, line: int) -> bool:
        """Whether this is the file's last line and lacks its line break."""
        return line == len(self.text.lines) and not self.text.complete
