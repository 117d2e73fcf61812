"""Compiles the regular expressions that users give. RE2 matches in linear time, whatever the pattern."""

from collections.abc import Callable
from functools import lru_cache

import re2

from kpipe.core.text import as_utf8, shortened


@lru_cache(maxsize=1 << 10)
def searcher(pattern: str, ignore_case: bool = False) -> Callable[[str], object]:
    """Return the function that searches a text for a pattern. Raise ValueError for one that RE2 does not take."""
    options = re2.Options()
    options.log_errors, options.never_capture, options.case_sensitive = False, True, not ignore_case
    try:
        search: Callable[[str], object] = re2.compile(as_utf8(pattern), options).search
    except re2.error as error:
        cause = shortened(error.args[0].decode(errors="replace"))
        raise ValueError(f"{cause} (the syntax is RE2's, with no lookaround or back reference)") from error
    return search
