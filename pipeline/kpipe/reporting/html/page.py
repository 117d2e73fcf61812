"""Renders the report: one HTML file that needs no network."""

import gzip
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from importlib.resources import files

import jinja2
from markupsafe import Markup, escape

from kpipe.analysis.compare.result import Comparison
from kpipe.core import units
from kpipe.core.database import Row
from kpipe.core.text import printable
from kpipe.reporting import comparison_words
from kpipe.reporting.html import content
from kpipe.store.run import Run

MOST_BYTES = 3_900_000
_LONGEST_NAME, _LONGEST_TEXT, _LONGEST_IN_TEMPLATE = 50_000, 400, 2000
_LEAST_ROOM = 0.001
_MOST_CHANGES = 200
_SCRIPTS = [
    "units",
    "state",
    "tables",
    "zoom",
    "charts",
    "overview",
    "timeline",
    "flame",
    "memory",
    "roofline",
    "details",
    "page",
]


def _tidy(value: object, room: float, key: str = "") -> object:
    """Make data short enough for a page, and bring it within what JSON can hold. Rows share their column names."""
    if is_dataclass(value):
        return _tidy(vars(value), room)
    if isinstance(value, Mapping):
        return {name: _tidy(item, room, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        if value and isinstance(value[0], Mapping):
            rows = [[_tidy(item, room, name) for name, item in row.items()] for row in value]
            return {"columns": list(value[0]), "rows": rows}
        return [_tidy(item, room) for item in value]
    if isinstance(value, str):
        longest = max(_LONGEST_TEXT, round(_LONGEST_NAME * room)) if key == "name" else _LONGEST_TEXT
        return printable(value[:longest]) + ("…" if len(value) > longest else "")
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    return value


def _asset(name: str) -> str:
    stored = (files("kpipe.reporting.html") / "assets" / name).read_bytes()
    return (gzip.decompress(stored) if name.endswith(".gz") else stored).decode()


def _with_code(text: str) -> Markup:
    """Set what a message has between backticks as code."""
    parts = printable(text[:_LONGEST_IN_TEMPLATE]).split("`")
    return Markup("").join(
        Markup("<code>{}</code>").format(part) if at % 2 else escape(part) for at, part in enumerate(parts)
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)[:_LONGEST_IN_TEMPLATE]),
    )
    environment.filters |= units.FORMATS
    environment.filters |= {"scaled": units.scaled, "count": units.count, "with_code": _with_code}
    return environment.from_string(_asset("page.html"))


def _changes(found: Comparison) -> dict[str, list[Row]]:
    """Return the rows that differ by more than their noise. Beside a step, phases outside it are left out."""
    phases = [phase for phase in found.phases if phase["per_step"] or not found.step]
    tables: dict[str, Sequence[Row]] = {"phases": phases, "categories": found.categories, "kernels": found.kernels}
    return {name: comparison_words.changed(rows)[:_MOST_CHANGES] for name, rows in tables.items()}


def _render(runs: Sequence[Run], found: Comparison | None, room: float) -> str:
    contents = [content.gather(run, room, 1 if found else content.MOST_VIEWS) for run in runs]
    data = {"runs": [each.data for each in contents], "changes": found and _changes(found)}
    # No < in the data, so that no name can end the script element or begin a comment in it.
    as_json = json.dumps(_tidy(data, room), separators=(",", ":")).replace("<", "\\u003c")
    return _template().render(
        runs=[each.words for each in contents],
        comparison=found,
        comparison_lines=comparison_words.headline(found) if found else [],
        as_json=Markup(as_json),
        asset=lambda name: Markup(_asset(name)),
        scripts=_SCRIPTS,
    )


def render(runs: Sequence[Run], found: Comparison | None = None) -> str:
    """Return the page of one run, or of two with their comparison. It holds less of each table until it fits."""
    room = 1.0
    while len((page := _render(runs, found, room)).encode()) > MOST_BYTES and room > _LEAST_ROOM:
        room /= 3
    return page
