"""Reads the options that take several words, such as --power-limits 700 500."""

import re
import shlex
from typing import Any

from typer import BadParameter
from typer.core import TyperCommand

from kpipe.core.errors import KpipeError

_WATTS = r"\d+(\.\d+)?[wW]?"


class ListsCommand(TyperCommand):
    """A command in which an option whose metavar ends in "..." takes several words, which Click cannot do itself."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Repeat such an option's flag before each further word, and let Click do the rest."""
        options = [each for each in self.params if each.opts[0].startswith("-")]
        with_value = {flag for each in options if not getattr(each, "is_flag", False) for flag in each.opts}
        lists = {flag for each in options if (each.metavar or "").endswith("...") for flag in each.opts}
        has_workload = len(options) < len(self.params)
        words, last_flag, rest = [], "", iter(args)
        for word in rest:
            if word.startswith("-") and word != "--":
                last_flag = word.partition("=")[0]
                words.append(word)
                if word in with_value and (value := next(rest, None)) is not None:
                    words.append(value)
                continue
            continues_list = bool(re.fullmatch(_WATTS, word)) if has_workload else word != "--"
            if last_flag in lists and continues_list:
                words += [last_flag, word]
            else:
                words += [word, *rest]
        return super().parse_args(ctx, words)


def watts(words: list[str] | None) -> list[float]:
    """Read --power-limits, with spaces or commas between them."""
    limits = [part.strip() for word in words or [] for part in word.split(",")]
    if not all(re.fullmatch(_WATTS, limit) for limit in limits):
        raise BadParameter("write watts, as in --power-limits 700 500 300")
    return [float(limit.rstrip("wW")) for limit in limits]


def tool_arguments(given: list[str] | None) -> list[str]:
    """Read --nsys-arg or --ncu-arg, where "--set full" is meant as two arguments."""
    words = []
    for argument in given or []:
        has_value = argument.startswith("-") and " " in argument.partition("=")[0]
        words += shlex.split(argument) if has_value else [argument]
    return words


def shapes(settings: list[str] | None) -> dict[str, list[int | str]]:
    """Read --shapes, each as NAME=VALUE,VALUE."""
    grid = {}
    for setting in settings or []:
        name, _, text = setting.partition("=")
        values = text.split(",")
        if not name or not all(values):
            raise KpipeError(f"--shapes {setting!r}: write a name and its values, such as m=16,4096")
        grid[name] = [int(value) if value.removeprefix("-").isdecimal() else value for value in values]
    return grid
