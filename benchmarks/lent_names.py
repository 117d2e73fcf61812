"""Scores the names that launches borrow, against those that were recorded for them: lent_names.py RUN FROM TO.

RUN is a capture of a PyTorch program. Its trace of operators is cut down to the calls of the model from number FROM up
to number TO, so that the other named calls have to borrow. Where shapes vary, those have other shapes.
"""

import json
import sys
import tempfile
from pathlib import Path

import polars

import kpipe

_NAMES = """
SELECT launch_id, l.duration_ns, m.path, o.name, o.shapes, location, model_location
FROM launches l LEFT JOIN modules m USING (module_id) LEFT JOIN operators o USING (operator_id)
"""
_FIELDS = {"path": "module", "name": "operator", "model_location": "line in the model", "shapes": "shapes"}


def _cut(trace: Path, first: int, last: int, cut: Path) -> tuple[int, int, int, int]:
    """Write the shorter trace. Return when the whole one and the shorter begin and end, on the wall clock."""
    document = json.loads(trace.read_bytes())
    timed = [each for each in document["traceEvents"] if each["ph"] != "M" and each.get("cat") != "Trace"]
    modules = sorted((each for each in timed if each["name"].startswith("kpipe::module")), key=lambda each: each["ts"])
    begin, end = min(each["ts"] for each in timed), max(each["ts"] + each.get("dur", 0) for each in timed)
    starts = [each["ts"] for each in modules if each["name"] == modules[0]["name"]] + [end]
    kept = []
    for each in timed:
        start, stop = max(each["ts"], starts[first]), min(each["ts"] + each.get("dur", 0), starts[last])
        if start < stop or starts[first] <= each["ts"] < starts[last]:
            kept.append(each | {"ts": start, "dur": stop - start})
    cut.write_text(json.dumps(document | {"traceEvents": kept}))
    a, b, c, d = (
        document["baseTimeNanoseconds"] + round(1000 * us) for us in (begin, end, starts[first], starts[last])
    )
    return a, b, c, d


def main(run: Path, first: int, last: int) -> None:
    """Print how much of the other named calls' kernel time got each kind of name, and how much a wrong one."""
    (trace,) = run.glob("raw/trace.*")
    operators = max(run.glob("raw/operators-*.json"), key=lambda path: path.stat().st_size)
    with tempfile.TemporaryDirectory() as scratch:
        begin, end, cut_begin, cut_end = _cut(operators, first, last, Path(scratch, "cut.json"))
        whole = kpipe.analyze(trace, operators, output=Path(scratch, "whole"), report=False)
        short = kpipe.analyze(trace, Path(scratch, "cut.json"), output=Path(scratch, "short"), report=False)
        facts = next(each["facts"] for each in whole.manifest["inputs"] if each["path"].endswith(trace.name))
        epoch_ns = json.loads((whole.path / "facts" / facts / "facts.json").read_text())["epoch_ns"]
        held_out = f"WHERE call_ns + {epoch_ns} BETWEEN {begin} AND {end}"
        held_out += f" AND call_ns + {epoch_ns} NOT BETWEEN {cut_begin} AND {cut_end}"
        both = whole.sql(_NAMES + held_out).join(short.sql(_NAMES), on="launch_id", suffix="_lent")
    for column, name in _FIELDS.items():
        known, lent = both.filter(polars.col(column).is_not_null()), polars.col(f"{column}_lent")
        right, wrong = (
            sum(known.filter(test)["duration_ns"]) for test in (lent == polars.col(column), lent != polars.col(column))
        )
        total = sum(known["duration_ns"])
        print(f"{name}: {right / total:.2%} right, {wrong / total:.2%} wrong, of {len(known):,} launches")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
