"""Renders the report: one HTML file that needs no network."""

import base64
import gzip
import json
import math
from collections.abc import Mapping, Sequence
from importlib.resources import files

import jinja2
from markupsafe import Markup, escape

from kpipe.analysis.compare.result import Comparison
from kpipe.core import units
from kpipe.core.database import Row
from kpipe.core.text import printable
from kpipe.reporting import comparison_words
from kpipe.reporting.html import content
from kpipe.reporting.html.payload import Difference, KernelName, Page
from kpipe.store.run import Run

MOST_BYTES = 3_900_000
_LONGEST_NAME, _LONGEST_TEXT, _LONGEST_IN_TEMPLATE = 50_000, 400, 2000
_LEAST_ROOM = 0.001
_MOST_CHANGES = 200


def _tidy(value: object, room: float, key: str = "") -> object:
    """Make data short enough for a page, and bring it within what JSON can hold. Rows share their column names."""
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


def _import_map() -> str:
    """Return the scripts as an import map of data URLs, so that they stay modules within the one file."""
    scripts = (each for each in (files("kpipe.reporting.html") / "scripts").iterdir() if each.name.endswith(".js"))
    encoded = {f"kpipe/{each.name}": base64.b64encode(each.read_bytes()).decode() for each in scripts}
    return json.dumps({"imports": {name: f"data:text/javascript;base64,{encoded[name]}" for name in sorted(encoded)}})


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
    environment.filters |= {
        "scaled": units.scaled,
        "count": units.count,
        "digits": units.digits,
        "with_code": _with_code,
    }
    return environment.from_string(_asset("page.html"))


def _difference(row: Row, text: str) -> Difference:
    kernel = None
    if "kernel_id" in row:
        kernel = KernelName(kernel_id=row["kernel_id"], label=text, category=None, name=row["name"])
    return Difference(
        text=text,
        kernel=kernel,
        a_ns=row["a_ns"],
        b_ns=row["b_ns"],
        change_ns=row["change_ns"],
        energy_change_j=row["b_energy_j"] - row["a_energy_j"] if row["energy_significant"] else None,
        cause=comparison_words.main_cause(row) or None,
    )


def _differences(found: Comparison) -> dict[str, list[Difference]]:
    """Return the rows that differ by more than their noise. Beside a step, phases outside it are left out."""
    phases = [phase for phase in found.phases if phase["per_step"] or not found.step]
    tables: list[tuple[str, Sequence[Row], str]] = [
        ("phases", phases, "path"),
        ("categories", found.categories, "category"),
        ("kernels", found.kernels, "label"),
    ]
    return {
        name: [_difference(row, row[field]) for row in comparison_words.changed(rows)[:_MOST_CHANGES]]
        for name, rows, field in tables
    }


def _render(runs: Sequence[Run], found: Comparison | None, room: float) -> str:
    contents = [content.gather(run, room, one_view=bool(found)) for run in runs]
    data = Page(runs=[each.data for each in contents], differences=_differences(found) if found else None)
    # No < in the data, so that no name can end the script element or begin a comment in it.
    as_json = json.dumps(_tidy(data, room), separators=(",", ":")).replace("<", "\\u003c")
    return _template().render(
        runs=[each.words for each in contents],
        comparison=found,
        comparison_lines=comparison_words.headline(found) if found else [],
        as_json=Markup(as_json),
        asset=lambda name: Markup(_asset(name)),
        import_map=Markup(_import_map()),
    )


def render(runs: Sequence[Run], found: Comparison | None = None) -> str:
    """Return the page of one run, or of two with their comparison. It holds less of each table until it fits."""
    room = 1.0
    while len((page := _render(runs, found, room)).encode()) > MOST_BYTES and room > _LEAST_ROOM:
        room /= 3
    return page
