"""How an option is declared: once, as an entry of a TypedDict that is annotated with a Keyword.

The Python function takes the TypedDict as its keywords, and the command line is made from it. `checked` turns what the
user gave into the form in which it is kept.
"""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar, cast, get_args

from kpipe.core.paths import StrPath

F = TypeVar("F", bound=Callable[..., Any])
Check = Callable[[Any, str], Any]  # takes the value and the flag, and returns what is kept or raises a KpipeError


@dataclass(frozen=True)
class Keyword:
    """An option. One without a `metavar`, which names its value in the help, is a switch."""

    metavar: str | None
    help: str
    check: Check | None = None
    default: object = None
    flag: str | None = None  # if it is not the keyword with hyphens
    short: str | None = None
    repeats: bool = False  # whether the command line takes it several times
    kept_as: str | None = None  # if the checked value has another name, such as one with its unit

    def flag_of(self, name: str) -> str:
        """Return how the command line spells the keyword `name`."""
        return self.flag or "--" + name.replace("_", "-")


def declared(keywords: type) -> dict[str, tuple[Any, Keyword]]:
    """Return the type and the Keyword of each entry."""
    return {name: (get_args(each)[0], get_args(each)[1]) for name, each in keywords.__annotations__.items()}


def checked(keywords: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the given options that `keywords` declares and that are not None, as they are kept."""
    found = {}
    for name, (_, keyword) in declared(keywords).items():
        if (value := given.get(name)) is not None:
            found[keyword.kept_as or name] = keyword.check(value, keyword.flag_of(name)) if keyword.check else value
    return found


def takes(keywords: type) -> Callable[[F], F]:
    """Spell out the `**options` of a function in its signature. It then gets the defaults, and no unknown keyword."""

    def decorate(function: F) -> F:
        own = inspect.signature(function)
        spelled_out = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=keyword.default, annotation=kind)
            for name, (kind, keyword) in declared(keywords).items()
        ]
        signature = own.replace(parameters=[*list(own.parameters.values())[:-1], *spelled_out])

        @wraps(function)
        def call(*arguments: Any, **given: Any) -> Any:
            if unknown := given.keys() - signature.parameters.keys():
                raise TypeError(f"{function.__name__}() got an unexpected keyword argument {min(unknown)!r}")
            return function(*arguments, **{each.name: each.default for each in spelled_out} | given)

        cast(Any, call).__signature__ = signature
        return cast(F, call)

    return decorate


def as_list(values: StrPath | int | Iterable[object] | None, separator: str | None = None) -> list[str]:
    """Return an argument that may be absent, one value or several as a list of texts, each split at `separator`."""
    if values is None:
        return []
    texts = [str(values)] if isinstance(values, str | int | os.PathLike) else [str(value) for value in values]
    if separator is None:
        return texts
    return [part.strip() for text in texts for part in text.split(separator)]


def texts(values: Any, flag: str) -> list[str]:
    """Check an option that takes one value or several."""
    return as_list(values)


def with_commas(values: Any, flag: str) -> list[str]:
    """Check such an option whose values may also be parted by commas."""
    return as_list(values, ",")
