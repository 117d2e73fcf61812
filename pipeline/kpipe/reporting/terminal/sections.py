"""Fits the sections of a screen into its height. Each shows more of its rows in turn, for as long as all still fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kpipe.reporting.terminal.console import Draft, Screen

MOST_LINES = 39  # which leaves the fortieth for the prompt


@dataclass
class Section:
    """`show` prints it with a given number of its rows, from `least` to `most`."""

    show: Callable[[Screen, int], None]
    most: int = 0
    least: int = 0
    is_message: bool = False  # and so goes to standard error

    def height(self, size: int) -> int:
        """Return the lines that it takes with that many rows."""
        self.show(draft := Draft(), size)
        return draft.height


def fixed(show: Callable[[Screen], None]) -> Section:
    """Return a section that is always shown whole."""
    return Section(lambda screen, _: show(screen))


def _sizes_that_fit(sections: Sequence[Section]) -> list[int]:
    sizes = [min(each.least, each.most) for each in sections]
    heights = [each.height(size) for each, size in zip(sections, sizes, strict=True)]
    growing = list(range(len(sections)))
    while growing:
        index = growing.pop(0)
        if sizes[index] < sections[index].most:
            taller = sections[index].height(sizes[index] + 1)
            if sum(heights) - heights[index] + taller <= MOST_LINES:
                sizes[index], heights[index] = sizes[index] + 1, taller
                growing.append(index)
    return sizes


def show_sections(sections: Sequence[Section], in_full: bool = False) -> None:
    """Print the sections, fitted to one screen or else in full."""
    sizes = [each.most for each in sections] if in_full else _sizes_that_fit(sections)
    for section, size in zip(sections, sizes, strict=True):
        section.show(Screen(stderr=section.is_message), size)
