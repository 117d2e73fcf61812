"""The user's own formulas, which are arithmetic on an operator's inputs."""

import ast
import math
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from kpipe.analysis.roofline.formulas.inputs import Inputs, Need
from kpipe.core import dtypes
from kpipe.core.errors import KpipeError

_KEYS = ("flops", "bytes", "dtype")
_LONGEST, _DEEPEST = 1000, 100  # characters of one expression, and its levels of nesting


def _parsed(text: str, name: str) -> ast.expr:
    """Parse an expression, in which ^ is a power as people write it."""
    if len(text) > _LONGEST:
        raise ValueError(f"{name} is longer than {_LONGEST:,} characters")
    level: list[ast.AST] = [tree := ast.parse(text.strip().replace("^", "**"), name, "eval").body]
    for _ in range(_DEEPEST):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise ValueError(f"{name} is nested more than {_DEEPEST} deep")
    return tree


def read_formulas(path: Path) -> dict[str, dict[str, str]]:
    """Read a TOML file that has a table for each operator."""
    try:
        formulas = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        for operator, formula in formulas.items():
            if not isinstance(formula, dict) or not formula or formula.keys() - set(_KEYS):
                raise ValueError(f'["{operator}"] must be a table with some of the keys {", ".join(_KEYS)}')
            for key, text in formula.items():
                formula[key] = dtypes.canonical_dtype(text) if key == "dtype" else str(text)
                _parsed(formula[key], f"{key} of {operator}")
    except (ValueError, SyntaxError) as error:
        raise KpipeError(f"{path}: not a file of formulas: {error}") from error
    return formulas


def _variables(inputs: Inputs) -> dict[str, Any]:
    known: dict[str, dict[int, Any]] = {"shape": {}, "elements": {}, "bytes": {}, "value": {}}
    for index in range(len(inputs.types)):
        with suppress(LookupError, ValueError):
            known["value"][index] = inputs.value(index)
        if inputs.is_tensor(index):
            tensor = inputs[index]
            known["shape"][index], known["elements"][index] = tensor.shape, tensor.elements
            known["bytes"][index] = tensor.bytes
    return known


def evaluate(operator: str, formula: dict[str, str], inputs: Inputs) -> Need:
    """Work out one call. A run keeps its formulas and may come from anyone, so they are never run as Python."""
    from simpleeval import InvalidExpression, SimpleEval

    evaluator = SimpleEval(names=_variables(inputs), functions={"min": min, "max": max})
    evaluator.operators = {**evaluator.operators, ast.Pow: math.pow}  # an exact power can take minutes
    amounts = dict.fromkeys(("flops", "bytes"))
    for key in amounts.keys() & formula.keys():
        try:
            amount = float(evaluator.eval(formula[key], _parsed(formula[key], key)))
            if not 0 <= amount < float("inf"):
                raise ValueError(f"it gives {amount}")
        except (InvalidExpression, ArithmeticError, LookupError, SyntaxError, TypeError, ValueError) as error:
            cause = f"argument or dimension {error} is not there" if isinstance(error, KeyError) else error
            raise KpipeError(
                f"--formulas: {key} of {operator} fails for the shapes {inputs.shapes}: {cause}"
            ) from error
        amounts[key] = amount
    return Need(amounts["flops"], amounts["bytes"], formula.get("dtype"))
