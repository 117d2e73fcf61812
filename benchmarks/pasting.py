"""Edits a program as a person would who follows the rows of `tuned_lines`."""

import ast
import textwrap
from collections.abc import Mapping, Sequence

# The model may be called in the middle of an expression. Which call is the model's shows only as the program runs.
_MODEL_ALONE = """
def model_alone(function):
    import torch
    if not isinstance(function, torch.nn.Module) or next(function.parameters(), None) is None:
        return function
    def call(*arguments, **keywords):
        SNIPPET
            results = function(*arguments, **keywords)
        to_fp32 = lambda each: each.float() if each.dtype in (torch.bfloat16, torch.float16) else each
        return torch.utils._pytree.tree_map_only(torch.Tensor, to_fp32, results)
    return call
"""


def _around(block: list[ast.stmt], at: int, snippet: str) -> list[ast.stmt]:
    """Put a statement, or only the model's call in it, into a block. Return what that needs at the program's top."""
    if ".float()" in snippet:
        for call in [each for each in ast.walk(block[at]) if isinstance(each, ast.Call)]:
            call.func = ast.Call(ast.Name("model_alone"), [call.func], [], lineno=0, end_lineno=0)
        return ast.parse(_MODEL_ALONE.replace("SNIPPET", snippet)).body
    (opened,) = ast.parse(f"{snippet}\n    pass").body
    assert isinstance(opened, ast.With)
    opened.body, opened.lineno, opened.end_lineno = [block[at]], 0, 0
    block[at] = opened
    return []


def _add_argument(tree: ast.AST, line: int, placement: str, snippet: str) -> None:
    name, (keyword,) = placement[len("in ") : -len("(…)")], ast.parse(f"f({snippet})").body[0].value.keywords  # type: ignore[attr-defined]
    calls = [each for each in ast.walk(tree) if isinstance(each, ast.Call) and (each.end_lineno or 0) >= line]
    named = [each for each in calls if ast.unparse(each.func).endswith(name)]
    call = min(named or calls, key=lambda each: each.lineno)  # a factory passes its arguments on
    call.keywords = [*(each for each in call.keywords if each.arg != keyword.arg), keyword]


def pasted(source: str, lines: Sequence[Mapping[str, str]]) -> str:
    """Return the program with these lines in it."""
    tree, helpers = ast.parse(source), list[ast.stmt]()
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
            helpers = _around(block, at, row["snippet"]) or helpers
        else:
            added = ast.parse(textwrap.dedent(row["snippet"]))
            block[at + 1 : at + 1] = ast.increment_lineno(added, -1000).body
    tree.body[:0] = helpers
    return ast.unparse(tree)
