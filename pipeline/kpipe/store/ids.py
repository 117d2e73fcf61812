"""Declares what each id in the tables counts, so that the rows of several parts or runs can be put together."""

# These mean the same in every run.
_UNIVERSAL = {"kernel_id", "correlation_id", "record_correlation_id"}
# These are distinct within a run, whichever part of a job they come from.
_OF_THE_RUN = {"work_id", "profile_id", "collective_id", "site_id"}
# Each part counts these from 0. They are listed with their column in queries/internal/run/id_counts.view.sql.
_OF_A_PART = {
    "activity_id": "activities",
    "launch_id": "activities",
    "pass_id": "activities",
    "range_id": "ranges",
    "phase_range_id": "ranges",
    "parent_phase_id": "ranges",
    "_range_tree.parent_id": "ranges",
    "graph_range_id": "ranges",
    "ranges.parent_id": "ranges",
    "path_id": "paths",
    "parent_path_id": "paths",
    "inferred_path_id": "paths",
    "phase_id": "phases",
    "inferred_phase_id": "phases",
    "phases.parent_id": "phases",
    "step_id": "steps",
    "class_id": "classes",
    "operator_id": "operators",
    "module_id": "modules",
    "modules.parent_id": "modules",
    "_module_rows.parent_id": "modules",
}


def counted_by_part(table: str, column: str) -> str | None:
    """Return what a column counts if each part of a job does so by itself. An id that is not declared is an error."""
    counted = _OF_A_PART.get(column) or _OF_A_PART.get(f"{table}.{column}")
    if not counted and column.endswith("_id") and column not in _UNIVERSAL | _OF_THE_RUN:
        raise ValueError(f"store/ids.py does not say what {table}.{column} counts")
    return counted


def is_of_one_run(table: str, column: str) -> bool:
    """Say whether a column is an id that means something only within its run."""
    return column in _OF_THE_RUN or counted_by_part(table, column) is not None
