"""Edits a program as a person would who follows the rows of `tuned_lines`."""

import ast
import textwrap
from collections.abc import Mapping, Sequence


def _around(block: list[ast.stmt], at: int, snippet: str) -> None:
    """The block takes in the loss, and so all up to the statement that clears the gradients or runs backward."""
    ends = [
        n for n in range(at + 1, len(block)) if "backward(" in (text := ast.unparse(block[n])) or "zero_grad" in text
    ]
    end = ends[0] if ends else at + 1
    (opened,) = ast.parse(f"{snippet}\n    pass").body
    assert isinstance(opened, ast.With)
    opened.body, opened.lineno, opened.end_lineno = block[at:end], 0, 0
    block[at:end] = [opened]


def _add_argument(tree: ast.AST, line: int, placement: str, snippet: str) -> None:
    name, (keyword,) = placement[len("in ") : -len("(…)")], ast.parse(f"f({snippet})").body[0].value.keywords  # type: ignore[attr-defined]
    calls = (each for each in ast.walk(tree) if isinstance(each, ast.Call) and (each.end_lineno or 0) >= line)
    call = min((each for each in calls if ast.unparse(each.func).endswith(name)), key=lambda each: each.lineno)
    call.keywords = [*(each for each in call.keywords if each.arg != keyword.arg), keyword]


def pasted(source: str, lines: Sequence[Mapping[str, str]]) -> str:
    """Return the program with these lines in it."""
    tree = ast.parse(source)
    for row in reversed(lines):
        line, placement = int(row["location"].rpartition(":")[2]), row["placement"]
        if placement.startswith("in "):
            _add_argument(tree, line, placement, row["snippet"])
            continue
        blocks = [
            each
            for node in ast.walk(tree)
            for name in ("body", "orelse")
            if isinstance(each := getattr(node, name, 0), list)
        ]
        edge = "end_lineno" if placement == "after" else "lineno"
        block, at = [(each, n) for each in blocks for n, one in enumerate(each) if getattr(one, edge) == line][-1]
        if placement == "around":
            _around(block, at, row["snippet"])
        else:
            added = ast.parse(textwrap.dedent(row["snippet"]))
            block[at + 1 : at + 1] = ast.increment_lineno(added, -1000).body
    return ast.unparse(tree)
