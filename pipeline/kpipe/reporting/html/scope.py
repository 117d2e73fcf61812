"""What one view of the page is about, and how much of it there is room for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar, cast

from kpipe.core import database
from kpipe.core.database import Connection, Row

MAIN_CLASS = -1  # as `class_key` in queries/answers/counted_steps.sql
T = TypeVar("T")


def typed(kind: type[T], rows: Iterable[Row]) -> list[T]:
    """Keep of each row the fields of one of the types in payload.py."""
    return [cast(T, {name: row[name] for name in kind.__annotations__}) for row in rows]


@dataclass
class Scope:
    """One class of steps of one rank on one GPU. A run with no trace has no rank, and a summary of nsys's no GPU."""

    connection: Connection
    rank: int | None
    gpu: int | None
    class_key: int
    has_steps: bool
    room: float  # 1 for a page with a single view
    module_of: Mapping[int, int] = field(default_factory=dict)  # a module's position among those of the view

    @property
    def where(self) -> str:
        """A condition on the columns `rank` and `gpu`."""
        return self.on_gpu if self.rank is None else f"rank = {self.rank} AND {self.on_gpu}"

    @property
    def on_gpu(self) -> str:
        """A condition on the column `gpu` alone."""
        return "true" if self.gpu is None else f"gpu = {self.gpu}"

    @property
    def in_class(self) -> str:
        """A condition on `rank`, `gpu` and `class_key`."""
        return f"{self.where} AND class_key = {self.class_key}"

    def most(self, count: int) -> int:
        """Return how many rows fit, of which a page with a single view has `count`."""
        return max(1, round(count * self.room))

    def rows(self, query: str, *parameters: object) -> list[Row]:
        """Run a query. Rows with a `module_id` also get their `module`."""
        rows = database.rows(self.connection, query, *parameters)
        return [{**row, "module": self.module_of.get(row["module_id"])} if "module_id" in row else row for row in rows]

    def largest(self, rows: Iterable[Row], keys: str, sums: str, most: int, kept: str) -> list[Row]:
        """Group rows by `keys` and add up their `sums`, so that the totals stay whole however few rows fit.

        The groups are ranked by the first sum. Those beyond `most` are merged further, by the keys in `kept` alone.
        Each of the three is a list of field names with spaces between them. An unknown value adds nothing.
        """
        first = sums.split()[0]

        def added(parts: Iterable[Row]) -> list[Row]:
            groups: dict[tuple[object, ...], dict[str, float]] = {}
            for row in parts:
                totals = groups.setdefault(tuple(row[key] for key in keys.split()), dict.fromkeys(sums.split(), 0))
                for name in totals:
                    totals[name] += row[name] or 0
            return [dict(zip(keys.split(), key, strict=True)) | totals for key, totals in groups.items()]

        ordered, count = sorted(added(rows), key=lambda row: -row[first]), self.most(most)
        blank = {key: None for key in keys.split() if key not in kept.split()}
        return added([*ordered[:count], *({**row, **blank} for row in ordered[count:])])
